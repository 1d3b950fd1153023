"""Drives the tasks of a run, a number at a time, each once those that it needs are accepted."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import suppress

from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.loop.decisions import cancel_doomed
from orchestrator.loop.owning import Ending, own
from orchestrator.loop.services import Services

POLL_SECONDS = 0.25
"""How soon the work of other processes is noticed: an approval, or a task that they let go of."""
WAVE = 25
"""Tasks start this many at a time. In step, each would wait at every commit for all the others' work."""


class Scheduler:
    """Tasks are read a page at a time, so a run's size does not show in memory."""

    def __init__(
        self, services: Services, run: RunRef, jobs: int, only: Collection[TaskRef] | None = None
    ) -> None:
        self._services, self._journal, self._run, self._only = services, services.journal, run, only
        self._slots = asyncio.Semaphore(jobs)
        self._active: set[TaskRef] = set()
        self._stalled: set[TaskRef] = set()
        self._suspects: list[TaskRef] = []
        self._news = asyncio.Event()

    async def drive(self) -> None:
        """Return when nothing is left that this run's owners, here or elsewhere, can do."""
        try:
            async with asyncio.TaskGroup() as group:
                while await self._round(group):
                    pass
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _round(self, group: asyncio.TaskGroup) -> bool:
        self._news.clear()
        await self._journal.off_loop(cancel_doomed, self._journal, self._run)
        async for task in self._ready():
            if task not in self._active and task not in self._stalled and task not in self._suspects:
                await self._slots.acquire()
                self._active.add(task)
                group.create_task(self._work(task))
                if len(self._active) % WAVE == 0:
                    await asyncio.sleep(0)
        if self._active:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), POLL_SECONDS)
        elif self._suspects:
            await self._slots.acquire()
            await self._work(self._suspects.pop(0), alone=True)
        else:
            return self._news.is_set()
        return True

    async def _ready(self) -> AsyncIterator[TaskRef]:
        after = 0
        while page := await self._journal.off_loop(self._journal.index.ready, self._run, after):
            for task in page:
                if self._only is None or task in self._only:
                    yield task
            after = page[-1].key

    async def _work(self, task: TaskRef, *, alone: bool = False) -> None:
        try:
            ending = await own(self._services, task, alone=alone)
        finally:
            self._slots.release()
        if ending is Ending.TAKEN:
            await asyncio.sleep(POLL_SECONDS)
        elif ending is Ending.STALLED:
            self._stalled.add(task)
        elif ending is Ending.SUSPECT:
            self._suspects.append(task)
        self._active.discard(task)
        self._news.set()
