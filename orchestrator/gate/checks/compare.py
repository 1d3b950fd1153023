"""Compares the variants of work that passes a check with the baseline: what fails it, holds it or proves it.

Nothing here runs anything. `Comparison.steps` yields each variant that it needs, and is sent how that ran.
"""

import posixpath
from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from orchestrator.gate.checks.failures import (
    Execution,
    failed_tests,
    failures,
    how_they_failed,
    is_known,
    outcomes,
    red_tests,
)
from orchestrator.gate.checks.plan import FOR_TESTS, CheckPlan, Part, Variant
from orchestrator.model.grade import Baseline
from orchestrator.model.task import CheckSpec, TaskSpec
from orchestrator.toolchains import roles
from orchestrator.toolchains.report import Report, Tests

T = TypeVar("T")
Steps = Generator[Variant, Execution, T]
UNLOADED_SHOWN = 3


@dataclass(frozen=True, slots=True)
class Losses:
    """What does not pass in `run`, which ran the work with the parts `undone`."""

    run: Execution
    undone: Sequence[Part] = ()
    red: Sequence[str] = ()
    """Tests that did not pass before the work either. They fail it."""
    held: Sequence[str] = ()
    """Tests that passed before, and whatever the gate cannot tell about. They need a sign-off."""

    def __bool__(self) -> bool:
        return bool(self.red or self.held)


@dataclass(frozen=True, slots=True)
class Conclusion:
    losses: Losses
    proving: dict[str, str] = field(default_factory=dict)
    """The tests that pass with the work and fail without it, each with what it said then."""


