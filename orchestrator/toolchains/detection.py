"""Reads from a repository's files how it installs its dependencies and runs its tests."""

import json
import shlex
import tomllib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from fnmatch import filter as matching
from pathlib import Path
from typing import Any

from orchestrator.model.errors import OrchestratorError
from orchestrator.model.text import decode

USUAL_GROUPS = ("test", "tests", "testing", "dev")
GO_SETUP = ("go mod download", "go list -e -export -test ./... > /dev/null")
"""The second command compiles the packages and their tests, so that checks find them in the cache."""


@dataclass(frozen=True)
class Toolchain:
    """One language's commands. `installed` is the folder that the user could lend in place of `setup`."""

    name: str
    setup: tuple[str, ...]
    test: str
    installed: str | None = None
    network: bool = False


def detect(top: Path, names: Collection[str]) -> Iterator[Toolchain]:
    """The tool chains at the top of a repository that tracks `names`."""
    tests = [name for name in names if matching([Path(name).name], "test*.py") or name.endswith("_test.py")]
    others = list(_others(top, names))
    declared = {"pyproject.toml", "setup.py", "requirements.txt"}.intersection(names)
    if tests and (declared or not others):
        yield _python(top, names, tests)
    yield from others


def _others(top: Path, names: Collection[str]) -> Iterator[Toolchain]:
    package = _parsed(top / "package.json")
    if "no test specified" not in package.get("scripts", {}).get("test", "no test specified"):
        yield _node(names, package.get("packageManager", ""))
    if "go.mod" in names:
        yield Toolchain("Go", GO_SETUP, "go test ./...")
    if "Cargo.toml" in names:
        yield Toolchain("Cargo", ("cargo fetch",), "cargo test --workspace")
    # These two learn much of what they must download only while the tests run.
    if "pom.xml" in names:
        yield Toolchain("Maven", (), f"{'./mvnw' if 'mvnw' in names else 'mvn'} -B test", network=True)
    elif any(f"{kind}.gradle{end}" in names for kind in ("build", "settings") for end in ("", ".kts")):
        yield Toolchain("Gradle", (), f"{'./gradlew' if 'gradlew' in names else 'gradle'} test", network=True)


def _node(names: Collection[str], manager: str) -> Toolchain:
    if "pnpm-lock.yaml" in names or manager.startswith("pnpm"):
        name, locked = "pnpm", "pnpm-lock.yaml" in names and "install --frozen-lockfile"
    elif "yarn.lock" in names or manager.startswith("yarn"):
        option = "--immutable" if ".yarnrc.yml" in names else "--frozen-lockfile"
        name, locked = "yarn", "yarn.lock" in names and f"install {option}"
    else:
        name, locked = "npm", ("package-lock.json" in names or "npm-shrinkwrap.json" in names) and "ci"
    return Toolchain(name, (f"{name} {locked or 'install'}",), f"{name} test", "node_modules")


def _python(top: Path, names: Collection[str], tests: list[str]) -> Toolchain:
    settings = _parsed(top / "pyproject.toml")
    tool = settings.get("tool", {})
    extras = _for_tests(settings.get("project", {}).get("optional-dependencies", {}))
    groups = _for_tests(settings.get("dependency-groups", {}) | tool.get("poetry", {}).get("group", {}))
    locked = _text(top / "uv.lock") + _text(top / "poetry.lock")
    test = _python_test(top, names, tests, "pytest" in f"{settings}{locked}")
    runner = ["pytest"] * ("pytest" in test and '"pytest"' not in locked)
    if "uv.lock" in names:
        words = ["uv sync --frozen", *["--all-packages"] * ("workspace" in tool.get("uv", {}))]
        words += [*(f"--extra {each}" for each in extras), *(f"--group {each}" for each in groups)]
        return Toolchain(
            "uv", (" ".join(words), *(f"uv pip install {each}" for each in runner)), test, ".venv"
        )
    if "poetry.lock" in names or "poetry" in tool:
        words = ["poetry install", *(f"--extras {each}" for each in extras), *(f"--with {g}" for g in groups)]
        more = (f"python -m pip install {each}" for each in runner)
        return Toolchain("Poetry", (" ".join(words), *more), test, ".venv")
    wanted = [*runner, *(each for group in groups for each in settings["dependency-groups"][group])]
    if "project" in settings or "build-system" in settings or "setup.py" in names:
        wanted += ["-e", f".[{','.join(extras or _in_setup_files(top))}]".removesuffix("[]")]
    ends = ("", "*dev*", "*test*", "/base")
    globs = (*(f"requirements{end}.txt" for end in ends), "dev?requirements.txt", "test*requirements.txt")
    for glob in globs:
        wanted += [word for name in sorted(matching(names, glob)) for word in ("-r", name)]
    words = [each for each in wanted if isinstance(each, str)]  # not a group's `include-group`
    install = [f"python -m pip install {shlex.join(words)}"] if words else []
    return Toolchain("pip", ("python3 -m venv .venv", *install), test, ".venv")


def _python_test(top: Path, names: Collection[str], tests: list[str], has_pytest: bool) -> str:
    if not (has_pytest or "pytest.ini" in names or matching(names, "*conftest.py")):
        if "manage.py" in names:
            return "python manage.py test"
        folder, *more = {str(Path(name).parent) for name in tests}
        if not more and all("unittest" in _text(top / name) for name in tests):
            is_package = f"{folder}/__init__.py" in names and "/" not in folder
            where = "" if folder == "." or is_package else f" discover -s {shlex.quote(folder)}"
            return f"python -m unittest{where}"
    return "python -m pytest -q"


def _for_tests(groups: dict[str, Any]) -> list[str]:
    """The groups of dependencies that have a usual name for tests' own, or else one that holds pytest."""
    named = [name for name in groups if name in USUAL_GROUPS]
    if any("pytest" in str(groups[name]) for name in named):
        return named
    return named + [shlex.quote(name) for name in groups if "pytest" in str(groups[name])][:1]


def _in_setup_files(top: Path) -> list[str]:
    """The extras that tests may need. pip only warns of one that does not exist."""
    text = _text(top / "setup.py") + _text(top / "setup.cfg")
    return [name for name in USUAL_GROUPS if "extras_require" in text and name in text]


def _text(path: Path) -> str:
    return decode(path.read_bytes(), "replace") if path.is_file() else ""


def _parsed(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(_text(path) or "{}") if path.suffix == ".json" else tomllib.loads(_text(path)))
    except (ValueError, TypeError) as error:
        raise OrchestratorError(f"cannot read {path}: {error}. Mend it, and try again.") from None
