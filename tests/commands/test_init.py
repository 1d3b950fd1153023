"""`init` in a repository."""

import json
import os
import venv
from contextlib import chdir
from pathlib import Path

import pytest
import yaml
from support.projects import PROJECTS, runners
from support.repos import fingerprint, make_repo, needs_sandbox, write

from orchestrator import Orchestrator, OrchestratorError
from orchestrator.commands.init.packages import find_packages
from orchestrator.commands.init.servers import suggested_services
from orchestrator.gate.checks.failures import Execution
from orchestrator.loading.task_list import load
from orchestrator.toolchains import detect
from orchestrator.toolchains.go import SETUP as GO_SETUP
from orchestrator.toolchains.report import Report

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
    (
        TEST
        | dict.fromkeys(
            ["requirements/dev.txt", "requirements/raw/dev.txt", "requirements/test_old.txt"], ""
        ),
        [VENV, "python -m pip install pytest -r requirements/dev.txt", PYTEST],
    ),
    (
        TEST | dict.fromkeys(["requirements.txt", "requirements-test-3.txt", "requirements-test-2.txt"], ""),
        [VENV, "python -m pip install pytest -r requirements.txt -r requirements-test-2.txt", PYTEST],
    ),
    (
        TEST
        | {"pyproject.toml": "[dependency-groups]\ntest = ['a', {include-group = 'more'}]\nmore = ['b']"}
        | {"tests/requirements.txt": ""},
        [VENV, "python -m pip install pytest a b -r tests/requirements.txt", PYTEST],
    ),
    (NODE | {"package-lock.json": ""} | TEST, ["npm ci", "npm test"]),
    (NODE | {"pnpm-lock.yaml": ""}, ["pnpm install --frozen-lockfile", "pnpm test"]),
    (NODE | {"yarn.lock": ""}, ["yarn install --frozen-lockfile", "yarn test"]),
    (NODE | {"yarn.lock": "", ".yarnrc.yml": ""}, ["yarn install --immutable", "yarn test"]),
    (NODE | {"go.mod": ""}, ["npm install", "npm test", *GO_SETUP, "go test ./..."]),
    ({"Cargo.toml": ""}, ["cargo fetch", "cargo test --workspace"]),
    ({"pom.xml": "", "mvnw": "", "a/A.java": ""}, ["./mvnw -B test"]),
    ({"build.gradle.kts": "", "A.kt": ""}, ["gradle test"]),
    ({"build.gradle": "", "a.cc": ""}, []),
    ({"CMakeLists.txt": "", "gtest/help_test.py": ""}, []),
    ({"package.json": '{"scripts": {"test": "echo \\"Error: no test specified\\" && exit 1"}}'}, []),
]


def init(files, folder=".", **options):
    make_repo(Path.cwd(), files)
    said = []
    with chdir(folder):
        Orchestrator.init(on_line=said.append, **options)
    return "\n".join(said)


def written():
    with Orchestrator(Path.home() / "store") as o:
        o.validate(["orchestrator.yaml"])
    return yaml.safe_load(Path("orchestrator.yaml").read_text())


def test_what_init_wrote_is_no_uncommitted_edit_until_it_is_edited():
    def warnings():
        return load([{"prompt": "Mend it.", "repo": "."}], root=Path.cwd()).warnings

    init({"README.md": "Read me."}, trial=False)
    assert "uncommitted" not in str(warnings())
    Path("tasks.yaml").write_text("prompt: Mine.")
    assert "uncommitted edits (tasks.yaml)" in str(warnings())


@pytest.mark.parametrize(("files", "commands"), FOUND)
def test_the_commands_are_read_from_the_files(tmp_path, files, commands):
    write(tmp_path, files)
    assert [line for chain in detect(tmp_path, files) for line in (*chain.setup, chain.test)] == commands


