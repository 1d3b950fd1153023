"""The pool of slots: lasting folders in which a project's workspaces are made, one after another.

Compilers and virtual environments tie what they make to a path, so a workspace takes the first free slot.
Each slot has its own copy of the caches. Only a workspace that has met no work adds to the shared ones.
"""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from orchestrator.git.clones import NAME_LENGTH
from orchestrator.model.base import digest
from orchestrator.model.errors import SetupError
from orchestrator.system import files
from orchestrator.system.copies import Copier, copy_file, file_clock, refresh, to_the_end
from orchestrator.system.locks import try_lock
from orchestrator.workspace.tracked import TrackedFiles

SLOTS_KEPT = 4
"""For each project, when a process ends."""
TICK_SECONDS = 0.0002


class Slot:
    """One slot, held by this process while `lock` is open. Its methods block, so call them in a thread."""

    def __init__(self, folder: Path, lock: BinaryIO) -> None:
        self.folder, self.lock, self.number = folder, lock, int(folder.name)
        self.home, self.caches, self._kept = folder / "home", folder / "caches", folder / "kept"
        for each in (self.home, self.caches, self._kept):
            each.mkdir(parents=True, exist_ok=True)
        self.tracked = TrackedFiles(self.home / "work", self._kept)
        self._copies: set[Path] = set()
        self.caches_taken = 0.0

    def clear(self) -> bool:
        """Remove what a workspace left. False if the slot cannot be used again."""
        try:
            while self._copies:
                if (path := self._copies.pop()).is_dir() and path.resolve() == path:
                    files.remove(self._keep(path))
                    path.rename(self._keep(path))
            for path in {*self.home.iterdir()} - {self.home / "work"}:
                files.remove(path)
            return self.home.resolve() == self.home and self.tracked.sweep()
        except OSError:
            return False

    def take_caches(self) -> None:
        """Undo whatever the last workspace did to this slot's caches, and catch up with the shared ones."""
        self.caches_taken = time.monotonic()
        with self._shared_caches(fcntl.LOCK_SH) as shared:
            shared.mkdir(exist_ok=True)
            refresh(shared, self.caches, self._kept / "caches.ledger")

    def share_caches(self) -> None:
        """Add this slot's caches to the shared ones. If that is cut short, those start again from nothing."""
        with self._shared_caches(fcntl.LOCK_EX) as shared:
            files.remove(draft := shared.with_suffix(".draft"))
            with suppress(FileNotFoundError):
                shared.rename(draft)
            refresh(self.caches, draft, self._kept / "caches.ledger", adding=True)
            draft.rename(shared)

    def copy_in(self, source: Path, target: Path, copy: Copier = copy_file) -> list[Path]:
        """Copy `source` to `target` in `home`, from the last workspace's copy on. Gives the links in it."""
        self._copies.add(target)
        files.remove(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            self._keep(target).rename(target)
        return refresh(source, target, self._keep(target).with_suffix(".ledger"), copy)

    def copy_out(self, source: Path, target: Path) -> None:
        """Copy `source` in `home` to `target`, so that `copy_in` can later restore it cheaply."""
        self._copies.add(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        refresh(source, target, self._keep(source).with_suffix(".ledger"))

    def next_tick(self) -> int:
        """Wait for the file system's coarse clock to move on, so that later changes differ from earlier."""
        first = now = file_clock(self._kept)
        while now == first:
            time.sleep(TICK_SECONDS)
            now = file_clock(self._kept)
        return now

    def _keep(self, path: Path) -> Path:
        return self._kept / digest(bytes(path))[:NAME_LENGTH]

    @contextmanager
    def _shared_caches(self, kind: int) -> Iterator[Path]:
        with (self.folder.parent / "caches.lock").open("ab") as lock:
            fcntl.flock(lock, kind)
            yield self.folder.parent / "caches"


class Pool:
    """The slots that this process holds. It keeps each until `aclose`, so that a free one is known clean."""

    def __init__(self) -> None:
        self._held: list[Slot] = []
        self._free: list[Slot] = []

    async def take(self, project: Path) -> Slot:
        """A clean slot in the folder `project`."""
        self._free = [slot for slot in self._free if slot.home.is_dir()]
        if free := [slot for slot in self._free if slot.folder.parent == project]:
            self._free.remove(slot := min(free, key=lambda slot: slot.number))
            return slot
        return await to_the_end(self._claim, project)

    def give_back(self, slot: Slot) -> None:
        self._free.append(slot)

    async def aclose(self) -> None:
        await to_the_end(self._let_go)

    def _claim(self, project: Path) -> Slot:
        project.mkdir(parents=True, exist_ok=True)
        number = 0
        while not (lock := try_lock(project / f"{number}.lock", fcntl.LOCK_EX)):
            number += 1
        self._held.append(slot := Slot(project / str(number), lock))
        if not slot.clear():
            raise SetupError(f"cannot empty the workspace {slot.home}. Remove it, and resume.")
        return slot

    def _let_go(self) -> None:
        for slot in self._held:
            with slot.lock, suppress(OSError):
                if slot not in self._free or slot.number >= SLOTS_KEPT:
                    files.remove(slot.folder)
