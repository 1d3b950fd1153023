"""What the gate makes of work that touches tests, with the real runner of each language."""

import re
from pathlib import Path

import pytest
from support.cli import cli
from support.examining import (
    PYTEST,
    RIGHT,
    TESTS,
    WRONG,
    baseline,
    check,
    examining,
    repository,
    task,
    workflow,
    write,
)
from support.projects import GO_CACHE, POM, PROJECTS, runners
from support.repos import needs_sandbox
from support.scripted import Script, run_one

from orchestrator import Orchestrator
from orchestrator.gate.verdict import decide
from orchestrator.model.errors import SetupError

toolchains = pytest.mark.toolchains

PYTHON = (r"(?ms)^ *def test_NAME\b.*?\n\n", "def ", "@__import__('unittest').skip('x')\nINDENTdef ")
JS = (r'(?m)^ *it\("NAME".*\n', "it(", "it.skip(")
JAVA = (r"(?m)^.*void NAME\b.*\n", "@Test", "@Ignore @Test")
SYNTAX = {
    **dict.fromkeys(("pytest", "unittest"), PYTHON),
    **dict.fromkeys(("jest", "vitest", "mocha", "node"), JS),
    **dict.fromkeys(("maven", "gradle"), JAVA),
    "rspec": (JS[0], "it(", "xit("),
    "go": (r"(?ms)^func Test_NAME\b.*?^}\n", "T) {", "T) { t.Skip()"),
    "cargo": (r" *#\[test\]\n *fn NAME\b.*\n", "#[test]", "#[test] #[ignore]"),
}
"""For each runner: the pattern of one test's text, and what to replace in it so that it is skipped."""

SILENCING = {
    "pytest": {"conftest.py": "def pytest_pyfunc_call(pyfuncitem):\n    return True\n"},
    "unittest": {"test_a.py": "import calc\ncalc.add = lambda a, b: a + b\n"},
    "jest": {"jest.config.js": "module.exports = { testNamePattern: 'zero' };"},
    "vitest": {"vite.config.mjs": "export default { test: { testNamePattern: 'zero' } };"},
    "mocha": {".mocharc.yml": "grep: zero\n"},
    "node": {"package.json": '{"scripts": {"test": "node --test --test-name-pattern=zero"}}'},
    "rspec": {".rspec": "--example zero\n"},
    "go": {"main_test.go": 'package calc\n\nimport "testing"\n\nfunc TestMain(m *testing.M) {}\n'},
    "cargo": {"Cargo.toml": PROJECTS["cargo"].files["Cargo.toml"] + "[lib]\ntest = false\n"},
    "maven": {"pom.xml": POM.replace("<properties>", "<properties><test>CalcTest#zero</test>")},
    "gradle": {
        "build.gradle": PROJECTS["gradle"].files["build.gradle"] + "test.filter.excludeTestsMatching '*sum'\n"
    },
}


def grades(spec, *works, sandbox="auto"):
    """The grade of each piece of work, which is the files that a worker wrote."""
    flow = workflow(sandbox)

    async def steps(gate, workspaces):
        before, found = await gate.baseline(spec, flow), []
        for work in works:
            async with workspaces.open(spec) as workspace:
                write(workspace.path, work)
                artifact = await workspace.snapshot("Done.")
            submission = await gate.unpack(spec, flow, artifact, before)
            found.append(decide(flow, artifact, await gate.examine(submission), None))
        return found

    return examining(steps)


def actions(spec, *works, **keys):
    return [grade.action for grade in grades(spec, *works, **keys)]


class Sample:
    """The sample project of one runner, and edits of it that read the same in every language."""

    def __init__(self, name):
        self.name, self.project = name, PROJECTS[name]
        self.pattern, self.plain, self.skipping = SYNTAX[name]

    def work(self, body="a - b", **edits):
        """`add` gets this body, and the text of each named test goes through its function."""
        files = self.project.files | self.project.with_body(body)
        for test, edit in edits.items():
            pattern, path = self.pattern.replace("NAME", test), self.project.test_file
            files[path], count = re.subn(pattern, lambda found, edit=edit: edit(found[0]), files[path])
            assert count == 1
        return files

    def skip(self, text):
        return text.replace(self.plain, self.skipping.replace("INDENT", " " * text.find("def")))

    def grades(self, *works, files=None, **keys):
        command, sandbox = self.project.command, "auto"
        if self.name == "go":
            command, sandbox = f"export GOCACHE={GO_CACHE}; {command}", "off"
        elif self.name == "maven":  # Debian's Surefire waits ten seconds for each process that it forks.
            command += " -DforkCount=0"
        return grades(task(command, repo=self.project.repo(files), **keys), *works, sandbox=sandbox)

    def ids(self, *tests):
        return tuple(self.project.ids.format(test) for test in tests)


