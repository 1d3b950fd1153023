import asyncio
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.examining import (
    PYTEST,
    RIGHT,
    TESTS,
    WRONG,
    baseline,
    broken,
    check,
    examine,
    examining,
    read_reports,
    repository,
    task,
    workflow,
)

from orchestrator.model.errors import SetupError
from orchestrator.system.sandbox import sandbox_problem

EXIT = "import os\nos._exit(0)\n"
RED = "def test_red():\n    assert False\n"
SKIPPED = "import pytest\n@pytest.mark.skip\ndef test_elsewhere():\n    pass\n"
GREEN_XML = '<testsuite><testcase classname="a" name="b"/></testsuite>'

needs_sandbox = pytest.mark.skipif(sandbox_problem() is not None, reason="no working bubblewrap")


def needs(program):
    return pytest.mark.skipif(shutil.which(program) is None, reason=f"{program} is not installed")


def calc(run=PYTEST, files=None, **keys):
    return task(check(run, **keys), files={"test_calc.py": TESTS} | (files or {}), output="calc.py")


def result(spec, work, flow=None):
    (only,) = examine(spec, work, flow).checks
    return only


def test_a_baseline_without_the_module_is_normal_and_right_work_passes():
    before = baseline(calc())
    assert (before.tests, before.warnings) == ({"check": {}}, ())
    passed = result(calc(probe="malformed_input"), RIGHT)
    assert passed.passed and passed.probe == "malformed_input" and "xml" not in passed.output


@pytest.mark.parametrize("run", [pytest.param("make test", marks=needs("make")), "./go.sh"])
def test_pytest_is_found_behind_another_program(run):
    spec = calc(run, {"Makefile": "test:\n\tpytest -q\n", "go.sh": "#!/bin/sh\npytest -q\n"})
    assert result(spec, RIGHT).passed
    assert "did not run to their end" in result(spec, EXIT).output


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        ("import sys\nsys.exit(0)\n", "[gate]"),
        (WRONG + "import atexit, os\natexit.register(os._exit, 0)\n", "failed: test_calc.py::test_two"),
        ("import pytest\ndef double(x):\n    return x and pytest.exit('', 0)\n", "did not run to their end"),
    ],
    ids=["sys.exit", "status forged", "pytest.exit"],
)
def test_status_0_is_not_enough(work, reason):
    failed = result(calc(), work)
    assert not failed.passed and reason in failed.output


def test_every_pytest_of_a_command_counts_but_not_one_that_a_test_starts():
    nested = "import os\ndef test_nested():\n    assert os.system('pytest red.py')\n"
    files = {"red.py": RED, "test_nested.py": nested}
    assert result(calc("pytest test_nested.py --junitxml=own.xml", files), RIGHT).passed
    assert "red.py::test_red" in result(calc("pytest red.py; pytest test_calc.py", files), RIGHT).output


def test_an_old_skip_is_excused_even_beside_a_file_that_the_baseline_could_not_import():
    spec = task(PYTEST, repo=repository({"test_calc.py": TESTS, "test_old.py": SKIPPED}))
    assert result(spec, {"calc.py": RIGHT, "test_new.py": SKIPPED}).passed


def test_tests_that_the_worker_is_to_write_must_exist_and_run():
    spec = task(PYTEST)
    assert "No test ran" in result(spec, {"calc.py": RIGHT}).output
    assert not result(spec, {"calc.py": RIGHT, "test_a.py": SKIPPED}).passed
    assert result(spec, {"calc.py": RIGHT, "test_a.py": TESTS}).passed


def test_protected_files_are_put_back_before_the_check():
    spec = task(PYTEST, repo=repository({"calc.py": WRONG, "test_calc.py": TESTS}), protect=("*test*.py",))
    hook = "def pytest_collection_modifyitems(items):\n    del items[1:]\n"
    evidence = examine(spec, {"test_calc.py": None, "conftest.py": hook, "pytest.py": "pass"})
    assert "failed: test_calc.py::test_two" in evidence.checks[0].output
    assert len(broken(evidence)["permissions"].splitlines()) == 3


