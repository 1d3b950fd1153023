"""What kind each change is, and so which variants a check may need. Nothing runs here."""

import json

import pytest
from support.examining import change, task

from orchestrator.gate.checks.plan import plan, sort
from orchestrator.gate.checks.silencing import unsilenced
from orchestrator.model.grade import Baseline
from orchestrator.toolchains import line

PYPROJECT = '[project]\ndependencies = []\n[tool.pytest.ini_options]\naddopts = "-q"\n'
PACKAGE = {"scripts": {"test": "jest"}}


def kind(edit, command="python -m pytest", ran=(), **keys):
    spec = task(command, **keys)
    [part] = sort(spec, spec.checks[0], edit, ran)
    return part.kind


@pytest.mark.parametrize(
    ("command", "path", "expected"),
    [
        ("./go.sh", "go.sh", "script"),
        ("cd web && X=1 bash -e tools/go.sh 2>&1 | tail", "web/tools/go.sh", "script"),
        ("uv run --with six python go.py", "go.py", "script"),
        ("python -m tools.accept", "tools/accept.py", "script"),
        ("sh -c 'true; sh inner.sh'", "inner.sh", "script"),
        ('for each in checks/*.sh; do sh "$each"; done', "checks/a.sh", "script"),
        ("# it's the total\ndiff <(./sum) total.txt", "total.txt", "script"),
        ("awk --file=rules.awk", "rules.awk", "script"),
        ("(cd ci && ls) && sh ci/go.sh", "ci/go.sh", "script"),
        ("S=ci/go.sh; sh $S", "ci/go.sh", "script"),
        ("timeout 9 sh -c 'cd ci; sh go.sh'", "ci/go.sh", "script"),
        ("cat go.sh | sh", "go.sh", "script"),
        ("sh go.sh test", "go.sh", "script"),
        ("make test", "GNUmakefile", "script"),
        ("npx depcheck", ".depcheckrc.json", "script"),
        ('for each in checks/*; do sh "$each/go.sh"; done', "checks/a/go.sh", "script"),
        ("find . -name '*.sh' -exec sh {} +", "checks/a/go.sh", "script"),
        ("run-all checks/*", "checks/go.sh", "script"),
        ('bun run --filter "*" test', "packages/a/index.js", "code"),
        ("pnpm --filter './packages/*' test", "packages/a/src/index.js", "code"),
        ("pnpm --filter './packages/**' test", "packages/a/src/index.js", "code"),
        ("turbo run test --filter='*'", "index.js", "code"),
        ("go test ./packages/*", "packages/a/calc.go", "code"),
        ("find checks/* -exec sh {} +", "checks/a/go.sh", "script"),
        ("pytest", "Makefile", "code"),
        ("grep -q 2 app.py && test -s app.py", "app.py", "code"),
        ("uv run ruff check app.py", "app.py", "code"),
        ("gcc -o out app.c && ./out", "app.c", "code"),
        ("./sum > total.txt", "total.txt", "code"),
        ("npm run lint", "eslint.config.mjs", "lint setting"),
    ],
)
def test_what_a_line_runs_has_an_old_version(command, path, expected):
    assert kind(change(path), command) == expected


@pytest.mark.parametrize("keys", [{"output": "app.py"}, {"unprotect": ("app.py",)}])
def test_a_script_that_the_task_hands_over_is_code(keys):
    assert kind(change("app.py"), "python app.py", **keys) == "code"


def test_a_file_is_a_test_if_a_runner_says_so_and_in_doubt_if_only_its_name_does():
    assert kind(change("cases.py"), ran=["cases.py"]) == "test"
    assert kind(change("shop/ab_test.py"), ran=["cases.py"]) == "sample"
    assert kind(change("tests/test_a.py", None), "python -m unittest tests.test_a.Suite") == "named test"
    assert kind(change("test_a.py", None), "pytest && test -f test_a.py") == "test"


@pytest.mark.parametrize(
    ("path", "before", "after", "expected"),
    [
        ("pyproject.toml", PYPROJECT, PYPROJECT.replace("[]", '["six"]'), "code"),
        ("pyproject.toml", PYPROJECT, PYPROJECT + "[tool.ruff]\nfix = true", "lint setting"),
        ("pyproject.toml", PYPROJECT, PYPROJECT.replace("-q", "-k zero"), "setting"),
        ("pyproject.toml", PYPROJECT, None, "setting"),
        ("pyproject.toml", None, "[tool.pytest]\na = " + "[" * 5000, "setting"),
        ("pyproject.toml", "", '[project.entry-points.pytest11]\nx = "x"', "setting"),
        ("setup.cfg", "[metadata]\nname = a", "[metadata]\nname = b", "code"),
        ("setup.cfg", "", "[flake8]\nignore = F", "lint setting"),
        ("package.json", json.dumps(PACKAGE), json.dumps(PACKAGE | {"dependencies": {"jest": "30"}}), "code"),
        ("package.json", json.dumps(PACKAGE), json.dumps({"scripts": {"test": "true"}}), "setting"),
        ("package.json", json.dumps(PACKAGE), json.dumps(PACKAGE | {"eslintConfig": {}}), "lint setting"),
        ("go.mod", "require a v1.0.0", "require a v1.0.1", "code"),
        ("go.mod", "module a", "module a\nrequire b v1.0.0", "build"),
    ],
    ids=lambda value: repr(value)[-20:],
)
def test_only_a_tools_part_of_a_manifest_steers_it(path, before, after, expected):
    assert kind(change(path, before, after)) == expected


