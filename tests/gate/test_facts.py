import pytest

from orchestrator.gate.checks.protection import is_test
from orchestrator.gate.syntax import code_facts
from orchestrator.model.artifact import FileChange

SLOPPY = """\
def load(path):
    try:
        print("TODO is only a word here")
    except:
        pass  # TODO: handle it
class Store:
    def get(self, key: str) -> str: ...
    def put(self, *rest) -> None: ...
    def _private(self, key): ...
"""


def facts(after, before=None, path="a.py"):
    return code_facts([FileChange(path, before and before.encode(), after.encode())], is_test)


def test_each_fact_names_its_places():
    assert facts(SLOPPY)[:-1] == [
        "Calls of print: a.py:3.",
        "Comments marked TODO: a.py:5.",
        "Bare excepts: a.py:4.",
        "Public functions that lack annotations: a.py:1 (load), a.py:8 (put).",
    ]


@pytest.mark.parametrize(("lines", "named"), [(39, False), (40, True)])
def test_a_function_should_be_under_40_lines(lines, named):
    found = facts("def f() -> None:\n" + "    g()\n" * (lines - 1))
    assert (f"Functions of 40 lines or more: a.py:1 (f, {lines} lines)." in found) == named


@pytest.mark.parametrize(("lines", "named"), [(299, False), (300, True)])
def test_a_file_should_be_under_300_lines(lines, named):
    assert (f"Files of 300 lines or more: a.py ({lines} lines)." in facts("x = 1\n" * lines)) == named


def test_the_work_is_not_blamed_for_what_was_there():
    assert facts(SLOPPY + "print(2)\n", SLOPPY)[:-1] == ["Calls of print: a.py:10."]


def test_tests_need_no_annotations():
    (clean,) = facts("def test_it(tmp_path): ...", path="tests/test_a.py")
    assert "not found" in clean


def test_what_was_not_measured_is_not_called_clean():
    (broken,) = facts("def (")
    (huge,) = facts("x = 1\n" * 100_000)
    assert broken.startswith("Files that were not measured: a.py") and "too much code" in huge


def test_other_work_gives_no_facts():
    assert (
        code_facts([FileChange("a.js", None, b"print(1)"), FileChange("a.py", b"print(1)", None)], is_test)
        == []
    )
