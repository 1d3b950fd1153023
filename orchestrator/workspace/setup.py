"""Runs a task's `setup`, and reuses the dependencies that it installed where that cannot mislead a check.

Dependencies hold absolute paths, so a copy for another slot has those rewritten.
"""

import asyncio
import json
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from orchestrator.git import ignoring
from orchestrator.git.clones import Cache
from orchestrator.model.base import digest
from orchestrator.model.task import TaskSpec
from orchestrator.system import files
from orchestrator.system.activity import show
from orchestrator.system.capacity import TRIES_TO_FINISH, speaks_of_a_kill
from orchestrator.system.copies import moving, to_the_end, written_since
from orchestrator.system.files import Edits
from orchestrator.toolchains import TOOLCHAINS, roles
from orchestrator.toolchains.line import only_installs
from orchestrator.workspace import tool_caches
from orchestrator.workspace.slots import Slot
from orchestrator.workspace.workspace import Workspace

SETUP_SECONDS = 1800
"""For each command."""
SETUP_OUTPUT = 6000
"""The characters of a failed command's output that are shown, from its end."""
SAVED_RESULTS = 16
"""The most copies of dependencies that one process keeps."""
VERSION_FILE = "_version.py"
"""Build backends write it from git's tags, not from the code."""

_EDITABLE = re.compile(rb'"editable":\s*true')
_EXTRAS = re.compile(r"(?<=[\w.])\[[\w,.-]+]")
"""In `pip install -e .[tests]`, `tests` is no folder."""
_IN_FOLDER = re.compile(r"^cd ([\w./-]+) *&&")
_INSTALLER_VARIABLE = re.compile(r"(PIP|UV|POETRY|NPM|YARN|PNPM)_|NODE_AUTH_TOKEN|\w+_PROXY$", re.IGNORECASE)


class SetupFailed(Exception):
    """A command of `setup` failed. The message ends with its output."""


@dataclass
class SavedResult:
    """A reusable result of `setup`: the paths `names`, made in the folder `slot` and saved in `copy`."""

    copy: Path
    names: tuple[str, ...]
    slot: Path
    shared: float
    """When its downloads had reached the shared caches, by the monotonic clock."""
    readers: int = 0


def manifests(task: TaskSpec, names: Iterable[str]) -> list[str]:
    """Those of `names` that say what to install, or that a command of `setup` mentions."""
    words = set()
    for command in task.setup:
        folder = moved[1] if (moved := _IN_FOLDER.match(command)) else "."
        named = re.findall(r"[\w./-]+", _EXTRAS.sub(" ", _IN_FOLDER.sub("", command)))
        words |= {os.path.normpath(f"{folder}/{word}") for word in named if os.path.normpath(word) != "."}
    return sorted(name for name in names if files.is_under(name, words) or roles.is_manifest(name))


def recipe(task: TaskSpec) -> str:
    """A hash that is equal for tasks whose `setup` gives the same result before any work."""
    repo = task.repo and [task.repo.source, task.repo.commit, task.repo.link, *map(digest, task.repo.patches)]
    given = {name: digest(task.files[name]) for name in manifests(task, task.files)}
    return digest(json.dumps([task.setup, task.dir, repo, given]))


class Setups:
    """Runs `setup` in workspaces, and keeps the installed dependencies for later ones."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._saved: dict[str, SavedResult] = {}
        self._tried: set[str] = set()
        self._first_turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def prepare(self, workspace: Workspace, slot: Slot, work: Edits) -> None:
        """Set up `workspace`, which holds the task's starting files, and write `work` into it."""
        key = f"{recipe(workspace.task)} {len(bytes(slot.folder))}"
        # Where they may, the installs go first: what they make without meeting the work serves any other.
        is_first = not work or (key in self._saved and not manifests(workspace.task, work))
        left, installs = workspace.task.setup, _installs(workspace.task)
        try:
            if installs and is_first and (await self._provide(workspace, slot, key) or not work):
                left = left[len(installs) :]
        finally:
            workspace.lay(work)
        if left:
            await _run(workspace, slot, left)
            if not work:
                await to_the_end(slot.share_caches)

    async def _provide(self, workspace: Workspace, slot: Slot, key: str) -> bool:
        """The others wait for the first run, since to copy its result is quicker than to run beside it."""
        async with self._first_turns[key]:
            if key not in self._tried:
                self._tried.add(key)
                return await self._make(workspace, slot, key)
        if key not in self._saved:
            return await self._make(workspace, slot, key)
        saved = self._saved[key] = self._saved.pop(key)  # The one that was used last is dropped last.
        saved.readers += 1
        try:
            if slot.caches_taken <= saved.shared:  # They lack what that run downloaded.
                await to_the_end(tool_caches.take, slot)
            copy = moving(saved.slot, slot.folder)
            for name in saved.names:
                await to_the_end(slot.copy_in, saved.copy / name, workspace.path / name, copy)
        finally:
            saved.readers -= 1
        workspace.made.update(saved.names)
        return True

    async def _make(self, workspace: Workspace, slot: Slot, key: str) -> bool:
        """Run the installs before any work, and save the result. False if it cannot be reused."""
        names = await _run(workspace, slot, _installs(workspace.task))
        await to_the_end(slot.share_caches)
        if names is None:
            return False
        saved = SavedResult(self._cache.new_folder(), names, slot.folder, time.monotonic())
        for name in names:
            await to_the_end(slot.copy_out, workspace.path / name, saved.copy / name)
        if self._saved.setdefault(key, saved) is not saved:
            await self._cache.discard(saved.copy)
        idle = [each for each in self._saved if not self._saved[each].readers]
        if len(idle) > SAVED_RESULTS:
            await self._cache.discard(self._saved.pop(idle[0]).copy)
        return True


