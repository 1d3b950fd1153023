"""Three-way merges, file by file, so that a conflict can say which file and why."""

from collections.abc import Collection
from pathlib import Path

from orchestrator.workspace.files import SYMLINK, Edits, Entry, parents
from orchestrator.workspace.git import GitError, Repository


class Conflict(Exception):
    """Two changes cannot both be had."""

    def __init__(self, name: str, why: str) -> None:
        super().__init__(f"{name}: {why}")


async def merge_file(
    scratch: Path, name: str, base: Entry | None, ours: Entry | None, theirs: Entry | None
) -> Entry | None:
    """The file with both changes to `base`."""
    if base == ours or ours == theirs:
        return theirs
    if base == theirs:
        return ours
    if base is None:
        raise Conflict(name, "it already exists, with other content")
    if ours is None or theirs is None:
        raise Conflict(name, "one side deleted it, and the other changed it")
    mode = theirs.mode if ours.mode == base.mode else ours.mode
    if SYMLINK in (base.mode, ours.mode, theirs.mode):
        raise Conflict(name, "both sides changed this link")
    if len({base.data, ours.data, theirs.data}) < 3:
        return Entry(mode, theirs.data if ours.data == base.data else ours.data)
    sides = {"ours": ours, "base": base, "theirs": theirs}
    for side, entry in sides.items():
        (scratch / side).write_bytes(entry.data)
    try:
        return Entry(mode, await Repository(scratch).git("merge-file", "--stdout", *sides))
    except GitError as error:
        what = "this binary file" if "binary" in error.said else "the same lines"
        raise Conflict(name, f"both sides changed {what}") from None


async def merge_patch(repository: Repository, commit: str, patch: bytes) -> str:
    """A commit on `commit` with the change of `patch`, which may have been made against another tree."""
    if not patch:
        return commit
    ancestor = await repository.ancestor(commit, patch)
    try:
        base, theirs = await repository.diff(ancestor, await repository.apply(ancestor, patch))
    except GitError as error:
        raise Conflict("a patch does not apply", error.said) from None
    ours = await repository.read(commit, theirs)
    edits = {n: await merge_file(repository.folder, n, base[n], ours[n], theirs[n]) for n in theirs}
    _refuse_clashes(await repository.listing(commit), edits)
    return await repository.commit(commit, edits)


def _refuse_clashes(existing: Collection[str], edits: Edits) -> None:
    names = {name for name in (*existing, *edits) if edits.get(name, True)}
    if clashes := names.intersection(parent for name in names for parent in parents(name)):
        raise Conflict(min(clashes), "it is a file on one side, and a folder on the other")
