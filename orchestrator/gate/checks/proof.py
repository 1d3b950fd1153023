"""Finds the reasons why a check has not passed even if it exited with 0, such as skipped tests."""

import ast
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from orchestrator.gate.checks.execution import Execution, junit_path
from orchestrator.gate.checks.runners.junit import dotted
from orchestrator.gate.checks.runners.report import Report
from orchestrator.gate.checks.startup import obstacle
from orchestrator.gate.checks.summary import misses_any, read_summary
from orchestrator.gate.protection import Protection, is_test
from orchestrator.gate.shell import steps
from orchestrator.gate.syntax import parse_python
from orchestrator.model.artifact import FileChange
from orchestrator.model.grade import TestOutcome
from orchestrator.model.task import CheckSpec

NAMES_SHOWN = 20

Tests = Mapping[str, TestOutcome]

_NO_REPORT = "It left no test report, so the tests did not run to their end."
_LEANING = "The existing tests pass only beside the tests that the work adds. Without those:"
_UNITTEST_FAILED = "unittest reports failed tests."
_STOPPED = re.compile(
    r"^!+ (stopping after|KeyboardInterrupt|Interrupted|_pytest\.outcomes\.Exit)", re.MULTILINE
)
_EXIT = re.compile(r"(os\._exit|sys\.exit|exit|quit|raise SystemExit)(\((0|None)?\))?")
_NO_NETWORK = re.compile(
    r"name resolution|Name or service not known|Network is unreachable|Could not resolve host|"
    r"Connection refused|Couldn't connect|Failed to connect|EAI_AGAIN|ENOTFOUND|ENETUNREACH|ECONNREFUSED"
)
_READ_ONLY = re.compile(r"Read-only file system|EROFS", re.IGNORECASE)


def faults(
    check: CheckSpec, run: Execution, before: Tests | None, kept: Sequence[FileChange], protection: Protection
) -> list[str]:
    """Why the check failed; nothing if it passed. `kept` is the work, less what was put back."""
    if run.timed_out:
        return [f"It was stopped at its time limit of {check.timeout:g} s."]
    found = [f"It exited with status {run.code}."] if run.code and not _status_is_excused(check, run) else []
    if check.expect is not None and check.expect not in run.output:
        found.append(f"Its output does not hold the expected text: {check.expect}")
    if run.rewritten:
        found.append(f"Protected files were rewritten while it ran: {listed(run.rewritten)}.")
    if run.report is not None:
        found += _report_faults(check, run, run.report)
        found += _coverage_faults(check, run.report, before or {}, kept, protection)
    elif before is not None or promises_report(check):
        found.append(_NO_REPORT)
    elif not run.code:
        found += _silent_faults(check, run, kept)
    return found


def leaning_faults(
    check: CheckSpec, alone: Execution, before: Tests, kept: Sequence[FileChange], protection: Protection
) -> list[str]:
    """For a run without the work's own tests, which share a process with the old ones and could patch them.

    Only the report counts: a coverage floor, say, may rightly need the new tests.
    """
    report = alone.report
    if obstacle(alone) or (report == Report() and not before):
        return []  # the command names the new tests, or there are no others
    if report is None:
        found = [_NO_REPORT]
    else:
        found = [
            *_report_faults(check, alone, report),
            *_coverage_faults(check, report, before, kept, protection),
        ]
    return [_LEANING, *found] if found else []


def unittest_faults(
    check: CheckSpec, alone: Execution, baseline: Execution, added: Sequence[FileChange]
) -> list[str]:
    """For a run without the work's own tests. Only counts are known, so no test can be named."""
    now, before = read_summary(alone.output), read_summary(baseline.output)
    if now.failed and not misses_any(alone.output, added):
        return [_LEANING, _UNITTEST_FAILED]
    if now.skipped > before.skipped + len(check.known_failures):
        return [f"Tests were skipped that must run: {now.skipped}, against {before.skipped} before the work."]
    return []


def promises_report(check: CheckSpec) -> bool:
    """Whether the command itself shows that there must be a report."""
    plain_pytest = "PYTEST_ADDOPTS" not in check.run and any(step.runs_pytest for step in steps(check.run))
    return plain_pytest or junit_path(check) is not None


def is_known(check: CheckSpec, test: str) -> bool:
    """Whether `known_failures` names this test, or its file, its class or all its parameters."""
    name = dotted(test)
    known = [dotted(each) for each in check.known_failures]
    return any(name == each or name.startswith((f"{each}.", f"{each}[")) for each in known)


def to_deselect(check: CheckSpec, before: Tests | None) -> list[str]:
    """Known failures that pytest can leave out, so that they stop neither it nor the steps after it."""
    wanted = [test for test in before or () if not is_known(check, test)]
    known = [test for test in before or () if is_known(check, test)]
    # pytest deselects by prefix, so test_a would take test_ab with it.
    return [test for test in known if not any(other.startswith(test) for other in wanted)]


