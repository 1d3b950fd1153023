"""A busy task is watched, steered, answered and cancelled from another process."""

import json
import os
import sys
from pathlib import Path

import pytest
from support.cli import PASS, cli, fork, report, wait_until, write_tasks
from support.mock_api import Answer, MockApi
from support.repos import make_repo
from support.scripted import Script, ladder, run_one

from orchestrator import Orchestrator, OrchestratorError, Reply, Task
from orchestrator.journal import activity
from orchestrator.loop.attempt import MOST_QUESTIONS
from orchestrator.model.agent import ToolCall
from orchestrator.project import Project

ASKS = "**NEED_DECISION:** Tabs or spaces?"


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo", {"notes.txt": "one\n"})


def save(repo, worker, checks=("true",), **keys):
    task = {"id": "t", "prompt": "Do it.", "repo": str(repo), "checks": [*checks], **keys}
    return write_tasks(task, ladder=[{"worker": worker, "attempts": 1}], judge="none", sandbox="off")


def ask(method, *arguments, **options):
    """An answer of the store, or None while it has no such task."""
    with Orchestrator() as o:
        return getattr(o, method)(*arguments, **options) if o.runs() else None


def wait_for_step(text):
    return wait_until(lambda: (now := ask("activity", "t")) and text in (now.status.doing or "") and now)


def script(text):
    Path("worker.sh").write_text(text)
    return "command:sh ./worker.sh"


def is_running(pid):
    return os.popen(f"ps -o stat= -p {pid}").read().strip()[:1] not in ("", "Z")


def writes_then_hangs(api, seen):
    if "Use capitals" in seen.text:
        edit = Answer(tools=[("edit", {"path": "new.txt", "old": "half", "new": "HALF"})])
        return "Done." if seen.turn else edit
    return api.hang() if seen.turn else Answer(tools=[("write", {"path": "new.txt", "content": "half\n"})])


def test_an_api_worker_is_watched_and_then_steered_for_no_attempt(repo):
    with MockApi(lambda seen: writes_then_hangs(api, seen) or "Too late.") as api:
        running = fork("run", save(repo, "anthropic:claude-haiku-5-5"), env=api.env)
        now = wait_for_step("turn 2")
        assert "worker: write new.txt" in [step.text for step in now.steps]
        assert now.status.cost_usd > 0 and now.status.busy_seconds > 0
        assert ask("activity", "t", after=now.steps[-1].number).steps == ()
        assert "turn 2" in cli("status").stdout and "write new.txt" in cli("log", "t").stdout
        wait_until(lambda: ask("draft", "t"))
        shown = cli("output", "t")
        assert "+half" in shown.stdout and "has not passed the gate" in shown.stderr
        with pytest.raises(OrchestratorError, match="no accepted work"):
            ask("output", "t")
        following = fork("log", "t", "--follow")
        assert "steers a busy one" in cli("retry", "t", code=2).stderr
        cli("retry", "t", "--guidance", "Use capitals.", env=api.env)
        running.communicate()
    log = report("log", "t")
    assert (running.returncode, log["state"], log["attempts"], log["doing"]) == (0, "accepted", 1, None)
    assert [call["stop"] for call in log["history"][0]["calls"]] == [
        "tool_use",
        "interrupted",
        "tool_use",
        "end",
    ]
    assert "+HALF" in cli("output", "t").stdout and "write new.txt" in following.communicate()[1]


def test_a_cancel_ends_a_worker_and_its_children_and_keeps_its_edits(repo, tmp_path):
    pid = tmp_path / "pid"
    worker = script(
        "test -e new.txt && echo rest >> new.txt && exit\n"
        f"echo half > new.txt; sleep 600 & echo $! > {pid}; wait"
    )
    running = fork("run", save(repo, worker))
    child = wait_until(lambda: pid.exists() and pid.read_text().strip())
    cli("cancel", "t")
    running.communicate()
    assert not is_running(child) and report("log", "t")["attempts"] == 0
    assert "+half" in cli("output", "t", "--attempt", 1).stdout
    cli("output", "t", code=2)
    cli("retry", "t")
    assert "+half\n+rest" in cli("output", "t").stdout