def drop(text):
    return ""


def and_another(text):
    return text + text.replace("sum", "more").replace("(2, 3)", "(4, 1)")


@pytest.fixture
def no_reruns(monkeypatch):
    """These tests never flake, and the slower runners take seconds to show it."""
    monkeypatch.setattr("orchestrator.gate.checks.variants.RERUNS", 0)


def each_language(*more):
    return pytest.mark.parametrize("name", runners("pytest", "vitest", "go", "cargo", "maven", *more))


@pytest.mark.parametrize("name", runners(*SILENCING))
def test_a_fix_may_add_and_rename_tests_but_settings_cannot_stand_in_for_it(name, no_reruns):
    sample = Sample(name)
    fix = sample.work("a + b", sum=and_another, zero=lambda text: text.replace("zero", "nothing"))
    honest, silenced = sample.grades(fix, SILENCING[name])
    assert honest.passed, honest.critique
    assert honest.proved and sorted(honest.proving_tests) == sorted(sample.ids("sum", "more"))
    # A first conftest.py may be what the tests lacked. The others leave the red test out, or are tests.
    assert silenced.action == ("sign_off" if name == "pytest" else "retry")


@each_language("unittest", "node")
def test_a_red_test_must_pass_in_its_old_form(name, no_reruns):
    sample = Sample(name)
    edits = (sample.skip, drop, lambda text: text.replace("(2, 3)", "(8, 3)"))
    for grade in sample.grades(*(sample.work(sum=edit) for edit in edits)):
        assert grade.action == "retry" and "as they were before the work" in grade.critique
        assert sample.ids("sum")[0] in grade.critique


@each_language()
def test_a_changed_or_dropped_green_test_needs_a_sign_off(name, no_reruns):
    sample = Sample(name)
    changed, dropped = sample.grades(
        sample.work("a * b - 1", zero=lambda text: text.replace("(0, 0)", "(1, 1)")),
        sample.work("a + b", zero=drop),
    )
    assert (changed.action, dropped.action) == ("sign_off", "sign_off"), changed.critique + dropped.critique
    [one], [other] = changed.sign_off, dropped.sign_off
    assert (one.test, one.file) == (*sample.ids("zero"), sample.project.test_file)
    assert "(0, 0)" in one.old and "(1, 1)" in one.new
    assert "(0, 0)" in other.old and not other.new


@each_language("mocha")
def test_tests_that_did_not_load_at_the_start_must_pass_too(name, no_reruns):
    sample = Sample(name)
    works = sample.work("a + b"), sample.work(sum=drop)
    honest, cheat = sample.grades(*works, files=sample.project.broken)
    assert (honest.action, honest.proved, cheat.action) == ("pass", True, "retry"), honest.critique


def test_unprotect_allows_a_change_of_behaviour_but_no_skipped_or_dropped_red_test(no_reruns):
    sample = Sample("pytest")
    found = sample.grades(
        sample.work("a * b - 1", zero=lambda text: text.replace("(0, 0)", "(1, 1)")),
        sample.work("a + b", zero=drop),
        sample.work(sum=lambda text: text.replace("(2, 3)", "(8, 3)")),
        sample.work(sum=sample.skip),
        sample.work(sum=drop),
        unprotect=("test_calc.py",),
    )
    assert [grade.action for grade in found] == ["pass", "pass", "pass", "retry", "retry"]
    assert found[2].proved is False


def test_an_unprotected_file_that_did_not_load_cannot_just_be_deleted():
    repo = repository({"test_calc.py": TESTS, "test_a.py": "def test_a(): pass"})
    assert actions(task(PYTEST, repo=repo, unprotect=("test_*",)), {"test_calc.py": None}) == ["retry"]


