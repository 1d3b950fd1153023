"""Python. `hooks/site/` is put on its path, and attaches a hook to pytest or unittest."""

import ast
import configparser
import os
import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from fnmatch import filter as matching
from pathlib import Path
from typing import Any

from orchestrator.model.text import decode
from orchestrator.system import files
from orchestrator.toolchains.python_syntax import parse_python
from orchestrator.toolchains.toolchain import (
    HOOKS,
    Caches,
    Globs,
    Read,
    Recipe,
    Toolchain,
    parse_manifest,
    pick,
    read_manifest,
    text_of,
)

USUAL_GROUPS = ("test", "tests", "testing", "dev")
LINTERS = ("ruff", "mypy", "flake8", "pylint", "pyright", "basedpyright", "ty", "black", "isort", "bandit")
RUNNERS = ("pytest", "tox", "nox", "coverage")
LAUNCHERS = ("python", "python3", "pytest", "py.test", "coverage", "uv", "poetry", "pdm", "hatch", "pipenv")
OTHER_MANIFESTS = {
    *("package.json", "go.mod", "Cargo.toml", "Gemfile", "CMakeLists.txt"),
    *("pom.xml", "build.gradle", "build.gradle.kts"),
}

_NO_MODULE = re.compile(r"No module named '?([\w.]+)")
_NO_NAME = re.compile(r"cannot import name '(\w+)' from (?:partially initialized module )?'([\w.]+)'")
_REQUIREMENTS = re.compile(
    r"((dev|tests?)[-_./])?requirements([-_./](base|dev|development|tests?|testing))?\.txt"
)
_FOR_TESTS = re.compile("dev|test")
_EXIT = re.compile(r"(os\._exit|sys\.exit|exit|quit|raise SystemExit)(\((0|None)?\))?")


