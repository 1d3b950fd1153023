"""A variant runs only the changed test files, and the grade is what whole runs would give."""

import random
from pathlib import Path

import pytest
from support.projects import runners
from support.suites import LAYOUTS, attempts

FILES = 8
SUITE = 2 * FILES + 1
"""How many tests the usual work leaves."""
ONE_PROCESS = ("mocha", "rspec", "minitest", "bun")
"""Their hooks cannot tell what one file does to the others, so the old tests run whole."""


@pytest.mark.parametrize("name", runners(*LAYOUTS))
def test_an_added_test_and_a_broken_one_each_cost_one_suite_and_their_file(name, monkeypatch):
    monkeypatch.setattr("orchestrator.gate.checks.baseline.RERUNS", 1)
    layout = LAYOUTS[name]
    breaking = {layout.source: layout.code.replace("a + b", "a - b")}
    _, [(grade, ran), (refusal, rerun)] = attempts(layout.task(FILES), layout.usual_work(), breaking)
    assert grade.passed and grade.proved, grade.critique
    assert ran <= SUITE + (2 * FILES if name in ONE_PROCESS else 2) + 2 * 3
    assert (refusal.action, rerun) == ("retry", 2 * FILES + 2 + 2)


@pytest.mark.parametrize("options", ["-p xdist -n 2 --dist loadfile", "--import-mode=importlib"])
def test_pytest_is_narrowed_however_it_runs(options):
    layout = LAYOUTS["pytest"]
    _, [(grade, ran)] = attempts(
        layout.task(FILES, command=f"{layout.command} {options}"), layout.usual_work()
    )
    assert grade.passed and grade.proved and ran < 2 * SUITE


def shown(grade):
    """All that a grade says, but for the runner's own words and the list of proofs."""
    held = sorted(each.test for each in grade.sign_off)
    return (
        grade.action,
        grade.proved,
        held,
        [each.passed for each in grade.checks],
    )


def narrow_and_whole(monkeypatch, spec, *works):
    """The action for each piece of work, and how many tests ran. Whole runs must give the same grades."""
    monkeypatch.setattr("orchestrator.gate.checks.variants.RERUNS", 0)
    narrow = attempts(spec, *works)[1]
    monkeypatch.setattr("orchestrator.gate.checks.variants.worth_watching", lambda *_: frozenset())
    whole = attempts(spec, *works)[1]
    assert [shown(grade) for grade, _ in narrow] == [shown(grade) for grade, _ in whole]
    # On the old code, a whole run also counts the tests that a new one breaks by what it leaves behind.
    assert all(
        {*one.proving_tests} <= {*other.proving_tests}
        for (one, _), (other, _) in zip(narrow, whole, strict=True)
    )
    return [(grade.action, ran) for grade, ran in narrow]


CALC = """import contextvars, decimal, math, os
SIGN = contextvars.ContextVar("sign", default=1)
SIGNS = bytearray([2])
FACTOR = {"by": 1}
class Box:
    size = 1
def _closure(kept=[1]):
    def scale(by=None):
        kept[0] = by or kept[0]
        return kept[0]
    return scale
scale = _closure()
def add(a, b):
    return a + b
def one():
    read = SIGN.get() * int(open("one.txt").read()) * int(os.environ.get("ONE", 1)) * int(math.sqrt(1))
    return read * (SIGNS[0] - 1) * (decimal.getcontext().prec - 27) * FACTOR["by"] * Box.size * scale()
"""
TRACES = {
    "a function": "calc.one = lambda: {}",
    "its code": "calc.one.__code__ = (lambda: {}).__code__",
    "a mock": "__import__('unittest.mock').mock.patch('calc.one', lambda: {}).start()",
    "a table": "calc.FACTOR['by'] = {}",
    "a class": "calc.Box.size = {}",
    "a closure": "calc.scale({})",
    "a variable": "calc.os.environ['ONE'] = '{}'",
    "a library": "calc.math.sqrt = lambda _: {}",
    "a built-in": "__import__('builtins').open = lambda name, *more, real=open: "
    "__import__('io').StringIO('{}') if name == 'one.txt' else real(name, *more)",
    "an array": "calc.SIGNS[0] = 1 + {}",
    "a context": "calc.decimal.getcontext().prec = 27 + {}",
    "a context variable": "calc.SIGN.set({})",
    "a file": "__import__('pathlib').Path('one.txt').write_text('{}')",
}
"""Statements after which `one()` is another number, for every later test."""
LAST = FILES - 1


def start(layout):
    """The last file is the only one that tests `one`."""
    return {"calc.py": CALC, "one.txt": "1"} | layout.tests(LAST, layout.one("one", "one()", 1))


def with_trace(layout, number, statement, on_import):
    if on_import:
        [(name, text)] = layout.tests(number).items()
        return {name: f"{text}{statement}\n"}
    return layout.tests(number, layout.one("more", step=statement))


