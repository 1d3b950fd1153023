"""A project: its root, its store, the Python functions that it was given, and where progress goes."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from orchestrator.journal.database import Database
from orchestrator.journal.index import Index, TaskRef
from orchestrator.journal.location import Location
from orchestrator.journal.sqlite import Sqlite
from orchestrator.model.status import Progress, TaskName

if TYPE_CHECKING:
    from orchestrator.gate.gate import Gate
    from orchestrator.journal.journal import Journal
    from orchestrator.model.event import Entry
    from orchestrator.model.history import History

T = TypeVar("T")


class Project:
    """What every command works on. The store is opened on first use, and reading never creates one.

    So that `status` starts quickly, what it does not need is imported where it is used.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        temporal: str | None = None,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> None:
        self.location = Location.find(store)
        self.root = self.location.root
        self.temporal = os.environ.get("ORCHESTRATOR_TEMPORAL", "") if temporal is None else temporal
        self.functions: dict[str, Callable[..., Any]] = {}
        self._on_progress = on_progress

    @cached_property
    def _database(self) -> Database:
        return self.location.open()

    @property
    def index(self) -> Index:
        return Index(self._database if self.location.exists else Sqlite(None))

    @cached_property
    def journal(self) -> Journal:
        from orchestrator.journal.journal import Journal

        return Journal(self._database, self.location.folder)

    def close(self) -> None:
        if "_database" in vars(self):
            self._database.close()

    def look_up(self, task: TaskName) -> tuple[TaskRef, History]:
        ref = self.index.task(task)
        return ref, self.journal.history(ref)

    async def ask(self, question: Callable[[], T]) -> T:
        """Call a function that reads the store, in a thread if the store is remote."""
        import asyncio

        return await asyncio.to_thread(question) if self.location.url else question()

    @asynccontextmanager
    async def gate(self) -> AsyncIterator[Gate]:
        """A gate whose workspaces are removed when the block ends."""
        from orchestrator.gate.gate import Gate
        from orchestrator.workspace.workspaces import Workspaces

        workspaces = Workspaces(self.root, self.location.folder)
        try:
            yield Gate(workspaces, self.root, self.functions)
        finally:
            await workspaces.aclose()

    def report(self, run: str, event: str, message: str, cost_usd: float = 0, to_do: int = 0) -> None:
        """Tell `on_progress` something that is not an event of a task."""
        if self._on_progress:
            self._on_progress(Progress(run, None, event, None, message, cost_usd, to_do))

    def listen(self) -> None:
        """From now on, tell `on_progress` each event that this process records."""
        if self._on_progress and not self.journal.log.listeners:
            self.journal.log.listeners.append(self.hear)

    def hear(self, run: str, task: str | None, entry: Entry) -> None:
        from orchestrator.reports.progress import progress

        if self._on_progress:
            self._on_progress(progress(run, task, entry))
