"""Finds the changes that one subagent made, in a checkout that the user and other agents also edit."""

import asyncio
import fcntl
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.gate.gate import Gate
from orchestrator.integrations.hooks.transcript import Authors, Transcript
from orchestrator.journal.location import Location
from orchestrator.journal.sqlite import make_store_folder
from orchestrator.model.artifact import Artifact
from orchestrator.model.base import Record
from orchestrator.model.errors import NeedsPerson, SetupError
from orchestrator.model.task import RepoSpec, TaskSpec
from orchestrator.model.workflow import WorkflowSpec
from orchestrator.workspace import artifacts, files, git
from orchestrator.workspace.cache import Cache, Clone
from orchestrator.workspace.checkout import pin
from orchestrator.workspace.files import Edits
from orchestrator.workspace.start import Start, open_start

PARENT = ""

SHADOW = "snapshots.git"
"""A git repository in the store, for snapshots of a project that has no commit of its own."""
MANIFESTS = ("package.json", "pyproject.toml", "setup.py", "requirements.txt")


class Subagent(Record):
    """What is known of a subagent between hooks. Its gate is fixed before it can edit anything."""

    id: str
    type: str
    graded: bool
    checkout: Path
    transcript: Path
    parent_transcript: Path
    task: TaskSpec
    workflow: WorkflowSpec
    began: float = 0
    before: RepoSpec | None = None
    """The checkout when it began. None if that was not seen."""
    problem: str | None = None
    """Why it cannot be graded."""
    ref: str | None = None
    """`RUN/ID`, once it has a task in the journal."""
    prompts: int = 0
    """How many prompts it had been given at its last attempt."""
    files: tuple[str, ...] = ()
    origin: RepoSpec | None = None
    """The snapshot from which the last attempt changed `files`."""
    handback: str | None = None
    """The id of the `SubagentHandback` call whose work has had its grade."""
    token: str | None = None
    """Lets another subagent take over the task. Set when this one has used its rung's attempts."""


@dataclass(frozen=True)
class Change:
    """A subagent's work: the artifact, the files that it changes, and the task with its starting point."""

    task: TaskSpec
    artifact: Artifact
    files: tuple[str, ...]


class Comparison:
    """Compares the project's current snapshot with earlier ones."""

    def __init__(self, cache: Cache, now: RepoSpec, start: Start) -> None:
        self._cache, self._now, self._start, self._repository = cache, now, start, start.repository

    async def changed_since(self, earlier: RepoSpec) -> Edits:
        """The files that differ, as they were then."""
        return (await self._repository.diff(await self._tree(earlier), self._start.commit))[0]

    async def read(self, names: Collection[str], earlier: RepoSpec | None = None) -> Edits:
        return await self._repository.read(await self._tree(earlier or self._now), names)

    async def names(self) -> Collection[str]:
        return await self._repository.listing(self._start.commit)

    async def without(self, undone: Edits) -> tuple[RepoSpec, Start]:
        """Make a snapshot of the project in which the files in `undone` have their earlier content."""
        commit = await self._repository.commit(self._start.commit, undone)
        patch = await self._repository.patch(self._now.commit, commit)
        repo = self._now.model_copy(update={"patches": (patch,) if patch else ()})
        return repo, Start(self._repository, self._start.clone, commit)

    async def _tree(self, repo: RepoSpec) -> str:
        if repo.source == self._now.source:
            await self._cache.clone(repo)
        else:  # Another worktree, or the project got its first commit meanwhile.
            clone = await self._cache.clone(repo)
            await self._repository.fetch(str(clone.folder), f"+{repo.commit}:refs/heads/earlier")
        return await self._repository.apply(repo.commit, b"".join(repo.patches))


