"""Keeps a commit's files in a slot, through a private git index that lies outside the workspace."""

import filecmp
import os
import re
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from orchestrator.git import repository as git
from orchestrator.git.start import Start
from orchestrator.system import files
from orchestrator.system.copies import children, file_clock, to_the_end

POINTER_BYTES = range(120, 200)

_POINTER = re.compile(rb"version https://git-lfs.github.com/spec/v1\noid sha256:((\w\w)(\w\w)\w+)\n")


class TrackedFiles:
    """The starting files in the folder `top`. The folder `kept` holds their index between processes."""

    def __init__(self, top: Path, kept: Path) -> None:
        self._top, self.index = top, kept / "index"
        self._commit: str | None = None
        self.listing: git.Listing = {}
        self.in_lfs: dict[str, Path] = {}
        """The files that hold their content in place of a Git LFS pointer, each with its source."""
        self._folders: set[str] = set()
        self._swept = 0
        """When the last sweep began. To give a file an attribute moves its time of last change."""
        self._folder_mode = kept.stat().st_mode
        allowed = stat.S_IMODE(self._folder_mode) & 0o777
        self._file_modes = (stat.S_IFREG | allowed, stat.S_IFREG | allowed & 0o666)

    @property
    def submodules(self) -> set[str]:
        return {name for name, (mode, _) in self.listing.items() if mode == git.SUBMODULE}

    async def restore(self, start: Start | None) -> bool:
        """Make the folder hold exactly the files of `start`. False if something else would not go."""
        if (commit := start.commit if start else "") != self._commit:
            self.listing = await start.repository.listing(commit) if start else {}
            self._commit, self._folders = (
                commit,
                {top for name in self.listing for top in files.parents(name)},
            )
            if not await to_the_end(self.sweep):
                return False
        self.in_lfs = {}
        if start:
            self.index.with_suffix(".lock").unlink(missing_ok=True)
            await self._git(start, "read-tree", "--reset", "-u", commit)
            if start.clone.lfs:
                await to_the_end(self._follow_pointers, start.clone.lfs)
        return True

    def sweep(self) -> bool:
        """Remove what git would not: other files, permissions and attributes. False if a file stays."""
        if not (self._top.exists() and self._top.lstat().st_mode == self._folder_mode):
            files.remove(self._top)
            self._top.mkdir()
        if self._commit is None:  # What an earlier process left is swept once the start is known.
            return True
        files.remove_attributes(self._top.parent)
        strays, waiting, since = [], [""], self._swept
        began = file_clock(self.index.parent)
        for folder in waiting:
            files.remove_attributes(f"{self._top}/{folder}")
            for child, status in children(f"{self._top}/{folder}").items():
                name, mode = folder + child, status.st_mode
                if name in self.listing and (mode in self._file_modes or stat.S_ISLNK(mode)):
                    if status.st_ctime_ns >= since:
                        files.remove_attributes(f"{self._top}/{name}")
                elif name in self._folders and stat.S_ISDIR(mode):
                    if mode != self._folder_mode:
                        (self._top / name).chmod(self._folder_mode)
                    waiting.append(f"{name}/")
                else:
                    strays.append(self._top / name)
        self._swept = began
        for path in strays:
            files.remove(path)
        return not any(map(os.path.lexists, strays))

    async def changed(self, start: Start) -> set[str]:
        """The starting files that are gone, or have other content or another mode."""
        await self._git(start, "update-index", "-q", "--refresh")
        names = set(
            git.split(await self._git(start, "diff-files", "-z", "--name-only", "--ignore-submodules"))
        )
        return names - await to_the_end(self._unedited_in_lfs)

    async def untracked(self, start: Start, excluded: Iterable[str]) -> list[str]:
        """Every other file, but for those that the globs exclude. A nested repository ends in a slash."""
        options = (f"--exclude={glob}" for glob in excluded)
        return git.split(await self._git(start, "ls-files", "-z", "--others", *options, strict=True))

    async def _git(self, start: Start, *args: str, strict: bool = False) -> bytes:
        return await start.repository.git(*args, tree=self._top, index=str(self.index), strict=strict)

    def _follow_pointers(self, lfs: Path) -> None:
        """Replace each Git LFS pointer with its content, if the store `lfs` has that."""
        for name, (mode, _) in self.listing.items():
            path = self._top / name
            if mode in (files.FILE, files.PROGRAM) and path.stat().st_size in POINTER_BYTES:
                found = _POINTER.match(path.read_bytes())
                if found and (content := lfs.joinpath(*map(bytes.decode, found.group(2, 3, 1)))).is_file():
                    shutil.copyfile(content, path)
                    self.in_lfs[name] = content

    def _unedited_in_lfs(self) -> set[str]:
        same = set()
        for name, content in self.in_lfs.items():
            with suppress(OSError):
                if filecmp.cmp(content, self._top / name, shallow=False):
                    same.add(name)
        filecmp.clear_cache()
        return same
