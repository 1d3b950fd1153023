"""Finds and reads the files that a task or a workflow names."""

import glob
import os
from collections.abc import Callable, Mapping
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from orchestrator.loading.documents import read_document
from orchestrator.loading.fields import confined
from orchestrator.loading.parts import Content
from orchestrator.loading.problems import Place, Problems, quote
from orchestrator.loading.sources import MAX_BYTES, MAX_FILES, TOO_LARGE, read_bytes, read_text, shown
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.text import decode
from orchestrator.system.files import stored

CACHED_FILES = 32
_IGNORED = frozenset({".git", "__pycache__", ".pytest_cache", ".DS_Store"})


class Reader:
    """Turns the paths and functions that users name into what a record can hold."""

    def __init__(
        self,
        root: Path,
        functions: dict[str, Callable[..., Any]] | None = None,
        here: Path | None = None,
        home: Path | None = None,
    ) -> None:
        """`here` stands in for the current folder, and `home` for `root` as the project file's folder."""
        self.root = root.resolve()
        self.here, self.home = here or Path.cwd(), home or self.root
        self.functions = {} if functions is None else functions
        self.problems = Problems()
        self.workflow_files: list[Path] = []
        """Those of the user that have been read."""
        self.stored = cache(partial(stored, root=self.root))
        self._bytes = lru_cache(CACHED_FILES)(read_bytes)
        self._text = lru_cache(CACHED_FILES)(read_text)

    def name_function(self, function: Callable[..., Any]) -> str:
        """A name for `function` that is the same in the next process."""
        owner = function if hasattr(function, "__qualname__") else type(function)
        name = first = f"python:{owner.__module__}:{owner.__qualname__}"
        number = 1
        while self.functions.setdefault(name, function) != function:
            number += 1
            name = f"{first}#{number}"
        return name

    def sources(self, given: Mapping[str, Content], place: Place) -> tuple[str, ...]:
        """The file that `place` lies in, and the files and folders that `given` names, as they are stored."""
        named = [locate(each.path, place.folder) for each in given.values() if each.path is not None]
        matched = (Path(hit) for path in named for hit in glob.iglob(str(path), recursive=True))  # noqa: PTH207
        found = (locate(place.source, Path.cwd()), *named, *matched)
        return tuple(dict.fromkeys(self.stored(path) for path in found if os.access(path, os.F_OK)))

    def files(self, given: Mapping[str, Content], place: Place) -> dict[str, bytes]:
        """The content of each file, byte for byte. A folder stands for the files in it."""
        files = {}
        for index, (name, content) in enumerate(given.items()):
            if content.path is None:
                files[name] = content.text or b""
                continue
            with self.problems.catching(place.at(name, index)):
                for found, path in _expand(name, content.path, place.folder).items():
                    files[_inside(found)] = self._bytes(path)
        for name in files:
            if "/" in name and (clash := next((p for p in map(str, Path(name).parents) if p in files), None)):
                self.problems.add(place, f"{quote(clash)} is both a file and the folder of {quote(name)}")
        return files

    def texts(self, given: Mapping[str, Content], place: Place) -> dict[str, str]:
        """The decoded text of each file, for a model to read. A folder stands for the files in it."""
        texts = {}
        for index, (name, content) in enumerate(given.items()):
            with self.problems.catching(place.at(name, index)):
                if content.path is None:
                    texts[name] = decode(content.text or b"", "replace")
                else:
                    paths = _expand(name, content.path, place.folder)
                    texts |= {found: self._text(path) for found, path in paths.items()}
        return texts


def locate(text: str, folder: Path) -> Path:
    """The path that a user means by `text` in a file in `folder`."""
    return folder / os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111 - Path's raises on `~nobody`


@cache
def bundled(path: Path) -> Place:
    """A file of `configs/` or `workflows/`, read once for the process."""
    problems = Problems()
    place = read_document(path, problems)
    problems.raise_any()
    return place


@cache
def built_ins(folder: Path) -> dict[str, Path]:
    """The bundled files in `folder`, by name."""
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def _inside(name: str) -> str:
    try:
        return confined(name)
    except ValueError as error:
        raise OrchestratorError(str(error)) from None


def _expand(name: str, written: str, folder: Path) -> dict[str, Path]:
    """The files that a path, a folder or a glob stands for, by the names that they get."""
    path = locate(written, folder)
    if os.path.isdir(path):
        base, pattern, prefix = path, "**/*", f"{name.rstrip('/')}/"
    elif "*" in written and not os.path.isfile(path):
        fixed = next(index for index, part in enumerate(path.parts) if "*" in part)
        base, pattern = Path(*path.parts[:fixed]), "/".join(path.parts[fixed:])
        head = name.partition("*")[0]
        prefix = head[: head.rfind("/") + 1] if "*" in name else f"{name.rstrip('/')}/"
    else:
        return {name: path}
    found = _matches(base, f"{pattern}/*" if pattern.endswith("**") else pattern)
    if not found:
        raise OrchestratorError(f"no file matches {quote(written)}. Check the path")
    return {prefix + file.relative_to(base).as_posix(): file for file in sorted(found)}


def _matches(base: Path, pattern: str) -> list[Path]:
    found, size = [], 0
    try:
        for file in base.glob(pattern):
            if file.is_file() and _IGNORED.isdisjoint(file.relative_to(base).parts):
                found.append(file)
                size += file.stat().st_size
            if size > MAX_BYTES or len(found) > MAX_FILES:
                raise OrchestratorError(f"{shown(base)} is {TOO_LARGE} or {MAX_FILES:,} files. Use `repo`")
    except (ValueError, OSError) as error:
        raise OrchestratorError(f"{quote(pattern)} cannot be searched for: {error}") from None
    return found
