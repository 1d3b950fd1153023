"""What a line names, and who can read it."""

import asyncio
import json
import os
from pathlib import Path

import pytest
from support.repos import make_repo, needs_sandbox, write

from orchestrator import Orchestrator
from orchestrator.model.task import CheckSpec, TaskSpec
from orchestrator.workspace.privacy import hidden_sources, private_paths


def sources(line, root):
    task = TaskSpec(id="t", prompt="Do it.", checks=(CheckSpec(name="c", run=line, hidden=True),))
    return set(hidden_sources(task, root))


@pytest.mark.parametrize(
    "line",
    [
        'sh "{}/held/a.sh"',
        'sh "{}"/held/*.sh',
        "bash -c 'set -e; sh \"{}/held/a.sh\"'",
        'pytest "{}/held/a.sh::test_one"',
        "python -c \"exec(open('{}/held/a.sh').read())\"",
        'SCRIPTS=".:{}/held/a.sh" make',
    ],
)
@pytest.mark.parametrize("start", ["$ORCHESTRATOR_TASK_DIR", "${ORCHESTRATOR_TASK_DIR}/..", "$HOME"])
def test_a_hidden_check_is_found_however_its_line_spells_it(tmp_path, line, start):
    root = tmp_path / "my [project]"
    folder = {"$ORCHESTRATOR_TASK_DIR": root, "$HOME": Path.home()}.get(start, tmp_path)
    root.mkdir()
    write(folder, {"held/a.sh": "true"})
    assert sources(line.format(start), root) == {folder / "held/a.sh"}


def test_what_other_commands_need_is_no_hidden_check(tmp_path):
    write(Path.home(), {".m2/a": "", "jdk/bin/java": ""})
    line = "JAVA_HOME=~/jdk /bin/sh ~/jdk/bin/java --repo=$HOME/.m2 --base=/tmp / ~ /etc/passwd >/dev/null"
    assert not sources(line, tmp_path / "project")


def test_a_repository_within_the_checkout_keeps_its_ignored_files(tmp_path):
    top = make_repo(tmp_path / "top", {"README": ""})
    inner = make_repo(top / "vendor/inner", {".gitignore": "key\n"})
    write(inner, {"key": "dummy"})
    assert set(asyncio.run(private_paths(top))) == {top / ".git", inner / ".git", inner / "key"}


@needs_sandbox
def test_only_a_hidden_check_reads_its_files(tmp_path):
    top = make_repo(tmp_path / "top", {".gitignore": "private/\n"})
    write(top, {"private/a.sh": "true ANSWER", "notes": "PLAIN"})
    write(Path.home(), {"held/b.sh": "true ANSWER"})
    look = "cd $ORCHESTRATOR_TASK_DIR; cat notes private/a.sh ~/held/b.sh tasks.yaml; true"
    write(Path.home(), {"worker.sh": f"echo '{look}' >look.sh; {look}"})
    tasks = """
    id: t
    prompt: Look.
    repo: .
    checks:
      - {name: open, run: "cat look.sh | sh"}
      - {hidden: true, run: 'grep -q ANSWER $ORCHESTRATOR_TASK_DIR/private/*.sh && grep -q ANS ~/held/b.sh'}
    workflow: {judge: none, ladder: ["command:sh ~/worker.sh"]}
    """
    write(top, {"tasks.yaml": tasks})
    with Orchestrator() as orchestrator:
        assert orchestrator.run(top / "tasks.yaml").tasks[0].state == "accepted"
        [attempt] = orchestrator.log("t").history
    for seen in (attempt.report, attempt.grade.checks[0].output):
        assert "PLAIN" in seen and "ANSWER" not in seen


@needs_sandbox
def test_a_worker_cannot_edit_an_active_environment_outside_the_checkout(tmp_path, monkeypatch):
    active = ["venv/lib/a.py", "node_modules/a/index.js", "conda/lib/a.py"]
    others = ["unused/lib/a.py", "local/share/state"]
    write(tmp_path, dict.fromkeys([*active, *others, "venv/pyvenv.cfg", "unused/pyvenv.cfg"], "old"))
    programs = [f"{tmp_path}/{name}" for name in ("venv/bin", "node_modules/.bin", "local/bin")]
    monkeypatch.setenv("PATH", os.pathsep.join([os.environ["PATH"], *programs]))
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "conda"))
    edited = " ".join(f"{tmp_path}/{name}" for name in (*active, *others))
    task = {"prompt": "Edit.", "repo": str(make_repo(tmp_path / "top", {"a": ""})), "checks": ["true"]}
    with Orchestrator() as orchestrator:
        worker = f"command:echo new | tee work {edited}; true"
        orchestrator.run(task, workflow={"judge": "none", "ladder": [worker]})
    assert [(tmp_path / name).read_text() for name in (*active, *others)] == [*["old"] * 3, *["new\n"] * 2]


@needs_sandbox
def test_a_worker_cannot_edit_what_a_lent_folder_leads_to(tmp_path):
    top = make_repo(tmp_path / "top", {".gitignore": "lent/\n"})
    siblings = ["tool/cli", "listed/a.py", "found/a.py"]
    write(tmp_path, dict.fromkeys([*siblings, "unrelated"], "old"))
    origin = {"url": (tmp_path / "found").as_uri(), "dir_info": {"editable": True}}
    installs = {"listed.pth": f"{tmp_path}/listed\n", "found.dist-info/direct_url.json": json.dumps(origin)}
    write(top / "lent/lib/python3/site-packages", installs)
    (top / "lent/bin").mkdir()
    (top / "lent/bin/cli").symlink_to(tmp_path / "tool/cli")
    edited = f"work lent/bin/cli {tmp_path}/listed/a.py {tmp_path}/found/a.py {tmp_path}/unrelated"
    task = {"prompt": "Edit.", "repo": str(top), "link": ["lent"], "checks": ["true"]}
    with Orchestrator() as orchestrator:
        orchestrator.run(
            task, workflow={"judge": "none", "ladder": [f"command:echo new | tee {edited}; true"]}
        )
    assert [(tmp_path / name).read_text() for name in (*siblings, "unrelated")] == [*["old"] * 3, "new\n"]
