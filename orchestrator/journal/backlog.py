"""Tracks which tasks wait for a cluster worker, and follows the events that cluster workers record."""

import asyncio
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass

from orchestrator.journal.database import Transaction
from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.journal.journal import Journal
from orchestrator.journal.log import EventLog, Listener, LogLine
from orchestrator.journal.streams import RunBlobs
from orchestrator.model.event import KINDS, Entry

WINDOW = 100
"""The tasks of a run that wait in Temporal at once, so that a large run does not hold up a later one."""
RESEND_SECONDS = 20
MOST_FAILURES = 3

_FROM = "FROM tasks t JOIN dispatched_runs d ON d.run = t.run"
_STREAM = "FROM events e WHERE e.run = t.run AND e.task = t.key AND e.key > d.since"
_RUNNABLE = f"""
    t.due = 1 AND t.unmet = 0
    AND CASE WHEN t.owner IS NOT NULL THEN true
        WHEN t.state = 'paused' THEN NOT EXISTS (SELECT 1 {_STREAM} AND e.kind = 'paused')
        WHEN t.state = 'handoff'
            THEN 'notified' IS DISTINCT FROM (SELECT e.kind {_STREAM} ORDER BY e.key DESC LIMIT 1)
        ELSE true END
    AND NOT EXISTS (SELECT 1 FROM dispatches x WHERE x.task = t.key AND x.failures >= {MOST_FAILURES})
"""
"""A pause, or a notice that failed, after the run was last submitted waits for the next `resume`.

A task that still has an owner is not yet there: it may have notices to send.
"""
_WAITING = f"{_RUNNABLE} AND (t.owner IS NULL OR t.owner NOT IN (SELECT owner FROM living))"

POLL_SECONDS = 0.25
LATE_POLLS = 20
"""Events do not commit in the order of their keys, so each poll looks back over this many earlier ones."""
PAGE = 2000
_EVENTS = (
    "SELECT e.key, t.id, e.kind, e.state, e.at, e.attempt, e.data "
    "FROM events e LEFT JOIN tasks t ON t.key = e.task WHERE e.run = ? AND {} ORDER BY e.key LIMIT ?"
)


@dataclass(frozen=True, slots=True)
class Waiting:
    """A task that a cluster worker should take."""

    task: TaskRef
    since: int
    """Changes with each `resume`."""
    orphaned: bool
    started: bool


