"""The store of format 1 keeps opening and going on, and events keep their kinds and fields."""

import fcntl
import json
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from golden.kit import COMMAND, FAIL, PASS, assert_kept, fields, restore_format_1, rows, write

from orchestrator import Orchestrator, Reply, Usage

EDIT = {"path": "output.txt", "old": "wrong more", "new": "right"}


def streamed(block, delta, stop):
    message = {"id": "m", "type": "message", "role": "assistant", "model": "claude-haiku-5-5", "content": []}
    events = [
        {"type": "message_start", "message": message | {"usage": {"input_tokens": 10, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 5}},
        {"type": "message_stop"},
    ]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()


@contextmanager
def model_that_edits(monkeypatch):
    """A Messages API on the loopback address. It asks for `EDIT`, then stops. Gives the requests' bodies."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            if len(requests) == 1:
                block = {"type": "tool_use", "id": "toolu_new", "name": "edit", "input": {}}
                answer = block, {"type": "input_json_delta", "partial_json": json.dumps(EDIT)}, "tool_use"
            else:
                answer = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}, "end_turn"
            self.wfile.write(streamed(*answer))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key-for-the-mock")
        try:
            yield requests
        finally:
            server.shutdown()


def stored_events(after=0):
    """The facts of each event after that key, as the database and `logs/RUN.jsonl` hold it."""
    # Whether `worked` is recorded depends on the machine's speed, and `sandboxed` on what it has installed.
    query = "SELECT kind, state, data FROM events WHERE kind != 'worked' AND key > ?"
    for kind, state, data in rows(query, after):
        yield from (fact for fact in fields(f"stored {kind}", json.loads(data)) if "sandboxed" not in fact)
        yield f"stored {kind} leads to {state}"
    [(run,)] = rows("SELECT id FROM runs WHERE key = (SELECT run FROM events ORDER BY key DESC LIMIT 1)")
    line = Path(f".orchestrator/logs/{run}.jsonl").read_text().splitlines()[-1]
    yield from (f"log line.{key}" for key in json.loads(line))


def test_the_store_opens_whole():
    restore_format_1()
    held = rows("SELECT runs.id, tasks.id, kind FROM events JOIN tasks ON tasks.key = events.task "
                "JOIN runs ON runs.key = tasks.run ORDER BY tasks.key, events.key")  # fmt: skip
    facts, read = [], []
    with Orchestrator() as o:
        for task in (task for run in sorted(each.run for each in o.runs()) for task in o.status(run).tasks):
            name, log = f"{task.run}/{task.id}", o.log(task)
            for field in ("state", "attempts", "accepted_by", "cause", "score", "cost_usd", "cost_estimated"):
                value = getattr(task, field)
                facts.append(
                    f"{name} {field} = {json.dumps(round(value, 6) if type(value) is float else value)}"
                )
            facts.append(f"{name} path = {' '.join(log.path)}")
            facts += (f"{name} attempt {each.number} output = {each.output!r}" for each in log.history)
            for event in json.loads(json.dumps(list(o.events(task)))):
                read.append((event["run"], event["task"], event["event"]))
                facts += fields(f"event {event['event']}", event["data"])
        outputs = [o.output(name) for name in ("carried", "accepted", "approved", "submitted")]
        assert outputs == ["line 1\n", "line 1\n", "wrong line 2\n", "my own line\n"]
        assert (len(o.pending()), o.stats().wrong_accepts.audited) == (2, 3)
    assert read == held
    assert_kept("format-1", facts)


def test_its_paused_and_handed_off_tasks_go_on_and_nothing_is_asked_twice(monkeypatch):
    restore_format_1()
    Path("mended").touch()
    [(last,)] = rows("SELECT max(key) FROM events")
    with Orchestrator() as o, model_that_edits(monkeypatch) as requests:
        assert o.retry("handed-off").accepted and o.resume().accepted
        assert "-wrong so far\n+right" in o.output("editing")
    assert [[each["role"] for each in body["messages"]].count("assistant") for body in requests] == [1, 2]
    assert sorted(Path("mended").read_text().split()) == ["handed-off", "outage", "waiting"]
    assert_kept("events-resumed", stored_events(last))


def test_its_accepted_work_is_carried_into_a_new_run_at_no_cost():
    restore_format_1()
    Path("mended").touch()
    [(last,)] = rows("SELECT max(key) FROM events")
    tasks = [
        {"id": "carried", "prompt": "Write a line."},
        {"id": "accepted", "prompt": "Write a line.", "files": {"notes.txt": "Some notes."}},
    ]
    with Orchestrator() as o:
        run = o.run(Path(write("again.yaml", {"workflow": "flow.yaml", "tasks": tasks})))
        assert len(o.runs()) == 3 and run.accepted and run.cost_usd == 0
        assert [[event["event"] for event in o.events(task)] for task in run.tasks] == [
            ["created", "carried"]
        ] * 2
        assert o.output(run.tasks[1]) == "line 1\n"
    assert Path("mended").read_text() == ""
    assert_kept("events-carried", stored_events(last))


def worker(request):
    if request.task_id == "gives-up":
        return "CANNOT_COMPLETE: no idea."
    if request.task_id == "down":
        raise RuntimeError("down")
    usage = Usage(input_tokens=4, output_tokens=3, cache_read_tokens=2, cache_write_tokens=1)
    calls = [{"name": "Bash", "input": {"a": 1}, "command": "ls", "writes": ["a.txt"]}]
    return Reply(text=request.task_id, cost_usd=0.01, usage=usage, tool_calls=calls)


def judge(request):
    return FAIL if request.task_id.startswith("bad") else PASS


def test_new_events_keep_their_kinds_and_fields():
    flow = {"ladder": [worker], "judge": judge, "checks": ["true"], "on_handoff": "exit 1"}
    names = ("good", "gives-up", "down", "bad-1", "bad-2", "bad-3", "bad-4")
    tasks = [{"id": name, "prompt": "Write."} for name in names]
    with Orchestrator() as o:
        o.run(tasks, workflow=flow)
        o.resume(reload=tasks, workflow=flow | {"min_score": 10}, budget=9)
        o.approve("bad-1", attempt=1, note="Fine.")
        o.reject("bad-2")
        o.retry("bad-3", guidance="Be kind.", worker="command:echo Kind.")
        o.submit("bad-4", text="Mine.", note="By hand.")
        o.cancel("down")
        o.audit_with("true")
        o.label("good", False, note="Wrong.")
        o.abandon(o.begin({"id": "external", "prompt": "Write."}, workflow={"judge": judge}), "It broke.")
    assert_kept("events-new", stored_events())


def test_a_killed_owner_frees_its_lock_and_its_task_is_recovered():
    script = 'command:cd "$ORCHESTRATOR_TASK_DIR"; [ -e started ] || { touch started; sleep 60; }; echo Hi.'
    flow = {"ladder": [{"worker": {"use": script, "price": {"call": 0.01}}}], "judge": "none"}
    task = {"id": "t", "prompt": "Greet.", "criteria": ["Be kind."] * 30, "checks": ["true"]}
    write("t.yaml", task | {"workflow": flow})
    with subprocess.Popen([*COMMAND, "run", "t.yaml"]) as process:
        try:
            while process.poll() is None and not Path("started").exists():
                time.sleep(0.02)
            [(owner,)] = rows("SELECT owner FROM tasks")
            with Path(".orchestrator/owners", owner).open() as lock, pytest.raises(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        finally:
            process.kill()
    with Orchestrator() as o:
        assert o.resume().accepted
    assert_kept("events-recovered", stored_events())


def test_an_exclusive_check_holds_the_lock_that_other_releases_wait_for():
    held = (
        "import fcntl, os\n"
        "lock = open(f'/tmp/orchestrator-exclusive-{os.getuid()}.lock')\n"
        "try: fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)\n"
        "except BlockingIOError: raise SystemExit(0)\n"
        "raise SystemExit(1)\n"
    )
    check = {"run": "python held.py", "files": {"held.py": held}, "exclusive": True}
    flow = {"ladder": ["command:echo Hi."], "judge": "none", "sandbox": "off", "checks": [check]}
    with Orchestrator() as o:
        assert o.run({"prompt": "Greet."}, workflow=flow).accepted
