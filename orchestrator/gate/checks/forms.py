"""Sorts the work into tests, settings and code, and runs a check with some of those undone."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from orchestrator.gate.checks.baseline import RERUNS, Baselines, outcomes
from orchestrator.gate.checks.execution import Execution, execute, put_back
from orchestrator.gate.checks.failures import is_known, linters, to_deselect
from orchestrator.gate.checks.protection import Protection, is_leftover, is_test
from orchestrator.gate.checks.runners import with_tests_of
from orchestrator.gate.checks.runners.junit import dotted
from orchestrator.gate.checks.runners.report import Report, Tests
from orchestrator.gate.shell import sounds_like_a_check, steps
from orchestrator.model.artifact import Artifact, FileChange
from orchestrator.model.grade import Submission
from orchestrator.model.task import CheckSpec
from orchestrator.system.capacity import TRIES_TO_FINISH
from orchestrator.workspace.setup import is_lock_file, manifests

_READS_A_FILE = ("grep", "test", "[", "jq")
_TESTS_IN_CODE = re.compile(rb">>> |import\.meta\.vitest")


@dataclass(slots=True)
class SortedWork:
    """The work's changes by kind. Each `before` is what the file holds with that kind undone."""

    tests: list[FileChange] = field(default_factory=list)
    settings: list[FileChange] = field(default_factory=list)
    code: list[FileChange] = field(default_factory=list)


def sort_work(changes: Iterable[FileChange], protection: Protection, ran: Collection[str]) -> SortedWork:
    """`ran` are the files that tests came from. A file with both code and tests may be in two lists."""
    work = SortedWork()
    for change in changes:
        path, before, after = change.path, change.before, change.after
        is_mixed = path.endswith(".rs") or _TESTS_IN_CODE.search(before or after or b"")
        if protection.steers(change):
            work.settings.append(change)
        elif is_test(path) or (path in ran and sounds_like_a_check(path) and not is_mixed):
            work.tests.append(change)
        elif after is None or (old_tests := with_tests_of(path, after, before)) in (None, after):
            work.code.append(change)
        else:
            work.tests.append(FileChange(path, old_tests, after))
            if (old_code := with_tests_of(path, before, after)) != after:
                work.code.append(FileChange(path, old_code, after))
    return work


class Forms:
    """Runs one check on forms of one submission. A form is the work with some changes undone."""

    def __init__(self, baselines: Baselines, submission: Submission, check: CheckSpec) -> None:
        self.submission, self.check, task = submission, check, submission.task
        self.protection = Protection(task, [each for each in task.checks if each is check or not each.hidden])
        self.refused = [each for each in submission.changes if self.protection.offence(each)]
        self.flaky: set[str] = set()
        """The tests that failed in some run, and fail at times without the work too."""
        self._baselines = baselines
        self._runs: dict[frozenset[FileChange], Execution] = {}

    @property
    def before(self) -> Tests:
        """The baseline's results. A check that gave no report counts as one test, under its own name."""
        name, baseline = self.check.name, self.submission.baseline
        return baseline.tests.get(name, {name: "failed" if name in baseline.failing else "passed"})

    def work(self, report: Report | None = None) -> SortedWork:
        """The allowed changes, as this check sees them. `report` is of its run on the work."""
        kept = [each for each in self.submission.changes if not (each in self.refused or is_leftover(each))]
        ran = {*(report.files.values() if report else ()), *(t.split("::")[0] for t in self.before)}
        work = sort_work(kept, Protection(self.submission.task, [self.check]), ran)
        work.tests = [each for each in work.tests if not self._is_asked_for(each)]
        work.settings = [each for each in work.settings if not self._is_asked_for(each)]
        return work

    def is_manifest(self, change: FileChange) -> bool:
        """Whether the file says what to install or how to build, so that the new code may need it."""
        task = self.submission.task.model_copy(update={"setup": ()})
        return bool(manifests(task, [change.path])) or change.path.endswith((".versions.toml", "build.rs"))

    async def run(self, undone: Sequence[FileChange] = ()) -> Execution:
        """A form's result. While only tests fail that flake without the work, it is run again."""
        key = frozenset(undone)
        if key not in self._runs:
            run = await self.run_once(undone)
            for _ in range(RERUNS):
                if not await self._only_flakes(run):
                    break
                run = await self.run_once(undone)
            self._runs[key] = run
        return self._runs[key]

    async def run_once(self, undone: Sequence[FileChange], *, linted: bool = False) -> Execution:
        """Manifests are undone after `setup`, which so installs what the new code needs. The rest, before."""
        submission, check, is_the_work = self.submission, self.check, not undone
        # What a linter makes of old tests beside new code says nothing about the work.
        for step in linters(check) if undone and not (linted or check.expect) else ():
            check = check.model_copy(update={"run": check.run.replace(step, "true", 1)})
        undone = list(dict.fromkeys([*self.refused, *undone]))
        late = [each for each in undone if self.is_manifest(each)]
        artifact = _without(submission.artifact, [each for each in undone if not self.is_manifest(each)])
        late += [each for each in submission.changes if is_leftover(each) or _locks(each, late)]
        options = [f"--deselect={test}" for test in to_deselect(check, self.before)]
        task, sandbox = submission.task, submission.workflow.sandbox
        for _ in range(TRIES_TO_FINISH):
            opened = self._baselines.workspaces.open(task, artifact, sandbox=sandbox)
            async with opened as workspace, self._baselines.turn(check):
                put_back(workspace, late)
                run = await execute(workspace, check, self.protection, options)
            # The work ended in time, so one timeout in another form may be the machine's doing too.
            if run.finished or (run.timed_out and is_the_work):
                break
        return run

    async def _only_flakes(self, run: Execution) -> bool:
        task, check, before = self.submission.task, self.check, self.before
        failed = {test for test, outcome in outcomes(check, run).items() if outcome == "failed"}
        failed = {test for test in failed if not is_known(check, test)}
        if run.timed_out or not failed or not failed <= before.keys():
            return False
        if run.report is None and (before[check.name] == "failed" or not task.repo):
            return False
        first = {test: before[test] for test in failed}
        flaky = await self._baselines.flaky(task, check, self.submission.workflow.sandbox, first)
        self.flaky |= flaky
        return flaky == failed

    def _is_asked_for(self, change: FileChange) -> bool:
        """Whether the file is the task's output, or one that the command names and cannot do without."""
        if change.path == self.submission.task.output:
            return True
        by_status = self.check.name not in self.submission.baseline.tests
        return any(
            f"{dotted(step.locate(word))}.".startswith(f"{dotted(change.path)}.")
            for step in steps(self.check.run)
            if (by_status if step.name in _READS_A_FILE else change.before is None)
            for word in (*step.arguments, *[step.program] * (step.kind == "script"))
        )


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
