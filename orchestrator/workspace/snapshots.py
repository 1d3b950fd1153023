"""Asks git which files a worker changed, and sorts them into work and edits that no patch can carry."""

import posixpath
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from orchestrator.git import repository as git
from orchestrator.git.ignoring import ignored, with_nested, without_noise
from orchestrator.git.start import Start
from orchestrator.model.errors import UnusableWork
from orchestrator.system import files
from orchestrator.toolchains import roles
from orchestrator.toolchains.globs import matches
from orchestrator.workspace.tracked import TrackedFiles

NAMES_KEPT = 10


async def edited(
    start: Start, tracked: TrackedFiles, top: Path, given: Collection[str], checkout: Path | None
) -> tuple[set[str], set[str]]:
    """The files that differ from the start: those that a patch can carry, and the rest.

    `given` are the paths that were put there for the worker, which git does not enter.
    """
    changed = await tracked.changed(start)
    exact = ("/" + re.sub(r"[^\w/]", r"\\\g<0>", name) for name in given)
    try:
        found = await tracked.untracked(start, [*roles.CACHES, *exact])
    except git.GitError as error:
        raise UnusableWork(
            f"a folder cannot be read, or is over {files.DEEPEST} deep, or has a path of over "
            f"{files.LONGEST_PATH:,} bytes: {error.said[:200]}"
        ) from None
    new = without_noise(with_nested(top, found)) - tracked.listing.keys()
    gone = {name for name in changed if not files.is_file(top / name)}
    moved = await _moved(start, top, {name: tracked.listing[name][1] for name in gone})
    left_out = await ignored(start.repository, top, new - moved, checkout)
    left_out |= (changed - gone) & tracked.in_lfs.keys()
    return (changed | new | moved) - left_out, left_out


async def _moved(start: Start, top: Path, gone: dict[str, str]) -> set[str]:
    """Where `git mv` put the files that are `gone`. They stay tracked, even under a name that is ignored."""
    rows: list[str] = []
    if gone and (index := top / ".git/index").is_file():
        with suppress(git.GitError):
            asked = ("diff-index", "-z", "--cached", "--no-renames", "--diff-filter=A", start.commit)
            rows = git.split(await start.repository.git(*asked, index=str(index)))
    blobs, names = set(gone.values()), set(map(posixpath.basename, gone))
    return {
        name
        for about, name in zip(rows[::2], rows[1::2], strict=True)
        if (about.split()[3] in blobs or posixpath.basename(name) in names) and files.is_file(top / name)
    }


def worth_telling(names: Iterable[str]) -> tuple[str, ...]:
    """`names` without logs and caches. Where they are many, folders stand for their files."""
    left = {name for name in names if not matches(name, roles.QUIET)}
    while len(left) > NAMES_KEPT and (depth := max(name.rstrip("/").count("/") for name in left)):
        left = {
            "/".join([*n.split("/")[:depth], ""]) if n.rstrip("/").count("/") == depth else n for n in left
        }
    return tuple(sorted(left))
