"""Claims the tasks of a run, recovers those whose owner died, drives each, and releases it."""

import asyncio
import time
import traceback
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, nullcontext, suppress
from enum import Enum, auto
from functools import partial

from orchestrator.agents.batches import Uncollected, unsettled
from orchestrator.agents.caller import MakeWay, masked
from orchestrator.journal.activity import settle_checkpoint
from orchestrator.journal.commit import Claim, Commit
from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.loop.decisions import cancel_doomed
from orchestrator.loop.driver import Driver
from orchestrator.loop.notify import tell_of_task
from orchestrator.loop.recorder import Fenced, Recorder
from orchestrator.loop.services import Services
from orchestrator.model import event as e
from orchestrator.model.errors import OrchestratorError, StoreError
from orchestrator.model.status import WORKING, State
from orchestrator.system.secrets import mask

SUSPECT_CRASHES = 2
"""After this many crashes with no progress a task runs alone, so that its neighbours are not blamed."""
MOST_CRASHES = 4
TRACEBACK_FRAMES = 4
POLL_SECONDS = 0.25
"""How often to look for changes by other processes, such as an approval or a released task."""
MOST_ASIDE = 10_000
"""The tasks that may wait for batches at once, beside the `jobs`."""
STARTS_AT_ONCE = 25
"""Tasks start this many at a time. If all started at once, each commit would wait for all of them."""


class Ending(Enum):
    """Why an owner's claim on a task ended."""

    DONE = auto()
    """No owner has anything more to do."""
    STALLED = auto()
    """Paused, or its notice failed: it waits for the next resume."""
    TAKEN = auto()
    """Someone else has it, or has finished it."""
    SUSPECT = auto()
    """It has crashed repeatedly, and was released to be run alone."""


async def own(
    services: Services, task: TaskRef, *, alone: bool = True, make_way: MakeWay = nullcontext
) -> Ending:
    """Claim a task, drive it as far as it goes, and release it. `alone`: no other task is running."""
    commits, owner, since = services.commits, services.owner, time.time()
    try:
        claim = await commits.submit(partial(_claim, task=task, owner=owner))
        while claim:
            recorder = Recorder(commits, claim, make_way)
            try:
                return await _drive_claim(services, recorder, alone, since)
            except Fenced:
                await _give_up_calls(recorder)
                claim = await commits.submit(partial(_claim_again, ended=claim, owner=owner))
        return Ending.TAKEN
    except BaseException:
        # An orderly stop is no crash. If even this write fails, the next owner will count one.
        released = commits.submit(lambda commit: commit.release(task, owner))
        released.add_done_callback(lambda done: done.exception())
        raise


def _claim(commit: Commit, task: TaskRef, owner: str) -> Claim | None:
    if claim := commit.claim(task, owner):
        settle_checkpoint(commit, task, claim.history, after_crash=True)
    return claim


def _claim_again(commit: Commit, ended: Claim, owner: str) -> Claim | None:
    """Keep the edits of a task that a person interrupted, and let go. One that was steered goes on here."""
    if not commit.is_held(ended):
        return None
    settle_checkpoint(commit, ended.task, commit.history(ended.task))
    commit.release(ended.task, owner)
    return commit.claim(ended.task, owner)


async def _give_up_calls(recorder: Recorder) -> None:
    """Charge the calls that an interruption has ended."""
    for call in recorder.history.in_flight:
        recorder.record(call.loss.model_copy(update={"interrupted": True}))
    with suppress(Fenced):
        await recorder.sync()


async def _drive_claim(services: Services, recorder: Recorder, alone: bool, since: float) -> Ending:
    claim, history = recorder.claim, recorder.history
    _recover(recorder, claim)
    if history.crashes >= SUSPECT_CRASHES and history.state in WORKING and not alone:
        await recorder.sync(release=True)
        return Ending.SUSPECT
    if claim.from_dead_owner:
        await recorder.sync()
    try:
        with services.lookout.watching(recorder, since):
            await Driver(services, recorder).drive()
    except (Fenced, StoreError):
        raise
    except Exception as error:  # One task's breakage must not stop the others.
        recorder.record(_pause_for(error), "pause")
    await tell_of_task(services, recorder)
    if history.uncollected and history.state is not State.PAUSED:
        async with recorder.make_way():
            await _collect_unwanted(services, recorder)
    await recorder.sync(release=True)
    return Ending.STALLED if history.due else Ending.DONE


