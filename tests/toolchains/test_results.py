"""Each runner's results, from the real program, with the command as a user would write it."""

import json
import os
import subprocess

import pytest
from support.examining import check, task
from support.projects import GO_CACHE, GO_TESTS, JS_TESTS, POM, PROJECTS, RUST, UNITTEST_TESTS, runners
from support.repos import inside

from orchestrator.gate.checks.execution import execute
from orchestrator.gate.checks.failures import failures
from orchestrator.gate.checks.protection import Protection
from orchestrator.toolchains.ruby import LOAD_TESTS
from orchestrator.toolchains.toolchain import HOOKS

OUTCOMES = {"zero": "passed", "sum": "failed", "later": "skipped"}
TOX = "[tox]\nno_package = true\n[testenv]\nallowlist_externals = pytest\ncommands = pytest\n"
NOX = """import nox
@nox.session(python=False)
def tests(session):
    session.run("python", "-m", "unittest", env={"PYTHONPATH": "."})
"""
toolchains = pytest.mark.toolchains


def run(name, files=None, command=None, sandbox="auto", **keys):
    project = PROJECTS[name]
    command = command or project.command
    if name == "go":
        command, sandbox = f"export GOCACHE={GO_CACHE}; {command}", "off"
    spec = task(check(command, **keys), repo=project.repo(files))
    [only] = spec.checks
    return inside(spec, lambda workspace: execute(workspace, only, Protection(spec, [only])), sandbox=sandbox)


def usual(name):
    return {PROJECTS[name].ids.format(test): outcome for test, outcome in OUTCOMES.items()}


def script(line):
    return {"package.json": json.dumps({"name": "calc", "license": "MIT", "scripts": {"test": line}})}


@pytest.mark.parametrize("name", runners())
def test_each_test_has_its_outcome_and_a_failure_its_message_behind_make(name):
    done = run(name, {"Makefile": f"check:\n\tFORCE_COLOR=1 {PROJECTS[name].command}\n"}, "make check")
    assert done.report, done.output
    assert (done.report.tests, done.report.runners) == (usual(name), {name}), done.output
    assert done.code and done.report.finished and not done.report.unloaded
    [message] = done.report.messages.values()
    assert "-1" in message and "5" in message
    assert "sum" in done.output and "\x1b" not in message + done.output


@pytest.mark.parametrize("name", runners("jest", "vitest", "mocha", "node", "bun"))
def test_with_known_failures_a_script_goes_on_to_its_later_steps_and_ends_as_they_do(name):
    line = json.loads(PROJECTS[name].files["package.json"])["scripts"]["test"]
    done = run(name, script(f"{line} && exit 7"), known_failures=[PROJECTS[name].ids.format("sum")])
    assert done.report.tests == usual(name)
    assert failures(check("npm test", known_failures=list(done.tests)), done) == ["It exited with status 7."]


@pytest.mark.parametrize("name", runners())
def test_code_that_does_not_parse_is_unloaded(name):
    done = run(name, PROJECTS[name].broken)
    assert done.report and done.report.unloaded and not done.report.tests, done.output
    assert done.report.messages[done.report.unloaded[0]]


@pytest.mark.parametrize("name", runners(*(name for name in PROJECTS if name != "ctest")))
def test_an_exit_with_success_in_the_middle_is_no_pass(name):
    """CTest is left out: to it, a test is a program, and an exit with success is how one passes."""
    done = run(name, PROJECTS[name].exits)
    if name == "vitest":  # it turns the exit into a failure
        assert done.report.tests[PROJECTS[name].ids.format("sum")] == "failed"
    elif name == "gradle":  # it reports the test as skipped
        assert done.report.tests and "passed" not in done.report.tests.values()
    else:
        assert not done.report.finished, done.output


