"""`init` in a repository."""

import os
from pathlib import Path

import pytest
import yaml
from support.projects import PROJECTS, runners
from support.repos import fingerprint, make_repo, write

from orchestrator import Orchestrator, OrchestratorError
from orchestrator.loading.batch import load
from orchestrator.toolchains import detect
from orchestrator.toolchains.go import SETUP as GO_SETUP

PYTEST, VENV, TEST = "python -m pytest -q", "python3 -m venv .venv", {"tests/test_a.py": ""}
NODE, LOCKED = {"package.json": '{"scripts": {"test": "jest"}}'}, 'name = "pytest"'
FOUND = [
    (
        TEST | {"uv.lock": LOCKED, "pyproject.toml": "dependency-groups = {docs = [], qa = ['pytest']}"},
        ["uv sync --frozen --group qa", PYTEST],
    ),
    (
        TEST | {"uv.lock": "", "pyproject.toml": "[tool.uv.workspace]"},
        ["uv sync --frozen --all-packages", "uv pip install pytest", PYTEST],
    ),
    (
        TEST | {"poetry.lock": LOCKED, "pyproject.toml": "tool.poetry.group.test.dependencies.pytest = '*'"},
        ["poetry install --with test", PYTEST],
    ),
    (
        TEST | {"pyproject.toml": "\ufeffproject.optional-dependencies.test = ['pytest']"},
        [VENV, "python -m pip install pytest -e '.[test]'", PYTEST],
    ),
    (
        {"tests/test_a.py": "import unittest", "requirements.txt": "", "requirements-dev.txt": ""},
        [
            VENV,
            "python -m pip install -r requirements.txt -r requirements-dev.txt",
            "python -m unittest discover -s tests",
        ],
    ),
    (NODE | {"package-lock.json": ""} | TEST, ["npm ci", "npm test"]),
    (NODE | {"pnpm-lock.yaml": ""}, ["pnpm install --frozen-lockfile", "pnpm test"]),
    (NODE | {"yarn.lock": ""}, ["yarn install --frozen-lockfile", "yarn test"]),
    (NODE | {"yarn.lock": "", ".yarnrc.yml": ""}, ["yarn install --immutable", "yarn test"]),
    (NODE | {"go.mod": ""}, ["npm install", "npm test", *GO_SETUP, "go test ./..."]),
    ({"Cargo.toml": ""}, ["cargo fetch", "cargo test --workspace"]),
    ({"pom.xml": "", "mvnw": ""}, ["./mvnw -B test"]),
    ({"build.gradle.kts": ""}, ["gradle test"]),
    ({"package.json": '{"scripts": {"test": "echo \\"Error: no test specified\\" && exit 1"}}'}, []),
]


def init(files):
    make_repo(Path.cwd(), files)
    said = []
    Orchestrator.init(on_line=said.append)
    return "\n".join(said)


@pytest.mark.parametrize(("files", "commands"), FOUND)
def test_the_commands_are_read_from_the_files(tmp_path, files, commands):
    write(tmp_path, files)
    assert [line for chain in detect(tmp_path, files) for line in (*chain.setup, chain.test)] == commands


@pytest.mark.parametrize("runner", runners("node", "cargo"))
def test_after_init_a_run_needs_nothing_more(tmp_path, runner):
    project = PROJECTS[runner]
    assert "1 failed" in init(project.files)
    before = fingerprint(tmp_path)

    def state(edits):
        workflow = {"extends": "orchestrator.yaml", "judge": "none"}
        workflow["ladder"] = [lambda request: write(request.workspace, edits)]
        with Orchestrator(Path.home() / "store") as o:
            return o.run({"prompt": f"Write {edits}", "repo": "."}, workflow=workflow).tasks[0].state

    assert (state(project.with_body("a * b")), state(project.fix)) == ("handoff", "accepted")
    assert fingerprint(tmp_path) == before


def failing_npm(monkeypatch):
    """An npm that cannot install, beside a Claude Code."""
    programs = {
        "npm": "#!/bin/sh\n[ $1 = test ] && exec cat node_modules/a\necho no index; exit 1",
        "claude": "",
    }
    write(folder := Path.home() / "bin", programs)
    for name in programs:
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


def test_what_the_user_installed_is_lent_if_setup_fails(monkeypatch):
    failing_npm(monkeypatch)
    said = init(NODE | {".gitignore": "node_modules", "node_modules/a": ""})
    assert "no index" in said and "It passes" in said
    written = yaml.safe_load(Path("orchestrator.yaml").read_text())
    assert (written["link"], written["repo_checks"]) == (["node_modules"], ["npm test"])
    assert "setup" not in written
    assert written["extends"] == "claude-code" and "ladder" not in written
    with Orchestrator() as o:
        assert o.validate(["orchestrator.yaml", "tasks.yaml"]) == 1


def test_only_tasks_with_a_repository_get_its_test_command(monkeypatch):
    failing_npm(monkeypatch)
    init(NODE)
    Path("strict.yaml").write_text("{extends: orchestrator.yaml, checks: [make lint]}")
    tasks = [{"prompt": "a"}, {"prompt": "b", "repo": ".", "checks": "own"}]

    def checks(**options):
        return [[check.run for check in each.task.checks] for each in load(tasks, root=Path.cwd(), **options)]

    assert checks() == [[], ["npm test", "own"]]
    assert checks(workflow="strict.yaml") == [["make lint"], ["make lint", "npm test", "own"]]


def test_a_task_file_that_is_graded_on_a_checkout_gets_its_workflows_repo_checks():
    make_repo(
        Path.cwd(), {"a": "1", "task.yaml": "{prompt: x, workflow: {judge: none, repo_checks: grep 1 a}}"}
    )
    write(Path.cwd(), {"a": "2"})
    with Orchestrator(Path.home() / "store") as o:
        assert [check.passed for check in o.grade(Path(), task="task.yaml").checks] == [False]


def test_files_that_exist_are_left_alone(monkeypatch):
    failing_npm(monkeypatch)
    assert "Wrote orchestrator.yaml" in init(NODE | {"tasks.yaml": "mine"})
    Path("orchestrator.yaml").write_text("mine")
    with pytest.raises(OrchestratorError, match="exists"):
        Orchestrator.init()
    Orchestrator.init("more.yaml")
    assert Path("tasks.yaml").read_text() == Path("orchestrator.yaml").read_text() == "mine"


def test_a_repository_without_tests_or_with_a_broken_manifest_is_told_so():
    assert "Found no test command" in init({"a": ""}) and not Path("orchestrator.yaml").exists()
    with pytest.raises(OrchestratorError, match=r"cannot read .*package\.json"):
        init({"package.json": "{"})
