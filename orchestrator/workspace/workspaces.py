"""Makes and removes workspaces, and moves work between them and the user's own folders."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from pathlib import Path

from orchestrator.git import ignoring, old_files
from orchestrator.git import repository as git
from orchestrator.git.clones import Cache
from orchestrator.git.start import Start, open_start
from orchestrator.model.agent import SandboxMode
from orchestrator.model.artifact import LARGE_BYTES, Artifact, FileChange
from orchestrator.model.errors import OrchestratorError, SetupError, UnusableWork, as_usage_error
from orchestrator.model.task import RepoSpec, TaskSpec
from orchestrator.system import files
from orchestrator.system.copies import refresh, to_the_end
from orchestrator.system.files import Edits, git_root
from orchestrator.toolchains import roles
from orchestrator.workspace import artifacts, tool_caches
from orchestrator.workspace.links import LentPaths, lend
from orchestrator.workspace.setup import SetupFailed, Setups, manifests
from orchestrator.workspace.slots import Pool, Slot
from orchestrator.workspace.workspace import Workspace, WorkspaceRoots

__all__ = ["Workspace", "Workspaces"]

NO_TASK = TaskSpec(id="", prompt="")
LARGE_AT_ONCE = 2


class Workspaces:
    """Opens and removes the workspaces of one process. `store` is hidden from sandboxed commands."""

    def __init__(self, root: Path, store: Path | None) -> None:
        self.roots = WorkspaceRoots(root.absolute(), store and store.absolute(), Cache(root.absolute()))
        self._setups, self._pool = Setups(self.roots.cache), Pool()
        self._submodules: dict[RepoSpec, Path] = {}
        self._large = asyncio.Semaphore(LARGE_AT_ONCE)

    @asynccontextmanager
    async def open(
        self,
        task: TaskSpec,
        artifact: Artifact | None = None,
        *,
        sandbox: SandboxMode = "auto",
        mending: bool = False,
        reading: bool = False,
    ) -> AsyncIterator[Workspace]:
        """A clean folder with the task's start, `artifact` on top and `setup` done, emptied on exit.

        Work that breaks `setup` raises UnusableWork, unless it is opened for `mending` by a worker.
        One for `reading` has only the files of the start and the work.
        """
        cache = self.roots.cache
        async with AsyncExitStack() as stack:
            try:
                start = await stack.enter_async_context(open_start(cache, task.repo)) if task.repo else None
                work = (await _unpack(task, artifact, start))[1] if artifact else {}
                if start:
                    await stack.enter_async_context(old_files.serving(start.clone))
                slot = None
                if task.repo or task.setup:
                    slot = await self._pool.take(await cache.slots(task.repo.source if task.repo else ""))
                workspace = Workspace(self.roots, task, sandbox, start, slot)
                stack.push_async_callback(self._close, workspace, slot)
                broken = await self._fill(workspace, slot, work, reading)
                if broken and not mending:
                    raise UnusableWork(broken)
            except OSError as error:
                raise SetupError(f"cannot make a workspace: {error}") from None
            yield workspace
            private = workspace.written or any(check.hidden for check in task.checks)
            if slot and not (artifact or mending or task.needs or private or reading):
                with suppress(OSError):
                    await to_the_end(slot.share_caches)

    def empty(self) -> AbstractAsyncContextManager[Workspace]:
        """A folder with nothing in it, for a judge."""
        return self.open(NO_TASK)

    @asynccontextmanager
    async def turn(self, artifact: Artifact) -> AsyncIterator[None]:
        """Wait until `artifact` may be unpacked. That doubles its memory, so large ones take turns."""
        if len(artifact.text) + len(artifact.patch) < LARGE_BYTES:
            yield
            return
        async with self._large:
            try:
                yield
            finally:
                unpacked = self.roots.cache.unpacked
                for key in [key for key in unpacked if key[1] == artifact.patch]:
                    del unpacked[key]

    async def changes(self, task: TaskSpec, artifact: Artifact) -> list[FileChange]:
        """The work, file by file. A text is one new file."""
        if artifact.kind == "text":
            return [artifacts.as_change(task, artifact.text)]
        repo = task.repo if artifact.kind == "patch" else None
        async with open_start(self.roots.cache, repo) if repo else nullcontext() as start:
            before, after = await _unpack(task, artifact, start)
        return [
            FileChange(name, old.data if (old := before.get(name)) else None, new.data if new else None)
            for name, new in sorted(after.items())
        ]

    async def export(self, task: TaskSpec, artifact: Artifact, dest: Path) -> None:
        """Write the work out for a person to mend. A repository has it as uncommitted edits."""
        with as_usage_error(f"cannot check out to {dest}"):
            if os.path.lexists(dest) and (not dest.is_dir() or any(dest.iterdir())):
                raise OrchestratorError(f"{dest} exists and is not an empty folder. Name a new one.")
            async with self.open(task.model_copy(update={"setup": ()}), artifact) as workspace:
                path = workspace.path
                await to_the_end(files.copy_tree, path, dest)
                if workspace.start:
                    await workspace.start.detach_git(dest.resolve())
                lent = workspace.lent.places if workspace.lent else {}
                originals = {str(place): Path(name) for name, place in lent.items() if name.startswith("/")}
                moved = LentPaths(path, dest := dest.resolve(), originals)
                for name in workspace.made:
                    await to_the_end(refresh, path / name, dest / name, Path(os.devnull), moved.copy)

    async def capture(self, task: TaskSpec, path: Path) -> Artifact:
        """Make an artifact of a person's version of the work: a file, a folder or a checkout, only read."""
        with as_usage_error(f"cannot take {path} as the work"):
            path = path.resolve(strict=True)
            if task.read_only and path.is_dir():
                path /= task.output_name
            if task.repo and not task.read_only:
                async with open_start(self.roots.cache, task.repo) as start:
                    return await _capture_checkout(task, start, path)
            return await asyncio.to_thread(_capture_files, task, path)

    async def aclose(self) -> None:
        try:
            await self._pool.aclose()
        finally:
            await self.roots.cache.aclose()

    async def _fill(self, workspace: Workspace, slot: Slot | None, work: Edits, reading: bool) -> str | None:
        """Write the start and the work, and run `setup`. Returns how the work broke that, if it did."""
        task, start, broken = workspace.task, workspace.start, None
        if slot and not await slot.tracked.restore(start):
            raise SetupError(f"cannot empty the workspace {slot.home}. Remove it, and resume.")
        try:
            workspace.lay(artifacts.given(task))
        except UnusableWork as error:
            raise SetupError(f"the task's file {error}. Give it another name.") from None
        if slot and not reading:
            await self._equip(workspace, slot)
        if slot and task.setup and not reading:
            broken = await self._set_up(workspace, slot, work)
        else:
            workspace.lay(work)
        if slot and (workspace.made or workspace.places() or slot.tracked.submodules):
            workspace.ready = await to_the_end(slot.next_tick)
        return broken

    async def _equip(self, workspace: Workspace, slot: Slot) -> None:
        """Add what commands need: git, the caches, what the user lends, and submodules."""
        task, top, checkout = workspace.task, workspace.path, self.roots.checkout(workspace.task)
        await to_the_end(tool_caches.take, slot)
        if workspace.start:
            await workspace.start.make_git(top, slot.tracked.index, slot.tracked.in_lfs)
        if checkout is None:
            if task.links:
                raise SetupError("`link` names what is not in a local checkout. Use `setup`.")
            return
        workspace.lent = await lend(checkout, task, slot)
        workspace.made |= {os.path.relpath(p, top) for p in workspace.places() if p.is_relative_to(top)}
        if not any("submodule" in command for command in task.setup):
            for name, repo in _submodules(checkout, slot.tracked.listing):
                if name not in workspace.made:
                    await to_the_end(slot.copy_in, await self._submodule(repo), top / name)
                    workspace.made.add(name)

    async def _submodule(self, repo: RepoSpec) -> Path:
        """A folder with the files of a submodule's commit, and of its own submodules."""
        if repo not in self._submodules:
            folder = self.roots.cache.new_folder()
            async with open_start(self.roots.cache, repo) as start:
                await start.repository.git("read-tree", "--reset", "-u", start.commit, tree=folder)
                listing = await start.repository.listing(repo.commit)
                for name, inner in _submodules(Path(repo.source), listing):
                    await to_the_end(files.copy_tree, await self._submodule(inner), folder / name)
            self._submodules.setdefault(repo, folder)
        return self._submodules[repo]

    async def _set_up(self, workspace: Workspace, slot: Slot, work: Edits) -> str | None:
        """Run `setup` and write the work. Returns how the work broke `setup`, if it did."""
        task, sandbox = workspace.task, workspace.mode
        try:
            await self._setups.prepare(workspace, slot, work)
        except SetupFailed as failure:
            if not work:
                raise SetupError(str(failure)) from None
            if not (changed := manifests(task, work)):
                async with self.open(task, sandbox=sandbox):  # pauses if it fails without the work too
                    pass
            return f"with the changes to {', '.join(changed) or 'the code'}, {failure}"
        # An install script is part of the work, and could swap the tests or the code before they are checked.
        swapped = {
            name for name in workspace.rewritten if not (roles.is_lock_file(name) or roles.is_in_cache(name))
        }
        if work and swapped:
            async with self.open(task, sandbox=sandbox) as untouched:
                if swapped := swapped - untouched.rewritten.keys():
                    return f"with this work, setup rewrites {', '.join(sorted(swapped))}, which it must not"
        return None

    async def _close(self, workspace: Workspace, slot: Slot | None) -> None:
        if workspace.services.is_used:
            await to_the_end(files.remove, workspace.services.folder)
        if slot is None:
            if workspace.home:
                await self.roots.cache.discard(workspace.home)
        elif await to_the_end(slot.clear) and workspace.reusable:
            self._pool.give_back(slot)


