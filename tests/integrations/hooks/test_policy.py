import json
import subprocess
import sys
from pathlib import Path

from support.hooks import Conversation

HEAVY = {"typer", "yaml", "pydantic", "asyncio", "sqlite3", "dataclasses"}


def refusal(tool):
    answer = Conversation().hook("PreToolUse", tool_name=tool, tool_input={}).get("hookSpecificOutput", {})
    return answer.get("permissionDecision") == "deny" and answer["permissionDecisionReason"]


def imported(event):
    command = [sys.executable, "-X", "importtime", "-m", "orchestrator", "hook"]
    payload = json.dumps({"hook_event_name": event, "tool_name": "Bash"})
    done = subprocess.run(command, input=payload, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_a_forbidden_tool_is_denied_with_its_replacement_and_the_hosts_plumbing_is_not():
    assert not refusal("Bash")
    Path("orchestrator.yaml").write_text("rules: {tools: lean-ctx}")
    assert "ctx_shell" in refusal("Bash")
    assert "not allowed" in refusal("mcp__other__tool")
    assert not any(map(refusal, ["mcp__lean-ctx__ctx_read", "Agent", "ToolSearch", "mcp__orchestrator__log"]))


def test_an_edit_to_any_file_of_the_workflow_holds_at_once():
    Path("orchestrator.yaml").write_text("extends: base.yaml")
    Path("base.yaml").write_text("rules: {tools: {deny: [Bash]}}")
    assert refusal("Bash") and not refusal("Read")
    Path("base.yaml").write_text("rules: {tools: {deny: [Read]}}")
    assert refusal("Read") and not refusal("Bash")
    Path("orchestrator.yaml").unlink()
    assert not refusal("Read")


def test_the_calls_made_for_every_tool_import_nothing_heavy_and_leave_the_project_alone():
    Path("orchestrator.yaml").write_text("rules: {tools: lean-ctx}")
    assert "yaml" in imported("PreToolUse")
    for event in ("PreToolUse", "PostToolUse", "UserPromptSubmit", "Stop", "SessionStart", "SessionEnd"):
        assert not imported(event) & HEAVY
    assert [path.name for path in Path().iterdir()] == ["orchestrator.yaml"]


def test_breaking_the_workflow_does_not_lift_its_policy():
    Path("orchestrator.yaml").write_text("rules: {tools: {deny: [Bash]}}")
    assert not refusal("Edit")
    Path("orchestrator.yaml").write_text("rules: [")
    assert refusal("Bash") and not refusal("Edit")
