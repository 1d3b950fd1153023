"""Files as the judge reads them: numbered lines, diffs, images, and the names of the rest."""

from collections.abc import Iterator
from difflib import SequenceMatcher

from orchestrator.model.artifact import FileChange
from orchestrator.model.text import binary_note, lines_of, one_line, readable

CONTEXT_LINES = 25
WHOLE_FILE_LINES = 300
"""An edited file up to this long is shown whole."""
MATCH_LIMIT = 20_000
"""Matching lines takes quadratic time at worst, so a longer changed stretch is shown as replaced."""


def listing(change: FileChange) -> str:
    """One file of the work. Each of its lines gets a margin, so none can pose as a heading."""
    state = "new" if change.before is None else "deleted" if change.after is None else "edited"
    heading = f"=== {one_line(change.path)} ({state}"
    before, after = readable(change.before or b""), readable(change.after or b"")
    if after is None or (before is None and change.after is None):
        return f"{heading}; {binary_note(change.after or change.before or b'')}) ==="
    if not before:
        rows = [f"{number:>4} | {line}" for number, line in enumerate(lines_of(after), 1)] or ["(empty)"]
    elif (old := lines_of(before)) == (new := lines_of(after)):
        rows = ["(the same lines: only the mode, the encoding or the line ends changed)"]
    else:
        rows = list(_diff(old, new))
    return "\n".join([f"{heading}) ===", *rows])


def _diff(old: list[str], new: list[str]) -> Iterator[str]:
    """The changes among their context. Numbers are the new file's, so a removed line has none."""
    context = len(new) if len(new) <= WHOLE_FILE_LINES else CONTEXT_LINES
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
    """Each stretch of `old` that went, with the stretch of `new` that took its place."""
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
