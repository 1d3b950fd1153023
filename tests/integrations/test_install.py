import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cli import cli, report
from support.repos import git, make_repo

from orchestrator.integrations import jsonc

SETTINGS = Path(".claude/settings.json")
LOCAL = Path(".claude/settings.local.json")
THEIRS = {"matcher": "Bash", "hooks": [{"type": "command", "command": "./guard.sh"}]}
COMMENTED = """\
// Our settings.
{
\t"$schema": "https://example.invalid/c.json", // not /* a */ comment: "}"
\t"mcp": {
\t\t/* the first */ "docs": {"type": "local", "command": ["a", ",]"],},
\t},
}
"""


def save(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


def test_claude_code_keeps_what_is_there_and_can_be_installed_twice_and_removed():
    text = json.dumps({"env": {"A": "é"}, "hooks": {"PreToolUse": [THEIRS]}}, indent=4, ensure_ascii=False)
    save(SETTINGS, text)
    SETTINGS.chmod(0o600)
    assert len(report("install", "claude-code")["changed"]) == 2
    assert report("install", "claude-code")["changed"] == []
    cli("install", "claude-code", "--timeout", "90")
    ours, theirs = json.loads(SETTINGS.read_text())["hooks"]["PreToolUse"]
    assert theirs == THEIRS and ours["hooks"][0]["timeout"] == 90
    assert "orchestrator" in json.loads(Path(".mcp.json").read_text())["mcpServers"]
    cli("install", "claude-code", "--remove")
    assert SETTINGS.read_text() == text and SETTINGS.stat().st_mode & 0o777 == 0o600
    assert not Path(".mcp.json").exists()


def test_hooks_that_only_look_like_ours_are_kept():
    commands = ["./bin/orchestrator hook notify", "echo 'the orchestrator hook ran' >> log"]
    text = json.dumps({"hooks": {"Stop": [{"hooks": [{"command": each} for each in commands]}]}}, indent=2)
    save(SETTINGS, text)
    cli("install", "claude-code")
    assert len(json.loads(SETTINGS.read_text())["hooks"]["Stop"]) == 2
    cli("install", "claude-code", "--remove")
    assert SETTINGS.read_text() == text


def test_installing_again_renews_the_python_and_keeps_what_the_user_made_of_our_entries():
    old = "'/old place/python' -P -m orchestrator hook --timeout 5"
    edited = {"matcher": "dev", "hooks": [{"command": f"A=b {old} --store s", "statusMessage": "Grading"}]}
    portable, joined = "uv run orchestrator hook", "./audit.sh && orchestrator hook"
    hooks = {"Stop": [{"hooks": [{"command": portable}]}], "PreToolUse": [{"hooks": [{"command": joined}]}]}
    save(SETTINGS, json.dumps({"hooks": hooks | {"SubagentStop": [edited]}}))
    server = {"command": "/old/python", "args": ["-P", "-m", "orchestrator", "mcp", "--store", "s"]}
    save(servers := Path(".mcp.json"), json.dumps({"mcpServers": {"orchestrator": server}}))
    save(opencode := Path("opencode.json"), '{"mcp": {"orchestrator": {"command": ["orchestrator", "mcp"]}}}')
    cli("install", "claude-code")
    found = json.loads(SETTINGS.read_text())["hooks"]
    new = f"A=b {shlex.quote(sys.executable)} -P -m orchestrator hook --timeout 1800 --store s"
    assert found["SubagentStop"] == [
        edited | {"hooks": [edited["hooks"][0] | {"command": new, "timeout": 1800}]}
    ]
    assert {event: found[event] for event in hooks} == hooks
    assert json.loads(servers.read_text())["mcpServers"]["orchestrator"] == server | {
        "command": sys.executable
    }
    assert report("install", "opencode")["changed"] == []
    cli("install", "claude-code", "--remove")
    cli("install", "opencode", "--remove")
    assert json.loads(SETTINGS.read_text()) == {"hooks": {"PreToolUse": hooks["PreToolUse"]}}
    assert "orchestrator" not in servers.read_text() + opencode.read_text()


@pytest.mark.parametrize("host", ["claude-code", "opencode"])
def test_removing_leaves_a_new_project_as_it_was(host):
    cli("install", host)
    cli("install", host, "--remove")
    assert list(Path().iterdir()) == []
    assert "Nothing to remove" in cli("install", host, "--remove").stdout


def test_the_installed_command_needs_no_path_and_ignores_a_namesake_in_the_project():
    cli("install", "claude-code")
    Path("orchestrator.py").write_text("raise SystemExit(2)")
    command = json.loads(SETTINGS.read_text())["hooks"]["Stop"][0]["hooks"][0]["command"]
    done = subprocess.run(command, shell=True, input=b"?", env={"PATH": "/nowhere"}, capture_output=True)
    assert done.returncode == 0 and b"ungraded" in done.stdout


@pytest.mark.parametrize(
    "text",
    [
        "{}",
        '{"hooks": {"Stop": []}}',
        '{\r\n  "hooks": {\r\n    "Stop": [\r\n      { "hooks": [{ "command": "m" }] }\r\n    ]\r\n  }\r\n}',
    ],
)
def test_what_a_team_commits_gets_no_path_of_this_machine_and_is_restored_exactly(text):
    make_repo(Path(), {SETTINGS: text, ".mcp.json": '{"mcpServers": {}}', "opencode.json": "{}"})
    cli("install", "claude-code")
    cli("install", "opencode")
    git(".", "add", "-AN")
    assert sys.prefix not in git(".", "diff") and sys.executable in LOCAL.read_text()
    assert report("install", "claude-code")["changed"] == []
    cli("install", "claude-code", "--remove")
    cli("install", "opencode", "--remove")
    assert git(".", "status", "--short", "--ignored") == ""


def test_an_edit_made_after_installing_survives_removal_and_so_does_the_layout():
    text = '{\n  "model": "opus",\n  "hooks": {\n    "Stop": [\n      { "hooks": [] }\n    ]\n  }\n}\n'
    make_repo(Path(), {SETTINGS: text})
    cli("install", "claude-code")
    SETTINGS.write_text(SETTINGS.read_text().replace("opus", "haiku"))
    cli("install", "claude-code", "--remove")
    assert SETTINGS.read_text() == text.replace("opus", "haiku")


def test_a_hook_with_a_path_moves_out_of_the_teams_settings_and_theirs_runs_only_in_its_absence():
    old = {"matcher": "dev", "hooks": [{"command": "/old/python -P -m orchestrator hook --timeout 5"}]}
    make_repo(Path(), {SETTINGS: json.dumps({"hooks": {"Stop": [old]}})})
    cli("install", "claude-code")
    local = json.loads(LOCAL.read_text())
    assert "/old" not in SETTINGS.read_text() and local["hooks"]["Stop"][0]["matcher"] == "dev"
    [group] = json.loads(SETTINGS.read_text())["hooks"]["Stop"]

    def answer(**env):
        return subprocess.check_output(group["hooks"][0]["command"], shell=True, input=b"?", env=env)

    folder = str(Path(sys.executable).parent)
    assert b"ungraded" in answer(PATH=folder)
    assert answer(PATH=folder, **local["env"]) == answer(PATH="/nowhere") == b""


def test_local_settings_that_git_tracks_are_refused():
    make_repo(Path(), {LOCAL: "{}"})
    assert "git rm --cached" in cli("install", "claude-code", code=2).stderr
    assert git(".", "status", "--short") == ""


def test_opencode_keeps_its_comments():
    save(path := Path("opencode.jsonc"), COMMENTED)
    cli("install", "opencode")
    assert report("install", "opencode")["changed"] == []
    assert set(jsonc.parse(path.read_text())["mcp"]) == {"docs", "orchestrator"}
    cli("install", "opencode", "--remove")
    assert path.read_text() == COMMENTED


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (SETTINGS, '{"hooks": '),
        (SETTINGS, "[]"),
        (SETTINGS, '{"hooks": {"Stop": "x"}}'),
        (".mcp.json", '{"mcpServers": []}'),
        (".mcp.json", '{"mcpServers": {"orchestrator": {"command": "another"}}}'),
    ],
)
def test_a_file_that_cannot_be_used_is_named_and_nothing_is_changed(name, text):
    save(path := Path(name), text)
    assert path.name in cli("install", "claude-code", code=2).stderr
    assert [(each, each.read_text()) for each in Path().rglob("*.json")] == [(path, text)]


keys = st.sampled_from(["a", "b", "//", '",}'])
objects = st.dictionaries(keys, st.dictionaries(keys, keys | st.lists(st.integers(), max_size=2), min_size=1))


@given(objects, keys, keys, st.sampled_from([None, 2]), st.sampled_from(["", " // c,\n", "/* } */"]))
def test_one_key_is_set_or_dropped_and_all_else_stays(data, section, key, indent, comment):
    text = json.dumps(data, indent=indent, separators=(f",{comment}", ": "))
    assert jsonc.parse(jsonc.put(text, [section, key], [1])) == data | {
        section: data.get(section, {}) | {key: [1]}
    }
    rest = {name: value for name, value in data.get(section, {}).items() if name != key}
    left = {name: inside for name, inside in (data | {section: rest}).items() if inside}
    assert jsonc.parse(jsonc.drop(text, [section, key])) == left
