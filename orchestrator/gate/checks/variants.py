"""Runs one check on variants of one submission, each in a clean workspace."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from orchestrator.gate.checks.baseline import RERUNS, Baselines
from orchestrator.gate.checks.execution import execute, put_back, settings_named
from orchestrator.gate.checks.failures import Execution, failed_tests, outcomes
from orchestrator.gate.checks.narrowing import all_but_one_red, worth_watching
from orchestrator.gate.checks.plan import THE_WORK, CheckPlan, Variant, plan
from orchestrator.gate.checks.protection import Protection, is_leftover
from orchestrator.gate.checks.startup import refuse_misuse
from orchestrator.model.artifact import Artifact, FileChange
from orchestrator.model.grade import Submission
from orchestrator.model.task import CheckSpec
from orchestrator.system.capacity import TRIES_TO_FINISH, speaks_of_a_kill
from orchestrator.system.logs import log
from orchestrator.system.process import CANNOT_START
from orchestrator.toolchains.report import Report, Tests
from orchestrator.toolchains.roles import is_lock_file, is_manifest
from orchestrator.workspace.services import ServiceFailed


class Variants:
    """Changes to protected files, and the worker's own caches, are undone in every variant."""

    def __init__(
        self,
        baselines: Baselines,
        submission: Submission,
        check: CheckSpec,
        *,
        compares: bool = False,
    ) -> None:
        """If it `compares`, the run on the work also finds out what is needed to plan the other variants."""
        self.submission, self.check, task = submission, check, submission.task
        self.flaky: set[str] = set()
        """The tests that failed in some run, and fail at times without the work too."""
        self._protection = Protection(
            task, [each for each in task.checks if each is check or not each.hidden]
        )
        self._refused = [each for each in submission.changes if self._protection.offence(each)]
        self._baselines, self._compares = baselines, compares
        self._watched = (
            worth_watching(check, submission.baseline, submission.changes) if compares else frozenset()
        )
        self._settings_named: set[str] = set()
        self._runs: dict[Variant, Execution] = {}

    def plan(self, report: Report | None) -> CheckPlan:
        """`report` is of the check's run on the work."""
        submission = self.submission
        kept = [each for each in submission.changes if not (each in self._refused or is_leftover(each))]
        reported = set(report.files.values()) if report else None
        return plan(submission.task, self.check, submission.baseline, kept, reported, self._settings_named)

    async def run(self, variant: Variant) -> Execution:
        """A variant's result. While only tests fail that flake without the work, it is run again."""
        if variant not in self._runs:
            run = await self.run_once(variant)
            for _ in range(0 if variant.omitted else RERUNS):
                if not await self._only_flakes(variant, run):
                    break
                run = await self.run_once(variant)
            self._runs[variant] = run
        return self._runs[variant]

    async def run_once(self, variant: Variant) -> Execution:
        """Manifests are undone after `setup`, which so installs what the new code needs. The rest, before."""
        submission, task, check = self.submission, self.submission.task, self.check
        undone = [*self._refused, *variant.undone]
        late = [each for each in undone if is_manifest(each.path)]
        artifact = _without(submission.artifact, [each for each in undone if each not in late])
        late += [each for each in submission.changes if is_leftover(each) or _locks(each, late)]
        log.debug(
            "variant runs",
            check=check.name,
            undone=sorted(each.path for each in undone),
            omitted=len(variant.omitted),
        )
        watched = self._watched if variant == THE_WORK or variant.omitted else frozenset()
        for _ in range(TRIES_TO_FINISH):
            opened = self._baselines.workspaces.open(task, artifact, sandbox=submission.workflow.sandbox)
            async with opened as workspace, self._baselines.turn(check):
                put_back(workspace, late)
                if variant == THE_WORK and self._compares:
                    self._settings_named = settings_named(workspace, check, await workspace.names())
                try:
                    run = await execute(
                        workspace,
                        check,
                        self._protection,
                        linters_off=variant.linters_off,
                        watched=watched,
                        omitted=variant.omitted,
                    )
                except ServiceFailed as failure:  # It pauses, unless the services start without the work.
                    await self._baselines.require_services(task, task.services_of(check), workspace.mode)
                    run = Execution(code=1, output=str(failure), sandboxed=workspace.sandboxed)
                    continue
                if variant == THE_WORK and run.code in CANNOT_START:
                    await refuse_misuse(workspace, check, run)  # The baseline may not have got that far.
            # The work ended in time, so one timeout in another variant may be the machine's doing too.
            # A narrow run that does not end is followed by the whole one anyway.
            if variant.omitted or (run.timed_out and variant == THE_WORK):
                break
            if run.finished and not speaks_of_a_kill(run.code, run.output):
                break
        return run

    async def without_flakes(self, proving: Iterable[str]) -> list[str]:
        """Where all that proves the work is that red tests now pass, they must be red a second time."""
        task, before = self.submission.task, self.submission.baseline.tests.get(self.check.name, {})
        left = [test for test in proving if test not in self.flaky]
        if task.repo and left and all(before.get(test) == "failed" for test in left):
            first = {test: before[test] for test in left}
            self.flaky |= await self._baselines.flaky(
                task, self.check, self.submission.workflow.sandbox, first
            )
        return [test for test in left if test not in self.flaky]

    async def _only_flakes(self, variant: Variant, run: Execution) -> bool:
        task, check, baseline = self.submission.task, self.check, self.submission.baseline
        as_one: Tests = {check.name: "failed" if check.name in baseline.failing else "passed"}
        before = baseline.tests.get(check.name, as_one)
        failed = set(failed_tests(check, outcomes(check, run)))
        if run.timed_out or not failed or not failed <= before.keys():
            return False
        if run.report is None and (before[check.name] == "failed" or not task.repo):
            return False
        first = {test: before[test] for test in failed}
        start = task, check, self.submission.workflow.sandbox
        alone = {} if self._baselines.is_rerun(*start, first) else await self._alone(variant, run, first)
        if {"passed"} in alone.values():
            return False
        flaky = {test for test, seen in alone.items() if seen >= {"passed", "failed"}}
        if flaky != failed:
            flaky |= await self._baselines.flaky(*start, first)
        self.flaky |= flaky
        return flaky == failed

    async def _alone(self, variant: Variant, run: Execution, first: Tests) -> dict[str, set[str | None]]:
        """One unit's red tests that fail again alone, each with all the ways that it ends without the work.

        A test that needs other units to fail, or to pass, is left to whole runs.
        """
        if not (omitted := all_but_one_red(self.check, run, first)):
            return {}
        narrow = await self.run_once(replace(variant, omitted=omitted))
        if not (again := [test for test in first if narrow.tests.get(test) == "failed"]):
            return {}
        task, sandbox = self.submission.task, self.submission.workflow.sandbox
        reruns = await self._baselines.narrow_reruns(task, self.check, sandbox, omitted)
        return {test: {each.get(test) for each in reruns} for test in again}


def _locks(change: FileChange, undone: Sequence[FileChange]) -> bool:
    """Whether `change` is to the lock file of an undone manifest. The two must agree."""
    folders = {each.path.rpartition("/")[0] for each in undone}
    return is_lock_file(change.path) and change.path.rpartition("/")[0] in folders


def _without(artifact: Artifact, undone: Sequence[FileChange]) -> Artifact:
    if not undone:
        return artifact
    restored = {each.path: each.before for each in undone if each.before is not None}
    removed = {each.path for each in undone if each.before is None}
    files = {name: data for name, data in artifact.files.items() if name not in removed} | restored
    scripts = [name for name, data in restored.items() if data.startswith(b"#!")]
    update = {"files": files, "deleted": (*artifact.deleted, *removed)}
    return artifact.model_copy(update=update | {"executable": (*artifact.executable, *scripts)})