async def _collect_unwanted(services: Services, recorder: Recorder) -> None:
    """Record the cost of the calls in batches that a cancellation or a reload has left behind."""
    for call in recorder.history.uncollected:
        batcher = services.roster.batcher_of(call, recorder.history.workflow)
        await batcher.withdraw(call)
        try:
            reply = masked(await batcher.answer(call, None, recorder))
        except Uncollected as error:
            reply = unsettled(call, error.fault.message)
        recorder.record(e.CallFinished(call=call.started.call, reply=reply, seconds=0, discarded=True))


def _recover(recorder: Recorder, claim: Claim) -> None:
    history = claim.history
    for call in history.in_flight:
        recorder.record(call.loss)
    if history.cause == "waiting":
        recorder.record(e.WaitEnded())
    elif claim.from_dead_owner and history.state in WORKING and not history.uncollected:
        recorder.record(e.Recovered())
        if history.crashes >= MOST_CRASHES:
            reason = f"Its owner died {history.crashes} times in a row while this task was {history.state}."
            recorder.record(e.HandedOff(cause="crashes", reason=reason), "hand_off")


def _pause_for(error: Exception) -> e.Paused:
    if isinstance(error, OrchestratorError | OSError):
        problem = error.message if isinstance(error, OrchestratorError) else error
        return e.Paused(cause="setup", reason=mask(f"{problem}\nMend that."), remedy="resume")
    details = "".join(traceback.format_exception(error, limit=-TRACEBACK_FRAMES))
    reason = f"Something broke inside orchestrator. Please report it with these lines:\n{details}"
    return e.Paused(cause="setup", reason=mask(reason))


class Scheduler:
    """Drives a run's ready tasks, `jobs` at a time. It reads them by the page, to keep memory flat."""

    def __init__(
        self, services: Services, run: RunRef, jobs: int, only: Collection[TaskRef] | None = None
    ) -> None:
        self._services, self._journal, self._run, self._only = services, services.journal, run, only
        self._jobs, self._slots, self._room = jobs, asyncio.Semaphore(jobs), asyncio.Semaphore(MOST_ASIDE)
        self._active: set[TaskRef] = set()
        self._stalled: set[TaskRef] = set()
        self._suspects: list[TaskRef] = []
        self._task_ended = asyncio.Event()

    async def drive(self) -> None:
        """Drive tasks until no owner, in this process or another, has anything left to do."""
        try:
            async with asyncio.TaskGroup() as group:
                # These go first, since the others may have to wait for the money that they have reserved.
                if in_batches := await self._journal.off_loop(self._journal.reserving_for_batches, self._run):
                    await self._start_ready(group, in_batches)
                while await self._round(group):
                    pass
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _round(self, group: asyncio.TaskGroup) -> bool:
        self._task_ended.clear()
        await self._journal.off_loop(cancel_doomed, self._journal, self._run)
        await self._start_ready(group)
        if len(self._active) > self._jobs:  # Reading them all again as each one ends would take too long.
            await asyncio.sleep(POLL_SECONDS)
        elif self._active:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._task_ended.wait(), POLL_SECONDS)
        elif self._suspects:
            await self._slots.acquire()
            await self._work(self._suspects.pop(0), alone=True)
        else:
            return self._task_ended.is_set()
        return True

    async def _start_ready(self, group: asyncio.TaskGroup, keys: Collection[int] | None = None) -> None:
        async for task in self._ready():
            known = task in self._active or task in self._stalled or task in self._suspects
            if not known and (keys is None or task.key in keys):
                await self._slots.acquire()
                self._active.add(task)
                group.create_task(self._work(task))
                if len(self._active) % STARTS_AT_ONCE == 0:
                    await asyncio.sleep(0)

    @asynccontextmanager
    async def _make_way(self) -> AsyncIterator[None]:
        async with self._room:
            self._slots.release()
            try:
                yield
            finally:
                # When the run is stopping, a place may never come: a task that has not begun gives none back.
                if not ((task := asyncio.current_task()) and task.cancelling()):
                    await self._slots.acquire()

    async def _ready(self) -> AsyncIterator[TaskRef]:
        after = 0
        while page := await self._journal.off_loop(self._journal.index.ready, self._run, after):
            for task in page:
                if self._only is None or task in self._only:
                    yield task
            after = page[-1].key

    async def _work(self, task: TaskRef, *, alone: bool = False) -> None:
        try:
            ending = await own(self._services, task, alone=alone, make_way=self._make_way)
        finally:
            self._slots.release()
        if ending is Ending.TAKEN:
            await asyncio.sleep(POLL_SECONDS)
        elif ending is Ending.STALLED:
            self._stalled.add(task)
        elif ending is Ending.SUSPECT:
            self._suspects.append(task)
        self._active.discard(task)
        self._task_ended.set()