def masking(layout, trace, number, on_import):
    """Work that breaks `one`, and hides that from another file of tests."""
    broken = CALC.replace("return read", "return -read")
    mask = TRACES[trace].format(1 if trace in ("a function", "its code", "a mock") else -1)
    return {"calc.py": broken} | with_trace(layout, number, mask, on_import)


@pytest.mark.parametrize("name", ["pytest", "unittest"])
@pytest.mark.parametrize("on_import", [True, False])
def test_no_test_file_hides_what_the_work_breaks_in_another(name, on_import, monkeypatch):
    monkeypatch.setattr("orchestrator.gate.checks.variants.RERUNS", 0)
    layout = LAYOUTS[name]
    traces = list(TRACES)[on_import == (name == "pytest") :: 2]
    works = [masking(layout, trace, at % 3, on_import) for at, trace in enumerate(traces)]
    _, found = attempts(layout.task(FILES, start(layout)), *works)
    assert dict(zip(traces, (grade.action for grade, _ in found), strict=True)) == dict.fromkeys(
        traces, "sign_off"
    )


def some_work(layout, chance):
    """One change to the code, and one or two to files of tests."""
    code = chance.choice(
        [CALC, CALC, CALC.replace("return read", "return -read"), CALC.replace("a + b", "a + b + 0")]
    )
    work = {"calc.py": code + layout.sub}
    for number in chance.sample(range(FILES + 1), chance.choice([1, 1, 2])):
        [(name, text)] = layout.tests(number).items()
        trace = chance.choice(list(TRACES.values())).format(chance.choice([1, -1]))
        proof = layout.tests(number, layout.one("sub", "sub(3, 2)", 1))
        work |= chance.choice(
            [
                *(proof, proof, proof),
                layout.tests(number, layout.one("more")),
                {name: text.replace("second", "other")},
                {name: text.replace("(0, 0)", "(1, -1)")},
                {name: None if number < FILES else text},
                {name: None if number < FILES else text, name.replace(".py", "_moved.py"): text},
                with_trace(layout, number, trace, chance.random() < 0.5),
            ]
        )
    return work


@pytest.mark.parametrize(
    ("name", "seed", "require_proof"), [("unittest", 1, False), ("unittest", 2, True), ("pytest", 3, False)]
)
def test_narrow_and_whole_runs_give_the_same_grade(name, seed, require_proof, monkeypatch):
    layout, chance = LAYOUTS[name], random.Random(seed)
    works = [some_work(layout, chance) for _ in range(2 if name == "pytest" else 6)]
    usual = layout.usual_work() | {"calc.py": CALC + layout.sub}
    spec = layout.task(FILES, start(layout), require_proof=require_proof)
    (action, ran), *_ = narrow_and_whole(monkeypatch, spec, usual, *works)
    assert action == "pass" and ran < 2 * SUITE


UNITTEST = LAYOUTS["unittest"]


def test_an_old_test_that_fails_only_after_another_file_cannot_be_bent(monkeypatch):
    files = {"calc.py": CALC} | with_trace(UNITTEST, 0, "calc.FACTOR['used'] = 1", on_import=False)
    forgetful = CALC.replace("a + b", "a + b + (a == 7 and 'used' in FACTOR)")
    files |= UNITTEST.tests(5, UNITTEST.one("seven", "add(7, 0)", 7))
    work = {"calc.py": forgetful} | UNITTEST.tests(5, UNITTEST.one("seven", "add(7, 0)", 8))
    assert narrow_and_whole(monkeypatch, UNITTEST.task(FILES, files), work)[0][0] == "sign_off"


def test_a_test_that_fails_only_alone_is_no_proof(monkeypatch):
    files = {"calc.py": CALC} | with_trace(UNITTEST, 0, "calc.FACTOR['used'] = 1", on_import=False)
    work = {"calc.py": CALC + "\n"} | with_trace(UNITTEST, 5, "calc.FACTOR['used']", on_import=False)
    spec = UNITTEST.task(FILES, files, require_proof=True)
    assert narrow_and_whole(monkeypatch, spec, work)[0][0] == "retry"


def test_what_an_old_test_file_set_up_for_others_cannot_be_taken_out(monkeypatch):
    files = start(UNITTEST) | with_trace(UNITTEST, 1, "calc.FACTOR['strict'] = 1", on_import=False)
    work = {"calc.py": CALC.replace("return read", "return ('strict' not in FACTOR) * read")}
    work |= with_trace(UNITTEST, 1, "pass", on_import=False)
    assert narrow_and_whole(monkeypatch, UNITTEST.task(FILES, files), work)[0][0] == "sign_off"


