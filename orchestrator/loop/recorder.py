"""Buffers one task's events and writes them to the journal at each sync."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial

from orchestrator.agents.caller import MakeWay
from orchestrator.journal.commit import Claim, Commit, Outcome
from orchestrator.journal.journal import SharedCommits
from orchestrator.loop.machine import Trigger, advance
from orchestrator.model.event import CallFinished, CallReported, CallStarted, Entry, Event, Worked
from orchestrator.system.capacity import command_times

NEGLIGIBLE_SECONDS = 0.05
FUNDS_POLL_SECONDS = 0.1
SHORT_REPLY = 20_000
"""A longer reply is synced before it is read, since reading it takes more than an instant."""


class Fenced(Exception):
    """The task was cancelled or taken over, so this owner must let go of it."""


@dataclass(slots=True)
class _Write:
    """Entries on their way to one commit. Until that begins, more may join them."""

    claim: Claim
    entries: list[Entry] = field(default_factory=list)
    release: bool = False

    def __call__(self, commit: Commit) -> Outcome:
        return commit.append(self.claim, self.entries, release=self.release)


class Recorder:
    """Records the events of one claimed task. It is the loop's `CallRecorder`."""

    def __init__(self, commits: SharedCommits, claim: Claim, make_way: MakeWay = nullcontext) -> None:
        self._commits, self.claim, self._make_way = commits, claim, make_way
        self.shields = 0
        """How many blocks are running that an interruption must wait for."""
        self.starting = asyncio.Lock()
        self._next = _Write(claim)
        self._queued: tuple[asyncio.Future[Outcome], CallFinished] | None = None
        """The outcome of `_next` where a reply has queued it, and nobody has waited for it yet."""
        self.task, self.history = claim.task, claim.history

    def record(self, event: Event, trigger: Trigger | None = None) -> None:
        self._open().entries.append(advance(self.history, event, trigger))

    async def sync(self, *, release: bool = False) -> None:
        """Make everything so far durable. With `release`, give up the task too."""
        if self._next.entries or release:
            await self._write(release)

    async def finish_call(self, event: CallFinished) -> None:
        """Record a reply. A short one is written once this task waits, in one commit with what follows it."""
        is_short = event.reply.stop not in ("tool_use", "fault") and len(event.reply.text) < SHORT_REPLY
        must_wait = self._next.entries or self._commits.journal.database.remote
        self.record(event)
        if is_short and not must_wait:
            self._queued = self._commits.submit(self._next), event
        else:
            await self.sync()

    def report(self, event: CallReported) -> None:
        """Write what a call in flight has cost, without waiting. The next sync meets any error too."""
        self.history.apply(event)
        self.write_unsynced(lambda commit: commit.note(self.task, [event]))

    def write_unsynced(self, work: Callable[[Commit], None]) -> None:
        """Queue a write that changes no state, and do not wait for it."""
        self._commits.submit(work).add_done_callback(asyncio.Future.exception)

    @contextmanager
    def shielded(self) -> Iterator[None]:
        self.shields += 1
        try:
            yield
        finally:
            self.shields -= 1

    @asynccontextmanager
    async def make_way(self) -> AsyncIterator[None]:
        with self.shielded():  # A task that waits for a batch asks for itself whether it is still wanted.
            async with self._make_way():
                yield

    async def confirm(self) -> None:
        """Sync, and raise `Fenced` if the task was cancelled or taken over, even with nothing to write."""
        await self._write(release=False)

    async def start_call(self, event: CallStarted) -> bool:
        """Durably start a call, unless its reservation does not fit in the run's budget."""
        entry = Entry(event, self.history.state, time.time(), event.attempt)
        self._open().entries.append(entry)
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

    async def sharers(self) -> int:
        journal = self._commits.journal
        return max(1, await journal.off_loop(journal.index.count_owned, self.task.run))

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

    def _open(self) -> _Write:
        """The write that a new entry can join."""
        if self._queued and self._queued[0].done():
            written, self._queued, self._next = self._queued[0], None, _Write(self.claim)
            written.result()  # Nothing may be recorded after a reply that was not.
        return self._next

    async def _write(self, release: bool) -> Outcome:
        self._open().release = release
        written = self._queued[0] if self._queued else self._commits.submit(self._next)
        self._queued, self._next = None, _Write(self.claim)
        if (outcome := await written) is Outcome.FENCED:
            raise Fenced
        return outcome