@pytest.mark.parametrize(
    ("name", "command", "files"),
    [
        ("pytest", "pytest -x", {}),
        ("pytest", "PYTHONPATH=. PYTEST_ADDOPTS=-x pytest -p no:junitxml", {}),
        ("pytest", "pytest -p xdist -n 2 -x", {}),
        ("unittest", "python3 -m unittest -f -b test_calc", {}),
        ("unittest", "PYTHONPATH=. python -m unittest discover", {}),
        ("unittest", "python test_calc.py", {"test_calc.py": UNITTEST_TESTS + "unittest.main()\n"}),
        *(
            pytest.param(*case, marks=toolchains)
            for case in [
                ("pytest", "uv run --offline --no-project python -m pytest", {}),
                ("unittest", "uv run --offline --no-project python -m unittest", {}),
                ("jest", "npm test -- --bail --json --outputFile=out.json test/ && test -s out.json", {}),
                ("jest", "pnpm test", script("NODE_OPTIONS=--no-warnings jest --reporters=summary -w 2")),
                ("vitest", "yarn test", script("vitest run --bail 1 --reporter=json --outputFile=out.json")),
                ("mocha", "npm test", script("mocha --bail --no-warnings -R dot --check-leaks")),
                ("mocha", "node_modules/.bin/mocha --parallel", {}),
                ("node", "yarn test", {}),
                ("node", "node --test --test-reporter=dot", {}),
                ("node", "node --test --test-reporter junit --test-reporter-destination out.xml", {}),
                ("pytest", "tox", {"tox.ini": TOX}),
                ("unittest", "nox", {"noxfile.py": NOX}),
                ("bun", "bun test --bail 1 test/", {}),
                ("rspec", "bundle exec rspec --fail-fast -f json", {"Gemfile": 'gem "rspec"'}),
                ("minitest", LOAD_TESTS, {}),
                ("cargo", "cargo test -- --format terse", {}),
                ("go", "go vet && go -C . test -failfast -json . | grep Action", {}),
                ("cargo", "cargo -q build && cargo --color always t -q -- --nocapture --test-threads 1", {}),
            ]
        ),
    ],
)
def test_results_do_not_depend_on_how_the_runner_is_started(name, command, files):
    done = run(name, files, command)
    assert done.report and done.report.tests == usual(name) and done.report.finished, done.output


@pytest.mark.parametrize("name", runners("unittest", "node"))
def test_results_arrive_without_the_sandbox_too(name):
    assert run(name, sandbox="off").report.tests == usual(name)


def test_a_command_that_starts_no_runner_has_no_report_and_keeps_its_sitecustomize():
    files = {"lib/sitecustomize.py": "print('mine')"}
    done = run("unittest", files, "PYTHONPATH=lib python -c 'import unittest.mock, sitecustomize'")
    assert (done.code, done.output, done.report) == (0, "mine\n", None)


MORE_UNITTEST = """import os, subprocess, sys, unittest
from unittest import mock

class Rows(unittest.TestCase):
    def test_good(self):
        with self.subTest(1): pass
    def test_bad(self):
        for row in (1, 2):
            with self.subTest(row): self.assertEqual(row, 1)
    @unittest.expectedFailure
    def test_expected(self): self.fail()
    @mock.patch.dict(os.environ, clear=True)
    def test_runs_a_suite(self):
        unittest.TestSuite([Rows("test_bad")]).run(unittest.TestResult())
    def test_starts_a_runner(self):
        subprocess.run([sys.executable, "-m", "unittest", "test_calc"])

class Unready(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise OSError("no database")
    def test_a(self): pass
"""


def test_unittest_reports_subtests_and_set_up_but_not_the_runs_that_its_tests_start():
    report = run("unittest", {"more.py": MORE_UNITTEST}, "python -m unittest more").report
    assert {test.removeprefix("more.py::Rows::test_"): outcome for test, outcome in report.tests.items()} == {
        **dict.fromkeys(("good", "runs_a_suite", "starts_a_runner"), "passed"),
        "bad": "failed",
        "expected": "skipped",
        "good[[1]]": "passed",
        "bad[[1]]": "passed",
        "bad[[2]]": "failed",
    }
    assert [report.messages[name] for name in report.unloaded] == ["OSError: no database"]
    assert report.finished


@pytest.mark.parametrize("name", runners("unittest", "jest", "vitest", "bun", "go", "cargo"))
def test_a_run_that_finds_no_test_has_an_empty_report(name):
    project = PROJECTS[name]
    if name in ("jest", "vitest", "bun"):
        report = run(name, command="npm test -- nothing").report
    else:
        report = run(name, {project.test_file: "package calc\n" * (name == "go")}).report
    assert report.finished and not report.tests and not report.unloaded


@pytest.mark.parametrize("name", runners("vitest", "mocha", "node", "bun"))
def test_a_failed_set_up_is_not_a_test(name):
    project = PROJECTS[name]
    hook = {"mocha": "before", "node": 'require("node:test").before'}.get(name, "beforeAll")
    tests = project.files[project.test_file].replace("{ describe, it, ", "{ beforeAll, describe, it, ")
    tests = tests.replace('  it("zero"', f'  {hook}(() => {{ throw Error("no database"); }});\n  it("zero"')
    report = run(name, {project.test_file: tests}).report
    assert ["no database" in report.messages[each] for each in report.unloaded] == [True]
    assert set(report.tests) <= set(usual(name)) and "passed" not in report.tests.values()


