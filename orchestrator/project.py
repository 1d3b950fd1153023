"""A project: its root, its store, the Python functions that it was given, and where progress goes."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    aclosing,
    asynccontextmanager,
    nullcontext,
)
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from orchestrator.journal.database import Database
from orchestrator.journal.index import Index, TaskRef
from orchestrator.journal.location import Location
from orchestrator.journal.sqlite import Sqlite
from orchestrator.model.errors import MissingExtra, OrchestratorError
from orchestrator.model.status import Progress, TaskName
from orchestrator.system.blocking import run_to_end

if TYPE_CHECKING:
    from concurrent.futures import Future

    from orchestrator.agents.roster import Roster
    from orchestrator.gate.gate import Gate
    from orchestrator.journal.journal import Journal
    from orchestrator.model.event import Entry
    from orchestrator.model.history import History
    from orchestrator.reports.tracing import Tracing

T = TypeVar("T")
TRACING_SWITCHES = (
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_TRACES_EXPORTER",
)


class Project:
    """What every command works on. The store is opened on first use, and reading never creates one.

    So that `status` starts quickly, what it does not need is imported where it is used.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        temporal: str | None = None,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> None:
        self.location = Location.find(store)
        self.root = self.location.root
        self.temporal = os.environ.get("ORCHESTRATOR_TEMPORAL", "") if temporal is None else temporal
        self.functions: dict[str, Callable[..., Any]] = {}
        self._on_progress = on_progress
        self._await_in_turn: Callable[[Awaitable[object]], object] = run_to_end

    @cached_property
    def _database(self) -> Database:
        return self.location.open()

    @cached_property
    def _empty(self) -> Database:
        return Sqlite(None)

    @property
    def index(self) -> Index:
        return Index(self._database if self.location.exists else self._empty, self.location)

    @cached_property
    def journal(self) -> Journal:
        from orchestrator.journal.journal import Journal

        return Journal(self._database, self.location)

    def close(self) -> None:
        if "_database" in vars(self):
            self._database.close()
        if tracing := vars(self).get("_tracing"):
            tracing.close()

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

    def roster(self) -> AbstractAsyncContextManager[Roster]:
        """The agents, for calls outside a run. Their connections are closed when the block ends."""
        from orchestrator.agents.roster import Roster

        return aclosing(Roster(self.root, self.functions))

    def warn(self, message: str, run: str = "") -> None:
        self.report(run, "warning", message)

    def report(self, run: str, event: str, message: str, cost_usd: float = 0, to_do: int = 0) -> None:
        """Tell `on_progress` something that is not an event of a task."""
        self._tell(Progress(run, None, event, None, message, cost_usd, to_do))

    def listen(self) -> None:
        """From now on, pass each event that this process records to `on_progress` and to tracing."""
        if not (listeners := self.journal.log.listeners):
            listeners += filter(None, (self._on_progress and self.hear, self._tracing))

    def hear(self, run: str, task: str | None, entry: Entry) -> None:
        from orchestrator.reports.progress import progress

        self._tell(progress(run, task, entry, self.location))

    def traced(self, run: str) -> AbstractContextManager[None]:
        """The span of a run, if tracing is on."""
        return self._tracing.run(run) if self._tracing else nullcontext()

    @asynccontextmanager
    async def awaiting_progress(self) -> AsyncIterator[None]:
        """Await an async `on_progress` on this loop, an event at a time, and all before the block ends."""
        import asyncio

        loop, turn = asyncio.get_running_loop(), asyncio.Lock()
        waiting: set[Future[None]] = set()

        async def in_turn(answer: Awaitable[object]) -> None:
            async with turn:
                await answer

        def queue(answer: Awaitable[object]) -> None:
            waiting.add(future := asyncio.run_coroutine_threadsafe(in_turn(answer), loop))
            future.add_done_callback(waiting.discard)

        self._await_in_turn = queue
        try:
            yield
            await asyncio.gather(*map(asyncio.wrap_future, waiting.copy()))
        finally:
            if self._await_in_turn is queue:
                self._await_in_turn = run_to_end

    def _tell(self, progress: Progress) -> None:
        if self._on_progress and isinstance(answer := self._on_progress(progress), Awaitable):
            self._await_in_turn(answer)

    @cached_property
    def _tracing(self) -> Tracing | None:
        off = (
            os.getenv("OTEL_SDK_DISABLED", "").lower() == "true"
            or os.getenv("OTEL_TRACES_EXPORTER") == "none"
        )
        if off or not any(map(os.getenv, TRACING_SWITCHES)):
            return None
        try:
            from orchestrator.reports.tracing import Tracing

            return Tracing()
        except ImportError:  # The variables may be meant for other programs, so the run goes on.
            self.warn(str(MissingExtra("Tracing", "otel")))
        except OrchestratorError as error:
            self.warn(str(error))
        return None
