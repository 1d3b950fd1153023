"""Makes and removes workspaces, and moves work between them and the user's own folders."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path

from orchestrator.model.artifact import Artifact, FileChange
from orchestrator.model.errors import OrchestratorError, SetupError, UnusableWork
from orchestrator.model.task import TaskSpec
from orchestrator.model.workflow import SandboxMode
from orchestrator.workspace import artifacts, files, git
from orchestrator.workspace.cache import Cache
from orchestrator.workspace.environment import SetupFailed, Setups, is_lock_file, manifests
from orchestrator.workspace.files import Edits
from orchestrator.workspace.start import Start, open_start
from orchestrator.workspace.workspace import Workspace, WorkspaceRoots

__all__ = ["Workspace", "Workspaces", "as_usage_error"]

_NO_TASK = TaskSpec(id="", prompt="")


class Workspaces:
    """Opens and removes the workspaces of one process. `store` is hidden from sandboxed commands."""

    def __init__(self, root: Path, store: Path | None) -> None:
        self.roots = WorkspaceRoots(root.absolute(), store and store.absolute(), Cache(root.absolute()))
        self._setups = Setups(self.roots.cache)

    @asynccontextmanager
    async def open(
        self,
        task: TaskSpec,
        artifact: Artifact | None = None,
        *,
        sandbox: SandboxMode = "auto",
        mending: bool = False,
    ) -> AsyncIterator[Workspace]:
        """A fresh folder with the task's start, `artifact` on top and `setup` done, removed on exit.

        Work that breaks `setup` raises UnusableWork, unless it is opened for `mending` by a worker.
        """
        async with AsyncExitStack() as stack:
            try:
                start = None
                if task.repo:
                    start = await stack.enter_async_context(open_start(self.roots.cache, task.repo))
                work = (await _unpack(task, artifact, start))[1] if artifact else {}
                workspace = Workspace(self.roots, task, sandbox, start)
                stack.push_async_callback(self._close, workspace)
                if task.setup:
                    self._setups.reserve(workspace, work)
                await self._fill(workspace)
                if not task.setup:
                    workspace.lay(work)
                elif (broken := await self._set_up(workspace, work, sandbox)) and not mending:
                    raise UnusableWork(broken)
            except OSError as error:
                raise SetupError(f"cannot make a workspace: {error}") from None
            yield workspace

    def empty(self) -> AbstractAsyncContextManager[Workspace]:
        """A folder with nothing in it, for a judge."""
        return self.open(_NO_TASK)

    async def changes(self, task: TaskSpec, artifact: Artifact) -> list[FileChange]:
        """The work, file by file. A text is one new file."""
        if artifact.kind == "text":
            return [FileChange(artifacts.output_name(task), None, artifact.text.encode())]
        if task.repo and artifact.kind == "patch":
            async with open_start(self.roots.cache, task.repo) as start:
                before, after = await _unpack(task, artifact, start)
        else:
            before, after = await _unpack(task, artifact, None)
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
                if workspace.start:  # the copy must outlive the private clone
                    await git.Repository(path / ".git").git("repack", "-a", "-d", "--quiet")
                    (path / ".git/objects/info/alternates").unlink()
                await asyncio.to_thread(files.copy_tree, path, dest)

    async def capture(self, task: TaskSpec, path: Path) -> Artifact:
        """Make an artifact of a person's version of the work: a file, a folder or a checkout, only read."""
        with as_usage_error(f"cannot take {path} as the work"):
            path = path.resolve(strict=True)
            if task.read_only and path.is_dir():
                path /= artifacts.output_name(task)
            if task.repo and not task.read_only:
                async with open_start(self.roots.cache, task.repo) as start:
                    return await _capture_checkout(task, start, path)
            return await asyncio.to_thread(_capture_files, task, path)

    async def aclose(self) -> None:
        self._setups = Setups(self.roots.cache)
        await self.roots.cache.aclose()

    async def _fill(self, workspace: Workspace) -> None:
        task = workspace.task
        if workspace.start:
            await workspace.start.check_out(workspace.path)
            # Stops git from finding a repository further up, should the worker delete its own.
            (workspace.path.parent / ".git").write_text("gitdir: none\n")
        try:
            workspace.lay(artifacts.given(task))
        except UnusableWork as error:
            raise SetupError(f"the task's file {error}. Give it another name.") from None
        for name in task.repo.link if task.repo else ():
            _link(self.roots.checkout(task), workspace.path, name)

    async def _set_up(self, workspace: Workspace, work: Edits, sandbox: SandboxMode) -> str | None:
        """Run `setup` and write the work. Returns how the work broke `setup`, if it did."""
        task = workspace.task
        try:
            await self._setups.prepare(workspace, work)
        except SetupFailed as failure:
            if not work:
                raise SetupError(str(failure)) from None
            if not (changed := manifests(task, work)):
                async with self.open(task, sandbox=sandbox):  # pauses if it fails without the work too
                    pass
            return f"with the changes to {', '.join(changed) or 'the code'}, {failure}"
        # An install script is part of the work, and could swap the tests or the code before they are checked.
        swapped = {
            name for name in workspace.rewritten if not (is_lock_file(name) or files.is_in_cache(name))
        }
        if work and swapped:
            async with self.open(task, sandbox=sandbox) as untouched:
                if swapped := swapped - untouched.rewritten.keys():
                    return f"with this work, setup rewrites {', '.join(sorted(swapped))}, which it must not"
        return None

    async def _close(self, workspace: Workspace) -> None:
        if workspace.home:
            await self._setups.release(workspace.home)


