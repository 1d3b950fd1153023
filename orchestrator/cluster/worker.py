"""The cluster worker: a process that drives tasks from Temporal and dispatches those that are waiting."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import Worker as TemporalWorker

from orchestrator.cluster.dispatch import ACTIVITY, Dispatcher, TaskWorkflow
from orchestrator.journal.backlog import Backlog, Waiting
from orchestrator.loop.notify import tell_of_end
from orchestrator.loop.scheduler import SUSPECT_CRASHES, Ending, own
from orchestrator.loop.services import Services, open_services
from orchestrator.model.errors import StoreError
from orchestrator.model.event import WaitSet, events_of
from orchestrator.project import Project
from orchestrator.system.secrets import mask

SWEEP_SECONDS = 0.5
BEAT_SECONDS = 2
LINGER_SECONDS = 60
"""How long a run's clients, baselines and set-ups are kept for its next task."""


@dataclass(slots=True)
class RunServices:
    """The services that one run's tasks share. Each `resume` gets new ones, which forget earlier outages.

    Runs do not share transactions either: two that locked the same runs in opposite order would deadlock.
    """

    services: Services
    stack: AsyncExitStack
    users: int = 0
    used: float = field(default_factory=time.monotonic)


class IsolationLock:
    """Runs a task alone after repeated crashes, so that another crash interrupts no other task."""

    def __init__(self) -> None:
        self._entry_lock, self._empty, self._running = asyncio.Lock(), asyncio.Event(), 0

    @asynccontextmanager
    async def enter(self, *, alone: bool) -> AsyncIterator[None]:
        async with self._entry_lock:
            if alone:
                if self._running:
                    await self._empty.wait()
                yield
                return
            self._running += 1
            self._empty.clear()
        try:
            yield
        finally:
            self._running -= 1
            if not self._running:
                self._empty.set()


class Worker:
    """Drives the tasks that Temporal sends. It keeps no state that the journal does not have."""

    def __init__(self, project: Project, wait: float | None = None) -> None:
        """`wait` is for the runs that were submitted without one."""
        self._project, self._journal, self._wait = project, project.journal, wait
        self._backlog, self._isolation = Backlog(project.journal), IsolationLock()
        self._by_run: dict[tuple[int, int], RunServices] = {}
        self._opening = asyncio.Lock()

    async def serve(self, dispatcher: Dispatcher, jobs: int) -> None:
        """Take tasks from Temporal, `jobs` at a time, and dispatch waiting ones, until cancelled."""
        polling = TemporalWorker(
            dispatcher.client,
            task_queue=dispatcher.queue,
            workflows=[TaskWorkflow],
            activities=[self.drive_task],
            max_concurrent_activities=jobs,
            max_cached_workflows=0,  # A cached workflow would wait for its worker, though that had died.
        )
        try:
            async with polling:
                while True:
                    await self._sweep(dispatcher)
                    await self._close_idle(LINGER_SECONDS)
                    await asyncio.sleep(SWEEP_SECONDS)
        finally:
            await self._close_idle(0)

    @activity.defn(name=ACTIVITY)
    async def drive_task(self, key: int) -> None:
        """Drive one task and send heartbeats. Losing Temporal does not cancel it, so no call is wasted."""
        driving = asyncio.create_task(self._try_task(key))
        while not driving.done():
            activity.heartbeat()
            with suppress(asyncio.CancelledError):
                await asyncio.wait([driving], timeout=BEAT_SECONDS)
            if activity.is_worker_shutdown() and not driving.cancelling():
                driving.cancel()
        if driving.cancelled() or not driving.result():
            raise ApplicationError(
                "The task waits for another try.", category=ApplicationErrorCategory.BENIGN
            )

    async def _try_task(self, key: int) -> bool:
        """Claim and drive a task. False means that it still waits, so Temporal should try again."""
        off_loop, waiting = self._journal.off_loop, None
        try:
            waiting = await off_loop(self._backlog.waiting, key)
            ending = await self._own(waiting) if waiting else Ending.DONE
            # Also where the task is done, since the worker that did it may have died before it told.
            if run := await off_loop(self._backlog.run_of, key):
                await tell_of_end(self._journal, run, self._project.root)
            return ending in (Ending.DONE, Ending.STALLED) or not await off_loop(self._backlog.waiting, key)
        except StoreError as error:
            self._project.warn(str(error))
            problem = str(error)
        except Exception as error:
            problem = mask(f"{type(error).__name__}: {error}")
            self._project.warn(f"{waiting and waiting.task} failed on this cluster worker: {problem}")
        if waiting:
            with suppress(StoreError):
                await off_loop(self._backlog.broke, waiting.task, problem)
        return False

    async def _own(self, waiting: Waiting) -> Ending:
        task, journal = waiting.task, self._journal
        crashes = (await journal.off_loop(journal.history, task)).crashes if waiting.started else 0
        alone = crashes + waiting.orphaned >= SUSPECT_CRASHES
        async with self._isolation.enter(alone=alone), self._services_for(waiting) as services:
            # While it waited for the isolation lock, another worker may have driven it to a pause.
            if not await journal.off_loop(self._backlog.waiting, task.key):
                return Ending.TAKEN
            try:
                return await own(services, task, alone=alone)
            except StoreError:
                while True:  # This owner lives on, so nobody else could take the task from it.
                    with suppress(StoreError):
                        await services.commits.submit(lambda commit: commit.release(task, services.owner))
                        break
                    await asyncio.sleep(BEAT_SECONDS)
                raise

    @asynccontextmanager
    async def _services_for(self, waiting: Waiting) -> AsyncIterator[Services]:
        key = waiting.task.run.key, waiting.since
        async with self._opening:
            if key not in self._by_run:
                stack, wait = AsyncExitStack(), await self._journal.off_loop(self._wait_of, waiting)
                services = await stack.enter_async_context(
                    open_services(self._project, waiting.task.run, wait)
                )
                self._by_run[key] = RunServices(services, stack)
        shared = self._by_run[key]
        shared.users += 1
        try:
            yield shared.services
        finally:
            shared.users, shared.used = shared.users - 1, time.monotonic()

    def _wait_of(self, waiting: Waiting) -> float | None:
        asked = events_of(WaitSet, self._journal.entries(waiting.task.run))
        return asked[-1].seconds if asked and asked[-1].seconds is not None else self._wait

    async def _close_idle(self, idle_seconds: float) -> None:
        for key, shared in list(self._by_run.items()):
            if not shared.users and time.monotonic() - shared.used >= idle_seconds:
                await self._by_run.pop(key).stack.aclose()

    async def _sweep(self, dispatcher: Dispatcher) -> None:
        try:
            for run in await self._journal.off_loop(self._backlog.open_runs):
                if problem := await dispatcher.sweep(run):
                    self._project.warn(problem)
        except StoreError as error:
            self._project.warn(str(error))