def _installs(task: TaskSpec) -> tuple[str, ...]:
    """The commands at the start of `setup` that only install. The rest run in every workspace."""
    return tuple(takewhile(only_installs, task.setup))


async def _run(workspace: Workspace, slot: Slot, commands: Iterable[str]) -> tuple[str, ...] | None:
    """Run the commands. Gives the paths that they made, or None if those would not serve other work."""
    path, lent = workspace.path, [os.path.relpath(place, slot.home) for place in workspace.places()]
    before, since = await to_the_end(_stamps, path), await to_the_end(slot.next_tick)
    try:
        for command in commands:
            await run_command(workspace, command)
    finally:
        after = await to_the_end(_stamps, path)
        made = after.keys() - before.keys()
        rewritten = [name for name, stamp in before.items() if after.get(name) != stamp]
        workspace.made |= made
        # A repository may track a cache, as one made from an sdist does its `.egg-info`.
        touched = await slot.tracked.changed(workspace.start) if workspace.start else ()
        refreshed = filter(roles.is_in_cache, touched)
        workspace.rewritten |= await to_the_end(files.gather, path, [*rewritten, *refreshed])
    names = tuple(sorted(name for name in made if not name.endswith("__pycache__")))
    changed_what_is_lent = await to_the_end(any, written_since(slot.home, lent, since, roles.is_cache))
    if rewritten or changed_what_is_lent:
        return None
    return names if await to_the_end(_only_dependencies, workspace, names, before) else None


async def run_command(workspace: Workspace, command: str) -> None:
    """Run one command of `setup`. Raises SetupFailed."""
    passed = {name: value for name, value in os.environ.items() if _INSTALLER_VARIABLE.match(name)}
    show(f"setup: {command}")
    for _ in range(TRIES_TO_FINISH):
        done = await workspace.run(command, timeout=SETUP_SECONDS, env=passed, network=True, installing=True)
        if done.timed_out or not speaks_of_a_kill(done.code, done.stdout):
            break
    if done.code == 0:
        return
    how = f"took over {SETUP_SECONDS} s" if done.timed_out else f"exited with {done.code}"
    if workspace.sandboxed and "read-only file system" in done.stdout.lower():
        how += " (in the sandbox it can write only to the workspace; `sandbox: off` lifts that)"
    raise SetupFailed(f"the setup command `{command}` {how}:\n{done.stdout[-SETUP_OUTPUT:].strip()}")


def _stamps(path: Path) -> dict[str, tuple[int, int, int] | None]:
    return {
        name: (status.st_mode, status.st_size, status.st_mtime_ns) if files.is_file(path / name) else None
        for name, status in ignoring.walk(path).items()
    }


def _only_dependencies(workspace: Workspace, made: tuple[str, ...], sources: Iterable[str]) -> bool:
    """Whether nothing in `made` was built or copied from the project's code, which the work will change."""
    path = workspace.path
    venvs = [name for name in made if files.is_venv(path / name)]
    installed = [*venvs, *(name for name in made if Path(name).name == "node_modules")]
    incidental = (name for name in made if roles.is_cache(name) or Path(name).name == VERSION_FILE)
    harmless = {*installed, *incidental}
    installs = installed or tool_caches.keeps_downloads(workspace.task)
    if not installs or not all(roles.is_lock_file(name) for name in made if name not in harmless):
        return False
    origins = (file for venv in venvs for file in (path / venv).glob("lib/*/*/*.dist-info/direct_url.json"))
    if any(map(_is_copy_of_code, origins)):
        return False
    contents = ((name, workspace.read(name) or b"") for name in sources if roles.is_manifest(name))
    return not any(each.builds_on_install(*manifest) for manifest in contents for each in TOOLCHAINS)


def _is_copy_of_code(origin: Path) -> bool:
    """Whether a Python package was installed from a folder, and is not editable or has compiled parts."""
    about, record = origin.read_bytes(), origin.with_name("RECORD")
    is_compiled = record.is_file() and b".so," in record.read_bytes()
    return b'"file:' in about and (is_compiled or not _EDITABLE.search(about))