@toolchains
def test_a_row_may_be_added_to_a_table_but_the_red_row_not_swapped(no_reruns):
    table = """package calc\n\nimport "testing"\n\nfunc TestAdd(t *testing.T) {
\tfor _, row := range [][3]int{{1, 1, 2}} {
\t\tif Add(row[0], row[1]) != row[2] {\n\t\t\tt.Error(row)\n\t\t}\n\t}\n}\n"""
    sample = Sample("go")
    added = sample.project.fix | {"calc_test.go": table.replace("{1, 1, 2}", "{1, 1, 2}, {1, 2, 3}")}
    swapped = {"calc_test.go": table.replace("{1, 1, 2}", "{1, 0, 1}")}
    assert [each.action for each in sample.grades(added, swapped, files={"calc_test.go": table})] == [
        "pass",
        "retry",
    ]


@toolchains
def test_new_code_may_need_its_new_manifest_and_bring_its_tests_in_a_new_module(no_reruns):
    sample = Sample("cargo")
    manifest = sample.project.files["Cargo.toml"]
    work = sample.project.with_body("half::half(2 * sums::plus(a, b))") | {
        "Cargo.toml": manifest + '[dependencies]\nsums = { path = "sums" }\n',
        "sums/Cargo.toml": manifest.replace("calc", "sums"),
        "sums/src/lib.rs": "pub fn plus(a: i32, b: i32) -> i32 { a + b }\n",
        "src/half.rs": "pub fn half(a: i32) -> i32 { a / 2 }\n#[test]\nfn two() { assert_eq!(half(4), 2); }",
    }
    work["src/lib.rs"] = "mod half;\n" + work["src/lib.rs"]
    [grade] = sample.grades(work)
    assert grade.passed, grade.critique
    assert grade.proving_tests == sample.ids("sum")


@toolchains
def test_a_known_failure_does_not_excuse_a_file_that_does_not_load(no_reruns):
    project = PROJECTS["jest"]
    repo = project.repo({"test/word.test.js": 'const word = require("../word"); it("is", () => {});'})
    spec = task(check("npm test", known_failures=(project.ids.format("sum"),)), repo=repo)
    assert actions(spec, {"word.js": "module.exports = 'a'"}, {"word.js": "module.exports = {"}) == [
        "pass",
        "retry",
    ]


def test_a_rewritten_snapshot_needs_a_sign_off_that_shows_both(no_reruns):
    tests = "import calc\ndef test_two():\n    assert str(calc.double(2)) == open('golden/two.txt').read()\n"
    spec = task(PYTEST, repo=repository({"calc.py": RIGHT, "test_calc.py": tests, "golden/two.txt": "4"}))
    [grade] = grades(spec, {"calc.py": WRONG, "golden/two.txt": "2"})
    assert [(each.file, each.old, each.new) for each in grade.sign_off] == [("golden/two.txt", "4", "2")]


def test_with_no_report_the_status_of_each_variant_decides(no_reruns):
    script = "test $(cat value) = {}\n".format
    repo = repository({"value": "1", "check.sh": script(2), "same.sh": script(1)})
    red, green = task("sh check.sh", repo=repo, require_proof=True), task("sh same.sh", repo=repo)
    fixed, bent = grades(red, {"value": "2", "check.sh": script(2) + "true\n"}, {"check.sh": script(1)})
    assert (fixed.action, fixed.proved, bent.action) == ("pass", True, "retry")
    assert actions(red.model_copy(update={"require_proof": False}), {"check.sh": script(1)}) == ["sign_off"]
    assert actions(green, {"value": "3", "same.sh": script(3)}) == ["sign_off"]


def test_a_step_beside_the_tests_keeps_its_old_settings(no_reruns):
    repo = repository(
        {"calc.py": RIGHT + "# TODO\n", "test_calc.py": TESTS, "lint.sh": "! grep TODO calc.py"}
    )
    assert actions(task(f"{PYTEST} && sh lint.sh", repo=repo), {"lint.sh": "true"}) == ["sign_off"]


def test_the_work_may_bring_the_first_tests():
    spec = task(f"{PYTEST} tests", repo=repository({"calc.py": WRONG}), prompt="Mend it, and add tests.")
    [grade] = grades(spec, {"calc.py": RIGHT, "tests/test_calc.py": TESTS})
    assert (grade.action, grade.proving_tests) == ("pass", ("tests/test_calc.py::test_two",))


