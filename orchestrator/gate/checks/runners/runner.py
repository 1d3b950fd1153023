"""The interface of a test runner: which files are its own, and how it is asked for results."""

import posixpath
import re
from collections.abc import Collection, Iterable
from fnmatch import translate
from functools import lru_cache
from pathlib import Path

from orchestrator.gate.checks.runners.report import Report

HOOKS = Path(__file__).resolve().parent / "hooks"


class Runner:
    """A test framework. Most get a hook, which writes records to the pipe that `pipes.py` describes."""

    name: str
    tests: tuple[str, ...] = ()
    """Globs for its tests, their data and snapshots: a file's name, or a `folder/` at any depth."""
    settings: tuple[str, ...] = ()
    """Globs for the files that steer it, manifests included."""
    shell: tuple[str, ...] = ()
    """Shell commands that put its hook in place, before the check's own."""

    def report_folders(self, names: Collection[str]) -> Iterable[str]:
        """Where it leaves JUnit XML unasked, in a workspace with these files. They are emptied first."""
        return ()

    def read_output(self, output: str, report: Report) -> None:
        """Add to `report` what only the check's output tells."""

    def with_tests_of(self, path: str, code: bytes, tests: bytes) -> bytes | None:
        """For a file that holds both: the code of one version, with the tests of another."""
        return None


def matches(path: str, globs: tuple[str, ...]) -> bool:
    """A folder's glob that starts with `/` holds only at the top."""
    names, folders = _patterns(globs)
    return bool(names.match(posixpath.basename(path)) or folders.match(f"/{path}"))


@lru_cache
def _patterns(globs: tuple[str, ...]) -> tuple[re.Pattern[str], ...]:
    """One pattern for all the names and one for the folders, since a repository's every file is tried."""
    names = [glob for glob in globs if glob[-1] != "/"]
    folders = [f"{glob}*" if glob[0] == "/" else f"*/{glob}*" for glob in globs if glob[-1] == "/"]
    return tuple(re.compile("|".join(map(translate, each)) or "(?!)") for each in (names, folders))


def shim(program: str) -> str:
    """A shell command that puts `hooks/PROGRAM/PROGRAM` in front of the real program, if there is one."""
    return f'command -v {program} >/dev/null && PATH="$ORCHESTRATOR_HOOKS/{program}:$PATH"'
