"""Reads, writes and lists files inside a folder, and refuses names and links that lead out of it."""

import errno
import os
import posixpath
import re
import shutil
import stat
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.model.errors import UnusableWork

WORK_BYTES = 50_000_000
"""The most that the changed files of one artifact may hold together."""
WORK_FILES = 10_000
"""The most files that one artifact may change."""
DEEPEST = 200
"""The most folders that a file of the work may lie under."""
LONGEST_PATH = 3000
"""In bytes. With the workspace's own path and one more name, it stays within what Linux can open."""
VENV_MARK = "pyvenv.cfg"
MACHINE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS, errno.EMFILE)
"""Errors that no worker is to blame for."""

FILE, PROGRAM, SYMLINK = "100644", "100755", "120000"

_GIT_FOLDER = re.compile(r"(^|[/\\])(\.git|git~1)[. ]*([/\\:]|$)", re.IGNORECASE)
"""Every spelling that some file system takes for `.git`."""


@dataclass(frozen=True, slots=True)
class FileEntry:
    """A file as git sees it. The data of a symbolic link is its target."""

    mode: str
    data: bytes

    @classmethod
    def of(cls, data: bytes) -> "FileEntry":
        """An entry for `data`, which is executable if it starts with `#!`."""
        return cls(PROGRAM if data.startswith(b"#!") else FILE, data)


Edits = dict[str, FileEntry | None]
"""Files by name. None stands for one that is deleted."""


def is_too_deep(name: str) -> bool:
    return name.count("/") > DEEPEST or len(name.encode(errors="replace")) > LONGEST_PATH


def is_safe(name: str) -> bool:
    """Whether `name` spells a path inside its folder, and outside any `.git`."""
    first = posixpath.normpath(name).partition("/")[0]
    is_plain = "\0" not in name and not is_too_deep(name)
    return first not in ("", ".", "..") and is_plain and not _GIT_FOLDER.search(name)


def git_root(path: Path) -> Path | None:
    """The top of the checkout that holds `path`."""
    path = path.resolve()
    return next((folder for folder in (path, *path.parents) if os.path.lexists(folder / ".git")), None)


