"""The imports and definitions of a source file, in one form for all languages, and a cache of them."""

import sqlite3
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, suppress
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
    keys = {path: digest(source) + path.rpartition(".")[2] for path, source in sources.items()}
    known: dict[str, Outline | None] = {}
    with _forgiving(), closing(_connect()) as database:
        for key in keys.values():
            if row := database.execute("SELECT outline FROM outlines WHERE key = ?", [key]).fetchone():
                fields = from_json(row[0])
                known[key] = Outline(*fields) if fields else None
    fresh = []
    try:
        for path, key in keys.items():
            if cancelled.is_set():
                raise CancelledError
            if key not in known:
                known[key] = _read(language, path, sources[path])
                fresh.append((key, to_json(known[key])))
    finally:
        with _forgiving(), closing(_connect()) as database, database:
            database.executemany("INSERT OR REPLACE INTO outlines VALUES (?, ?)", fresh)
    return {path: outline for path, key in keys.items() if (outline := known[key]) is not None}


def _read(language: Language, path: str, source: bytes) -> Outline | None:
    try:
        return language.outline(path, source)
    except ValueError:
        return None


def _cache_file() -> Path:
    # What parses depends on the version of Python.
    return cache_folder() / f"outlines-{VERSION}-{sys.implementation.cache_tag}.sqlite"


def _connect() -> sqlite3.Connection:
    path = _cache_file()
    if path.exists() and path.stat().st_size > MAX_BYTES:
        path.unlink()
    database = sqlite3.connect(path, timeout=BUSY_SECONDS)
    database.execute("CREATE TABLE IF NOT EXISTS outlines (key TEXT PRIMARY KEY, outline BLOB)")
    return database


@contextmanager
def _forgiving() -> Iterator[None]:
    """Drop a cache that fails in any way, and go on without it."""
    try:
        yield
    except (sqlite3.Error, OSError, SetupError, ValueError):
        with suppress(OSError, SetupError):
            _cache_file().unlink()
