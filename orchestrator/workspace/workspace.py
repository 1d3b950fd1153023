"""A workspace: one temporary folder in which a worker works or the gate runs a check."""

import asyncio
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from orchestrator.git import ignoring
from orchestrator.git.clones import Cache, cache_folder, is_url, slots_folder
from orchestrator.git.ignoring import without_noise
from orchestrator.git.start import Start
from orchestrator.model.agent import Access, SandboxMode, ToolCall
from orchestrator.model.artifact import Artifact
from orchestrator.model.base import scrub
from orchestrator.model.errors import SetupError, UnusableWork
from orchestrator.model.task import ServiceSpec, TaskSpec
from orchestrator.system import files, process, sandbox
from orchestrator.system.capacity import Room, on_a_core
from orchestrator.system.copies import to_the_end, written_since
from orchestrator.system.files import Edits, FileEntry
from orchestrator.system.secrets import clean_environment, mask
from orchestrator.toolchains import line, roles
from orchestrator.workspace import artifacts, privacy, snapshots, tool_caches
from orchestrator.workspace.links import LentPaths
from orchestrator.workspace.services import SUPERVISOR, ServiceHost
from orchestrator.workspace.slots import Slot

READ_BYTES = 200_000_000
"""`read` takes a larger file for a missing one."""
VENVS = (".venv", "venv")
SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH")
SITE = Path(__file__).resolve().parent / "site"


@dataclass(frozen=True)
class WorkspaceRoots:
    """The project root, store and cache that all the workspaces of one process share."""

    root: Path
    store: Path | None
    cache: Cache

    def checkout(self, task: TaskSpec) -> Path | None:
        """The user's own copy of the task's repository, if it is on this machine."""
        if task.repo is None or is_url(task.repo.source, self.root):
            return None
        return (self.root / task.repo.source).resolve()