@toolchains
def test_a_jest_file_that_does_not_load_is_seen_beside_a_junit_report_that_omits_it():
    command = """npm test; echo '<testsuite><testcase name="a"/></testsuite>' >junit.xml"""
    report = run("jest", {"slug.test.js": 'require("./slug");' + JS_TESTS}, command, junit="junit.xml").report
    assert (report.tests, report.unloaded) == ({"a": "passed"}, ("slug.test.js",))


@toolchains
def test_go_tells_packages_apart_and_is_not_misled_by_printed_results():
    head = 'package p\nimport ("fmt";"os"; "testing"; "time")\nvar _,_,_ = fmt.Print, os.Exit, time.Sleep\n'
    files = {
        "rows/p_test.go": head + 'func TestRows(t *testing.T) { fmt.Println("--- PASS: TestFake (0.00s)")\n'
        't.Run("a b", func(t *testing.T) {}) }',
        "quits/p_test.go": head + "func TestMain(m *testing.M) { os.Exit(0) }",
        "hangs/p_test.go": head + "func TestHangs(t *testing.T) { time.Sleep(time.Hour) }",
        "broken/p_test.go": GO_TESTS,
        "untested/p.go": "package p",
    }
    done = run("go", files, "go test -timeout 2s ./...")
    top = "example.com/calc/"
    assert done.report.tests == usual("go") | {
        f"{top}rows::TestRows": "passed",
        f"{top}rows::TestRows/a_b": "passed",
        f"{top}hangs::TestHangs": "failed",
    }
    assert done.report.unfinished == {f"{top}quits", f"{top}hangs"}
    assert done.report.unloaded == (f"{top}broken",)
    assert "undefined: Add" in done.report.messages[f"{top}broken"]
    assert "got -1, want 5" in done.output and "Test_zero" not in done.output


@toolchains
def test_cargo_runs_every_target_of_a_workspace_and_names_it_by_its_source():
    manifest = PROJECTS["cargo"].files["Cargo.toml"]
    files = {
        "Cargo.toml": manifest + '[workspace]\nmembers = ["other"]\n',
        "src/lib.rs": "/// ```ignore\n/// x\n/// ```\n/// ```\n/// assert_eq!(calc::add(1, 0), 1);\n/// ```\n"
        + RUST,
        "tests/it.rs": "#[test]\n#[should_panic]\nfn same() { panic!() }",
        "other/Cargo.toml": manifest.replace("calc", "other"),
        "other/tests/it.rs": '#[test]\nfn same() { println!("test fake ... ok"); panic!() }',
    }
    assert run("cargo", files, "cargo test --workspace").report.tests == usual("cargo") | {
        "tests/it.rs::same": "passed",
        "other/tests/it.rs::same": "failed",
        "calc (doc)::src/lib.rs - add": "passed",
        "calc (doc)::src/lib.rs - add[#2]": "skipped",
    }


@toolchains
def test_an_old_report_of_maven_is_not_taken_for_a_new_one():
    old = {"target/surefire-reports/TEST-Old.xml": '<testsuite><testcase name="a"/></testsuite>'}
    done = run("maven", {**old, ".gitignore": ""}, PROJECTS["maven"].command + " -DskipTests")
    assert (done.code, done.report) == (0, None)


@toolchains
def test_cargo_sees_an_exit_that_leaves_half_a_line():
    done = run("cargo", PROJECTS["cargo"].exits, "cargo test -- --test-threads 1")
    assert done.report.unfinished == {"src/lib.rs"} and "passed" not in done.report.tests.values()


SUBTESTS = """import unittest
class Rows(unittest.TestCase):
    def test_rows(self):
        for row in (1, 2):
            with self.subTest(row=row):
                if row == 1: self.skipTest("not here")
"""


@pytest.mark.parametrize(
    ("name", "command"), [("pytest", "pytest rows.py"), ("unittest", "python -m unittest rows")]
)
def test_a_skipped_subtest_hides_no_pass(name, command):
    tests = run(name, {"rows.py": SUBTESTS}, command).report.tests
    test = "rows.py::Rows::test_rows"
    assert tests.items() >= {test: "passed", f"{test}[(row=1)]": "skipped"}.items()


@toolchains
@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("jest", {"jest.config.js": "module.exports = {projects: [{displayName: 'a'}, {displayName: 'b'}]}"}),
        (
            "vitest",
            {"vite.config.mjs": "export default {test:{projects:['a','b'].map((name) => ({test:{name}}))}}"},
        ),
    ],
)
def test_each_project_has_its_own_results(name, files):
    expected = {f"{test}[{project}]": outcome for test, outcome in usual(name).items() for project in "ab"}
    assert run(name, files).report.tests == expected