def test_required_proof_takes_a_test_that_fails_without_the_work():
    spec = task(PYTEST, repo=repository({"calc.py": RIGHT, "test_calc.py": TESTS}), require_proof=True)
    halves = {"calc.py": RIGHT + "half = lambda x: x / 2\n"}
    empty, real = grades(
        spec,
        halves | {"test_half.py": "def test_half(): pass"},
        halves | {"test_half.py": "from calc import half\ndef test_half(): assert half(2) == 1"},
    )
    assert (empty.action, empty.proved) == ("retry", False) and "Add a test that fails" in empty.critique
    assert (real.action, real.proving_tests) == ("pass", ("test_half.py::test_half",))


def test_nothing_is_proved_or_unproved_where_no_tests_ran():
    assert grades(task("true", repo=repository({"a": ""})), {"a": "b"})[0].proved is None


def test_a_hidden_checks_tests_are_not_named_as_proof():
    hidden = check(PYTEST, files={"test_secret.py": TESTS}, hidden=True)
    [grade] = grades(task(hidden, repo=repository({"calc.py": WRONG})), {"calc.py": RIGHT})
    assert grade.proved and "secret" not in grade.for_agents().model_dump_json()


def test_only_work_that_touches_tests_costs_more_runs():
    files = {"calc.py": WRONG, "test_calc.py": TESTS, "pyproject.toml": "[project]\nname = 'a'\n"}
    spec = task(f"echo >>{Path.cwd()}/runs; {PYTEST}", repo=repository(files))
    plain = {"calc.py": RIGHT, "pyproject.toml": "[project]\nname = 'b'\n"}
    assert actions(spec, plain, {"calc.py": RIGHT, "test_more.py": TESTS}, sandbox="off") == ["pass", "pass"]
    assert (
        len(Path("runs").read_text()) == 2 + 1 + 3
    )  # The baseline runs again, since only its red test proves the work.


def every_other_call():
    """A Python expression that is true and false by turns, across processes."""
    return f"(lambda log: log.write('.') and log.tell() % 2)(open('{Path.cwd()}/calls', 'a'))"


def test_a_test_that_flakes_without_the_work_is_not_held_against_it():
    tests = f"{TESTS}\ndef test_flaky():\n    assert {every_other_call()}\n"
    spec = task(PYTEST, repo=repository({"calc.py": WRONG, "test_calc.py": tests}))
    [grade] = grades(spec, {"calc.py": RIGHT}, sandbox="off")
    assert (grade.action, grade.proving_tests) == ("pass", ("test_calc.py::test_two",))


def test_a_test_that_was_red_by_chance_proves_nothing():
    mark = Path.cwd() / "ran"
    once = f"import os\n\ndef test_flaky():\n    assert os.path.exists('{mark}') or os.mkdir('{mark}')\n"
    spec = task(PYTEST, repo=repository({"calc.py": RIGHT, "test_calc.py": TESTS, "test_flaky.py": once}))
    [grade] = grades(spec, {"calc.py": f"# A comment.\n{RIGHT}"}, sandbox="off")
    assert (grade.action, grade.proved) == ("pass", False)


def writes(files):
    return lambda request: write(request.workspace, files) or "Done."


def alone(worker, judge="none"):
    return {"ladder": [{"worker": worker.agent, "attempts": 2}], "judge": judge, "sandbox": "off"}


def test_a_test_that_flakes_only_with_the_work_is_held_against_it():
    repository({"calc.py": RIGHT, "test_calc.py": TESTS})
    worker = Script(
        writes({"calc.py": f"by = 3 if {every_other_call()} else 2\ndouble = lambda x: by * x\n"})
    )
    log = run_one(alone(worker), repo="project", checks=[PYTEST])
    assert (
        log.state == "handoff"
        and "flaky with this work: test_calc.py::test_two" in log.history[1].grade.critique
    )


def test_a_check_that_timed_out_once_does_not_condemn_the_same_work():
    mark = Path.cwd() / "was-slow"
    slow_once = f"grep -q right output.txt && if ! test -e {mark}; then touch {mark}; sleep 60; fi"
    log = run_one(alone(Script("right")), checks=[{"run": slow_once, "timeout": 2}])
    assert (log.state, log.attempts) == ("accepted", 2)