class Workspace:
    """A folder for a task, from `Workspaces.open`. Without a slot, it is made when `path` is first read."""

    def __init__(
        self, roots: WorkspaceRoots, task: TaskSpec, mode: SandboxMode, start: Start | None, slot: Slot | None
    ) -> None:
        self.task, self.start, self._slot = task, start, slot
        self.home: Path | None = None
        """Without a slot, it holds the folder, so that what a command writes to `..` goes with it."""
        self.made: set[str] = set()
        """What was lent, submodules, and what `setup` made: never part of the work."""
        self.rewritten: Edits = {}
        """Files as `setup` left them: no part of the work until they change again."""
        self.laid: Edits = {}
        self.written: set[str] = set()
        """The names given to `write` and `remove`."""
        self.lent: LentPaths | None = None
        self.ready = 0
        """The file system's time when the workspace was handed over, to name edits to what was `made`."""
        self.reusable = True
        """False while something that cannot be stopped may still write here."""
        self.services = ServiceHost()
        self._roots, self.mode = roots, mode
        self._path = slot.home / "work" if slot else None
        self._making = threading.Lock()

    @property
    def path(self) -> Path:
        with self._making:
            if self._path is None:
                try:
                    self.home = self._roots.cache.new_folder()
                    (self.home / "work").mkdir()
                    files.lay(self.home / "work", self.laid)
                except (OSError, UnusableWork) as error:
                    raise SetupError(f"cannot make a workspace: {error}") from None
                self._path = self.home / "work"
            return self._path

    @property
    def sandboxed(self) -> bool:
        """Whether `run` uses the sandbox."""
        return self.mode != "off" and sandbox.sandbox_problem() is None

    def lay(self, edits: Edits) -> None:
        """Put files in place: now, or when the folder is made."""
        self.laid |= edits
        if self._path:
            files.lay(self._path, edits)

    def write(self, name: str, data: bytes) -> None:
        """Write a file, replacing whatever is in its way. Raises UnusableWork if `name` leads out."""
        path = self.path / name
        self.written.add(files.resolve(self.path, name, follow=False) or name)
        try:
            if files.is_safe(name) and path.is_file() and not path.is_symlink():
                entry = FileEntry(files.PROGRAM if os.access(path, os.X_OK) else files.FILE, data)
            else:
                entry = FileEntry.of(data)
            files.put(self.path, name, entry)
        except OSError as error:
            if error.errno in files.MACHINE_ERRORS:
                raise SetupError(f"cannot write to a workspace: {error}") from None
            raise UnusableWork(f"cannot write {name!r}: {error.strerror}") from None

    def read(self, name: str) -> bytes | None:
        """A file's content, or None if there is no such file inside the workspace."""
        real = files.resolve(self.path, name, follow=True)
        with suppress(OSError):
            if real and (path := self.path / real).is_file() and path.stat().st_size <= READ_BYTES:
                return path.read_bytes()
        return None

    def remove(self, name: str) -> None:
        """Delete a file, a link or a folder, if there is one inside the workspace."""
        if real := files.resolve(self.path, name, follow=False):
            self.written.add(real)
            files.remove(self.path / real)

    async def names(self) -> list[str]:
        """The starting files and the work, without what was lent and what `setup` made."""
        if not (self.start and self._slot):
            found = await asyncio.to_thread(ignoring.names_in, self.path)
            return [name for name in found if not files.is_under(name, self.made)]
        edited = {*self.laid, *self.written, *self.rewritten}
        gone = {name for name in edited if not files.is_file(self.path / name)}
        names = edited.union(self._slot.tracked.listing) - self.made
        if any(name not in self._slot.tracked.listing for name in gone):  # it may have been a folder
            gone = {name for name in names if files.is_under(name, gone)}
        return sorted(names - gone)

    async def snapshot(
        self, text: str, files: Mapping[str, bytes] = {}, tool_calls: tuple[ToolCall, ...] | None = None
    ) -> Artifact:
        """Make an artifact of the work: a patch, the changed files, or else `text`. Raises UnusableWork."""
        if not self.task.read_only:
            for name, data in files.items():
                self.write(name, data)
            if self._path and (artifact := await self._changes()):
                return artifact.model_copy(update={"text": scrub(text), "tool_calls": tool_calls})
        return Artifact.of_text(scrub(text), tool_calls)

    async def run(
        self,
        command: str | Sequence[str],
        *,
        timeout: float,
        env: Mapping[str, str] = {},
        passed: Iterable[str] = (),
        network: bool = False,
        readable: Iterable[Path] = (),
        writable: Iterable[Path] = (),
        installing: bool = False,
        adjust: Callable[[Mapping[str, str]], dict[str, str]] = dict,
        masked: bool = True,
        services: Sequence[ServiceSpec] = (),
        is_shown: bool = False,
    ) -> process.Completed:
        """Run a command with no credentials but `passed` and, if `installing`, the installers' own.

        `adjust` has the last word on its variables. Unless `masked`, the caller must mask its output.
        If that `is_shown` to a worker, the command cannot read a hidden check.
        Raises ServiceFailed if one of `services` does not start.
        """
        variables = adjust(self.environment({**clean_environment(passed), **env}))
        if services:
            is_isolated = self.sandboxed and not network and sandbox.system_sandbox().has_own_network
            command = self.services.around(services, command, is_isolated=is_isolated)
            readable, writable = [*readable, SUPERVISOR], [*writable, self.services.folder]
        line = command
        if sandbox.is_on(self.mode):
            if not network:  # `uv run` would ask the index whether its cache, or a lent `.venv`, is current
                variables["UV_OFFLINE"] = "1"
                if self._venv() in self.places():
                    variables["UV_NO_SYNC"] = "1"
            tops = privacy.checkouts(self._folders())
            private = [path for top in tops for path in await privacy.private_paths(top)]
            lent = [path for path in self._named(self.task.lines) if any(map(path.is_relative_to, tops))]
            held_out = self._held_out(tops) if is_shown else []
            line = sandbox.confine(
                command,
                cwd=self.path,
                env=variables,
                network=network,
                readable=[*self._folders(), *self._pin(), *lent, *readable],
                writable=[*self._writable(), *writable],
                hidden=[*sandbox.credentials(installing=installing), *self._hidden(), *held_out],
                withheld=private,
            )
        async with on_a_core():
            with Room(self.path) as room:
                done = await process.run(
                    line, cwd=self.path, env=variables, timeout=timeout, merge_stderr=True
                )
        if done.code:
            room.refuse_if_short()
            if services:
                self.services.require_started()
        return replace(done, stdout=mask(done.stdout)) if masked else done

    def environment(self, given: Mapping[str, str]) -> dict[str, str]:
        """`given`, changed so that any command here finds the workspace's code, dependencies and caches."""
        slot = self._slot
        variables = tool_caches.variables(slot.caches, self.task, given, self.path) if slot else {**given}
        # Otherwise an installer would put the workspace's dependencies in the user's own environment.
        for name in ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "CONDA_PREFIX", "CONDA_DEFAULT_ENV"):
            variables.pop(name, None)
        venv = self._venv()
        search = (venv and venv / "bin", variables.get("PATH"), Path(sys.executable).parent)
        variables |= {
            "PATH": os.pathsep.join(str(folder) for folder in search if folder),
            "PWD": str(self.path),
            "ORCHESTRATOR_TASK": self.task.id.replace("\0", ""),
            "ORCHESTRATOR_TASK_DIR": str((self._roots.root / self.task.dir).resolve()),
        }
        if self.lent:
            variables |= {
                name: self.lent.search(variables[name]) for name in SEARCH_PATHS if name in variables
            }
            variables |= {
                "PYTHONPATH": os.pathsep.join(filter(None, (str(SITE), variables.get("PYTHONPATH")))),
                "PYTHONDONTWRITEBYTECODE": "1",  # a Python may lie in the user's checkout
                "ORCHESTRATOR_CHECKOUT": str(self.lent.checkout),
                "ORCHESTRATOR_WORKSPACE": str(self.path),
            }
        return variables

    def places(self) -> list[Path]:
        """Where the copies of what was lent lie."""
        return list(self.lent.places.values()) if self.lent else []

    def _writable(self) -> list[Path]:
        """What a sandboxed command may write to, beside the folder itself."""
        beside = (place for place in self.places() if not place.is_relative_to(self.path))
        return [self._slot.caches, *beside] if self._slot else []

    def access(self) -> Access:
        """What an agent needs here, and what it is kept from."""
        roots, folders = self._roots, self._folders()
        tops = privacy.checkouts(folders)
        history = (*(top / ".git" for top in tops), self.start.clone.origin if self.start else None)
        access = Access(
            readable=self._pin(),
            writable=tuple(self._writable()),
            hidden=tuple(filter(None, (roots.store, slots_folder(), *history, *self._hidden_sources()))),
            checkouts=(*tops, *(self.lent.in_place if self.lent else ())),
            folders=(*folders, *tops),
            sandbox=self.mode,
            environment=self.environment,
        )
        if not self.task.services:
            return access
        # They started before any work. If one fails now, the worker may have to mend its own draft.
        return replace(
            access,
            readable=(*access.readable, SUPERVISOR),
            writable=(*access.writable, self.services.folder),
            serving=partial(self.services.around, self.task.services, is_required=False),
        )

    def _named(self, lines: Iterable[str]) -> list[Path]:
        """What these lines of the task name outside the workspace."""
        task_dir = (self._roots.root / self.task.dir).resolve()
        return [path for each in lines for path in line.outside(each, task_dir)]

    def _hidden_sources(self) -> list[Path]:
        """The files and folders of the hidden checks of the whole run."""
        root = self._roots.root
        return [*privacy.hidden_sources(self.task, root), *(root / name for name in self.task.hidden_sources)]

    def _held_out(self, checkouts: Collection[Path]) -> list[Path]:
        """Those that the task's visible lines can do without."""
        hidden = {check.run for check in self.task.checks if check.hidden}
        visible = self._named(line for line in self.task.lines if line not in hidden)
        needed = {path.resolve() for path in (*self._folders(), *checkouts, *visible)}
        return [path for path in self._hidden_sources() if path.resolve() not in needed]

    def _venv(self) -> Path | None:
        # One that came with the work could hold any `python` at all.
        trusted = (
            name for name in (*self.task.links, *VENVS) if f"{name}/{files.VENV_MARK}" not in self.laid
        )
        return next((self.path / name for name in trusted if files.is_venv(self.path / name)), None)

    async def _edited(self, start: Start, slot: Slot) -> tuple[set[str], set[str]]:
        """The files of a repository that the worker changed: those that a patch can carry, and the rest."""
        given, checkout = self.made | slot.tracked.submodules, self._roots.checkout(self.task)
        found, left_out = await snapshots.edited(start, slot.tracked, self.path, given, checkout)
        in_given: set[str] = await to_the_end(
            set, written_since(self.path, given, self.ready, roles.is_cache)
        )
        return found, (left_out | in_given) - self.laid.keys()

    async def _changes(self) -> Artifact | None:
        path, left_out = self.path, set[str]()
        if path.resolve() != path or not path.is_dir():
            raise UnusableWork("the workspace itself was removed")
        if self.start and self._slot:
            found, left_out = await self._edited(self.start, self._slot)
        else:
            found = without_noise(await self.names())
        edits = await to_the_end(files.gather, path, {*found, *self.laid})
        for name in [name for name, entry in self.rewritten.items() if edits.get(name, False) == entry]:
            if name in self.laid:
                edits[name] = self.laid[name]
            else:
                del edits[name]
        files.vet(path, edits)
        if self.start:
            artifact = await artifacts.of_patch(self.task, self.start, edits)
            return artifact.model_copy(update={"left_out": snapshots.worth_telling(left_out)})
        return artifacts.of_files(self.task, files.without_links(path, edits))

    def _folders(self) -> list[Path]:
        root, checkout = self._roots.root, self._roots.checkout(self.task)
        return [root, root / self.task.dir, *([checkout] if checkout else [])]

    def _pin(self) -> tuple[Path, ...]:
        return (self.start.clone.folder,) if self.start else ()

    def _hidden(self) -> list[Path]:
        settings = {(folder / ".env").resolve() for folder in self._folders() if (folder / ".env").is_file()}
        store = [self._roots.store] if self._roots.store else []
        return [cache_folder(), slots_folder(), *store, *settings]
