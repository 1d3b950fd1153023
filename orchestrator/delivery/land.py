"""`land`: a merge queue that commits accepted work to a branch, and checks each tree that was not graded."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.delivery.apply import checkout_of
from orchestrator.delivery.choice import (
    Histories,
    latest,
    record_delivery,
    why_withheld,
    with_needs,
)
from orchestrator.gate.gate import Gate
from orchestrator.git.branch import TASK_TRAILER, WORK_TRAILER, Branch, Merged
from orchestrator.journal.index import TaskRef
from orchestrator.loop.decisions import restart
from orchestrator.model import event as e
from orchestrator.model.artifact import Artifact
from orchestrator.model.errors import DiskFull, OrchestratorError, SetupError, as_usage_error
from orchestrator.model.grade import Baseline, CheckResult, Submission
from orchestrator.model.history import History
from orchestrator.model.status import TaskName
from orchestrator.model.task import CheckSpec, RepoSpec, TaskSpec
from orchestrator.model.text import excerpt
from orchestrator.project import Project
from orchestrator.reports.export import markdown
from orchestrator.reports.wording import counted, proof_of, visible
from orchestrator.runs.drive import drive_tasks, require_for

SUBJECT_WIDTH = 72
OUTPUT_SHOWN = 2000
CRITIQUE_LIMIT = 20_000
MOST_MENDS = 3
"""Mended work may turn another task's check red, and then goes back once more with that check."""


@dataclass(frozen=True, slots=True)
class LandedTask:
    """One task of a landing: the `commit` that holds its work, or the `reason` why it was left out."""

    id: str
    commit: str | None
    reason: str | None = None
    mendable: bool = False
    """It conflicts or turns a check red, which `mend` asks its worker to put right."""


@dataclass(frozen=True, slots=True)
class Landing:
    """The result of `land`."""

    branch: str
    tasks: tuple[LandedTask, ...]
    pull_requests: tuple[str, ...] = ()

    @property
    def landed(self) -> bool:
        """Whether no task was left out."""
        return all(task.commit for task in self.tasks)


@dataclass(frozen=True, slots=True)
class Obstacle:
    """Why work does not fit on the branch, with what its worker needs to mend that."""

    merged: Merged
    reason: str
    critique: str
    checks: list[CheckSpec] = field(default_factory=list)
    """Those of other tasks that it turns red."""


async def land(
    project: Project, tasks: Sequence[TaskName], name: str | None, onto: str | None, mend: bool, pr: bool
) -> Landing:
    wanted, histories = _choose(project, tasks)
    if pr and not shutil.which("gh"):
        raise OrchestratorError("--pr needs GitHub's `gh` on PATH. Install it, then run `gh auth login`.")
    name = name or f"orchestrator/{max(wanted, key=lambda ref: ref.run.key).run.id}"
    async with project.gate() as gate:
        with as_usage_error("Cannot land"):
            groups: dict[Path, Histories] = {}
            for ref in wanted:
                checkout = await checkout_of(gate.workspaces, histories[ref].task)
                groups.setdefault(checkout, {})[ref] = histories[ref]
            queues = [MergeQueue(project, gate, checkout, name, its) for checkout, its in groups.items()]
            for queue in queues:
                await queue.open(onto)
            # Mending comes second, so that no task that fits as it is has to make way for a mended one.
            for mending in sorted({False, mend}):
                reasons = await _take_turns(project, histories, queues, mending)
        commits = {ref: commit for queue in queues for ref, commit in queue.commits.items()}
        with as_usage_error(f"The work is on {name}, but no pull request was opened"):
            opened = [await queue.open_pull_request(onto) for queue in queues if pr and queue.branch.exists]
    mendable = {ref for queue in queues for ref in queue.obstacles} - commits.keys()
    results = (LandedTask(ref.id, commits.get(ref), reasons.get(ref), ref in mendable) for ref in wanted)
    return Landing(name, tuple(results), tuple(opened))


