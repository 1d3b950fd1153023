"""Builds a repository task's starting commit in a private git directory, and finds changes against it."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

from orchestrator.git import old_files
from orchestrator.git import repository as git
from orchestrator.git.clones import Cache, Clone, Unpacked
from orchestrator.git.ignoring import ignored, with_nested, without_noise
from orchestrator.git.merging import merge_patch
from orchestrator.model.artifact import LARGE_BYTES
from orchestrator.model.base import digest
from orchestrator.model.errors import SetupError
from orchestrator.model.task import RepoSpec
from orchestrator.system import files
from orchestrator.system.copies import to_the_end
from orchestrator.system.files import Edits, FileEntry
from orchestrator.toolchains import roles

PATCHES_KEPT, BYTES_KEPT = 32, 200_000_000
"""How many patches are remembered as files, and how large those files may be in all."""


@dataclass
class Start:
    """A task's starting point: its pinned commit with its patches applied, kept out of the shared pin."""

    repository: git.Repository
    clone: Clone
    commit: str
    packed: Path | None = None
    """A folder with the objects that the patches made."""
    unpacked: Unpacked = field(default_factory=dict)
    packing: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while a large patch is read, since its files are in memory too."""

    async def add(self, patches: Iterable[bytes]) -> None:
        for patch in filter(None, patches):
            merged = await merge_patch(self.repository, self.commit, patch)
            if merged.conflicts:
                raise SetupError(
                    f"the changes that this task starts from conflict. {'; '.join(merged.conflicts)}. "
                    "Make one of the tasks that it needs depend on the other, and run again.",
                )
            self.commit = await self.repository.commit_tree(merged.tree, self.commit)

    async def unpack(self, patch: bytes) -> tuple[Edits, Edits]:
        """The files that `patch` touches, before and after."""
        if (self.commit, patch) not in self.unpacked:
            await self._remember(patch, await self.repository.apply(self.commit, patch))
        return self.unpacked[self.commit, patch]

    async def pack(self, edits: Edits) -> tuple[str, bytes]:
        """The id of the tree with `edits`, and the patch that leads to it."""
        commit, tree = await self.repository.commit_and_tree(self.commit, edits)
        is_large = _size_of(edits) >= LARGE_BYTES
        async with self.packing if is_large else nullcontext():
            patch = await self.repository.patch(self.commit, commit)
            if not (is_large and _size(self.unpacked) >= LARGE_BYTES):  # It would wait for the gate.
                await self._remember(patch, commit, edits)
        return tree, patch

    def forget(self, patch: bytes) -> None:
        """Free the files of a patch that is not going to be unpacked."""
        self.unpacked.pop((self.commit, patch), None)

    async def _remember(self, patch: bytes, tree: str, known: Edits | None = None) -> None:
        changes, kept = await self.repository.diff(self.commit, tree, known), self.unpacked
        while len(kept) >= PATCHES_KEPT or _size(kept) > BYTES_KEPT:
            del kept[next(iter(kept))]
        kept[self.commit, patch] = changes

    async def make_git(self, folder: Path, index: Path, in_lfs: Collection[str]) -> None:
        """Give `folder` a `.git` for the worker, whose settings are never read back."""
        its = folder / ".git"
        git.create(its, self.commit, self.clone.folder, bare=False)
        old_files.offer(self.clone.folder, its)
        if self.packed:
            shutil.copytree(self.packed, its / "objects/pack")
        shutil.copy2(index, its / "index")
        shutil.copy(self.clone.folder / "packed-refs", its)
        (its / "refs/heads/work").write_text(f"{self.commit}\n")
        (its / "info/exclude").write_text("\n".join(roles.CACHES) + "\n")
        # Stops git from finding a repository further up, should the worker delete its own.
        (folder.parent / ".git").write_text("gitdir: none\n")
        if in_lfs:  # or the worker's git would call them modified
            asked = ("update-index", "--assume-unchanged", "-z", "--stdin")
            await self.repository.git(*asked, stdin=git.join(in_lfs), tree=folder, index=str(its / "index"))

    async def detach_git(self, folder: Path) -> None:
        """Give a copy of the `.git` that `make_git` made its own objects, so that it outlives the pin."""
        its = folder / ".git"
        git.create(its, self.commit, bare=False)
        await to_the_end(files.copy_tree, self.clone.folder / "objects", its / "objects")
        if self.clone.lends_old_files:
            # A clone on the same disk has hard links, where packing a long history would take seconds.
            linked = its / "linked"
            await git.user_git(its, "clone", "--quiet", "--bare", str(self.clone.source), str(linked))
            shutil.copytree(linked / "objects", its / "objects", copy_function=os.replace, dirs_exist_ok=True)
            files.remove(linked)

    async def read_checkout(self, checkout: Path, *, untracked: bool = True) -> str:
        """A commit of the user's checkout as it stands. Their index and objects are not touched."""
        head = (await git.user_git(checkout, "rev-parse", "--verify", "HEAD")).decode().strip()
        await self.repository.fetch_from(checkout, head)
        edits = await asyncio.to_thread(files.gather, checkout, await uncommitted(checkout, untracked))
        for name in await converted(checkout, edits):
            edits[name] = with_line_ends(edits[name], b"\n")
        return await self.repository.commit(head, edits)


