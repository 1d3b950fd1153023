"""Reads a task's starting commit from the user's repository (`pin`), and applies work to it (`land`)."""

import asyncio
import posixpath
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from orchestrator.model.artifact import Artifact
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.task import RepoSpec, TaskSpec
from orchestrator.workspace import artifacts, files
from orchestrator.workspace.cache import Cache, is_url
from orchestrator.workspace.files import Edits, FileEntry
from orchestrator.workspace.git import Conflict, GitError, git_root, merge_file, user_git
from orchestrator.workspace.secrets import expand
from orchestrator.workspace.start import converted, open_start, uncommitted, with_line_ends
from orchestrator.workspace.workspaces import Workspaces, as_usage_error

__all__ = ["Landed", "land", "pin"]

NAMES_SHOWN = 3

_COMMIT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_LITERAL_PASSWORD = re.compile(r"://[^/@:]*:(?!\$\{\w+\}@)[^/@]+@")


@dataclass(frozen=True)
class Landed:
    """The result of `land`: `files` under `path` now hold the work.

    `exact`: what git tracks there, with the work, is the very tree that was graded.
    `already`: they held it before, and nothing was written.
    """

    path: Path
    files: tuple[str, ...]
    exact: bool
    already: bool


def pin(source: str, base: str, root: Path) -> tuple[RepoSpec, list[str]]:
    """Resolve `base` to a commit of `source`, a path or a URL. Also returns warnings for the user."""
    if _LITERAL_PASSWORD.search(source):
        raise OrchestratorError("the repository's URL holds a password. Write ${VAR} in its place.")
    pinning = _pin_url if is_url(source, root) else _pin_path
    # A thread has a loop of its own, whether or not the caller's is running.
    with as_usage_error(f"cannot read the repository {source}"), ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, pinning(source, base, root.resolve())).result()


async def _pin_url(source: str, base: str, root: Path) -> tuple[RepoSpec, list[str]]:
    if base == "worktree":
        raise OrchestratorError(f"`base: worktree` needs a local checkout, and {source} is a URL.")
    if _COMMIT_ID.fullmatch(base):
        return RepoSpec(source=source, commit=base), []
    listed = await user_git(Path("/"), "ls-remote", "--", expand(source), base, f"{base}^{{}}")
    refs = {name: commit for commit, name in map(str.split, listed.decode(errors="replace").splitlines())}
    for name in (base, f"refs/tags/{base}", f"refs/heads/{base}"):
        if commit := refs.get(f"{name}^{{}}") or refs.get(name):
            return RepoSpec(source=source, commit=commit), []
    raise OrchestratorError(f"{source} has no {base!r}. Give `base` a branch, a tag or a whole commit id.")


async def _pin_path(source: str, base: str, root: Path) -> tuple[RepoSpec, list[str]]:
    path = (root / Path(source).expanduser()).resolve()
    bare = (path / "HEAD").is_file() and (path / "objects").is_dir()
    top = path if bare else git_root(path)
    if top is None or not path.is_dir():
        raise OrchestratorError(f"{path} is not a git repository. Mend `repo`, or run `git init` and commit.")
    stored = top.relative_to(root) if top.is_relative_to(root) else top
    repo = RepoSpec(source=stored.as_posix(), commit=await _commit(top, base))
    warnings = [] if top == path else [f"{path} lies inside {top}: the work and the checks start from there."]
    if (top / ".gitmodules").exists():
        warnings.append(f"{top} has submodules, which a workspace holds only through `link` or `setup`.")
    edited = await uncommitted(top) if base in ("HEAD", "worktree") and not bare else []
    if edited and base == "worktree":
        async with aclosing(Cache(root)) as cache, open_start(cache, repo) as start:
            patch = await start.repository.patch(repo.commit, await start.read_checkout(top))
        repo = repo.model_copy(update={"patches": (patch,) if patch else ()})
    elif edited:
        more = f" and {len(edited) - NAMES_SHOWN} more" if len(edited) > NAMES_SHOWN else ""
        warnings.append(
            f"{top} has uncommitted edits ({', '.join(edited[:NAMES_SHOWN])}{more}). The work starts from "
            "HEAD, without them; `base: worktree` includes them."
        )
    return repo, warnings


async def _commit(top: Path, base: str) -> str:
    ref = "HEAD" if base == "worktree" else base
    try:
        found = await user_git(
            top, "rev-parse", "--quiet", "--verify", "--end-of-options", f"{ref}^{{commit}}"
        )
    except GitError as error:
        if error.said:
            raise
        if ref == "HEAD":
            raise OrchestratorError(f"{top} has no commit yet. Commit something first.") from None
        raise OrchestratorError(f"{top} has no {base!r}. Give `base` HEAD, worktree or a ref.") from None
    return found.decode().strip()


