"""The interface of a toolchain: all that the product knows about one ecosystem."""

import json
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.model.errors import OrchestratorError
from orchestrator.model.text import decode
from orchestrator.toolchains.report import Results

HOOKS = Path(__file__).resolve().parent / "hooks"

Globs = tuple[str, ...]
"""Names of files or folders at any depth. One that ends with `/` is a folder's; a first `/` is the top."""
Read = Callable[[str], bytes | None]
"""Gives the content of a workspace's file."""


@dataclass(frozen=True)
class Recipe:
    """How a project is installed and tested. The user could lend `installed` in place of `setup`."""

    name: str
    setup: tuple[str, ...]
    test: str
    installed: str | None = None
    network: bool = False


@dataclass(frozen=True)
class Caches:
    """A workspace's own caches in `folder`, and what decides which of them the tools are pointed at."""

    folder: Path
    workspace: Path
    variables: Mapping[str, str]
    online: Collection[str]
    """The words of the task's commands that have the network."""


class Toolchain:
    """One ecosystem: its files, its tools, and how its runners are asked for each test's result."""

    sources: Globs = ()
    tests: Globs = ()
    """Tests, with their data and snapshots."""
    fixtures: Globs = ()
    """Code that a runner loads before the tests."""
    settings: Globs = ()
    """What steers a runner."""
    lint_settings: Globs = ()
    """What steers a linter, a formatter, a type checker or a coverage floor."""
    manifests: Globs = ()
    """What says which dependencies to install, or how to build."""
    builds: Globs = ()
    """Those settings that also say how to build the code."""
    locks: Globs = ()
    caches: Globs = ()
    """What tools leave behind. A new file with such a name is never work."""
    litter: Globs = ()
    """The same, for what no runner would read."""
    quiet: Globs = ()
    """Ignored files that are not worth naming when they are left out of the work."""

    interpreters: Globs = ()
    """Programs that run the file which they are given."""
    readers: tuple[str, ...] = ()
    """Words of a command after which a file is only read, built or compared, and is not run."""
    selectors: tuple[str, ...] = ()
    """Options whose pattern chooses packages, and names no file."""
    linters: tuple[str, ...] = ()
    """Programs that only read the source."""
    installs: Globs = ()
    """Commands whose result follows from the manifests, and from the paths that they name."""
    downloaders: tuple[str, ...] = ()
    """Programs that install into their caches, and not into the workspace."""
    builders: tuple[str, ...] = ()
    """Runners that check a project with no tests all the same, by building it."""
    excusers: tuple[str, ...] = ()
    """Runners whose hook keeps known failures out of their exit status, so that later steps run."""
    omitters: tuple[str, ...] = ()
    """Runners whose hook can leave out units."""
    parsers: Mapping[str, str] = {}
    """By suffix, a command that fails if the file which follows it has a syntax error."""

    silencing: bytes = b""
    """The pattern of a comment that silences a tool on its own line or, standing alone, on the next."""
    silencing_all: bytes = b""
    """The pattern of one that silences a tool for the rest of the file."""
    skipping: bytes = b""
    """The pattern of code that can skip the test which calls it."""

    shims: Mapping[str, str] = {}
    """The programs that get a shim, each with the script in `hooks/` that the shim runs."""

    works_beside_junit = False
    """Whether its hooks leave alone the reporters that write a check's `junit`."""

    def detect(self, top: Path, names: Collection[str]) -> Recipe | None:
        """How to install and test the project in `top`, which tracks `names`."""
        return None

    def builds_on_install(self, manifest: str, content: bytes) -> bool:
        """Whether installing what this manifest lists runs or copies the project's own code."""
        return False

    def cache_variables(self, caches: Caches) -> dict[str, str]:
        """The variables that tools need in a workspace, such as those that point them at its own caches."""
        return {}

    def seed_caches(self, caches: Caches) -> None:
        """Copy in what the project needs of the user's caches, where no variable lets a tool read those."""

    def user_settings(self) -> dict[str, Path]:
        """The user's settings that a tool keeps beside its cache, by their name in the workspace's caches."""
        return {}

    def attach(self, variables: Mapping[str, str], workspace: Path) -> dict[str, str]:
        """Put the hooks in place for a check in `workspace`. Gives the variables to set for that."""
        return {}

    def report_folders(self, names: Collection[str]) -> Iterable[tuple[str, str]]:
        """Each runner that leaves JUnit XML unasked, with where. Those folders are emptied first."""
        return ()

    def read_output(self, output: str, results: Results) -> None:
        """Add what a runner reports only on its output."""

    def unit_of(self, path: str) -> str | None:
        """For a test file that can only be run together with others: a glob for them all."""
        return None

    def with_tests_of(self, path: str, code: bytes, tests: bytes) -> bytes | None:
        """For a file that holds both: the code of one version, with the tests of another."""
        return None

    def sections(self, path: str, content: bytes) -> tuple[object, object] | None:
        """For a file that many tools share: the part that steers runners, and the part for linters."""
        return None

    def dependency_trials(
        self, said: str, runners: Collection[str], names: Collection[str], read: Read
    ) -> dict[str, str]:
        """By dependency that a check may lack, a command that fails if it does.

        The check `said` this of what did not load, and its `runners` got to no test.
        """
        return {}

    def modules_missed(self, said: str) -> Globs:
        """Globs for the files that would hold the modules which, as a check `said`, did not import."""
        return ()

    def exits_on_import(self, path: str, content: bytes) -> bool:
        """Whether the file plainly ends, with success, any program that imports it."""
        return False


def text_of(path: Path) -> str:
    return decode(path.read_bytes(), "replace") if path.is_file() else ""


def parse_manifest(name: str, text: str) -> dict[str, Any]:
    """A JSON or TOML manifest. Raises ValueError."""
    try:
        return dict(json.loads(text or "{}") if name.endswith(".json") else tomllib.loads(text))
    except (TypeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def read_manifest(path: Path) -> dict[str, Any]:
    try:
        return parse_manifest(path.name, text_of(path))
    except ValueError as error:
        raise OrchestratorError(f"cannot read {path}: {error}. Mend it, and try again.") from None


def pick(table: object, keys: Iterable[str]) -> dict[str, Any]:
    """Those of `keys` that a manifest's table has."""
    return {key: table[key] for key in keys if key in table} if isinstance(table, dict) else {}
