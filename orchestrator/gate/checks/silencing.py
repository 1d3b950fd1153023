"""Takes out the comments with which the work silences a tool on code that was already there."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import cache

from orchestrator.model.artifact import FileChange
from orchestrator.toolchains import TOOLCHAINS


def unsilenced(changes: Sequence[FileChange]) -> Iterator[FileChange]:
    """For each file that gained such comments, a change whose `before` is the work without them."""
    moved = cache(lambda: _removed_lines(changes))
    for change in changes:
        if change.after and b"\0" not in change.after and _comments().search(change.after):
            content = _without_comments(change.before or b"", change.after, moved())
            if content != change.after:
                yield FileChange(change.path, content, change.after)


@cache
def _comments() -> re.Pattern[bytes]:
    """Those of every toolchain, since a script's name need not say what it is written in."""
    for_all = b"|".join(each.silencing_all for each in TOOLCHAINS if each.silencing_all)
    for_a_line = b"|".join(each.silencing for each in TOOLCHAINS if each.silencing)
    return re.compile(rb"(?P<all>%b)|%b" % (for_all, for_a_line), re.MULTILINE)


def _removed_lines(changes: Sequence[FileChange]) -> set[bytes]:
    """The lines that left any file. One of a single word, such as `else:`, says nothing."""
    removed: set[bytes] = set()
    for change in changes:
        old, new = (
            Counter(map(bytes.strip, (side or b"").split(b"\n"))) for side in (change.before, change.after)
        )
        removed.update(line for line in old - new if len(re.findall(rb"\w+", line)) > 1)
    return removed


def _without_comments(before: bytes, after: bytes, moved: set[bytes]) -> bytes:
    old, new = before.split(b"\n"), after.split(b"\n")
    code = _comments().sub(lambda found: b"\n" * found[0].count(b"\n"), after).split(b"\n")
    is_old = [line.strip() in moved for line in code]
    had: dict[int, Counter[bytes]] = {}
    """By changed line, the comments of the lines that its change replaced."""
    for kind, old_start, old_end, start, end in SequenceMatcher(None, old, new).get_opcodes():
        if kind != "insert":
            is_old[start:end] = [True] * (end - start)
        if kind != "equal":
            replaced = _comments().finditer(b"\n".join(old[old_start:old_end]))
            shared = Counter(found[0].strip() for found in replaced)
            had |= dict.fromkeys(range(start, end), shared)

    def kept(found: re.Match[bytes]) -> bytes:
        first, comment = after.count(b"\n", 0, found.start()), found[0].strip()
        hunk = next((had[at] for at in range(first, first + comment.count(b"\n") + 1) if at in had), None)
        if hunk is None or hunk[comment] > 0:
            (hunk or Counter()).subtract([comment])
            return found[0]
        reach = range(len(code)) if found["all"] else _block(code, first)
        if not any(is_old[at] and code[at].strip() for at in reach):
            return found[0]
        return b"\0\r" if found[0].endswith(b"\r") else b"\0"

    marked = _comments().sub(kept, after)
    # A formatter would complain of the spaces or the empty line that a comment leaves.
    return re.sub(rb"(?m)^[ \t\0]*\0[ \t]*\r?\n|[ \t]*\0", b"", marked)


def _block(code: Sequence[bytes], start: int) -> range:
    """The first line of code from `start` on, and the more deeply indented lines after it."""
    depths = (
        (at, len(line) - len(line.lstrip())) for at, line in enumerate(code[start:], start) if line.strip()
    )
    first, depth = next(depths, (start, 0))
    return range(first, next((at for at, other in depths if other <= depth), len(code)))
