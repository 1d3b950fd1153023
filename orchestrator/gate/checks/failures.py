"""One run of a check, and why it has not passed, even if it exited with 0."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrator.model.artifact import FileChange
from orchestrator.model.task import CheckSpec
from orchestrator.model.text import excerpt, listed
from orchestrator.system.capacity import was_killed
from orchestrator.toolchains import TOOLCHAINS, line
from orchestrator.toolchains.hooks.known import is_among
from orchestrator.toolchains.report import Report, Tests

MESSAGES_SHOWN = 8
MESSAGES_KEPT = 50
MESSAGE_ROOM = 500
BUILDERS = {runner for each in TOOLCHAINS for runner in each.builders}
EXCUSERS = {runner for each in TOOLCHAINS for runner in each.excusers}


@dataclass(frozen=True, slots=True)
class Execution:
    """What happened, before anything is concluded from it."""

    code: int = 0
    output: str = ""
    report: Report | None = None
    timed_out: bool = False
    sandboxed: bool = False
    as_expected: bool = True
    """Whether the output holds the check's `expect`."""
    was_refused: bool = False
    """Whether the sandbox refused it a connection."""
    services: tuple[str, ...] = ()
    """The names of those that it had."""
    rewritten: tuple[str, ...] = ()
    """Protected source files that changed while the check ran."""
    has_test_files: bool = True
    watched: frozenset[str] = frozenset()
    """The changed test files that the runner was asked to watch."""
    has_reached_out: bool = False
    """With `watched`: whether it wrote to the workspace, or another file may import one of them."""

    @property
    def tests(self) -> Tests:
        return self.report.tests if self.report else {}

    @property
    def whole(self) -> bool:
        return bool(self.report and self.report.whole) and not self.timed_out

    @property
    def finished(self) -> bool:
        """False if it ran out of time, or it or its runner was ended from outside."""
        runner_died = self.report and not (self.report.finished or self.report.unloaded)
        return not (self.timed_out or was_killed(self.code) or runner_died)


def failures(check: CheckSpec, run: Execution, before: Tests | None = None) -> list[str]:
    """Why the run failed; nothing if it passed. `before` is the baseline's report, if it gave one."""
    if run.timed_out:
        return [f"It was stopped at its time limit of {check.timeout:g} s."]
    found = [f"It exited with status {run.code}."] if run.code and not _status_is_excused(check, run) else []
    if not run.as_expected:
        found.append(f"Its output does not hold the expected text: {check.expect}")
    if run.rewritten:
        found.append(f"Protected files were rewritten while it ran: {listed(run.rewritten)}.")
    if run.report is None:
        if before is not None or check.junit:
            found.append("It left no test report, so the tests did not run to their end.")
    elif red := red_tests(check, run.report):
        found += [*_naming(run.report, red), *messages(run.report, red, shown=run.output)]
    elif not run.report.finished:
        found.append("The tests did not run to their end, or their report cannot be read.")
    elif "passed" not in run.tests.values() and (before or not run.report.runners <= BUILDERS):
        found.append("No test ran and passed.")
    return found


def _naming(report: Report, red: Sequence[str]) -> Iterator[str]:
    if unloaded := [name for name in red if name in report.unloaded]:
        yield f"These did not load: {listed(unloaded)}."
    if failed := [name for name in red if name not in report.unloaded]:
        yield f"These tests failed: {listed(failed)}."


def outcomes(check: CheckSpec, run: Execution) -> Tests:
    """The result of each test. A check that gives no report counts as one test, under its own name."""
    if run.report:
        return run.report.tests
    return {check.name: "failed" if failures(check, run) else "passed"}


def red_tests(check: CheckSpec, report: Report) -> list[str]:
    """The files that did not load and the tests that failed, but for known failures."""
    return [
        *(name for name in report.unloaded if not is_known(check, name)),
        *failed_tests(check, report.tests),
    ]


def failed_tests(check: CheckSpec, tests: Tests) -> list[str]:
    """Those that failed, but for known failures."""
    return [test for test, outcome in tests.items() if outcome == "failed" and not is_known(check, test)]


def is_known(check: CheckSpec, test: str) -> bool:
    return bool(check.known_failures) and is_among(test, check.known_failures)


def messages(report: Report, tests: Sequence[str], shown: str = "") -> Iterator[str]:
    """What the first of these tests said, unless `shown` has it and is too short to be cut."""
    for test in tests[:MESSAGES_SHOWN]:
        said = report.messages.get(test, "")
        if said and (len(shown) > MESSAGES_SHOWN * MESSAGE_ROOM or said.splitlines()[0] not in shown):
            yield f"{test} failed: {excerpt(said, MESSAGE_ROOM)}"


def how_they_failed(check: CheckSpec, run: Execution) -> dict[str, str]:
    """What the first red tests of a run said. A check that gives no report counts as one test."""
    if run.report is None:
        return {check.name: excerpt(run.output.strip(), MESSAGE_ROOM)} if failures(check, run) else {}
    red = red_tests(check, run.report)[:MESSAGES_KEPT]
    return {test: excerpt(run.report.messages.get(test, ""), MESSAGE_ROOM) for test in red}


def _status_is_excused(check: CheckSpec, run: Execution) -> bool:
    """Known failures explain the status, and no later step can have failed or been left out.

    Some runners' hooks have excused them already, so there the status is another step's.
    """
    report = run.report
    if report is None or report.runners <= EXCUSERS or not line.is_one_step(check.run):
        return False
    return bool(report.unloaded or "failed" in report.tests.values()) and not red_tests(check, report)


def early_exits(check: CheckSpec, changes: Sequence[FileChange]) -> Iterator[str]:
    """For a check that gives no report: the modules that plainly end it as they are imported."""
    for change in changes:
        for toolchain in TOOLCHAINS:
            exits = toolchain.exits_on_import(change.path, change.after or b"")
            is_new = exits and not toolchain.exits_on_import(change.path, change.before or b"")
            if is_new and not line.uses(check.run, change.path):
                yield f"{change.path} ends the program with success as it is imported, so the rest never ran."
