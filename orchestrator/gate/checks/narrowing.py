"""Runs only some test files in a variant, where the run on the work shows how the others would end.

Nothing here runs anything. Wherever a narrow run leaves a doubt, the whole suite runs after it.
"""

import posixpath
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from orchestrator.gate.checks.compare import Steps, T
from orchestrator.gate.checks.failures import Execution, is_known
from orchestrator.gate.checks.plan import THE_WORK, CheckPlan, Variant
from orchestrator.model.artifact import FileChange
from orchestrator.model.grade import Baseline
from orchestrator.model.task import CheckSpec, TaskSpec
from orchestrator.toolchains import TOOLCHAINS, roles
from orchestrator.toolchains.report import Report, Tests

SAVING = 3
"""A narrow run may take one more start of the runner, so it must run this many times fewer tests."""
OMITTERS = {runner for each in TOOLCHAINS for runner in each.omitters}


def worth_watching(check: CheckSpec, baseline: Baseline, changes: Sequence[FileChange]) -> frozenset[str]:
    """The changed test files, for which the run on the work is to find out what they leave behind."""
    tests = [change.path for change in changes if roles.is_test(change.path)]
    has_enough = len(baseline.tests.get(check.name, ())) >= SAVING
    return frozenset(tests if has_enough and not check.junit and all(map(roles.is_source, tests)) else ())


def all_but_one_red(check: CheckSpec, run: Execution, before: Tests) -> frozenset[str]:
    """What to leave out, to run the smallest unit that holds one of these red tests. All passed `before`."""
    report = run.report
    if not (report and report.runners <= OMITTERS) or check.junit or set(before.values()) != {"passed"}:
        return frozenset()
    sizes = Counter(report.units.values())
    red = sorted(report.units[test] for test in before if test in report.units)
    if not red:
        return frozenset()
    omitted = frozenset(sizes) - {min(red, key=sizes.__getitem__)}
    left = len(report.tests) - sum(sizes[unit] for unit in omitted)
    return omitted if left * SAVING <= len(report.tests) else frozenset()


class Narrowing:
    """For work that passes `check` in the run `main`."""

    def __init__(
        self, task: TaskSpec, check: CheckSpec, baseline: Baseline, plan: CheckPlan, main: Execution
    ) -> None:
        self._task, self._check, self._plan, self._main = task, check, plan, main
        self._before, self._report = baseline.tests.get(check.name, {}), main.report or Report()
        self._parts = [part for part in plan.parts if part.kind not in ("code", "lint setting")]
        self._units = set(self._report.units.values())
        self._changed = {roles.unit_of(part.path) for part in self._parts}
        self._has_only_tests = main.whole and all(
            part.kind == "test"
            and part.path in main.watched
            and (part.change.after is None or roles.unit_of(part.path) in self._units)
            for part in self._parts
        )

    def around(self, steps: Steps[T]) -> Steps[T]:
        """The same steps, with narrow runs in place of whole ones."""
        variant = next(steps)
        while True:
            run = yield from self._run(variant)
            try:
                variant = steps.send(run)
            except StopIteration as end:
                result: T = end.value
                return result

    def _run(self, variant: Variant) -> Steps[Execution]:
        """The result of `variant`, as the whole suite would give it."""
        run = None
        if self._parts and self._has_only_tests:
            if variant == self._plan.old_code:
                run = yield from self._new_tests(variant)
            elif variant == Variant.without(self._parts):
                run = yield from self._old_tests(variant)
        return run or (yield variant)

    def _old_tests(self, variant: Variant) -> Steps[Execution | None]:
        """The other files end as on the work if neither form of the changed ones reaches them."""
        # The changed files may rely on what others leave behind, so those run too.
        omitted = self._omissible(self._units & self._report.contained)
        if not (omitted and self._are_contained()):
            return None
        old = self._changed - {part.path for part in self._parts if part.is_new}
        if not old and omitted == self._units - self._changed:
            narrow = replace(self._main, report=Report(omitted=omitted, runners=self._report.runners))
        else:
            narrow = yield replace(variant, omitted=omitted)
        run = self._completed(narrow)
        is_as_before = len(run.tests) >= len(self._before) and all(
            outcome == "passed"
            or is_known(self._check, test)
            or outcome == self._before.get(test) == "skipped"
            for test, outcome in run.tests.items()
        )
        is_contained = narrow.report and old <= narrow.report.contained and not narrow.has_reached_out
        return run if run.whole and is_as_before and is_contained and self._covers(narrow) else None

    def _new_tests(self, variant: Variant) -> Steps[Execution | None]:
        """The other files end as at the start. What fails must not fail for being run alone."""
        if not (omitted := self._omissible(self._units)):
            return None
        narrow = yield replace(variant, omitted=omitted)
        if not (narrow.finished and narrow.report):
            return None
        if not narrow.report.omitted:  # It was a whole run, unless leaving files out is what stopped it.
            return narrow if narrow.report.unloaded or self._covers(narrow) else None
        run = self._completed(narrow)
        passing = [test for test, outcome in self._main.tests.items() if outcome == "passed"]
        proving = [test for test in passing if run.tests.get(test, "failed") == "failed"]
        if not proving:
            return run if self._are_contained() and not self._task.require_proof else None
        if not all(self._report.units.get(test) in narrow.report.unloaded for test in proving):
            alone = self._completed((yield replace(THE_WORK, omitted=omitted)))
            if any(alone.tests.get(test) != "passed" for test in proving):
                return None
        return run

    def _are_contained(self) -> bool:
        """Whether the changed test files, as the work left them, can reach no other file's tests."""
        folders = {posixpath.dirname(unit) for unit in self._units - self._changed}
        # A runner may look for modules in each folder that holds a test file.
        moves_a_folder = any(
            None in (part.change.before, part.change.after) and posixpath.dirname(part.path) not in folders
            for part in self._parts
            if part.path.endswith(".py")
        )
        is_shared = self._main.has_reached_out or self._main.services or moves_a_folder
        return not is_shared and self._changed & self._units <= self._report.contained

    def _omissible(self, units: Collection[str]) -> frozenset[str]:
        """The unchanged ones whose tests end with the work as they did without, if they are enough."""
        tests, unit_of = self._report.tests, self._report.units
        differing = {unit_of.get(test) for test in tests if tests[test] != self._before.get(test)}
        omitted = frozenset(unit for unit in units if unit not in differing and unit not in self._changed)
        left = sum(unit_of.get(test) not in omitted for test in tests)
        return omitted if left * SAVING <= len(tests) else frozenset()

    def _covers(self, narrow: Execution) -> bool:
        """Whether the run got as far as every unchanged file. A step may have failed for lack of tests."""
        report = narrow.report or Report()
        return self._units - self._changed <= {*report.units.values(), *report.omitted}

    def _completed(self, narrow: Execution) -> Execution:
        """With the work's results for the files that the runner says it left out."""
        if narrow.report is None:
            return narrow
        own, main, omitted = narrow.report, self._report, narrow.report.omitted
        tests = {test: outcome for test, outcome in main.tests.items() if main.units.get(test) in omitted}
        tests |= {test: outcome for test, outcome in own.tests.items() if own.units.get(test) not in omitted}
        return replace(narrow, report=replace(own, tests=tests, files=main.files | own.files))
