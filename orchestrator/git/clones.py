"""The per-user folder that holds workspaces and private clones, away from any checkout or store.

`work/OWNER/` belongs to one living process, and `clones/NAME/` with its slots is shared between processes.
Each is in use exactly while its lock is held, and the kernel lets a lock go however its holder dies.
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
    """Made if need be. Where the home folder is read-only, it lies in the temporary one."""
    chosen = os.environ.get("XDG_CACHE_HOME", "")
    usual = (Path(chosen) if Path(chosen).is_absolute() else files.home() / ".cache") / "orchestrator"
    return _private_folder(usual, Path(tempfile.gettempdir(), f"orchestrator-{os.getuid()}"))


def slots_folder() -> Path:
    """By default not in `~/.cache`: tools such as Express refuse files with a dot folder in their path."""
    home, cache = files.home(), cache_folder()
    if cache == (home / ".cache/orchestrator").resolve() and os.access(home, os.W_OK | os.X_OK):
        return (home / "orchestrator-workspaces").resolve()
    return cache / "slots"


def _private_folder(*choices: Path) -> Path:
    """The first of `choices` that is or can be made the user's own."""
    for folder in choices:
        with suppress(OSError):
            folder.mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
            if folder.lstat().st_uid == os.getuid():
                folder.chmod(stat.S_IRWXU)
                return folder.resolve()
    raise SetupError(f"cannot keep workspaces in {choices[0]}. Set XDG_CACHE_HOME to a folder of your own.")


@dataclass(frozen=True)
class Clone:
    """A bare repository that holds a pinned commit, and the tags in its history as `packed-refs` lines."""

    folder: Path
    tags: bytes
    lfs: Path | None = None
    """The user's store of Git LFS content, if they have one."""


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
        """The private clone of `repo.source`, with its commit fetched."""
        async with self.turns[repo.source]:
            if (repo.source, repo.commit) not in self._clones:
                folder = await self._use(repo.source)
                with await wait_for_lock(folder.with_suffix(".fetch"), fcntl.LOCK_EX):
                    self._clones[repo.source, repo.commit] = await self._fetch(folder, repo)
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

    async def _fetch(self, folder: Path, repo: RepoSpec) -> Clone:
        clone, pin = git.Repository(folder), f"refs/pins/{repo.commit}"
        checkout = None if is_url(repo.source, self._root) else self._root / repo.source
        if not (folder / pin).exists():
            if not (folder / "refs/pins").exists():
                git.create(folder, repo.commit)
            for stale in (*folder.glob("*.lock"), *folder.glob("refs/**/*.lock")):
                stale.unlink()  # left by a fetch that was killed
            try:
                await fetch_commit(clone, checkout or expand(repo.source), f"+{repo.commit}:{pin}")
            except git.GitError as error:
                reason = f"cannot fetch the commit {repo.commit} from {repo.source}: {error.said}"
                raise SetupError(f"{reason}\n{await _cure(checkout, repo.commit)}") from None
        row = "--format=%(objectname) %(refname)"
        tags = await clone.git("for-each-ref", row, f"--merged={repo.commit}", "refs/tags")
        with suppress(git.GitError):
            if checkout and (lfs := await git.common_folder(checkout) / "lfs/objects").is_dir():
                return Clone(folder, tags, lfs)
        return Clone(folder, tags)


async def fetch_commit(into: git.Repository, source: str | Path, refspec: str) -> None:
    """Fetch a commit with its history, or alone from a partial clone that lacks the history."""
    options = []
    if isinstance(source, Path):
        # This fails unless the user trusts the checkout. A fetch would ask again, about its `.git`.
        await git.common_folder(source)
        options = ["--upload-pack=git -c 'safe.directory=*' upload-pack"]
    try:
        await into.fetch(str(source), refspec, *options)
    except git.GitError:
        await into.fetch(str(source), refspec, *options, "--depth=1")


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
                    files.remove(folder / "refs")  # first, so that half a clone never passes for a whole one
                    files.remove(folder)
                return size
    return 0
