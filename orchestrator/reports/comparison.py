"""Shows what changed from one attempt to another, as numbered lines."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass, field

from orchestrator.model.artifact import Artifact
from orchestrator.model.task import TaskSpec
from orchestrator.reports.diffs import GAP, MOST_LINES, FileView, Kind, Line, lines_by_file, parse_hunks

CONTEXT_LINES = 3
Row = tuple[int | None, str]
"""A line's number and its text. A remark, such as a change of mode, has no number."""


def compared(task: TaskSpec, before: Artifact, after: Artifact) -> list[FileView]:
    """A diff of each file that differs between two artifacts."""
    old, new = lines_by_file(task, before), lines_by_file(task, after)
    rows = _patched if before.kind == after.kind == "patch" else _as_they_are
    pairs = ((name, old.get(name, []), new.get(name, [])) for name in new | old)
    return [FileView(name, list(_diff(*rows(gone, came)))) for name, gone, came in pairs if gone != came]


def _as_they_are(old: list[str], new: list[str]) -> tuple[list[Row], list[Row]]:
    return list(enumerate(old, 1)), list(enumerate(new, 1))


def _patched(old: list[str], new: list[str]) -> tuple[list[Row], list[Row]]:
    """The files that two patches make; or the patches themselves, if those cannot show the difference."""
    both = versions(old, new)
    if both and both[0] != both[1]:
        return both
    return [(None, text) for text in old], [(None, text) for text in new]


def _diff(old: list[Row], new: list[Row]) -> Iterator[Line]:
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    kept = slice(max(head - CONTEXT_LINES, 0), CONTEXT_LINES - tail if tail > CONTEXT_LINES else None)
    old, new = old[kept], new[kept]
    if (span := max(len(old), len(new))) > MOST_LINES:
        yield Line(f"Too long to compare: the changes span {span:,} lines.", kind="note")
        return
    matcher = difflib.SequenceMatcher(None, [text for _, text in old], [text for _, text in new])
    for at, group in enumerate(matcher.get_grouped_opcodes(CONTEXT_LINES)):
        if at:
            yield Line(GAP, kind="note")
        for change, old_from, old_to, new_from, new_to in group:
            if change != "equal":
                yield from (Line(text, kind="removed") for _, text in old[old_from:old_to])
            for number, text in new[new_from:new_to]:
                unchanged: Kind = "same" if number else "note"
                yield Line(text, number, unchanged if change == "equal" else "added")


def _shared(old: list[Row], new: list[Row]) -> int:
    """How many lines the two start with."""
    differing = (at for at, (one, other) in enumerate(zip(old, new, strict=False)) if one[1] != other[1])
    return next(differing, min(len(old), len(new)))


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
    remarks, hunks = parse_hunks(patch)
    edit = _Edit(remarks)
    for hunk in hunks:
        at = hunk.source_start if hunk.source_length else hunk.source_start + 1  # It names the line before.
        for line in hunk:
            if line.is_added:
                edit.added_before.setdefault(at, []).append(line.value[:-1])
            elif line.source_line_no:
                edit.start[at] = line.value[:-1]
                if line.is_removed:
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
