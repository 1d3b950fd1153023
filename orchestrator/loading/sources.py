"""Reads the files that tasks name, within the limits on input."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from orchestrator.model.errors import InputError, OrchestratorError
from orchestrator.model.text import encoding

MEGABYTE = 1_000_000

MAX_BYTES = 64 * MEGABYTE
"""The largest file that is read whole, folder that is given as files, or line of a streamed file."""

MAX_DEPTH = 64
"""The deepest nesting of lists and mappings."""

MAX_ALIASED = 1_000_000
"""The values that a YAML file may repeat through aliases."""

CHARACTERS_PER_VALUE = 100
"""Towards `MAX_ALIASED`, a long text counts as many values."""

MAX_FILES = 10_000
"""The most files that one folder or glob may match."""


TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels. Flatten it"
TOO_LARGE = f"larger than the limit of {MAX_BYTES // MEGABYTE} MB"

BOM = "\ufeff"
_UNDECODED = re.compile("[\udc80-\udcff]")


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
        why = "so the file is binary or in an encoding such as Windows-1252"
        fix = 'Save it as UTF-8 (in Excel, "CSV UTF-8")'
        raise InputError([f"{where}: the byte 0x{byte:02x} is not UTF-8, {why}. {fix}"])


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