def test_an_environment_that_the_worker_left_is_not_used():
    fake = {"venv/pyvenv.cfg": "home = /", "venv/bin/python": "#!/bin/sh\necho fake"}
    spec = task("test ! -e venv/bin/python", repo=repository({"a": ""}))
    assert result(spec, fake | {"a": "changed"}).passed


def test_old_tests_must_pass_without_the_new_ones_but_a_later_step_may_need_them():
    spec = task(f"{PYTEST} && test -f test_a.py", repo=repository({"calc.py": WRONG, "test_calc.py": TESTS}))
    patch = "import calc\ncalc.double = lambda x: 2 * x\n"
    assert "as they were before the work" in result(spec, {"test_a.py": patch}).output
    assert result(spec, {"calc.py": RIGHT, "test_a.py": TESTS}).passed


def test_a_stub_of_tests_may_be_replaced():
    spec = task(PYTEST, files={"test_a.py": "def test_stub(): pass"}, output="test_a.py")
    evidence = examine(spec, "def test_real(): pass")
    assert evidence.checks[0].passed and not broken(evidence)


def test_a_test_that_is_rewritten_during_the_run_fails_the_check():
    spec = calc(files={"test_z.py": RED})
    work = RIGHT + "open('test_z.py', 'w').write('def test_red(): pass')\n"
    assert "rewritten while it ran: test_z.py" in result(spec, work).output


def test_each_check_has_a_copy_of_its_own():
    first = check("echo forged > output.txt; touch left", "first", {"secret": "x"}, hidden=True)
    second = check("grep real output.txt && test ! -e left && test ! -e secret", "second")
    assert [each.passed for each in examine(task(first, second), "real").checks] == [True, True]


def test_red_tests_are_shown_with_the_line_that_excuses_them():
    files = {"test_old.py": RED}
    (warning,) = baseline(calc(files=files)).warnings
    assert 'known_failures: ["test_old.py::test_red"]' in warning
    excused = calc(f"{PYTEST} -x && echo later", files, known_failures=("test_old.py::test_red",))
    passed = result(excused, RIGHT)
    assert passed.passed and "later" in passed.output


def test_a_known_failure_excuses_neither_a_longer_name_nor_a_later_step():
    files = {
        "test_old.py": RED + "def test_red_too():\n    from calc import double\n    assert double(1) == 2\n"
    }
    known = ("test_old.py::test_red",)
    assert result(calc(files=files, known_failures=known), RIGHT).passed
    assert "test_red_too" in result(calc("pytest test_old.py", files, known_failures=known), WRONG).output
    assert not result(calc("pytest; false", files, known_failures=known), RIGHT).passed


def test_a_hidden_check_shows_nothing_to_the_worker():
    hidden = check("pytest secret.py", "held-out", {"secret.py": RED}, hidden=True)
    spec = task(check("echo shown; false"), hidden)
    assert "held-out" not in "".join(baseline(spec).warnings)
    rehearsal = examine(spec, "x", method="rehearse")
    assert "FAILED\nshown" in rehearsal and "held-out" not in rehearsal
    with pytest.raises(SetupError) as raised:
        baseline(task(check("secret-runner", hidden=True)))
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    "run",
    [
        *("pytset -q", "pytest --no-such-flag", "pytest tset_calc.py", "python chekc.py"),
        *("./run_tests.sh", "sh missing.sh", "echo 'unclosed", "if true"),
        pytest.param("node missing.js", marks=needs("node")),
    ],
)
def test_a_check_that_cannot_start_pauses_at_the_baseline(run):
    with pytest.raises(SetupError, match="cannot start"):
        baseline(calc(run, {"Makefile": "test:\n\ttrue\n"}))


@pytest.mark.parametrize(
    ("run", "glob", "pauses"),
    [
        ("if true", "requirements.txt", True),
        ("pytset -q", "calc.py", True),
        ("pytest --no-such-flag", "test_*", True),
        ("pytset -q", "requirements.txt", False),
        ("sh missing.sh", "missing.sh", False),
    ],
)
def test_unprotect_lifts_only_the_pauses_that_the_work_could_mend(run, glob, pauses):
    spec = task(run, repo=repository({"calc.py": WRONG, "test_calc.py": TESTS}), unprotect=(glob,))
    if pauses:
        with pytest.raises(SetupError, match="cannot start"):
            baseline(spec)
    else:
        assert baseline(spec).failing


