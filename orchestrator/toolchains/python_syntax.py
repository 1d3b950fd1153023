"""Parses Python within limits, and reads which Python a project asks for."""

import ast
import re
import threading
import warnings

MAX_PYTHON_BYTES = 4_000_000
"""The parser takes up to 450 bytes of memory for each."""

_SOURCE_NAME = "<work>"
_PARSING = threading.Lock()
"""Warning filters belong to the process: two threads that swap them at once leave the wrong ones behind."""

_LOWEST = re.compile(
    rb"""(?m)^\s*(?:(?:requires-python|python_requires|python)\s*=\s*["']?[>=~^ ]*)?3\.(\d+)"""
)


def parse_python(source: bytes) -> ast.Module:
    if len(source) > MAX_PYTHON_BYTES:
        raise ValueError(f"it is over the limit of {MAX_PYTHON_BYTES:,} bytes")
    try:
        with _PARSING, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=_SOURCE_NAME)
            return ast.parse(source, _SOURCE_NAME)
    except SyntaxError as error:
        raise ValueError(f"{error.msg} (line {error.lineno or 1})") from error
    except (RecursionError, MemoryError) as error:
        raise ValueError("it is nested too deeply") from error


def lowest_minor(manifests: list[bytes]) -> int:
    """The minor version of the oldest Python 3 that a project's manifests and `.python-version` allow."""
    return max((int(minor) for text in manifests for minor in _LOWEST.findall(text)), default=0)
