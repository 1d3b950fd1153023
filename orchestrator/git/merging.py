"""Merges trees with `git merge-tree`, by the user's merge attributes and drivers."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from orchestrator.git import repository as git
from orchestrator.system.files import Edits

UNION_DRIVER = """
if git merge-file -p --theirs %A %O %B | git diff --no-index --minimal --numstat %A - | grep -q '^[1-9]'
then git merge-file --union %A %O %B
else git merge-file --ours %A %O %B
fi"""
"""`merge=union`. Git's own repeats the lines of a change that is there already, between two others."""

REASONS = {
    "CONFLICT (contents)": "both sides changed the same lines",
    "CONFLICT (binary)": "both sides changed this binary file",
    "CONFLICT (modify/delete)": "one side deleted it, and the other changed it",
    "CONFLICT (rename/delete)": "one side moved it, and the other deleted it",
    "CONFLICT (rename/rename)": "one side moved it, and the other moved it elsewhere",
    "CONFLICT (file/directory)": "it is a file on one side, and a folder on the other",
    "CONFLICT (distinct modes)": "it is a file on one side, and a link on the other",
    "CONFLICT (directory rename suggested)": "one side added it to a folder that the other moved",
}
"""Plain words for git's kinds of conflict, whose own messages name commits that only we have."""


@dataclass(frozen=True, slots=True)
class Merge:
    """A merged `tree`, in which each file that conflicts is as it was on our side."""

    tree: str
    conflicts: tuple[str, ...] = ()
    """Each names a file, and says why."""


async def merge(
    repository: git.Repository, base: str, ours: str, theirs: str, checkout: Path | None = None
) -> Merge:
    """Make the change from `base` to `theirs` in `ours`. Each is a tree or a commit; history plays no part.

    With the user's `checkout`, its merge drivers and the `merge` attributes of `ours` hold.
    """
    trees = await repository.id("rev-parse", *(f"{side}^{{tree}}" for side in (base, ours, theirs)))
    base, ours, theirs = trees.split()
    if base == ours:
        return Merge(theirs)
    if theirs in (base, ours):
        return Merge(ours)
    git.require_version()
    root = await repository.commit_tree(base)  # Before git 2.40, only a parent can name the base.
    sides = [await repository.commit_tree(side, root) for side in (ours, theirs)]
    tree, *report = git.split(await _merge_tree(repository, sides, checkout))
    if not report:
        return Merge(tree)
    names, conflicts = _read_conflicts(report, sides)
    _, as_ours = await repository.diff(tree, ours)
    undone = {name: entry for name, entry in as_ours.items() if name in names}
    _, tree = await repository.commit_and_tree(await repository.commit_tree(tree), undone)
    return Merge(tree, conflicts)


async def merge_patch(repository: git.Repository, commit: str, patch: bytes) -> Merge:
    """Make the change of `patch`, which may have been made against another tree, in `commit`."""
    ancestor = await repository.ancestor(commit, patch)
    try:
        before, _ = await repository.diff(ancestor, await repository.apply(ancestor, patch))
        base = await repository.commit(commit, before)
        theirs = await repository.apply(base, patch)
    except git.GitError as error:
        return Merge(f"{commit}^{{tree}}", (f"a patch does not apply: {error.said}",))
    return await merge(repository, base, commit, theirs)


async def merge_files(scratch: Path, base: Edits, ours: Edits, theirs: Edits) -> tuple[Edits, list[str]]:
    """Merge files that are in no repository, in the empty folder `scratch`. Also gives the conflicts."""
    git.create(scratch, "")
    repository = git.Repository(scratch)
    empty = await repository.commit_tree(await repository.id("mktree"))
    old, mine, new = [await repository.commit(empty, side) for side in (base, ours, theirs)]
    merged = await merge(repository, old, mine, new)
    return await repository.read(merged.tree, ours), list(merged.conflicts)


async def _merge_tree(repository: git.Repository, sides: list[str], checkout: Path | None) -> bytes:
    command = ("merge-tree", "--write-tree", "-z", *sides)
    if checkout is None:
        return await repository.git(*command, codes=(0, 1))
    attributes = repository.folder / "info/attributes"
    drivers = await _drivers(checkout)
    settings = [
        f"merge.{name}.driver=unset GIT_DIR; exec >&2; {driver}"
        for name, driver in ({"union": UNION_DRIVER} | drivers).items()
    ]
    options = (word for setting in settings for word in ("-c", setting))
    folder = checkout if drivers else repository.folder  # A driver may name a script of the checkout.
    attributes.write_bytes(git.EXACT_BYTES.encode() + await _attributes(repository, sides, checkout))
    try:
        env = {"GIT_DIR": str(repository.folder)}
        return await git.user_git(folder, *options, *command, env=env, codes=(0, 1))
    finally:
        attributes.write_text(git.EXACT_BYTES)


async def _drivers(checkout: Path) -> dict[str, str]:
    """The command of each of the user's merge drivers."""
    found = await git.user_git(checkout, "config", "-z", "--get-regexp", r"^merge\..*\.driver$", codes=(0, 1))
    rows = (row.partition("\n") for row in git.split(found))
    return {key.removeprefix("merge.").removesuffix(".driver"): command for key, _, command in rows}


async def _attributes(repository: git.Repository, sides: list[str], checkout: Path) -> bytes:
    """Lines for `info/attributes`, with the `merge` attribute of each file in which the sides differ."""
    names = git.split(await repository.git("diff-tree", "-r", "-z", "--name-only", *sides))
    lines = []
    for name, attribute, value in await repository.attributes(checkout, sides[0], names, "merge"):
        pattern = git.quoted("/" + re.sub(r"[\\*?[]", r"\\\g<0>", name))
        lines.append(b"%s %s\n" % (pattern, os.fsencode(git.attribute(attribute, value))))
    return b"".join(lines)


def _read_conflicts(report: list[str], sides: list[str]) -> tuple[set[str], tuple[str, ...]]:
    """The files that `merge-tree` could not merge, and a sentence for each conflict."""
    gap = report.index("")
    stages = [row.split("\t", 1) for row in report[:gap]]
    names = {name for _, name in stages}
    in_base = {name for about, name in stages if about.endswith(" 1")}
    reasons: dict[str, str] = {}
    for paths, kind, message in _messages(report[gap + 1 :]):
        if kind.startswith("CONFLICT"):
            names.update(paths)
            # Git moves a file out of the way to NAME~COMMIT.
            name = ", ".join(dict.fromkeys(re.sub(f"~({'|'.join(sides)})$", "", path) for path in paths))
            if kind == "CONFLICT (contents)" and name not in in_base:
                reasons[name] = "it already exists, with other content"
            else:
                reasons.setdefault(name, REASONS.get(kind, message.strip()))
    return names, tuple(f"{name}: {reason}" for name, reason in reasons.items())


def _messages(fields: list[str]) -> Iterator[tuple[list[str], str, str]]:
    """The paths, kind and text of each message."""
    rest = iter(fields)
    for count in rest:
        yield [next(rest) for _ in range(int(count))], next(rest), next(rest)
