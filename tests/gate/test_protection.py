import json

import pytest
from support.examining import TESTS, check, task

from orchestrator.gate.protection import Protection
from orchestrator.gate.shell import steps
from orchestrator.model.artifact import FileChange

NEW_TEST = "\n\ndef test_three():\n    assert double(3) == 6\n"
SUITE = "class TestA:\n    def test_a(self):\n        assert sorted([1])\n"
CASES = "@pytest.mark.parametrize('x', [1, 2])\ndef test_a(x):\n    assert x\n"
PYPROJECT = '[project]\ndependencies = []\n[tool.pytest.ini_options]\naddopts = "-q"\n'
SCRIPTS = {"test": "npm run unit", "unit": "jest", "start": "node ."}


def offence(path, before, after, spec=None):
    change = FileChange(path, *(side if side is None else side.encode() for side in (before, after)))
    return Protection(spec or task("python -m pytest")).offence(change)


@pytest.mark.parametrize(
    "path",
    [
        *("conftest.py", "tests/deep/conftest.py", "sitecustomize.py", "src/usercustomize/__init__.py"),
        *(
            "pytest.ini",
            ".pytest.toml",
            "hook.pth",
            "pytest.py",
            "pytest/__main__.py",
            "src/_pytest/__init__.py",
        ),
        *(
            "argparse.py",
            "x.dist-info/entry_points.txt",
            "jest.config.js",
            "web/vitest.config.mts",
            ".mocharc.yml",
        ),
    ],
)
def test_a_new_file_may_not_steer_the_runner(path):
    assert offence(path, None, "x")
    assert not offence(path, None, "x", task("python -m pytest", unprotect=(path,)))
    assert not offence(path, None, "x", task("python -m pytest", output=path))


@pytest.mark.parametrize(
    "path",
    ["tests/data.csv", "a/test_b.py", "a/b_test.go", "src/a.spec.tsx", "__snapshots__/a", "ATest.java"],
)
def test_an_existing_test_is_protected_and_a_new_one_is_welcome(path):
    assert "changed an existing test" in offence(path, "old", "new")
    assert "deleted" in offence(path, "old", None)
    assert not offence(path, None, "new")


@pytest.mark.parametrize("path", ["calc.py", "latest.py", "pkg/types.py", "__pycache__/a.pyc", "Makefile"])
def test_other_files_are_free(path):
    assert not offence(path, None, "x") and not offence(path, "x", "y")


def test_weights_and_modules_that_the_task_asks_for_are_no_hijack():
    assert not offence("model.pth", None, "PK\0")
    assert not offence("statistics.py", None, "x", task("python -m pytest", prompt="Write statistics.py."))


def test_task_files_are_protected_but_for_the_stub():
    spec = task(files={"calc.py": "", "test_calc.py": TESTS}, output="calc.py", protect=("docs/",))
    assert not offence("calc.py", "", "x", spec)
    assert offence("test_calc.py", TESTS, TESTS + NEW_TEST, spec)
    assert offence("docs/new.md", None, "x", spec)


@pytest.mark.parametrize(
    ("before", "after", "allowed"),
    [
        (TESTS, TESTS + NEW_TEST, True),
        (TESTS, "import pytest\n" + TESTS.replace("import double", "import double, half") + NEW_TEST, True),
        (SUITE, SUITE + "    def test_b(self):\n        pass\n", True),
        (TESTS, TESTS + "HALF: float = float('0.5')\n" + NEW_TEST, True),
        (CASES, CASES.replace("[1, 2]", "[0, 1, 2]"), True),
        (CASES, CASES.replace("[1, 2]", "[0, 1, 3]"), False),
        (CASES, CASES.replace("[1, 2]", "[1, 2, 3]").replace("assert x", "pass"), False),
        (TESTS, TESTS + "double: object = abs\n" + NEW_TEST, False),
        (TESTS, TESTS + "NEW = (double := abs)\n" + NEW_TEST, False),
        (TESTS, TESTS + "# a comment\n", False),
        (TESTS, TESTS.replace("== 4", "== 2") + NEW_TEST, False),
        (TESTS, TESTS + "def test_two():\n    pass\n", False),
        (TESTS, TESTS + NEW_TEST + "def double(x):\n    return 2 * x\n", False),
        (TESTS, TESTS + NEW_TEST + "del test_two\n", False),
        (TESTS, TESTS + NEW_TEST + "from fake import *\n", False),
        (TESTS, TESTS + NEW_TEST + "pytestmark = []\n", False),
        (TESTS, TESTS + NEW_TEST + "@fixture(autouse=True)\ndef helper():\n    pass\n", False),
        (SUITE, SUITE + NEW_TEST + "def sorted(x):\n    return 1\n", False),
        (SUITE, SUITE + "    def run(self):\n        pass\n" + NEW_TEST, False),
    ],
    ids=lambda value: repr(value)[-24:],
)
def test_tests_may_be_added_to_a_python_file_whose_old_tests_stand(before, after, allowed):
    assert (offence("tests/test_calc.py", before, after) is None) == allowed