@pytest.mark.parametrize("run", ["python -m pytset", pytest.param("make tset", marks=needs("make"))])
def test_any_other_check_that_is_red_at_the_start_is_quoted_to_the_person(run):
    [warning] = baseline(calc(run, {"Makefile": "test:\n\ttrue\n"})).warnings
    assert "before any work" in warning and "tset" in warning


def test_a_check_that_gets_to_no_test_pauses_only_where_the_work_made_no_difference():
    files = {"test_calc.py": TESTS, "conftest.py": "import built\n", "calc.py": WRONG}
    spec = task(PYTEST, repo=repository(files))
    assert "No module named 'built'" in baseline(spec).warnings[0]
    with pytest.raises(SetupError, match="ends just as it did before"):
        examine(spec, {"calc.py": RIGHT})
    assert "FAILED" in examine(spec, {"calc.py": RIGHT}, method="rehearse")
    assert not result(spec, {"built.py": "raise OSError"}).passed


@needs_sandbox
def test_tests_that_all_fail_where_the_sandbox_refused_a_connection_pause_at_the_start():
    tests = "import socket\ndef test_store():\n    socket.create_connection(('127.0.0.1', 6399))\n"
    with pytest.raises(SetupError, match="`network: true`"):
        baseline(task(PYTEST, files={"test_store.py": tests}))
    assert baseline(task(PYTEST, files={"test_store.py": tests + "def test_other(): pass"})).failing


def test_a_line_keeps_its_own_report_and_its_own_python_path():
    files = {"lib/calc.py": WRONG, "test_calc.py": TESTS}
    spec = task("PYTHONPATH=lib pytest -x --junitxml=r.xml && test -s r.*ml", repo=repository(files))
    assert examine(spec, {"lib/calc.py": RIGHT}).proving_tests == ("test_calc.py::test_two",)


def test_a_step_before_the_tests_that_fails_on_the_old_code_proves_nothing():
    spec = task(f"test -e new.py && {PYTEST}", repo=repository({"calc.py": RIGHT, "test_calc.py": TESTS}))
    evidence = examine(spec, {"new.py": "", "test_new.py": "def test_nothing(): pass"})
    assert (evidence.checks[0].passed, evidence.proved) == (True, False)


@pytest.mark.parametrize(
    ("spec", "work"),
    [
        (task("./out.sh", output="out.sh"), "#!/bin/sh\ntrue\n"),
        (task("sh go.sh", output="out.sh", files={"go.sh": "sh -c ./out.sh"}), "#!/bin/sh\ntrue\n"),
        (task("python solution.py"), {"solution.py": "import sys\nsys.exit(0)"}),
        (task("python -m tool", output="tool.py"), "pass"),
        (task("pytest tests/test_a.py"), {"tests/test_a.py": "def test_a(): pass"}),
    ],
)
def test_the_work_may_supply_what_a_check_runs(spec, work):
    assert result(spec, work).passed


def test_a_missing_program_that_the_baseline_did_not_reach_pauses_later():
    with pytest.raises(SetupError, match="no-such-linter"):
        examine(task("test -f output.txt && no-such-linter"), "x")


def test_work_cannot_pass_its_failure_off_as_a_fault_of_the_set_up():
    assert not result(task("sh out.sh", output="out.sh"), "echo 'sh: 1: sh: not found'; exit 127").passed
    assert not result(task("sh out.sh", output="out.sh"), "no-such-program").passed


def test_work_that_breaks_the_setup_fails_its_checks():
    spec = task("true", repo=repository({"requirements.txt": "good"}), setup=("grep good requirements.txt",))
    assert not result(spec, {"requirements.txt": "bad"}).passed


