"""Merges stored work onto another start."""

from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from orchestrator.git.clones import Cache
from orchestrator.git.merging import Merge, merge, merge_patch
from orchestrator.git.repository import GitError, user_git
from orchestrator.git.start import Start, open_start
from orchestrator.model.errors import SetupError
from orchestrator.model.task import RepoSpec


class Patch(NamedTuple):
    """A change, and the start on which it was made."""

    start: RepoSpec
    patch: bytes


class Rebased(NamedTuple):
    """Work on another start. Files that conflict are as that start has them."""

    tree: str
    patch: bytes
    conflicts: tuple[str, ...]


async def move(
    cache: Cache, work: Patch, onto: RepoSpec, checkout: Path | None, later: Sequence[Patch] = ()
) -> Rebased:
    """Merge `work` onto a start. The patch is empty if that has the work already.

    A start may hold the work under `later` changes to the same lines. Those are taken out again to see.
    """
    async with open_start(cache, onto) as start, AsyncExitStack() as stack:
        repository = start.repository
        tree = await repository.id("rev-parse", f"{start.commit}^{{tree}}")
        change = await _change(cache, stack, start, work)
        if change is None:  # The patch itself names the files that it was made against.
            merged = await merge_patch(repository, start.commit, work.patch)
        else:
            merged = await merge(repository, change[0], tree, change[1], checkout)
        if change and merged.conflicts:
            others = [await _change(cache, stack, start, each) for each in later]
            if await _is_under(start, tree, change, list(filter(None, others)), checkout):
                merged = Merge(tree)
        return Rebased(merged.tree, await repository.patch(start.commit, merged.tree), merged.conflicts)


async def with_branch(cache: Cache, work: Patch, onto: RepoSpec, checkout: Path) -> Patch | None:
    """`work` with all that its start has gained since it forked from `onto`. None if git cannot tell."""
    with suppress(GitError, SetupError):
        found = await user_git(checkout, "merge-base", work.start.commit, onto.commit)
        fork = RepoSpec(source=work.start.source, commit=found.decode().strip())
        async with open_start(cache, work.start) as start:
            after = await start.repository.apply(start.commit, work.patch)
            await start.repository.fetch_from(checkout, fork.commit)
            return Patch(fork, await start.repository.patch(fork.commit, after))
    return None


async def _change(cache: Cache, stack: AsyncExitStack, start: Start, work: Patch) -> tuple[str, str] | None:
    """The trees before and after `work`, readable from `start`. None if its own start is gone."""
    with suppress(SetupError):
        old = await stack.enter_async_context(open_start(cache, work.start))
        after = await old.repository.apply(old.commit, work.patch)
        start.repository.borrow(old.repository)
        return old.commit, after
    return None


async def _is_under(
    start: Start, tree: str, change: tuple[str, str], others: list[tuple[str, str]], checkout: Path | None
) -> bool:
    """Whether `tree` holds `change` once those of the `others` that it holds are undone."""

    async def holds(before: str, after: str) -> bool:
        return await merge(start.repository, before, tree, after, checkout) == Merge(tree)

    while held := [other for other in others if await holds(*other)]:
        for before, after in held:
            others.remove((before, after))
            tree = (await merge(start.repository, after, tree, before, checkout)).tree
            if await holds(*change):
                return True
    return False