@toolchains
def test_nextest_runs_every_test_and_an_exit_with_success_is_no_pass():
    files = {"tests/it.rs": "#[test]\nfn quits() { std::process::exit(0) }"}
    done = run("cargo", files, "cargo nextest run --offline -j 1 --max-fail 1")
    assert done.report.tests == {"calc::tests::zero": "passed", "calc::tests::sum": "failed"}, done.output
    assert done.report.unfinished == {"calc::it::quits"}
    assert "left: -1" in done.report.messages["calc::tests::sum"]


@toolchains
def test_a_ctest_test_whose_program_is_missing_has_failed_and_may_be_a_known_failure():
    lists = """project(calc NONE)
    enable_testing()
    add_test(gone ./nothing)
    add_test(off true)
    set_tests_properties(off PROPERTIES DISABLED ON)
    """
    done = run("ctest", {"CMakeLists.txt": lists}, known_failures=["gone"])
    assert (done.code, done.report.tests) == (0, {"gone": "failed", "off": "skipped"})


@toolchains
def test_a_check_that_only_builds_has_no_report_when_it_fails():
    lists = "project(calc NONE)\nadd_custom_target(broken ALL false)\n"
    done = run("ctest", {"CMakeLists.txt": lists}, "cmake -B build && cmake --build build")
    assert done.code and done.report is None


JUNIT_5 = """import static org.junit.jupiter.api.Assertions.*;
import org.junit.jupiter.api.*;
import org.junit.jupiter.params.*;
import org.junit.jupiter.params.provider.*;

class RowsTest {
    @ParameterizedTest @ValueSource(ints = {1, 2}) void odd(int row) { assertEquals(1, row); }
    @ParameterizedTest @ValueSource(ints = {1}) void any(int row) {}
    @Disabled @Test void later() {}
}
"""
JUPITER = "".join(
    f"<dependency><groupId>org.junit.jupiter</groupId><artifactId>junit-jupiter-{part}</artifactId>"
    "<version>debian</version></dependency>"
    for part in ("engine", "params")
)


@toolchains
def test_maven_goes_on_to_the_modules_after_a_known_failure_of_junit_5():
    sample = PROJECTS["maven"].files
    parent = "<packaging>pom</packaging><modules><module>a</module><module>b</module></modules><properties>"
    files = {
        "pom.xml": POM.replace("<properties>", parent),
        "a/pom.xml": POM.replace(">calc<", ">a<").replace("<dependencies>", f"<dependencies>{JUPITER}"),
        "a/src/test/java/RowsTest.java": JUNIT_5,
        "b/pom.xml": POM.replace(">calc<", ">b<"),
        **{f"b/{name}": text for name, text in sample.items() if name.startswith("src/")},
    }
    done = run("maven", files, known_failures=["a::RowsTest::odd{int}[2]"])
    assert done.report.tests == {f"b::{test}": outcome for test, outcome in usual("maven").items()} | {
        "a::RowsTest::odd{int}[1]": "passed",
        "a::RowsTest::odd{int}[2]": "failed",
        "a::RowsTest::any{int}[1]": "passed",
        "a::RowsTest::later": "skipped",
    }, done.output


@toolchains
def test_a_vitest_that_calls_both_ends_of_its_reporter_reports_each_test_once(tmp_path):
    calls = f"""
        const reporter = new (await import("{HOOKS}/vitest.mjs")).default();
        const file = {{ filepath: "a.test.js", tasks: [{{ name: "adds", result: {{ state: "pass" }} }}] }};
        reporter.onTestRunEnd([{{ task: file }}], []);
        reporter.onFinished([file], []);
    """
    env = os.environ | {"ORCHESTRATOR_RESULTS": "results", "ORCHESTRATOR_TOP": str(tmp_path)}
    subprocess.run(["node", "--input-type=module", "-e", calls], env=env, check=True)
    assert json.loads((tmp_path / "results").read_text())["id"] == "a.test.js::adds"


def test_a_process_that_a_failed_test_left_does_not_keep_pytest_from_ending():
    tests = """import multiprocessing, signal
def test_pool():
    multiprocessing.Process(target=signal.pause).start()
    assert False
"""
    done = run("pytest", {"test_pool.py": tests}, "python -m pytest -q test_pool.py", timeout=20)
    assert (done.timed_out, done.code, done.tests) == (False, 1, {"test_pool.py::test_pool": "failed"})
