"""One connection to PostgreSQL that mends itself, and takes the journal's SQL as SQLite does."""

import random
import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict

from orchestrator.journal.database import Result, Row, T
from orchestrator.journal.location import PASSWORD, expanded, without_password
from orchestrator.model.errors import OrchestratorError, StoreError

SCHEMA = "orchestrator"
PATIENCE_SECONDS = 120
"""How long a server that was reached before may be away."""
FROZEN_SECONDS = 10
"""How long a silent client may keep its transaction, and so its locks."""
FIRST_WAIT, LONGEST_WAIT = 0.05, 1.0
DEFAULTS = {
    "application_name": "orchestrator",
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}
PASSING_FAULTS = (psycopg.errors.DeadlockDetected, psycopg.errors.SerializationFailure)
_PLACEHOLDER = re.compile(r"('[^']*')|\?")


class Link:
    """Serves one thread at a time.

    Values are bound by the client, so that each statement is a single message. The server would wait without
    limit for a client that froze between the parts of a prepared or pipelined one.
    """

    def __init__(self, url: str) -> None:
        self._name, self._settings = without_password(url), _settings(url)
        self._lock = threading.RLock()
        self._connection: psycopg.Connection[Row] | None = None

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Result:
        return self._cursor().execute(_translated(sql), _storable(parameters))

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> None:
        cursor = self._cursor()
        if script := ";".join(cursor.mogrify(_translated(sql), _storable(row)) for row in rows):
            cursor.execute(script)

    def fetch(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        cursor = self._cursor().execute(_translated(sql), _storable(parameters))
        return cursor.fetchall() if cursor.rownumber is not None else []

    def atomically(self, work: Callable[[], T]) -> T:
        with self._cursor().connection.transaction():
            return work()

    def run(self, work: Callable[[], T], *, patient: bool = True) -> T:
        """Do `work`, and do it again after a deadlock or a lost connection, for a bounded time."""
        deadline, wait = time.monotonic() + PATIENCE_SECONDS, FIRST_WAIT
        with self._lock:
            while True:
                was_open = self._is_open
                try:
                    self._connect()
                    return work()
                except psycopg.Error as error:
                    passing = isinstance(error, PASSING_FAULTS) or not self._is_open
                    if not (passing and (patient or was_open)) or time.monotonic() > deadline:
                        raise self._failure(error) from None
                time.sleep(wait * random.uniform(0.5, 1))
                wait = min(wait * 2, LONGEST_WAIT)

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()

    @property
    def _is_open(self) -> bool:
        return self._connection is not None and not self._connection.closed

    def _cursor(self) -> psycopg.ClientCursor[Row]:
        assert self._connection, "SQL is only sent within `run`"
        return psycopg.ClientCursor(self._connection)

    def _connect(self) -> None:
        if not self._is_open:
            self._connection = psycopg.connect(**self._settings, autocommit=True, prepare_threshold=None)
            self._connection.adapters.register_loader("numeric", _Number)
            self._connection.execute(
                f"SET search_path = {SCHEMA}; SET default_transaction_isolation = 'read committed'; "
                f"SET idle_in_transaction_session_timeout = '{FROZEN_SECONDS}s'; "
                f"SET tcp_user_timeout = '{FROZEN_SECONDS}s'; SET lock_timeout = '{PATIENCE_SECONDS}s'"
            )

    def _failure(self, error: psycopg.Error) -> StoreError:
        said = str(error).strip().partition("\n")[0].rstrip(".")
        return StoreError(
            f"Cannot use the store at {self._name}: {said}. Nothing that was recorded is lost. "
            "Check the URL and the server, then run the command again."
        )


class _Number(Loader):
    """`sum` and `avg` give an int or a float, as in SQLite, and no Decimal."""

    def load(self, data: Buffer) -> float:
        text = bytes(data)
        return float(text) if b"." in text else int(text)


@lru_cache(maxsize=512)
def _translated(sql: str) -> str:
    return _PLACEHOLDER.sub(lambda found: found[1] or "%s", sql.replace("%", "%%"))


def _storable(values: Sequence[Any]) -> list[Any]:
    """PostgreSQL's text cannot hold a NUL. An event's JSON spells it out, so only the index is affected."""
    return [value.replace("\0", "\ufffd") if isinstance(value, str) else value for value in values]


def _settings(url: str) -> dict[str, Any]:
    """The password is taken out first, so that it needs no escaping and no message can quote it."""
    found = PASSWORD.search(url)
    password = {"password": expanded(unquote(found["password"]))} if found else {}
    try:
        given = conninfo_to_dict(expanded(PASSWORD.sub(r"\g<user>@", url, count=1)))
    except psycopg.Error:
        raise OrchestratorError(
            f"The store {without_password(url)} is not a valid URL. "
            "Write it as postgresql://USER:${PASSWORD}@HOST:PORT/DATABASE."
        ) from None
    return {**DEFAULTS, **given, **password, "client_encoding": "utf8"}
