"""Applies accepted work to the user's checkout, as uncommitted edits."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from orchestrator.git.clones import Cache
from orchestrator.git.merging import Merge, merge, merge_files
from orchestrator.git.repository import GitError, Repository, user_git
from orchestrator.git.start import (
    Start,
    converted,
    open_start,
    outside_cone,
    uncommitted,
    with_line_ends,
)
from orchestrator.model.artifact import Artifact
from orchestrator.model.errors import NextStep, OrchestratorError, UnusableWork, as_usage_error
from orchestrator.model.task import RepoSpec, TaskSpec
from orchestrator.system import files
from orchestrator.system.files import Edits, git_root
from orchestrator.workspace import artifacts
from orchestrator.workspace.workspaces import Workspaces


@dataclass(frozen=True)
class Applied:
    """The result of `apply`: `files` under `path` now hold the work.

    `exact`: what git tracks there, with the work, is the very tree that was graded.
    `already`: they held it before, and nothing was written.
    """

    path: Path
    files: tuple[str, ...]
    exact: bool
    already: bool


async def apply_work(
    workspaces: Workspaces, task: TaskSpec, artifact: Artifact, earlier: Sequence[bytes] = ()
) -> Applied:
    """Write accepted work, after the `earlier` patches that it builds on, as uncommitted edits.

    The user's own edits are merged with it. On a conflict nothing is written.
    """
    roots = workspaces.roots
    with as_usage_error(f"cannot apply {task.id}"):
        if task.repo and artifact.kind == "patch":
            checkout = await checkout_of(workspaces, task)
            return await _apply_patch(roots.cache, task.repo, checkout, [*earlier, artifact.patch])
        folder = (roots.root / task.dir).resolve()
        work = {posixpath.normpath(n): entry for n, entry in artifacts.edits_of(task, artifact).items()}
        given = artifacts.given(task)
        found = {name: files.load(folder, name) for name in work}
        # A task file may exist only in the task, and then there is nothing here to merge with.
        base = {name: found[name] and given.get(name) for name in work}
        result, conflicts = work, list[str]()
        if edited := [name for name in work if found[name] not in (base[name], work[name])]:
            sides = ({name: side[name] for name in edited} for side in (base, found, work))
            merged, conflicts = await merge_files(roots.cache.new_folder(), *sides)
            result = work | merged
        _refuse_conflicts(conflicts, folder, found, result)
        return Applied(folder, tuple(sorted(work)), result == work, already=not _write(folder, found, result))


async def checkout_of(workspaces: Workspaces, task: TaskSpec) -> Path:
    """The user's checkout of a task's repository. For a URL, that is the project, if it is a clone."""
    repo, root = task.repo, workspaces.roots.root
    assert repo
    if local := workspaces.roots.checkout(task):
        return local
    with suppress(GitError):
        if checkout := git_root(root):
            await user_git(checkout, "cat-file", "-e", repo.commit)
            return checkout
    raise OrchestratorError(
        f"the work is a change to {repo.source}, and {root} is no clone of it.",
        NextStep(("output", task.id), "prints the patch, for `git apply` in a clone"),
    )


async def _apply_patch(cache: Cache, repo: RepoSpec, checkout: Path, patches: list[bytes]) -> Applied:
    if git_root(checkout) != checkout:
        raise OrchestratorError(f"{checkout} is not a checkout with files, so there is nowhere to apply to.")
    own = tuple(patch for patch in repo.patches if patch not in patches[:-1])
    async with open_start(cache, repo.model_copy(update={"patches": own})) as start:
        repository, commits = start.repository, [start.commit]
        for patch in patches:
            await start.add([patch])
            commits.append(start.commit)
        touched = {name for pair in pairwise(commits) for name in (await repository.diff(*pair))[1]}
        tracked = await start.read_checkout(checkout, untracked=False)
        ours = await _with_moved(start, checkout) or tracked
        # Git's status does not tell of a file that is ignored, filtered or assumed unchanged.
        known, on_disk = await repository.read(ours, touched), await _read_files(checkout, touched)
        ours = await repository.commit(ours, {n: e for n, e in on_disk.stored.items() if e != known[n]})

        merged = await _merge_series(repository, commits, ours, checkout)
        before, after = await repository.diff(ours, merged.tree)
        on_disk = await _read_files(checkout, touched | after.keys())
        result = on_disk.stored | after
        stale = [name for name in before if before[name] != on_disk.stored[name]]
        conflicts = [*merged.conflicts, *(f"{name}: it has content that git does not see" for name in stale)]
        _refuse_conflicts(conflicts, checkout, on_disk.stored, result)
        if deleted := [name for name in on_disk.outside_cone if not result[name]]:
            cure = "Add its folder with `git sparse-checkout add`, or use `land`."
            raise OrchestratorError(f"the work deletes {deleted[0]}, outside your sparse checkout. {cure}")
        # The untracked files of `base: worktree` were graded, so they count.
        missing = (await repository.diff(await repository.commit(tracked, result), start.commit))[1]
        exact = all(
            name not in result and entry is not None and files.load(checkout, name) == entry
            for name, entry in missing.items()
        )
    wrote = _write(checkout, on_disk.found, _converting(result, on_disk.crlf, b"\r\n"))
    return Applied(checkout, tuple(sorted(result)), exact, already=not wrote)


async def _merge_series(repository: Repository, commits: list[str], ours: str, checkout: Path) -> Merge:
    """Make the change from each commit to the next. One that conflicts is tried again with the next one.

    The user may have both already, and the later one may have changed the same lines.
    """
    base, merged = commits[0], Merge(ours)
    for commit in commits[1:]:
        merged = await merge(repository, base, ours, commit, checkout)
        if not merged.conflicts:
            base, ours = commit, merged.tree
    return merged


@dataclass(frozen=True)
class _CheckoutFiles:
    """Some of the user's files: as `found` on disk, and which of them git has given CRLF or left out."""

    found: Edits
    crlf: set[str]
    outside_cone: Edits

    @property
    def stored(self) -> Edits:
        """The files as git would store them."""
        return _converting(self.found, self.crlf, b"\n") | self.outside_cone


