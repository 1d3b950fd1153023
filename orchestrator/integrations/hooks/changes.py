"""Finds the changes that one subagent made, in a checkout that the user and other agents also edit."""

import asyncio
import fcntl
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.gate.gate import Gate
from orchestrator.git import repository as git
from orchestrator.git.checkout import pin
from orchestrator.git.clones import Cache
from orchestrator.git.start import Start, converted, open_start, untracked_in, with_line_ends
from orchestrator.integrations.hooks.transcript import Authors, Transcript
from orchestrator.journal.sqlite import make_store_folder
from orchestrator.model.artifact import Artifact
from orchestrator.model.base import Record
from orchestrator.model.errors import NeedsPerson, SetupError
from orchestrator.model.task import RepoSpec, TaskSpec
from orchestrator.model.workflow import WorkflowSpec
from orchestrator.system import files
from orchestrator.system.files import Edits, git_root
from orchestrator.system.locks import wait_for_lock
from orchestrator.toolchains.roles import is_manifest
from orchestrator.workspace import artifacts

PARENT = ""
SHADOW = "snapshots.git"
"""A git repository in the store, for snapshots of a project that has no commit of its own."""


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
    forerunners: dict[str, float] = {}
    """The subagents that had its task before it, and when each began."""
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


async def _tree(cache: Cache, now: Start, earlier: RepoSpec) -> str:
    """The tree of an earlier snapshot, in the repository of the current one."""
    clone = await cache.clone(earlier)
    if clone.folder != now.clone.folder:  # Another worktree, or the project got its first commit meanwhile.
        now.repository.borrow(git.Repository(clone.folder))
    return await now.repository.apply(earlier.commit, b"".join(earlier.patches))


class Separation:
    """Finds the change that `agent` made. `siblings` are the subagents whose own work is unfinished."""

    def __init__(self, gate: Gate, store: Path, agent: Subagent, siblings: Sequence[Subagent]) -> None:
        self._gate, self._store, self._agent = gate, store, agent
        self._siblings = [each for each in siblings if each.checkout == agent.checkout]

    async def change(self) -> Change:
        agent, repo = self._agent, await snapshot(self._agent.checkout, self._store)
        async with open_start(self._gate.workspaces.roots.cache, repo) as now:
            authors = self._authors()
            own, stray = await self._undo(now, authors, agent)
            change = await self._against(repo, now, own, stray)
            if not (change.artifact.patch and change.task.checks):
                return change
            half_made: Edits = {}
            for sibling in sorted(self._siblings, key=lambda each: -each.began):
                half_made |= (await self._undo(now, authors, sibling))[0]
            if not half_made or await self._checks_pass(change):
                return change
            if shared := sorted(half_made.keys() & own.keys()):
                reason = f"The checks fail while another subagent is also editing {', '.join(shared)}."
                raise NeedsPerson("ungraded", reason)
            return await self._against(repo, now, own, stray | half_made)

    async def put_back(self, repo: RepoSpec, patch: bytes) -> tuple[list[str], list[str]]:
        """Undo failed work where nobody else has touched it. Gives the files put back, and those left."""
        agent, authors = self._agent, self._authors()
        began = agent.forerunners | {agent.id: agent.began}
        async with open_start(self._gate.workspaces.roots.cache, repo) as start:
            before, after = await start.unpack(patch)
        found = files.gather(agent.checkout, after)
        for name in await converted(agent.checkout, found):
            for side in (before, after):
                side[name] = with_line_ends(side[name], b"\r\n")
        untouched = {
            name: before[name]
            for name in after
            if found[name] == after[name] and authors.only(name, min(began.values()), began.keys())
        }
        files.lay(agent.checkout, untouched)
        return sorted(untouched), sorted(after.keys() - untouched.keys())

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

    async def _undo(self, now: Start, authors: Authors, agent: Subagent) -> tuple[Edits, Edits]:
        """The files that `agent` changed, and those that no agent's tool accounts for, as they were before.

        The second kind is neither charged nor trusted: it may be the user's, or a process left behind.
        """
        cache = self._gate.workspaces.roots.cache
        before = agent.before or await snapshot(agent.checkout, self._store, "HEAD")
        changed, _ = await now.repository.diff(await _tree(cache, now, before), now.commit)
        by = {name: authors.of(name, agent.began) for name in changed}
        own = {name: entry for name, entry in changed.items() if agent.id in by[name]}
        stray = {name: entry for name, entry in changed.items() if agent.before and not by[name]}
        if agent.files and agent.origin:
            own |= await now.repository.read(await _tree(cache, now, agent.origin), agent.files)
        return own, stray

    async def _against(self, repo: RepoSpec, now: Start, own: Edits, left_out: Edits) -> Change:
        """The change of the files in `own`, from a start in which they and `left_out` are as they were."""
        agent = self._agent
        start = replace(now, commit=await now.repository.commit(now.commit, left_out | own))
        patch = await now.repository.patch(repo.commit, start.commit)
        link = links(agent.workflow, agent.checkout, await now.repository.listing(now.commit))
        repo = repo.model_copy(update={"patches": (patch,) if patch else (), "link": link})
        task = agent.task.model_copy(update={"repo": repo, "setup": agent.workflow.setup})
        if repo.source.endswith(SHADOW):  # A workspace takes its links from the repository's folder.
            for name in link:
                if not (path := self._store / SHADOW / name).is_symlink():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.symlink_to(agent.checkout / name)
        edits = await now.repository.read(now.commit, own)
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
    """What checks get from the checkout: the workflow's `link` or, if it has no `setup` either, a guess.

    The guess is the virtual environments and `node_modules` beside a manifest that are not among `names`.
    """
    if workflow.link or workflow.setup:
        return workflow.link
    homes = {checkout, *((checkout / name).parent for name in names if is_manifest(name))}
    found = {
        path.relative_to(checkout).as_posix()
        for home in homes
        for path in (*home.glob("node_modules"), *(mark.parent for mark in home.glob(f"*/{files.VENV_MARK}")))
    }
    return tuple(sorted(found - {each for name in names for each in (name, *files.parents(name))}))


async def snapshot(checkout: Path, store: Path, base: str = "worktree") -> RepoSpec:
    """Snapshot `checkout` as it is now or, with the `base` HEAD, as it was last committed."""
    head = ("rev-list", "-1", "--ignore-missing", "HEAD", "--")
    if git_root(checkout) == checkout and await git.user_git(checkout, *head):
        return (await asyncio.to_thread(pin, str(checkout), base, store.parent))[0]
    make_store_folder(store)
    with await wait_for_lock(store / f"{SHADOW}.lock", fcntl.LOCK_EX):
        return RepoSpec(source=f"{store.name}/{SHADOW}", commit=await _shadow(checkout, store / SHADOW, base))


async def _shadow(checkout: Path, folder: Path, base: str) -> str:
    repository = git.Repository(folder)
    if not (folder / "HEAD").exists():
        git.create(folder, "")
    empty = await repository.id("commit-tree", "-m", "Nothing", await repository.id("write-tree"))
    if base == "HEAD":
        return empty
    found = await untracked_in(repository, checkout)
    names = {name for name in found if Path(name).name != ".env"}  # No ignore file keeps it from the journal.
    return await repository.commit(empty, await asyncio.to_thread(files.gather, checkout, names))