@pytest.mark.parametrize("runner", runners("node", "cargo"))
def test_after_init_a_run_needs_nothing_more(tmp_path, runner):
    project = PROJECTS[runner]
    assert "1 failed" in init(project.files)
    (check,) = (config := written())["repo_checks"]
    assert len(check.pop("known_failures")) == 1
    Path("orchestrator.yaml").write_text(yaml.safe_dump(config))
    before = fingerprint(tmp_path)

    def state(edits):
        workflow = {"extends": "orchestrator.yaml", "judge": "none"}
        workflow["ladder"] = [lambda request: write(request.workspace, edits)]
        with Orchestrator(Path.home() / "store") as o:
            return o.run({"prompt": f"Write {edits}", "repo": "."}, workflow=workflow).tasks[0].state

    assert (state(project.with_body("a * b")), state(project.fix)) == ("handoff", "accepted")
    assert fingerprint(tmp_path) == before


@pytest.mark.toolchains
def test_a_red_test_in_one_workspace_neither_hides_nor_frees_those_of_the_next():
    project = PROJECTS["node"]
    top = {
        "package.json": '{"workspaces": ["a", "b"], "scripts": {"test": "npm test -w a && npm test -w b"}}'
    }
    own = {"package.json": '{"scripts": {"test": "node --test"}}'}
    assert "2 failed, 2 passed" in init(
        top | under("a", project.files | own) | under("b", project.files | own)
    )
    assert written()["repo_checks"][0]["known_failures"] == [
        f"{each}/{project.ids.format('sum')}" for each in "ab"
    ]
    workflow = {"extends": "orchestrator.yaml", "judge": "none"}
    workflow["ladder"] = [lambda request: write(request.workspace, under("b", project.with_body("a + 1")))]
    with Orchestrator(Path.home() / "store") as o:
        assert o.run({"prompt": "Tidy b.", "repo": "."}, workflow=workflow).tasks[0].state == "handoff"


def test_the_trial_tells_of_a_step_that_fails_beside_the_red_tests():
    files = {"package.json": '{"scripts": {"test": "python -m pytest -q && ls nothing"}}'}
    said = init(PROJECTS["pytest"].files | files)
    assert "No single test explains that" in said and "ls: " in said
    assert written()["repo_checks"][0]["known_failures"] == ["test_calc.py::test_sum"]


def test_a_slow_check_gets_a_longer_time_limit(monkeypatch):
    monkeypatch.setattr("orchestrator.commands.init.trial.TIME_TO_SPARE", 10**6)
    init({"package.json": '{"scripts": {"test": "true"}}'})
    assert written()["repo_checks"][0]["timeout"] > 600


def test_a_trial_that_runs_out_of_time_names_the_last_test_that_ended(monkeypatch):
    async def stopped(*_):
        return Execution(timed_out=True, report=Report({"b": "passed", "a": "passed"}))

    monkeypatch.setattr("orchestrator.commands.init.trial.execute", stopped)
    assert "The last one to end was a." in init({"package.json": '{"scripts": {"test": "true"}}'})


@pytest.mark.parametrize(
    ("option", "added"),
    [
        ('option(CALC_BUILD_TESTS "Build the tests" OFF)', " -DCALC_BUILD_TESTS=ON"),
        ('OPTION (enable_testing\n  "Tests")', " -Denable_testing=ON"),
        ('cmake_dependent_option(WITH_TESTS "" OFF "A;B" OFF)', " -DWITH_TESTS=ON"),
        ('option(CALC_BUILD_TESTS "Build the tests" ON)', ""),
        ('option(CALC_BUILD_FUZZ_TESTS "" OFF)\n# option(BUILD_TESTS "" OFF)', ""),
    ],
)
def test_cmake_is_asked_for_tests_that_it_does_not_build_unasked(tmp_path, option, added):
    write(tmp_path, files := {"CMakeLists.txt": f"{option}\nenable_testing()"})
    assert detect(tmp_path, files)[0].test.startswith(f"cmake -B cmake-build-test{added} &&")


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
    assert written() == {"extends": "claude-code", "link": ["node_modules"], "repo_checks": ["npm test"]}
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


@pytest.mark.parametrize(
    ("files", "said"), [({"a": ""}, "Found no test command"), ({"package.json": "{"}, "cannot read")]
)
def test_with_no_tests_or_a_broken_manifest_there_is_still_a_file_to_edit(files, said):
    assert said in init(files) and "repo_checks" not in written()
    assert "# repo_checks:" in Path("orchestrator.yaml").read_text()