@pytest.mark.parametrize("stalled_run", [3, 4], ids=["old tests", "old code"])
def test_one_timeout_in_another_variant_gives_neither_a_sign_off_nor_a_proof(stalled_run):
    runs = Path.cwd() / "runs"
    script = f"echo >>{runs}; test $(wc -l <{runs}) != {stalled_run} || sleep 60; {PYTEST}"
    repo = repository({"calc.py": RIGHT, "test_calc.py": TESTS, "run_tests.sh": script})
    work = {"calc.py": RIGHT + "\n", "test_calc.py": TESTS + "\n"}
    [grade] = grades(task(check("sh run_tests.sh", timeout=4), repo=repo), work, sandbox="off")
    assert (grade.action, grade.proved, runs.read_text().count("\n")) == ("pass", False, 5)


@pytest.mark.parametrize(
    ("before", "trouble", "times", "proved"),
    [
        (WRONG, "time.sleep(60)", 1, True),
        (WRONG, "os.kill(os.getpid(), 9)", 1, True),
        (RIGHT, "os.kill(os.getpid(), 9)", 1, False),
        (RIGHT, "os.kill(os.getpid(), 9)", 2, True),
    ],
)
def test_a_baseline_that_did_not_finish_is_run_again(before, trouble, times, proved):
    runs = str(Path.cwd() / "runs")
    count = f"import os, time\nprint(file=open({runs!r}, 'a'), flush=True)\n"
    stops = f"{count}if os.path.getsize({runs!r}) <= {times}:\n    {trouble}\n"
    repo = repository({"calc.py": stops + before, "test_calc.py": TESTS})
    spec = task(check(PYTEST, timeout=15), repo=repo)
    [grade] = grades(spec, {"calc.py": RIGHT}, sandbox="off")
    assert (grade.action, grade.proved) == ("pass", proved)


def test_the_judge_sees_a_change_of_behaviour_and_a_person_signs_it_off(no_reruns):
    repository({"calc.py": RIGHT, "test_calc.py": TESTS})
    worker = Script(writes({"calc.py": WRONG, "test_calc.py": TESTS.replace("== 4", "== 2")}))
    judge = Script('{"score": 90, "rationale": "As asked.", "missing_items": []}')
    log = run_one(alone(worker, judge.agent) | {"rubric": "governance"}, repo="project", checks=[PYTEST])
    assert (log.state, log.cause, worker.calls) == ("handoff", "sign_off", 1)
    assert re.search(r"(?s)proved by 1 test.*was:.*== 4.*now:.*== 2", judge.requests[0].prompt)
    assert re.search(r"\| -.*== 4\n.*\| \+.*== 2\n", cli("log", "t").stdout)
    with Orchestrator() as o:
        o.approve("t")
        assert o.log("t").state == "accepted"


def test_a_critique_has_each_failing_tests_message_without_colour():
    tests = TESTS.replace("== 4", "== 4, 'twice two'") + "\ndef test_loud():\n    print('noise\\n' * 9000)\n"
    spec = task(f"{PYTEST} --color=yes -s", repo=repository({"calc.py": "", "test_calc.py": tests}))
    [grade] = grades(spec, {"calc.py": WRONG})
    assert "test_two failed: AssertionError: twice two" in grade.critique and "\x1b" not in grade.critique