async def land(
    workspaces: Workspaces, task: TaskSpec, artifact: Artifact, earlier: Sequence[bytes] = ()
) -> Landed:
    """Write accepted work, after the `earlier` patches that it builds on, as uncommitted edits.

    The user's own edits are merged with it. On a conflict nothing is written.
    """
    project = workspaces.roots
    with as_usage_error(f"cannot apply {task.id}"):
        if task.repo and artifact.kind == "patch":
            checkout = project.checkout(task) or await _clone_of(task.repo, project.root)
            return await _land_patch(project.cache, task.repo, checkout, [*earlier, artifact.patch])
        folder = (project.root / task.dir).resolve()
        work = {posixpath.normpath(n): entry for n, entry in artifacts.edits_of(task, artifact).items()}
        given = artifacts.given(task)
        found = {name: files.load(folder, name) for name in work}
        # A task file may exist only in the task, and then there is nothing here to merge with.
        stages = [{name: found[name] and given.get(name) for name in work}, work]
        scratch = project.cache.new_folder()
        try:
            result = await _merge(scratch, folder, stages, found)
        finally:
            await project.cache.discard(scratch)
        return Landed(folder, tuple(sorted(work)), result == work, already=not _write(folder, found, result))


async def _clone_of(repo: RepoSpec, root: Path) -> Path:
    with suppress(GitError):
        if checkout := git_root(root):
            await user_git(checkout, "cat-file", "-e", repo.commit)
            return checkout
    raise OrchestratorError(
        f"the work is a change to {repo.source}, and {root} is no clone of it. "
        "In a clone, pipe what `orchestrator output` prints to `git apply`."
    )


async def _land_patch(cache: Cache, repo: RepoSpec, checkout: Path, patches: list[bytes]) -> Landed:
    if git_root(checkout) != checkout:
        raise OrchestratorError(f"{checkout} is not a checkout with files, so there is nowhere to apply to.")
    own = tuple(patch for patch in repo.patches if patch not in patches[:-1])
    async with open_start(cache, repo.model_copy(update={"patches": own})) as start:
        repository, commits = start.repository, [start.commit]
        for patch in patches:
            await start.add([patch])
            commits.append(start.commit)
        names = sorted({name for pair in pairwise(commits) for name in (await repository.diff(*pair))[1]})
        stages = [await repository.read(commit, names) for commit in commits]
        found = files.gather(checkout, names)
        crlf = await converted(checkout, found)
        result = await _merge(repository.folder, checkout, stages, _converting(found, crlf, b"\n"))
        landed = await repository.commit(await start.read_checkout(checkout, untracked=False), result)
        # The untracked files of `base: worktree` were graded, so they count.
        missing = (await repository.diff(landed, start.commit))[1]
        exact = all(
            name not in result and entry is not None and files.load(checkout, name) == entry
            for name, entry in missing.items()
        )
    wrote = _write(checkout, found, _converting(result, crlf, b"\r\n"))
    return Landed(checkout, tuple(names), exact, already=not wrote)


def _converting(edits: Edits, names: set[str], end: bytes) -> Edits:
    return edits | {name: with_line_ends(edits[name], end) for name in names}


async def _merge(scratch: Path, folder: Path, stages: list[Edits], found: Edits) -> Edits:
    """The user's files, `found`, with the changes from each of `stages` to the next."""
    result, conflicts = {}, []
    for name, current in found.items():
        try:
            result[name] = await _merge_versions(scratch, name, [stage[name] for stage in stages], current)
        except Conflict as conflict:
            conflicts.append(str(conflict))
    leaving = {name for name, entry in result.items() if entry is None and found[name]}
    for name in (name for name, entry in result.items() if entry and not found[name]):
        if blocking := _blocking_path(folder, name, leaving):
            conflicts.append(f"{name}: {blocking} is in its way")
    if conflicts:
        listed = "".join(f"\n  {conflict}" for conflict in conflicts)
        raise OrchestratorError(
            f"the work conflicts with what is in {folder}, so nothing was changed:{listed}\n"
            "Put your own changes aside and apply again, or merge by hand from `orchestrator checkout`."
        )
    return result


async def _merge_versions(
    scratch: Path, name: str, versions: list[FileEntry | None], current: FileEntry | None
) -> FileEntry | None:
    if current in versions:
        return versions[-1]
    with suppress(Conflict):
        return await merge_file(scratch, name, versions[0], current, versions[-1])
    for before, after in pairwise(versions):  # the user may have some of the earlier changes already
        current = await merge_file(scratch, name, before, current, after)
    return current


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
