"""The SQLite store: one file in a private folder. An owner is alive while it holds a file lock."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from orchestrator.journal.database import Row, T, Transaction
from orchestrator.journal.migrations import FORMAT, migrate
from orchestrator.model.errors import StoreError

FILE_NAME = "journal.db"
BUSY_SECONDS = 120
PRIVATE_FOLDER, PRIVATE_FILE = 0o700, 0o600
TYPES = {
    "serial": "INTEGER PRIMARY KEY",
    "lasting_serial": "INTEGER PRIMARY KEY AUTOINCREMENT",
    "bytes": "BLOB",
}
"""A lasting key is never given out again, even after its row is pruned."""


def make_store_folder(folder: Path) -> None:
    """Make a folder that is private and that git ignores. One that holds other things is left as it is."""
    folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    if not any(folder.iterdir()):
        folder.chmod(PRIVATE_FOLDER)
        (folder / ".gitignore").write_text("*\n")


class Sqlite:
    """The store in `folder`. With None it is an empty one, for reading where no store has been made."""

    remote = False

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._lock = threading.RLock()
        try:
            if folder is None:
                self._connect(":memory:")
            else:
                self._open(folder)
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from error

    def _open(self, folder: Path) -> None:
        make_store_folder(folder)
        # SQLite does not wait its turn when two processes switch a new file to WAL at once.
        with _locked(folder, fcntl.LOCK_EX):
            if not (folder / FILE_NAME).exists():
                (folder / FILE_NAME).touch(PRIVATE_FILE)
            self._connect(str(folder / FILE_NAME))

    def _connect(self, target: str) -> None:
        self._connection = sqlite3.connect(
            target, BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._connection.execute("PRAGMA journal_mode=WAL")
        self._connection.execute("PRAGMA synchronous=FULL")
        self._connection.execute("PRAGMA fullfsync=ON")  # On macOS, fsync leaves data in the drive's cache.
        made = self.query("SELECT 1 FROM sqlite_master WHERE name = 'format'")
        if not made or self.query("SELECT max(version) FROM format") != [(FORMAT,)]:
            self.transact(lambda transaction: migrate(transaction, TYPES))

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        try:
            with self._lock:
                return self._connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def transact(self, work: Callable[[Transaction], T]) -> T:
        try:
            with self._lock, self._connection as connection:
                connection.execute("BEGIN IMMEDIATE")
                return work(connection)
        except sqlite3.Error as error:
            raise self._failure(error) from error

    @contextmanager
    def ownership(self) -> Iterator[str]:
        owner = f"{os.getpid()}-{os.urandom(4).hex()}"
        path = self._lock_file(owner)
        try:
            path.parent.mkdir(PRIVATE_FOLDER, exist_ok=True)
            path.touch(PRIVATE_FILE)
        except OSError as error:
            raise self._failure(error) from error
        with _locked(path, fcntl.LOCK_EX):
            try:
                yield owner
            finally:
                path.unlink(missing_ok=True)

    def alive(self, owner: str) -> bool:
        path = self._lock_file(owner)
        try:
            with suppress(FileNotFoundError), _locked(path, fcntl.LOCK_SH | fcntl.LOCK_NB):
                path.unlink()
        except BlockingIOError:
            return True
        return False

    def compact(self) -> None:
        self.query("VACUUM")

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _lock_file(self, owner: str) -> Path:
        assert self._folder, "an empty store has no tasks to own"
        return self._folder / "owners" / owner

    def _failure(self, error: Exception) -> StoreError:
        return StoreError(
            f"Cannot use the store at {self._folder}: {error}. Nothing that was recorded is lost. "
            "Check the disk's free space and the folder's permissions, then run `orchestrator resume`."
        )


@contextmanager
def _locked(path: Path, operation: int) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)
