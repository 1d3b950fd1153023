"""The imports and definitions of a source file, in one form for all languages, and a cache of them."""

import sqlite3
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import NamedTuple

from pydantic_core import from_json, to_json

from orchestrator.git.clones import cache_folder
from orchestrator.model.base import digest
from orchestrator.model.errors import SetupError

MODULE = ""
"""The name of what a file does merely by being imported."""
WHOLE = "*"
"""The name for a use that may reach any symbol of a file."""

Symbol = tuple[str, str]
"""A file, and a name in it."""
Resolve = Callable[[str, str], Symbol | None]
"""From an importing file and a reference in it to the symbol meant. None if that is outside the project."""

VERSION = 1
"""Raise it when the outline of the same file would differ."""
MAX_BYTES = 256_000_000
BUSY_SECONDS = 2.0
BATCH = 500


class Outline(NamedTuple):
    """What a file imports and exports. References stay as written, so it depends on the content alone."""

    uses: list[str]
    forwards: dict[str, str]
    """Names that others can import from here, though they come from elsewhere."""
    stars: list[str]
    """Files whose every name is forwarded. A name added to one of these makes a reference."""
    defines: list[str]
    dynamic: bool
    """It may answer to names that it does not spell out."""


@dataclass
class Definitions:
    """The top level of one version of a file, without its comments and layout.

    A key is a name, or `name.part` for a part that can be added without changing the rest.
    """

    code: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list, {MODULE: []}))
    mentions: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By name, the names whose code mentions it."""

    def add(self, key: str, code: str, mentioned: Collection[str] = ()) -> None:
        self.code[key].append(code)
        for name in mentioned:
            self.mentions[name].add(_name(key))

    def changed_by(self, new: "Definitions") -> set[str]:
        """The names that `new` alters or removes, and those in this file that depend on them."""
        changed = {_name(key) for key, code in self.code.items() if new.code.get(key) != code}
        # A new name affects nobody, unless it hides one that the old code used, such as a built-in.
        pending = [*changed, *(new.code.keys() - set(map(_name, self.code)))]
        while pending:
            reached = self.mentions.get(pending.pop(), set()) - changed
            changed |= reached
            pending.extend(reached)
        return changed


def _name(key: str) -> str:
    return key.partition(".")[0]


class Language(NamedTuple):
    """The functions that read one language. `outline` and `definitions` raise ValueError on bad source."""

    suffixes: tuple[str, ...]
    outline: Callable[[str, bytes], Outline]
    definitions: Callable[[str, bytes], Definitions]
    resolver: Callable[[Collection[str]], Resolve]
    """Given every path of the project."""


def outlines(sources: Mapping[str, bytes], language: Language, cancelled: Event) -> dict[str, Outline]:
    """The outline of each file that parses, cached by content. A broken cache only costs time."""
    found, paths = {}, list(sources)
    with closing(_open()) as database:
        for start in range(0, len(paths), BATCH):
            keys = {
                path: digest(sources[path]) + path.rpartition(".")[2] for path in paths[start : start + BATCH]
            }
            known, fresh = _get(database, list(keys.values())), {}
            for path, key in keys.items():
                if cancelled.is_set():
                    raise CancelledError
                if key not in known:
                    known[key] = fresh[key] = _read(language, path, sources[path])
                if (outline := known[key]) is not None:
                    found[path] = outline
            with suppress(sqlite3.Error), database:
                rows = [(key, to_json(outline)) for key, outline in fresh.items()]
                database.executemany("INSERT OR REPLACE INTO outlines VALUES (?, ?)", rows)
    return found


def _read(language: Language, path: str, source: bytes) -> Outline | None:
    try:
        return language.outline(path, source)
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