def test_a_trial_that_is_interrupted_leaves_the_untried_file():
    def interrupt(line):
        if "setting up" in line:
            raise InterruptedError

    make_repo(Path.cwd(), NODE)
    with pytest.raises((InterruptedError, OrchestratorError)):
        Orchestrator.init(on_line=interrupt)
    assert written()["repo_checks"] == ["npm test"]


@needs_sandbox
def test_the_projects_own_script_serves_where_the_usual_command_passes_no_test():
    files = {"package.json": '{"scripts": {"test": "test $MODE"}}', "scripts/test.sh": "MODE=test npm test"}
    init(files)
    assert written()["repo_checks"] == ["bash scripts/test.sh"]


def under(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


PYTHON, MEMBERS = TEST | {"pyproject.toml": "[project]"}, '{"workspaces": ["a"], "scripts": {%s}}'
IN_VENV = 'cd api && export PATH="$PWD/.venv/bin:$PATH" && '


@pytest.mark.parametrize(
    ("files", "setup", "tests"),
    [
        (under("my api", NODE), ["cd 'my api' && npm install"], ["cd 'my api' && npm test"]),
        (
            under("api", PYTHON) | under("examples/a", NODE),
            [f"cd api && {VENV}", "cd api && .venv/bin/python -m pip install pytest -e ."],
            [IN_VENV + PYTEST],
        ),
        (
            under("api", PYTHON)
            | {"pyproject.toml": "[tool.uv.workspace]", "uv.lock": f"[[package]]\n{LOCKED}"},
            ["uv sync --frozen --all-packages --all-extras"],
            [f"cd api && {PYTEST}"],
        ),
        (
            under("a", NODE) | under("b", NODE) | {"package.json": MEMBERS % "", "yarn.lock": ""},
            ["yarn install --frozen-lockfile"],
            ["cd a && yarn test", "cd b && yarn test"],
        ),
        (under("a", NODE) | {"package.json": MEMBERS % '"test": "x"'}, ["npm install"], ["npm test"]),
        (NODE | under("a", NODE), ["npm install", "cd a && npm install"], ["npm test", "cd a && npm test"]),
        (
            PYTHON | under("lib/plugin", {"__init__.py": "", "setup.py": "", "test_b.py": ""}),
            [VENV, "python -m pip install pytest -e ."],
            [PYTEST],
        ),
        ({"Cargo.toml": "", "a/Cargo.toml": ""}, ["cargo fetch"], ["cargo test --workspace"]),
    ],
)
def test_each_package_is_installed_where_it_belongs_and_tested_in_its_folder(files, setup, tests):
    assert "trying" not in init(files, trial=False)
    checks = [each if isinstance(each, str) else each["run"] for each in written()["repo_checks"]]
    assert (written()["setup"], checks) == (setup, tests)


def test_in_a_subfolder_the_file_goes_to_the_top_and_names_that_package():
    init(under("examples/a", NODE), "examples/a", trial=False)
    assert [each["package"] for each in written()["repo_checks"]] == ["examples/a"]


HOOK = (
    "- repo: https://example.invalid/ruff-pre-commit\n  rev: v0.9.1\n  hooks: [{id: ruff}, {id: ruff-format}]"
)


@pytest.mark.parametrize(
    ("files", "linters"),
    [
        (PYTHON | {".pre-commit-config.yaml": "#  - id: mypy"}, []),
        (
            PYTHON
            | {
                ".pre-commit-config.yaml": HOOK,
                "Makefile": "a:\n\tmypy --strict --platform=linux lib",
                "lib/a.py": "",
            },
            [
                ("ruff check --no-fix .", "ruff==0.9.1"),
                ("ruff format --check .", "ruff==0.9.1"),
                ("mypy lib", "mypy"),
            ],
        ),
        (
            {"package.json": '{"scripts": {"test": "x", "types": "tsc", "lint": "biome lint --write"}}'}
            | {"biome.json": "", "tsconfig.json": ""},
            [("npm run types", None), ("npm exec --no -- biome check .", None)],
        ),
    ],
)
def test_the_linters_are_those_that_the_project_uses_and_none_writes(tmp_path, files, linters):
    write(tmp_path, files)
    (package,) = find_packages(tmp_path, files, "", print)
    assert [(each.run, each.requirement) for each in package.linters] == linters


@pytest.mark.parametrize(
    ("name", "text", "services"),
    [
        (
            "compose.yml",
            "services:\n  db:\n    image: 'postgis/postgis:16'\n  b: {image: mysql}",
            ["postgres", "mysql"],
        ),
        (".github/workflows/ci.yml", "- uses: someone/redis-github-action@1", ["redis"]),
        (".gitlab-ci.yml", "services:\n  - postgres:15", ["postgres"]),
        ("compose.yml", "# image: redis\nimage: app  # with postgres", []),
        ("notes.yml", "image: redis", []),
    ],
)
def test_compose_files_and_ci_workflows_suggest_services(tmp_path, name, text, services):
    write(tmp_path, {name: text})
    assert list(suggested_services(tmp_path, [name])) == services


@needs_sandbox
def test_the_trial_keeps_the_service_the_linters_that_pass_and_the_red_tests():
    tests = """import socket, unittest
class Store(unittest.TestCase):
    def setUp(self): socket.create_connection(("127.0.0.1", 6379)).close()
    def test_green(self): pass
    def test_red(self): self.fail()
"""
    scripts = '{"test": "python -m unittest", "lint": "true", "types": "false"}'
    files = {"package.json": f'{{"scripts": {scripts}}}', "test_store.py": tests}
    init(
        under("api", files)
        | {"compose.yaml": "image: redis:7", "old/package.json": '{"scripts": {"test": "false"}}'}
    )
    tests, lint, old = written()["repo_checks"]
    assert (written()["services"], written()["setup"]) == (["redis"], ["cd api && npm install"])
    assert [name.rpartition("test_")[2] for name in tests["known_failures"]] == ["red"]
    assert lint == {"name": "api/lint", "run": "cd api && npm run lint", "package": "api", "services": []}
    assert (old["run"], old["only_if_touched"]) == ("cd old && npm test", True)


def test_a_linter_that_rewrites_the_code_is_left_out_and_its_edits_are_undone():
    scripts = '{"test": "grep untidy a.js", "lint": "sh tidy.sh", "types": "touch cache"}'
    said = init({"package.json": f'{{"scripts": {scripts}}}', "tidy.sh": "echo >a.js", "a.js": "untidy"})
    assert "It rewrites a.js" in said and said.count("It passes") == 2
    assert written()["repo_checks"] == ["npm test", "npm run types"]


@pytest.mark.parametrize(
    ("scripts", "is_kept"),
    [
        ({"lint": "npm run --silent js"}, False),
        ({"lint": "tsc && yarn all", "all": "pnpm js && yarn lint"}, False),
        ({"lint": "run-p 'x:*'", "x:a": "bun run js"}, False),
        ({"lint": "concurrently npm:js"}, False),
        ({"lint": "tsc", "prelint": "npm run js"}, False),
        ({"check": "tsc && npm test"}, False),
        ({"lint": "pnpm eslint js"}, True),
    ],
)
def test_a_script_is_no_linter_if_any_that_it_calls_writes_or_tests(tmp_path, scripts, is_kept):
    files = {"package.json": json.dumps({"scripts": scripts | {"test": "x", "js": "eslint --fix ."}})}
    write(tmp_path, files)
    (package,) = find_packages(tmp_path, files, "", print)
    assert bool(package.linters) == is_kept


def test_the_users_virtual_environment_is_lent_if_the_tests_work_only_with_it():
    venv.create(".venv")
    write(next(Path(".venv").glob("lib/*/site-packages")), {"undeclared.py": ""})
    tests = "import unittest, undeclared\nclass A(unittest.TestCase):\n    def test_a(self): pass\n"
    said = init({".gitignore": ".venv", "test_a.py": tests})
    assert "No module named 'undeclared'" in said and "1 passed" in said
    assert (written()["link"], "setup" in written()) == ([".venv"], False)
