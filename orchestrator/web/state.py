"""What the web app keeps between requests."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from orchestrator.api import Orchestrator
from orchestrator.journal import paging
from orchestrator.journal.paging import Listed
from orchestrator.journal.scans import Scan
from orchestrator.measure.audits import Audits, Piece
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.history import History
from orchestrator.model.status import Progress, RunSummary, TaskStatus
from orchestrator.project import Project

T = TypeVar("T")
CACHE_FACTOR = 20
"""A total is cached for this many times as long as it took, so that watching a large run is cheap."""
RECENT = 4
_recorded: ContextVar[Future[None]] = ContextVar("recorded")


@dataclass(frozen=True, slots=True)
class Total:
    """A cached result of a query that reads every task."""

    value: Any
    revision: str
    good_until: float


class WebState:
    """Caches totals and runs background retries. Every method blocks, so the server calls it in a thread."""

    def __init__(self, store: str | None, warn: Callable[[str], None]) -> None:
        self.api, self._project = Orchestrator(store, on_progress=_hear), Project(store)
        self._warn = warn
        self._totals: dict[object, Total] = {}
        self._recent: deque[str] = deque(maxlen=RECENT)
        self.revision()  # A store that cannot be opened is reported now, not in the browser.
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        self._retries = threading.Thread(target=self._work, name="retries", daemon=True)
        self._retries.start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._retries.join()
        self.api.close()
        self._project.close()

    def revision(self) -> str:
        return paging.revision(self._project.index)

    def total(self, key: object, revision: str, count: Callable[[], T]) -> tuple[T, bool]:
        """The cached or new result of `count`, and whether it is up to date with `revision`."""
        totals = self._totals  # If `changed` drops these meanwhile, it drops this answer too.
        total, began = totals.get(key), time.monotonic()
        if total is None or (total.revision != revision and began >= total.good_until):
            value = count()
            total = totals[key] = Total(value, revision, began + CACHE_FACTOR * (time.monotonic() - began))
        return cast(T, total.value), total.revision == revision

    def changed(self, decided: str | None = None) -> None:
        """Drop the cached totals after a person's action, and remember the task that they decided on."""
        self._totals = {}
        if decided and decided not in self._recent:
            self._recent.appendleft(decided)

    def recent(self) -> list[TaskStatus]:
        """Where the tasks that were last decided here stand now."""
        found, index = [], self._project.index
        for name in list(self._recent):
            with suppress(OrchestratorError):  # Its run was pruned.
                found.append(index.task_status(index.task(name)))
        return found

    def summary(self, run: str) -> tuple[RunSummary, dict[str, int]]:
        """A run's counts, by state and by failure."""
        index = self._project.index
        ref = index.run(run)
        return index.runs(ref)[0], paging.failures(index, ref)

    def count_waiting(self) -> int:
        return paging.count_waiting(self._project.index)

    def waiting(self, around: str | None) -> list[Listed]:
        index = self._project.index
        return paging.waiting(index, index.task(around).key if around else 0)

    def found_wrong(self, run: str | None) -> list[Piece]:
        """The pieces that were labelled bad, in the sample behind the wrong-accept rate."""
        index = self._project.index
        audits = Audits(Scan(index, run))
        pieces = (piece for pool in audits.pools()[:1] for piece in audits.pieces(pool))
        return sorted((piece for piece in pieces if piece.good is False), key=lambda piece: piece.ref)

    def history(self, task: str) -> History:
        return self._project.look_up(task)[1]

    def start_retry(self, task: str, guidance: str | None, handoff: int) -> None:
        """Start a retry in the background. Return once its decision is recorded, or raise its refusal."""
        recorded: Future[None] = Future()

        async def retry() -> None:
            _recorded.set(recorded)
            try:
                await self.api.aretry(task, guidance=guidance, handoff=handoff)
            except (Exception, asyncio.CancelledError) as error:
                if recorded.done():
                    why = str(error) or "The server was stopped."
                    self._warn(
                        f"The retry of {task} did not finish. {why} `orchestrator resume` continues it."
                    )
                else:
                    recorded.set_exception(error)

        asyncio.run_coroutine_threadsafe(retry(), self._loop)
        recorded.result()

    def _work(self) -> None:
        # A loop of their own, since a retry calls the store directly. Leaving the block cancels them.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())


def _hear(progress: Progress) -> None:
    recorded = _recorded.get(None)
    if recorded and progress.event == "decided" and not recorded.done():
        recorded.set_result(None)
