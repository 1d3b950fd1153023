"""`prune`: removes runs from the store, and frees workspaces and clones."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.git import clones
from orchestrator.journal.pruning import remove_runs, undelivered
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.status import SETTLED, RunName
from orchestrator.project import Project

DAY_SECONDS = 86_400


@dataclass(frozen=True, slots=True)
class Pruned:
    """The runs that were removed, and the bytes of workspaces and clones that were freed."""

    runs: tuple[str, ...]
    freed_bytes: int
    kept: tuple[str, ...] = ()
    """For each old run that stays, a task whose work was never delivered."""


def prune(project: Project, runs: Sequence[RunName], older_than: float | None) -> Pruned:
    index = project.index
    doomed = [index.run(name) for name in runs]
    for run in doomed:
        if unsettled := sorted(set(index.states(run)) - set(SETTLED)):
            raise OrchestratorError(
                f"Run {run.id} has unsettled tasks ({', '.join(unsettled)}). "
                "Resume, decide or cancel them first."
            )
    kept = []
    idle = [] if older_than is None else index.idle_since(time.time() - older_than * DAY_SECONDS)
    for run in idle:
        if run in doomed or not set(index.states(run)) <= set(SETTLED):
            continue
        if task := undelivered(project.journal, run):
            kept.append(str(task))
        else:
            doomed.append(run)
    if doomed:
        remove_runs(project.journal, doomed)
    open_tasks = index.unsettled()
    repositories = {repo.source for task in open_tasks if (repo := project.journal.history(task).task.repo)}
    freed = clones.prune(project.root, repositories)
    return Pruned(tuple(dict.fromkeys(run.id for run in doomed)), freed, tuple(kept))
