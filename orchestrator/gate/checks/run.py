"""Runs a check on the work, in as many variants as the comparison calls for, and gives what they showed."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from orchestrator.gate.checks.baseline import Baselines
from orchestrator.gate.checks.compare import Comparison, Conclusion, Losses
from orchestrator.gate.checks.expectations import expectations
from orchestrator.gate.checks.failures import (
    MESSAGE_ROOM,
    Execution,
    early_exits,
    failures,
    messages,
    red_tests,
)
from orchestrator.gate.checks.hints import sandbox_hint
from orchestrator.gate.checks.narrowing import Narrowing
from orchestrator.gate.checks.plan import THE_WORK, CheckPlan
from orchestrator.gate.checks.startup import got_to_no_test, refuse_unchanged
from orchestrator.gate.checks.variants import Variants
from orchestrator.model.errors import UnusableWork
from orchestrator.model.grade import GATE_SAYS, CheckResult, Expectation, Submission
from orchestrator.model.task import CheckSpec
from orchestrator.model.text import excerpt, listed
from orchestrator.system.logs import log
from orchestrator.toolchains.report import Report

HIDDEN_TESTS = "a hidden check"


@dataclass(frozen=True, slots=True)
class CheckEvidence:
    """What one check showed in all its variants. Only `result` names the tests of a hidden one."""

    result: CheckResult
    is_of_tests: bool = False
    """False for what is taken for a build or a linter: it passed with no test, or no runner reported."""
    proving_tests: Sequence[str] = ()
    sign_off: Sequence[Expectation] = ()
    facts: Sequence[str] = ()
    without_work: dict[str, str] = field(default_factory=dict)
    """How the proving tests failed without the work."""


async def run_check(baselines: Baselines, submission: Submission, check: CheckSpec) -> CheckResult:
    """Run `check` once, on the work as it is."""
    began = time.monotonic()
    try:
        run = await Variants(baselines, submission, check).run_once(THE_WORK)
    except UnusableWork as error:
        return _unusable(check, error)
    return _result(check, run, _failures(submission, check, run), began)


async def examine_check(
    baselines: Baselines, submission: Submission, check: CheckSpec, *, is_final: bool = True
) -> CheckEvidence:
    """Run `check` on the work. If it passes, compare the old tests and the new with the baseline.

    Raises SetupError if the work `is_final`, and the check gets no further than it did without it.
    """
    task, sandbox, began = submission.task, submission.workflow.sandbox, time.monotonic()
    variants = Variants(baselines, submission, check, compares=True)
    try:
        run = await variants.run(THE_WORK)
        if found := _failures(submission, check, run):
            if is_final and check.name in submission.baseline.failing and got_to_no_test(check, run):
                refuse_unchanged(check, await baselines.first_run(task, check, sandbox), run)
            return CheckEvidence(_result(check, run, found, began), bool(run.report))
        if check.name in submission.baseline.unfinished:
            variants.submission = replace(submission, baseline=await baselines.again(task, check, sandbox))
        plan = variants.plan(run.report)
        if not is_final:  # The old code shows only what is proved.
            plan = replace(plan, old_code=None)
        outcome = await _compare(variants, plan, run)
    except UnusableWork as error:
        return CheckEvidence(_unusable(check, error))
    losses = outcome.losses
    if losses.red:
        return CheckEvidence(_result(check, run, list(_still_red(losses)), began), bool(run.report))
    proving = await variants.without_flakes(outcome.proving) if is_final else list(outcome.proving)
    held = (
        list(expectations(losses.held, losses.run, [part.change for part in losses.undone])) if losses else []
    )
    result, has_tests = _result(check, run, [], began), bool(run.tests)
    if check.hidden:
        concealed = Expectation(test=HIDDEN_TESTS, new="Its old tests no longer hold.")
        return CheckEvidence(
            result, has_tests, [HIDDEN_TESTS] if proving else [], [concealed] if held else []
        )
    said = {test: outcome.proving[test] for test in proving if outcome.proving[test]}
    return CheckEvidence(result, has_tests, proving, held, list(_facts(variants, plan, losses)), said)


async def _compare(variants: Variants, plan: CheckPlan, main: Execution) -> Conclusion:
    submission, check = variants.submission, variants.check
    for part in (*plan.parts, *(each for each in plan.settings if each not in plan.parts)):
        log.debug("file sorted", check=check.name, file=part.path, kind=part.kind, why=part.why)
    known = submission.task, check, submission.baseline, plan, main
    steps = Narrowing(*known).around(Comparison(*known).steps())
    variant = next(steps)
    while True:
        # Without the work's code, tests are meant to fail: that is no flake to run again.
        run = await (variants.run_once if variant == plan.old_code else variants.run)(variant)
        try:
            variant = steps.send(run)
        except StopIteration as end:
            outcome: Conclusion = end.value
            return outcome


def _failures(submission: Submission, check: CheckSpec, run: Execution) -> list[str]:
    found = failures(check, run, submission.baseline.tests.get(check.name))
    if not (found or run.report):
        found += early_exits(check, submission.changes)
    return [*found, hint] if found and (hint := sandbox_hint(run)) else found


def _still_red(losses: Losses) -> Iterator[str]:
    if not losses.undone:
        yield f"These tests did not pass before the work, and are now skipped or gone: {listed(losses.red)}."
        return
    yield (
        "With the tests and their settings as they were before the work, these still fail, are skipped "
        f"or do not run: {listed(losses.red)}. Mend the code: a change to the tests cannot make them pass."
    )
    said = list(messages(losses.run.report or Report(), losses.red))
    yield from said or [excerpt(losses.run.output.strip(), 2 * MESSAGE_ROOM)]


def _facts(variants: Variants, plan: CheckPlan, losses: Losses) -> Iterator[str]:
    name = variants.check.name
    edited = [
        part.path for part in plan.parts if part.kind != "code" and not (part.is_new and part.kind == "test")
    ]
    if edited and not losses:
        yield (
            f"The work edits tests or their settings: {listed(edited)}. The check {name} found no change of "
            "behaviour that the task forbids. See that no test was weakened."
        )
    if variants.flaky:
        yield f"These tests of {name} are flaky without the work too: {listed(sorted(variants.flaky))}."


def _unusable(check: CheckSpec, error: UnusableWork) -> CheckResult:
    output = f"{GATE_SAYS}It cannot run on this work: {error}"
    return CheckResult(name=check.name, passed=False, output=output, hidden=check.hidden, probe=check.probe)


def _result(check: CheckSpec, run: Execution, found: Sequence[str], began: float) -> CheckResult:
    red = red_tests(check, run.report) if run.report and not (check.hidden or run.timed_out) else []
    return CheckResult(
        name=check.name,
        passed=not found,
        output="\n".join([run.output.rstrip(), *(GATE_SAYS + each for each in found if each)]).strip("\n"),
        hidden=check.hidden,
        sandboxed=run.sandboxed,
        probe=check.probe,
        seconds=round(time.monotonic() - began, 3),
        failed_tests=tuple(red),
        finished=run.finished,
    )
