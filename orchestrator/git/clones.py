"""The per-user folder that holds workspaces and private clones, away from any checkout or store.

`work/OWNER/` belongs to one living process, and `clones/NAME/`, which holds a repository's pins, is shared
between processes with its slots. Each is in use exactly while its lock is held, and the kernel lets a lock
go however its holder dies.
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

from orchestrator.git import repository as git
from orchestrator.git.pins import fill_pin, is_thin, make_pin
from orchestrator.model.base import digest
from orchestrator.model.errors import SetupError
from orchestrator.model.task import RepoSpec
from orchestrator.system import files
from orchestrator.system.locks import try_lock, wait_for_lock
from orchestrator.system.secrets import expand

IDLE_CLONE_SECONDS = 30 * 24 * 3600
"""After this long unused, another project's clone is pruned too."""
NAME_LENGTH = 12

Unpacked = dict[tuple[str, bytes], tuple[files.Edits, files.Edits]]
"""By a commit and a patch to it, the files that the patch touches, before and after."""

_URL = re.compile(r"\w[\w+.-]*://|[^/:]+:|\$\{")
_CLONE_NAMES = "-".join(["[0-9a-f]" * NAME_LENGTH] * 2)


def is_url(source: str, root: Path) -> bool:
    return bool(_URL.match(source)) and not os.path.lexists(root / source)


def cache_folder() -> Path:
    """Made if need be."""
    chosen = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return _private_folder((chosen if chosen.is_absolute() else files.home() / ".cache") / "orchestrator")


def slots_folder() -> Path:
    """By default not in `~/.cache`: tools such as Express refuse files with a dot folder in their path."""
    home, cache = files.home(), cache_folder()
    if cache == (home / ".cache/orchestrator").resolve() and os.access(home, os.W_OK | os.X_OK):
        return (home / "orchestrator-workspaces").resolve()
    return cache / "slots"


def _private_folder(folder: Path) -> Path:
    """Make `folder`, for the user alone."""
    with suppress(OSError):
        folder.mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
        if folder.lstat().st_uid == os.getuid():
            folder.chmod(stat.S_IRWXU)
            return folder.resolve()
    raise SetupError(f"cannot keep workspaces in {folder}. Set XDG_CACHE_HOME to a folder of your own.")


@dataclass(frozen=True)
class Clone:
    """What a workspace may see of a repository: `folder` is the pin of its commit."""

    folder: Path
    origin: Path | None = None
    """The user's own git directory, if the repository is on this machine."""

    @property
    def source(self) -> Path:
        """The git directory that the pin was made from: the user's, or else the download."""
        return self.origin or self._shared

    @property
    def lends_old_files(self) -> bool:
        """Whether the pin is thin, and `source` is still there to give what it lacks."""
        return is_thin(self.folder) and (self.source / "objects").is_dir()

    async def fill(self) -> None:
        """Give a thin pin its old files."""
        with await wait_for_lock(self._shared.with_suffix(".fetch"), fcntl.LOCK_EX):
            await fill_pin(self.folder, self.source)

    @property
    def _shared(self) -> Path:
        return self.folder.parent.parent

    @property
    def lfs(self) -> Path | None:
        """The user's store of Git LFS content, if they have one."""
        store = self.origin and self.origin / "lfs/objects"
        return store if store and store.is_dir() else None


