"""Compares a check's forms with its baseline: what the work left red, what it changed, and what proves it."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from orchestrator.gate.checks.baseline import outcomes
from orchestrator.gate.checks.execution import SOURCE, Execution
from orchestrator.gate.checks.failures import failures, is_known, linters, red_tests, runs_tests
from orchestrator.gate.checks.forms import Forms
from orchestrator.gate.checks.protection import is_test
from orchestrator.gate.checks.runners.report import Tests
from orchestrator.gate.checks.startup import asks_for_tests, start_problem
from orchestrator.model.artifact import FileChange

_SKIPS = re.compile(rb"\.skip|SkipTest|importorskip|Skipped|xfail|`ignore|Assum(e|ptions)\.")
_BUILD_FILE = re.compile(r"(Cargo\.toml|build\.rs|go\.(mod|work)|pom\.xml|\.gradle(\.kts)?|versions\.toml)$")


@dataclass(slots=True)
class Losses:
    """The old tests that do not pass in `run`, which ran one form of the work."""

    run: Execution
    red: list[str] = field(default_factory=list)
    """Those that did not pass before the work either. They fail it."""
    changed: list[str] = field(default_factory=list)
    """Those that passed before. They need a sign-off."""


class Comparison:
    """Compares the forms of work that passes the check as it stands, in the run `main`."""

    def __init__(self, forms: Forms, main: Execution) -> None:
        self._forms, self._main, self._check = forms, main, forms.check
        self.work, self._old_form = forms.work(main.report), main
        # Data, or a script that the check calls indirectly, may choose the tests. It has no old form.
        self._may_steer = not all(SOURCE.search(each.path) for each in self.work.code)
        task, baseline = forms.submission.task, forms.submission.baseline
        self._was_failing = self._check.name in baseline.failing
        self._had_report = self._check.name in baseline.tests
        self._unloaded = [
            name for name in baseline.failing.get(self._check.name, ()) if not is_known(self._check, name)
        ]
        stub = f"{task.output}::" if task.output and is_test(task.output) else None
        self._owed: Tests = {
            test: outcome
            for test, outcome in baseline.tests.get(self._check.name, {}).items()
            if outcome != "skipped"
            and not is_known(self._check, test)
            and not (stub and test.startswith(stub))
        }

    async def old_tests(self) -> Losses:
        """Run the old tests, under the old settings, on the new code."""
        undone = self._not_old()
        old = await self._losses(undone)
        leaner = [each for each in undone if not self._forms.is_manifest(each)]
        if (old.red or old.changed) and self._had_report and not _loaded(old.run) and leaner != undone:
            # The new code may not build without the new manifest.
            old, undone = await self._losses(leaner, trusted=False), leaner
        self._old_form = old.run
        bound = [each for each in undone if not self._forms.protection.is_free(each.path)]
        if bound != undone and (old.red or old.changed or self._removed(old.run)):
            old = _allowing(old, await self._losses(bound, trusted=False))
        old.changed = list(dict.fromkeys([*old.changed, *self._removed(old.run)]))
        if not (old.red or old.changed) and (linters(self._check) or (old.run.report and old.run.code)):
            return await self._other_steps([each for each in bound if each in self.work.settings]) or old
        return old

    async def proving_tests(self) -> list[str]:
        """The tests that pass with the work and fail without it. Call it after `old_tests`."""
        before, old = self._forms.before, outcomes(self._check, self._old_form)
        passing = [test for test, outcome in outcomes(self._check, self._main).items() if outcome == "passed"]
        # A test that the baseline did not get to was red too.
        unfinished = self._check.name in self._forms.submission.baseline.unfinished
        cut_short = unfinished or self._unloaded or (self._was_failing and not self._had_report)
        was_red = [test for test in passing if before.get(test, "failed" if cut_short else "") == "failed"]
        proving = [test for test in was_red if old.get(test) == "passed"] + await self._new_tests(passing)
        return [test for test in dict.fromkeys(proving) if test not in self._forms.flaky]

    async def _new_tests(self, passing: Sequence[str]) -> list[str]:
        """Run the new tests on the old code, and give those of `passing` that do not pass there."""
        changes = self._forms.submission.changes
        written = any(each.after for each in (*self.work.tests, *(c for c in changes if is_test(c.path))))
        if not (written and self.work.code and (self._main.report or runs_tests(self._check))):
            return []
        run = await self._forms.run_once(self.work.code)
        without = outcomes(self._check, run)
        failed = [test for test in passing if without.get(test) == "failed"]
        # The tests inside a new module are not even built without the code that uses the module.
        new = {each.path for each in changes if each.before is None}
        in_new_module = new & {each.path for each in self.work.tests} & {each.path for each in self.work.code}
        if _loaded(run) and not in_new_module:
            return failed
        absent = [test for test in passing if test not in without]
        return failed + ([test for test in absent if test not in self._forms.before] or absent)

    def _not_old(self) -> list[FileChange]:
        """What to undo so that the tests and settings are as they were."""
        task, undone = self._forms.submission.task, [*self.work.tests, *self.work.settings]
        if not (task.repo or task.files or self._check.files):
            return []
        if self._had_report or self._main.report:
            return undone
        # With no test runner, a build file is code, and the check may be for tests that the task asks for.
        asked = [each for each in self.work.tests if each.before is None and asks_for_tests(task)]
        return [each for each in undone if not (_BUILD_FILE.search(each.path) or each in asked)]

    async def _losses(self, undone: Sequence[FileChange], *, trusted: bool = True) -> Losses:
        """`trusted` is false for a form with some of the work's settings or tests: it may drop a file."""
        run = await self._forms.run(undone)
        if self._had_no_tests(run, undone):
            return Losses(run)
        if not (run.report or self._had_report):
            return self._by_status(run)
        tests = run.tests
        # A parameter's id can hold a time or a path, so the cases of one test are counted and not compared.
        short = Counter(map(_function, self._owed)) - Counter(map(_function, tests))
        lost = [t for t in self._owed if tests.get(t) != "passed" and (t in tests or short[_function(t)])]
        changed = [test for test in lost if self._owed[test] == "passed"]
        if _loaded(run) and _running(tests) >= len(self._owed):  # the code itself renamed them
            changed = [test for test in changed if test in tests]
        red = [test for test in lost if self._owed[test] == "failed"]
        if self._was_failing:
            red += self._red_beyond_baseline(run, explained=bool(changed))
        if self._may_steer:
            changed += sorted({t for t in self._owed if self._owed[t] == "failed"} - {*tests, *red})
        doubted = [name for name in self._unloaded if not trusted or (self._may_steer and is_test(name))]
        red += [name for name in doubted if not self._now_passes(name, run)]
        return Losses(run, list(dict.fromkeys(red)), changed)

    def _had_no_tests(self, run: Execution, undone: Sequence[FileChange]) -> bool:
        """Whether the form fails only because the work brings the first tests, or the command to run them."""
        if self._owed or self._unloaded or (run.report and (run.report.tests or run.report.uncollected)):
            return False
        edited = [each for each in undone if each.before is not None]
        if start_problem(run):
            return all(map(self._forms.is_manifest, edited))
        return bool(self._main.report) and not edited

    def _by_status(self, run: Execution) -> Losses:
        lost = [self._check.name] if failures(self._check, run) else []
        return Losses(run, red=lost) if self._was_failing else Losses(run, changed=lost)

    def _red_beyond_baseline(self, run: Execution, *, explained: bool) -> list[str]:
        """What is wrong among the tests that a failing baseline did not get to."""
        report, before = run.report, self._forms.before
        if report is None or not report.finished:
            return [] if explained else [*self._unloaded] or [self._check.name]
        new = {each.path for each in self._forms.submission.changes if each.before is None}
        red = [t for t in red_tests(self._check, report) if not (t in before or report.files.get(t) in new)]
        red = [name for name in red if name in report.tests or name in self._unloaded or not explained]
        # Nothing shows whether such a test was always skipped, so the work is blamed only if it may skip.
        if any(_skips(each.after) > _skips(each.before) for each in self.work.code):
            skipped = [test for test, outcome in report.tests.items() if outcome == "skipped"]
            red += [test for test in skipped if test not in before and not is_known(self._check, test)]
        return red

    def _now_passes(self, unloaded: str, run: Execution) -> bool:
        """Whether a test passes that the file or package `unloaded` kept from the baseline."""
        stem = posixpath.basename(unloaded).partition(".")[0] if is_test(unloaded) else ""
        return run.report is not None and any(
            outcome == "passed" and test not in self._owed and stem in test + run.report.files.get(test, "")
            for test, outcome in run.report.tests.items()
        )

    def _removed(self, old: Execution) -> list[str]:
        """The old tests that the work skips, and those that are gone if it leaves fewer running."""
        was, now = old.tests, self._main.tests
        absent = "skipped" if _running(now) < _running(was) else "renamed"
        owed = [test for test in was if was[test] == "passed" or self._owed.get(test) == "failed"]
        return [test for test in owed if now.get(test, absent) == "skipped"]

    async def _other_steps(self, settings: Sequence[FileChange]) -> Losses | None:
        """What fails beside the tests, such as a linter or a coverage floor, under the old settings.

        The new tests stay, since such a step may rightly need them. To a linter, so does their set-up code.
        """
        lints = bool(linters(self._check))
        settings = [each for each in settings if not (lints and each.path.endswith("conftest.py"))]
        run = await self._forms.run_once(settings, linted=True) if settings else self._main
        tests_passed = not red_tests(self._check, run.report) if run.report else lints
        return self._by_status(run) if tests_passed else None


def _allowing(old: Losses, freed: Losses) -> Losses:
    """The losses of `old` that the work's changes to unprotected files, which `freed` has, do not explain."""
    if freed.run.report is None:
        return freed
    was, now = old.run.tests, freed.run.tests
    changed = [
        test
        for test in freed.changed
        if test in old.changed
        and (now.get(test) == "failed" or was.get(test) == "skipped" or not _loaded(freed.run))
    ]
    return Losses(freed.run, freed.red if old.red else [], changed)


def _loaded(run: Execution) -> bool:
    return bool(run.report and run.report.finished and not run.report.uncollected)


def _running(tests: Tests) -> int:
    return sum(outcome != "skipped" for outcome in tests.values())


def _function(test: str) -> str:
    return test.partition("[")[0] if test.endswith("]") else test


def _skips(source: bytes | None) -> int:
    return len(_SKIPS.findall(source or b""))
