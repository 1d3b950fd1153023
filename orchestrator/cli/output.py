"""Writing to a terminal or a pipe. Whatever a user or a model wrote passes through `plain`."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from enum import IntEnum
from typing import Any

import typer

from orchestrator.journal.location import Location
from orchestrator.model.status import State
from orchestrator.reports.wording import visible

COLOURS = {
    State.ACCEPTED: "green",
    State.HANDOFF: "magenta",
    State.PAUSED: "yellow",
    State.REJECTED: "red",
    State.CANCELLED: "red",
}
WIDEST_COLUMN = 48
_STORE: ContextVar[str | None] = ContextVar("store", default=None)


class Code(IntEnum):
    """Exit codes."""

    OK = 0
    NOT_ACCEPTED = 1
    USAGE = 2
    PAUSED = 3
    INTERRUPTED = 130


class Styled(str):
    """Text that is already safe for a terminal, and may hold our own colours."""


def plain(text: str) -> str:
    """`text` made safe for a terminal, unless it is so already."""
    return text if isinstance(text, Styled) else visible(text)


def one_line(text: str, width: int | None = None) -> str:
    line = plain(" ".join(text.split()))
    return line if width is None or len(line) <= width else f"{line[: width - 1]}…"


def styled(text: str, colour: str | None = None, *, bold: bool = False, dim: bool = False) -> Styled:
    if "NO_COLOR" in os.environ or not sys.stdout.isatty():
        return Styled(plain(text))
    return Styled(typer.style(plain(text), fg=colour, bold=bold or None, dim=dim or None))


def join(*pieces: str) -> Styled:
    return Styled("".join(map(plain, pieces)))


def say(*lines: str) -> None:
    _write(sys.stdout, lines)


def warn(*lines: str) -> None:
    _write(sys.stderr, lines)


def _write(stream: Any, lines: Iterable[str]) -> None:
    text = "".join(f"{plain(line)}\n" for line in lines)
    send(stream, text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))


def send(stream: Any, data: str | bytes) -> None:
    """Write and flush. A pipe that was closed early, as by `head`, is not an error."""
    try:
        stream.write(data)
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def emit_json(value: Any, *, indent: int | None = 2) -> None:
    send(sys.stdout, json.dumps(value, indent=indent, default=_as_json) + "\n")


def _as_json(value: Any) -> Any:
    if hasattr(value, "to_json"):
        return value.to_json()
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[Styled]:
    """Format rows as aligned columns. A cell that holds a task's state is coloured."""
    cells = [[one_line(cell) for cell in row] for row in (header, *rows)]
    widths = [min(max(map(len, column)), WIDEST_COLUMN) for column in zip(*cells, strict=True)][:-1]
    lines = []
    for row, texts in zip((header, *rows), cells, strict=True):
        padded = (text.ljust(width) for text, width in zip(texts, [*widths, 0], strict=True))
        painted = (
            styled(text, COLOURS.get(cell) if isinstance(cell, State) else None, dim=row is header)
            for cell, text in zip(row, padded, strict=True)
        )
        lines.append(Styled("  ".join(painted).rstrip()))
    return lines


def remember_store(store: str | None) -> str | None:
    """Note the `--store` of this command, which the commands that it suggests need too."""
    _STORE.set(store)
    return store


def command(*words: str) -> str:
    """That `orchestrator` command, as the user can paste it."""
    return Location.find(_STORE.get()).command(*words)
