"""One subagent's work, told apart from all else that is going on in the checkout."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.gate.gate import Examiner
from orchestrator.integrations.hooks.snapshots import Comparison, dependencies, snapshot
from orchestrator.integrations.hooks.transcript import Authors, Transcript
from orchestrator.journal.location import Location
from orchestrator.model.artifact import Artifact
from orchestrator.model.base import Record
from orchestrator.model.errors import NeedsPerson, SetupError
from orchestrator.model.task import RepoSpec, TaskSpec
from orchestrator.model.workflow import WorkflowSpec
from orchestrator.workspace import artifacts, files
from orchestrator.workspace.files import Edits
from orchestrator.workspace.start import open_start
from orchestrator.workspace.workspaces import Workspaces

PARENT = ""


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
    """How many it had been given at its last attempt."""
    files: tuple[str, ...] = ()
    origin: RepoSpec | None = None
    """The start of the last attempt, which changed `files`."""
    token: str | None = None
    """Set when its rung is spent, so that the task is another's to carry on."""


@dataclass(frozen=True)
class Change:
    """`artifact` changes `files`, from the start of `task`."""

    task: TaskSpec
    artifact: Artifact
    files: tuple[str, ...]


class Separation:
    """Finds the change that `agent` made. `siblings` are the subagents whose own work is unfinished."""

    def __init__(
        self, workspaces: Workspaces, location: Location, agent: Subagent, siblings: Sequence[Subagent]
    ) -> None:
        self._workspaces, self._location, self._agent = workspaces, location, agent
        self._siblings = [each for each in siblings if each.checkout == agent.checkout]

    async def change(self) -> Change:
        agent, cache = self._agent, self._workspaces.project.cache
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
        link = dependencies(agent.checkout, await project.names())
        task = agent.task.model_copy(update={"repo": repo.model_copy(update={"link": link})})
        edits = await project.read(own)
        files.vet(agent.checkout, edits)
        return Change(task, await artifacts.of_patch(task, start, edits), tuple(sorted(own)))

    async def _checks_pass(self, change: Change) -> bool:
        """A trial that is not recorded, and so spends no attempt."""
        task, workflow = change.task, self._agent.workflow
        examiner = Examiner(self._workspaces, self._location.root)
        try:
            baseline = await examiner.baseline(task, workflow)
        except SetupError:
            return False
        changes = await self._workspaces.changes(task, change.artifact)
        evidence = await examiner.examine(task, workflow, change.artifact, changes, baseline)
        return all(check.passed for check in evidence.checks)
