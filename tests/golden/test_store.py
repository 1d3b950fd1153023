"""The store of format 1 keeps opening and going on, and its accepted work is not paid for again."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from golden.kit import assert_kept, restore_format_1, rows, write

from orchestrator import Orchestrator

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
        outputs = [o.output(name) for name in ("carried", "accepted", "approved", "submitted")]
        assert outputs == ["line 1\n", "line 1\n", "wrong line 2\n", "my own line\n"]
        assert (len(o.pending()), o.stats().wrong_accepts.audited) == (2, 3)
    assert read == held
    assert_kept("format-1", facts)


def test_its_paused_and_handed_off_tasks_go_on_and_nothing_is_asked_twice(monkeypatch):
    restore_format_1()
    Path("mended").touch()
    with Orchestrator() as o, model_that_edits(monkeypatch) as requests:
        assert o.retry("handed-off").accepted and o.resume().accepted
        assert "-wrong so far\n+right" in o.output("editing")
    assert [[each["role"] for each in body["messages"]].count("assistant") for body in requests] == [1, 2]
    assert sorted(Path("mended").read_text().split()) == ["handed-off", "outage", "waiting"]


def test_its_accepted_work_is_carried_into_a_new_run_at_no_cost():
    restore_format_1()
    Path("mended").touch()
    tasks = [
        {"id": "carried", "prompt": "Write a line."},
        {"id": "accepted", "prompt": "Write a line.", "files": {"notes.txt": "Some notes."}},
    ]
    with Orchestrator() as o:
        run = o.run(Path(write("again.yaml", {"workflow": "flow.yaml", "tasks": tasks})))
        assert len(o.runs()) == 3 and run.accepted and run.cost_usd == 0
        assert o.output(run.tasks[1]) == "line 1\n"
    assert Path("mended").read_text() == ""
