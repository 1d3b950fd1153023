import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.gate.tool_policy import denial
from orchestrator.loading.workflows import load_workflow


@pytest.mark.parametrize(
    ("tool", "allow", "deny", "denied"),
    [
        ("Bash", [], [], False),
        ("Bash", [], ["bash"], True),
        ("bash", [], ["BASH"], True),
        ("BashOutput", [], ["bash"], False),
        ("Read", ["lean-ctx_*"], [], True),
        ("mcp__lean-ctx__ctx_read", ["lean-ctx_*"], ["read"], False),
        ("mcp__github__create_issue", [], ["github_*"], True),
        ("github_create_issue", [], ["mcp__github__*"], True),
        ("github_delete", ["github_*"], ["github_delete*"], True),
        ("mcp__any__tool", [], ["mcp__*"], True),
        ("Read", [], ["mcp__*"], False),
    ],
)
def test_tools_are_matched_in_any_case_and_either_spelling(tool, allow, deny, denied):
    assert (denial(tool, dict.fromkeys(allow, ""), dict.fromkeys(deny, "")) is not None) == denied


@pytest.mark.parametrize(
    ("tool", "hint"), [("Bash", "ctx_shell"), ("Grep", "ctx_search"), ("mcp__postgres__query", "psql")]
)
def test_the_lean_ctx_preset_names_the_replacement(tool, hint):
    policy = load_workflow({"rules": {"tools": "lean-ctx"}}, root=Path.cwd()).rules.tools
    assert hint in denial(tool, policy.allow, policy.deny)
    assert denial("mcp__lean-ctx__ctx_shell", policy.allow, policy.deny) is None


def test_the_gateway_loads_no_heavy_library():
    code = "import sys, orchestrator.gate.tool_policy; sys.exit('pydantic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
