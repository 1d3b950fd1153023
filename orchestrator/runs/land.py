"""Copies work out of the store: `checkout` into a new folder, and `apply` into the user's checkout."""

import os
from pathlib import Path

from orchestrator.model.status import TaskName
from orchestrator.project import Project
from orchestrator.workspace.apply import Landed, apply_work


async def checkout(
    project: Project, task: TaskName, folder: str | os.PathLike[str], attempt: int | None
) -> None:
    _, history = project.look_up(task)
    async with project.gate() as gate:
        await gate.workspaces.export(history.task, history.attempt_with_work(attempt)[1], Path(folder))


async def apply(project: Project, task: TaskName) -> Landed:
    _, history = project.look_up(task)
    start, given = history.task.repo, history.given.repo
    earlier = [patch for patch in start.patches if patch not in given.patches] if start and given else []
    async with project.gate() as gate:
        return await apply_work(gate.workspaces, history.task, history.accepted_work(), earlier)