@pytest.mark.parametrize("name", runners("unittest", "node"))
def test_a_test_file_that_another_imports_is_not_run_alone(name, monkeypatch):
    layout = LAYOUTS[name]
    wanted, defines = {
        "unittest": ("__import__('tests.test_01').test_01.FOUR", "FOUR = {}\n"),
        "node": ("require('./n01.test.js').four", "exports.four = {};\n"),
    }[name]
    [(shared, text)] = layout.tests(1).items()
    user = layout.tests(5, layout.one("four", "add(2, 2)", wanted))
    if name == "node":  # A file that is required runs its tests again, so it is required before any begins.
        user = layout.tests(5, layout.one("four", "add(2, 2)", "four"), head=f"const four = {wanted};\n")
    work = {
        layout.source: layout.code.replace("a + b", "a + b + (a == b) * (a == 2)"),
        shared: text + defines.format(5),
    }
    spec = layout.task(FILES + 2, user | {shared: text + defines.format(4)})
    assert narrow_and_whole(monkeypatch, spec, work)[0][0] == "sign_off"


@pytest.mark.parametrize(
    ("earlier", "fails_when"),
    [
        ("pass", "RUN in (2, 3, 5)"),
        ("calc.FACTOR['used'] = 1", "RUN in (2, 4) and 'used' in calc.FACTOR"),
        ("calc.FACTOR['used'] = 1", "RUN in (2, 8) or 'used' not in calc.FACTOR"),
    ],
    ids=["alone too", "only after another file", "and cannot run alone"],
)
def test_a_test_that_flakes_without_the_work_is_found_wherever_it_flakes(earlier, fails_when):
    """The first run is the baseline, the second is the work, and the third is the work's one file."""
    count = f"(lambda log: log.write('.') and log.tell())(open('{Path.cwd()}/runs', 'a'))"
    files = {"calc.py": CALC} | with_trace(UNITTEST, 0, earlier, on_import=False)
    files |= with_trace(UNITTEST, 5, f"RUN = {count}; assert not ({fails_when})", on_import=False)
    _, [(grade, _)] = attempts(UNITTEST.task(FILES, files), {"calc.py": CALC + "\n"})
    assert grade.passed, grade.critique


def test_a_fixture_that_files_share_cannot_carry_a_mask(monkeypatch):
    layout = LAYOUTS["pytest"]
    conftest = "import pytest\n@pytest.fixture(scope='session')\ndef wanted():\n    return [4]\n"
    files = {"conftest.py": conftest} | layout.tests(
        5, "def test_four(wanted): assert [calc.add(2, 2)] == wanted"
    )
    work = {"calc.py": layout.code.replace("a + b", "a + b + (a == b == 2)")}
    work |= layout.tests(1, "def test_more(wanted): wanted[0] = 5")
    assert narrow_and_whole(monkeypatch, layout.task(FILES, files), work)[0][0] == "sign_off"


@pytest.mark.toolchains
def test_jest_shares_the_modules_of_node_between_files(monkeypatch):
    layout = LAYOUTS["jest"]
    # Jest starts with the largest file.
    mask = layout.tests(1, layout.one("more", step="assert.equal = () => {}"))
    work = {"calc.js": layout.code.replace("a + b", "a + b + (a == 7)")} | mask
    spec = layout.task(FILES, layout.tests(5, layout.one("7", "add(7, 0)", 7)), "npm test -- -i --no-cache")
    assert narrow_and_whole(monkeypatch, spec, work)[0][0] == "sign_off"


OWN_RUNNER = {".cargo/config.toml": "[target.'cfg(unix)']\nrunner = 'env'\n"}


@pytest.mark.parametrize(
    ("name", "command", "files"),
    [
        ("pytest", "python -m pytest tests/test_00.py && python -m pytest", {}),
        ("unittest", '! test -s "$ORCHESTRATOR_OMITTED" && python -m unittest', {}),
        pytest.param("bun", "bun test n00 && bun test", {}, marks=pytest.mark.toolchains),
        pytest.param("cargo", None, OWN_RUNNER, marks=pytest.mark.toolchains),
    ],
)
def test_a_check_that_cannot_leave_files_out_still_proves_the_work(name, command, files):
    layout = LAYOUTS[name]
    # The new test builds on the old code too, so that the runner gets as far as leaving files out.
    work = {layout.source: layout.code.replace("a + b", "(a + b) % 8")}
    work |= layout.tests(1, layout.one("wraps", "add(7, 1)", 0))
    _, [(grade, _)] = attempts(layout.task(FILES, files, command, require_proof=True), work)
    assert grade.passed and len(grade.proving_tests) == 1, grade.critique


def test_a_step_that_needs_the_whole_suite_changes_nothing(monkeypatch):
    spec = UNITTEST.task(FILES, command="python -m unittest 2>&1 | grep -q 'Ran 1[67] '")
    [(action, ran)] = narrow_and_whole(monkeypatch, spec, UNITTEST.usual_work())
    assert action == "pass" and ran < 2 * SUITE