async def _read_files(checkout: Path, names: set[str]) -> _CheckoutFiles:
    found = files.gather(checkout, names)
    absent = {name for name in found if not found[name]}
    return _CheckoutFiles(found, await converted(checkout, found), await outside_cone(checkout, absent))


async def _with_moved(start: Start, checkout: Path) -> str | None:
    """The checkout with its untracked files, if a tracked one is gone and so may be among them."""
    with suppress(UnusableWork):  # There are too many to search.
        if not all(files.is_file(checkout / name) for name in await uncommitted(checkout, untracked=False)):
            return await start.read_checkout(checkout)
    return None


def _converting(edits: Edits, names: set[str], end: bytes) -> Edits:
    return edits | {name: with_line_ends(edits[name], end) for name in names}


def _refuse_conflicts(conflicts: list[str], folder: Path, found: Edits, result: Edits) -> None:
    leaving = {name for name, entry in result.items() if entry is None and found[name]}
    for name in (name for name, entry in result.items() if entry and not found[name]):
        if blocking := _blocking_path(folder, name, leaving):
            conflicts.append(f"{name}: {blocking} is in its way")
    if conflicts:
        listed = "".join(f"\n  {conflict}" for conflict in conflicts)
        raise OrchestratorError(
            f"the work conflicts with what is in {folder}, so nothing was changed:{listed}\n"
            "Put your own changes aside and apply again, or commit them.",
            NextStep(("land", "--onto", "HEAD", "--mend"), "then fits the work to them"),
        )


def _blocking_path(folder: Path, name: str, leaving: set[str]) -> str | None:
    if not files.is_safe(name):
        return f"the edge of {folder}"
    if blocking := [parent for parent in files.parents(name) if files.is_file(folder / parent)]:
        return None if blocking[-1] in leaving else blocking[-1]
    inside = (path for path in (folder / name).rglob("*") if files.is_file(path))
    held = (path.relative_to(folder).as_posix() for path in inside)
    return next((each for each in held if each not in leaving), None)


def _write(folder: Path, found: Edits, result: Edits) -> bool:
    """Write what differs, all or nothing. False if nothing did."""
    edits = {name: entry for name, entry in result.items() if entry != found[name]}
    if moved := [name for name in edits if files.load(folder, name) != found[name]]:
        raise OrchestratorError(f"{moved[0]} changed just now, so nothing was applied. Try again.")
    try:
        files.lay(folder, edits)
    except BaseException:
        files.lay(folder, {name: found[name] for name in edits if files.load(folder, name) != found[name]})
        raise
    return bool(edits)
