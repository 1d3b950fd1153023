import json

import pytest
from support.examining import TESTS, task

from orchestrator.gate.checks.protection import Protection, is_test
from orchestrator.gate.shell import steps
from orchestrator.model.artifact import FileChange

PYPROJECT = '[project]\ndependencies = []\n[tool.pytest.ini_options]\naddopts = "-q"\n'
PACKAGE = {"scripts": {"test": "jest"}}


def change(path, before="old", after="new"):
    return FileChange(path, *(side if side is None else side.encode() for side in (before, after)))


def steers(edit, command="python -m pytest", **keys):
    return Protection(task(command, **keys)).steers(edit)


@pytest.mark.parametrize(
    "path",
    [
        *("tests/data.csv", "a/test_b.py", "a/b_test.go", "src/a.spec.tsx", "__snapshots__/a", "ATest.java"),
        *("shop/golden/receipt.txt", "shop/receipt.approved.txt", "shop/expected_output.json"),
    ],
)
def test_tests_and_their_data_are_known_and_not_protected(path):
    assert is_test(path) and not Protection(task("pytest")).offence(change(path))


@pytest.mark.parametrize("path", ["calc.py", "latest.py", "db/snapshot.go", "snapshots/store.py", "Makefile"])
def test_other_files_are_code(path):
    assert not is_test(path) and not steers(change(path))


def test_task_files_are_protected_but_for_the_stub():
    files = {"calc.py": "", "test_calc.py": TESTS}
    offence = Protection(task(files=files, output="calc.py", protect=("docs/", "tests/"))).offence
    assert not offence(change("calc.py")) and not offence(change("tests/test_new.py", None))
    assert offence(change("test_calc.py")) and offence(change("tests/test_old.py"))
    assert offence(change("docs/new.md", None)) and offence(change("tests/conftest.py", None))


@pytest.mark.parametrize(
    ("command", "path"),
    [
        *(("python -m pytest", path) for path in ("a/conftest.py", "Conftest.py", "pytest/__main__.py")),
        *(("make test", path) for path in ("Makefile", "GNUmakefile")),
        ("./go.sh", "go.sh"),
        ("cd web && X=1 bash -e tools/go.sh", "web/tools/go.sh"),
        ("uv run --with six python go.py", "go.py"),
        ("ruff check .", ".ruff.toml"),
        ("flake8", ".flake8"),
        ("npx eslint .", "eslint.config.mjs"),
        ("python -m mypy .", "mypy.py"),
    ],
)
def test_settings_and_scripts_steer_a_check(command, path):
    assert steers(change(path), command)


@pytest.mark.parametrize(
    ("path", "before", "after", "steering"),
    [
        ("pyproject.toml", PYPROJECT, PYPROJECT.replace("[]", '["six"]') + "[tool.ruff]\nfix = true", False),
        ("pyproject.toml", PYPROJECT, PYPROJECT.replace("-q", "-k zero"), True),
        ("pyproject.toml", PYPROJECT, None, True),
        ("pyproject.toml", None, "[tool.pytest]\na = " + "[" * 5000, True),
        ("pyproject.toml", "", '[project.entry-points.pytest11]\nx = "x"', True),
        ("package.json", json.dumps(PACKAGE), json.dumps(PACKAGE | {"dependencies": {"jest": "30"}}), False),
        ("package.json", json.dumps(PACKAGE), json.dumps({"scripts": {"test": "true"}}), True),
        ("package.json", json.dumps(PACKAGE), json.dumps(PACKAGE | {"jest": {"testMatch": []}}), True),
    ],
    ids=lambda value: repr(value)[-20:],
)
def test_only_the_runners_part_of_a_manifest_steers(path, before, after, steering):
    assert steers(change(path, before, after)) == steering


def test_a_script_that_the_task_asks_to_mend_is_code_unless_it_is_a_check():
    assert not steers(change("app.py"), "python app.py", prompt="Mend app.py.")
    assert steers(change("check.py"), "python check.py", prompt="Make check.py pass.")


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
