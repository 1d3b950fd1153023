"""Builds a repository task's starting commit in a private git directory, and finds changes against it."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrator.model.errors import SetupError
from orchestrator.model.task import RepoSpec
from orchestrator.workspace import files, git
from orchestrator.workspace.cache import Cache, Clone, fetch_commit
from orchestrator.workspace.files import Edits, FileEntry
from orchestrator.workspace.git import Conflict, merge_patch

_UNTRACKED = ("--others", "--exclude-standard", *(f"--exclude={name}" for name in files.CACHES))
"""An option outranks any .gitignore, so a worker cannot let a cache in, such as a forged `.pyc`."""


@dataclass
class Start:
    """A task's starting point: its pinned commit with its patches applied, kept out of the shared clone."""

    repository: git.Repository
    clone: Clone
    commit: str

    async def add(self, patches: Iterable[bytes]) -> None:
        for patch in patches:
            try:
                self.commit = await merge_patch(self.repository, self.commit, patch)
            except Conflict as conflict:
                raise SetupError(
                    f"the changes that this task starts from conflict. {conflict}. "
                    "Make one of the tasks that it needs depend on the other, and run again.",
                ) from None

    async def unpack(self, patch: bytes) -> tuple[Edits, Edits]:
        """The files that `patch` touches, before and after."""
        return await self.repository.diff(self.commit, await self.repository.apply(self.commit, patch))

    async def pack(self, edits: Edits) -> tuple[str, bytes]:
        """The id of the tree with `edits`, and the patch that leads to it."""
        commit = await self.repository.commit(self.commit, edits)
        tree = await self.repository.id("rev-parse", f"{commit}^{{tree}}")
        return tree, await self.repository.patch(self.commit, tree)

    async def check_out(self, folder: Path) -> None:
        """Write the starting files to `folder`, with a `.git` for the worker that is never read back."""
        await self.repository.git("read-tree", "--reset", "-u", self.commit, tree=folder)
        ours, its = self.repository.folder, folder / ".git"
        shutil.copytree(ours / "objects", its / "objects")
        git.create(its, self.commit, self.clone.folder, bare=False)
        shutil.copy2(ours / "index", its / "index")
        (its / "packed-refs").write_bytes(self.clone.tags)
        (its / "refs/heads/work").write_text(f"{self.commit}\n")
        (its / "info/exclude").write_text("\n".join(files.CACHES) + "\n")

    async def touched(self, folder: Path) -> set[str]:
        """The files of a folder from `check_out` that are changed, deleted, or new and not ignored."""
        changed = set(git.split(await self.repository.git("ls-files", "-z", "--modified", tree=folder)))
        if not all(files.is_file(folder / name) for name in changed):
            listing = await self.repository.listing(self.commit)
            changed = {name for name in changed if listing[name][0] != git.SUBMODULE}
        return changed | await self._untracked(folder)

    async def names(self, folder: Path) -> set[str]:
        """The files of a folder from `check_out` that are not ignored, deleted ones included."""
        tracked = git.split(await self.repository.git("ls-files", "-z", tree=folder))
        return {*tracked, *await self._untracked(folder)}

    async def _untracked(self, folder: Path) -> set[str]:
        found = git.split(await self.repository.git("ls-files", "-z", *_UNTRACKED, tree=folder))
        venvs = {name.rpartition("/")[0] for name in found if name.endswith(f"/{files.VENV_MARK}")}
        names = {name for name in found if not name.endswith("/") and not files.is_under(name, venvs)}
        # Git stops at a nested repository, and would record a commit id in place of its files.
        for nested in (name for name in found if name.endswith("/")):
            inner = {nested + name for name in await asyncio.to_thread(files.names_in, folder / nested)}
            asked = b"".join(b"./%s\0" % os.fsencode(name) for name in inner)
            args = ("check-ignore", "-z", "--stdin", "--no-index")
            ignored = git.split(await self.repository.git(*args, stdin=asked, tree=folder, codes=(0, 1)))
            names |= inner - {name.removeprefix("./") for name in ignored}
        return names

    async def read_checkout(self, checkout: Path, *, untracked: bool = True) -> str:
        """A commit of the user's checkout as it stands. Their index and objects are not touched."""
        await fetch_commit(self.repository, str(checkout), "+HEAD:refs/heads/checkout")
        head = await self.repository.id("rev-parse", "refs/heads/checkout")
        edits = await asyncio.to_thread(files.gather, checkout, await uncommitted(checkout, untracked))
        for name in await converted(checkout, edits):
            edits[name] = with_line_ends(edits[name], b"\n")
        return await self.repository.commit(head, edits)


@asynccontextmanager
async def open_start(cache: Cache, repo: RepoSpec) -> AsyncIterator[Start]:
    clone = await cache.clone(repo)
    folder = cache.new_folder()
    try:
        git.create(folder, repo.commit, clone.folder)
        start = Start(git.Repository(folder), clone, repo.commit)
        await start.add(repo.patches)
        yield start
    finally:
        await cache.discard(folder)


async def uncommitted(checkout: Path, untracked: bool = True) -> list[str]:
    """The files in which the user's checkout differs from its HEAD."""
    options = ("--porcelain", "-z", "--no-renames", "--ignore-submodules=all")
    rows = git.split(await git.user_git(checkout, "status", *options, "-uall" if untracked else "-uno"))
    new = {row[3:] for row in rows if row.startswith("??")}
    venvs = {name.rpartition("/")[0] for name in new if name.endswith(f"/{files.VENV_MARK}")}
    noise = {
        name for name in new if name.endswith("/") or files.is_cache(name) or files.is_under(name, venvs)
    }
    return sorted({row[3:] for row in rows} - noise)


async def converted(checkout: Path, edits: Edits) -> set[str]:
    """Those of the user's files that have CRLF on disk only because their git converts line ends."""
    names = {name for name, entry in edits.items() if entry and b"\r\n" in entry.data}
    if not names:
        return names
    setting = await git.user_git(checkout, "config", "--default=false", "--get", "core.autocrlf")
    automatic = setting.strip().lower() in (b"true", b"input", b"yes", b"on", b"1")
    listed = await git.user_git(checkout, "ls-files", "-z", "--eol", "-co", "--exclude-standard")
    rows = (row.split("\t", 1) for row in git.split(listed))
    return {name for about, name in rows if name in names and _converts(about, automatic)}


def _converts(about: str, automatic: bool) -> bool:
    stored, on_disk, attribute = about.split(maxsplit=2)
    asked = attribute.startswith("attr/text") or (automatic and attribute.strip() == "attr/")
    return asked and stored in ("i/", "i/lf", "i/none") and on_disk != "w/-text"


def with_line_ends(entry: FileEntry | None, end: bytes) -> FileEntry | None:
    return entry and FileEntry(entry.mode, entry.data.replace(b"\r\n", b"\n").replace(b"\n", end))
