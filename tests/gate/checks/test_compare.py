"""What the gate concludes from the results of the variants. Nothing runs here."""

import pytest
from support.examining import change, task

from orchestrator.gate.checks.compare import Comparison
from orchestrator.gate.checks.expectations import expectations
from orchestrator.gate.checks.failures import Execution
from orchestrator.gate.checks.plan import THE_WORK, plan
from orchestrator.model.grade import Baseline
from orchestrator.toolchains.report import Report

SIGNS = {"+": "passed", "-": "failed", "~": "skipped"}
CODE, TEST, NEW_TEST = change("calc.py"), change("test_a.py"), change("test_new.py", None)
SILENCED = change("calc.py", "f(x)\n", "f(x)  # noqa\n")


def ran(told):
    """`+a -b ~c` are tests that passed, failed and were skipped, and `!f` a file that did not load.

    `red` is a failing status, and `green` a passing one. Alone, either means that no runner reported.
    """
    words = told.split()
    tests = {word[1:]: SIGNS[word[0]] for word in words if word[0] in SIGNS}
    unloaded = tuple(word[1:] for word in words if word[0] == "!")
    report = (
        Report(tests, unloaded=unloaded, runners=frozenset({"any"})) if told not in ("red", "green") else None
    )
    return Execution(int("red" in words or "failed" in tests.values() or bool(unloaded)), told, report)


def conclude(changes, start, work, variants, **keys):
    """`variants` are by the files that are undone. Each must be asked for, and no other."""
    spec, first, main = task("sh go.sh", files={"given": ""}, **keys), ran(start), ran(work)
    baseline = Baseline(
        tests={"check": first.tests} if first.report else {},
        failing={"check": first.report.unloaded if first.report else ()} if first.code else {},
    )
    planned = plan(spec, spec.checks[0], baseline, changes, [] if main.report else None)
    steps, asked = Comparison(spec, spec.checks[0], baseline, planned, main).steps(), set()
    variant = next(steps)
    while True:
        name = " ".join(sorted(each.path for each in variant.undone)) + (
            " unlinted" if variant.linters_off else ""
        )
        asked.add(name)
        try:
            variant = steps.send(main if variant == THE_WORK else ran(variants[name]))
        except StopIteration as end:
            assert asked - {""} == variants.keys()
            losses = end.value.losses
            return (
                "fail"
                if losses.red
                else "hold"
                if losses.held
                else f"pass {' '.join(end.value.proving)}".strip()
            )


