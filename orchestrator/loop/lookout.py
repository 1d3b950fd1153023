"""Connects an owner's busy tasks with other processes: their steps go out, and interruptions come in."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from orchestrator.journal import activity
from orchestrator.journal.journal import SharedCommits
from orchestrator.loop.recorder import Fenced, Recorder
from orchestrator.model.base import scrub
from orchestrator.model.errors import StoreError
from orchestrator.system.activity import shown_to
from orchestrator.system.secrets import mask

BEAT_SECONDS = 0.5
GRACE_SECONDS = 2
"""For a call that would be charged its worst case if it were dropped. Its reply may be nearly there."""
STEP_LIMIT = 200


class _Watched:
    """One task, for as long as it is driven."""

    def __init__(self, recorder: Recorder, since: float) -> None:
        self.recorder, self.since = recorder, since
        self.driving = asyncio.current_task()
        self.steps = deque[tuple[float, float, float, str]](maxlen=activity.STEPS_KEPT)
        self.is_seen = self.is_interrupted = False
        self._fenced_at: float | None = None

    def add(self, step: str) -> None:
        now, calls = time.time(), self.recorder.history.calls.values()
        self.steps.append((now, now - self.since, sum(call.cost_so_far for call in calls), step))

    def interrupt(self) -> None:
        """Cancel whatever the task awaits, which ends its processes. If it is too soon, ask again."""
        self._fenced_at = self._fenced_at or time.monotonic()
        started = (call.started for call in self.recorder.history.in_flight)
        grace = (
            GRACE_SECONDS if any(each.reserved_usd and each.presumed_usd is None for each in started) else 0
        )
        is_time = time.monotonic() >= self._fenced_at + grace and not self.recorder.shields
        if is_time and self.driving and not self.is_interrupted:
            self.is_interrupted = True
            self.driving.cancel()


class Lookout:
    """Serves all of an owner's tasks with one query and one commit a beat. A quicker task costs neither."""

    def __init__(self, commits: SharedCommits) -> None:
        self._commits = commits
        self._watched: set[_Watched] = set()

    @contextmanager
    def watching(self, recorder: Recorder, since: float) -> Iterator[None]:
        """Store the steps of the block, and end it with `Fenced` soon after its claim has ended."""
        self._watched.add(watched := _Watched(recorder, since))
        try:
            with shown_to(watched.add):
                yield
        except asyncio.CancelledError:
            if watched.is_interrupted and watched.driving and not watched.driving.uncancel():
                raise Fenced from None
            raise
        finally:
            self._watched.remove(watched)
            if watched.is_seen:
                self._store_steps(watched)

    async def run(self) -> None:
        """Beat until cancelled."""
        while True:
            earlier = set(self._watched)
            await asyncio.sleep(BEAT_SECONDS)
            if lasting := earlier & self._watched:
                with suppress(StoreError):  # Each task meets it at its next sync.
                    await self._beat(lasting)

    async def _beat(self, lasting: set[_Watched]) -> None:
        for watched in lasting:
            watched.is_seen = True
            self._store_steps(watched)
        journal, keys = self._commits.journal, [each.recorder.task.key for each in lasting]
        epochs = await journal.off_loop(activity.epochs, journal.database.query, keys)
        for watched in lasting & self._watched:
            if epochs.get(watched.recorder.task.key) != watched.recorder.claim.epoch:
                watched.interrupt()

    def _store_steps(self, watched: _Watched) -> None:
        if steps := [(at, seconds, usd, _line(step)) for at, seconds, usd, step in watched.steps]:
            watched.steps.clear()
            watched.recorder.write_unsynced(
                partial(activity.add_steps, task=watched.recorder.task, steps=steps)
            )


def _line(step: str) -> str:
    masked = mask(scrub(step))  # Before the cut, which could leave half of a secret.
    line = " ".join(masked.replace("\0", " ").split())
    return line if len(line) <= STEP_LIMIT else line[: STEP_LIMIT - 1] + "…"
