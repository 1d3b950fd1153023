"""Opening and reading the store. So that `status` starts quickly, the rest is imported where it is used."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from orchestrator.journal.database import Database
from orchestrator.journal.index import Index, TaskRef
from orchestrator.journal.location import Location
from orchestrator.journal.sqlite import Sqlite
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.status import RunName, RunStatus, RunSummary, TaskStatus

if TYPE_CHECKING:
    from orchestrator.journal.journal import Journal
    from orchestrator.model.artifact import Artifact
    from orchestrator.model.history import History
    from orchestrator.reports.task_log import TaskLog

TaskName = str | TaskStatus
"""A task's id, in the latest run that has it; `RUN/ID`; or a status that a method gave."""


class Reading:
    """What can be asked of a store without changing it. Reading never creates one."""

    def __init__(self, store: str | os.PathLike[str] | None = None) -> None:
        self._location = Location.find(store)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if "_database" in vars(self):
            self._database.close()

    def status(self, run: RunName | None = None) -> RunStatus:
        """The tasks of that run, or of the latest."""
        index = self._index
        return index.run_status(index.run(run))

    def runs(self) -> list[RunSummary]:
        """Every run, the latest first."""
        return self._index.runs()

    def inbox(self) -> list[TaskStatus]:
        """The tasks that are handed off or paused, in every run."""
        return self._index.inbox()

    def log(self, task: TaskName) -> "TaskLog":
        """The failure log: why the task stopped, each attempt, and what to do next."""
        from orchestrator.reports.task_log import task_log

        ref = self._index.task(task)
        return task_log(self._journal, ref)

    def events(self, task: TaskName) -> Iterator[dict[str, Any]]:
        """The task's raw events, in order."""
        from orchestrator.journal.log import envelope

        ref = self._index.task(task)
        for entry in self._journal.entries(ref):
            yield envelope(ref.run.id, ref.id, entry) | {"data": entry.event.model_dump(mode="json")}

    def output(self, task: TaskName, attempt: int | None = None) -> str:
        """The accepted text or patch, or what that attempt left.

        Bytes that are not UTF-8 come back with `.encode(errors="surrogateescape")`.
        """
        _, history = self._look_up(task)
        work = history.attempt_with_work(attempt)[1] if attempt is not None else accepted_work(history)
        return work.content().decode(errors="surrogateescape")

    @cached_property
    def _database(self) -> Database:
        return self._location.open()

    @property
    def _index(self) -> Index:
        return Index(self._database if self._location.exists else Sqlite(None))

    @cached_property
    def _journal(self) -> "Journal":
        from orchestrator.journal.journal import Journal

        return Journal(self._database, self._location.on_disk)

    def _look_up(self, task: TaskName) -> tuple[TaskRef, "History"]:
        ref = self._index.task(task)
        return ref, self._journal.history(ref)


def accepted_work(history: "History") -> "Artifact":
    if history.accepted and history.accepted.artifact:
        return history.accepted.artifact
    raise OrchestratorError(
        f"{history.task.id} is {history.state}, so it has no accepted work. "
        "`orchestrator log` says why, and `orchestrator output --attempt N` prints an attempt all the same."
    )
