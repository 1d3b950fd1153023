"""The SQLite store: one file in a private folder. An owner is alive while it holds a file lock."""

import fcntl
import os
import re
import shlex
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from orchestrator.journal.database import VERSION, Row, T, Transaction
from orchestrator.journal.migrations import FORMAT, IN_USE, migrate
from orchestrator.model.errors import NextStep, OrchestratorError, StoreError

FILE_NAME = "journal.db"
RESERVE_NAME, RESERVE_BYTES = "reserve", 256 * 1024
"""A file that `prune` removes first, since on a full disk even a deletion needs room."""
BUSY_SECONDS = 120
CLOSING_SECONDS = 1
"""How long an upgrade waits for a short command of an older release."""
PRIVATE_FOLDER, PRIVATE_FILE = 0o700, 0o600
TYPES = {
    "serial": "INTEGER PRIMARY KEY",
    "lasting_serial": "INTEGER PRIMARY KEY AUTOINCREMENT",
    "bytes": "BLOB",
}
"""A lasting key is never given out again, even after its row is pruned."""
_DAMAGE = re.compile("no such (table|column)|unsupported file format|Could not decode")
INCREMENTAL = 2
SETTINGS = (
    "journal_mode=WAL",
    "synchronous=FULL",
    "fullfsync=ON",  # On macOS, fsync leaves data in the drive's cache.
    "secure_delete=FAST",  # Overwriting all that is deleted would take as much room again.
)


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
        self._folder, self._file = folder, (folder or Path()) / FILE_NAME
        self._lock = threading.RLock()
        self._log = Path(f"{self._file}-wal")
        self._inodes: tuple[int, int] | None = None
        """Of the file that is open for writing, and of its write-ahead log."""
        self._saved: Path | None = None
        with self._failures():
            try:
                self._open_to_write() if folder else self._connect(":memory:")
            except (sqlite3.OperationalError, OSError):
                if not self._file.exists():
                    raise
                self._open_to_read()

    def _open_to_write(self) -> None:
        folder = self._file.parent
        make_store_folder(folder)
        # SQLite does not wait its turn when two processes switch a new file to WAL at once.
        with _locked(folder, fcntl.LOCK_EX):
            if not self._file.exists():
                self._file.touch(PRIVATE_FILE)
            elif not self._file.stat().st_size and any(folder.glob("logs/*")):
                raise sqlite3.DatabaseError("its file is empty")
            _upgrade_alone(self._file)
            self._connect(self._file.as_uri())
            self._inodes = _inode(self._file), _inode(self._log)

    def _open_to_read(self) -> None:
        """Open a store on a disk that is full or read-only. An older format is migrated in a copy."""
        # Without `immutable`, SQLite would make the files of a write-ahead log that is not there.
        has_log = self._log.exists() and self._log.stat().st_size
        options = f"mode=ro&immutable={int(not has_log)}"
        # A copy may have the log without its index. Nobody is writing then, so the index can be in memory.
        alone = has_log and not Path(f"{self._file}-shm").exists()
        if alone:
            options += "&vfs=unix-none"
        self._connection = _connection(f"{self._file.as_uri()}?{options}")
        if alone:
            self._connection.execute("PRAGMA locking_mode=EXCLUSIVE")
        if not self._is_current():
            with closing(self._connection) as stored:
                stored.backup(copy := _connection(""))
            self._connection = copy
            migrate(copy, TYPES)

    def _connect(self, target: str) -> None:
        self._connection = _connection(target)
        if self._connection.execute("PRAGMA page_count").fetchone() == (0,):
            self._connection.execute(f"PRAGMA auto_vacuum={INCREMENTAL}")
        for setting in SETTINGS:
            self._connection.execute(f"PRAGMA {setting}")
        if not self._is_current():
            with self._connection as connection:
                connection.execute("BEGIN IMMEDIATE")
                migrate(connection, TYPES)

    def _is_current(self) -> bool:
        made = self._connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'format'").fetchall()
        return bool(made) and self._connection.execute(VERSION).fetchall() == [(FORMAT,)]

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        with self._lock, self._failures():
            return self._connection.execute(sql, parameters).fetchall()

    def transact(self, work: Callable[[Transaction], T]) -> T:
        with self._lock, self._failures():
            if self._folder and self._inodes is None:
                self._open_to_write()
            with self._connection as connection:
                connection.execute("BEGIN IMMEDIATE")
                result = work(connection)
            if self._folder:
                self._require_file()
            return result

    def _require_file(self) -> None:
        """Stop if the file was removed, as by `git clean`. It is still open here, so it can be saved."""
        if (found := (_inode(self._file), _inode(self._log))) == self._inodes:
            return
        if self._inodes and found[0] == self._inodes[0]:  # What only a removed log holds goes into the file.
            self._connection.execute("PRAGMA wal_checkpoint(FULL)")
        elif not self._saved:
            self._saved = self._save()
        resume = shlex.join(["orchestrator", "resume", "--store", str(self._saved or self._folder)])
        raise StoreError(
            f"The store at {self._folder} was removed while in use, as `git clean -x` does. Its journal has "
            f"been saved, and `{resume}` goes on. "
            "To keep a store out of the checkout, set ORCHESTRATOR_STORE."
        )

    def _save(self) -> Path:
        """Write the open journal to its folder or, if a new store has been made there, to one beside it."""
        folder = self._file.parent
        if self._file.exists():
            folder = folder.with_name(f"{folder.name}-{os.urandom(4).hex()}")
        folder.mkdir(PRIVATE_FOLDER, exist_ok=True)
        make_store_folder(folder)
        (folder / FILE_NAME).touch(PRIVATE_FILE)
        with closing(_connection((folder / FILE_NAME).as_uri())) as saved:
            self._connection.backup(saved)
        return folder

    @contextmanager
    def ownership(self) -> Iterator[str]:
        owner = f"{os.getpid()}-{os.urandom(4).hex()}"
        path = self._lock_file(owner)
        with self._failures():
            path.parent.mkdir(PRIVATE_FOLDER, exist_ok=True)
            path.touch(PRIVATE_FILE)
        self._set_room_aside()
        with _locked(path, fcntl.LOCK_EX):
            try:
                yield owner
            finally:
                path.unlink(missing_ok=True)

    def alive(self, owner: str) -> bool:
        path = self._lock_file(owner)
        try:
            with suppress(FileNotFoundError), _locked(path, fcntl.LOCK_SH | fcntl.LOCK_NB), suppress(OSError):
                path.unlink()
        except BlockingIOError:
            return True
        return False

    def verify(self) -> None:
        if (found := self.query("PRAGMA quick_check(1)")) != [("ok",)]:
            raise self._failure(sqlite3.DatabaseError(" ".join(found[0][0].split())))

    def compact(self) -> None:
        """Free a few pages at a time, since the disk may be full. An older store is first rewritten."""
        with self._lock, self._failures():
            if self.query("PRAGMA auto_vacuum") != [(INCREMENTAL,)]:
                with suppress(sqlite3.OperationalError):  # With no room for that, its free pages are reused.
                    self._connection.executescript(f"PRAGMA auto_vacuum={INCREMENTAL}; VACUUM")
            freed, free = 0, self.query("PRAGMA freelist_count")[0][0]
            self.query("PRAGMA wal_checkpoint(TRUNCATE)")
            while freed < free:  # Each step makes room for a larger one.
                freed += (pages := 1 + freed // 4)
                step = f"PRAGMA incremental_vacuum({pages}); PRAGMA wal_checkpoint(TRUNCATE)"
                self._connection.executescript(step)
        self._set_room_aside()

    def _set_room_aside(self) -> None:
        with suppress(OSError), self._file.with_name(RESERVE_NAME).open("ab") as reserve:
            reserve.write(os.urandom(max(0, RESERVE_BYTES - reserve.tell())))

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _lock_file(self, owner: str) -> Path:
        assert self._folder, "an empty store has no tasks to own"
        return self._folder / "owners" / owner

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> StoreError:
        if type(error) is sqlite3.DatabaseError or _DAMAGE.search(str(error)):  # Others have subclasses.
            copy = f"'PRAGMA writable_schema=ON' '.clone saved/{FILE_NAME}'"
            return StoreError(
                f"The store at {self._folder} is damaged: {error}. Restore it from a backup, or copy what "
                f"can be read with `mkdir saved && sqlite3 {shlex.quote(str(self._file))} {copy}`, and use "
                "`--store saved`. Its `logs` folder lists each run's events. To start afresh, move it away."
            )
        return StoreError(
            f"Cannot use the store at {self._folder}: {error}. Nothing that was recorded is lost. Check the "
            "folder's permissions and the disk's free space (see `prune`).",
            NextStep(("resume",), "then goes on"),
        )


def _upgrade_alone(file: Path) -> None:
    """Migrate an older store, unless another process has it open: each holds a shared lock on the file."""
    with closing(_connection(file.as_uri())) as connection:
        made = connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'format'").fetchall()
        if not made or connection.execute(VERSION).fetchone()[0] >= FORMAT:
            return
    with closing(_connection(file.as_uri(), CLOSING_SECONDS)) as connection, connection:
        connection.execute("PRAGMA locking_mode=EXCLUSIVE")
        try:
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise OrchestratorError(IN_USE) from None
            raise
        migrate(connection, TYPES)


def _inode(path: Path) -> int:
    """0 for a file that is not there."""
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return 0


def _connection(target: str, patience: float = BUSY_SECONDS) -> sqlite3.Connection:
    return sqlite3.connect(target, patience, isolation_level=None, check_same_thread=False, uri=True)


@contextmanager
def _locked(path: Path, operation: int) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)
