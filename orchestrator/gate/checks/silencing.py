"""Takes out the comments with which the work silences a tool on code that was already there."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import cache

from orchestrator.model.artifact import FileChange
from orchestrator.toolchains import TOOLCHAINS
from orchestrator.toolchains.globs import matches
from orchestrator.toolchains.toolchain import Toolchain

DISTINCTIVE = 12
"""A shorter line, such as `else:`, may be new though the work removed one like it."""


def unsilenced(changes: Sequence[FileChange]) -> Iterator[FileChange]:
    """For each file that gained such comments, a change whose `before` is the work without them."""
    for change in changes:
        toolchain = next((each for each in TOOLCHAINS if matches(change.path, each.sources)), None)
        if (
            toolchain
            and change.after
            and _comments(toolchain, change.after) - _comments(toolchain, change.before)
        ):
            content = _without_comments(toolchain, change, _removed_lines(changes))
            if content != change.after:
                yield FileChange(change.path, content, change.after)


@cache
def _pattern(toolchain: Toolchain) -> re.Pattern[bytes]:
    return re.compile(rb"(?P<all>%b)|%b" % (toolchain.silencing_all, toolchain.silencing), re.MULTILINE)


def _comments(toolchain: Toolchain, content: bytes | None) -> Counter[tuple[bytes, bytes]]:
    """Each silencing comment's line with the next, so that one which moved to other code counts as added."""
    lines, pattern = (content or b"").splitlines(), _pattern(toolchain)
    return Counter(pair for pair in zip(lines, [*lines[1:], b""], strict=False) if pattern.search(pair[0]))


def _removed_lines(changes: Sequence[FileChange]) -> set[bytes]:
    """The lines that left any file, and so may have moved to another."""
    removed: set[bytes] = set()
    for change in changes:
        old, new = (
            Counter(map(bytes.strip, (side or b"").splitlines())) for side in (change.before, change.after)
        )
        removed.update(line for line in old - new if len(line) >= DISTINCTIVE)
    return removed


def _without_comments(toolchain: Toolchain, change: FileChange, moved: set[bytes]) -> bytes:
    pattern = _pattern(toolchain)
    old, new = (
        (change.before or b"").splitlines(keepends=True),
        (change.after or b"").splitlines(keepends=True),
    )
    bare = [pattern.sub(b"", line).strip() for line in new]
    is_old = [line in moved for line in bare]
    added: list[int] = []
    for kind, old_start, old_end, start, end in SequenceMatcher(None, old, new).get_opcodes():
        if kind != "insert":
            is_old[start:end] = [True] * (end - start)
        had = Counter(found[0].strip() for line in old[old_start:old_end] for found in pattern.finditer(line))
        for at in range(start, end) if kind != "equal" else ():
            has = Counter(found[0].strip() for found in pattern.finditer(new[at]))
            if has - had:
                added.append(at)
            had -= has
    for at in added:
        if any(found["all"] for found in pattern.finditer(new[at])):
            reach = range(len(new))
        else:
            first = next((later for later in range(at, len(new)) if bare[later]), at)
            # A comment on a line that opens a block may hold for all of it.
            reach = range(first, _end_of_block(new, first))
        if any(is_old[each] and bare[each] for each in reach):
            code = pattern.sub(b"", new[at]).rstrip()
            new[at] = code + new[at][len(new[at].rstrip(b"\r\n")) :] if code else b""
    return b"".join(new)


def _end_of_block(lines: Sequence[bytes], first: int) -> int:
    """The number of the first later line that is not indented more deeply."""
    depths = (
        (at, len(line) - len(line.lstrip())) for at, line in enumerate(lines[first:], first) if line.strip()
    )
    _, depth = next(depths, (first, 0))
    return next((at for at, other in depths if other <= depth), len(lines))
