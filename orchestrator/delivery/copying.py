"""`checkout` and `apply`, which copy work out of the store into a folder."""

import os
from collections import defaultdict
from pathlib import Path

from orchestrator.delivery.apply import Applied, apply_work
from orchestrator.delivery.choice import record_delivery, why_withheld, with_needs
from orchestrator.git.moving import Patch, move
from orchestrator.journal.index import TaskRef
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.event import Delivered
from orchestrator.model.status import State, TaskName
from orchestrator.project import Project
from orchestrator.workspace.workspaces import Workspaces


async def checkout(
    project: Project, task: TaskName, folder: str | os.PathLike[str], attempt: int | None
) -> None:
    _, history = project.look_up(task)
    number, work = history.attempt_with_work(attempt)
    made_on, now = history.attempts[number - 1].task, history.task
    async with project.gate() as gate:
        roots = gate.workspaces.roots
        # `submit` compares the folder with the present start, so older work is put on that where it fits.
        is_older = now.repo != made_on.repo and history.state is State.HANDOFF
        if is_older and work.patch and made_on.repo and now.repo:
            moved = await move(roots.cache, Patch(made_on.repo, work.patch), now.repo, roots.checkout(now))
            if not moved.conflicts:
                made_on, work = now, work.model_copy(update={"patch": moved.patch})
        await gate.workspaces.export(made_on, work, Path(folder))


class Applier:
    """Applies tasks one after another. What it has written is not read or merged again for a later one."""

    def __init__(self, project: Project, workspaces: Workspaces) -> None:
        self._project, self._workspaces = project, workspaces
        self._applied: set[TaskRef] = set()
        self._patches: defaultdict[str, set[bytes]] = defaultdict(set)
        """By repository."""

    async def apply(self, task: TaskName) -> Applied:
        project = self._project
        ref, history = project.look_up(task)
        work, needed = history.accepted_work(), with_needs(project, [ref], without=self._applied)
        if reason := why_withheld(project, needed):
            raise OrchestratorError(f"Cannot apply {ref.id}: {reason}")
        start, given = history.task.repo, history.given.repo
        written = self._patches[start.source if start else ""]
        earlier = []
        if start and given:
            earlier = [
                patch for patch in start.patches if patch not in given.patches and patch not in written
            ]
        for each, theirs in needed.items():
            attempt = theirs.accepted
            # Its recheck may have brought along the rest of the branch, which nobody asked for.
            if attempt and attempt.was_mended and attempt.rechecked and attempt.rechecked[1].patch in earlier:
                raise OrchestratorError(
                    f"Cannot apply {ref.id}: it is built on {each.id}, which was mended to fit a branch. "
                    f"To commit both: {project.location.command('land', str(ref))}"
                )
        applied = await apply_work(self._workspaces, history.task, work, earlier)
        written.update([*earlier, work.patch])
        if work.left_out:
            project.warn(f"{ref.id}: {work.omission}", ref.run.id)
        for each, theirs in needed.items():
            made = theirs.accepted and theirs.accepted.artifact
            if made and (each == ref or made.patch in earlier):
                event = Delivered(artifact_hash=made.hash, path=project.location.stored(applied.path))
                record_delivery(project, each, theirs, event)
                self._applied.add(each)
        return applied