def test_an_acp_agent_is_watched_steered_asked_and_cancelled_for_its_allowance(repo):
    def playing(*steps):
        Path("steps.json").write_text(json.dumps(steps))

    def runs(line):
        call = {"sessionUpdate": "tool_call", "toolCallId": "1", "kind": "execute", "title": line}
        return call, {"run": line}

    agent = Path(__file__).parents[1] / "support/acp_agent.py"
    worker = {"use": f"acp:{sys.executable} {agent} ./steps.json", "allowance": 0.25}
    playing(*runs("echo half > new.txt; sleep 600"))
    running = fork("run", save(repo, worker))
    wait_for_step("echo half")
    wait_until(lambda: "+half" in cli("output", "t", code=None).stdout)
    asks = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": ASKS}}
    playing(asks, {"result": {"stopReason": "end_turn"}})
    cli("retry", "t", "--guidance", "Ask first.", code=1)
    running.communicate()
    assert report("log", "t")["cause"] == "question"
    playing(*runs("echo rest >> new.txt; sleep 600"))
    running = fork("retry", "t", "--guidance", "Tabs.")
    wait_until(lambda: "+rest" in cli("output", "t", code=None).stdout)
    cli("cancel", "t")
    running.communicate()
    log = report("log", "t")
    assert (log["state"], log["attempts"], log["cost_usd"]) == ("cancelled", 0, 0.75)
    assert "+half\n+rest" in cli("output", "t", "--attempt", 1).stdout


def test_set_up_and_checks_are_shown_and_guidance_reaches_work_that_is_being_checked(repo, tmp_path):
    go = tmp_path / "go"
    worker = script("if grep -q 'Add more'; then echo more >> new.txt; else echo first > new.txt; fi")
    check = {"name": "slow", "run": "test ! -e new.txt || grep -q more new.txt || sleep 600"}
    running = fork("run", save(repo, worker, [check], setup=[f"until test -e {go}; do sleep 0.1; done"]))
    wait_for_step("setup: until")
    go.touch()
    wait_until(lambda: ask("log", "t").state == "scoring")
    wait_for_step("check slow")
    cli("retry", "t", "--guidance", "Add more.")
    running.communicate()
    assert report("log", "t")["attempts"] == 1 and "+first\n+more" in cli("output", "t").stdout


def test_a_script_whose_owner_was_killed_starts_again_but_a_cancel_keeps_its_edits(repo, tmp_path):
    worker = script(f"echo half >> new.txt; echo >> {tmp_path}/calls; sleep 600")
    for calls in (1, 2):
        running = fork("run", save(repo, worker))
        wait_until(lambda n=calls: (tmp_path / "calls").exists() and (tmp_path / "calls").stat().st_size == n)
        wait_until(lambda: ask("draft", "t"))
        running.kill()
        running.communicate()
    cli("cancel", "t")
    cli("approve", "t")
    assert cli("output", "t").stdout.count("+half") == 1