class Backlog:
    """The tasks that wait for cluster workers. Each query is safe to repeat, from many processes at once."""

    def __init__(self, journal: Journal) -> None:
        self._database, self._query = journal.database, journal.database.query

    def queue(self) -> str:
        """The name of this store's Temporal task queue. It is unique, so stores can share a namespace."""
        return f"orchestrator-{self._query('SELECT id FROM store')[0][0]}"

    def submit(self, run: RunRef) -> None:
        """Give a run to the cluster workers, including the tasks that are paused now."""

        def work(transaction: Transaction) -> None:
            transaction.execute(
                "INSERT INTO dispatched_runs SELECT ?, max(key) FROM events "
                "ON CONFLICT (run) DO UPDATE SET since = excluded.since",
                (run.key,),
            )
            sql = "DELETE FROM dispatches WHERE task IN (SELECT key FROM tasks WHERE run = ? AND due = 1)"
            transaction.execute(sql, (run.key,))

        self._database.transact(work)

    def withdraw(self, run: RunRef) -> bool:
        """Take a run back from the cluster workers, who finish the tasks they hold. False if not theirs."""
        return self.holds(run) and not self._query("DELETE FROM dispatched_runs WHERE run = ?", (run.key,))

    def holds(self, run: RunRef) -> bool:
        return self._database.remote and bool(
            self._query("SELECT 1 FROM dispatched_runs WHERE run = ?", (run.key,))
        )

    def open_runs(self) -> list[RunRef]:
        rows = self._query(
            "SELECT r.key, r.id FROM runs r JOIN dispatched_runs d ON d.run = r.key "
            "WHERE EXISTS (SELECT 1 FROM tasks WHERE run = r.key AND due = 1) "
            "OR EXISTS (SELECT 1 FROM charges WHERE run = r.key AND status = 'reserved') ORDER BY r.key"
        )
        return [RunRef(*row) for row in rows]

    def take(self, run: RunRef) -> list[tuple[int, int]]:
        """Mark as sent the waiting tasks that were not sent lately, and return each one's key and epoch."""
        stale = f"now() - interval '{RESEND_SECONDS} seconds'"
        return sorted(
            self._query(
                f"WITH head AS (SELECT t.key, t.epoch {_FROM} WHERE t.run = ? AND {_WAITING} "
                f"ORDER BY t.key LIMIT {WINDOW}) "
                "INSERT INTO dispatches SELECT key, epoch, now() FROM head WHERE NOT EXISTS "
                f"(SELECT 1 FROM dispatches WHERE task = head.key AND epoch = head.epoch AND at > {stale}) "
                "ORDER BY key ON CONFLICT (task) DO UPDATE SET epoch = excluded.epoch, at = now() "
                f"WHERE dispatches.epoch <> excluded.epoch OR dispatches.at <= {stale} RETURNING task, epoch",
                (run.key,),
            )
        )

    def waiting(self, key: int) -> Waiting | None:
        rows = self._query(
            "SELECT r.key, r.id, t.id, d.since, t.owner IS NOT NULL, t.epoch > 0 "
            f"{_FROM} JOIN runs r ON r.key = t.run WHERE t.key = ? AND {_WAITING}",
            (key,),
        )
        for run_key, run, task, since, orphaned, started in rows:
            return Waiting(TaskRef(RunRef(run_key, run), key, task), since, orphaned, started)
        return None

    def run_of(self, key: int) -> RunRef | None:
        rows = self._query(f"SELECT r.key, r.id {_FROM} JOIN runs r ON r.key = t.run WHERE t.key = ?", (key,))
        return RunRef(*rows[0]) if rows else None

    def busy(self, run: RunRef, only: Collection[TaskRef] | None) -> bool:
        """Whether the cluster workers have more to do for the run, or for the tasks in `only`."""
        chosen, keys = ("", []) if only is None else ("AND t.key = ANY(?)", [[task.key for task in only]])
        sql = f"SELECT 1 {_FROM} WHERE t.run = ? {chosen} AND {_RUNNABLE} ORDER BY t.key LIMIT 1"
        return bool(self._query(sql, (run.key, *keys)))

    def broke(self, task: TaskRef, error: str) -> None:
        """Count an error in driving a task that the journal could not record as a pause."""
        self._query(
            "INSERT INTO dispatches VALUES (?, -1, now(), 1, ?) "
            "ON CONFLICT (task) DO UPDATE SET failures = dispatches.failures + 1, error = excluded.error",
            (task.key, error),
        )

    def set_aside(self, run: RunRef) -> list[tuple[str, str]]:
        """The tasks that broke too often to be sent again before a `resume`, each with its last error."""
        return self._query(
            "SELECT t.id, x.error FROM dispatches x JOIN tasks t ON t.key = x.task "
            f"WHERE t.run = ? AND t.due = 1 AND x.failures >= {MOST_FAILURES} ORDER BY t.key",
            (run.key,),
        )


class Follower:
    """Polls for a run's new events. It skips kinds of event that only a later release knows."""

    def __init__(self, journal: Journal, run: RunRef, only: Collection[TaskRef] | None = None) -> None:
        self._journal, self._query, self._run, self._only = journal, journal.database.query, run, only
        self._floors = deque(self._query("SELECT max(key) FROM events")[0], LATE_POLLS)
        self._seen: set[int] = set()

    async def follow(self, listener: Listener) -> None:
        """Pass each new event to `listener`, until the cluster workers have done all that they can."""
        off_loop, backlog = self._journal.off_loop, Backlog(self._journal)
        wanted = {task.id for task in self._only or ()}
        while True:
            busy = await off_loop(backlog.busy, self._run, self._only)
            for task, entry in await off_loop(self._news):
                if not wanted or task in wanted:
                    listener(self._run.id, task, entry)
            if not busy:
                return
            await asyncio.sleep(POLL_SECONDS)

    def _news(self) -> list[tuple[str | None, Entry]]:
        run, floor = self._run.key, self._floors[0]
        keys = {
            key for (key,) in self._query("SELECT key FROM events WHERE run = ? AND key > ?", (run, floor))
        }
        new, self._seen = list(keys - self._seen), keys
        self._floors.append(max(keys, default=floor))
        rows = self._query(_EVENTS.format("e.key = ANY(?)"), (run, new, len(new))) if new else []
        blobs = RunBlobs(run, self._query)
        return [(row[1], blobs.decode(row[2:])) for row in rows if row[2] in KINDS]

    def copy_log(self, log: EventLog) -> None:
        """Rewrite this machine's `logs/RUN.jsonl` from the journal. A line needs only the event's kind."""
        blank = {kind: event.model_construct() for kind, event in KINDS.items()}
        log.remove(self._run.id)
        after = 0
        while rows := self._query(_EVENTS.format("e.key > ?"), (self._run.key, after, PAGE)):
            log.write(
                LogLine(self._run, task, Entry(blank[kind], state, at, attempt), data)
                for _, task, kind, state, at, attempt, data in rows
                if kind in KINDS
            )
            after = rows[-1][0]
