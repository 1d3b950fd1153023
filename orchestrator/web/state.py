"""What the web app keeps between requests."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from orchestrator.api import Orchestrator
from orchestrator.journal import paging
from orchestrator.journal.paging import Listed
from orchestrator.measure.audits import Piece
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.history import History
from orchestrator.model.status import Progress, RunSummary
from orchestrator.project import Project
from orchestrator.reports.task_log import TaskLog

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
    """Caches totals, and drives tasks in the background. Every method blocks, so it is called in a thread."""

    def __init__(self, store: str | None, warn: Callable[[str], None]) -> None:
        self.api, self._project = Orchestrator(store, on_progress=self._hear), Project(store)
        self.command, self._warn = self._project.location.command, warn
        self._driving: list[str] = []
        self.labelled: Piece | None = None
        """The piece that was last labelled here."""
        self._totals: dict[object, Total] = {}
        self._recent: deque[str] = deque(maxlen=RECENT)
        self.revision()  # A store that cannot be opened is reported now, not in the browser.
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        self._driver = threading.Thread(target=self._work, name="driver", daemon=True)
        self._driver.start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._driver.join()
        self.api.close()
        self._project.close()

    def revision(self) -> str:
        return f"{paging.revision(self._project.index)}-{len(self.interrupted())}"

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
        self.labelled = None
        if decided and decided not in self._recent:
            self._recent.appendleft(decided)

    def recent(self) -> list[TaskLog]:
        """Where the tasks that were last decided here stand now."""
        found = []
        for name in list(self._recent):
            with suppress(OrchestratorError):  # Its run was pruned.
                found.append(self.api.log(name))
        return found

    def interrupted(self) -> list[str]:
        """The runs that wait to be resumed. One that this server is starting on has no driver yet."""
        starting = set(self._driving)
        return [run for run in self._project.index.interrupted() if run not in starting]

    def latest_runs(self) -> list[tuple[str, str]]:
        return paging.latest_runs(self._project.index)

    def budget(self, run: str) -> float:
        index = self._project.index
        return index.funds(index.run(run))[0]

    def flagged(self, run: str | None) -> list[Listed]:
        index = self._project.index
        return paging.flagged(index, index.run(run) if run else None)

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

    def history(self, task: str) -> History:
        return self._project.look_up(task)[1]

    def drive(self, run: str, work: Callable[[], Awaitable[object]]) -> None:
        """Retry or resume in the background. Return once that is recorded, or raise its refusal."""
        recorded: Future[None] = Future()

        async def job() -> None:
            _recorded.set(recorded)
            self._driving.append(run)
            try:
                await work()
            except (Exception, asyncio.CancelledError) as error:
                if recorded.done():
                    why = str(error) or "The server was stopped."
                    self._warn(
                        f"Run {run} did not finish. {why} `{self.command('resume', run)}` continues it."
                    )
                else:
                    recorded.set_exception(error)
            finally:
                self._driving.remove(run)

        asyncio.run_coroutine_threadsafe(job(), self._loop)
        recorded.result()

    def _work(self) -> None:
        # A loop of their own, since driving calls the store directly. Leaving the block cancels them.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())

    def _hear(self, progress: Progress) -> None:
        recorded = _recorded.get(None)
        if progress.event == "warning":
            self._warn(progress.message)
        elif recorded and progress.event in ("decided", "driving") and not recorded.done():
            recorded.set_result(None)
