"""Keeps a private copy of a folder equal to its source, by copying only what differs.

A ledger remembers each pair of files that were equal, by their inodes and times of last change. No program
can set that time back, so a file that was tampered with is always copied again.
"""

import asyncio
import os
import shutil
import stat
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from orchestrator.system import files

T = TypeVar("T")
Copier = Callable[[str, str], object]
"""Copies the file or link at its first path to its second."""


def copy_file(source: str, target: str) -> None:
    shutil.copy2(source, target, follow_symlinks=False)


def refresh(source: Path, target: Path, ledger: Path, copy: Copier = copy_file, adding: bool = False) -> None:
    """Make `target` equal to `source`, or with `adding` leave it what only it has.

    One ledger serves both directions. Pipes and sockets are left out.
    """
    known: set[int] = set()
    with suppress(OSError, ValueError):
        known = set(array("q", ledger.read_bytes()))
    equal = array("q")
    waiting = [(str(source), str(target))]  # as text, which halves the time for a node_modules
    while waiting:
        old, new = waiting.pop()
        theirs, ours = _status(old), _status(new)
        if theirs and stat.S_ISDIR(theirs.st_mode):
            mode = theirs.st_mode | stat.S_IRWXU
            if not (ours and ours.st_mode == mode):
                files.remove(Path(new))
                Path(new).mkdir(parents=True)
                Path(new).chmod(mode)
            files.remove_attributes(new)
            names = {name for folder in ([old] if adding else [old, new]) for name in os.listdir(folder)}  # noqa: PTH208
            waiting += ((f"{old}/{name}", f"{new}/{name}") for name in names)
        elif theirs and ours and (pair := _pair(theirs, ours)) in known:
            equal.append(pair)
        else:
            if ours:
                files.remove(Path(new))
            if theirs and stat.S_IFMT(theirs.st_mode) in (stat.S_IFREG, stat.S_IFLNK):
                copy(old, new)
                equal.extend([_pair(theirs, ours)] if (ours := _status(new)) else [])
    ledger.write_bytes(equal.tobytes())


def written_since(top: Path, names: Iterable[str], since: int, skip: Callable[[str], bool]) -> Iterator[str]:
    """What was written in the copies `names` since then, as was a folder that lost a file."""
    for name in names:
        with suppress(OSError):
            status = os.lstat(f"{top}/{name}")
            is_newer = status.st_ctime_ns >= since
            if not stat.S_ISDIR(status.st_mode) or files.is_too_deep(name):
                if is_newer:
                    yield name
                continue
            inside = {child: f"{name}/{child}" for child in os.listdir(f"{top}/{name}")}  # noqa: PTH208
            yield from written_since(top, [inside[each] for each in inside if not skip(each)], since, skip)
            if is_newer and all((top / each).lstat().st_ctime_ns < since for each in inside.values()):
                yield f"{name}/"


async def to_the_end(function: Callable[..., T], *args: object) -> T:
    """Call `function` in a thread. If cancelled, wait for it, since its folder may go to another next."""
    running = asyncio.ensure_future(asyncio.to_thread(function, *args))
    try:
        return await asyncio.shield(running)
    finally:
        await asyncio.wait([running])


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _pair(*both: os.stat_result) -> int:
    return hash(tuple(sorted((each.st_ino, each.st_ctime_ns, each.st_size) for each in both)))