class Separation:
    """Finds the change that `agent` made. `siblings` are the subagents whose own work is unfinished."""

    def __init__(self, gate: Gate, location: Location, agent: Subagent, siblings: Sequence[Subagent]) -> None:
        self._gate, self._location, self._agent = gate, location, agent
        self._siblings = [each for each in siblings if each.checkout == agent.checkout]

    async def change(self) -> Change:
        agent, cache = self._agent, self._gate.workspaces.roots.cache
        now = await snapshot(agent.checkout, self._location.folder)
        async with open_start(cache, now) as start:
            project, authors = Comparison(cache, now, start), self._authors()
            own, stray = await self._undo(project, authors, agent)
            change = await self._against(project, own, stray)
            if not (change.artifact.patch and change.task.checks):
                return change
            half_made: Edits = {}
            for sibling in sorted(self._siblings, key=lambda each: -each.began):
                half_made |= (await self._undo(project, authors, sibling))[0]
            if not half_made or await self._checks_pass(change):
                return change
            if shared := sorted(half_made.keys() & own.keys()):
                reason = f"The checks fail while another subagent is also editing {', '.join(shared)}."
                raise NeedsPerson("ungraded", reason)
            return await self._against(project, own, stray | half_made)

    def _authors(self) -> Authors:
        agent = self._agent
        paths = {
            path.stem.removeprefix("agent-"): path
            for path in agent.transcript.parent.glob("agent-*.jsonl")
            if path != agent.transcript
        }
        paths |= {each.id: each.transcript for each in (*self._siblings, agent)}
        everyone = paths | {PARENT: agent.parent_transcript}
        return Authors(agent.checkout, {name: Transcript.read(path) for name, path in everyone.items()})

    async def _undo(self, project: Comparison, authors: Authors, agent: Subagent) -> tuple[Edits, Edits]:
        """The files that `agent` changed, and those that no agent's tool accounts for, as they were before.

        The second kind is neither charged nor trusted: it may be the user's, or a process left behind.
        """
        before = agent.before or await snapshot(agent.checkout, self._location.folder, "HEAD")
        changed = await project.changed_since(before)
        by = {name: authors.of(name, agent.began) for name in changed}
        own = {name: entry for name, entry in changed.items() if agent.id in by[name]}
        stray = {name: entry for name, entry in changed.items() if agent.before and not by[name]}
        return own | (await project.read(agent.files, agent.origin) if agent.files else {}), stray

    async def _against(self, project: Comparison, own: Edits, left_out: Edits) -> Change:
        agent = self._agent
        repo, start = await project.without(left_out | own)
        repo = repo.model_copy(update={"link": links(agent.workflow, agent.checkout, await project.names())})
        task = agent.task.model_copy(update={"repo": repo, "setup": agent.workflow.setup})
        if repo.source.endswith(SHADOW):  # A workspace takes its links from the repository's folder.
            for name in repo.link:
                if not (link := self._location.folder / SHADOW / name).is_symlink():
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(agent.checkout / name)
        edits = await project.read(own)
        files.vet(agent.checkout, edits)
        return Change(task, await artifacts.of_patch(task, start, edits), tuple(sorted(own)))

    async def _checks_pass(self, change: Change) -> bool:
        """Whether the change passes the checks. This is not recorded, so it uses no attempt."""
        gate, task, workflow = self._gate, change.task, self._agent.workflow
        try:
            baseline = await gate.baseline(task, workflow)
        except SetupError:
            return False
        evidence = await gate.examine(await gate.unpack(task, workflow, change.artifact, baseline))
        return all(check.passed for check in evidence.checks)


def links(workflow: WorkflowSpec, checkout: Path, names: Collection[str]) -> tuple[str, ...]:
    """What checks get from the checkout: the workflow's `link` or, if it has no `setup` either, a guess."""
    return workflow.link if workflow.link or workflow.setup else dependencies(checkout, names)


def dependencies(checkout: Path, names: Collection[str]) -> tuple[str, ...]:
    """The virtual environments and `node_modules` that lie beside a manifest, and are not among `names`."""
    homes = {checkout, *((checkout / name).parent for name in names if Path(name).name in MANIFESTS)}
    found = {
        path.relative_to(checkout).as_posix()
        for home in homes
        for path in (*home.glob("node_modules"), *(mark.parent for mark in home.glob(f"*/{files.VENV_MARK}")))
    }
    return tuple(sorted(found - {each for name in names for each in (name, *files.parents(name))}))


async def has_commit(checkout: Path) -> bool:
    if git.git_root(checkout) != checkout:
        return False
    return bool(await git.user_git(checkout, "rev-list", "-1", "--ignore-missing", "HEAD", "--"))


async def snapshot(checkout: Path, store: Path, base: str = "worktree") -> RepoSpec:
    """Snapshot `checkout` as it is now or, with the `base` HEAD, as it was last committed."""
    if await has_commit(checkout):
        return (await asyncio.to_thread(pin, str(checkout), base, store.parent))[0]
    make_store_folder(store)
    with (store / f"{SHADOW}.lock").open("w") as lock:
        await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
        return RepoSpec(source=f"{store.name}/{SHADOW}", commit=await _shadow(checkout, store / SHADOW, base))


async def _shadow(checkout: Path, folder: Path, base: str) -> str:
    repository = git.Repository(folder)
    if not (folder / "HEAD").exists():
        git.create(folder, "")
    empty = await repository.id("commit-tree", "-m", "Nothing", await repository.id("write-tree"))
    if base == "HEAD":
        return empty
    found = await Start(repository, Clone(folder, b""), empty).names(checkout)
    names = {name for name in found if Path(name).name != ".env"}  # No ignore file keeps it from the journal.
    return await repository.commit(empty, await asyncio.to_thread(files.gather, checkout, names))
