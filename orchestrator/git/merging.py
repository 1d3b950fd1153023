"""Merges files and patches as the user's git would, and tells whether a change is in them already."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from orchestrator.git.repository import GIT_SECONDS, GitError, Repository, split, user_git
from orchestrator.model.errors import SetupError
from orchestrator.system.files import SYMLINK, Edits, FileEntry, parents
from orchestrator.system.process import OUTPUT_LIMIT, Output, execute
from orchestrator.system.secrets import mask

DRIVERS = {"union": "git merge-file --union %A %O %B", "binary": "false", "unset": "false"}
"""What git does for a `merge` attribute that needs no setting."""


class Conflict(Exception):
    """Two changes to a file cannot be merged."""

    def __init__(self, name: str, why: str) -> None:
        super().__init__(f"{name}: {why}")


async def merge_file(
    scratch: Path, name: str, base: FileEntry | None, ours: FileEntry | None, theirs: FileEntry | None
) -> FileEntry | None:
    """Merge the changes that `ours` and `theirs` made to `base`. Raises Conflict."""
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
        return FileEntry(mode, theirs.data if ours.data == base.data else ours.data)
    sides = {"ours": ours, "base": base, "theirs": theirs}
    for side, entry in sides.items():
        (scratch / side).write_bytes(entry.data)
    try:
        return FileEntry(mode, await Repository(scratch).git("merge-file", "--stdout", *sides))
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


async def run_as_user(folder: Path, *argv: str, stdin: str = "") -> str:
    """Run a program as the user would, hooks included, and give its output. Raises SetupError."""
    out, env = Output(OUTPUT_LIMIT), {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    code, _ = await execute(argv, folder, env, GIT_SECONDS, stdin.encode(), out, None)
    said = mask(bytes(out).decode(errors="replace").strip())
    if code:
        raise SetupError(f"{' '.join(argv[:2])} failed: {said}")
    return said


async def setting(checkout: Path, name: str, *options: str) -> str:
    """One of the user's git settings. Empty if it is not set."""
    with suppress(GitError):
        return os.fsdecode(await user_git(checkout, "config", *options, "--get", name)).strip()
    return ""


async def read_stages(
    repository: Repository, commits: Sequence[str], ours: str
) -> tuple[list[Edits], dict[str, str]]:
    """The files that change along `commits`, as each has them, and the new name of any that moved.

    A file may have moved along the way, or between the first commit and `ours`.
    """
    names = {name for pair in pairwise(commits) for name in (await repository.diff(*pair))[1]}
    moves: dict[str, str] = {}
    for side in (ours, commits[-1]):
        rows = split(await repository.git("diff-tree", "-r", "-z", "-M", "--diff-filter=R", commits[0], side))
        moves |= {old: new for old, new in zip(rows[1::3], rows[2::3], strict=True) if old in names}
    return [await repository.read(commit, sorted({*names, *moves.values()})) for commit in commits], moves


class Merger:
    """Merges by the attributes of `checkout`: those of its files, or of the index that `env` names."""

    def __init__(self, scratch: Path, checkout: Path | None, env: Mapping[str, str] = {}) -> None:
        self.scratch, self._checkout, self._env = scratch, checkout, env
        self.conflicts: list[str] = []

    async def merge(self, ours: Edits, stages: list[Edits], moves: Mapping[str, str] = {}) -> Edits:
        """`ours` with the changes from each of `stages` to the next. A file that conflicts stays as it is."""
        ours, *stages = sides = [dict(side) for side in (ours, *stages)]
        for old, new in moves.items():
            if all(bool(side[old]) != bool(side[new]) for side in sides):
                for side in sides:
                    side[old], side[new] = None, side[old] or side[new]
            elif not all(side[old] or side[new] for side in (ours, stages[-1])):
                self.conflicts.append(f"{old}: one side moved it to {new}, and the other moved or deleted it")
        for name in ours:
            try:
                ours[name] = await self._versions(name, [stage[name] for stage in stages], ours[name])
            except Conflict as conflict:
                self.conflicts.append(str(conflict))
        return ours

    async def _versions(
        self, name: str, versions: list[FileEntry | None], ours: FileEntry | None
    ) -> FileEntry | None:
        if ours in versions:
            return versions[-1]
        if versions[2:]:
            with suppress(Conflict):
                return await merge_file(self.scratch, name, versions[0], ours, versions[-1])
        for before, after in pairwise(versions):  # The user may have some of the earlier changes already.
            ours = await self._file(name, before, ours, after)
        return ours

    async def _file(
        self, name: str, base: FileEntry | None, ours: FileEntry | None, theirs: FileEntry | None
    ) -> FileEntry | None:
        """Merge the changes that `ours` and `theirs` made to `base`. Raises Conflict."""
        if not (self._checkout and ours and theirs) or SYMLINK in (ours.mode, theirs.mode):
            return await merge_file(self.scratch, name, base, ours, theirs)
        sides = {"O": base.data if base else b"", "A": ours.data, "B": theirs.data}
        if len(set(sides.values())) < len(sides) or not (driver := await self._driver(self._checkout, name)):
            return await merge_file(self.scratch, name, base, ours, theirs)
        if not await lacking(self.scratch, name, base, theirs, ours):
            return ours  # A driver such as `union` would add the lines a second time.
        for side, data in sides.items():
            (self.scratch / side).write_bytes(data)
        words = {side: str(self.scratch / side) for side in sides} | {"P": name, "L": "7"}
        command = re.sub("%([OABPLSXY])", lambda found: shlex.quote(words.get(found[1], found[1])), driver)
        try:
            await run_as_user(self._checkout, "sh", "-c", command)
        except SetupError:
            raise Conflict(name, "both sides changed it, and its merge driver could not merge them") from None
        mode = theirs.mode if base and ours.mode == base.mode else ours.mode
        return FileEntry(mode, (self.scratch / "A").read_bytes())

    async def _driver(self, checkout: Path, name: str) -> str | None:
        asked = ("check-attr", "-z", *(["--cached"] if self._env else []), "merge", "--", name)
        kind = split(await user_git(checkout, *asked, env=self._env))[2]
        return await setting(checkout, f"merge.{kind}.driver") or DRIVERS.get(kind)


Lines = set[tuple[str, bytes, bool]]
"""Lines that a change adds (True) or removes (False), each with its file's name."""


def changed_lines(name: str, before: FileEntry | None, after: FileEntry | None) -> Lines:
    old, new = (Counter(entry.data.splitlines() if entry else ()) for entry in (before, after))
    return {(name, line, new[line] > old[line]) for line in (new - old) + (old - new) if line.strip()}


async def lacking(
    scratch: Path, name: str, before: FileEntry | None, after: FileEntry | None, now: FileEntry | None
) -> Lines:
    """What the file `now` lacks of the change from `before` to `after`. Empty if it has all of it."""
    wanted = changed_lines(name, before, after)
    missing = wanted - changed_lines(name, before, now)
    try:
        if await merge_file(scratch, name, before, now, after) == now:
            return set()
    except Conflict:
        if wanted and not missing:  # Later changes lie right beside it.
            return set()
    return missing or {(name, b"", True)}  # No line tells: a mode, an order of lines, an empty file.
