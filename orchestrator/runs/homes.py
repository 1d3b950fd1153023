"""Finds the run in which an input's tasks have their history."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from orchestrator.journal.index import Index, RunRef, TaskRef
from orchestrator.loading.task_list import Loaded
from orchestrator.model.identity import fingerprint
from orchestrator.model.status import State
from orchestrator.project import Project

NAMED = "--id "
"""Opens the name of an input that is no file."""


@dataclass(frozen=True, slots=True)
class Homes:
    """The runs of an input. `names` are its files, and are empty for Python objects and a bare prompt."""

    project: Project
    names: tuple[str, ...]

    @property
    def index(self) -> Index:
        return self.project.index

    def run_for(self, task_list: Iterable[Loaded]) -> RunRef | None:
        """The run of these files. Failing that, one that has one of the tasks and no file of its own."""
        index = self.index
        if runs := index.runs_of(self.names):
            return runs[0] if index.is_reconciled(runs[0]) or not self._went_back(runs, task_list) else None
        if not index.count_runs():
            return None
        refused: set[RunRef] = set()
        for each in task_list:
            for twin in index.twins(each.task.id, fingerprint(each.task, each.workflow)):
                if twin.run not in refused and self._may_join(twin.run, task_list):
                    return twin.run
                refused.add(twin.run)
        return None

    def _went_back(self, runs: list[RunRef], task_list: Iterable[Loaded]) -> bool:
        """Whether a task is as an earlier run has it, and not as the latest does.

        Formats 1 and 2 made a run for each version of a file. A new run then gathers each task's own.
        """
        latest, *earlier = map(self.index.fingerprints, runs)
        marks = ((each.task.id, fingerprint(each.task, each.workflow)) for each in task_list)
        changed = ((name, mark) for name, mark in marks if latest.get(name, mark) != mark)
        return any(held.get(name) == mark for name, mark in changed for held in earlier)

    def _may_join(self, run: RunRef, task_list: Iterable[Loaded]) -> bool:
        theirs = self.index.inputs(run)
        if self.names:  # The file was renamed.
            return bool(theirs) and not self.existing(theirs)
        # With no file, only its content says which task is meant. So an edited one is another task.
        held = self.index.fingerprints(run)
        shared = (each for each in task_list if each.task.id in held)
        return not theirs and all(
            held[each.task.id] == fingerprint(each.task, each.workflow) for each in shared
        )

    def existing(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name.startswith(NAMED) or (self.project.root / name).exists()]

    def earlier(self, task_id: str, mark: str, runs: Collection[RunRef]) -> tuple[TaskRef, bool] | None:
        """The task whose history a new one begins with, and whether it is the very same task.

        A task with that id in one of this input's other `runs` is the same task. A twin from another input
        is not, and counts only if its work was accepted.
        """
        if held := [task for run in runs if (task := self.index.task_in(run, task_id))]:
            alike = self.index.alike(task_id, mark)
            return next((task for task in held if task in alike), held[0]), True
        for twin in self.index.twins(task_id, mark)[:1]:
            if not (self.names or self.index.inputs(twin.run)):
                return twin, True
            status = self.index.task_status(twin)
            if status.state is State.ACCEPTED and not status.flagged:
                return twin, False
        return None
