"""What two patches make of one file. The repository is not needed: their hunks hold every line at stake."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

Row = tuple[int | None, str]
"""A line's number and its text. A remark, such as a change of mode, has no number."""
GAP = "⋯"
_HUNK = re.compile(r"@@ -(\d+)(,0)?")


@dataclass(slots=True)
class _Edit:
    """One file's part of a patch, by the line numbers of the file at the start."""

    remarks: list[str] = field(default_factory=list)
    start: dict[int, str] = field(default_factory=dict)
    removed: set[int] = field(default_factory=set)
    added_before: dict[int, list[str]] = field(default_factory=dict)


def versions(first: list[str], second: list[str]) -> tuple[list[Row], list[Row]] | None:
    """The file after each patch, as far as either shows it. None if they disagree on how it started."""
    one, other = _read(first), _read(second)
    if any(other.start.get(number, text) != text for number, text in one.start.items()):
        return None
    start = one.start | other.start
    return list(_applied(one, start)), list(_applied(other, start))


def _read(patch: list[str]) -> _Edit:
    edit, at = _Edit(), None
    for line in patch:
        sign, text = line[:1], line[1:]
        if hunk := _HUNK.match(line):
            at = int(hunk[1]) + bool(hunk[2])  # An empty range names the line before it.
        elif at is None:
            edit.remarks += [] if line.startswith(("---", "+++")) else [line]
        elif sign == "+":
            edit.added_before.setdefault(at, []).append(text)
        elif sign in ("-", " ", ""):
            edit.start[at] = text
            if sign == "-":
                edit.removed.add(at)
            at += 1
    return edit


def _applied(edit: _Edit, start: dict[int, str]) -> Iterator[Row]:
    yield from ((None, remark) for remark in edit.remarks)
    shift = 0
    for at in sorted(start.keys() | edit.added_before.keys()):
        if at > 1 and at - 1 not in start:
            yield None, GAP
        for text in edit.added_before.get(at, ()):
            yield at + shift, text
            shift += 1
        if at in edit.removed:
            shift -= 1
        elif at in start:
            yield at + shift, start[at]
