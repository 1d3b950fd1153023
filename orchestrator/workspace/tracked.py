"""Keeps a commit's files in a slot, and puts back only those that a workspace changed.

Each file has a stamp that holds its time of last change, which no program can set back.
"""

import hashlib
import marshal
import os
import re
import shutil
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from orchestrator.workspace import files, git
from orchestrator.workspace.copies import to_the_end
from orchestrator.workspace.start import Start

POINTER_BYTES = range(120, 200)
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}\n"

_POINTER = re.compile(POINTER.format(r"(([0-9a-f]{2})([0-9a-f]{2})[0-9a-f]+)", r"\d+").encode())
_Stamp = tuple[int, int, int, int]


class TrackedFiles:
    """The starting files in the folder `top`. `kept` holds their stamps between processes, and an index."""

    def __init__(self, top: Path, kept: Path) -> None:
        self._top, self._ledger, self.index = top, kept / "files.ledger", kept / "index"
        self._commit: str | None = None
        self.listing: git.Listing = {}
        self.in_lfs: set[str] = set()
        """The files that hold their content from Git LFS in place of the pointer."""
        self._stamps: dict[str, _Stamp] = {}
        self._absent: set[str] = set()
        self._anew: set[str] = set()
        """To be written as new files: LFS pointers, and those that a build may have seen altered."""
        with suppress(OSError, EOFError, ValueError, TypeError):
            self.listing, self.in_lfs, self._stamps = marshal.loads(self._ledger.read_bytes())
        self._ledger.unlink(missing_ok=True)  # After a crash, its times could make an old build look current.
        self._folders = _folders(self.listing)
        self._folder_mode = kept.stat().st_mode

    def save(self) -> None:
        for name in self._anew:
            self._stamps.pop(name, None)
        self._ledger.write_bytes(marshal.dumps((self.listing, self.in_lfs, self._stamps)))

    def scan(self) -> tuple[set[str], list[str]]:
        """The files that are as they were written, and all else. A new folder is not entered."""
        same, others, waiting = set(), [], [""]
        while waiting:
            folder = waiting.pop()
            with suppress(OSError), os.scandir(f"{self._top}/{folder}") as entries:
                for entry in entries:
                    name, status = folder + entry.name, entry.stat(follow_symlinks=False)
                    if self._stamps.get(name) == _stamp(status):
                        same.add(name)
                    elif name in self._folders and stat.S_ISDIR(status.st_mode):
                        if status.st_mode != self._folder_mode:
                            (self._top / name).chmod(self._folder_mode)
                        waiting.append(f"{name}/")
                    else:
                        others.append(name)
        return same, others

    def changed(self, same: set[str]) -> set[str]:
        """The files that are gone or have other content, given those that `scan` found untouched."""
        return {name for name in self._stamps.keys() - same if self._differs(name)}

    def note_build(self) -> None:
        """Call this when the caches are kept, since they may hold a build of the files as they now are."""
        self._anew |= self.listing.keys() - self.scan()[0]

    def sweep(self) -> bool:
        """Remove all but the untouched files. False if something would not go."""
        if not (self._top.exists() and self._top.lstat().st_mode == self._folder_mode):
            files.remove(self._top)
            self._top.mkdir()
        same, others = self.scan()
        self._absent = self.listing.keys() - same
        for name in others:
            files.remove(self._top / name)
        for name in ("..", ".", *self._folders):
            files.remove_attributes(f"{self._top}/{name}")
        return not any(os.path.lexists(self._top / name) for name in others)

    def forget(self, names: Collection[str]) -> None:
        """`sweep`, where only `names` can have changed."""
        files.lay(self._top, dict.fromkeys(names))
        self._absent |= self.listing.keys() & names

    async def restore(self, start: Start | None, replaced: Collection[str]) -> None:
        """After `sweep`, write what `start` has and the folder lacks, but for `replaced` files."""
        if (commit := start.commit if start else "") != self._commit:
            self._commit = None
            await to_the_end(self._switch, await start.repository.listing(commit) if start else {})
            if start:
                self.index.with_suffix(".lock").unlink(missing_ok=True)
                await self._git(start, "read-tree", "--reset", commit)
            self._commit = commit
        if start and (wanted := self._absent.difference(replaced)):
            await self._git(start, "checkout-index", "-fu", "-z", "--stdin", names=wanted)
            await to_the_end(self._record, wanted, start.clone.lfs)
            if fetched := wanted & self.in_lfs:  # or the worker's git would call them modified
                await self._git(start, "update-index", "--assume-unchanged", "-z", "--stdin", names=fetched)

    async def _git(self, start: Start, *args: str, names: Iterable[str] = ()) -> None:
        await start.repository.git(*args, stdin=git.join(names), tree=self._top, index=str(self.index))

    def _switch(self, listing: git.Listing) -> None:
        stale = {name for name, row in self.listing.items() if listing.get(name) != row}
        folders = _folders(listing)
        for name in (*stale, *self._folders - folders):
            files.remove(self._top / name)
            self._stamps.pop(name, None)
        self.listing, self._folders, self.in_lfs = listing, folders, self.in_lfs - stale
        self._absent = (listing.keys() & self._absent) | (listing.keys() - self._stamps.keys())

    def _record(self, names: set[str], lfs: Path | None) -> None:
        for name in (name for name in names if self.listing[name][0] != git.SUBMODULE):
            path = f"{self._top}/{name}"
            earlier = None if name in self._anew else self._stamps.get(name)
            self._anew.discard(name)
            if os.lstat(path).st_size in POINTER_BYTES and self.listing[name][0] != files.SYMLINK:
                self._follow_pointer(name, lfs)
            if earlier:  # Cargo goes by this time, and has built this very file
                os.utime(path, ns=(earlier[1], earlier[1]), follow_symlinks=False)
            self._stamps[name] = _stamp(os.lstat(path))
        self._absent -= names

    def _follow_pointer(self, name: str, lfs: Path | None) -> None:
        """Replace a Git LFS pointer with its content, if the store `lfs` has that."""
        if found := _POINTER.match((self._top / name).read_bytes()):
            if lfs and (content := lfs.joinpath(*map(bytes.decode, found.group(2, 3, 1)))).is_file():
                shutil.copyfile(content, self._top / name)
                self.in_lfs.add(name)
            else:
                self._anew.add(name)

    def _differs(self, name: str) -> bool:
        with suppress(OSError):
            size = (self._top / name).lstat().st_size
            if size == self._stamps[name][0] and (entry := files.load(self._top, name)):
                if name in self.in_lfs:
                    pointer = POINTER.format(hashlib.sha256(entry.data).hexdigest(), size)
                    entry = files.FileEntry(entry.mode, pointer.encode())
                return not git.is_blob(entry, *self.listing[name])
        return True


def _stamp(status: os.stat_result) -> _Stamp:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _folders(names: Iterable[str]) -> set[str]:
    holders = {name.rpartition("/")[0] for name in names}
    return {folder for holder in holders for folder in files.parents(f"{holder}/")}