SILENCED = change("a.py", "f(x)\n", "f(x)  # noqa\n")


@pytest.mark.parametrize(
    ("changes", "red", "reported", "tests", "settings", "old_code"),
    [
        ([change("a.py")], True, [], [], [], None),
        ([change("a.py"), change("test_a.py", None)], False, [], ["test_a.py"], [], ["a.py"]),
        ([change("test_a.py", None), change("test_b.py")], False, None, ["test_b.py"], [], None),
        (
            [change("ruff.toml"), change("pytest.ini")],
            False,
            [],
            ["pytest.ini"],
            ["ruff.toml", "pytest.ini"],
            None,
        ),
        ([SILENCED, change(".gitignore")], True, None, [], [".gitignore", "a.py"], None),
        ([SILENCED, change(".gitignore")], False, None, [], [], None),
        ([change("pom.xml")], False, None, [], [], None),
    ],
)
def test_what_is_undone(changes, red, reported, tests, settings, old_code):
    spec = task("check", files={"given": ""})
    found = plan(spec, spec.checks[0], Baseline(failing={"check": ()} if red else {}), changes, reported)
    assert ([each.path for each in found.tests], [each.path for each in found.settings]) == (tests, settings)
    assert (found.old_code and [each.path for each in found.old_code.undone]) == old_code


@pytest.mark.parametrize(
    ("path", "before", "after", "stripped"),
    [
        ("a.py", "f(x)\n", "f(x)  # type: ignore[x]  # NOQA: F821\n", "f(x)\n"),
        ("a.py", "f(x)\r\n", "f(y)  # noqa\r\n", "f(y)\r\n"),
        ("a.py", "f(x)  # noqa: E501\n", "f(x)  # noqa: E501,F821\n", "f(x)\n"),
        ("a.py", "f(x)\n", "# ruff: noqa\nimport os\nf(x)\n", "import os\nf(x)\n"),
        ("a.py", "def f():\n    g()\n", "def f():  # pragma: no cover\n    g()\n", "def f():\n    g()\n"),
        ("a.ts", "f(x)\n", "// @ts-ignore\nf(x)\n", "f(x)\n"),
        ("a.js", "f(x)\n", "/* eslint no-undef: off */\nf(x)\n", "f(x)\n"),
        ("a.ts", "f(x)\n", "/** @ts-ignore */\nf(x)\n", "f(x)\n"),
        ("a.js", "f(x)\n", "/* eslint-disable\n no-undef */\nf(x)\n", "f(x)\n"),
        ("bin/tool", "import os\nf()\ng()\n", "f()\ng()\nimport os  # noqa\n", "f()\ng()\nimport os\n"),
        ("a.rs", "fn f() {}\n", "#[cfg_attr(all(),\nallow(unused))]\nfn f() {}\n", "fn f() {}\n"),
        ("a.go", "f(x)\n", "f(x) //nolint:errcheck\n", "f(x)\n"),
        ("a.rs", "fn f() {}\n", "#[allow(dead_code)]\nfn f() {}\n", "fn f() {}\n"),
        ("A.java", "void f() {}\n", '@SuppressWarnings("all")\nvoid f() {}\n', "void f() {}\n"),
        ("a.py", "f(x)\n", "import os  # noqa: F401\nf(x)\n", None),
        ("a.py", "f(x)  # noqa\n", "f(y)  # noqa\n", None),
        ("a.ts", "f(x)\n", "f(x)\n// @ts-expect-error\ng(1)\n", None),
        ("a.py", None, "# ruff: noqa\nimport os\n", None),
    ],
)
def test_only_comments_that_the_work_adds_to_old_code_are_taken_out(path, before, after, stripped):
    found = [each.before.decode() for each in unsilenced([change(path, before, after)])]
    assert found == ([stripped] if stripped else [])


def test_code_that_moved_to_a_new_file_is_old_code():
    moved = [change("a.py", "total = amount(x)\n", ""), change("b.py", None, "total = amount(x)  # noqa\n")]
    assert [each.before for each in unsilenced(moved)] == [b"total = amount(x)\n"]


@pytest.mark.parametrize(
    ("command", "is_one"),
    [
        ("npm test 2>&1", True),
        ("cd web && npm test -- -t 'a;b'", True),
        ("npm test; lint", False),
        ("a | b", False),
    ],
)
def test_whose_status_a_line_has(command, is_one):
    assert line.is_one_step(command) == is_one


@pytest.mark.parametrize(
    "run",
    [
        'sh "$ORCHESTRATOR_TASK_DIR/../held/a.sh" # not ~/other',
        "cd sub && cd ${ORCHESTRATOR_TASK_DIR}/../held && sh a.sh >~/other",
        "echo '#' $#; sh $ORCHESTRATOR_TASK_DIR/../held/a.sh",
    ],
)
def test_a_line_names_files_from_the_tasks_folder(run, tmp_path):
    found = line.named(run, tmp_path / "my tasks")
    assert str(tmp_path / "held/a.sh") in found and not any("other" in name for name in found)
