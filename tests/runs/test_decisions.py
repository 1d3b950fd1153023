"""People at a handoff, each from a process or an object of their own."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from support.cli import FAIL, cli, report, start, write_tasks
from support.mock_api import MockApi

from orchestrator import Orchestrator, OrchestratorError

WORKER = (
    'command:tee -a "$ORCHESTRATOR_TASK_DIR/prompts" | grep -o "say right" '
    '|| echo "wrong $ORCHESTRATOR_ATTEMPT"'
)


def hand_off(*tasks, **keys):
    ladder = [{"worker": WORKER, "attempts": 2}]
    write_tasks(*tasks or ["t"], ladder=ladder, judge="none", checks=["grep right output.txt"], **keys)
    o = Orchestrator()
    assert o.run("tasks.yaml").tasks[0].state == "handoff"
    return o


def test_approval_accepts_the_chosen_attempt_and_says_who_gave_it():
    hand_off()
    assert [task["id"] for task in report("inbox")["tasks"]] == ["t"]
    cli("output", "t", code=2)
    cli("approve", "t", "--attempt", 1, "--note", "close enough")
    log = report("log", "t")
    assert (log["state"], log["accepted_by"], log["reason"]) == ("accepted", "human", None)
    [decision] = log["decisions"]
    assert (decision["action"], decision["handoff"], decision["note"]) == ("approve", 1, "close enough")
    assert cli("output", "t").stdout == "wrong 1\n" and report("inbox")["tasks"] == []


def test_of_two_people_who_decide_at_once_the_second_is_told_what_happened():
    hand_off()
    people = [start("approve", "t"), start("cancel", "t")]
    errors = [each.communicate()[1] for each in people]
    # A later approval takes the cancellation back, and a later cancellation is refused.
    assert [each.returncode for each in people] in ([0, 0], [0, 2])
    first = "accepted" if people[1].returncode else "cancelled"
    assert f"already {first} by" in "".join(errors) and Orchestrator().log("t").state == "accepted"


def test_a_decision_on_an_earlier_handoff_is_refused():
    o = hand_off()
    seen = o.log("t").handoff
    assert o.retry("t").tasks[0].state == "handoff"
    with pytest.raises(OrchestratorError, match="tried again since you looked"):
        o.approve("t", handoff=seen)


def test_several_tasks_are_decided_together_or_not_at_all():
    o = hand_off("a", "b")
    o.approve("b")
    with pytest.raises(OrchestratorError, match="already accepted"):
        o.approve("a", "b")
    with pytest.raises(OrchestratorError, match="Choose from: 1, 2"):
        o.approve("a", attempt=3)
    assert o.log("a").state == "handoff"


def test_retry_is_one_more_attempt_with_the_guidance_for_its_own_task_alone():
    hand_off("a", "b")
    assert report("retry", "a", code=1)["tasks"][0]["attempts"] == 3
    [task] = report("retry", "a", "--guidance", "say right")["tasks"]
    assert (task["state"], task["attempts"], task["accepted_by"]) == ("accepted", 4, "gate")


def test_retry_can_name_its_worker():
    o = hand_off()
    assert "nope" in cli("retry", "t", "--worker", "nope", code=2).stderr
    cli("retry", "t", "--worker", "command:echo right")
    assert o.log("t").history[-1].worker == "command:echo right"


def test_a_retry_with_no_key_is_refused_and_leaves_the_task_to_be_approved():
    with MockApi(lambda seen: FAIL if seen.is_judge else "work") as api:
        cli("run", write_tasks("t", ladder=["sonnet"]), env=api.env, code=1)
    assert "ANTHROPIC_API_KEY" in cli("retry", "t", code=2).stderr
    cli("approve", "t")


def test_a_persons_version_is_graded_like_any_other():
    o = hand_off()
    cli("checkout", "t", "fix")
    assert Path("fix/output.txt").read_text() == "wrong 2\n"
    Path("fix/output.txt").write_text("still wrong\n")
    assert report("submit", "t", "fix", code=1)["tasks"][0]["state"] == "handoff"
    cli("submit", "t", "-", stdin="right\n")
    log = o.log("t")
    assert (log.attempts, log.history[-1].worker, o.output("t")) == (4, "human", "right\n")
    cli("submit", "t", "fix", code=2)


def test_resuming_a_finished_run_calls_and_notifies_nobody():
    o = hand_off(on_handoff="cat >> notices; echo >> notices")
    prompts = Path("prompts").read_text()
    for _ in range(100):
        o.resume()
    [notice] = map(json.loads, Path("notices").read_text().splitlines())
    assert Path("prompts").read_text() == prompts
    assert (notice["id"], notice["state"], len(notice["history"])) == ("t", "handoff", 2)


@pytest.mark.parametrize("status", [500, 301, 302, 303, 307, 308])
def test_a_notice_that_failed_is_sent_again_with_the_same_id(status, monkeypatch):
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["content-length"])))["handoff_id"])
            self.send_response(status if len(received) == 1 else 204)
            self.send_header("Location", "/moved")
            self.end_headers()

        def do_GET(self):
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HOOK_PATH", "a-private-path")
        o = hand_off(on_handoff=f"http://127.0.0.1:{server.server_port}/${{HOOK_PATH}}")
        assert "on_handoff failed" in o.log("t").notes[0]
        o.resume()
        o.resume()
        o.retry("t")
        server.shutdown()
    assert len(received) == 3 and received[0] == received[1] != received[2]
    assert "a-private-path" not in json.dumps(list(o.events("t")))


def chain():
    return (
        "a",
        {"id": "b", "prompt": "say right", "needs": "a"},
        {"id": "c", "prompt": "say right", "needs": "b"},
    )


def test_a_task_behind_a_handoff_waits_and_moves_on_after_approval():
    o = hand_off(*chain())
    assert [(task.state, task.reason) for task in o.status().tasks[1:]] == [
        ("queued", "Waits for a (handoff)"),
        ("queued", "Waits for b (queued)"),
    ]
    assert "b is queued, and has no work yet" in cli("output", "b", code=2).stderr
    assert "orchestrator resume" in cli("approve", "a").stdout
    assert o.resume().accepted
    assert "wrong 2" in o.log("b").history[0].prompt


def test_a_retry_that_passes_names_the_way_on_for_the_tasks_behind_it():
    hand_off(*chain())
    assert "can start now: orchestrator resume" in cli("retry", "a", "--guidance", "say right").stdout


def test_tasks_behind_a_rejection_are_cancelled():
    o = hand_off(*chain())
    o.reject("a")
    assert [task.state for task in o.status().tasks] == ["rejected", "cancelled", "cancelled"]
    assert "needs a, which was rejected" in o.log("b").reason
