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
from orchestrator.model.event import CallStarted, Entry, Event, Worked
from orchestrator.workspace.capacity import command_times

NEGLIGIBLE_SECONDS = 0.05
FUNDS_POLL_SECONDS = 0.1


class Fenced(Exception):
    """The task was cancelled or taken over, so this owner must let go of it."""


class Recorder:
    """Records the events of one claimed task. It is the loop's `CallRecorder`."""

    def __init__(self, commits: SharedCommits, claim: Claim, aside: Aside = nullcontext) -> None:
        self._commits, self._claim = commits, claim
        self.aside: Aside | None = aside
        self.starting = asyncio.Lock()
        self._unsynced: list[Entry] = []
        self.task, self.history = claim.task, claim.history

    def record(self, event: Event, trigger: Trigger | None = None) -> None:
        self._unsynced.append(advance(self.history, event, trigger))

    async def sync(self, *, release: bool = False) -> None:
        """Make everything so far durable. With `release`, give up the task too."""
        if self._unsynced or release:
            await self._write(release)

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
        return await self._commits.funds(self.task.run)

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
        entries, self._unsynced = self._unsynced, []
        outcome = await self._commits.submit(
            lambda commit: commit.append(self._claim, entries, release=release)
        )
        if outcome is Outcome.FENCED:
            raise Fenced
        return outcome