class Comparison:
    """For work that passes `check` as it stands, in the run `main`."""

    def __init__(
        self, task: TaskSpec, check: CheckSpec, baseline: Baseline, plan: CheckPlan, main: Execution
    ) -> None:
        self._task, self._check, self._plan, self._main = task, check, plan, main
        self._had_report, self._was_red = check.name in baseline.tests, check.name in baseline.failing
        self._was_cut_short = check.name in baseline.unfinished
        self._before = baseline.tests.get(check.name, {})
        self._said_before = baseline.messages.get(check.name, {})
        self._unloaded = [name for name in baseline.failing.get(check.name, ()) if not is_known(check, name)]
        stub = f"{task.output}::" if task.output and roles.is_test(task.output) else None
        self._required: Tests = {
            test: outcome
            for test, outcome in self._before.items()
            if outcome != "skipped" and not is_known(check, test) and not (stub and test.startswith(stub))
        }
        """The tests of the baseline that the work must leave passing."""

    def steps(self) -> Steps[Conclusion]:
        old, is_green = yield from self._old_tests()
        losses = yield from self._excusing_free_files(old)
        if losses.red:
            losses = yield from self._only_if_certain(losses)
        if losses.red:
            return Conclusion(losses)
        if not losses:
            losses = yield from self._old_settings(losses, must_run=not is_green)
        if not losses:
            losses = yield from self._without_named_tests(losses)
        mended = _with_messages(self._mended(old.run), self._said_before, self._unloaded)
        return Conclusion(losses, mended | (yield from self._new_tests_on_old_code()))

    def _old_tests(self) -> Steps[tuple[Losses, bool]]:
        """The old tests on the new code, and whether every other step of the check passed there too."""
        undone = self._plan.tests
        is_green = not failures(self._check, (yield Variant.without(undone)))
        old = yield from self._losses(undone)
        leaner = [part for part in undone if not roles.is_manifest(part.path)]
        if old and self._had_report and not old.run.whole and len(leaner) < len(undone):
            # The new code may not build without the new manifest.
            old = yield from self._losses(leaner)
        return old, is_green

    def _excusing_free_files(self, old: Losses) -> Steps[Losses]:
        """Add the tests that the work drops, and take away what it may change under `unprotect`."""
        bound = [part for part in old.undone if part.path not in self._plan.free]
        if len(bound) < len(old.undone) and (old or self._dropped(old.run)):
            freed = yield from self._losses(bound)
            now, was = freed.run.tests, old.run.tests
            # A test that is merely gone was in a file that the work may rewrite.
            held = [
                test
                for test in freed.held
                if old and (now.get(test) == "failed" or was.get(test) == "skipped" or not freed.run.whole)
            ]
            old = replace(freed, red=freed.red if old else [], held=held)
        return replace(old, held=list(dict.fromkeys([*old.held, *self._dropped(old.run)])))

    def _only_if_certain(self, losses: Losses) -> Steps[Losses]:
        """Red tests fail the work only if they stay red with nothing undone but tests and old settings.

        A script or a sample may be the thing to mend, and a new setting may be what the tests lacked.
        """
        certain = [part for part in losses.undone if _is_certain(part)]
        if len(certain) == len(losses.undone):
            return losses
        surely = yield from self._losses(certain)
        return surely if surely.red else replace(losses, red=[], held=[*losses.red, *losses.held])

    def _old_settings(self, losses: Losses, must_run: bool) -> Steps[Losses]:
        """Hold the work if a linter, a coverage floor or another step passes only as the work left it.

        The new tests stay, since such a step may rightly need them.
        """
        lenient = [part for part in self._plan.settings if part.kind in ("lint setting", "silencing")]
        undone = [part for part in self._plan.settings if part in lenient or part in losses.undone]
        if not (lenient or (must_run and undone)):
            return losses
        run = yield Variant.without(undone)
        if run.report and red_tests(self._check, run.report):  # The new tests need their new settings.
            undone = lenient if self._was_red else []
            run = yield Variant.without(undone)
        return Losses(run, undone, held=[self._check.name]) if failures(self._check, run) else losses

    def _without_named_tests(self, losses: Losses) -> Steps[Losses]:
        """Hold the work if other tests pass only beside a new one that the line names."""
        emptied, report = self._plan.emptied, self._main.report
        if not (emptied and report and set(report.files.values()) - {part.path for part in emptied}):
            return losses
        run = yield Variant.without(emptied)
        failed = failed_tests(self._check, run.tests)
        return Losses(run, emptied, held=failed) if failed else losses

    def _losses(self, undone: Sequence[Part]) -> Steps[Losses]:
        variant = Variant.without(undone)
        run = yield variant
        if not run.report and failures(self._check, run) and any(part.kind in FOR_TESTS for part in undone):
            # What a linter makes of the old tests says nothing about the work.
            run = yield replace(variant, linters_off=True)
        if self._brings_first_tests(run, undone) or self._mends_what_is_run(run, undone):
            return Losses(run)
        if not (run.report or self._had_report):
            return Losses(run, undone, held=[self._check.name] if failures(self._check, run) else [])
        red, held = self._among_required(run)
        if self._was_red:
            more_red, more_held = self._beyond_baseline(run, is_all_old=len(undone) == len(self._plan.tests))
            red, held = red + more_red, held + more_held
            if not (
                red
                or held
                or run.whole
                or (run.report and run.report.finished and not red_tests(self._check, run.report))
            ):
                held = [self._check.name]
        return Losses(run, undone, list(dict.fromkeys(red)), list(dict.fromkeys(held)))

    def _brings_first_tests(self, run: Execution, undone: Sequence[Part]) -> bool:
        """Whether the variant fails only for having no tests yet, or no command to run them."""
        if (
            self._required
            or self._unloaded
            or run.tests
            or (run.report and run.report.unloaded)
            or not self._main.report
        ):
            return False
        edited = [part.path for part in undone if not part.is_new]
        return not edited or (not run.has_test_files and all(map(roles.is_manifest, edited)))

    def _mends_what_is_run(self, run: Execution, undone: Sequence[Part]) -> bool:
        """Whether the undone scripts are the code under test, and the check's `expect` is the test.

        A script that judges the work itself would fail, or spell out the text that it prints on success.
        """
        if run.code or run.as_expected or self._had_report or not self._was_red:
            return False
        expected = (self._check.expect or "").encode()
        versions = (side or b"" for part in undone for side in (part.change.before, part.change.after))
        return all(part.kind == "script" for part in undone) and not any(
            expected in each for each in versions
        )

    def _among_required(self, run: Execution) -> tuple[list[str], list[str]]:
        """Of the baseline's tests, those that fail the work and those that hold it."""
        tests, red, held = run.tests, [], []
        # A row's id can hold a time or a path, so the rows of one test are counted and not compared.
        short = Counter(map(_without_row, self._required)) - Counter(map(_without_row, tests))
        are_renamed = run.whole and _running(tests) >= len(self._required)
        for test, before in self._required.items():
            is_gone = test not in tests and short[_without_row(test)] > 0
            if tests.get(test) == "passed":
                continue
            if before == "passed":
                if test in tests or (is_gone and not are_renamed):
                    held.append(test)
            elif is_gone and not run.whole and self._main.tests.get(test) == "passed":
                held.append(test)  # Its file no longer loads, which says nothing of the test.
            elif test in tests or is_gone:
                red.append(test)
            elif self._plan.may_choose_tests:
                held.append(test)  # Another row took its place.
        return red, held

    def _beyond_baseline(self, run: Execution, is_all_old: bool) -> tuple[list[str], list[str]]:
        """The same, of the tests that a red baseline did not get to."""
        report = run.report or Report()
        new_files = {part.path for part in self._plan.parts if part.is_new}
        unseen = [
            test for test in report.tests if test not in self._before and not is_known(self._check, test)
        ]
        unseen = [test for test in unseen if report.files.get(test) not in new_files]
        failed = [test for test in unseen if report.tests[test] == "failed"]
        # Where a step before the tests stopped the baseline, they may have passed without the work.
        red, held = (failed, []) if self._unloaded else ([], failed)
        for name in self._unloaded:
            could_be_left_out = not is_all_old or (self._plan.may_choose_tests and roles.is_test(name))
            if name in report.unloaded or (could_be_left_out and not self._now_passes(name, report)):
                red.append(name)
        if self._plan.may_skip_tests:  # Nothing shows whether such a test was always skipped.
            held += (test for test in unseen if report.tests[test] == "skipped")
        return red, held

    def _now_passes(self, unloaded: str, report: Report) -> bool:
        """Whether a test passes that the file or package `unloaded` kept from the baseline."""
        stem = posixpath.basename(unloaded).partition(".")[0] if roles.role(unloaded) == "test" else ""
        return any(
            outcome == "passed" and test not in self._required and stem in test + report.files.get(test, "")
            for test, outcome in report.tests.items()
        )

    def _dropped(self, old: Execution) -> list[str]:
        """The old tests that the work skips, and those that are gone if it leaves fewer running."""
        was, now = old.tests, self._main.tests
        are_fewer = _running(now) < _running(was)
        required = [test for test in was if was[test] == "passed" or self._required.get(test) == "failed"]
        return [test for test in required if now.get(test) == "skipped" or (are_fewer and test not in now)]

    def _passing(self) -> list[str]:
        """A check that gives no report counts as a test only where the task asks for proof."""
        if not (self._main.report or self._task.require_proof):
            return []
        return [test for test, outcome in outcomes(self._check, self._main).items() if outcome == "passed"]

    def _mended(self, old: Execution) -> list[str]:
        """The old tests that failed or did not load at the start, and now pass as they were."""
        was_unreached = bool(self._unloaded) or (self._was_cut_short and self._had_report)
        was_red = self._was_red and not self._was_cut_short
        passing = [test for test in self._passing() if outcomes(self._check, old).get(test) == "passed"]
        if not self._main.report:
            return passing if was_red else []
        return [
            test
            for test in passing
            if self._before.get(test) == "failed" or (was_unreached and test not in self._before)
        ]

    def _new_tests_on_old_code(self) -> Steps[dict[str, str]]:
        """The tests that fail or do not load without the work's code. A step before them proves nothing."""
        passing = self._passing()
        if not (self._plan.old_code and passing):
            return {}
        run = yield self._plan.old_code
        without = outcomes(self._check, run)
        failed = [test for test in passing if without.get(test) == "failed"]
        if run.report and not (run.report.whole or run.report.misuse):
            absent = [test for test in passing if test not in without]
            failed += [test for test in absent if test not in self._before] or absent
        unloaded = run.report.unloaded if run.report else ()
        return _with_messages(failed, how_they_failed(self._check, run), unloaded)


def _with_messages(tests: Sequence[str], said: dict[str, str], unloaded: Sequence[str]) -> dict[str, str]:
    """Each test with what it said or, if it said nothing, with what did not load in that run."""
    not_loaded = "\n".join(f"{name} did not load: {said.get(name, '')}" for name in unloaded[:UNLOADED_SHOWN])
    return {test: said.get(test) or not_loaded for test in tests}


def _is_certain(part: Part) -> bool:
    return part.kind == "test" or (part.kind in ("fixture", "setting", "build") and not part.is_new)


def _running(tests: Tests) -> int:
    return sum(outcome != "skipped" for outcome in tests.values())


def _without_row(test: str) -> str:
    return test.partition("[")[0] if test.endswith("]") else test