ROWS = {
    "a fix": ([CODE], "+a -b", "+a +b", {}, "pass b"),
    "a tidy-up": ([CODE], "+a", "+a", {}, "pass"),
    "code skips a red test": ([CODE], "+a -b", "+a ~b", {}, "fail"),
    "code skips a green test": ([CODE], "+a +b", "+a ~b", {}, "hold"),
    "code renames a test": ([CODE], "+a +b", "+a +c", {}, "pass"),
    "rows with ids that vary": ([CODE], "+a[1] -a[2]", "+a[3] +a[4]", {}, "pass"),
    "data swaps a red row": ([change("rows.csv")], "-a[1]", "+a[2]", {}, "hold"),
    "one of two with an id breaks": ([TEST], "+a ~a[#2]", "+a ~a[#2]", {"test_a.py": "-a ~a[#2]"}, "hold"),
    "a red test is bent": ([TEST], "-a", "+a", {"test_a.py": "-a"}, "fail"),
    "a green test is dropped": ([TEST], "+a +b", "+a", {"test_a.py": "+a +b"}, "hold"),
    "a test is renamed": ([TEST], "+a", "+b", {"test_a.py": "+a"}, "pass"),
    "a new test proves": (
        [CODE, NEW_TEST],
        "+a",
        "+a +n",
        {"test_new.py": "+a", "calc.py": "+a -n"},
        "pass n",
    ),
    "a new test does not load": (
        [CODE, NEW_TEST],
        "+a",
        "+a +n",
        {"test_new.py": "+a", "calc.py": "+a !f"},
        "pass n",
    ),
    "a step before it fails": (
        [CODE, NEW_TEST],
        "+a",
        "+a +n",
        {"test_new.py": "+a", "calc.py": "red"},
        "pass",
    ),
    "a step failed at the start": ([CODE], "red", "+a", {}, "pass"),
    "a test that the start never reached": ([TEST], "red", "+a", {"test_a.py": "-a"}, "hold"),
    "a file loads now": ([CODE], "+a !test_b.py", "+a +b", {}, "pass b"),
    "a file loads only as edited": ([TEST], "!test_a.py", "+a", {"test_a.py": "!test_a.py"}, "fail"),
    "a red test's file stops loading": (
        [CODE, TEST],
        "-a",
        "+a",
        {"test_a.py": "!f", "calc.py": "!f"},
        "hold",
    ),
    "the first tests": (
        [NEW_TEST],
        "red",
        "+n",
        {"test_new.py": "red", "test_new.py unlinted": "red"},
        "pass",
    ),
    "an old setting is bent": ([change("pytest.ini")], "-a", "+a", {"pytest.ini": "-a"}, "fail"),
    "a first setting": ([change("pytest.ini", None)], "-a", "+a", {"pytest.ini": "-a"}, "hold"),
    "a first setting leaves out": (
        [change("pytest.ini", None)],
        "+a -b",
        "+a",
        {"pytest.ini": "+a -b"},
        "fail",
    ),
    "a sample is changed": ([change("golden/a.txt")], "-a", "+a", {"golden/a.txt": "-a"}, "hold"),
    "a script is changed": ([change("go.sh")], "red", "green", {"go.sh": "red"}, "hold"),
    "a script leaves out": ([change("go.sh")], "+a -b", "+a", {"go.sh": "+a -b"}, "fail"),
    "a script is tidied": ([change("go.sh")], "green", "green", {"go.sh": "green"}, "pass"),
    "new code needs its manifest": ([change("go.mod")], "-a", "+a", {"go.mod": "!m"}, "pass a"),
    "lint in tests is mended": (
        [TEST],
        "red",
        "+a",
        {"test_a.py": "red", "test_a.py unlinted": "+a"},
        "pass",
    ),
    "tests raise the coverage": ([TEST], "+a red", "+a +b", {"test_a.py": "+a red"}, "pass"),
    "the floor is lowered": ([change(".coveragerc")], "+a red", "+a", {".coveragerc": "+a red"}, "hold"),
    "a rule is added": ([change("ruff.toml")], "red", "green", {"ruff.toml": "green"}, "pass"),
    "a linter is silenced": ([SILENCED], "red", "green", {"calc.py": "red"}, "hold"),
    "a needless comment": ([SILENCED], "-a", "+a", {"calc.py": "+a"}, "pass a"),
}


@pytest.mark.parametrize("row", ROWS)
def test_what_the_variants_show(row):
    *given, expected = ROWS[row]
    assert conclude(*given) == expected


@pytest.mark.parametrize(
    ("start", "work", "old", "expected"),
    [("+a +b", "+c", "-a +b", "pass"), ("-a", "+a", "-a", "pass"), ("+a -b", "+a", "+a -b", "fail")],
)
def test_an_unprotected_test_may_change_but_a_red_one_must_stay(start, work, old, expected):
    assert conclude([TEST], start, work, {"test_a.py": old}, unprotect=("test_a.py",)) == expected


def test_a_check_with_no_report_proves_only_where_the_task_asks_for_proof():
    assert conclude([CODE], "red", "green", {}) == "pass"
    assert conclude([CODE], "red", "green", {}, require_proof=True) == "pass check"


@pytest.mark.parametrize("length", [1, 500])
def test_a_sign_off_shows_the_right_tests_changed_lines_and_how_it_failed(length):
    steps = "".join(f"        step({number})\n" for number in range(length))
    suite = f"class {{}}:\n    def test_total(self):\n{steps}        assert total() == {{}}\n{steps}\n".format
    edit = change("test_a.py", suite("Net", 1) + suite("Gross", 2), suite("Net", 3) + suite("Gross", 4))
    test = "test_a.py::Gross::test_total"
    run = Execution(1, report=Report({test: "failed"}, {test: "assert 4 == 2"}))
    [shown] = expectations([test], run, [edit])
    assert "== 2" in shown.old and "== 4" in shown.new and "== 1" not in shown.old
    assert (shown.file, shown.failure) == ("test_a.py", "assert 4 == 2")
