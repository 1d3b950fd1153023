"""Saves a worker's edits while it works, so that they can be read, and outlast an interruption or a crash."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from orchestrator.git.repository import GitError
from orchestrator.journal.activity import set_checkpoint
from orchestrator.loop.recorder import Fenced, Recorder
from orchestrator.model.artifact import Artifact
from orchestrator.model.errors import SetupError, UnusableWork
from orchestrator.model.event import Drafted

LEAST_SECONDS, MOST_SECONDS = 1, 30
REST = 10
"""The time between two checkpoints is this many times what the last one took, within those bounds."""


class Checkpoints:
    """The checkpoints of one attempt. `snapshot` gives its edits as they stand."""

    def __init__(self, recorder: Recorder, snapshot: Callable[[], Awaitable[Artifact]]) -> None:
        self._recorder, self._snapshot = recorder, snapshot
        self._lock = asyncio.Lock()
        self._saved: tuple[object, ...] = ()
        """What tells the saved edits from others. They may be too large to keep here."""
        self._has_workspace = True
        self._taking: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        """Take checkpoints during the block, and a last one if it is interrupted."""
        self._plan(LEAST_SECONDS)
        try:
            try:
                yield
            finally:
                await self._end()
        except (Fenced, asyncio.CancelledError):
            await self._take()
            raise
        except Exception:
            self._discard()
            raise
        self._discard()

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Have the workspace's git index alone. No interruption may end git, which would leave it locked."""
        with self._recorder.shielded():
            async with self._lock:
                yield

    @asynccontextmanager
    async def starting_over(self) -> AsyncIterator[None]:
        """Forget the edits, and take no checkpoint until the block has opened another workspace."""
        async with self.held():
            self._has_workspace = False
            self._discard()
        yield
        self._has_workspace = True

    def _plan(self, seconds: float) -> None:
        """A timer costs a quick attempt less than a task that sleeps would."""
        self._timer = asyncio.get_running_loop().call_later(seconds, self._begin)

    def _begin(self) -> None:
        if self._lock.locked():  # The final work may be being read, which needs no checkpoint after it.
            self._plan(LEAST_SECONDS)
        else:
            self._taking = asyncio.create_task(self._take_and_plan())

    async def _take_and_plan(self) -> None:
        async with self._lock:
            began = time.monotonic()
            await self._take()
        self._plan(min(max(LEAST_SECONDS, REST * (time.monotonic() - began)), MOST_SECONDS))

    async def _end(self) -> None:
        if self._taking:
            with self._recorder.shielded():
                await self._taking
        self._timer.cancel()

    async def _take(self) -> None:
        # The worker may be in the middle of anything. Then the checkpoint before stays.
        with suppress(OSError, GitError, SetupError, UnusableWork):
            edits = await self._snapshot() if self._has_workspace else None
            is_new = _identity(edits) != self._saved
            if edits and is_new and (self._saved or edits.tool_calls or not edits.empty):
                self._save(edits)

    def _discard(self) -> None:
        if self._saved:
            self._save(None)

    def _save(self, artifact: Artifact | None) -> None:
        recorder, self._saved = self._recorder, _identity(artifact)
        edits = Drafted(attempt=recorder.history.current.number, artifact=artifact) if artifact else None
        recorder.write_unsynced(partial(set_checkpoint, claim=recorder.claim, edits=edits))


def _identity(edits: Artifact | None) -> tuple[object, ...]:
    return (edits.hash, edits.tool_calls, edits.left_out) if edits else ()