def _choose(project: Project, tasks: Sequence[TaskName]) -> tuple[list[TaskRef], Histories]:
    """The tasks to land, in order, and the histories of those and of all that they need."""
    named = list(map(project.index.task, tasks)) or [
        ref for ref, each in latest(project).items() if _changes(each) and (each.accepted or _mended(each))
    ]
    if not named:
        raise OrchestratorError("The latest run has no accepted change to a repository. Name the tasks.")
    histories = with_needs(project, named)
    if others := [ref.id for ref in named if not _changes(histories[ref])]:
        raise OrchestratorError(f"{others[0]} changes no repository. `apply` or `output` gives its work.")
    drafts = {(ref.run, each.given.continues) for ref, each in histories.items()}
    wanted = [ref for ref, each in histories.items() if _changes(each) and (ref.run, ref.id) not in drafts]
    return wanted, histories


def _changes(history: History) -> bool:
    return bool(history.task.repo) and not history.task.read_only


def _mended(history: History) -> bool:
    return bool(history.restart and history.restart.task)


async def _take_turns(
    project: Project, histories: Histories, queues: list["MergeQueue"], mend: bool
) -> dict[TaskRef, str]:
    """Give each task its turn in its queue, and return why some were left out."""
    reasons: dict[TaskRef, str] = {}
    for ref, history in histories.items():
        unmet = [each.id for each in reasons if each.run == ref.run and each.id in history.given.needs]
        reason = why_withheld(project, [ref])
        if unmet and not reason:
            reason = f"it needs {unmet[0]}, but that was left out"
        for queue in queues:
            if not reason and ref in queue.histories and ref not in queue.commits:
                reason = await queue.take(ref, mend)
        if reason:
            reasons[ref] = reason
    return reasons