@contextmanager
def as_usage_error(doing: str) -> Iterator[None]:
    """Turn set-up and work errors into an OrchestratorError, for use where there is no task to pause."""
    try:
        yield
    except (SetupError, UnusableWork, OSError) as error:
        raise OrchestratorError(f"{doing}: {error}") from None


async def _unpack(task: TaskSpec, artifact: Artifact, start: Start | None) -> tuple[Edits, Edits]:
    """The changed files before and after the work."""
    before, after = await start.unpack(artifact.patch) if start and artifact.patch else ({}, {})
    return before | artifacts.given(task), after | artifacts.edits_of(task, artifact)


def _link(checkout: Path | None, folder: Path, name: str) -> None:
    real = files.resolve(folder, name, follow=False)
    if checkout is None or real is None or not (checkout / name).exists():
        raise SetupError(f"`link` names {name!r}, which is not in a local checkout. Make it, or use `setup`.")
    target = folder / real
    if files.is_file(target) or (target.is_dir() and any(target.iterdir())):
        raise SetupError(f"`link` names {name!r}, which the repository tracks. Link only ignored paths.")
    target.parent.mkdir(parents=True, exist_ok=True)
    _mirror((checkout / name).resolve(), target)


def _mirror(source: Path, target: Path) -> None:
    """Link a folder entry by entry, so that emptying it, or adding a cache to it, stays in the workspace."""
    if not source.is_dir():
        target.symlink_to(source)
        return
    target.mkdir(exist_ok=True)
    for child in source.iterdir():
        if child.is_symlink() and source.name.startswith(("node_modules", "@")):
            # A monorepo's own packages are relative links, which must lead to the workspace's copies.
            (target / child.name).symlink_to(child.readlink())
        elif child.name.startswith("@"):
            _mirror(child, target / child.name)
        else:
            (target / child.name).symlink_to(child)


async def _capture_checkout(task: TaskSpec, start: Start, path: Path) -> Artifact:
    checkout = git.git_root(path) if path.is_dir() else None
    if checkout is None:
        raise UnusableWork("this task changes a repository, so name a git checkout, such as `checkout` makes")
    _, edits = await start.repository.diff(start.commit, await start.read_checkout(checkout))
    links = task.repo.link if task.repo else ()
    edits = {name: entry for name, entry in edits.items() if not files.is_under(name, links)}
    files.vet(checkout, edits)
    return await artifacts.of_patch(task, start, edits)


def _capture_files(task: TaskSpec, path: Path) -> Artifact:
    if path.is_dir():
        edits = files.gather(path, {*files.names_in(path), *task.files})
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