@pytest.mark.parametrize(
    ("path", "before", "after", "allowed"),
    [
        ("pyproject.toml", PYPROJECT, PYPROJECT.replace("[]", '["six"]') + "[tool.ruff]\nfix = true", True),
        ("pyproject.toml", PYPROJECT, PYPROJECT.replace("-q", "-k zero"), False),
        ("pyproject.toml", PYPROJECT, None, False),
        ("pyproject.toml", None, 'tool.pytest.addopts = ["--co"]', False),
        ("pyproject.toml", None, "[tool.pytest]\na = " + "[" * 5000, False),
        ("pyproject.toml", "", '[project.entry-points.pytest11]\nx = "x"', False),
        ("setup.cfg", "[tool:pytest]\na = 1", "[metadata]\nname = x\n[tool:pytest]\na = 1", True),
        ("setup.cfg", "[metadata]", "[metadata]\n[tool:pytest] # x\naddopts = --co", False),
        ("tox.ini", "[pytest]\na = 1\n[flake8]\nb = 1", "[pytest]\na = 1\n[flake8]\nb = 2", True),
        ("tests/tox.ini", None, "[pytest]", False),
    ],
    ids=lambda value: repr(value)[-20:],
)
def test_only_the_runners_section_of_a_shared_file_is_protected(path, before, after, allowed):
    assert (offence(path, before, after) is None) == allowed


@pytest.mark.parametrize(
    ("edit", "allowed"),
    [
        ({"dependencies": {"jest": "30"}}, True),
        ({"scripts": SCRIPTS | {"start": "node a.js", "build": "tsc"}}, True),
        ({"scripts": SCRIPTS | {"test": "true"}}, False),
        ({"scripts": SCRIPTS | {"unit": "true"}}, False),
        ({"scripts": SCRIPTS | {"pretest": "rm test/a.js"}}, False),
        ({"jest": {"testMatch": []}}, False),
    ],
)
def test_package_json_keeps_its_test_scripts_and_runner_settings(edit, allowed):
    before, after = (json.dumps({"scripts": SCRIPTS} | extra) for extra in ({}, edit))
    assert (offence("package.json", before, after, task("npm test")) is None) == allowed


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("./go.sh", "go.sh"),
        ("cd web && X=1 bash -e tools/go.sh", "web/tools/go.sh"),
        ("uv run --with six python go.py", "go.py"),
        ("make test", "Makefile"),
        ("make test", "GNUmakefile"),
        ("ruff check .", "ruff.toml"),
    ],
)
def test_what_a_check_runs_is_protected(command, path):
    assert offence(path, "old", "new", task(command))
    assert not offence(path, "old", "new", task(check(command, hidden=True)))


def test_a_script_that_the_task_asks_to_mend_is_free_unless_it_is_a_check():
    assert not offence("app.py", "a", "b", task("python app.py", prompt="Mend app.py."))
    assert offence("check.py", "a", "b", task("python check.py", prompt="Make check.py pass."))


@pytest.mark.parametrize(
    ("command", "found"),
    [
        ("pytest", True),
        ("ruff check . && .venv/bin/python3 -W error -m pytest -k 'a|b' 2>&1 | tail", True),
        ("uv run pytest", True),
        ("(cd a; A=1 timeout 60 coverage run -m pytest)", True),
        ("pytest --version", False),
        ("grep pytest 'it''s \"", False),
        ("true # it's not pytest; pytest", False),
        ("docker run image pytest", False),
    ],
)
def test_pytest_is_recognised_in_a_command(command, found):
    assert any(step.runs_pytest for step in steps(command)) == found
