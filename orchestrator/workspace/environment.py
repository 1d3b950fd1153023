"""Runs a task's `setup`, and reuses the dependencies that it installed where that cannot mislead a check.

A virtual environment holds absolute paths, so a copy works only where the original was made. A spare is
therefore a path that the next workspace takes over, and a copy of the dependencies that no worker has used.
"""

import asyncio
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from orchestrator.model.base import digest
from orchestrator.model.errors import SetupError
from orchestrator.model.task import TaskSpec
from orchestrator.workspace import files, process
from orchestrator.workspace.cache import Cache
from orchestrator.workspace.files import Edits
from orchestrator.workspace.workspace import Workspace

SETUP_SECONDS = 1800
"""For each command."""
SETUP_OUTPUT = 6000
"""The characters of a failed command's output that are shown, from its end."""
SPARES = 16
"""The most idle copies of dependencies that one process keeps."""
VERSION_FILE = "_version.py"
"""Build backends write it from git's tags, not from the code."""
MANIFESTS = (
    *(
        "pyproject.toml",
        "setup.py",
        "setup.cfg",
        "*requirements*.txt",
        "*requirements*.in",
        "constraints*.txt",
    ),
    *(
        "requirements/*",
        "Pipfile",
        "environment.y*ml",
        ".python-version",
        "uv.toml",
        "pylock*.toml",
        "*.lock",
    ),
    *("package.json", "package-lock.json", "npm-shrinkwrap.json", "pnpm-*.yaml", ".npmrc", ".yarnrc*"),
    *("bun.lockb", "patches/*", "*.prisma", "Cargo.toml", "go.mod", "go.sum", "Gemfile", "*.gemspec"),
    *("composer.json", "pom.xml", "*.gradle", "*.gradle.kts", "*.csproj", "mix.exs", "Makefile"),
)

_EDITABLE = re.compile(rb'"editable":\s*true')
_EXTRAS = re.compile(r"(?<=[\w.])\[[\w,.-]+]")
"""In `pip install -e .[tests]`, `tests` is no folder."""
_INSTALLER_VARIABLE = re.compile(r"(PIP|UV|POETRY|NPM|YARN|PNPM)_|NODE_AUTH_TOKEN|\w+_PROXY$", re.IGNORECASE)


class SetupFailed(Exception):
    """A command of `setup` failed. The message ends with its output."""


@dataclass(frozen=True)
class Spare:
    """A reusable result of `setup`: the paths `names`, saved in `copy`, for a workspace at `home`."""

    key: str
    home: Path
    copy: Path
    names: tuple[str, ...]


def manifests(task: TaskSpec, names: Iterable[str]) -> list[str]:
    """Those of `names` that say what to install, or that a command of `setup` mentions."""
    commands = _EXTRAS.sub(" ", " ".join(task.setup))
    words = {os.path.normpath(word) for word in re.findall(r"[\w./-]+", commands)}
    return sorted(
        name
        for name in names
        if files.is_under(name, words) or any(fnmatch(f"/{name}", f"*/{glob}") for glob in MANIFESTS)
    )


def is_lock_file(name: str) -> bool:
    return name.endswith((".lock", ".lockb", "-lock.json", "-lock.yaml", "shrinkwrap.json", "go.sum"))


def recipe(task: TaskSpec) -> str:
    """A hash that is equal for tasks whose `setup` gives the same result before any work."""
    repo = task.repo and [task.repo.source, task.repo.commit, task.repo.link, *map(digest, task.repo.patches)]
    given = {name: digest(task.files[name]) for name in manifests(task, task.files)}
    return digest(json.dumps([task.setup, task.dir, repo, given]))


