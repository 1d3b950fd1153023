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


def moving(old: Path, new: Path) -> Copier:
    """Copies what was made in the folder `old` for use in `new`, by rewriting the one path as the other.

    The two must be of one length, so that compiled files stay whole.
    """
    before, after = bytes(old) + b"/", bytes(new) + b"/"

    def copy(source: str, target: str) -> None:
        if Path(source).is_symlink():
            aim = os.readlink(os.fsencode(source))  # noqa: PTH115 - pathlib would tidy it
            Path(target).symlink_to(os.fsdecode(aim.replace(before, after)))
        else:
            Path(target).write_bytes(Path(source).read_bytes().replace(before, after))
            shutil.copystat(source, target)

    return copy_file if old == new else copy


def refresh(
    source: Path, target: Path, ledger: Path, copy: Copier = copy_file, adding: bool = False
) -> list[Path]:
    """Make `target` equal to `source`, or with `adding` leave it what only it has. Gives the links in it.

    One ledger serves both directions. Pipes and sockets are left out.
    """
    known: set[int] = set()
    with suppress(OSError, ValueError):
        known = set(array("q", ledger.read_bytes()))
    equal, links = array("q"), []
    # As text, which halves the time for a node_modules.
    waiting = [(str(source), str(target), _status(source), _status(target))]
    while waiting:
        old, new, theirs, ours = waiting.pop()
        kind = theirs and stat.S_IFMT(theirs.st_mode)
        if theirs and kind == stat.S_IFDIR:
            _make_folder(new, theirs.st_mode | stat.S_IRWXU, ours)
            wanted, held = children(old), children(new)
            names = wanted.keys() if adding else wanted.keys() | held.keys()
            waiting += [(f"{old}/{n}", f"{new}/{n}", wanted.get(n), held.get(n)) for n in names]
            continue
        if not (theirs and ours and (pair := _pair(theirs, ours)) in known):
            if ours:
                files.remove(Path(new))
            if kind in (stat.S_IFREG, stat.S_IFLNK):
                copy(old, new)
            if not (theirs and (ours := _status(new))):
                continue
            pair = _pair(theirs, ours)
        equal.append(pair)
        if kind == stat.S_IFLNK:
            links.append(Path(new))
    ledger.write_bytes(equal.tobytes())
    return links


def written_since(top: Path, names: Iterable[str], since: int, skip: Callable[[str], bool]) -> Iterator[str]:
    """What was written in the copies `names` since then, as was a folder that lost a file."""
    waiting = []
    for name in names:
        with suppress(OSError):
            waiting.append((name, (top / name).lstat()))
    while waiting:
        name, status = waiting.pop()
        is_newer = status.st_ctime_ns >= since
        if not stat.S_ISDIR(status.st_mode) or files.is_too_deep(name):
            if is_newer:
                yield name
            continue
        with suppress(OSError):
            inside = children(f"{top}/{name}")
            newer = {child for child, its in inside.items() if its.st_ctime_ns >= since}
            waiting += [
                (f"{name}/{child}", its)
                for child, its in inside.items()
                if (child in newer or stat.S_ISDIR(its.st_mode)) and not skip(child)
            ]
            if is_newer and not newer:
                yield f"{name}/"


def file_clock(folder: Path) -> int:
    """The file system's own time, as it would give it to a file that changes now."""
    os.utime(folder)
    return folder.stat().st_ctime_ns


async def to_the_end(function: Callable[..., T], *args: object) -> T:
    """Call `function` in a thread. If cancelled, wait for it, since its folder may go to another next."""
    running = asyncio.ensure_future(asyncio.to_thread(function, *args))
    try:
        return await asyncio.shield(running)
    finally:
        await asyncio.wait([running])


def _make_folder(path: str, mode: int, found: os.stat_result | None) -> None:
    if not (found and found.st_mode == mode):
        files.remove(Path(path))
        Path(path).mkdir(parents=True)
        Path(path).chmod(mode)
    files.remove_attributes(path)


def children(folder: str) -> dict[str, os.stat_result]:
    """The status of each. It is asked of the open folder, which spares the system a long path."""
    found, opened = {}, os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in os.listdir(opened):  # noqa: PTH208
            if status := _status(name, opened):
                found[name] = status
    finally:
        os.close(opened)
    return found


def _status(path: str | Path, folder: int | None = None) -> os.stat_result | None:
    try:
        return os.lstat(path, dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _pair(one: os.stat_result, other: os.stat_result) -> int:
    """The same in either order."""
    first = one.st_ino, one.st_ctime_ns, one.st_size
    second = other.st_ino, other.st_ctime_ns, other.st_size
    return hash((first, second) if first < second else (second, first))
