"""Finds the ways, outside a runner's process, in which a changed test file could reach other files' tests.

A find decides no outcome: it has the whole suite run.
"""

import os
import posixpath
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from orchestrator.system.files import parents
from orchestrator.toolchains import roles
from orchestrator.toolchains.toolchain import Read

CACHE_TAG = "CACHEDIR.TAG"
"""A tool's word that a folder is its cache, as Cargo gives it for `target`."""


def file_marks(top: Path, own: Iterable[str]) -> set[tuple[str, int]]:
    """A mark for each file, which a write changes. What tools leave beside the `own` files is passed over."""
    marks = set()
    tracked = {str(top), *(f"{top}/{folder}" for name in own for folder in parents(name))}
    for folder, inner, names in os.walk(top):
        if CACHE_TAG in names and folder not in tracked:
            inner.clear()
            continue
        inner[:] = (name for name in inner if name != ".git" and not roles.is_cache(name))
        for name in names:
            if not (roles.is_cache(name) or roles.is_litter(name) or roles.is_lock_file(name)):
                with suppress(OSError):
                    marks.add((f"{folder}/{name}", os.lstat(f"{folder}/{name}").st_ctime_ns))
    return marks


def is_named_elsewhere(tests: Collection[str], names: Iterable[str], read: Read) -> bool:
    """Whether another source file holds the name of one of these test files, as it would to import it.

    A function of that name is no import, and nor is a test's id.
    """
    stems = {
        test: re.escape(posixpath.splitext(posixpath.basename(test))[0]).encode()
        for test in tests
        if roles.unit_of(test) == test
    }
    if not stems:
        return False
    for name in filter(roles.is_source, names):
        content = read(name) or b""
        if any(
            test != name and re.search(stem + rb"\b(?!\(|\.py::)", content) for test, stem in stems.items()
        ):
            return True
    return False
