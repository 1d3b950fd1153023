"""Reads a task's starting commit from the user's repository."""

import os
import re
from collections.abc import Collection
from contextlib import aclosing
from pathlib import Path

from orchestrator.git.clones import Cache, is_url
from orchestrator.git.repository import GitError, require_version, user_git
from orchestrator.git.start import open_start, uncommitted
from orchestrator.model.errors import OrchestratorError, as_usage_error
from orchestrator.model.task import RepoSpec
from orchestrator.model.text import listed
from orchestrator.system.blocking import run_to_end
from orchestrator.system.files import git_root, stored
from orchestrator.system.secrets import expand

NAMES_SHOWN = 3

_COMMIT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_LITERAL_PASSWORD = re.compile(r"://[^/@:]*:(?!\$\{\w+\}@)[^/@]+@")


def pin(source: str, base: str, root: Path, read: Collection[Path] = ()) -> tuple[RepoSpec, list[str]]:
    """Resolve `base` to a commit of `source`, a path or a URL. Also returns warnings for the user.

    The files `read` take effect as they are on disk, so their edits need no warning.
    """
    if _LITERAL_PASSWORD.search(source):
        raise OrchestratorError("the repository's URL holds a password. Write ${VAR} in its place.")
    with as_usage_error(f"cannot read the repository {source}"):
        require_version()
        if is_url(source, root):
            return run_to_end(_pin_url(source, base))
        return run_to_end(_pin_path(source, base, root.resolve(), {path.resolve() for path in read}))


async def _pin_url(source: str, base: str) -> tuple[RepoSpec, list[str]]:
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


async def _pin_path(source: str, base: str, root: Path, read: set[Path]) -> tuple[RepoSpec, list[str]]:
    path = (root / Path(source).expanduser()).resolve()
    bare = (path / "HEAD").is_file() and (path / "objects").is_dir()
    top = path if bare else git_root(path)
    if top is None or not path.is_dir():
        raise OrchestratorError(f"{path} is not a git repository. Mend `repo`, or run `git init` and commit.")
    repo = RepoSpec(source=stored(top, root), commit=await _commit(top, base))
    warnings = [] if top == path else [f"{path} lies inside {top}: the work and the checks start from there."]
    warnings += [] if bare else await _lacking(top)
    edited = await uncommitted(top) if base in ("HEAD", "worktree") and not bare else []
    if edited and base == "worktree":
        async with aclosing(Cache(root)) as cache, open_start(cache, repo) as start:
            patch = await start.repository.patch(repo.commit, await start.read_checkout(top))
        repo = repo.model_copy(update={"patches": (patch,) if patch else ()})
    elif edited := [name for name in edited if top / name not in read]:
        warnings.append(
            f"{top} has uncommitted edits ({listed(edited, NAMES_SHOWN)}). The work starts from "
            "HEAD, without them; `base: worktree` includes them."
        )
    return repo, warnings


async def _lacking(top: Path) -> list[str]:
    """Warnings about what a workspace takes from the checkout, where that does not have it."""
    warnings = []
    if (top / ".gitmodules").exists():
        rows = os.fsdecode(await user_git(top, "submodule", "status", codes=(0, 128))).splitlines()
        if absent := ", ".join(row.split(" ", 1)[1] for row in rows if row.startswith("-")):
            warnings.append(
                f"{top} has not fetched its submodules ({absent}): `git submodule update --init`."
            )
    if (top / ".gitattributes").is_file() and b"filter=lfs" in (top / ".gitattributes").read_bytes():
        pointers = ("grep", "-Il", "^version https://git-lfs", "--", ":(attr:filter=lfs)")
        if found := os.fsdecode(await user_git(top, *pointers, codes=(0, 1))).splitlines():
            warnings.append(f"{top} has only pointers for Git LFS files such as {found[0]}: `git lfs pull`.")
    return warnings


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
