"""Checks on projects as they come: generated modules, and red tests under `-x`."""

from pathlib import Path

import pytest
from support.examining import PYTEST, RIGHT, TESTS, WRONG, baseline, check, examine, repository, task, write

from orchestrator.model.errors import SetupError

VERSION = "pkg/_version.py"


def generated(first_line, **files):
    repo = repository(
        {
            ".gitignore": "_version.py\n.venv\n",
            "pkg/__init__.py": first_line,
            "test_pkg.py": "import pkg\n\n\ndef test_imports():\n    pass\n",
            **files,
        }
    )
    write(Path("project"), {VERSION: "number = 1\n", ".venv/lib/absent/part.py": ""})
    return repo


@pytest.mark.parametrize("line", ["from ._version import number\n", "from . import _version\n"])
def test_an_ignored_module_that_every_test_needs_pauses_with_the_link_that_lends_it(line):
    repo = generated(line)
    with pytest.raises(SetupError) as raised:
        baseline(task(PYTEST, repo=repo))
    assert f'link: ["{VERSION}"]' in str(raised.value)
    lent = baseline(task(PYTEST, repo=repo.model_copy(update={"link": (VERSION,)})))
    assert lent.tests == {"check": {"test_pkg.py::test_imports": "passed"}}


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("from . import unwritten\n", {}),
        ("import absent.part\n", {}),
        ("import _version\n", {}),
        ("from . import _version\n", {"test_other.py": "def test_other():\n    pass\n"}),
    ],
)
def test_any_other_missing_module_is_left_to_the_work(line, files):
    assert "check" in baseline(task(PYTEST, repo=generated(line, **files))).tests


@pytest.mark.parametrize(("run", "settings"), [(f"{PYTEST} -x", ""), (PYTEST, "addopts = -x\n")])
def test_a_known_failure_that_cannot_be_left_out_does_not_stop_the_other_tests(run, settings):
    red = "def test_red():\n    assert False\n\n\ndef test_red_no_more():\n    pass\n"
    files = {"test_a.py": red, "test_calc.py": TESTS, "pytest.ini": f"[pytest]\n{settings}"}
    spec = task(check(run, known_failures=("test_a.py::test_red",)), files=files, output="calc.py")
    assert [examine(spec, work).checks[0].passed for work in (RIGHT, WRONG)] == [True, False]
