"""The project's files at one moment, as the start of a task. The project itself is only read."""

import asyncio
import fcntl
from collections.abc import Collection
from pathlib import Path

from orchestrator.journal.sqlite import make_store_folder
from orchestrator.model.task import RepoSpec
from orchestrator.workspace import files, git
from orchestrator.workspace.cache import Cache, Clone
from orchestrator.workspace.checkout import pin
from orchestrator.workspace.files import Edits
from orchestrator.workspace.start import Start

SHADOW = "snapshots.git"
"""In the store: the repository of a project that has none, or has no commit yet."""
MANIFESTS = ("package.json", "pyproject.toml", "setup.py", "requirements.txt")


def dependencies(checkout: Path, names: Collection[str]) -> tuple[str, ...]:
    """The virtual environments and `node_modules` that lie beside a manifest, and are not among `names`."""
    homes = {checkout, *((checkout / name).parent for name in names if Path(name).name in MANIFESTS)}
    found = {
        path.relative_to(checkout).as_posix()
        for home in homes
        for path in (*home.glob("node_modules"), *(mark.parent for mark in home.glob(f"*/{files.VENV_MARK}")))
    }
    return tuple(sorted(found - {each for name in names for each in (name, *files.parents(name))}))


async def has_commit(checkout: Path) -> bool:
    if git.git_root(checkout) != checkout:
        return False
    return bool(await git.user_git(checkout, "rev-list", "-1", "--ignore-missing", "HEAD", "--"))


async def snapshot(checkout: Path, store: Path, base: str = "worktree") -> RepoSpec:
    """`checkout` as it stands or, with the `base` HEAD, as it was committed."""
    if await has_commit(checkout):
        return (await asyncio.to_thread(pin, str(checkout), base, store.parent))[0]
    make_store_folder(store)
    with (store / f"{SHADOW}.lock").open("w") as lock:
        await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
        return RepoSpec(source=f"{store.name}/{SHADOW}", commit=await _shadow(checkout, store / SHADOW, base))


async def _shadow(checkout: Path, folder: Path, base: str) -> str:
    repository = git.Repository(folder)
    if not (folder / "HEAD").exists():
        git.create(folder, "")
    empty = await repository.id("commit-tree", "-m", "Nothing", await repository.id("write-tree"))
    if base == "HEAD":
        return empty
    found = await Start(repository, Clone(folder, b""), empty).names(checkout)
    names = {name for name in found if Path(name).name != ".env"}  # No ignore file keeps it from the journal.
    for name in dependencies(checkout, names):  # A workspace takes its links from the repository's folder.
        if not (link := folder / name).is_symlink():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(checkout / name)
    return await repository.commit(empty, await asyncio.to_thread(files.gather, checkout, names))


class Comparison:
    """The project now, beside its earlier snapshots."""

    def __init__(self, cache: Cache, now: RepoSpec, start: Start) -> None:
        self._cache, self._now, self._start, self._repository = cache, now, start, start.repository

    async def changed_since(self, earlier: RepoSpec) -> Edits:
        """The files that differ, as they were then."""
        return (await self._repository.diff(await self._tree(earlier), self._start.commit))[0]

    async def read(self, names: Collection[str], earlier: RepoSpec | None = None) -> Edits:
        return await self._repository.read(await self._tree(earlier or self._now), names)

    async def names(self) -> Collection[str]:
        return await self._repository.listing(self._start.commit)

    async def without(self, undone: Edits) -> tuple[RepoSpec, Start]:
        """The project now, with these files as they were."""
        commit = await self._repository.commit(self._start.commit, undone)
        patch = await self._repository.patch(self._now.commit, commit)
        repo = self._now.model_copy(update={"patches": (patch,) if patch else ()})
        return repo, Start(self._repository, self._start.clone, commit)

    async def _tree(self, repo: RepoSpec) -> str:
        if repo.source == self._now.source:
            await self._cache.clone(repo)
        else:  # Another worktree, or the project got its first commit meanwhile.
            clone = await self._cache.clone(repo)
            await self._repository.fetch(str(clone.folder), f"+{repo.commit}:refs/heads/earlier")
        return await self._repository.apply(repo.commit, b"".join(repo.patches))
