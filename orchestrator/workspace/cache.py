"""The per-user folder that holds workspaces and private clones, away from any checkout or store.

`work/OWNER/` belongs to one living process, and `clones/NAME/` is shared between processes. Each is in use
exactly while its lock is held, and the kernel lets a lock go however its holder dies.
"""

import asyncio
import fcntl
import os
import re
import stat
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from orchestrator.model.base import digest
from orchestrator.model.errors import SetupError
from orchestrator.model.task import RepoSpec
from orchestrator.workspace import files, git
from orchestrator.workspace.secrets import expand

IDLE_CLONE_SECONDS = 30 * 24 * 3600
"""After this long unused, another project's clone is pruned too."""
LOCK_POLL_SECONDS = 0.05
NAME_LENGTH = 12

_URL = re.compile(r"\w[\w+.-]*://|[^/:]+:|\$\{")


def is_url(source: str, root: Path) -> bool:
    return bool(_URL.match(source)) and not os.path.lexists(root / source)


def cache_folder() -> Path:
    """Made if need be. Where the home folder is read-only, it lies in the temporary one."""
    chosen = os.environ.get("XDG_CACHE_HOME", "")
    usual = (Path(chosen) if Path(chosen).is_absolute() else Path.home() / ".cache") / "orchestrator"
    for folder in (usual, Path(tempfile.gettempdir(), f"orchestrator-{os.getuid()}")):
        with suppress(OSError):
            folder.mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
            if folder.lstat().st_uid == os.getuid():
                folder.chmod(stat.S_IRWXU)
                return folder.resolve()
    raise SetupError(f"cannot keep workspaces in {usual}. Set XDG_CACHE_HOME to a folder of your own.")


@dataclass(frozen=True)
class Clone:
    """A bare repository that holds a pinned commit, and the tags in its history as `packed-refs` lines."""

    folder: Path
    tags: bytes


class Cache:
    """One process's workspace folders and clones in the cache folder. Each is made on first use."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._guard = threading.Lock()
        self._home: Path | None = None
        self._sweeper: threading.Thread | None = None
        self._locks: dict[Path, BinaryIO] = {}
        self._clones: dict[tuple[str, str], Clone] = {}
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def new_folder(self) -> Path:
        """An empty folder that lasts until `discard`, `aclose` or the owner's death. Any thread may ask."""
        with self._guard:
            if self._home is None:
                self._home = self._claim(cache_folder() / "work")
                self._sweeper = threading.Thread(target=_sweep, args=[self._home.parent], daemon=True)
                self._sweeper.start()
            return Path(tempfile.mkdtemp(prefix="w", dir=self._home))

    async def discard(self, folder: Path) -> None:
        await asyncio.shield(asyncio.to_thread(files.remove, folder))

    async def clone(self, repo: RepoSpec) -> Clone:
        """The private clone of `repo.source`, with its commit fetched."""
        async with self._turns[repo.source]:
            if (repo.source, repo.commit) not in self._clones:
                folder = cache_folder() / "clones" / _clone_name(self._root, repo.source)
                folder.parent.mkdir(exist_ok=True)
                if folder not in self._locks:
                    self._locks[folder] = await _wait_for_lock(folder.with_suffix(".use"), fcntl.LOCK_SH)
                with await _wait_for_lock(folder.with_suffix(".fetch"), fcntl.LOCK_EX):
                    self._clones[repo.source, repo.commit] = await self._fetch(folder, repo)
            return self._clones[repo.source, repo.commit]

    async def aclose(self) -> None:
        home, sweeper, locks = self._home, self._sweeper, self._locks
        self._home, self._sweeper, self._locks, self._clones = None, None, {}, {}
        self._turns.clear()
        try:
            if home and sweeper:
                await self.discard(home)
                await asyncio.to_thread(sweeper.join)
        finally:
            for lock in locks.values():
                lock.close()

    def _claim(self, work: Path) -> Path:
        work.mkdir(exist_ok=True)
        while True:  # another process may sweep the new folder before it is locked
            home = Path(tempfile.mkdtemp(prefix="o", dir=work))
            with suppress(FileNotFoundError):
                if lock := _lock(home / "lock", fcntl.LOCK_EX):
                    if (home / "lock").exists():
                        self._locks[home] = lock
                        return home
                    lock.close()

    async def _fetch(self, folder: Path, repo: RepoSpec) -> Clone:
        clone, pin = git.Repository(folder), f"refs/pins/{repo.commit}"
        if not (folder / pin).exists():
            if not (folder / "refs/pins").exists():
                git.create(folder, repo.commit)
            for stale in (*folder.glob("*.lock"), *folder.glob("refs/**/*.lock")):
                stale.unlink()  # left by a fetch that was killed
            source = expand(repo.source) if is_url(repo.source, self._root) else self._root / repo.source
            try:
                await fetch_commit(clone, str(source), f"+{repo.commit}:{pin}")
            except git.GitError as error:
                reason = f"cannot fetch the commit {repo.commit} from {repo.source}: {error.said}"
                raise SetupError(f"{reason}\nIf that commit is gone, run again with --fresh.") from None
        os.utime(folder)
        row = "--format=%(objectname) %(refname)"
        return Clone(folder, await clone.git("for-each-ref", row, f"--merged={repo.commit}", "refs/tags"))


async def fetch_commit(into: git.Repository, source: str, refspec: str) -> None:
    """Fetch a commit with its history, or alone from a partial clone that lacks the history."""
    try:
        await into.fetch(source, refspec)
    except git.GitError:
        await into.fetch(source, refspec, "--depth=1")


def prune(root: Path, keep: Iterable[str] = ()) -> int:
    """Free dead owners' workspaces, and this project's idle clones but for the sources in `keep`.

    Gives the bytes freed.
    """
    cache, kept = cache_folder(), {_clone_name(root, source) for source in keep}
    freed = _sweep(cache / "work")
    for folder in [path for path in (cache / "clones").glob("*") if path.is_dir()]:
        with suppress(FileNotFoundError):
            abandoned = time.time() - folder.stat().st_mtime > IDLE_CLONE_SECONDS
            if folder.name not in kept and (folder.name.startswith(_project(root)) or abandoned):
                freed += _free(folder, folder.with_suffix(".use"))
    return freed


def _project(root: Path) -> str:
    return digest(bytes(root.resolve()))[:NAME_LENGTH]


def _clone_name(root: Path, source: str) -> str:
    return f"{_project(root)}-{digest(os.fsencode(source))[:NAME_LENGTH]}"


def _sweep(work: Path) -> int:
    return sum(_free(home, home / "lock") for home in list(work.glob("*")))


def _free(folder: Path, lock_file: Path) -> int:
    with suppress(OSError):
        if lock := _lock(lock_file, fcntl.LOCK_EX):
            with lock:
                size = files.disk_size(folder)
                files.remove(folder / "refs")  # first, so that half a clone never passes for a whole one
                files.remove(folder)
                return size
    return 0


def _lock(path: Path, kind: int) -> BinaryIO | None:
    file = path.open("ab+")
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


async def _wait_for_lock(path: Path, kind: int) -> BinaryIO:
    while (lock := _lock(path, kind)) is None:
        await asyncio.sleep(LOCK_POLL_SECONDS)
    return lock
