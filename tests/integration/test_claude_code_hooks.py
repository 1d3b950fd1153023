"""The real Claude Code, after `orchestrator install`, against the mock. Its own login is the judge's."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.agent_clis import BIN, environment, shell, write
from support.cli import FAIL, PASS, cli, report
from support.hooks import CHECK, RIGHT, WRONG, logs
from support.mock_api import Answer, MockApi
from support.repos import commit, make_repo

pytestmark = pytest.mark.integration

REQUEST, TASK = "Please get it done.", "Write add(a, b) in calc.py."
PATIENCE = 60
CHECKED = "extends: claude-code\nchecks: [python check.py]\n"


@pytest.fixture(autouse=True)
def installed(clean_environment):
    Path("check.py").write_text(CHECK)
    make_repo(Path(), {".claude/settings.json": "{}", "docs/index.md": ""})
    cli("install", "claude-code")
    commit(".", {})


def claude(script, *options, cwd="."):
    """Gives the requests that the model got, and all that the user was shown."""
    command = [BIN / "claude", "-p", REQUEST, "--model", "sonnet", "--permission-mode", "acceptEdits"]
    command += ["--output-format", "stream-json", "--verbose", "--allowedTools", "Bash,mcp__orchestrator"]
    with MockApi(script) as api:
        env = environment(api, Path.home()) | {"MCP_TIMEOUT": "120000"}
        done = subprocess.run(
            [*command, *options], env=env, cwd=cwd, input="", capture_output=True, text=True
        )
    assert done.returncode == 0, done.stdout + done.stderr
    return api.requests, done.stdout


def is_parent(seen):
    return REQUEST in seen.text


def delegation(prompt, background=False):
    given = {"description": "Add", "prompt": prompt, "subagent_type": "general-purpose"}
    return Answer(tools=[("Agent", given | {"run_in_background": background})])


def parent(seen, background=False, again=True):
    """Delegates the task, and again with a token that it has been given and has not used."""
    if not seen.turn:
        return delegation(TASK, background)
    tokens = re.findall(r"\[orchestrator-task:\w+\]", seen.text)
    return delegation(tokens[0], background) if again and len(tokens) == 1 else "Over."


def failing(seen):
    operator = "%" if "opus" in seen.model else "*" if seen.turn else "-"
    edit = shell("claude-code", f"printf '{WRONG.replace('-', operator).replace('%', '%%')}' > calc.py")
    return "It is written." if seen.turn % 2 else Answer(tools=[edit])


@pytest.mark.parametrize("background", [False, True])
def test_fail_critique_fail_opus_fail_handoff(background):
    Path("orchestrator.yaml").write_text(CHECKED)
    requests, shown = claude(lambda seen: parent(seen, background) if is_parent(seen) else failing(seen))
    workers = [seen for seen in requests if not is_parent(seen)]
    assert ["opus" in seen.model for seen in workers] == [False] * 4 + [True] * 2
    assert "gave -1" not in workers[1].text and "gave -1" in workers[2].text
    assert all(text in workers[4].text for text in (TASK, "gave -1", "gave 6"))
    assert "is in the inbox" in requests[-1].text and "is in the inbox" in shown
    [log] = logs()
    assert (log.state, log.cause, log.prompt) == ("handoff", "exhausted", TASK)
    assert [attempt.rung for attempt in log.history] == [1, 1, 2]
    outputs = [attempt.grade.checks[0].output for attempt in log.history]
    assert re.findall(r"gave (-?\d)", "".join(outputs)) == ["-1", "6", "2"]
    assert [state for state in log.path if state not in ("generating", "scoring")] == [
        *("queued", "retrying", "escalating", "handoff")
    ]
    assert [task["id"] for task in report("inbox")["tasks"]] == [log.id]


def test_a_pass_with_no_workflow_file_keeps_the_subagents_report():
    Path("notes.txt").write_text("The user's own.\n")

    def script(seen):
        if seen.is_judge:
            return PASS
        if is_parent(seen):
            return parent(seen)
        return "My whole report." if seen.turn else Answer(tools=[write("claude-code", "calc.py", RIGHT)])

    requests, _ = claude(script)
    assert [seen.is_judge for seen in requests] == [False, False, False, True, False]
    assert "My whole report." in requests[-1].text and "passed the gate" in requests[-1].text
    [log] = logs()
    assert (log.state, log.accepted_by, log.history[0].report) == ("accepted", "gate", "My whole report.")
    assert "+    return a + b" in log.history[0].output and "notes.txt" not in log.history[0].output


def test_what_a_parent_asks_of_a_subagent_after_its_pass_is_a_new_task():
    further = "Now write sub(a, b) too."

    def script(seen):
        if seen.is_judge:
            return PASS
        if not is_parent(seen):
            return "Done." if seen.turn else Answer(tools=[write("claude-code", "calc.py", RIGHT)])
        if seen.turn != 1:
            return parent(seen)
        agent = re.search(r"subagent (\w+) passed", seen.text)[1]
        return Answer(tools=[("SendMessage", {"to": agent, "message": further, "summary": "More"})])

    claude(script)
    assert [(TASK in log.prompt, further in log.prompt) for log in logs()] == [(True, False), (True, True)]


def test_subagents_that_work_at_once_are_each_charged_with_their_own_file():
    names = [f"part_{letter}.py" for letter in "abc"]

    def script(seen):
        if seen.is_judge:
            return PASS
        if is_parent(seen):
            return "Over." if seen.turn else Answer(tools=[delegation(f"Make {n}").tools[0] for n in names])
        name = re.search(r"Make (part_.\.py)", seen.text)[1]
        return "Done." if seen.turn else Answer(tools=[shell("claude-code", f"echo 'x = 1' > {name}")])

    requests, _ = claude(script)
    found = {log.prompt: re.findall(r"diff --git a/(\S+)", log.history[0].output) for log in logs()}
    assert found == {f"Make {name}": [name] for name in names}
    assert requests[-1].text.count("passed the gate on its changes") == len(names)


def test_a_parent_that_does_not_delegate_again_leaves_the_task_ungraded():
    def script(seen):
        return FAIL if seen.is_judge else parent(seen, again=False) if is_parent(seen) else f"No {seen.turn}."

    _, shown = claude(script)
    assert [(log.state, log.cause, log.attempts) for log in logs()] == [("handoff", "ungraded", 2)]
    assert "not delegated again" in shown


def test_the_gateway_stops_a_tool_and_that_costs_the_subagent_nothing():
    Path("orchestrator.yaml").write_text(CHECKED + "judge: none\nrules: {tools: {deny: {Bash: use Write}}}")
    turns = [shell("claude-code", "touch forbidden"), write("claude-code", "calc.py", RIGHT)]

    def script(seen):
        if is_parent(seen):
            return parent(seen)
        return Answer(tools=[turns[seen.turn]]) if seen.turn < len(turns) else "Done."

    requests, _ = claude(script)
    assert "Instead: use Write" in requests[2].text and not Path("forbidden").exists()
    assert [(log.state, log.attempts) for log in logs()] == [("accepted", 1)]


def test_a_subagent_is_graded_when_claude_code_starts_in_a_subfolder():
    Path("orchestrator.yaml").write_text(CHECKED + "judge: none")

    def script(seen):
        if is_parent(seen):
            return parent(seen)
        edit = shell("claude-code", f"printf '{RIGHT if seen.turn else WRONG}' > ../calc.py")
        return "Done." if seen.turn % 2 else Answer(tools=[edit])

    claude(script, "--add-dir", Path.cwd(), cwd="docs")
    assert [(log.state, log.attempts) for log in logs()] == [("accepted", 2)]


def test_claude_code_calls_the_installed_mcp_server(monkeypatch):
    monkeypatch.setenv("PATH", os.environ["PATH"].replace(sys.prefix, "/not-activated"))

    def script(seen):
        if seen.is_judge:
            return FAIL
        grade = ("mcp__orchestrator__grade", {"bar": "A poem.", "text": "Roses."})
        if "Dimension correctness" in seen.text or seen.turn > PATIENCE:
            return "Over."
        time.sleep(min(seen.turn, 2))  # Claude Code does not wait for a server that is slow to start.
        return Answer(tools=[grade])

    requests, _ = claude(script, "--settings", json.dumps({"enabledMcpjsonServers": ["orchestrator"]}))
    assert "Dimension correctness scored 3" in requests[-1].text


def test_opencode_calls_the_installed_mcp_server():
    Path("opencode.jsonc").write_text('{\n  // Ours.\n  "share": "disabled",\n}\n')
    cli("install", "opencode")
    command = [BIN / "opencode", "run", "--pure", "--title", "t", "-m", "anthropic/claude-haiku-5-5"]
    with MockApi(lambda seen: "Over." if seen.turn else Answer(tools=[("orchestrator_status", {})])) as api:
        env = environment(api, Path.home())
        subprocess.run(command, env=env, input=REQUEST, text=True, capture_output=True, check=True)
    assert "There are no runs in this store" in api.requests[-1].text
