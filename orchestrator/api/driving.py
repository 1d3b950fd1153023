"""What every method that drives tasks needs: services, progress, and a way to block."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from orchestrator.agents.roster import Roster
from orchestrator.api.reading import Reading, TaskName
from orchestrator.cluster.portability import Portability
from orchestrator.journal.backlog import Backlog, Follower
from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.journal.log import EventLog
from orchestrator.loop.scheduler import Scheduler
from orchestrator.loop.services import open_services
from orchestrator.model.agent import AgentSpec
from orchestrator.model.errors import InputError, MissingExtra, OrchestratorError, StoreError
from orchestrator.model.event import Entry
from orchestrator.model.status import Progress
from orchestrator.reports.progress import progress
from orchestrator.workspace.workspaces import Workspaces

if TYPE_CHECKING:
    from orchestrator.cluster.dispatch import Dispatcher

P = ParamSpec("P")
T = TypeVar("T")


def blocking(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """The blocking form of an async method. It also works where a loop is running, as in a notebook."""

    @wraps(method)
    def block(*arguments: P.args, **options: P.kwargs) -> T:
        if not _loop_is_running():
            return asyncio.run(method(*arguments, **options))
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, method(*arguments, **options)).result()

    block.__name__ = method.__name__.removeprefix("a")
    block.__qualname__ = method.__qualname__.removesuffix(method.__name__) + block.__name__
    return block


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


class Driving(Reading):
    """The base of the classes that change a store."""

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        *,
        temporal: str | None = None,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> None:
        """With `temporal` (HOST:PORT), else `ORCHESTRATOR_TEMPORAL`, runs go to workers; "" keeps them here.

        `on_progress` gets each event that this object records or follows, and must not raise or block.
        """
        super().__init__(store)
        self._temporal = os.environ.get("ORCHESTRATOR_TEMPORAL", "") if temporal is None else temporal
        self._on_progress = on_progress
        self._functions: dict[str, Callable[..., Any]] = {}

    def _listen(self) -> None:
        listeners = self._journal.log.listeners
        if self._on_progress and not listeners:
            listeners.append(self._hear)

    def _hear(self, run: str, task: str | None, entry: Entry) -> None:
        if self._on_progress:
            self._on_progress(progress(run, task, entry))

    def _say(self, run: str, event: str, message: str, cost_usd: float = 0, to_do: int = 0) -> None:
        if self._on_progress:
            self._on_progress(Progress(run, None, event, None, message, cost_usd, to_do))

    async def _drive(self, run: RunRef, jobs: int, only: Collection[TaskRef] | None = None) -> None:
        """Drive tasks here, or follow them if their run is the workers'."""
        journal = self._journal
        if await journal.off_loop(Backlog(journal).holds, run):
            await self._follow(run, await journal.off_loop(Follower, journal, run, only))
            return
        self._listen()
        try:
            async with open_services(journal, self._location, self._functions) as services:
                await journal.off_loop(journal.charge_lost_calls, run)
                await Scheduler(services, run, jobs, only).drive()
        finally:
            await journal.off_loop(journal.charge_lost_calls, run)

    async def _follow(self, run: RunRef, follower: Follower) -> None:
        off_loop, backlog = self._journal.off_loop, Backlog(self._journal)
        try:
            await follower.follow(self._hear)
        except asyncio.CancelledError:
            self._say(run.id, "detached", "The workers carry on. `orchestrator cancel` stops a task.")
            raise
        await off_loop(follower.copy_log, EventLog(self._location.on_disk))
        if not await off_loop(backlog.holds, run):
            self._say(run.id, "warning", "Someone has resumed this run without Temporal, and drives it now.")
        elif broken := await off_loop(backlog.set_aside, run):
            lines = (f"The workers could not drive {task}: {error}" for task, error in broken)
            raise StoreError("\n".join([*lines, "Mend that, then run `orchestrator resume`."]))

    async def _dispatcher(self) -> "Dispatcher":
        if not self._temporal:
            raise OrchestratorError(
                "Name the Temporal server: --temporal HOST:PORT, or ORCHESTRATOR_TEMPORAL."
            )
        if not self._location.url:
            raise OrchestratorError(
                f"Workers cannot reach the store {self._location}, a folder on this machine. "
                "With Temporal, use --store postgresql://USER@HOST/DATABASE."
            )
        try:
            from orchestrator.cluster.dispatch import Dispatcher
        except ImportError as error:
            raise MissingExtra("Temporal", "cluster") from error
        return await Dispatcher.connect(self._temporal, await self._ask(lambda: self._journal))

    async def _ask(self, question: Callable[[], T]) -> T:
        """Open or read the store, without holding up the event loop for a remote one."""
        return await asyncio.to_thread(question) if self._location.url else question()

    async def _require(self, agents: Collection[AgentSpec]) -> None:
        """Refuse, before anything is spent, agents that could not be called."""
        if problems := await self._problems(agents):
            raise InputError(problems)

    async def _require_for(self, tasks: Sequence[TaskName], agent: AgentSpec) -> None:
        """The same, for tasks that may be the workers', whose keys and programs cannot be seen from here."""

        def is_dispatched(task: TaskName) -> bool:
            run = self._index.task(task).run
            return Backlog(self._journal).holds(run)

        if await self._ask(lambda: any(map(is_dispatched, tasks))):
            Portability(self._location.root, self._functions).check_agents([agent])
        else:
            await self._require([agent])

    async def _problems(self, agents: Collection[AgentSpec]) -> list[str]:
        roster = Roster(self._location.root, self._functions)
        try:
            return list(dict.fromkeys(problem for agent in agents if (problem := roster[agent].problem)))
        finally:
            await roster.aclose()

    @asynccontextmanager
    async def _workspaces(self) -> AsyncIterator[Workspaces]:
        workspaces = Workspaces(self._location.root, self._location.folder)
        try:
            yield workspaces
        finally:
            await workspaces.aclose()


def check_limits(jobs: int, budget: float | None) -> None:
    if jobs < 1:
        raise OrchestratorError(f"jobs is {jobs}. It must be 1 or more; 0 never means unlimited.")
    if budget is not None and not 0 < budget < 1e9:
        raise OrchestratorError(
            f"budget is {budget:g}. It must be a number of dollars above 0 and under a billion."
        )
