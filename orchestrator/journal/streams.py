"""Turns events into the rows that store them, and back."""

import threading
from collections.abc import Callable, Container, Sequence
from functools import lru_cache
from typing import Any

import zstandard

from orchestrator.journal.database import Row, Transaction
from orchestrator.model.base import digest
from orchestrator.model.errors import StoreError
from orchestrator.model.event import KINDS, Entry, Event
from orchestrator.model.history import History
from orchestrator.model.status import State

FAST_COMPRESSION = 1
LARGE_BYTES = 1_000_000
Query = Callable[[str, Sequence[Any]], list[Row]]

STREAM = "SELECT kind, state, at, attempt, data FROM events WHERE run = ? AND task {} ORDER BY key"


class RunBlobs:
    """Encodes and decodes one run's events, storing each large value once under its SHA-256."""

    def __init__(self, run: int, query: Query, stored: Container[tuple[int, str]] = ()) -> None:
        self._run, self._query, self._stored = run, query, stored
        self._values: dict[str, bytes] = {}
        self._unsaved: dict[str, bytes] = {}
        """Compressed at once, so that a large text is not held a second time."""

    def put(self, data: bytes | str) -> str:
        name = digest(data)
        if (self._run, name) not in self._stored and name not in self._unsaved:
            compress = _compressor(threading.get_ident()).compress
            self._unsaved[name] = compress(data.encode() if isinstance(data, str) else data)
        return name

    def get(self, name: str) -> bytes:
        if name not in self._values:
            rows = self._query("SELECT data FROM blobs WHERE run = ? AND hash = ?", (self._run, name))
            if not rows:
                raise StoreError(f"The store has lost the text {name}. Was its run pruned just now?")
            data = zstandard.decompress(rows[0][0])
            if digest(data) != name:
                raise ValueError(f"the text {name} does not match its hash")
            self._values[name] = data
        return self._values[name]

    def encode(self, event: Event) -> str:
        return event.model_dump_json(context=self, exclude_defaults=True)

    def decode(self, row: Row) -> Entry:
        kind, state, at, attempt, data = row
        try:
            event = KINDS[kind].model_validate_json(data, context=self)
            return Entry(event, state and State(state), at, attempt)
        except (ValueError, KeyError, zstandard.ZstdError) as error:
            raise StoreError(
                f"The store is damaged: a task's {kind!r} event is not as it was written. The tasks that "
                "`doctor` does not name can still be read. Restore a backup, or run this one with `--fresh`."
            ) from error

    def save(self, transaction: Transaction) -> list[tuple[int, str]]:
        """Write the large values that `encode` collected, and return the run and hash of each."""
        if rows := [(self._run, name, data) for name, data in self._unsaved.items()]:
            insert_data(transaction.executemany, "blobs", rows)
        return [(self._run, name) for name in self._unsaved]


def insert_data(executemany: Callable[[str, list[Row]], object], table: str, rows: list[Row]) -> None:
    """Add the rows whose keys are new. Each has a key of two parts, and its data."""
    *key, data = rows[-1]
    if len(data) > LARGE_BYTES:  # SQLite keeps a copy of a statement's values until it is given others.
        rows = [*rows, (*key, b"")]
    executemany(f"INSERT INTO {table} VALUES (?, ?, ?) ON CONFLICT DO NOTHING", rows)


def query_in(transaction: Transaction) -> Query:
    return lambda sql, parameters: transaction.execute(sql, parameters).fetchall()


def read_history(query: Query, run: int, task: int) -> History:
    return History.of(map(RunBlobs(run, query).decode, query(STREAM.format("= ?"), (run, task))))


@lru_cache
def _compressor(_thread: int) -> zstandard.ZstdCompressor:
    return zstandard.ZstdCompressor(FAST_COMPRESSION)
