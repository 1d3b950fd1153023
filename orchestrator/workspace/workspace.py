"""A workspace: one temporary folder in which a worker works or the gate runs a check."""

import asyncio
import os
import sys
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.model.agent import ToolCall
from orchestrator.model.artifact import Artifact
from orchestrator.model.base import scrub
from orchestrator.model.errors import SetupError, UnusableWork
from orchestrator.model.task import TaskSpec
from orchestrator.model.workflow import SandboxMode
from orchestrator.workspace import artifacts, files, process, sandbox
from orchestrator.workspace.cache import Cache, cache_folder, is_url
from orchestrator.workspace.files import Edits, FileEntry
from orchestrator.workspace.secrets import clean_environment, mask
from orchestrator.workspace.start import Start

READ_BYTES = 200_000_000
"""`read` takes a larger file for a missing one."""
VENVS = (".venv", "venv")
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
    """A temporary folder for a task, from `Workspaces.open`. It is made when `path` is first read."""

    def __init__(
        self, project: WorkspaceRoots, task: TaskSpec, mode: SandboxMode, start: Start | None
    ) -> None:
        self.task, self.start = task, start
        self.home: Path | None = None
        """Holds the folder, so that what a command writes to `..` goes with it."""
        self.made: set[str] = set(task.repo.link) if task.repo else set()
        """Links, and what `setup` made: never part of the work."""
        self.rewritten: Edits = {}
        """Files as `setup` left them: no part of the work until they change again."""
        self._project, self._mode = project, mode
        self._laid: Edits = {}
        self._path: Path | None = None
        self._making = threading.Lock()

    @property
    def path(self) -> Path:
        with self._making:
            if self._path is None:
                try:
                    self.home = self.home or self._project.cache.new_folder()
                    (self.home / "work").mkdir()
                    files.lay(self.home / "work", self._laid)
                except (OSError, UnusableWork) as error:
                    raise SetupError(f"cannot make a workspace: {error}") from None
                self._path = self.home / "work"
            return self._path

    @property
    def sandboxed(self) -> bool:
        """Whether `run` uses the sandbox."""
        return self._mode != "off" and sandbox.sandbox_problem() is None

    def lay(self, edits: Edits) -> None:
        """Put files in place: now, or when the folder is made."""
        self._laid |= edits
        if self._path:
            files.lay(self._path, edits)

    def write(self, name: str, data: bytes) -> None:
        """Write a file, replacing whatever is in its way. Raises UnusableWork if `name` leads out."""
        path = self.path / name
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
        try:
            if real and (path := self.path / real).is_file() and path.stat().st_size <= READ_BYTES:
                return path.read_bytes()
        except OSError:
            pass
        return None

    def remove(self, name: str) -> None:
        """Delete a file, a link or a folder, if there is one inside the workspace."""
        if real := files.resolve(self.path, name, follow=False):
            files.remove(self.path / real)

    async def names(self) -> list[str]:
        """The files, without ignored ones, caches, links and what `setup` made."""
        path = self.path
        if self.start is None:
            return self._own(await asyncio.to_thread(files.names_in, path))
        names = {*await self.start.names(path), *self._laid}
        return await asyncio.to_thread(lambda: [n for n in self._own(names) if files.is_file(path / n)])

    async def snapshot(
        self, text: str, files: Mapping[str, bytes] = {}, tool_calls: tuple[ToolCall, ...] | None = None
    ) -> Artifact:
        """Make an artifact of the work: a patch, the changed files, or else `text`. Raises UnusableWork."""
        if not self.task.read_only:
            for name, data in files.items():
                self.write(name, data)
            if self._path and (artifact := await self._changes()):
                return artifact.model_copy(update={"text": scrub(text), "tool_calls": tool_calls})
        return Artifact.of_text(artifacts.reply_text(self.task, text), tool_calls)

    async def run(
        self,
        command: str,
        *,
        timeout: float,
        env: Mapping[str, str] = {},
        passed: Iterable[str] = (),
        network: bool = False,
        readable: Iterable[Path] = (),
        writable: Iterable[Path] = (),
        installing: bool = False,
    ) -> process.Completed:
        """Run a shell line with no credentials but `passed` and, if `installing`, the installers' own."""
        variables = self._environment({**clean_environment(passed), **env})
        line: str | list[str] = command
        if sandbox.is_on(self._mode):
            line = sandbox.confine(
                command,
                cwd=self.path,
                env=variables,
                network=network,
                readable=[*self._readable(), *readable],
                writable=writable,
                hidden=[*sandbox.credentials(installing=installing), *self._hidden()],
            )
        done = await process.run(line, cwd=self.path, env=variables, timeout=timeout, merge_stderr=True)
        return replace(done, stdout=mask(done.stdout))

    def _own(self, names: Iterable[str]) -> list[str]:
        return sorted(name for name in names if not files.is_under(name, self.made))

    async def _changes(self) -> Artifact | None:
        path = self.path
        if path.resolve() != path or not path.is_dir():
            raise UnusableWork("the workspace itself was removed")
        found = await (self.start.touched(path) if self.start else asyncio.to_thread(files.names_in, path))
        edits = await asyncio.to_thread(files.gather, path, {*self._own(found), *self._laid})
        for name in [name for name, entry in self.rewritten.items() if edits.get(name, False) == entry]:
            if name in self._laid:
                edits[name] = self._laid[name]
            else:
                del edits[name]
        files.vet(path, edits)
        if self.start:
            return await artifacts.of_patch(self.task, self.start, edits)
        return artifacts.of_files(self.task, files.without_links(path, edits))

    def _environment(self, variables: dict[str, str]) -> dict[str, str]:
        links = self.task.repo.link if self.task.repo else ()
        # One that came with the work could hold any `python` at all.
        trusted = (name for name in (*links, *VENVS) if f"{name}/{files.VENV_MARK}" not in self._laid)
        venvs = [self.path / name for name in trusted if files.is_venv(self.path / name)][:1]
        search = (*(venv / "bin" for venv in venvs), variables.get("PATH"), Path(sys.executable).parent)
        variables |= {
            "PATH": os.pathsep.join(str(folder) for folder in search if folder),
            "PWD": str(self.path),
            "ORCHESTRATOR_TASK": self.task.id.replace("\0", ""),
            "ORCHESTRATOR_TASK_DIR": str((self._project.root / self.task.dir).resolve()),
        }
        # Otherwise an installer would put the workspace's dependencies in the user's own environment.
        variables.pop("VIRTUAL_ENV", None)
        if checkout := self._project.checkout(self.task):
            variables |= {
                "PYTHONPATH": os.pathsep.join(filter(None, (str(SITE), variables.get("PYTHONPATH")))),
                "PYTHONDONTWRITEBYTECODE": "1",  # a linked .venv is part of the user's checkout
                "ORCHESTRATOR_CHECKOUT": str(checkout),
                "ORCHESTRATOR_WORKSPACE": str(self.path),
            }
        return variables

    def _folders(self) -> list[Path]:
        root, checkout = self._project.root, self._project.checkout(self.task)
        return [root, root / self.task.dir, *([checkout] if checkout else [])]

    def _linked(self) -> list[Path]:
        checkout = self._project.checkout(self.task)
        return [checkout / name for name in self.task.repo.link] if checkout and self.task.repo else []

    def _readable(self) -> list[Path]:
        objects = [self.start.clone.folder / "objects"] if self.start else []
        return [*self._folders(), *self._linked(), *objects]

    def _hidden(self) -> list[Path]:
        settings = {(folder / ".env").resolve() for folder in self._folders() if (folder / ".env").is_file()}
        store = [self._project.store] if self._project.store else []
        return [cache_folder(), *store, *(settings - {path.resolve() for path in self._linked()})]
