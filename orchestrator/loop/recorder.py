"""Buffers one task's events and writes them to the journal at each sync."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from orchestrator.agents.caller import Aside
from orchestrator.journal.commit import Claim, Outcome
from orchestrator.journal.journal import SharedCommits
from orchestrator.loop.machine import Trigger, advance
from orchestrator.model.event import CallFinished, CallStarted, Entry, Event, Worked
from orchestrator.workspace.capacity import command_times

NEGLIGIBLE_SECONDS = 0.05
FUNDS_POLL_SECONDS = 0.1
SHORT_REPLY = 20_000
"""A longer reply is synced before it is read, since reading it takes more than an instant."""


class Fenced(Exception):
    """The task was cancelled or taken over, so this owner must let go of it."""


class Recorder:
    """Records the events of one claimed task. It is the loop's `CallRecorder`."""

    def __init__(self, commits: SharedCommits, claim: Claim, aside: Aside = nullcontext) -> None:
        self._commits, self._claim = commits, claim
        self.aside: Aside | None = aside
        self.starting = asyncio.Lock()
        self._unsynced: list[Entry] = []
        self._queued: tuple[asyncio.Future[Outcome], CallFinished] | None = None
        """A reply's write that nobody has waited for yet."""
        self.task, self.history = claim.task, claim.history

    def record(self, event: Event, trigger: Trigger | None = None) -> None:
        self._unsynced.append(advance(self.history, event, trigger))

    async def sync(self, *, release: bool = False) -> None:
        """Make everything so far durable. With `release`, give up the task too."""
        if self._unsynced or release or self._queued:
            await self._write(release)

    async def finish_call(self, event: CallFinished) -> None:
        """Record a reply. A short one is written once this task waits, in one commit with what follows it."""
        is_short = event.reply.stop not in ("tool_use", "fault") and len(event.reply.text) < SHORT_REPLY
        must_wait = self._unsynced or self._queued or self._commits.journal.database.remote
        self.record(event)
        if is_short and not must_wait:
            self._queued = self._submit(release=False), event
        else:
            await self.sync()

    async def confirm(self) -> None:
        """Sync, and raise `Fenced` if the task was cancelled or taken over, even with nothing to write."""
        await self._write(release=False)

    async def start_call(self, event: CallStarted) -> bool:
        """Durably start a call, unless its reservation does not fit in the run's budget."""
        entry = Entry(event, self.history.state, time.time(), event.attempt)
        self._unsynced.append(entry)
        if await self._write(release=False) is Outcome.NO_FUNDS:
            return False
        self.history.apply(event)
        self.history.enter(entry)
        return True

    async def funds(self) -> tuple[float, float, float]:
        budget, spent, reserved = await self._commits.funds(self.task.run)
        if self._queued and not self._queued[0].done():
            finished = self._queued[1]
            spent += finished.reply.cost_usd or 0
            reserved -= self.history.calls[finished.call].started.reserved_usd
        return budget, spent, reserved

    async def wait_for_funds(self) -> None:
        """Wait briefly for other calls to free budget, and charge the reservations of dead owners."""
        await self.sync()
        journal = self._commits.journal
        await journal.off_loop(partial(journal.charge_lost_calls, self.task.run, batched=True))
        await asyncio.sleep(FUNDS_POLL_SECONDS)

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Count the commands that the block runs towards the task's active time."""
        with command_times() as times:
            try:
                yield
            finally:
                if sum(times) > NEGLIGIBLE_SECONDS:
                    self.record(Worked(seconds=round(sum(times), 3)))

    async def _write(self, release: bool) -> Outcome:
        queued, self._queued = self._queued, None
        if queued and queued[0].done():
            queued[0].result()  # Nothing may be recorded after a reply that was not.
        if (outcome := await self._submit(release)) is Outcome.FENCED:
            raise Fenced
        return outcome

    def _submit(self, release: bool) -> "asyncio.Future[Outcome]":
        entries, self._unsynced = self._unsynced, []
        return self._commits.submit(lambda commit: commit.append(self._claim, entries, release=release))