async def _unpack(task: TaskSpec, artifact: Artifact, start: Start | None) -> tuple[Edits, Edits]:
    """The changed files before and after the work."""
    before, after = await start.unpack(artifact.patch) if start and artifact.patch else ({}, {})
    return before | artifacts.given(task), after | artifacts.edits_of(task, artifact)


def _submodules(checkout: Path, listing: git.Listing) -> Iterator[tuple[str, RepoSpec]]:
    """The submodules that the user has fetched, each at the commit that `listing` names."""
    if ".gitmodules" not in listing:
        return
    for name, (mode, commit) in listing.items():
        if mode == git.SUBMODULE and (checkout / name / ".git").exists():
            yield name, RepoSpec(source=str(checkout / name), commit=commit)


async def _capture_checkout(task: TaskSpec, start: Start, path: Path) -> Artifact:
    checkout = git_root(path) if path.is_dir() else None
    if checkout is None:
        raise UnusableWork("this task changes a repository, so name a git checkout, such as `checkout` makes")
    _, edits = await start.repository.diff(start.commit, await start.read_checkout(checkout))
    edits = {name: entry for name, entry in edits.items() if not files.is_under(name, task.links)}
    files.vet(checkout, edits)
    return await artifacts.of_patch(task, start, edits)


def _capture_files(task: TaskSpec, path: Path) -> Artifact:
    if path.is_dir():
        edits = files.gather(path, {*ignoring.names_in(path), *task.files})
        files.vet(path, edits)
        artifact = artifacts.of_files(task, files.without_links(path, edits))
    elif entry := files.gather(path.parent, [path.name])[path.name]:
        try:
            return Artifact.of_text(entry.data.decode())
        except UnicodeDecodeError:
            artifact = artifacts.of_files(task, {task.output or path.name: entry})
    else:
        raise UnusableWork("it is not a file")
    return artifacts.as_text(task, artifact) if artifact else Artifact.of_text("")