def stored(path: Path, root: Path) -> str:
    """A path as records hold it: relative to `root`, where it lies under it."""
    path = path.resolve()
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def fewest(paths: Iterable[Path], most: int) -> set[Path]:
    """`paths`, or if there are too many, with the deepest folders that hold many of them in their place."""
    kept = set(paths)
    while len(kept) > most:
        held = Counter(parent for path in kept for parent in path.parents)
        many = min(len(kept) - most + 1, max(2, len(kept) // 10))
        folder = max((each for each in held if held[each] >= many), key=lambda each: len(each.parts))
        kept = {folder, *(path for path in kept if not path.is_relative_to(folder))}
    return kept


def parents(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name


def is_under(name: str, folders: Collection[str]) -> bool:
    """Whether `name` is one of `folders`, or lies in one."""
    return name in folders or any(parent in folders for parent in parents(name))


def resolve(root: Path, name: str, *, follow: bool) -> str | None:
    """The real name of `name` in `root`, or None if it leads out. `follow` resolves its last part too."""
    if not is_safe(name):
        return None
    folder, last = posixpath.split(posixpath.normpath(name))
    real = os.path.realpath(root / folder / last) if follow else Path(os.path.realpath(root / folder), last)
    inside = os.path.relpath(real, os.path.realpath(root))
    return inside if is_safe(inside) else None


def load(root: Path, name: str) -> FileEntry | None:
    """The file or link at exactly `name`. A folder, a pipe or a path through a link is none."""
    path = root / name
    if resolve(root, name, follow=False) != name or not is_file(path):
        return None
    status = path.lstat()
    if stat.S_ISLNK(status.st_mode):
        return FileEntry(SYMLINK, os.readlink(bytes(path)))  # noqa: PTH115 - pathlib would tidy the target
    return FileEntry(PROGRAM if status.st_mode & stat.S_IXUSR else FILE, path.read_bytes())


def gather(root: Path, names: Iterable[str]) -> Edits:
    """Load the files `names`. Raises UnusableWork if they are too many or too large."""
    sizes = {name: _size(root / name) for name in sorted(names)}
    if len(sizes) > WORK_FILES:
        raise UnusableWork(f"{len(sizes):,} files changed, and the limit is {WORK_FILES:,}")
    if (total := sum(sizes.values())) > WORK_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise UnusableWork(
            f"the changed files hold {total:,} bytes, and the limit is {WORK_BYTES:,}. "
            f"The largest is {largest!r}"
        )
    try:
        return {name: load(root, name) for name in sizes}
    except OSError as error:
        raise UnusableWork(f"{os.path.relpath(error.filename or root, root)!r}: {error.strerror}") from None


def vet(root: Path, edits: Edits) -> None:
    """Refuse a name that cannot be stored, and a link that would mean something else in another copy."""
    for name, entry in edits.items():
        if is_too_deep(name):
            limits = f"over {DEEPEST} deep, or a path of over {LONGEST_PATH:,} bytes"
            raise UnusableWork(f"{name.partition('/')[0]!r} holds folders that are {limits}")
        if not is_safe(name) or name != name.encode(errors="replace").decode():
            raise UnusableWork(f"the file name {name!r} is not UTF-8, or is reserved by git")
        if entry and entry.mode == SYMLINK:
            target = os.fsdecode(entry.data)
            spelt = posixpath.normpath(posixpath.join(posixpath.dirname(name), target))
            if not is_safe(spelt) or resolve(root, name, follow=True) is None:
                raise UnusableWork(f"the link {name!r} leads out of the workspace, to {target!r}")


def without_links(root: Path, edits: Edits) -> Edits:
    """`edits` with each link, which `vet` has passed, replaced by the file that it leads to."""
    links = (name for name, entry in edits.items() if entry and entry.mode == SYMLINK)
    targets = {name: resolve(root, name, follow=True) or name for name in links}
    contents = gather(root, targets.values())
    for name, target in targets.items():
        if (entry := contents[target]) is None or entry.mode == SYMLINK:
            raise UnusableWork(f"the link {name!r} does not lead to a file")
    return edits | {name: contents[target] for name, target in targets.items()}


def lay(root: Path, edits: Mapping[str, FileEntry | None]) -> None:
    """Write and delete the files of `edits` in `root`, replacing whatever is in their way."""
    for name in (name for name, entry in edits.items() if entry is None):
        if (real := resolve(root, name, follow=False)) and is_file(root / real):
            (root / real).unlink()
            with suppress(OSError):
                for parent in parents(real):
                    (root / parent).rmdir()
    for name, entry in edits.items():
        if entry:
            put(root, name, entry)


def put(root: Path, name: str, entry: FileEntry) -> None:
    """Write one file, whole or not at all. A link at `name` is replaced, never followed."""
    real = resolve(root, name, follow=False)
    if real is None:
        raise UnusableWork(f"{name!r} leads out of the workspace")
    path = root / real
    for parent in parents(real):
        if not (root / parent).is_dir():
            remove(root / parent)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".orchestrator-{os.urandom(6).hex()}")
    try:
        if entry.mode == SYMLINK:
            draft.symlink_to(os.fsdecode(entry.data))
        else:
            draft.write_bytes(entry.data)
            allowed = (path if path.is_file() else draft).stat().st_mode & 0o666
            draft.chmod(allowed | (allowed & 0o444) >> 2 if entry.mode == PROGRAM else allowed)
        if path.is_dir():
            remove(path)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def is_file(path: Path) -> bool:
    """Whether git would keep what is at `path`: a file or a link."""
    try:
        return stat.S_IFMT(path.lstat().st_mode) in (stat.S_IFREG, stat.S_IFLNK)
    except OSError:
        return False


def home() -> Path:
    """The user's home folder or, for an account that has none, a path under which nothing can lie."""
    with suppress(RuntimeError):
        return Path.home()
    return Path(os.devnull)


def is_venv(path: Path) -> bool:
    return os.path.lexists(path / VENV_MARK)


def active_environments() -> Iterator[Path]:
    """The virtual environments and `node_modules` whose programs commands would find."""
    for entry in {*os.get_exec_path(), str(Path(sys.executable).parent)}:
        folder = Path(os.path.realpath(Path(entry).parent))
        is_environment = is_venv(folder) or (folder.name == "node_modules" and folder.is_dir())
        if entry.startswith("/") and is_environment:
            yield folder


def remove(path: Path) -> None:
    """Delete a file or a tree, read-only folders included. Links are not followed."""
    with suppress(OSError):
        if not _is_folder(path):
            path.unlink()
            return
        with suppress(RecursionError):
            shutil.rmtree(path, ignore_errors=True)
        path.chmod(stat.S_IRWXU)
        waiting = [path]
        for folder in waiting:  # Each is moved to the top first, so that no path grows too long.
            for child in list(folder.iterdir()):
                if _is_folder(child):
                    child.chmod(stat.S_IRWXU)
                    waiting.append(child.rename(path / os.urandom(8).hex()))
                else:
                    child.unlink()
        for folder in reversed(waiting):
            folder.rmdir()


def _is_folder(path: Path) -> bool:
    return stat.S_ISDIR(path.lstat().st_mode)


def remove_attributes(folder: str | Path) -> None:
    """Remove the extended attributes and access lists that were put on a folder, where Python can."""
    if sys.platform == "linux":
        with suppress(OSError):
            for name in os.listxattr(folder, follow_symlinks=False):
                if name.startswith(("user.", "system.posix_acl")):
                    os.removexattr(folder, name, follow_symlinks=False)


def copy_tree(source: Path, target: Path) -> None:
    """Copy what is in `source`, links as links, leaving the permissions of `target` itself alone."""
    target.mkdir(parents=True, exist_ok=True)
    mode = target.stat().st_mode
    shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    target.chmod(mode)


def disk_size(root: Path) -> int:
    return sum(_size(Path(folder, name)) for folder, _, names in os.walk(root) for name in names)


def _size(path: Path) -> int:
    try:
        return path.lstat().st_size
    except OSError:
        return 0
