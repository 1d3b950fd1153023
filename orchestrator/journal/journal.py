"""Reads and writes the journal's events, and batches the writes of concurrent tasks."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVarTuple

from orchestrator.journal.commit import Commit
from orchestrator.journal.database import Database, T, Transaction
from orchestrator.journal.index import Index, RunRef, TaskRef
from orchestrator.journal.location import Location
from orchestrator.journal.log import EventLog, LogLine
from orchestrator.journal.streams import STREAM, RunBlobs
from orchestrator.model.errors import StoreError
from orchestrator.model.event import Entry, Event
from orchestrator.model.history import History
from orchestrator.model.text import listed

Arguments = TypeVarTuple("Arguments")
REMEMBERED_BLOBS = 50_000
NO_OWNER = "nobody"
"""An owner that is never alive."""
_THREADS = ThreadPoolExecutor(16, "journal")
"""Separate from the event loop's pool, which waiting for an unreachable server would use up."""


class Journal:
    """The stored events of all runs and tasks, from which every state is derived."""

    def __init__(self, database: Database, location: Location) -> None:
        self.database, self.location = database, location
        self.index = Index(database, location)
        self.log = EventLog(location.folder)
        self._stored: set[tuple[int, str]] = set()

    def entries(self, stream: TaskRef | RunRef) -> list[Entry]:
        if isinstance(stream, TaskRef):
            run, rows = stream.run, self.database.query(STREAM.format("= ?"), (stream.run.key, stream.key))
        else:
            run, rows = stream, self.database.query(STREAM.format("IS NULL"), (stream.key,))
        return list(map(RunBlobs(run.key, self.database.query).decode, rows))

    def history(self, task: TaskRef) -> History:
        return History.of(self.entries(task))

    def verify(self) -> None:
        """Read the whole embedded store, and raise if it is damaged. A server checks its own pages."""
        self.database.verify()
        if self.database.remote:
            return
        damaged: dict[str, StoreError] = {}
        for task in self.index.refs("1 = 1"):
            try:
                self.entries(task)
            except StoreError as error:
                damaged[str(task)] = error
        if damaged:
            raise StoreError(f"Cannot read {listed([*damaged])}. {next(iter(damaged.values()))}")

    def commit(self, work: Callable[[Commit], T]) -> T:
        """Do `work` in one durable transaction, then log what it recorded."""
        lines, result = self.write(work)
        self.log.emit(lines)
        return result

    def write(self, work: Callable[[Commit], T]) -> tuple[list[LogLine], T]:
        """Do `work` in one durable transaction, and return the lines for the caller to log."""

        def attempt(transaction: Transaction) -> tuple[Commit, T]:
            commit = Commit(self.database, transaction, self._stored)
            result = work(commit)
            commit.totals.save()
            return commit, result

        commit, result = self.database.transact(attempt)
        if len(self._stored) > REMEMBERED_BLOBS:
            self._stored.clear()
        self._stored.update(commit.blobs[-REMEMBERED_BLOBS:])
        return commit.lines, result

    def note(self, task: TaskRef, event: Event) -> None:
        """Record an event that changes no state."""
        self.commit(lambda commit: commit.note(task, [event]))

    def reserving_for_batches(self, run: RunRef) -> set[int]:
        """The keys of the tasks that hold money for a call in a batch."""
        sql = "SELECT task FROM charges WHERE run = ? AND status = 'reserved' AND owner IS NULL"
        return {key for (key,) in self.database.query(sql, (run.key,))}

    def charge_lost_calls(self, run: RunRef, *, batched: bool = False) -> None:
        """Turn the reservations of dead owners into estimated costs, so that nobody waits for them.

        With `batched`, also those for batches that nobody is collecting. Their replies can still be had.
        """
        reservations = self.database.query(
            f"SELECT c.task, c.call, coalesce(c.owner, t.owner, '{NO_OWNER}') FROM charges c "
            "JOIN tasks t ON t.key = c.task WHERE c.run = ? AND c.status = 'reserved'"
            + ("" if batched else " AND c.owner IS NOT NULL"),
            (run.key,),
        )
        dead = {owner for owner in {row[2] for row in reservations} if not self.database.alive(owner)}
        lost = [
            (task, owner, self.history(task).calls[call].loss)
            for key, call, owner in reservations
            if owner in dead
            for task in self.index.refs("t.key = ?", (key,))
        ]

        def work(commit: Commit) -> None:
            for task, owner, event in lost:
                # An owner that was only frozen must not go on from a call that the journal has given up.
                fence = "UPDATE tasks SET owner = ?, epoch = epoch + 1 WHERE key = ? AND owner = ?"
                commit.execute(fence, (NO_OWNER, task.key, owner))
                still = (
                    "SELECT 1 FROM charges WHERE run = ? AND task = ? AND call = ? AND status = 'reserved'"
                )
                if commit.query(still, (run.key, task.key, event.call)):
                    commit.note(task, [event])

        if lost:
            self.commit(work)

    async def off_loop(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Call something that uses the database, without holding up the event loop for a remote one."""
        if self.database.remote:
            return await asyncio.get_running_loop().run_in_executor(_THREADS, function, *arguments)
        return function(*arguments)


class SharedCommits:
    """Batches the writes of concurrent tasks into shared transactions, so they wait for the disk once."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._waiting: list[tuple[Callable[[Commit], Any], asyncio.Future[Any]]] = []
        self._writer: asyncio.Task[None] | None = None
        self._funds: dict[int, tuple[float, float, float]] = {}

    def submit(self, work: Callable[[Commit], T]) -> "asyncio.Future[T]":
        """Queue `work` for the next transaction. It runs in order, even if its caller is cancelled."""
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((work, done))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())
        return done

    async def funds(self, run: RunRef) -> tuple[float, float, float]:
        """`Index.funds`, read once for all the tasks that ask in one turn of the event loop."""
        if run.key not in self._funds:
            self._funds[run.key] = await self.journal.off_loop(self.journal.index.funds, run)
            asyncio.get_running_loop().call_soon(self._funds.clear)
        return self._funds[run.key]

    async def drain(self) -> None:
        if self._writer:
            await self._writer

    async def _write(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            await self._commit(batch)

    async def _commit(self, batch: list[tuple[Callable[[Commit], Any], asyncio.Future[Any]]]) -> None:
        try:
            lines, results = await self.journal.off_loop(
                self.journal.write, lambda commit: [work(commit) for work, _ in batch]
            )
        except Exception as error:
            if len(batch) > 1 and not isinstance(error, StoreError):  # One task's error must not fail all.
                for each in batch:
                    await self._commit([each])
                return
            for _, done in batch:
                if not done.done():
                    done.set_exception(error)
        else:
            for (_, done), result in zip(batch, results, strict=True):
                if not done.done():
                    done.set_result(result)
            self.journal.log.emit(lines)
