"""Shows the judge one file of the work, with line numbers and its changes marked."""

from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher

from orchestrator.model.artifact import FileChange
from orchestrator.model.text import (
    binary_note,
    lines_of,
    one_line,
    readable,
)
from orchestrator.toolchains.roles import is_lock_file

CONTEXT_LINES = 25
WHOLE_FILE_LINES = 300
"""An edited file up to this long is shown whole."""
LOCK_FILE_LIMIT = 10_000
"""A lock file with more changed characters is only named: a package manager wrote them."""
MATCH_LIMIT = 20_000
"""Matching lines takes quadratic time at worst, so a longer changed stretch is shown as replaced."""


def listing(change: FileChange, context: int | None = None) -> str:
    """One file of the work with line numbers, which keep any line from posing as a heading."""
    state = "new" if change.before is None else "deleted" if change.after is None else "edited"
    heading = f"=== {one_line(change.path)} ({state}"
    before, after = readable(change.before or b""), readable(change.after or b"")
    if after is None or (before is None and change.after is None):
        return f"{heading}; {binary_note(change.after or change.before or b'')}) ==="
    if is_lock_file(change.path) and _changed_size(before or "", after) > LOCK_FILE_LIMIT:
        return f"{heading}; a generated lock file of {len(lines_of(after)):,} lines, not shown) ==="
    if not before:
        rows = [f"{number:>4} | {line}" for number, line in enumerate(lines_of(after), 1)] or ["(empty)"]
    elif (old := lines_of(before)) == (new := lines_of(after)):
        rows = ["(the same lines: only the mode, the encoding or the line ends changed)"]
    else:
        usual = len(new) if len(new) <= WHOLE_FILE_LINES else CONTEXT_LINES
        rows = list(_diff(old, new, context or usual))
    return "\n".join([f"{heading}) ===", *rows])


def _changed_size(before: str, after: str) -> int:
    old, new = Counter(lines_of(before)), Counter(lines_of(after))
    return sum(len(line) + 1 for line in ((old - new) + (new - old)).elements())


def _diff(old: list[str], new: list[str], context: int) -> Iterator[str]:
    """The changes among their context. Numbers are the new file's, so a removed line has none."""
    shown = 0
    edits = [*_edits(old, new), None]
    for edit in edits:
        same = range(shown, edit[1].start if edit else len(new))
        lead = 0 if edit is edits[0] else context
        trail = context if edit else 0
        if (skipped := len(same) - lead - trail) > 0:
            yield from (f"{at + 1:>4} | {new[at]}" for at in same[:lead])
            yield f"     [... {skipped:,} unchanged lines ...]"
            same = same[lead + skipped :]
        yield from (f"{at + 1:>4} | {new[at]}" for at in same)
        if edit:
            removed, added = edit
            yield from (f"     - {old[at]}" for at in removed)
            yield from (f"{at + 1:>4} + {new[at]}" for at in added)
            shown = added.stop


def _edits(old: list[str], new: list[str]) -> list[tuple[range, range]]:
    """Each range of lines removed from `old`, with the range of `new` that replaced it."""
    shortest = min(len(old), len(new))
    start = next((at for at in range(shortest) if old[at] != new[at]), shortest)
    end = next((at for at in range(shortest - start) if old[~at] != new[~at]), shortest - start)
    gone, came = range(start, len(old) - end), range(start, len(new) - end)
    if max(len(gone), len(came)) > MATCH_LIMIT:
        return [(gone, came)]
    matcher = SequenceMatcher(None, old[start : gone.stop], new[start : came.stop])
    return [
        (range(start + i, start + j), range(start + k, start + m))
        for tag, i, j, k, m in matcher.get_opcodes()
        if tag != "equal"
    ]
