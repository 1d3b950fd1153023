"""Tracks the file and line of each value, and collects and words the problems found in input."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.model.errors import InputError, OrchestratorError
from orchestrator.model.text import fold

MAX_PROBLEMS = 1_000
"""The most problems that are listed; the rest are counted."""
MAX_CHOICES = 24
QUOTE_LIMIT = 80


class LinedDict(dict[str, Any]):
    """A mapping from a file, which knows the line of each key."""

    def __init__(self) -> None:
        self.lines: dict[str, int] = {}


class LinedList(list[Any]):
    """A list from a file, which knows the line of each item."""

    def __init__(self) -> None:
        self.lines: list[int] = []


@dataclass(slots=True)
class Place:
    """A value as it was written, and where. Paths in it are relative to `folder`."""

    source: str
    folder: Path
    value: Any = None
    line: int | None = None
    keys: str = ""

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source

    def at(self, *steps: str | int) -> "Place":
        """The place of a nested value, by keys and indexes. Steps that a shorthand left out are skipped."""
        value, line, keys = self.value, self.line, self.keys
        for step in steps:
            if isinstance(step, int) and isinstance(value, list | tuple) and step < len(value):
                line = value.lines[step] if isinstance(value, LinedList) else line
                value, keys = value[step], f"{keys}[{step}]"
            elif isinstance(step, str) and isinstance(value, Mapping):
                key = step if step in value else next((k for k in value if fold(k) == step), None)
                if key is not None:
                    line = value.lines[key] if isinstance(value, LinedDict) else line
                    value, keys = value[key], f"{keys}.{step}" if keys else step
        return Place(self.source, self.folder, value, line, keys)

    def holding(self, value: Any) -> "Place":
        """A place on the same line that holds `value`, with no key path."""
        return Place(self.source, self.folder, value, self.line)

    def given(self, value: Any) -> "Place":
        """A place with the same line and key path that holds `value`."""
        return Place(self.source, self.folder, value, self.line, self.keys)

    def say(self, message: str) -> str:
        keys = self.keys if self.keys.isprintable() else repr(self.keys)
        return f"{self}: {keys}: {message}" if keys else f"{self}: {message}"


class Problems:
    """Collects problems, so that one reading reports them all. A repeated one is listed once."""

    def __init__(self) -> None:
        self._listed: dict[str, None] = {}
        self._unlisted = 0
        self.warnings: dict[str, None] = {}

    def __bool__(self) -> bool:
        return bool(self._listed)

    def add(self, place: Place, message: str) -> None:
        self.extend([place.say(message)])

    def warn(self, *warnings: str) -> None:
        """Record how something was read, where the user might expect otherwise."""
        self.warnings |= dict.fromkeys(warnings)

    def extend(self, problems: Iterable[str]) -> None:
        for problem in problems:
            if len(self._listed) < MAX_PROBLEMS:
                self._listed[problem] = None
            elif problem not in self._listed:
                self._unlisted += 1

    @contextmanager
    def catching(self, place: Place) -> Iterator[None]:
        """Record what the block raises. An error that has no place of its own is put at `place`."""
        try:
            yield
        except InputError as error:
            self.extend(error.problems)
        except OrchestratorError as error:
            self.add(place, str(error))

    def raise_any(self) -> None:
        if self._listed:
            more = [f"and {self._unlisted:,} more problems"] if self._unlisted else []
            raise InputError([*self._listed, *more])


def quote(value: object) -> str:
    """A user's value for a message: short, with its control characters escaped."""
    text = repr(value)
    return text if len(text) <= QUOTE_LIMIT else f"{text[:QUOTE_LIMIT]}…"


def suggest(word: str, choices: Iterable[str]) -> str:
    """The likely fix for a word that is not one of `choices`."""
    names = list(choices)
    if close := difflib.get_close_matches(word.lower()[:QUOTE_LIMIT], names, n=1):
        return f"Did you mean {quote(close[0])}?"
    more = ", …" if len(names) > MAX_CHOICES else ""
    return f"Choose from: {', '.join(names[:MAX_CHOICES])}{more}"
