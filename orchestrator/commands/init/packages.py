"""Finds the packages of a repository, and words their commands so that they run from its top."""

import os
import posixpath
import shlex
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.commands.init.linters import Linter, find_linters
from orchestrator.model.errors import OrchestratorError
from orchestrator.system.files import is_under, parents
from orchestrator.toolchains import detect
from orchestrator.toolchains.toolchain import Recipe, read_manifest

PYTHON_MARKS = ("pyproject.toml", "setup.py", "requirements.txt")
MARKS = (
    *(*PYTHON_MARKS, "package.json", "go.mod", "Cargo.toml", "Gemfile", "CMakeLists.txt"),
    *("pom.xml", "build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"),
)
"""A folder with one of these may be a package."""
NO_PACKAGES = {
    *("test", "tests", "testdata", "fixtures", "__fixtures__", "example", "examples", "samples", "templates"),
    *("doc", "docs", "vendor", "third_party", "node_modules", "bench", "benchmarks", "fuzz"),
}
NODE_LOCKS = {"package-lock.json", "pnpm-lock.yaml", "yarn.lock", ".yarnrc.yml", "bun.lock", "bun.lockb"}
BUILD_WHAT_IS_BELOW = ("Cargo", "Maven", "Gradle", "CMake")
TEST_SCRIPTS = ("scripts/test.sh", "scripts/test", "script/test", "bin/test", "test.sh", "run_tests.sh")
VENV = ".venv"


@dataclass(frozen=True)
class Package:
    """What one toolchain makes of one folder. The top is the empty folder."""

    folder: str
    recipe: Recipe
    home: str
    """Where it is installed: its own folder, or that of the workspace of which it is a member."""
    linters: tuple[Linter, ...] = ()
    migrate: str | None = None
    """Gives an empty database the tables that the tests expect."""
    script: str | None = None
    """Runs the project's own test script, which may prepare what the recipe's command lacks."""

    def __str__(self) -> str:
        return f"{self.recipe.name} in {self.folder}" if self.folder else self.recipe.name

    @property
    def installed(self) -> str | None:
        return self.recipe.installed and posixpath.join(self.home, self.recipe.installed)

    @property
    def setup(self) -> tuple[str, ...]:
        return tuple(map(self.installing, self.recipe.setup))

    def installing(self, command: str) -> str:
        if not self.home:
            return command
        own = f"{VENV}/bin/" if command.startswith("python ") else ""
        return f"cd {_operand(self.home)} && {own}{command}"

    def running(self, command: str) -> str:
        """Only a virtual environment at the top is on the PATH unasked."""
        steps = [f"cd {_operand(self.folder)}"] if self.folder else []
        if self.home and self.recipe.installed == VENV:
            venv = posixpath.relpath(f"{self.home}/{VENV}", self.folder)
            steps.append(f'export PATH="$PWD/{venv}/bin:$PATH"')
        return " && ".join([*steps, command])


def find_packages(
    top: Path, names: Collection[str], here: str, say: Callable[[str], object]
) -> list[Package]:
    """The packages that have tests, outer ones first. One that holds the folder `here` is never passed by."""
    marked = {posixpath.dirname(name) for name in names if _is_mark(name, names)}
    folders = sorted({"", *(each for each in marked if is_under(here, [each]) or _may_be_a_package(each))})
    python = [each for each in folders if any(posixpath.join(each, mark) in names for mark in PYTHON_MARKS)]
    found: list[Package] = []
    for folder in folders:
        # Python's tests are found by their names alone, so those of an inner package are taken away.
        inner = {each for each in (python if folder in python else folders) if folder in _outer(each)}
        start = f"{folder}/" if folder else ""
        own = {
            name.removeprefix(start)
            for name in names
            if name.startswith(start) and not (name.endswith(".py") and is_under(name, inner))
        }
        try:
            for package in _packages_in(top, names, folder, own):
                if not any(_covers(outer, package) for outer in found):
                    linters = tuple(find_linters(top, names, folder, package.recipe))
                    migrate, script = _migration(package.recipe, own), _test_script(top / folder, own)
                    found.append(replace(package, linters=linters, migrate=migrate, script=script))
        except OrchestratorError as error:
            say(f"Left out: {error}")
    return found


def _is_mark(name: str, names: Collection[str]) -> bool:
    """Beside an `__init__.py`, a `setup.py` is a module like any other."""
    folder, file = posixpath.split(name)
    return file in MARKS and not (file == "setup.py" and f"{folder}/__init__.py" in names)


def _packages_in(top: Path, names: Collection[str], folder: str, own: set[str]) -> Iterator[Package]:
    """A folder with no lock file of its own, in a workspace, is a member, and has the workspace's."""
    homes, locks = {}, set[str]()
    for outer in reversed(_outer(folder)):
        there = {name for name in (*NODE_LOCKS, "uv.lock") if posixpath.join(outer, name) in names}
        if "package.json" in own and own.isdisjoint(NODE_LOCKS) and _is_node_workspace(top / outer):
            homes["node_modules"] = outer
            locks |= there & NODE_LOCKS
        if "pyproject.toml" in own and "uv.lock" in there - own and _is_uv_workspace(top / outer):
            homes[VENV] = outer
            locks.add("uv.lock")
    for recipe in detect(top / folder, own | locks):
        if recipe.installed == VENV and VENV in homes:
            yield Package(folder, replace(recipe, setup=_uv_member_setup(top / homes[VENV])), homes[VENV])
        else:
            yield Package(folder, recipe, homes.get(recipe.installed or "", folder))


def _uv_member_setup(home: Path) -> tuple[str, ...]:
    locked = {each.get("name") for each in read_manifest(home / "uv.lock").get("package", ())}
    sync = "uv sync --frozen --all-packages --all-extras"
    return (sync,) if "pytest" in locked else (sync, "uv pip install pytest")


def _covers(outer: Package, inner: Package) -> bool:
    """Whether the tests of `outer` include those of `inner`."""
    if outer.recipe.name != inner.recipe.name or outer.folder not in _outer(inner.folder):
        return False
    is_member = inner.recipe.installed == "node_modules" and inner.home == outer.folder
    return is_member or outer.recipe.name in BUILD_WHAT_IS_BELOW


def _migration(recipe: Recipe, own: Collection[str]) -> str | None:
    if recipe.installed == VENV and "alembic.ini" in own:
        return "alembic upgrade head"
    return None


def _test_script(path: Path, own: Collection[str]) -> str | None:
    name = next((each for each in TEST_SCRIPTS if each in own), None)
    return name and (f"./{name}" if os.access(path / name, os.X_OK) else f"bash {name}")


def _is_node_workspace(path: Path) -> bool:
    return (path / "pnpm-workspace.yaml").is_file() or "workspaces" in read_manifest(path / "package.json")


def _is_uv_workspace(path: Path) -> bool:
    return "workspace" in read_manifest(path / "pyproject.toml").get("tool", {}).get("uv", {})


def _may_be_a_package(folder: str) -> bool:
    return not any(part in NO_PACKAGES or part.startswith(".") for part in folder.split("/"))


def _outer(folder: str) -> list[str]:
    """The folders around this one, the nearest first."""
    return [*sorted(parents(folder), reverse=True), ""] if folder else []


def _operand(folder: str) -> str:
    return shlex.quote(f"./{folder}" if folder.startswith("-") else folder)