class MergeQueue:
    """Lands tasks on a branch of one repository. The trailers of its commits say what is there already."""

    def __init__(self, project: Project, gate: Gate, checkout: Path, name: str, histories: Histories) -> None:
        self._project, self._gate, self.histories = project, gate, histories
        self.branch = Branch(checkout, project.location.stored(checkout), name, gate.workspaces.roots.cache)
        self.commits: dict[TaskRef, str] = {}
        self._landed: dict[str, tuple[str, str]] = {}
        self._before: list[History] = []
        """The tasks that are on the branch, whose checks must stay green."""
        self.obstacles: dict[TaskRef, Obstacle] = {}

    async def open(self, onto: str | None) -> None:
        starts = [self.histories[ref].first_start for ref in sorted(self.histories, key=lambda r: r.run.key)]
        await self.branch.open(starts[-1].commit, onto)
        self._landed = await self.branch.landed(since=starts[0].commit)
        known = (self._project.index.named(*name.partition("/")[::2]) for name in self._landed)
        self._before = [self._project.journal.history(ref) for ref in known if ref]

    async def take(self, ref: TaskRef, mend: bool) -> str | None:
        """Land one task, or return why it is left out."""
        mends = MOST_MENDS if mend and not self.histories[ref].task.external else 0
        if mend and _mended(self.histories[ref]) and self.histories[ref].due:  # An earlier `land` stopped.
            await drive_tasks(self._project, [ref])
        while (history := self._project.journal.history(ref)).accepted:
            obstacle = self.obstacles.get(ref)
            if not obstacle or obstacle.merged.tip != self.branch.tip:
                obstacle = await self._try(ref, history)
            if not obstacle:
                return None
            if not mends:
                self.obstacles[ref] = obstacle
                return obstacle.reason
            mends -= 1
            await self._mend(ref, history, obstacle)
        status = self._project.index.task_status(ref)
        return f"it is not accepted, but {status.state}. {status.reason or ''}".strip()

    async def open_pull_request(self, onto: str | None) -> str:
        runs, first = dict.fromkeys(ref.run for ref in self.histories), next(iter(self.histories))
        title = _subject(self.histories[next(iter(self.commits), first)].task)
        more = f" (and {len(self.commits) - 1} more)" * (len(self.commits) > 1)
        body = "\n".join("".join(markdown(self._project.journal, run)) for run in runs)
        return await self.branch.open_pull_request(onto, title + more, body)

    async def _try(self, ref: TaskRef, history: History) -> Obstacle | None:
        """Commit the task's work, unless it is there already or does not fit."""
        branch, work, start = self.branch, history.accepted_work(), history.first_start
        same = {at: name for name, (at, its) in self._landed.items() if its == work.hash}
        commit = next((at for at, name in same.items() if name.partition("/")[2] == ref.id), None)
        if not commit and history.in_start and not start.patches and await branch.holds(start.commit):
            commit = start.commit
        if not commit:
            assert history.task.repo
            earlier = self._landed.get(str(ref)) or self._landed.get(f"{ref.run.id}/{history.task.continues}")
            merged = await branch.merge(history.task.repo, work.patch, earlier[0] if earlier else None)
            if obstacle := _conflict(merged, work) or await self._check(ref, history, merged):
                return obstacle
            if merged.patch:
                await branch.commit(merged, _message(ref, history, merged))
            commit = branch.tip
        if not branch.exists:  # The work was in its start.
            await branch.move(branch.tip)
        self.commits[ref] = commit
        self._before.append(history)
        event = e.Delivered(artifact_hash=work.hash, path=branch.source, branch=branch.name, commit=commit)
        record_delivery(self._project, ref, history, event)
        return None

    async def _check(self, ref: TaskRef, history: History, merged: Merged) -> Obstacle | None:
        """Run this task's checks and those of the tasks before it, unless the gate has passed this tree."""
        graded = merged.tree == history.accepted_work().hash
        if graded and not _mended(history):
            return None
        own, others = _checks_of([history]), _checks_of(self._before)
        red: list[tuple[History, CheckSpec, CheckResult]] = []
        for key, (owner, check) in (own | others | own).items():
            if graded and key in own:
                continue
            self._project.report(ref.run.id, "checking", f"{ref.id}: checking {_named(owner, check)}")
            result = await self._run(owner, check, merged.patch)
            if not result.passed and (key in own or not await self._was_red(owner, check)):
                await self._require_working(owner, check)
                red.append((owner, check, result))
        return _failure(merged, history, red) if red else None

    async def _was_red(self, owner: History, check: CheckSpec) -> bool:
        """Whether a check fails on the branch as it stands. A run that did not finish does not show that."""
        result = await self._run(owner, check, b"")
        return result.finished and not result.passed

    async def _run(self, owner: History, check: CheckSpec, patch: bytes) -> CheckResult:
        # The tree is the start and not the work, since each change in it has passed its own task's rules.
        task, nothing = self._on_tip(owner.task, patch), Artifact(kind="patch", hash="")
        tree = Submission(task, owner.workflow, nothing, owner.baseline or Baseline(), ())
        try:
            return (await self._gate.run_checks(tree, [check]))[0]
        except DiskFull:
            raise
        except SetupError as error:  # Two changes that each install may not do so together.
            await self._require_working(owner, check)
            return CheckResult(name=check.name, passed=False, output=str(error))

    async def _require_working(self, owner: History, check: CheckSpec) -> None:
        """Raise SetupError if a check now fails the work that it passed, since no merge is to blame."""
        if not owner.accepted:
            return
        work, baseline = owner.accepted_work(), owner.baseline or Baseline()
        graded = await self._gate.unpack(owner.task, owner.workflow, work, baseline)
        [result] = await self._gate.run_checks(graded, [check])
        grade = owner.accepted.grade
        if not result.passed and grade and any(each.name == check.name for each in grade.checks):
            output = "" if check.hidden else f"\n{excerpt(result.output, OUTPUT_SHOWN)}"
            raise SetupError(
                f"Cannot go on: {_named(owner, check)} now fails on the very work that it passed. "
                f"The machine has changed, or the check is flaky. Mend that, and land again.{output}"
            )

    async def _mend(self, ref: TaskRef, history: History, obstacle: Obstacle) -> None:
        """Send the task back to its worker, on the tip, with the checks that it turned red as its own."""
        assert history.accepted
        for agent in history.workflow.agents:
            await require_for(self._project, [str(ref)], agent)
        checks = (*history.task.checks, *obstacle.checks)
        task = self._on_tip(history.task, b"").model_copy(update={"checks": checks})
        draft = Artifact(kind="patch", hash=obstacle.merged.tree, patch=obstacle.merged.patch)
        event = e.Restarted(reason=obstacle.critique, task=task, draft=draft, rung=history.accepted.rung)
        self.obstacles.pop(ref, None)
        self._project.listen()
        restart(self._project.journal, ref, event)
        await drive_tasks(self._project, [ref])

    def _on_tip(self, task: TaskSpec, patch: bytes) -> TaskSpec:
        patches = (patch,) if patch else ()
        repo = RepoSpec(source=self.branch.source, commit=self.branch.tip, patches=patches, link=task.links)
        return task.model_copy(update={"repo": repo})