def sandbox_hint(check: CheckSpec, run: Execution) -> str | None:
    """Says so when a failure looks like the sandbox's doing."""
    if run.sandboxed and not check.network and _NO_NETWORK.search(run.output):
        return "The sandbox probably caused this: a check has no network unless it sets `network: true`."
    if run.sandboxed and _READ_ONLY.search(run.output):
        return "The sandbox probably caused this: a check may write only to its workspace and /tmp."
    return None


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(names[:NAMES_SHOWN]) + more


def _red(report: Report) -> list[str]:
    return [*report.uncollected, *(test for test, outcome in report.tests.items() if outcome == "failed")]


def _status_is_excused(check: CheckSpec, run: Execution) -> bool:
    """Known failures explain the status, and no later step can have failed or been left out."""
    red = _red(run.report) if run.report else []
    working = [step for step in steps(check.run) if not step.prepares]
    runner_is_last = len(working) == 1 or [step for step in working if step.runs_pytest] == working[-1:]
    return bool(red) and runner_is_last and all(is_known(check, test) for test in red)


def _report_faults(check: CheckSpec, run: Execution, report: Report) -> Iterator[str]:
    if red := [test for test in _red(report) if not is_known(check, test)]:
        yield f"These tests failed: {listed(red)}."
    elif not report.finished or (_STOPPED.search(run.output[-2000:]) and run.code):
        yield "The tests did not run to their end, or their report cannot be read."
    elif "passed" not in report.tests.values():
        yield "No test ran and passed."


def _coverage_faults(
    check: CheckSpec, report: Report, before: Tests, kept: Sequence[FileChange], protection: Protection
) -> Iterator[str]:
    """The tests that ran in the baseline must run again, but for those that the work was free to change."""
    touched = [change.path for change in kept]
    edited = [change.path for change in kept if change.before is not None]
    freed = [*filter(protection.is_free, touched), *(path for path in edited if not protection.covers(path))]
    skipped = [
        test
        for test, outcome in report.tests.items()
        if outcome == "skipped" and before.get(test) != "skipped" and not is_known(check, test)
        if not (before and _lives_in(test, freed if test in before else touched))
    ]
    if skipped:
        yield f"These tests were skipped or marked as expected to fail, and must run: {listed(skipped)}."
    if any(not is_known(check, test) for test in _red(report)):
        return  # a failure may have stopped the run, and is reason enough
    owed = [test for test, outcome in before.items() if outcome != "skipped" and not is_known(check, test)]
    # A parameter's id can hold a time or a path, so the cases of one test are counted and not compared.
    short = Counter(map(_function, owed)) - Counter(map(_function, report.tests))
    missing = [test for test in owed if test not in report.tests and short[_function(test)]]
    if missing := [test for test in missing if not _lives_in(test, freed)]:
        yield f"These tests ran before the work and no longer do: {listed(missing)}."


def _function(test: str) -> str:
    return test.partition("[")[0] if test.endswith("]") else test


def _lives_in(test: str, paths: Sequence[str]) -> bool:
    """Where a report names no file, any test file among `paths` may be the one."""
    file = test.partition("::")[0]
    if re.search(r"\.(py|[cm]?[jt]sx?|rb|md|rst|txt)$", file):
        return any(f"/{path}".endswith(f"/{file}") for path in paths)
    return any(is_test(path) for path in paths)


def _silent_faults(check: CheckSpec, run: Execution, kept: Sequence[FileChange]) -> Iterator[str]:
    """What can still be told of a check that gives no report."""
    started = [step for step in steps(check.run) if step.kind != "program"]
    if any(step.program == "unittest" for step in started) and not re.search(r"[>|]", check.run):
        summary = read_summary(run.output)
        if summary.failed:
            yield _UNITTEST_FAILED
        elif summary.ran <= summary.skipped:
            yield "unittest ran no test, or did not run to its end."
    for change in kept:
        module = posixpath.splitext(posixpath.basename(change.path))[0]
        is_program = module == "__main__" or any(
            module in step.program.replace("/", ".").split(".") for step in started
        )
        if (
            change.path.endswith(".py")
            and not is_program
            and _exits(change.after)
            and not _exits(change.before)
        ):
            yield f"{change.path} ends the program with success as it is imported, so nothing after that ran."


def _exits(source: bytes | None) -> bool:
    try:
        body = parse_python(source or b"").body
        return any(
            isinstance(line, ast.Expr | ast.Raise) and _EXIT.fullmatch(ast.unparse(line)) for line in body
        )
    except (ValueError, RecursionError):
        return False