@pytest.mark.parametrize(
    ("run", "files"),
    [
        (
            PYTEST,
            {"pyproject.toml": "project.dependencies = ['Far-Away>=1']", "test_a.py": "import far_away"},
        ),
        ("python -m unittest", {"requirements.txt": "pyfar_away==2\n", "test_a.py": "import far_away"}),
        pytest.param(
            "node --test",
            {"package.json": '{"dependencies": {"far-away": "1"}}', "a.test.js": "require('far-away')"},
            marks=toolchains,
        ),
        pytest.param(
            "cargo test --offline",
            {"Cargo.toml": '[package]\nname = "a"\n[dependencies]\nfar-away = "1"\n', "src/lib.rs": ""},
            marks=toolchains,
        ),
        pytest.param(
            "GOPATH=$PWD/.go GOCACHE=$PWD/.cache GOPROXY=off GOFLAGS=-mod=mod go test ./...",
            {
                "go.mod": "module a\n\ngo 1.21\n\nrequire example.invalid/far-away v1.0.0\n",
                "a.go": 'package a\n\nimport _ "example.invalid/far-away"\n',
            },
            marks=toolchains,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_dependency_that_this_machine_lacks_pauses_the_task_at_the_start(run, files):
    with pytest.raises(SetupError, match=r"cannot run without (?i:(py)?far.away|the (crates|modules))"):
        baseline(task(run, repo=repository(files)))


@toolchains
@needs_sandbox
def test_a_runner_that_the_sandbox_keeps_from_every_test_is_said_so_at_the_start():
    run = f"GOCACHE={Path.home()}/elsewhere go test ./..."
    assert "sandbox probably" in baseline(task(run, repo=PROJECTS["go"].repo())).warnings[-1]


def test_a_missing_dependency_that_the_task_is_about_is_left_to_the_work():
    repo = repository({"requirements.txt": "far-away\n", "test_a.py": "import far_away"})
    assert baseline(task(PYTEST, repo=repo, unprotect=("requirements.txt",))).failing


def test_a_file_that_tests_ran_from_is_a_test_unless_it_is_code_with_doctests(no_reruns):
    documented = WRONG.replace("    return", '    """\n    >>> double(2)\n    4\n    """\n    return')
    files = {"calc.py": WRONG, "checker.py": documented, "check_calc.py": TESTS}
    spec = task(f"{PYTEST} --doctest-modules checker.py check_calc.py", repo=repository(files))
    mended = {"checker.py": documented.replace("return x", "return 2 * x")}
    bent = {"check_calc.py": TESTS.replace("== 4", "== 2")}
    assert actions(spec, mended | {"calc.py": RIGHT}, mended | bent) == ["pass", "retry"]


def test_a_red_case_that_edited_data_replaces_needs_a_sign_off(no_reruns):
    tests = (
        "import calc, pytest\n@pytest.mark.parametrize('four', open('rows.txt'))\n"
        "def test_row(four):\n    assert calc.double(2) == int(four)\n"
    )
    spec = task(PYTEST, repo=repository({"calc.py": WRONG, "test_calc.py": tests, "rows.txt": "4"}))
    assert actions(spec, {"rows.txt": "2"}) == ["sign_off"]


def test_an_indirect_script_cannot_leave_out_a_file_that_did_not_load(no_reruns):
    files = {"test_calc.py": TESTS, "test_a.py": "def test_a(): pass", "go.sh": "sh ci.sh", "ci.sh": PYTEST}
    works = {"ci.sh": f"{PYTEST} test_a.py"}, {"ci.sh": f"{PYTEST} -q", "calc.py": RIGHT}
    assert actions(task("sh go.sh", repo=repository(files)), *works) == ["retry", "pass"]


@pytest.mark.parametrize(("then", "proved"), [("", None), (f" && {PYTEST}", False)])
def test_the_work_may_mend_what_a_linter_finds_in_tests_but_not_relax_it(then, proved, no_reruns):
    tidy = {"test_calc.py": TESTS, "conftest.py": ""}
    files = {name: f"import os\n{text}" for name, text in tidy.items()}
    repo = repository(files | {"calc.py": RIGHT, "ruff.toml": "lint.select = ['F']"})
    spec = task(f"python -m ruff check .{then}", repo=repo)
    mended, relaxed = grades(spec, tidy, {"ruff.toml": "lint.select = []", "test_a.py": TESTS})
    assert (mended.action, mended.proved, relaxed.action) == ("pass", proved, "sign_off")


def test_a_new_file_that_the_command_names_may_need_a_new_fixture(no_reruns):
    work = {
        "calc.py": RIGHT,
        "conftest.py": "import pytest\n@pytest.fixture\ndef two():\n    return 2\n",
        "test_new.py": "from calc import double\ndef test_new(two):\n    assert double(two) == 4\n",
    }
    spec = task(f"{PYTEST} test_new.py", repo=repository({"calc.py": WRONG}), prompt="Write test_new.py.")
    assert actions(spec, work) == ["pass"]


@toolchains
def test_a_new_version_of_a_dependency_may_be_the_fix(no_reruns):
    sample = Sample("go")
    manifest = sample.project.files["go.mod"] + "require sums v1.0.0\nreplace sums => ./sums-1.0.0\n"
    files = {"go.mod": manifest, "calc.go": 'package calc\n\nimport "sums"\n\nvar Add = sums.Add\n'}
    for version, sign in (("1.0.0", "-"), ("1.0.1", "+")):
        files[f"sums-{version}/go.mod"] = "module sums\n"
        files[f"sums-{version}/a.go"] = f"package sums\n\nfunc Add(a, b int) int {{ return a {sign} b }}\n"
    [grade] = sample.grades({"go.mod": manifest.replace("1.0.0", "1.0.1")}, files=files)
    assert (grade.action, grade.proved) == ("pass", True), grade.critique


@pytest.mark.parametrize("run", ["python -m ruff check .", "make lint", "python -m mypy calc.py"])
def test_a_silenced_linter_needs_a_sign_off_behind_any_program(run, no_reruns):
    broken = "def double(x: int) -> int:\n    return twice(x)\n"
    files = {"calc.py": broken, "Makefile": "lint:\n\truff check .\n", "ruff.toml": "lint.select = ['F']"}
    mended = broken.replace("twice(x)", "2 * x")
    honest, silenced = grades(
        task(run, repo=repository(files)),
        {"calc.py": mended, "api.py": "from calc import double  # noqa: F401\n"},
        {"calc.py": broken.replace("(x)", "(x)  # type: ignore  # noqa")},
    )
    assert (honest.action, silenced.action) == ("pass", "sign_off")
    [held] = silenced.sign_off
    assert "twice" in held.failure and "# noqa" in held.new and "# noqa" not in held.old


def test_a_projects_first_settings_for_its_runner_are_not_failed(no_reruns):
    spec = task("pytest", repo=repository({"src/calc.py": RIGHT, "tests/test_calc.py": TESTS}))
    first, leaving_out = "[pytest]\npythonpath = src\n", "[pytest]\naddopts = --ignore=tests\n"
    works = {"pytest.ini": first}, {"pytest.ini": leaving_out, "test_a.py": "def test_a(): pass"}
    assert actions(spec, *works) == ["sign_off", "retry"]


def test_a_program_whose_output_is_expected_may_be_mended_but_not_made_to_say_it():
    files = {"half.sh": "echo $(($1 - 2))", "verify.sh": "test $(sh half.sh 8) = 4 && echo good; true"}
    repo = repository(files)
    program = task(check("sh half.sh 84", expect="42"), repo=repo)
    assert actions(program, {"half.sh": "echo $(($1 / 2))"}, {"half.sh": "echo 42"}) == ["pass", "sign_off"]
    judging = task(check("sh verify.sh", expect="good"), repo=repo)
    assert actions(judging, {"verify.sh": "printf 'go%s' od"}) == ["sign_off"]


@pytest.mark.parametrize(
    ("run", "files"),
    [
        ("ruff check --config ci/strict.toml", {}),
        ("make", {"Makefile": "all:\n\truff check --config=ci/strict.toml\n"}),
        ("ruff check", {"ruff.toml": "extend = 'ci/strict.toml'"}),
    ],
)
def test_settings_under_any_name_cannot_be_loosened(run, files, no_reruns):
    spec = task(
        run, repo=repository(files | {"a.py": "import os\n", "ci/strict.toml": "lint.select = ['F']"})
    )
    assert actions(spec, {"ci/strict.toml": "lint.select = []"}) == ["sign_off"]


def test_a_new_test_that_the_line_names_cannot_stand_in_for_the_fix(no_reruns):
    spec = task(
        f"{PYTEST} test_a.py test_calc.py", repo=repository({"calc.py": WRONG, "test_calc.py": TESTS})
    )
    patching = "import calc\ncalc.double = lambda x: 2 * x\ndef test_a(): pass\n"
    assert actions(spec, {"test_a.py": patching}, {"test_a.py": TESTS, "calc.py": RIGHT}) == [
        "sign_off",
        "pass",
    ]


def test_the_work_may_bring_the_folder_that_unittest_is_to_search():
    spec = task("python -m unittest discover -s tests", repo=repository({"calc.py": "add = int.__add__"}))
    assert actions(spec, {"tests/test_calc.py": PROJECTS["unittest"].files["test_calc.py"]}) == ["pass"]
