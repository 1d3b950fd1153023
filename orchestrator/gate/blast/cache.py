"""Outlines by content, in the user's cache folder, so that they are warm for every workspace and process."""

import sqlite3
import sys
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path

from pydantic_core import from_json, to_json

from orchestrator.gate.blast.outline import Outline
from orchestrator.model.base import digest
from orchestrator.model.errors import SetupError
from orchestrator.workspace.cache import cache_folder

VERSION = 1
"""Raise it when the outline of the same file would differ."""
MAX_BYTES = 256_000_000
BUSY_SECONDS = 2.0
BATCH = 500


def outlines(sources: Mapping[str, bytes], read: Callable[[str, bytes], Outline]) -> dict[str, Outline]:
    """The outline of each file that `read` can read. A cache that does not work only costs time."""
    found, paths = {}, list(sources)
    with closing(_open()) as database:
        for start in range(0, len(paths), BATCH):
            keys = {
                path: digest(sources[path]) + path.rpartition(".")[2] for path in paths[start : start + BATCH]
            }
            known, fresh = _get(database, list(keys.values())), {}
            for path, key in keys.items():
                if key not in known:
                    known[key] = fresh[key] = _read(read, path, sources[path])
                if (outline := known[key]) is not None:
                    found[path] = outline
            with suppress(sqlite3.Error), database:
                rows = [(key, to_json(outline)) for key, outline in fresh.items()]
                database.executemany("INSERT OR REPLACE INTO outlines VALUES (?, ?)", rows)
    return found


def _read(read: Callable[[str, bytes], Outline], path: str, source: bytes) -> Outline | None:
    try:
        return read(path, source)
    except ValueError:
        return None


def _get(database: sqlite3.Connection, keys: list[str]) -> dict[str, Outline | None]:
    try:
        rows = database.execute(f"SELECT * FROM outlines WHERE key IN ({','.join('?' * len(keys))})", keys)
        return {key: Outline(*fields) if (fields := from_json(text)) else None for key, text in rows}
    except (sqlite3.Error, ValueError, TypeError):
        return {}


def _open() -> sqlite3.Connection:
    with suppress(OSError, SetupError, sqlite3.OperationalError):
        # What parses depends on the version of Python.
        path = cache_folder() / f"outlines-{VERSION}-{sys.implementation.cache_tag}.sqlite"
        if path.exists() and path.stat().st_size > MAX_BYTES:
            path.unlink()
        try:
            return _connect(path)
        except sqlite3.OperationalError:
            raise  # Busy or read-only, and not damaged.
        except sqlite3.DatabaseError:
            path.unlink()
            return _connect(path)
    return _connect(":memory:")


def _connect(path: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=BUSY_SECONDS)
    try:
        database.execute("CREATE TABLE IF NOT EXISTS outlines (key TEXT PRIMARY KEY, outline BLOB)")
    except sqlite3.Error:
        database.close()
        raise
    return database