def _checks_of(histories: Sequence[History]) -> dict[str, tuple[History, CheckSpec]]:
    """Each distinct check of these tasks, but for those whose failure a person has overruled."""
    found = {}
    for history in histories:
        grade = history.accepted and history.accepted.grade
        overruled = {result.name for result in grade.checks if not result.passed} if grade else set()
        setting = history.task.model_dump_json(include={"setup", "files", "dir"})
        for check in history.task.checks:
            if check.name not in overruled:
                command = check.model_dump_json(exclude={"name", "sources", "timeout"})
                found[setting + command] = history, check
    return found


def _named(owner: History, check: CheckSpec) -> str:
    return f"{'a hidden check' if check.hidden else f'`{check.name}`'} of {owner.task.id}"


def _conflict(merged: Merged, work: Artifact) -> Obstacle | None:
    if not merged.conflicts:
        return None
    reason = f"it conflicts with the branch. {'; '.join(merged.conflicts)}"
    patch = excerpt(work.patch.decode(errors="replace"), CRITIQUE_LIMIT)
    advice = "Those files lack your change. Make it again, and keep what others have put there."
    return Obstacle(merged, reason, f"Your change was this, and {reason}\n{advice}\n\n{patch}")


def _failure(merged: Merged, history: History, red: list[tuple[History, CheckSpec, CheckResult]]) -> Obstacle:
    reason = f"merged with the branch, it fails {', '.join(_named(owner, check) for owner, check, _ in red)}"
    outputs = (
        excerpt(result.output, CRITIQUE_LIMIT // len(red)) for _, check, result in red if not check.hidden
    )
    theirs = [
        check.model_copy(
            update={"name": f"{owner.task.id}: {check.name}", "files": owner.task.files | check.files}
        )
        for owner, check, _ in red
        if owner is not history
    ]
    return Obstacle(
        merged, reason, "\n\n".join([f"Your change is in place, but {reason}.", *outputs]), theirs
    )


def _subject(task: TaskSpec) -> str:
    """The first sentence of the prompt, after the task's id if its prompt is shared by the rows of `each`."""
    prompt = task.prompt[task.preamble :]
    line = next((line for line in prompt.splitlines() if line.strip("# \t")), task.id)
    words = visible(" ".join(line.lstrip("# \t").split())).partition(". ")[0].removesuffix(".")
    subject = f"{visible(task.id)}: {words}" if task.row else words
    return subject if len(subject) <= SUBJECT_WIDTH else f"{subject[: SUBJECT_WIDTH - 1].rsplit(' ', 1)[0]}…"


def _message(ref: TaskRef, history: History, merged: Merged) -> str:
    work, grade = history.accepted_work(), history.accepted and history.accepted.grade
    facts = ["Accepted by the gate" if history.accepted_by == "gate" else "Approved by a person"]
    if grade:
        passed = sum(result.passed for result in grade.checks)
        checked = f"{passed} of {counted(len(grade.checks), 'check')} passed" if grade.checks else ""
        facts += [f"score {grade.score:g}", checked, proof_of(grade)]
    again = merged.tree != work.hash and history.task.checks
    evidence = f"{', '.join(filter(None, facts))}.\n" + "Checked again after the merge.\n" * bool(again)
    return f"{_subject(history.task)}\n\n{evidence}\n{TASK_TRAILER}: {ref}\n{WORK_TRAILER}: {work.hash}\n"
