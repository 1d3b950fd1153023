"""What other programs rely on: installed commands, the hook's answers, MCP tools and the web app's links."""

import http.client
import json
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from golden.kit import (
    COMMAND,
    FAIL,
    HERE,
    PASS,
    assert_kept,
    cli,
    converse,
    fields,
    report,
    restore_format_1,
    rows,
    schema_facts,
    write,
)

HOOK = "-P -m orchestrator hook --timeout 1800"
SERVER = ["-P", "-m", "orchestrator", "mcp"]


def installed(host, python):
    """Write the settings that the first release wrote, as if it had run under `python`."""
    text = (HERE / "released" / "installed.json").read_text().replace("PYTHON", python)
    files = json.loads(text)[host]
    for name, content in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        write(name, content)
    return files


def read(name):
    return json.loads(Path(name).read_text())


@pytest.mark.parametrize("earlier", [False, True])
def test_install_writes_each_claude_code_command_once(earlier):
    events = read(HERE / "released" / "installed.json")["claude-code"][".claude/settings.json"]["hooks"]
    if earlier:
        installed("claude-code", "/old/bin/python")
    assert len(report("install", "claude-code")["changed"]) >= 2
    for event in events:
        [hook] = [hook for group in read(".claude/settings.json")["hooks"][event] for hook in group["hooks"]]
        assert hook["command"].startswith(f"{shlex.quote(sys.executable)} {HOOK}")
        assert (hook["type"], hook["timeout"]) == ("command", 1800)
    [(name, server)] = read(".mcp.json")["mcpServers"].items()
    assert (name, server["command"], server["args"][:4]) == ("orchestrator", sys.executable, SERVER)


@pytest.mark.parametrize("earlier", [False, True])
def test_install_writes_the_opencode_command_once(earlier):
    if earlier:
        installed("opencode", "/old/bin/python")
    cli("install", "opencode")
    [(name, server)] = read("opencode.json")["mcp"].items()
    assert (name, server["type"], server["timeout"]) == ("orchestrator", "local", 1_800_000)
    assert server["command"][:5] == [sys.executable, *SERVER]


@pytest.mark.parametrize("host", ["claude-code", "opencode"])
def test_install_removes_what_the_first_release_wrote(host):
    names = installed(host, "/old/bin/python")
    cli("install", host, "--remove")
    assert not any(Path(name).exists() and "orchestrator" in Path(name).read_text() for name in names)


def test_the_installed_hook_grades_a_subagent():
    Path("pass").write_text(PASS)
    Path("fail").write_text(FAIL)
    judge = 'command:cd "$ORCHESTRATOR_TASK_DIR"; if grep -qF "| shoddy"; then cat fail; else cat pass; fi'
    write("orchestrator.yaml", {"judge": judge})
    transcript = Path.home() / "agent-a.jsonl"
    write(
        transcript, {"type": "user", "message": {"content": "Say it."}, "timestamp": "2026-01-01T00:00:00Z"}
    )
    root = Path.cwd().resolve()
    agent = {"agent_id": "a", "agent_type": "general-purpose", "agent_transcript_path": str(transcript)}
    steps = {
        "start": {"hook_event_name": "SubagentStart", **agent},
        "wrong": {"hook_event_name": "SubagentStop", "last_assistant_message": "shoddy", **agent},
        "right": {"hook_event_name": "SubagentStop", "last_assistant_message": "right", **agent},
        "parent": {"hook_event_name": "UserPromptSubmit", "prompt": "Go on."},
    }
    facts, answers = [], {}
    for step, payload in steps.items():
        given = json.dumps({"session_id": "s", "cwd": str(root), **payload})
        said = subprocess.check_output([sys.executable, *HOOK.split()], input=given, text=True)
        answers[step] = json.loads(said or "{}")
        facts += fields(f"{step} answer", answers[step])
    assert answers["wrong"].get("decision") == "block" and rows("SELECT state FROM tasks") == [
        ("accepted",)
    ], answers
    assert_kept("hook", facts)


def test_the_mcp_tools_keep_their_schemas():
    facts = []
    for tool in converse(lambda client: client.list_tools()).tools:
        facts += schema_facts(f"{tool.name} input", tool.input_schema)
        facts += schema_facts(f"{tool.name} output", tool.output_schema, output=True)
        if tool.annotations and tool.annotations.read_only_hint:
            facts.append(f"{tool.name} only reads")
    assert_kept("mcp", facts)


@pytest.fixture
def ask():
    """Sends a request to `orchestrator ui` on the released store, and gives the status and the text."""
    restore_format_1()
    with subprocess.Popen([*COMMAND, "ui", "--json"], stdout=subprocess.PIPE, text=True) as process:
        try:
            printed = ""
            while not printed.rstrip().endswith("}"):
                printed += next(process.stdout)
            url = urlsplit(json.loads(printed)["url"])
            [token] = parse_qs(url.query)["token"]

            def send(path, bearer=token):
                connection = http.client.HTTPConnection(url.netloc)
                connection.request("GET", path, headers={"Authorization": f"Bearer {bearer}"})
                response = connection.getresponse()
                answer = response.status, response.read().decode()
                connection.close()
                return answer

            yield send
        finally:
            process.terminate()


def test_the_web_app_keeps_its_routes_and_their_parameters(ask):
    first, run = "20261225-083914-76a7", "20261225-083916-e4fe"
    pages = {  # What each shows, and what its parameters must leave out.
        "/": (run, None),
        f"/?after={run}": ("first.yaml", "tasks.yaml"),
        f"/run?run={first}": ("carried", "unjudged"),
        f"/run?run={run}&state=paused": ("unjudged", "handed-off"),
        f"/run?run={run}&search=editing": ("output.txt", "unjudged"),
        f"/run?run={run}&failing=check:grep": ("handed-off", "unjudged"),
        f"/run?run={run}&after=outage": ("unjudged", "handed-off"),
        f"/task?task={run}/approved&attempt=1&against=2": ("wrong line", None),
        "/inbox": ("handed-off", None),
        f"/inbox?task={run}/handed-off&attempt=1": ("wrong line 1", None),
        "/audit": ("Write a line.", None),
        f"/audit?run={run}&task={run}/submitted": ("my own line", None),
        "/stats": ("grep", None),
        f"/stats?run={first}": (first, "grep"),
    }
    for path, (shown, hidden) in pages.items():
        status, text = ask(path)
        assert status == 200 and shown in text and not (hidden and hidden in text), path
    for path in ("/run?run=none", "/task?task=none", "/task?task=approved&against=9"):
        assert ask(path)[0] == 404, path
    assert ask("/", bearer="")[0] == 403