class Setups:
    """Runs `setup` in workspaces, and keeps the installed dependencies as spares for later ones."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._idle: list[Spare] = []
        self._busy: dict[Path, Spare] = {}
        self._reusable: set[str] = set()

    def reserve(self, workspace: Workspace, work: Edits) -> None:
        """Give `workspace`, which has no folder yet, the path of a spare that suits it."""
        keys = {_key(workspace.task, work)}
        if not manifests(workspace.task, work):
            keys.add(recipe(workspace.task))
        if spare := next((each for each in self._idle if each.key in keys), None):
            self._idle.remove(spare)
            spare.home.mkdir(exist_ok=True)
            workspace.home, self._busy[spare.home] = spare.home, spare

    async def prepare(self, workspace: Workspace, work: Edits) -> None:
        """Set up `workspace`, which holds the task's starting files, and write `work` into it."""
        task = workspace.task
        if spare := self._busy.get(workspace.path.parent):
            await _copy(spare.names, spare.copy, workspace.path)
            workspace.made.update(spare.names)
            workspace.lay(work)
            return
        # Where it may, setup goes first: what it makes without meeting the work can serve any other work.
        first = recipe(task) in self._reusable and not manifests(task, work)
        try:
            done = first and await self._run(workspace, recipe(task))
        finally:
            workspace.lay(work)
        if not done:
            await self._run(workspace, _key(task, work))

    async def release(self, home: Path) -> None:
        """Remove a workspace. Its path may then be used again."""
        await self._cache.discard(home)
        if (spare := self._busy.pop(home, None)) and not os.path.lexists(home):
            self._idle.append(spare)
        if len(self._idle) > SPARES:
            await self._cache.discard(self._idle.pop(0).copy)

    async def _run(self, workspace: Workspace, key: str) -> bool:
        """Run the commands and keep a spare. False if what they made cannot be reused."""
        path = workspace.path
        before = await asyncio.to_thread(_stamps, path)
        try:
            for command in workspace.task.setup:
                await _run_command(workspace, command)
        finally:
            after = await asyncio.to_thread(_stamps, path)
            made = after.keys() - before.keys()
            rewritten = [name for name, stamp in before.items() if after.get(name) != stamp]
            workspace.made |= made
            # A repository may track a cache, as one made from an sdist does its `.egg-info`.
            touched = await workspace.start.touched(path) if workspace.start else ()
            refreshed = filter(files.is_in_cache, touched)
            workspace.rewritten |= await asyncio.to_thread(files.gather, path, [*rewritten, *refreshed])
        names = tuple(sorted(name for name in made if not name.endswith("__pycache__")))
        if rewritten or not await asyncio.to_thread(_only_dependencies, workspace, names, before):
            self._reusable.discard(key)
            return False
        spare = Spare(key, path.parent, self._cache.new_folder(), names)
        await _copy(names, path, spare.copy)
        self._busy[spare.home] = spare
        self._reusable.add(key)
        return True


def _key(task: TaskSpec, work: Edits) -> str:
    edits = sorted((name, entry and (entry.mode, digest(entry.data))) for name, entry in work.items())
    return recipe(task) + (digest(json.dumps(edits)) if work else "")


async def _run_command(workspace: Workspace, command: str) -> None:
    passed = {name: value for name, value in os.environ.items() if _INSTALLER_VARIABLE.match(name)}
    done = await workspace.run(command, timeout=SETUP_SECONDS, env=passed, network=True, installing=True)
    if done.code == 0:
        return
    how = f"took over {SETUP_SECONDS} s" if done.timed_out else f"exited with {done.code}"
    if workspace.sandboxed and "read-only file system" in done.stdout.lower():
        how += " (in the sandbox it can write only to the workspace; `sandbox: off` lifts that)"
    raise SetupFailed(f"the setup command `{command}` {how}:\n{done.stdout[-SETUP_OUTPUT:].strip()}")


def _stamps(path: Path) -> dict[str, tuple[int, int, int] | None]:
    return {
        name: (status.st_mode, status.st_size, status.st_mtime_ns) if files.is_file(path / name) else None
        for name, status in files.walk(path).items()
    }


def _only_dependencies(workspace: Workspace, made: tuple[str, ...], sources: Iterable[str]) -> bool:
    """Whether nothing in `made` was built or copied from the project's code, which the work will change."""
    path = workspace.path
    venvs = [name for name in made if files.is_venv(path / name)]
    installed = [*venvs, *(name for name in made if Path(name).name == "node_modules")]
    harmless = {
        *installed,
        *(name for name in made if files.is_cache(name) or Path(name).name == VERSION_FILE),
    }
    if not installed or not all(is_lock_file(name) for name in made if name not in harmless):
        return False
    origins = (file for venv in venvs for file in (path / venv).glob("lib/*/*/*.dist-info/direct_url.json"))
    if any(b'"file:' in (text := file.read_bytes()) and not _EDITABLE.search(text) for file in origins):
        return False
    packages = (workspace.read(name) or b"" for name in sources if Path(name).name == "package.json")
    return not any(b'"file:' in text for text in packages)


async def _copy(names: Iterable[str], source: Path, target: Path) -> None:
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        command = ["cp", "-a", str(source / name), str(target / name)]
        done = await process.run(command, cwd=source, env=os.environ, timeout=SETUP_SECONDS)
        if done.code:
            raise SetupError(f"cannot copy {name}, which setup made: {done.stderr[-SETUP_OUTPUT:]}")