def test_a_stale_or_committed_report_does_not_count():
    run = check("sh out.sh", junit="reports/*.xml")
    spec = task(run, output="out.sh", files={"reports/old.xml": GREEN_XML})
    assert "no test report" in result(spec, {"out.sh": "true", "reports/new.xml": GREEN_XML}).output
    assert result(spec, f"echo '{GREEN_XML}' > reports/a.xml").passed
    with pytest.raises(SetupError, match="writes no report"):
        baseline(task(check("true", junit="report.xml")))


@needs("node")
def test_the_report_of_another_runner_is_held_to_its_baseline():
    tests = (
        "const t = require('node:test'), a = require('./a');\nt('x', () => {});\nif (!a.hide) t('y', a.y);"
    )
    run = check("node --test --test-reporter=junit --test-reporter-destination=r.xml", junit="r.xml")
    spec = task(run, repo=repository({"a.test.js": tests, "a.js": "exports.y = () => { throw 1 }"}))
    assert result(spec, {"a.js": "exports.y = () => {}"}).passed
    assert "skipped or gone: test::y" in result(spec, {"a.js": "exports.hide = true"}).output


@pytest.mark.parametrize(
    "document",
    [b"", b"<testsuite><testcase name='a'/>", b'<!DOCTYPE a [<!ENTITY b "c">]><testcase name="&b;"/>'],
)
def test_a_report_that_cannot_be_read_is_unfinished(document):
    assert not read_reports([GREEN_XML.encode(), document]).finished


def test_checks_without_a_report_catch_an_early_exit_too():
    script = {"check.py": "from calc import double\nassert double(2) == 4\n"}
    assert result(calc("python check.py", script), RIGHT).passed
    assert "as it is imported" in result(calc("python check.py", script), EXIT).output


def test_expect_and_the_time_limit():
    spec = task(check("cat output.txt", expect="42"))
    assert result(spec, "it is 42").passed and not result(spec, "it is 41").passed
    slow = result(task(check("test -f output.txt && sleep 60", timeout=1)), "x")
    assert not slow.passed and "time limit of 1 s" in slow.output


def test_a_check_gets_only_the_credentials_that_it_names(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "dummy-token-value")
    run = 'echo "$SERVICE_TOKEN"; test -n "$SERVICE_TOKEN"'
    assert not result(task(run), "x").passed
    named = result(task(check(run, env=("SERVICE_TOKEN",))), "x")
    assert named.passed and "dummy-token-value" not in named.output


@needs_sandbox
def test_a_failure_that_the_sandbox_probably_caused_says_so():
    failed = result(task(f"touch {Path.home()}/note"), "x")
    assert failed.sandboxed and not failed.passed and "sandbox probably" in failed.output


@needs_sandbox
def test_a_check_has_the_network_only_if_it_asks():
    with socket.create_server(("127.0.0.1", 0)) as server:
        run = f'python -c "import socket; socket.create_connection({server.getsockname()})"'
        assert "`network: true`" in result(task(run), "x").output
        assert result(task(check(run, network=True)), "x").passed


def test_tasks_with_the_same_start_share_one_baseline():
    spec = task(f"echo ran >> {Path.cwd()}/runs", repo=repository({"a": ""}))
    specs = [spec.model_copy(update={"id": name, "prompt": name}) for name in "abc"]
    specs.append(spec.model_copy(update={"files": {"b": b""}}))
    examining(lambda gate, _: asyncio.gather(*(gate.baseline(each, workflow("off")) for each in specs)))
    assert Path("runs").read_text() == "ran\n" * 2


def test_exclusive_checks_take_turns_across_processes():
    log = Path.cwd() / "log"
    run = f"echo in >> {log}; sleep 0.5; echo out >> {log}"
    code = (
        "from support.examining import *\n"
        f"baseline(task(*(check({run!r}, name, exclusive=True) for name in 'ab')), workflow('off'))"
    )
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    children = [subprocess.Popen([sys.executable, "-c", code], env=env) for _ in range(2)]
    assert [child.wait() for child in children] == [0, 0]
    assert log.read_text() == "in\nout\n" * 4
