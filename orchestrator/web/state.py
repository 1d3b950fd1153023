"""What the web app keeps between requests."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from orchestrator.api import Orchestrator
from orchestrator.journal import paging
from orchestrator.model.base import digest
from orchestrator.model.status import WORKING, Progress, RunSummary, State
from orchestrator.project import Project

T = TypeVar("T")
CACHE_FACTOR = 20
"""A total is cached for this many times as long as it took, so that watching a large run is cheap."""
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
        self.api, self.project = Orchestrator(store, on_progress=self._hear), Project(store)
        self.command, self._warn = self.project.location.command, warn
        self._driving: list[str] = []
        self._totals: dict[object, Total] = {}
        self.revision()  # A store that cannot be opened is reported now, not in the browser.
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        self._driver = threading.Thread(target=self._work, name="driver", daemon=True)
        self._driver.start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._driver.join()
        self.api.close()
        self.project.close()

    def revision(self) -> str:
        return f"{paging.revision(self.project.index)}-{len(self.interrupted())}"

    def total(self, key: object, revision: str, count: Callable[[], T]) -> tuple[T, bool]:
        """The cached or new result of `count`, and whether it is up to date with `revision`."""
        totals = self._totals  # If `forget_totals` drops these meanwhile, it drops this answer too.
        total, began = totals.get(key), time.monotonic()
        if total is None or (total.revision != revision and began >= total.good_until):
            value = count()
            total = totals[key] = Total(value, revision, began + CACHE_FACTOR * (time.monotonic() - began))
        return cast(T, total.value), total.revision == revision

    def forget_totals(self) -> None:
        """After a person's action, whose effect they must see at once."""
        self._totals = {}

    def interrupted(self) -> list[str]:
        """The runs that wait to be resumed. One that this server is starting on has no driver yet."""
        starting = set(self._driving)
        return [run for run in self.project.index.interrupted() if run not in starting]

    def budget(self, run: str) -> float:
        index = self.project.index
        return index.funds(index.run(run))[0]

    def summary(self, run: str) -> tuple[RunSummary, dict[str, int]]:
        """A run's counts, by state and by failure."""
        index = self.project.index
        ref = index.run(run)
        return index.runs(ref)[0], paging.failures(index, ref)

    def unfinished(self, run: str) -> tuple[list[str], str]:
        """A run's unfinished tasks, and a stamp that changes with them and with which of them are paused."""
        index = self.project.index
        ref = index.run(run)
        paused = [str(task) for task in paging.walk(index, ref, State.PAUSED)]
        working = sorted(str(task) for state in WORKING for task in paging.walk(index, ref, state))
        return paused + working, digest(repr((paused, working)))

    def count_waiting(self) -> int:
        return paging.count_waiting(self.project.index)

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
                if not recorded.done():
                    recorded.set_result(None)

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
