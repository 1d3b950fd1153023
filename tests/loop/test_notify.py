"""Notices reach real commands and loopback servers, once each."""

import email
import email.policy
import json
import socketserver
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.cli import cli, write_tasks
from support.mock_api import Answer, MockApi, in_order
from support.scripted import Script, drafts

from orchestrator import Orchestrator, Task
from orchestrator.model.errors import InputError

KEEP = "cat >> notices; echo >> notices"
TAKEN = Answer(body=b"{}")


def notices(name="notices"):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def flow(worker="command:echo Hi.", **keys):
    return {"ladder": [worker], "judge": "none", **keys}


def task(name, check="false", **keys):
    return Task(id=name, prompt="Do it.", checks=[check], **keys)


def test_each_notifier_hears_what_it_asked_for_once():
    ends = {"to": "cat >> ends; echo >> ends", "when": "end"}
    workflow = flow(Script(drafts).agent, notify=[KEEP, ends], on_handoff=KEEP)
    with Orchestrator() as o:
        o.run([task("good", "true"), task("bad"), task("later", needs=["bad"])], workflow=workflow)
        o.resume()
        handoff, end = notices()
        assert (handoff["event"], handoff["id"], handoff["notice_id"]) == (
            "handoff",
            "bad",
            handoff["handoff_id"],
        )
        assert "1 accepted, 1 handoff, 1 queued" in end["message"] and notices("ends") == [end]
        o.retry("bad")
        o.reject("bad")
        o.resume()
    assert [each["event"] for each in notices()] == ["handoff", "end"] * 2
    assert len({each["notice_id"] for each in notices()}) == 4


def test_a_question_is_news_of_its_own_and_a_handoff_to_on_handoff():
    handoffs = {"to": "cat > handoffs", "when": "handoff"}
    with Orchestrator() as o:
        o.run(
            task("t"),
            workflow=flow(Script("NEED_DECISION: Which colour?").agent, notify=handoffs, on_handoff=KEEP),
        )
    [notice] = notices()
    assert notice["event"] == "question" and "Which colour?" in notice["message"]
    assert not Path("handoffs").exists()


def test_many_tasks_that_pause_alike_are_one_notice_and_a_resume_that_gets_no_further_is_none():
    with Orchestrator() as o:
        workflow = flow({"use": "command:echo Hi.", "price": {"call": 1}}, notify=KEEP)
        o.run([task(f"t{n}", "true") for n in range(6)], workflow=workflow, budget=0.5)
        o.resume()
        assert [(each["event"], each.get("cause")) for each in notices()] == [
            ("pause", "budget"),
            ("end", None),
        ]
        o.resume(budget=10)
    assert "6 accepted" in notices()[2]["message"]


@pytest.mark.parametrize("event", ["handoff", "end"])
def test_a_notice_survives_a_kill_and_who_has_heard_it_does_not_hear_it_again(event):
    killer = "test -e killed || { touch killed; kill -9 $PPID; exit 1; }; cat >> late; echo >> late"
    workflow = flow(notify=[{"to": to, "when": event} for to in (KEEP, killer)])
    Path("t.json").write_text(json.dumps({"prompt": "Do it.", "checks": "false", "workflow": workflow}))
    assert subprocess.run([sys.executable, "-m", "orchestrator", "run", "t.json"]).returncode == -9
    with Orchestrator() as o:
        o.resume()
        o.resume()
    assert [each["event"] for each in notices()] == [event] and notices("late") == notices()


@pytest.mark.parametrize("scheme", ["http", "json"])
@pytest.mark.parametrize("status", [500, 302])
def test_only_the_notice_that_failed_is_sent_again(scheme, status, monkeypatch):
    refusal = Answer(status=status, headers={"location": "/moved"})
    with MockApi(in_order(refusal, TAKEN)) as server, Orchestrator() as o:
        monkeypatch.setenv("HOOK", server.url.replace("http", scheme) + "/a-private-path")
        o.run(task("t"), workflow=flow(notify=[KEEP, {"to": "${HOOK}", "when": "handoff"}]))
        assert "${HOOK} failed" in o.log("t").notes[-1]
        o.resume()
        o.resume()
        assert "a-private-path" not in json.dumps(list(o.events("t")))
    first, second = (seen.body["message"] for seen in server.requests)
    assert first == second == notices()[0]["message"] and len(notices()) == 2


@contextmanager
def mailbox():
    """A loopback SMTP server: its port, and the messages that it gets."""
    messages = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 ready\r\n")
            for line in self.rfile:
                if line.upper().startswith(b"DATA"):
                    self.wfile.write(b"354 go on\r\n")
                    data = b"".join(iter(self.rfile.readline, b".\r\n"))
                    messages.append(email.message_from_bytes(data, policy=email.policy.default))
                self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_address[1], messages
        server.shutdown()


def test_text_stays_text_and_secrets_stay_out(monkeypatch):
    secret, name = 'a"quoted-secret', "<b>$(touch ran) @everyone"
    monkeypatch.setenv("SOME_API_KEY", secret)
    with mailbox() as (port, messages), Orchestrator() as o:
        mail = f"mailto://127.0.0.1:{port}?from=gate@example.org&to=me@example.org&mode=insecure&format=html"
        notify = [{"to": to, "when": "handoff"} for to in (mail, KEEP, 'echo "$ORCHESTRATOR_MESSAGE" > said')]
        o.run(Task(id=name, prompt=f"Use {secret}.", checks=["false"]), workflow=flow(notify=notify))
    page = messages[0].get_body(["html"]).get_content()
    assert "&lt;b&gt;" in page and "<b>" not in page and "@everyone" not in page
    assert Path("said").read_text().startswith(name) and not Path("ran").exists()
    assert notices()[0]["prompt"] == "Use ${SOME_API_KEY}."


@pytest.mark.parametrize(
    ("notify", "said"),
    [
        ("slack://T000/B000/a0token0of0slack", "never stored"),
        ("slak://a0token0of0slack", "cannot use this slak://"),
        ({"to": KEEP, "when": "finish"}, "end"),
    ],
)
def test_a_bad_notifier_is_refused_before_any_work(notify, said):
    with Orchestrator() as o, pytest.raises(InputError, match=said) as refused:
        o.run(task("t"), workflow=flow(notify=notify))
    assert "a0token" not in str(refused.value)


def test_a_run_says_at_its_start_that_a_notifiers_variable_is_not_set():
    said = cli("run", write_tasks("t", **flow(notify="${SLACK_URL}", checks=["true"]))).stderr
    assert said.index("SLACK_URL is not set") < said.index("attempt 1")


def test_accepted_work_stands_when_a_notifier_is_added():
    worker = Script("Hi.")
    with Orchestrator() as o:
        for keys in ({}, {"notify": KEEP}):
            assert o.run(task("t", "true"), workflow=flow(worker.agent, **keys)).accepted
    assert worker.calls == 1