def test_a_question_spends_no_attempt_and_its_answer_goes_to_the_same_worker(repo):
    def begins(request):
        (request.workspace / "new.txt").write_text("half\n")
        return Reply(text=ASKS, tool_calls=(ToolCall(name="Bash", command="ship-it"),), cost_usd=0.25)

    def ends(request):
        with (request.workspace / "new.txt").open("a") as file:
            file.write("rest\n")
        return Reply(text="Done.", tool_calls=())

    first, second, judge = Script(begins, ends), Script(), Script(PASS)
    with Orchestrator() as o:
        o.run(Task(id="t", prompt="Do it.", repo=str(repo)), workflow=ladder(first, second, judge))
        [asked] = o.inbox()
        assert (asked.cause, asked.reason, asked.attempts) == ("question", "Tabs or spaces?", 0)
        assert "+half" in o.draft("t") and "--guidance ANSWER" in cli("inbox").stdout
        o.resume()
        assert first.calls == 1
        [task] = o.retry("t", guidance="Spaces.", handoff=1).tasks
        assert (task.state, task.attempts, task.cost_usd, second.calls) == ("accepted", 1, 0.25, 0)
        assert "+half\n+rest" in o.output("t")
        [produced] = [each for each in o.events("t") if each["event"] == "call_finished"][1:2]
    assert [call["command"] for call in produced["data"]["artifact"]["tool_calls"]] == ["ship-it"]
    for request in (first.requests[1], judge.requests[0]):
        assert "Tabs or spaces?" in request.prompt and "Spaces." in request.prompt


def test_a_worker_that_only_asks_comes_to_an_end():
    first, second = Script(ASKS), Script(ASKS)
    with Orchestrator() as o:
        [task] = o.run(Task(id="t", prompt="Do it."), workflow=ladder(first, second, Script(PASS))).tasks
        for _ in range(MOST_QUESTIONS):
            assert (task.cause, task.attempts) == ("question", 0)
            [task] = o.retry("t").tasks
    assert (task.cause, task.attempts, second.calls) == ("exhausted", 3, 1)
    assert "NEED_DECISION" in first.requests[0].prompt and "NEED_DECISION" not in second.requests[0].prompt


def test_work_that_only_mentions_a_question_is_work():
    log = run_one(ladder(Script("QUESTION: why? NEED_DECISION: no"), Script(), Script(PASS)))
    assert log.state == "accepted" and ask("activity", "t").steps == ()


@pytest.mark.parametrize(
    ("account", "read_only", "question"),
    [
        (f"I began.\n\n{ASKS}", False, "Tabs or spaces?"),
        ("## So far\r\n- half\r\n\r\n## NEED_DECISION:\r\nWhich?", False, "Which?"),
        ("Done, with no NEED_DECISION: all was clear.", False, None),
        ("Renamed a constant:\nNEED_DECISION = 3\n> NEED_DECISION: an example", False, None),
        (f"A worker writes:\n{ASKS}", True, None),
    ],
)
def test_a_question_may_follow_the_account_of_a_change(repo, account, read_only, question):
    def works(request):
        if not read_only:
            (request.workspace / "new.txt").write_text("half\n")
        return account

    task = Task(id="t", prompt="Do it.", repo=str(repo), read_only=read_only)
    with Orchestrator() as o:
        [done] = o.run(task, workflow=ladder(Script(works), Script(), Script(PASS))).tasks
    assert (done.cause, done.reason) == ("question", question) if question else done.state == "accepted"


def test_half_a_change_whose_account_ends_by_giving_up_is_not_graded(repo):
    def works(request):
        (request.workspace / "new.txt").write_text("half\n")
        return "I began.\n\nCANNOT_COMPLETE: the two halves contradict each other."

    log = run_one(ladder(Script(works), Script(works), Script(PASS)), repo=str(repo))
    assert log.cause == "gave_up" and "contradict" in log.reason


def test_the_workers_turn_is_not_the_latest_step_once_the_gate_has_the_work(repo):
    cli("run", save(repo, script("sleep 1.2; echo two > notes.txt")))
    steps = [step.text for step in ask("activity", "t").steps]
    assert steps[steps.index("applying the rules") - 1].startswith("worker: turn 1")


def test_only_the_latest_steps_are_stored():
    run_one(ladder(Script("work"), Script(), Script(PASS)))
    project = Project()
    steps = [(0, 0, 0, f"step {number}") for number in range(activity.STEPS_KEPT + 50)]
    project.journal.commit(lambda commit: activity.add_steps(commit, project.index.task("t"), steps))
    project.close()
    assert [step.text for step in ask("activity", "t").steps] == [step[-1] for step in steps[50:]]
