"""The protocol that the SQLite and PostgreSQL databases implement, and helpers for a store's URL."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from orchestrator.model.errors import OrchestratorError, SetupError
from orchestrator.system.secrets import expand

T = TypeVar("T")
Row = tuple[Any, ...]

PASSWORD = re.compile(r"(?<=://)(?P<user>[^:/]*):(?!\d+/[^?@]*\?)(?P<password>.*)@", re.DOTALL)
"""Up to the last `@`, unless what follows the colon is a port, a database and a query."""
_PASSWORD_PARAMETER = re.compile(r"(?<=password=)[^&]*")
VERSION = "SELECT max(version) FROM format"
NANO = 10**9
"""Money is stored in billionths of a dollar, so that sums do not drift."""


class Result(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchall(self) -> list[Row]: ...


class Transaction(Protocol):
    """Runs SQL with `?` placeholders."""

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Result: ...

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> object: ...


class Database(Protocol):
    """A database that holds the journal. Threads may share it, and its failures are `StoreError`s."""

    remote: bool
    """A call may take long, so it must not be made on the event loop."""

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]: ...

    def transact(self, work: Callable[[Transaction], T]) -> T:
        """Do `work` atomically and durably. It may be run again if its first run was rolled back."""

    def ownership(self) -> AbstractContextManager[str]:
        """Yield a new owner's name, which counts as alive until the block or the process ends."""

    def alive(self, owner: str) -> bool: ...

    def verify(self) -> None:
        """Read the whole store, and raise if it is damaged."""

    def compact(self) -> None:
        """Give back the space of what was removed."""

    def close(self) -> None: ...


def without_password(url: str) -> str:
    return _PASSWORD_PARAMETER.sub("***", PASSWORD.sub(r"\g<user>:***@", url, count=1))


def expanded(text: str) -> str:
    try:
        return expand(text)
    except SetupError as unset:
        raise OrchestratorError(f"Cannot open the store: {str(unset).partition('. ')[0]}.") from None
