"""Brings a task's stored work onto its present start, and rechecks accepted work, with no model."""

from collections.abc import Iterator

from orchestrator.git.moving import Patch, move, with_branch
from orchestrator.journal.index import TaskRef
from orchestrator.journal.journal import Journal
from orchestrator.loop import policy
from orchestrator.loop.recorder import Recorder
from orchestrator.loop.services import Services
from orchestrator.model import event as e
from orchestrator.model.artifact import Artifact
from orchestrator.model.attempt import Attempt
from orchestrator.model.grade import Baseline
from orchestrator.model.history import History
from orchestrator.model.text import listed


class StoredWork:
    """The earlier attempts of one claimed task, which has been prepared."""

    def __init__(self, services: Services, recorder: Recorder) -> None:
        self._gate, self._journal = services.gate, services.journal
        self._recorder, self._history, self._record = recorder, recorder.history, recorder.record

    async def recheck(self, attempt: Attempt, baseline: Baseline) -> None:
        """Accept an attempt again if it merges onto the start and passes the checks there."""
        if not attempt.basis.has_inputs(self._history.inputs):
            problem = "it was built on work that has been replaced"
            self._record(e.Rechecked(attempt=attempt.number, problem=problem), "recheck")
            return
        event = await self._rechecked(attempt, *await self._merged(attempt), baseline)
        if event.problem and (work := await self._merged_with_branch(attempt)):
            event = await self._rechecked(attempt, work, (), baseline)
        self._record(event, "recheck")

    async def _rechecked(
        self, attempt: Attempt, work: Artifact, conflicts: tuple[str, ...], baseline: Baseline
    ) -> e.Rechecked:
        """The outcome of the checks on `work`, which is the attempt's as it merged."""
        history, task = self._history, self._history.task
        red: list[str] = []
        if await self._journal.off_loop(_is_draft, self._journal, self._recorder.task):
            conflicts = ()  # The phase that went on from it has all of it, and is rechecked.
        elif not conflicts:
            checks = [check for check in task.checks if check.name not in attempt.overruled]
            with self._recorder.timed():
                submission = await self._gate.unpack(task, history.workflow, work, baseline)
                red = [
                    each.name for each in await self._gate.run_checks(submission, checks) if not each.passed
                ]
        if not (conflicts or red):
            return e.Rechecked(attempt=attempt.number, artifact=work)
        problem = f"it fails {listed(red)}" if red else f"it conflicts with the start. {'; '.join(conflicts)}"
        handoff = policy.outdated(attempt, problem)
        return e.Rechecked(attempt=attempt.number, problem=problem, red=tuple(red), handed_off=handoff)

    async def offer(self, baseline: Baseline) -> None:
        """Have the work from before an edit graded, where it still fits, before more is bought."""
        fitting = []
        for attempt in policy.worth_grading(self._history):
            work, conflicts = await self._merged(attempt)
            if conflicts:
                continue
            if not work.empty:
                fitting.append((attempt, work))
            elif attempt.accepted_by and policy.answers_the_task(self._history, attempt):
                await self.recheck(attempt, baseline)  # The start has it, so no change is left to judge.
                return
        for attempt, work in fitting:
            if self._is_elsewhere(attempt):
                self._record(e.Merged(attempt=attempt.number, artifact=work))
        self._record(e.Offered(attempts=tuple(attempt.number for attempt, _ in fitting)), "regrade")

    async def bring_along(self) -> None:
        """Put the attempts that the next one goes on from onto the start. One that does not fit is left."""
        for attempt in [each for each in self._history.standing if self._is_elsewhere(each)]:
            work, conflicts = await self._merged(attempt)
            self._record(e.Merged(attempt=attempt.number, artifact=None if conflicts or work.empty else work))

    def _is_elsewhere(self, attempt: Attempt) -> bool:
        """Whether the attempt's work is a patch against another start."""
        task, work = self._history.task, attempt.work
        return bool(work and work.kind == "patch" and not task.external and attempt.task.repo != task.repo)

    async def _merged(self, attempt: Attempt) -> tuple[Artifact, tuple[str, ...]]:
        """The attempt's work on the present start, and the conflicts."""
        task, work, roots = self._history.task, attempt.work, self._gate.workspaces.roots
        assert work
        if not (self._is_elsewhere(attempt) and attempt.task.repo and task.repo):
            return work, ()
        patch, checkout = Patch(attempt.task.repo, work.patch), roots.checkout(task)
        moved = await move(roots.cache, patch, task.repo, checkout)
        if moved.conflicts:
            later = await self._journal.off_loop(list, _neighbours(self._journal, self._recorder.task, patch))
            moved = await move(roots.cache, patch, task.repo, checkout, later) if later else moved
        return work.model_copy(update={"hash": moved.tree, "patch": moved.patch}), moved.conflicts

    async def _merged_with_branch(self, attempt: Attempt) -> Artifact | None:
        """Mended work on the present start, with the branch that it was fitted to. None if they conflict."""
        task, work, roots = self._history.task, attempt.work, self._gate.workspaces.roots
        checkout = roots.checkout(task)
        if not (attempt.was_mended and work and attempt.task.repo and task.repo and checkout):
            return None
        whole = await with_branch(roots.cache, Patch(attempt.task.repo, work.patch), task.repo, checkout)
        moved = await move(roots.cache, whole, task.repo, checkout) if whole else None
        if not moved or moved.conflicts:
            return None
        return work.model_copy(update={"hash": moved.tree, "patch": moved.patch})


def _is_draft(journal: Journal, task: TaskRef) -> bool:
    """Whether a later phase goes on from the task's work."""
    return any(journal.history(each).given.continues == task.id for each in journal.index.needing(task))


def _neighbours(journal: Journal, task: TaskRef, work: Patch) -> Iterator[Patch]:
    """The work that was accepted for the run's other tasks, where it changes a file that `work` does."""
    others = journal.index.tried_beside(task)
    for attempt in filter(None, map(_standing_work, map(journal.history, others))):
        repo, patch = attempt.task.repo, attempt.work.patch if attempt.work else b""
        if repo and repo.source == work.start.source and _files(patch) & _files(work.patch):
            yield Patch(repo, patch)


def _standing_work(history: History) -> Attempt | None:
    return history.accepted or history.rechecking


def _files(patch: bytes) -> set[bytes]:
    return {line for line in patch.split(b"\n") if line.startswith(b"diff --git ")}
