"""Runs a check on the work, in as many forms as the work calls for, and gives what they showed."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from orchestrator.gate.checks.baseline import Baselines
from orchestrator.gate.checks.comparison import Comparison, Losses
from orchestrator.gate.checks.execution import Execution
from orchestrator.gate.checks.expectations import expectations
from orchestrator.gate.checks.failures import (
    MESSAGE_ROOM,
    NO_TEST_PASSED,
    early_exits,
    failures,
    linters,
    messages,
    red_tests,
    runs_tests,
    sandbox_hint,
)
from orchestrator.gate.checks.forms import Forms, SortedWork
from orchestrator.gate.checks.runners.report import Report
from orchestrator.model.errors import UnusableWork
from orchestrator.model.grade import CheckResult, Expectation, Submission
from orchestrator.model.task import CheckSpec
from orchestrator.model.text import excerpt, listed

HIDDEN_TESTS = "a hidden check"
_BUILDERS = {"go", "cargo"}
"""Runners that check a project with no tests all the same, by building it."""


@dataclass(slots=True)
class CheckEvidence:
    """What one check showed in all its forms. Only `result` names the tests of a hidden one."""

    result: CheckResult
    proving_tests: Sequence[str] | None = None
    """None if it ran no tests."""
    sign_off: Sequence[Expectation] = ()
    facts: Sequence[str] = ()


async def run_check(baselines: Baselines, submission: Submission, check: CheckSpec) -> CheckResult:
    """Run `check` once, on the work as it is."""
    forms, began = Forms(baselines, submission, check), time.monotonic()
    try:
        run = await forms.run_once(())
    except UnusableWork as error:
        return _unusable(check, error)
    return _result(check, run, await _failures(baselines, forms, run), began)


async def examine_check(baselines: Baselines, submission: Submission, check: CheckSpec) -> CheckEvidence:
    """Run `check` on the work. If it passes, compare the old tests and the new with the baseline."""
    forms, began = Forms(baselines, submission, check), time.monotonic()
    try:
        run = await forms.run()
        if found := await _failures(baselines, forms, run):
            return CheckEvidence(_result(check, run, found, began), [] if run.report else None)
        if check.name in submission.baseline.unfinished:
            fresh = await baselines.again(submission.task, check, submission.workflow.sandbox)
            forms.submission = replace(submission, baseline=fresh)
        comparison = Comparison(forms, run)
        old = await comparison.old_tests()
        if old.red:
            found = list(_still_red(old, as_given=old.run is run))
            return CheckEvidence(_result(check, run, found, began), [] if run.report else None)
        proving = await comparison.proving_tests()
    except UnusableWork as error:
        return CheckEvidence(_unusable(check, error))
    changes = [*comparison.work.tests, *comparison.work.settings]
    changed = list(expectations(old.changed, old.run.report or Report(), changes)) if old.changed else []
    facts = [] if check.hidden else list(_facts(forms, comparison.work, changed))
    if check.hidden:
        proving = [HIDDEN_TESTS] * bool(proving)
        changed = [Expectation(test=HIDDEN_TESTS, new="Its old tests no longer hold.")] * bool(changed)
    tested = _ran_tests(forms, run, proving)
    return CheckEvidence(_result(check, run, [], began), proving if tested else None, changed, facts)


async def _failures(baselines: Baselines, forms: Forms, run: Execution) -> list[str]:
    submission, check = forms.submission, forms.check
    found = failures(check, run, had_report=check.name in submission.baseline.tests)
    if found == [NO_TEST_PASSED] and run.report and run.report.runners <= _BUILDERS and not forms.before:
        return []
    if not (found or run.report):
        found += early_exits(check, submission.changes)
    if found:
        await baselines.refuse_unstartable(submission.task, check, submission.workflow.sandbox, run)
        found += filter(None, [sandbox_hint(check, run)])
    return found


def _ran_tests(forms: Forms, run: Execution, proving: Sequence[str]) -> bool:
    """In a repository, a check with no report counts as a test if it acts or sounds like one."""
    if run.report:
        return bool(run.report.tests)
    task, check = forms.submission.task, forms.check
    return bool((task.repo or task.require_proof) and ((proving and not linters(check)) or runs_tests(check)))


def _still_red(old: Losses, *, as_given: bool) -> Iterator[str]:
    if as_given:
        yield f"These tests did not pass before the work, and are now skipped or gone: {listed(old.red)}."
        return
    yield (
        "With the tests and their settings as they were before the work, these still fail, are skipped "
        f"or do not run: {listed(old.red)}. Mend the code: a change to the tests cannot make them pass."
    )
    said = list(messages(old.run.report or Report(), old.red))
    yield from said or [excerpt(old.run.output.strip(), 2 * MESSAGE_ROOM)]


def _facts(forms: Forms, work: SortedWork, changed: Sequence[Expectation]) -> Iterator[str]:
    name, old_tests = forms.check.name, [each for each in work.tests if each.before is not None]
    edited = [each.path for each in (*old_tests, *work.settings)]
    if edited and not changed:
        yield (
            f"The work edits tests or their settings: {listed(edited)}. The check {name} found no change of "
            "behaviour that the task forbids. See that no test was weakened."
        )
    if forms.flaky:
        yield f"These tests of {name} are flaky without the work too: {listed(sorted(forms.flaky))}."


def _unusable(check: CheckSpec, error: UnusableWork) -> CheckResult:
    output = f"[gate] It cannot run on this work: {error}"
    return CheckResult(name=check.name, passed=False, output=output, hidden=check.hidden, probe=check.probe)


def _result(check: CheckSpec, run: Execution, found: Sequence[str], began: float) -> CheckResult:
    red = red_tests(check, run.report) if run.report and not (check.hidden or run.timed_out) else []
    return CheckResult(
        name=check.name,
        passed=not found,
        output="\n".join([run.output.rstrip(), *(f"[gate] {each}" for each in found if each)]).strip("\n"),
        hidden=check.hidden,
        sandboxed=run.sandboxed,
        probe=check.probe,
        seconds=round(time.monotonic() - began, 3),
        failed_tests=tuple(red),
        finished=run.finished,
    )
