"""A client for each way in, as its real caller uses it. Each raises unless the call succeeds."""

import http.client
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

from orchestrator import Orchestrator

COMMAND = str(Path(sys.executable).with_name("orchestrator"))
PEAK = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(code)
"""
"""A process counts the size of its parent as its own first peak, so the parent must be small."""


def shell(line: str) -> str:
    return subprocess.run(["sh", "-ec", line], check=True, stdout=subprocess.PIPE, text=True).stdout


def command(*words: str, code: int = 0) -> None:
    done = subprocess.run([COMMAND, *words], input="", capture_output=True, text=True)
    assert done.returncode == code, (words, done.stdout[-2000:], done.stderr[-2000:])


def peak_megabytes(*words: str, code: int = 0, program: str = COMMAND) -> float:
    """Run a command, and give the largest resident size of it or of any one process that it started."""
    done = subprocess.run([sys.executable, "-Sc", PEAK, program, *words], capture_output=True, text=True)
    assert done.returncode == code, done.stderr[-2000:]
    return int(done.stdout) * (1 if sys.platform == "darwin" else 1024) / 10**6


def python(method: str, *arguments, store: str | None = None, **options):
    """Opens the store for each call, as a command must. The imports are already done."""
    with Orchestrator(store) as orchestrator:
        answer = getattr(orchestrator, method)(*arguments, **options)
        return list(answer) if isinstance(answer, Iterator) else answer


@contextmanager
def _serving(name: str) -> Iterator[subprocess.Popen]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([COMMAND, name], text=True, **pipes) as server:
        try:
            yield server
        finally:
            server.terminate()


@contextmanager
def mcp_server():
    """Yields a function that calls a tool. It speaks the protocol itself, so that no client is timed."""
    numbers = count()

    def send(message: dict) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

    def ask(method: str, **given) -> dict:
        send({"id": next(numbers), "method": method, "params": given})
        return json.loads(server.stdout.readline())["result"]

    def call(tool: str, **arguments) -> dict:
        answer = ask("tools/call", name=tool, arguments=arguments)
        assert not answer.get("isError"), answer
        return answer["structuredContent"]

    with _serving("mcp") as server:
        client = {"name": "benchmark", "version": "0"}
        ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        send({"method": "notifications/initialized"})
        yield call


@contextmanager
def web_server():
    """Yields a function that gets a page or, with keywords, posts an action."""

    def request(path: str = "/act", **action) -> None:
        headers = {"Authorization": f"Bearer {url.partition('token=')[2]}"}
        with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
            connection.request(
                "POST" if action else "GET", path, json.dumps(action) if action else None, headers
            )
            response = connection.getresponse()
            body = response.read()
        assert response.status == 200, body

    with _serving("ui") as server:
        url = server.stdout.readline().strip()
        yield request


class Host:
    """Plays Claude Code's part, with the hook that `orchestrator install` writes."""

    def __init__(self) -> None:
        command("install", "claude-code")
        settings = json.loads(Path(".claude/settings.local.json").read_text())
        self._line = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
        self._env = os.environ | settings.get("env", {}) | {"CLAUDE_PROJECT_DIR": str(Path.cwd())}
        self._folder, self._numbers = Path(tempfile.mkdtemp(dir=Path.home())), count()
        self._agent: dict[str, str] = {}

    def hook(self, event: str, **fields) -> str:
        payload = {"session_id": "s", "transcript_path": f"{self._folder}/s.jsonl", "cwd": str(Path.cwd())}
        given = json.dumps(payload | {"hook_event_name": event} | self._agent | fields)
        return subprocess.check_output(self._line, shell=True, input=given, env=self._env, text=True)

    def use_tool(self, name: str, *, denied: bool) -> None:
        assert ('"deny"' in self.hook("PreToolUse", tool_name=name, tool_input={})) == denied

    def start_subagent(self) -> None:
        self._agent = {"agent_id": f"a{next(self._numbers)}", "agent_type": "general-purpose"}
        assert not self.hook("SubagentStart")
        self._say("user", "Edit the files.")

    def write(self, name: str, text: str) -> None:
        path = Path(name).absolute()
        given = {"file_path": str(path), "content": text}
        self._say("assistant", [{"type": "tool_use", "id": name, "name": "Write", "input": given}])
        path.write_text(text)
        self._say("user", [{"type": "tool_result", "tool_use_id": name, "content": ""}])

    def stop_subagent(self, report: str) -> None:
        self._say("assistant", [{"type": "text", "text": report}])
        said = self.hook("SubagentStop", agent_transcript_path=str(self._path), last_assistant_message=report)
        assert "reason" not in said and "UNGRADED" not in said, said

    @property
    def _path(self) -> Path:
        return self._folder / f"s/subagents/agent-{self._agent['agent_id']}.jsonl"

    def _say(self, kind: str, content) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        line = {"type": kind, "message": {"content": content}, "timestamp": datetime.now(UTC).isoformat()}
        with self._path.open("a") as transcript:
            print(json.dumps(line), file=transcript)
