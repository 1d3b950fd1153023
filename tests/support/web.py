"""The real web server, in a thread of the test's process; a plain client for it; and tasks to show."""

import http.client
import json
import struct
import threading
import zlib
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from support.cli import PASS, verdict, write_tasks
from support.repos import make_repo

from orchestrator import Orchestrator, Reply
from orchestrator.web.server import Server


class Answer(NamedTuple):
    status: int
    text: str
    headers: http.client.HTTPMessage


class Site:
    def __init__(self, url, warnings=()):
        self.url, self.warnings = url, warnings
        self.host, self.token = urlsplit(url).netloc, url.partition("token=")[2]
        self.signed = {"Authorization": f"Bearer {self.token}"}

    def request(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection(self.host)
        try:
            connection.request(method, path, body, self.signed if headers is None else headers)
            response = connection.getresponse()
            return Answer(response.status, response.read().decode(), response.headers)
        finally:
            connection.close()

    def page(self, path, status=200, **query):
        answer = self.request("GET", f"{path}?{urlencode(query)}")
        assert answer.status == status, answer.text
        return answer.text

    def act(self, **action):
        return self.request("POST", "/act", json.dumps(action))


@contextmanager
def serving(store=None):
    warnings = []
    with Server(store, 0, warnings.append) as server:
        thread = threading.Thread(target=server.serve)
        thread.start()
        try:
            yield Site(server.url, warnings)
        finally:
            server.stop()
            thread.join()


HOSTILE = "<script>window.hacked = 1</script><img src=x onerror='window.hacked = 1'>"
AGENTS = f"""
import asyncio, json, os
from orchestrator import Reply

async def work(request):
    if "Take for ever" in request.prompt:
        await asyncio.Event().wait()
    while "Take until told" in request.prompt and not os.path.exists("told"):
        await asyncio.sleep(0.05)
    right = "Say it right" in request.prompt
    if "Ask me" in request.prompt and not right:
        return "NEED_DECISION: Tabs or spaces?"
    last = "the right answer" if right else f"draft {{request.attempt}}"
    return Reply(text={HOSTILE!r} + "\\n" + last + "\\nthe end", cost_usd=0.01)

async def judge(request):
    right = "the right answer" in request.prompt
    scores = dict(completeness=9, correctness=9 if right else 3, code_quality=9, format_compliance=9)
    finding = dict(dimension="correctness", issue={HOSTILE!r}, location="output.txt:2", fix="Mend line two")
    return json.dumps(dict(dimensions=scores, findings=[] if right else [finding], reasoning="Read."))
"""


def write_web_tasks(prompts, path="tasks.yaml", price=None):
    """Prompts, or keys, by id. A task that is not told "Say it right" is handed off after two attempts."""
    Path("web_agents.py").write_text(AGENTS)
    tasks = [
        {"id": name} | ({"prompt": keys} if isinstance(keys, str) else keys) for name, keys in prompts.items()
    ]
    worker = {"use": "python:web_agents:work"} | ({"price": {"call": price}} if price else {})
    ladder = [{"worker": worker, "attempts": 2}]
    return write_tasks(*tasks, path=path, ladder=ladder, judge="python:web_agents:judge")


def run_tasks(store=None, **prompts):
    with Orchestrator(store) as orchestrator:
        return orchestrator.run(write_web_tasks(prompts), fresh=True).run


def run_changes(store):
    """In a repository, `added` is proved by a new test, and `changed` needs a sign-off."""
    test = "from {0} import value\n\n\ndef test_value():\n    assert value == {1}\n".format
    make_repo(Path("repo"), {"one.py": "value = 1\n", "test_one.py": test("one", 1)})
    edits = {
        "added": {"café.py": "value = 3\n", "test_café.py": test("café", 3)},
        "changed": {"one.py": "value = 2\n", "test_one.py": test("one", 2)},
    }

    def worker(request):
        return Reply(files={name: text.encode() for name, text in edits[request.task_id].items()})

    tasks = [{"id": name, "prompt": "Edit.", "repo": "repo", "checks": ["pytest -q"]} for name in edits]
    store.run(tasks, workflow={"ladder": [{"worker": worker, "attempts": 1}], "judge": "none"})


def png(width):
    """A black image, one pixel high."""
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", width, 1, 8, 0, 0, 0, 0),
        b"IDAT" + zlib.compress(bytes(width + 1)),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def run_screenshots(store):
    """`sharp` is accepted and `blurred` handed off. Their work is 3 pixels wide, and their reference 5."""
    Path("wanted.png").write_bytes(png(5))
    task = {"prompt": "Take it.", "type": "screenshot", "reference": {"from": "wanted.png"}}
    workflow = {
        "ladder": [{"worker": lambda request: Reply(files={"shot.png": png(3)}), "attempts": 1}],
        "judge": lambda request: PASS if request.task_id == "sharp" else verdict(3, "Blurred"),
    }
    store.run(write_tasks(task | {"id": "sharp"}, task | {"id": "blurred"}), workflow=workflow, fresh=True)