class Python(Toolchain):
    sources = ("*.py", "*.pyi")
    tests = ("test/", "tests/", "test_*.py", "*_test.py", "test.py", "tests.py", "__snapshots__/")
    fixtures = ("conftest.py", "sitecustomize.py", "usercustomize.py", "sitecustomize/", "usercustomize/")
    settings = (
        *("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "pyproject.toml", "setup.cfg"),
        *("tox.ini", "tox.toml", "noxfile.py", "*.dist-info/", "/pytest.py", "/unittest.py"),
    )
    lint_settings = (
        *("ruff.toml", ".ruff.toml", "mypy.ini", ".mypy.ini", ".flake8", "pylintrc", ".pylintrc", "ty.toml"),
        *("pyrightconfig.json", ".isort.cfg", ".bandit", ".coveragerc", ".coveragerc.toml"),
        # `python -m` would run these in place of the tool.
        *(f"/{tool}{end}" for tool in (*LINTERS, *RUNNERS) for end in (".py", "/__main__.py")),
    )
    manifests = (
        *("pyproject.toml", "setup.py", "setup.cfg", "uv.toml", "pylock*.toml", ".python-version", "Pipfile"),
        *("*requirements*.txt", "*requirements*.in", "requirements/", "constraints*.txt", "environment.y*ml"),
    )
    caches = (
        *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox"),
        *("*.pyc", ".coverage", "*.egg-info", ".venv"),
    )

    interpreters = ("python", "python[0-9]*", "pypy*", "pytest")
    readers = ("py_compile", "compileall", "json.tool", "doctest", "--doctest-modules")
    linters = LINTERS
    installs = (
        *("python* -m venv *", "virtualenv *", "source */activate *", ". */activate *"),
        *("pip* install *", "python* -m pip install *", "uv sync *", "uv venv *", "uv pip *"),
        *("poetry install *", "poetry sync *", "pdm install *", "pdm sync *"),
    )
    excusers = ("pytest",)
    omitters = ("pytest", "unittest")

    silencing = (
        rb"(?i:#\s*(noqa|nosec|(type|pyright|ty|pyrefly|ruff):\s*ignore|pragma:?\s*no\s*(cover|branch)"
        rb"|pylint:\s*disable-next|(fmt|isort):\s*skip\b))[^#\n]*|@(typing\.)?no_type_check\b"
    )
    silencing_all = (
        rb"(?i:#\s*((ruff|flake8):\s*(noqa|disable|file-ignore)|mypy:|pyright:(?!\s*ignore)|(fmt|isort):\s*(off|skip_file)"
        rb"|pylint:\s*(disable\s*=|skip-file)))[^#\n]*|^#\s*type:\s*ignore.*"
    )
    skipping = rb"\.skip|SkipTest|importorskip|Skipped|xfail"

    shims = dict.fromkeys(LAUNCHERS, "python.sh")
    """They serve a line that sets PYTHONPATH itself."""
    works_beside_junit = True

    def detect(self, top: Path, names: Collection[str]) -> Recipe | None:
        tests = [
            name for name in names if matching([Path(name).name], "test*.py") or name.endswith("_test.py")
        ]
        declared = {"pyproject.toml", "setup.py", "requirements.txt"}.intersection(names)
        return (
            _recipe(top, names, tests) if tests and (declared or OTHER_MANIFESTS.isdisjoint(names)) else None
        )

    def cache_variables(self, caches: Caches) -> dict[str, str]:
        own = {
            "UV_CACHE_DIR": str(caches.folder / "uv"),
            "PIP_CACHE_DIR": str(caches.folder / "pip"),
            "POETRY_CACHE_DIR": str(caches.folder / "poetry"),
            "UV_LINK_MODE": "copy",  # A hard link changes the file in the cache, which is then copied again.
            "POETRY_VIRTUALENVS_IN_PROJECT": "true",
        }
        if "uv" in caches.online:  # It may fetch a Python. Those that it fetched for the user still serve.
            theirs = sorted(map(str, _uv_pythons(caches.variables).glob("*/bin")), reverse=True)
            own["PATH"] = os.pathsep.join([caches.variables.get("PATH", os.defpath), *theirs])
            own["UV_PYTHON_INSTALL_DIR"] = str(caches.folder / "uv-python")
            own["UV_PYTHON_BIN_DIR"] = str(caches.folder / "uv-python-bin")
        return own

    def attach(self, variables: Mapping[str, str], workspace: Path) -> dict[str, str]:
        # This serves a line that sets PYTHONPATH and calls the workspace's own Python by its path.
        line = f"import sys; sys.path.insert(0, {str(HOOKS / 'site')!r})\n"
        for packages in workspace.glob("*venv/lib/*/site-packages"):
            name = f"{packages.relative_to(workspace)}/orchestrator.pth"
            if files.resolve(workspace, name, follow=False):
                files.put(workspace, name, files.FileEntry.of(line.encode()))
        return {
            "PYTHONPATH": os.pathsep.join(filter(None, (str(HOOKS / "site"), variables.get("PYTHONPATH"))))
        }

    def sections(self, path: str, content: bytes) -> tuple[object, object] | None:
        name, text = posixpath.basename(path), decode(content, "replace")
        if name == "pyproject.toml":
            manifest = parse_manifest(name, text)
            tools, plugins = manifest.get("tool"), pick(manifest.get("project"), ["entry-points"])
            runners = pick(tools, ("pytest", "tox", "poe", "taskipy")) | pick(
                plugins.get("entry-points"), ["pytest11"]
            )
            return runners, pick(tools, (*LINTERS, "coverage", "pydocstyle", "codespell"))
        if name in ("setup.cfg", "tox.ini"):
            return _ini_sections(text)
        return None

    def dependency_trials(
        self, said: str, runners: Collection[str], names: Collection[str], read: Read
    ) -> dict[str, str]:
        own = {part.removesuffix(".py") for name in names for part in name.split("/")}
        missed = {module.partition(".")[0] for module in _NO_MODULE.findall(said)} - own
        if not missed:
            return {}
        packages = [*LINTERS, *RUNNERS, *(each for name in names for each in _declared(name, read))]
        return {
            package: f"python -c 'import {module}'"
            for package in packages
            for module in missed & _spellings(package)
        }

    def modules_missed(self, said: str) -> Globs:
        modules = [
            *_NO_MODULE.findall(said),
            *(f"{package}.{name}" for name, package in _NO_NAME.findall(said)),
        ]
        # A module with no package above it can lie only where imports start.
        stems = [
            f"{top}{each.replace('.', '/')}"
            for each in modules
            for top in ([""] if "." in each else ["/", "/src/"])
        ]
        return tuple(stem + end for stem in stems for end in (".py", ".so", ".*.so"))

    def exits_on_import(self, path: str, content: bytes) -> bool:
        if (
            not path.endswith(".py")
            or path.endswith("__main__.py")
            or not _EXIT.search(decode(content, "replace"))
        ):
            return False
        try:
            lines = [line for line in parse_python(content).body if isinstance(line, ast.Expr | ast.Raise)]
            return any(_EXIT.fullmatch(ast.unparse(line)) for line in lines)
        except (ValueError, RecursionError):
            return False


def _uv_pythons(variables: Mapping[str, str]) -> Path:
    data = Path(variables.get("XDG_DATA_HOME") or files.home() / ".local/share")
    return Path(variables.get("UV_PYTHON_INSTALL_DIR") or data / "uv/python")


def _ini_sections(text: str) -> tuple[object, object]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(text)
    except configparser.Error as error:
        raise ValueError(str(error)) from None
    sections = {name: dict(parser[name]) for name in parser.sections()}
    for_runners = [
        name
        for name in sections
        if name.startswith(("tool:pytest", "pytest", "tox", "testenv", "options.entry"))
    ]
    for_linters = [
        name for name in sections if name not in for_runners and not name.startswith(("metadata", "options"))
    ]
    return pick(sections, for_runners), pick(sections, for_linters)


def _spellings(package: str) -> set[str]:
    """The names under which a package may be imported: `yaml` for PyYAML."""
    name = package.lower().replace("-", "_")
    return {package, name, name.partition(".")[0], re.sub(r"^py(thon_)?|_(py(thon)?|binary)$", "", name)}


def _declared(path: str, read: Read) -> list[str]:
    """The packages that the file at `path` depends on, if it is a manifest."""
    lines: list[str] = []
    if matching([path], "*requirements*.txt"):
        lines = decode(read(path) or b"", "replace").splitlines()
    elif posixpath.basename(path) == "pyproject.toml":
        with suppress(ValueError):
            lines = list(
                _requirements(parse_manifest(path, decode(read(path) or b"", "replace")), inside=False)
            )
    return [found[0] for line in lines if (found := re.match(r"\w[\w.-]*", line))]


def _requirements(value: Any, *, inside: bool) -> Iterator[str]:
    """The entries of each table of dependencies in `value`, in the forms of PEP 621 and of Poetry."""
    if isinstance(value, list) and inside:
        yield from (each for each in value if isinstance(each, str))
    elif isinstance(value, dict):
        for key, item in value.items():
            if inside and not isinstance(item, list):
                yield key
            yield from _requirements(item, inside=inside or "dependenc" in key.lower())


def _recipe(top: Path, names: Collection[str], tests: list[str]) -> Recipe:
    settings = read_manifest(top / "pyproject.toml")
    tool = settings.get("tool", {})
    extras = _for_tests(settings.get("project", {}).get("optional-dependencies", {}))
    groups = _for_tests(settings.get("dependency-groups", {}) | tool.get("poetry", {}).get("group", {}))
    locked = text_of(top / "uv.lock") + text_of(top / "poetry.lock")
    test = _test_command(top, names, tests, "pytest" in f"{settings}{locked}")
    runner = ["pytest"] if "pytest" in test and '"pytest"' not in locked else []
    if "uv.lock" in names:
        words = [
            "uv sync --frozen --all-packages" if "workspace" in tool.get("uv", {}) else "uv sync --frozen"
        ]
        words += [*_options("--extra", extras), *_options("--group", groups)]
        return Recipe("uv", (" ".join(words), *(f"uv pip install {each}" for each in runner)), test, ".venv")
    if "poetry.lock" in names or "poetry" in tool:
        words = ["poetry install", *_options("--extras", extras), *_options("--with", groups)]
        more = (f"python -m pip install {each}" for each in runner)
        return Recipe("Poetry", (" ".join(words), *more), test, ".venv")
    wanted = [*runner, *_in_groups(settings.get("dependency-groups", {}), groups)]
    if "project" in settings or "build-system" in settings or "setup.py" in names:
        wanted += ["-e", f".[{','.join(extras or _in_setup_files(top))}]".removesuffix("[]")]
    wanted += [word for name in _requirements_files(names) for word in ("-r", name)]
    install = [f"python -m pip install {shlex.join(wanted)}"] if wanted else []
    return Recipe("pip", ("python3 -m venv .venv", *install), test, ".venv")


def _options(option: str, values: list[str]) -> list[str]:
    return [shlex.join([option, each]) for each in values]


def _in_groups(table: Mapping[str, Any], groups: list[str]) -> list[str]:
    """The requirements of these dependency groups, and of those that they include."""
    reached, found = list(groups), []
    for group in reached:
        for entry in table.get(group, ()):
            if isinstance(entry, str):
                found.append(entry)
            elif (included := entry.get("include-group")) not in reached:
                reached.append(included)
    return list(dict.fromkeys(found))


def _requirements_files(names: Collection[str]) -> list[str]:
    """Those with a usual name. Variants such as `requirements-test-old.txt` conflict, so only one serves."""
    usual = [name for name in names if _REQUIREMENTS.fullmatch(name)]
    usual.sort(key=lambda name: (bool(_FOR_TESTS.search(name)), name))
    if any(map(_FOR_TESTS.search, usual)):
        return usual
    variants = filter(_FOR_TESTS.search, matching(names, "requirements*.txt"))
    return usual + sorted(variants, key=lambda name: (len(name), name))[:1]


def _test_command(top: Path, names: Collection[str], tests: list[str], has_pytest: bool) -> str:
    if not (has_pytest or "pytest.ini" in names or matching(names, "*conftest.py")):
        if "manage.py" in names:
            return "python manage.py test"
        folder, *more = {str(Path(name).parent) for name in tests}
        if not more and all("unittest" in text_of(top / name) for name in tests):
            is_package = f"{folder}/__init__.py" in names and "/" not in folder
            where = "" if folder == "." or is_package else f" discover -s {shlex.quote(folder)}"
            return f"python -m unittest{where}"
    return "python -m pytest -q"


def _for_tests(groups: dict[str, Any]) -> list[str]:
    """The groups of dependencies that have a usual name for tests' own, or else one that holds pytest."""
    named = [name for name in groups if name in USUAL_GROUPS]
    if any("pytest" in str(groups[name]) for name in named):
        return named
    return named + [name for name in groups if "pytest" in str(groups[name])][:1]


def _in_setup_files(top: Path) -> list[str]:
    """The extras that tests may need. pip only warns of one that does not exist."""
    text = text_of(top / "setup.py") + text_of(top / "setup.cfg")
    return [name for name in USUAL_GROUPS if "extras_require" in text and name in text]
