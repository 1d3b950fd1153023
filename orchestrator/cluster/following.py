"""Watching from any machine what the workers record."""

import asyncio
from collections import deque
from collections.abc import Collection

from orchestrator.cluster.backlog import Backlog
from orchestrator.journal.codec import RunShelf
from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.journal.journal import Journal
from orchestrator.journal.log import Line, Listener, Log
from orchestrator.model.event import KINDS, Entry

POLL_SECONDS = 0.25
LATE_POLLS = 20
"""Events do not commit in the order of their keys, so each poll looks back over this many earlier ones."""
PAGE = 2000
_EVENTS = (
    "SELECT e.key, t.id, e.kind, e.state, e.at, e.attempt, e.data "
    "FROM events e LEFT JOIN tasks t ON t.key = e.task WHERE e.run = ? AND {} ORDER BY e.key LIMIT ?"
)


class Follower:
    """Reads the events of a run from the moment that it is made, but for a later release's kinds."""

    def __init__(self, journal: Journal, run: RunRef, only: Collection[TaskRef] | None = None) -> None:
        self._journal, self._query, self._run, self._only = journal, journal.database.query, run, only
        self._floors = deque(self._query("SELECT max(key) FROM events")[0], LATE_POLLS)
        self._seen: set[int] = set()

    async def follow(self, listener: Listener) -> None:
        """Return when the workers have done all that they can."""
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
        shelf = RunShelf(run, self._query, set())
        return [(row[1], shelf.decode(row[2:])) for row in rows if row[2] in KINDS]

    def copy_log(self, log: Log) -> None:
        """Make this machine's `logs/RUN.jsonl` whole. A line takes only the kind from its entry's event."""
        blank = {kind: event.model_construct() for kind, event in KINDS.items()}
        log.remove(self._run.id)
        after = 0
        while rows := self._query(_EVENTS.format("e.key > ?"), (self._run.key, after, PAGE)):
            log.emit(
                Line(self._run, task, Entry(blank[kind], state, at, attempt), data)
                for _, task, kind, state, at, attempt, data in rows
                if kind in KINDS
            )
            after = rows[-1][0]