class Cache:
    """One process's workspace folders and clones in the cache folder. Each is made on first use."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._guard = threading.Lock()
        self._home: Path | None = None
        self._sweeper: threading.Thread | None = None
        self._locks: dict[Path, BinaryIO] = {}
        self._clones: dict[tuple[str, str], Clone] = {}
        self._used: dict[str, Path] = {}
        self.starts: dict[str, tuple[Path, str]] = {}
        """For `open_start`: the repository and the commit that each series of patches led to."""
        self.unpacked: Unpacked = {}
        self.packing = asyncio.Lock()
        self.turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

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
        """The pin of `repo.commit`, made if need be."""
        async with self.turns[repo.source]:
            if (repo.source, repo.commit) not in self._clones:
                folder = await self._use(repo.source)
                with await wait_for_lock(folder.with_suffix(".fetch"), fcntl.LOCK_EX):
                    self._clones[repo.source, repo.commit] = await self._pin(folder, repo)
            return self._clones[repo.source, repo.commit]

    async def slots(self, source: str) -> Path:
        """The folder of the slots for a repository or, if `source` is empty, for tasks that have none."""
        return _private_folder(slots_folder()) / (await self._use(source)).name

    async def aclose(self) -> None:
        try:
            if self._home and self._sweeper:
                await self.discard(self._home)
                await asyncio.to_thread(self._sweeper.join)
        finally:
            for lock in self._locks.values():
                lock.close()

    async def _use(self, source: str) -> Path:
        if source not in self._used:
            folder = cache_folder() / "clones" / _clone_name(self._root, source)
            folder.parent.mkdir(exist_ok=True)
            lock = await wait_for_lock(folder.with_suffix(".use"), fcntl.LOCK_SH)
            if self._locks.setdefault(folder, lock) is not lock:
                lock.close()
            folder.mkdir(exist_ok=True)
            os.utime(folder)
            self._used[source] = folder
        return self._used[source]

    def _claim(self, work: Path) -> Path:
        work.mkdir(exist_ok=True)
        while True:  # another process may sweep the new folder before it is locked
            home = Path(tempfile.mkdtemp(prefix="o", dir=work))
            with suppress(FileNotFoundError):
                if lock := try_lock(home / "lock", fcntl.LOCK_EX):
                    if (home / "lock").exists():
                        self._locks[home] = lock
                        return home
                    lock.close()

    async def _pin(self, folder: Path, repo: RepoSpec) -> Clone:
        pin = folder / "pins" / repo.commit
        checkout = None if is_url(repo.source, self._root) else self._root / repo.source
        try:
            if not pin.exists():
                source = await git.common_folder(checkout) if checkout else await _download(folder, repo)
                partial = checkout and await git.is_partial(checkout)
                await make_pin(pin, repo.commit, source, with_history=not partial)
        except git.GitError as error:
            reason = f"cannot fetch the commit {repo.commit} from {repo.source}: {error.said}"
            raise SetupError(f"{reason}\n{await _cure(checkout, repo.commit)}") from None
        with suppress(git.GitError):  # A pin outlives its checkout.
            return Clone(pin, checkout and await git.common_folder(checkout))
        return Clone(pin)


async def _download(folder: Path, repo: RepoSpec) -> Path:
    """Fetch the commit from its URL into `folder`, a bare repository that no workspace reads."""
    if not (folder / "refs/pins").exists():
        git.create(folder, repo.commit)
    for stale in (*folder.glob("*.lock"), *folder.glob("refs/**/*.lock")):
        stale.unlink()  # left by a fetch that was killed
    await git.Repository(folder).fetch(expand(repo.source), f"+{repo.commit}:refs/pins/{repo.commit}")
    return folder


async def _cure(checkout: Path | None, commit: str) -> str:
    with suppress(git.GitError):
        listed = ("rev-list", "--objects", "--no-walk", "--missing=print", commit)
        if checkout and b"\n?" in await git.user_git(checkout, *listed):
            return (
                "It is a partial clone, and lacks blobs of that commit. Download them there, and resume: "
                f"git diff --shortstat $(git hash-object -t tree /dev/null) {commit}"
            )
    return "If that commit is gone, run again with --fresh."


def prune(root: Path, keep: Iterable[str] = ()) -> int:
    """Free idle workspaces, slots and clones, but not the clones of `keep`. Gives the bytes freed."""
    cache, slots, kept = cache_folder(), slots_folder(), {_clone_name(root, source) for source in keep}
    freed, clones = _sweep(cache / "work"), cache / "clones"
    # Slots outlive their clone when the user empties `~/.cache`.
    found = {path.name: path for folder in (slots, clones) for path in folder.glob(_CLONE_NAMES)}
    for name in found:
        with suppress(OSError):
            abandoned = time.time() - found[name].stat().st_mtime > IDLE_CLONE_SECONDS
            if name.startswith(_project(root)) or abandoned:
                clones.mkdir(exist_ok=True)
                doomed = [slots / name] if name in kept else [slots / name, clones / name]
                freed += _free(clones / f"{name}.use", *doomed)
    return freed


def _project(root: Path) -> str:
    return digest(bytes(root.resolve()))[:NAME_LENGTH]


def _clone_name(root: Path, source: str) -> str:
    return f"{_project(root)}-{digest(os.fsencode(source))[:NAME_LENGTH]}"


def _sweep(work: Path) -> int:
    return sum(_free(home / "lock", home) for home in list(work.glob("*")))


def _free(lock_file: Path, *folders: Path) -> int:
    with suppress(OSError):
        if lock := try_lock(lock_file, fcntl.LOCK_EX):
            with lock:
                size = sum(map(files.disk_size, folders))
                for folder in folders:
                    size -= sum(map(files.disk_size, folder.glob("pins/*/objects")))  # hard links
                    for part in (folder / "pins", folder / "refs"):
                        if part.exists():  # Half of one must never pass for the whole.
                            part.rename(folder / os.urandom(8).hex())
                    files.remove(folder)
                return size
    return 0
