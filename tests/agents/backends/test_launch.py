"""`sandbox: true` on a `command` agent, and a run on a machine that has no sandbox."""

import shutil
from pathlib import Path

import pytest
from support.repos import needs_sandbox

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