def _size(unpacked: Unpacked) -> int:
    return sum(_size_of(side) for changes in unpacked.values() for side in changes)


def _size_of(edits: Edits) -> int:
    return sum(len(entry.data) for entry in edits.values() if entry)


@asynccontextmanager
async def open_start(cache: Cache, repo: RepoSpec) -> AsyncIterator[Start]:
    clone = await cache.clone(repo)
    lender, commit = await _patched(cache, clone, repo) if repo.patches else (clone.folder, repo.commit)
    folder = cache.new_folder()
    try:
        _create(folder, commit, lender, clone)
        packed = lender / commit if repo.patches else None
        yield Start(git.Repository(folder), clone, commit, packed, cache.unpacked, cache.packing)
    finally:
        await cache.discard(folder)


def _create(folder: Path, commit: str, lender: Path, clone: Clone) -> None:
    """No workspace reads this repository, so it may read in place what a thin pin lacks."""
    git.create(folder, commit, lender)
    if clone.lends_old_files:
        git.Repository(folder).borrow(git.Repository(clone.source))


async def _patched(cache: Cache, clone: Clone, repo: RepoSpec) -> tuple[Path, str]:
    """The commit that the patches lead to, and its repository. Only those not met before are merged."""
    first = f"{repo.source} {repo.commit}"
    keys = list(accumulate(repo.patches, lambda key, patch: digest(key.encode() + patch), initial=first))
    async with cache.turns[first]:
        if first not in cache.starts:
            cache.starts[first] = cache.new_folder(), repo.commit
            _create(cache.starts[first][0], repo.commit, clone.folder, clone)
        done = max(count for count, key in enumerate(keys) if key in cache.starts)
        folder, commit = cache.starts[keys[done]]
        start = Start(git.Repository(folder), clone, commit)
        if done < len(repo.patches):
            await start.add(repo.patches[done:])
            (folder / start.commit).mkdir(exist_ok=True)
            # Our commits are dated 1970, so git would walk the whole history if it were not cut off.
            span = f"--shallow {repo.commit}\n{start.commit}\n^{repo.commit}\n".encode()
            await start.repository.git("pack-objects", "-q", "--revs", f"{start.commit}/pack", stdin=span)
            cache.starts[keys[-1]] = folder, start.commit
        return folder, start.commit


async def uncommitted(checkout: Path, untracked: bool = True) -> list[str]:
    """The files in which the user's checkout differs from its HEAD."""
    options = ("--porcelain", "-z", "--no-renames", "--ignore-submodules=all")
    rows = git.split(await git.user_git(checkout, "status", *options, "-uall" if untracked else "-uno"))
    new = [row[3:] for row in rows if row.startswith("??") and not row.endswith("/")]
    return sorted({*without_noise(new), *(row[3:] for row in rows if not row.startswith("??"))})


async def untracked_in(repository: git.Repository, folder: Path) -> set[str]:
    """The files of a folder that `repository` does not track, but for ignored ones and caches."""
    caches = (f"--exclude={name}" for name in roles.CACHES)
    found = git.split(
        await repository.git("ls-files", "-z", "-o", "--exclude-standard", *caches, tree=folder)
    )
    new = without_noise(with_nested(folder, found))
    return new - await ignored(repository, folder, new.difference(found), None)


async def outside_cone(checkout: Path, absent: Collection[str]) -> Edits:
    """Those of the `absent` files that a sparse checkout leaves out, as its index has them."""
    rows = git.split(await git.user_git(checkout, "ls-files", "-z", "-t", "--stage")) if absent else []
    listed = {name: about.split() for about, name in (row.split("\t", 1) for row in rows) if name in absent}
    return {
        name: FileEntry(mode, await git.user_git(checkout, "cat-file", "blob", blob))
        for name, (tag, mode, blob, _) in listed.items()
        if tag == "S"
    }


async def converted(checkout: Path, edits: Edits) -> set[str]:
    """Those of the user's files that have CRLF on disk only because their git converts line ends."""
    names = {name for name, entry in edits.items() if entry and b"\r\n" in entry.data}
    if not names:
        return names
    automatic = (await git.setting(checkout, "core.autocrlf")).lower() in ("true", "input", "yes", "on", "1")
    listed = await git.user_git(checkout, "ls-files", "-z", "--eol", "-co", "--exclude-standard")
    rows = (row.split("\t", 1) for row in git.split(listed))
    return {name for about, name in rows if name in names and _converts(about, automatic)}


def _converts(about: str, automatic: bool) -> bool:
    stored, on_disk, attribute = about.split(maxsplit=2)
    asked = attribute.startswith("attr/text") or (automatic and attribute.strip() == "attr/")
    return asked and stored in ("i/", "i/lf", "i/none") and on_disk != "w/-text"


def with_line_ends(entry: FileEntry | None, end: bytes) -> FileEntry | None:
    return entry and FileEntry(entry.mode, entry.data.replace(b"\r\n", b"\n").replace(b"\n", end))
