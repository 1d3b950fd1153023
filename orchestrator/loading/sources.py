"""Reading the files and folders that tasks name, within the limits on input."""

import io
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from orchestrator.loading.documents import read_document
from orchestrator.loading.fields import confined
from orchestrator.loading.parts import Content
from orchestrator.loading.problems import Place, Problems, quote
from orchestrator.model.errors import InputError, OrchestratorError
from orchestrator.model.text import decode, encoding

MEGABYTE = 1_000_000

MAX_BYTES = 64 * MEGABYTE
"""Of a file that is read whole, of a folder given as files, and of one line of a file that streams."""

MAX_DEPTH = 64
"""Of lists and mappings inside one another."""

MAX_ALIASED = 1_000_000
"""The values that a YAML file may repeat through aliases."""

CHARACTERS_PER_VALUE = 100
"""Towards `MAX_ALIASED`, a long text counts as many values."""

MAX_FILES = 10_000
"""That one folder or glob may stand for."""


TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels. Flatten it"
TOO_LARGE = f"larger than the limit of {MAX_BYTES // MEGABYTE} MB"

BOM = "\ufeff"
_UNDECODED = re.compile("[\udc80-\udcff]")

CACHED_FILES = 32
_LITTER = frozenset({".git", "__pycache__", ".pytest_cache", ".DS_Store"})


def shown(path: Path) -> str:
    """A path for a message: from the current folder, where it lies under it."""
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


@contextmanager
def _opened(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except FileNotFoundError:
        raise OrchestratorError(f"{shown(path)} does not exist. Check the path") from None
    except IsADirectoryError:
        raise OrchestratorError(f"{shown(path)} is a folder. Name a file") from None
    except OSError as error:
        raise OrchestratorError(f"{shown(path)} cannot be read: {error.strerror}") from None


def _check_decoded(line: str, where: str) -> None:
    # A legacy code page is not guessed: the same bytes are different letters in each.
    if bad := _UNDECODED.search(line):
        byte = bad[0].encode(errors="surrogateescape")[0]
        raise InputError(
            [
                f"{where}: the byte 0x{byte:02x} is not UTF-8, so the file is binary or in an encoding such "
                'as Windows-1252. Save it as UTF-8 (in Excel, "CSV UTF-8")'
            ]
        )


def read_lines(path: Path) -> Iterator[str]:
    """The lines of a text file of any length, each ending as a line feed."""
    name = shown(path)
    with _opened(path) as file:
        codec = encoding(file.peek(4))
        with io.TextIOWrapper(file, codec, "surrogateescape" if "utf-8" in codec else "strict") as text:
            try:
                for number, line in enumerate(iter(lambda: text.readline(MAX_BYTES + 1), ""), 1):
                    if len(line) > MAX_BYTES:
                        raise InputError([f"{name}:{number}: this line is {TOO_LARGE}"])
                    if not line.isascii():
                        _check_decoded(line, f"{name}:{number}")
                    yield line.lstrip(BOM) if number == 1 else line
            except UnicodeError:
                raise InputError([f"{name}: this is not valid {codec}. Save it as UTF-8"]) from None


def read_text(path: Path) -> str:
    """A whole text file, without its byte-order mark and with line feeds for line ends."""
    text = io.StringIO()
    for line in read_lines(path):
        text.write(line)
        if text.tell() > MAX_BYTES:
            raise OrchestratorError(f"{shown(path)} is {TOO_LARGE}. Split it, or use JSON Lines for tasks")
    return text.getvalue()


def read_bytes(path: Path) -> bytes:
    """A whole file, exactly as it is."""
    with _opened(path) as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise OrchestratorError(f"{shown(path)} is {TOO_LARGE}")
    return data


class Reader:
    """Turns the paths and functions that users name into what a record can hold."""

    def __init__(self, root: Path, functions: dict[str, Callable[..., Any]] | None = None) -> None:
        self.root = root.resolve()
        self.here = Path.cwd()
        self.functions = {} if functions is None else functions
        self.faults = Problems()
        self.warnings: dict[str, None] = {}
        self.stored = cache(self._stored)
        self._bytes = lru_cache(CACHED_FILES)(read_bytes)
        self._text = lru_cache(CACHED_FILES)(read_text)

    def _stored(self, path: Path) -> str:
        """A path as records hold it: relative to the root, where it lies under it."""
        real = path.resolve()
        return (real.relative_to(self.root) if real.is_relative_to(self.root) else real).as_posix()

    def name_function(self, function: Callable[..., Any]) -> str:
        """A name for `function` that is the same in the next process."""
        owner = function if hasattr(function, "__qualname__") else type(function)
        name = first = f"python:{owner.__module__}:{owner.__qualname__}"
        number = 1
        while self.functions.setdefault(name, function) != function:
            number += 1
            name = f"{first}#{number}"
        return name

    def files(self, given: Mapping[str, Content], place: Place) -> dict[str, bytes]:
        """The content of each file, byte for byte. A folder stands for the files in it."""
        files = {}
        for index, (name, content) in enumerate(given.items()):
            if content.path is None:
                files[name] = content.text or b""
                continue
            with self.faults.catching(place.at(name, index)):
                for found, path in _expand(name, content.path, place.folder).items():
                    files[_inside(found)] = self._bytes(path)
        for name in files:
            if "/" in name and (clash := next((p for p in map(str, Path(name).parents) if p in files), None)):
                self.faults.add(place, f"{quote(clash)} is both a file and the folder of {quote(name)}")
        return files

    def texts(self, given: Mapping[str, Content], place: Place) -> dict[str, str]:
        """As `files`, for texts that a model will read."""
        texts = {}
        for index, (name, content) in enumerate(given.items()):
            with self.faults.catching(place.at(name, index)):
                if content.path is None:
                    texts[name] = decode(content.text or b"", "replace")
                else:
                    paths = _expand(name, content.path, place.folder)
                    texts |= {found: self._text(path) for found, path in paths.items()}
        return texts


def locate(text: str, folder: Path) -> Path:
    """The path that a user means by `text` in a file in `folder`."""
    return folder / os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111 - Path's raises on `~nobody`


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - Path's raises on a name that is too long


@cache
def bundled(path: Path) -> Place:
    """A file of `configs/` or `workflows/`, read once for the process."""
    faults = Problems()
    place = read_document(path, faults)
    faults.raise_any()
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
    if os.path.isdir(path):  # noqa: PTH112 - as in `is_file`
        base, pattern, prefix = path, "**/*", f"{name.rstrip('/')}/"
    elif "*" in written and not is_file(path):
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
            if file.is_file() and _LITTER.isdisjoint(file.relative_to(base).parts):
                found.append(file)
                size += file.stat().st_size
            if size > MAX_BYTES or len(found) > MAX_FILES:
                raise OrchestratorError(f"{shown(base)} is {TOO_LARGE} or {MAX_FILES:,} files. Use `repo`")
    except (ValueError, OSError) as error:
        raise OrchestratorError(f"{quote(pattern)} cannot be searched for: {error}") from None
    return found
