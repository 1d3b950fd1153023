"""Plays Claude Code's part: writes transcripts as it does, and calls the real `orchestrator hook`."""

import json
import subprocess
import time
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import yaml
from support.cli import FAIL, PASS, cli
from support.repos import write

from orchestrator import Orchestrator

RIGHT, WRONG = "def add(a, b):\n    return a + b\n", "def add(a, b):\n    return a - b\n"
CHECK = "from calc import add\nassert add(2, 3) == 5, f'add(2, 3) gave {add(2, 3)}'\n"
TESTED = {
    "calc.py": WRONG,
    "test_calc.py": "from calc import add\ndef test_add():\n    assert add(2, 3) == -1\n",
}
RETESTED = {"calc.py": RIGHT, "test_calc.py": TESTED["test_calc.py"].replace("-1", "5")}
"""A change to `TESTED` that needs sign-off."""
PYTEST = "python -m pytest -q"
JUDGE = f"""\
import os
def judge(request):
    print("a stray line")
    with open(os.environ["HOME"] + "/judged", "a") as log:
        log.write(request.prompt)
    return {FAIL!r} if "shoddy" in request.prompt.partition("# Your earlier review")[0] else {PASS!r}
"""
GAP = 0.05
"""Between the deeds of different authors, so that file times can tell them apart."""
_numbers = count()


def project(git=True, files=(), **workflow):
    """In the current folder: a check of `calc.add`, and a judge that fails the word `shoddy`."""
    Path("check.py").write_text(CHECK)
    Path("calc.py").write_text("")
    Path("judging.py").write_text(JUDGE)
    Path(".gitignore").write_text("__pycache__\n.venv\nnode_modules\n")
    write(".", dict(files))
    configure(**workflow)
    if git:
        subprocess.run("git init -q && git add . && git commit -qm Start", shell=True, check=True)


def configure(**workflow):
    keys = {"judge": "python:judging:judge", "checks": ["python check.py"], **workflow}
    Path("orchestrator.yaml").write_text(yaml.safe_dump(keys))


def judged():
    """Every prompt that the judge has had."""
    path = Path.home() / "judged"
    return path.read_text() if path.exists() else ""


def logs():
    with Orchestrator() as o:
        return [o.log(task) for run in reversed(o.runs()) for task in o.status(run.run).tasks]


def context(answer):
    return answer["hookSpecificOutput"]["additionalContext"]


class Conversation:
    def __init__(self, name="one"):
        self.name, self.transcript = name, Path.home() / "transcripts" / f"{name}.jsonl"

    def hook(self, event, *arguments, env=None, **fields):
        payload = {"session_id": self.name, "transcript_path": str(self.transcript), "cwd": str(Path.cwd())}
        stdin = json.dumps(payload | {"hook_event_name": event} | fields)
        return json.loads(cli("hook", *arguments, stdin=stdin, env=env).stdout or "{}")

    def delegate(self, prompt="Write add(a, b) in calc.py.", **options):
        return Subagent(self, prompt, **options)

    def ask(self, prompt):
        """What the hook makes of a call to the Agent tool."""
        given = {"prompt": prompt, "description": "d", "subagent_type": "Explore", "model": "haiku"}
        return self.hook("PreToolUse", tool_name="Agent", tool_input=given).get("hookSpecificOutput")


class Subagent:
    def __init__(self, conversation, prompt, kind="general-purpose", name=None, seen=True, cwd="."):
        self.conversation, self.id, self.cwd = conversation, name or f"a{next(_numbers)}", Path(cwd).resolve()
        self.fields = {"agent_id": self.id, "agent_type": kind, "cwd": str(self.cwd)}
        self.transcript = conversation.transcript.with_suffix("") / "subagents" / f"agent-{self.id}.jsonl"
        self.transcript.parent.mkdir(parents=True, exist_ok=True)
        if seen:
            self.start()
        self.line("user", prompt)

    def start(self):
        assert self.conversation.hook("SubagentStart", **self.fields) == {}

    def resume(self, message):
        self.start()
        self.line("user", message, isMeta=True, origin={"kind": "coordinator"})

    def line(self, kind, content, **more):
        message = {"content": content} | ({"model": "claude-sonnet-5-5"} if kind == "assistant" else {})
        line = {"type": kind, "message": message, "timestamp": datetime.now(UTC).isoformat(), **more}
        with self.transcript.open("a") as file:
            file.write(json.dumps(line) + '\n{"type": "attachment"}\n')

    def use(self, tool, given, deed=lambda: None, error=None):
        name = f"toolu_{next(_numbers)}"
        time.sleep(GAP)
        self.line("assistant", [{"type": "tool_use", "id": name, "name": tool, "input": given}])
        deed()
        result = {"type": "tool_result", "tool_use_id": name, "content": error or "", "is_error": bool(error)}
        self.line("user", [result])
        time.sleep(GAP)
        return self

    def write(self, name, text):
        path = self.cwd / name
        return self.use("Write", {"file_path": str(path), "content": text}, lambda: path.write_text(text))

    def shell(self, command):
        return self.use("Bash", {"command": command}, lambda: subprocess.run(command, shell=True, check=True))

    def stop(self, report="Done.", *arguments, **fields):
        self.line("assistant", [{"type": "text", "text": report}])
        fields |= {"agent_transcript_path": str(self.transcript), "last_assistant_message": report}
        answer = self.conversation.hook("SubagentStop", *arguments, **self.fields, **fields)
        if "reason" in answer:
            self.line("user", answer["reason"], isMeta=True)
        return answer

    def hand_back(self, report):
        """Report as in auto mode. Gives the reason if the hook denies the call."""
        name, given = f"toolu_{next(_numbers)}", {"message": report}
        self.line("assistant", [{"type": "tool_use", "id": name, "name": "SubagentHandback", "input": given}])
        call = {"tool_name": "SubagentHandback", "tool_input": given, "tool_use_id": name}
        answer = self.conversation.hook("PreToolUse", **call, **self.fields)
        return answer.get("hookSpecificOutput", {}).get("permissionDecisionReason")

    def result(self):
        """What the hook adds when the parent gets this subagent's result."""
        response = {"status": "completed", "agentId": self.id}
        return self.conversation.hook("PostToolUse", tool_name="Agent", tool_response=response)
