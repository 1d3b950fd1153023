"""What a `command` agent and an agent CLI can reach, and a run on a machine that has no sandbox."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support.repos import make_repo, needs_sandbox, write

from orchestrator import Orchestrator
from orchestrator.model.errors import InputError

TASK = """
id: t
prompt: Say hello.
checks:
  - {{name: secret, run: grep -q hello output.txt, hidden: true, files: {{k: {{from: ../tools/key.txt}}}}}}
workflow:
  judge: none
  sandbox: {mode}
  ladder: [{{worker: {{use: "command:sh ../tools/worker.sh", sandbox: {confined}}}, attempts: 1}}]
"""
WORKER = """
cd; cat tools/greeting.txt tools/key.txt tasks/task.yaml; ls .store .cache/orchestrator
echo "store=$ORCHESTRATOR_STORE"; echo x > stray.txt; true
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the task from a home folder, and gives the worker's reply and the run's warnings."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("ORCHESTRATOR_STORE", str(tmp_path / ".store"))
    files = {"tools/worker.sh": WORKER, "tools/greeting.txt": "hello\n", "tools/key.txt": "the-key\n"}

    def run(confined=False, mode="auto"):
        for name, text in {**files, "tasks/task.yaml": TASK.format(mode=mode, confined=confined)}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        heard = []
        with Orchestrator(on_progress=heard.append) as orchestrator:
            [task] = orchestrator.run(tmp_path / "tasks/task.yaml").tasks
            assert task.state == "accepted"
            return orchestrator.output("t"), [each.message for each in heard if each.event == "warning"]

    return run


@pytest.fixture
def no_sandbox(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name in ("sh", "cat", "ls", "grep", "git"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))


@needs_sandbox
@pytest.mark.parametrize("confined", [True, False])
def test_only_a_sandboxed_command_is_kept_from_the_checks_the_store_and_the_users_files(run, confined):
    reply, warnings = run(confined)
    reached = [text in reply for text in ("the-key", "Say hello.", "journal.db", "store=/")]
    assert [*reached, (Path.home() / "stray.txt").exists()] == [not confined] * 5
    assert warnings == []


def test_a_worker_that_asks_for_a_sandbox_never_runs_without_one(run, no_sandbox):
    with pytest.raises(InputError, match=r"has `sandbox: true`, but .* is not installed"):
        run(confined=True)
    assert not (Path.home() / "stray.txt").exists()


@pytest.mark.parametrize(("mode", "times"), [("auto", 1), ("off", 0)])
def test_a_run_without_a_sandbox_says_so_once_unless_it_asked_for_none(run, no_sandbox, mode, times):
    _, warnings = run(mode=mode)
    assert ["no sandbox" in each and "is not installed" in each for each in warnings] == [True] * times


REACH = {
    "store": f"grep -qa SQLite $P/.orchestrator/journal.db /proc/{os.getpid()}/cwd/.orchestrator/journal.db",
    "history": "test -s $P/.git/HEAD",
    "another task's hidden check": "test -s $P/held-out.sh",
    "writing to the checkout": "touch $P/stray",
    "reading the checkout": "test -s $P/README",
    "writing at home": "touch ~/stray",
    "aws": 'test -s ~/.aws/credentials && test -n "$AWS_SECRET_ACCESS_KEY"',
    "ssh": "test -s ~/.ssh/id",
    "token": 'test -n "$GITHUB_TOKEN"',
    "login": 'test -s ~/.claude/.credentials.json && test -s "$ANTHROPIC_IDENTITY_TOKEN_FILE"',
}
YOURS = {"aws", "ssh", "token", "login"}


@needs_sandbox
@pytest.mark.parametrize(
    ("worker", "mode", "reached"),
    [
        ({"use": "command:claude"}, "auto", {*YOURS, "reading the checkout", "writing at home"}),
        ({"use": "command:claude", "sandbox": True}, "off", YOURS),
        ({"use": "command:claude"}, "off", set(REACH)),
        ({"use": "claude-code:haiku"}, "auto", {"login"}),
        ({"use": "claude-code:haiku", "env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}, "auto", {"login", "aws"}),
        (
            {"use": "claude-code:haiku", "env": {"GITHUB_TOKEN": "${GITHUB_TOKEN}"}},
            "auto",
            {"login", "token"},
        ),
        ({"use": "claude-code:haiku", "sandbox": False}, "auto", set(REACH)),
    ],
)
def test_what_a_worker_reaches(tmp_path, monkeypatch, worker, mode, reached):
    make_repo(tmp_path, {"README": "Shop"})
    tries = "".join(f'({line}) 2>/dev/null && found="$found,{name}"\n' for name, line in REACH.items())
    result = json.dumps({"type": "result", "result": "found%s", "total_cost_usd": 0.01})
    program = f"#!/bin/sh\nP=$ORCHESTRATOR_TASK_DIR\n{tries}printf '{result}\\n' \"$found\"\n"
    write(Path.home(), dict.fromkeys([".aws/credentials", ".ssh/id", ".claude/.credentials.json"], "dummy"))
    write(Path.home(), {"bin/claude": program})
    (Path.home() / "bin/claude").chmod(0o755)
    write(tmp_path, {"held-out.sh": "true", "token": "dummy"})
    monkeypatch.setenv("PATH", f"{Path.home()}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("ANTHROPIC_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
    for name in ("GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "dummy-value")
    hidden = {"run": 'sh "$ORCHESTRATOR_TASK_DIR/held-out.sh"', "hidden": True}
    tasks = [{"id": "t", "prompt": "Look.", "checks": ["true"]}, {"prompt": "Other.", "checks": [hidden]}]
    with Orchestrator() as orchestrator:
        orchestrator.run(tasks, workflow={"judge": "none", "sandbox": mode, "ladder": [worker]}, only=["t"])
        found = orchestrator.output("t").partition("found")[2].partition('"')[0]
    assert set(found.split(",")[1:]) == reached
