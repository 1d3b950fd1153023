"""`checkout` and `apply`, which copy work out of the store, and the choice of the work to deliver."""

import os
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from graphlib import TopologicalSorter
from pathlib import Path

from orchestrator.delivery.apply import Applied, apply_work
from orchestrator.git.moving import Patch, move
from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.journal.paging import walk
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.event import Delivered
from orchestrator.model.history import History
from orchestrator.model.status import SETTLED, State, TaskName, TaskStatus
from orchestrator.project import Project
from orchestrator.reports.wording import FLAGS
from orchestrator.workspace.workspaces import Workspaces

Histories = dict[TaskRef, History]


async def checkout(
    project: Project, task: TaskName, folder: str | os.PathLike[str], attempt: int | None
) -> None:
    _, history = project.look_up(task)
    number, work = history.attempt_with_work(attempt)
    made_on, now = history.attempts[number - 1].task, history.task
    async with project.gate() as gate:
        roots = gate.workspaces.roots
        # `submit` compares the folder with the present start, so older work is put on that where it fits.
        if (
            history.state is State.HANDOFF
            and work.patch
            and made_on.repo
            and now.repo not in (None, made_on.repo)
        ):
            assert now.repo
            moved = await move(roots.cache, Patch(made_on.repo, work.patch), now.repo, roots.checkout(now))
            if not moved.conflicts:
                made_on, work = now, work.model_copy(update={"patch": moved.patch})
        await gate.workspaces.export(made_on, work, Path(folder))


class Applier:
    """Applies tasks one after another. What it has written is not read or merged again for a later one."""

    def __init__(self, project: Project, workspaces: Workspaces) -> None:
        self._project, self._workspaces = project, workspaces
        self._applied: set[TaskRef] = set()
        self._patches: defaultdict[str, set[bytes]] = defaultdict(set)
        """By repository."""

    async def apply(self, task: TaskName) -> Applied:
        project = self._project
        ref, history = project.look_up(task)
        work, needed = history.accepted_work(), with_needs(project, [ref], without=self._applied)
        if reason := why_withheld(project, needed):
            raise OrchestratorError(f"Cannot apply {ref.id}: {reason}")
        start, given = history.task.repo, history.given.repo
        written = self._patches[start.source if start else ""]
        earlier = [patch for patch in start.patches if patch not in given.patches] if start and given else []
        earlier = [patch for patch in earlier if patch not in written]
        for each, theirs in needed.items():
            attempt = theirs.accepted
            # Its recheck may have brought along the rest of the branch, which nobody asked for.
            if attempt and attempt.was_mended and attempt.rechecked and attempt.rechecked[1].patch in earlier:
                raise OrchestratorError(
                    f"Cannot apply {ref.id}: it is built on {each.id}, which was mended to fit a branch. "
                    f"To commit both: {project.location.command('land', str(ref))}"
                )
        applied = await apply_work(self._workspaces, history.task, work, earlier)
        written.update([*earlier, work.patch])
        if work.left_out:
            project.report(ref.run.id, "warning", f"{ref.id}: {work.omission}")
        for each, theirs in needed.items():
            made = theirs.accepted and theirs.accepted.artifact
            if made and (each == ref or made.patch in earlier):
                event = Delivered(artifact_hash=made.hash, path=project.location.stored(applied.path))
                record_delivery(project, each, theirs, event)
                self._applied.add(each)
        return applied


def to_apply(project: Project) -> list[TaskStatus]:
    """What `apply --all` takes: the latest run's accepted changes and files, but none that was committed."""
    accepted = {ref: each for ref, each in latest(project).items() if each.accepted and not each.in_start}
    files = (ref for ref, each in accepted.items() if each.task.output or each.accepted_work().kind != "text")
    return list(map(project.index.task_status, files))


def to_land(project: Project, tasks: Sequence[TaskName], every: bool) -> tuple[Histories, Histories]:
    """What `land` takes, in order: those tasks, or the accepted changes of the latest run or of `every` run.

    Also gives the tasks that once landed and are no longer accepted.
    """
    if tasks and every:
        raise OrchestratorError("Name the tasks to land, or give --all, but not both.")
    if tasks:
        named = list(map(project.index.task, tasks))
        if others := [ref.id for ref in named if not _changes(project.journal.history(ref))]:
            raise OrchestratorError(f"{others[0]} changes no repository. `apply` or `output` gives its work.")
        return changes_of(project, named), {}
    scope = changes_of(project, _every_task(project) if every else walk(project.index, project.index.run()))
    standing = before_rechecks(project, scope).items()
    wanted = changes_of(project, (ref for ref, each in standing if each.accepted or was_sent_back(each)))
    wanted = {ref: each for ref, each in wanted.items() if each.accepted or each.state not in SETTLED}
    withdrawn = {ref: each for ref, each in scope.items() if ref not in wanted and deliveries_of(each)}
    if not wanted and not withdrawn:
        where = "project" if every else "latest run"
        raise OrchestratorError(f"The {where} has no accepted change to a repository. Name the tasks.")
    return wanted, withdrawn


def before_rechecks(project: Project, histories: Histories) -> Histories:
    """The same, but work that awaits a recheck is still accepted, unless what it was built on has gone."""
    found: Histories = {}
    names: dict[tuple[RunRef, str], str] = {}
    waiting = (ref for ref, history in histories.items() if history.awaits_recheck)
    for ref, history in with_needs(project, waiting).items():
        inputs = {name: names.get((ref.run, name), "") for name in history.task.needs}
        attempt = history.rechecking if history.awaits_recheck else None
        if attempt and all(inputs.values()) and attempt.basis.has_inputs(inputs):
            found[ref] = history.before_recheck()
        if accepted := found.get(ref, history).accepted:
            names[ref.run, ref.id] = accepted.name
    return {ref: found.get(ref, history) for ref, history in histories.items()}


def _every_task(project: Project) -> Iterable[TaskRef]:
    """The tasks of all runs, but for those that a later run has superseded."""
    return (project.index.task(task) for run in project.index.overview() for task in run.tasks)


def is_same_task(project: Project, one: TaskRef, other: TaskRef) -> bool:
    """Whether they are one task, in two runs of one file."""
    [first], [second] = project.index.runs(one.run), project.index.runs(other.run)
    return one.id == other.id and bool(first.source) and first.source == second.source


def changes_of(project: Project, refs: Iterable[TaskRef]) -> Histories:
    """Those of these tasks and their needs that change a repository. Of phases, only the last counts."""
    histories = with_needs(project, refs)
    drafts = {(ref.run, each.given.continues) for ref, each in histories.items()}
    return {
        ref: each for ref, each in histories.items() if _changes(each) and (ref.run, ref.id) not in drafts
    }


def _changes(history: History) -> bool:
    return bool(history.task.repo) and not history.task.read_only


def was_sent_back(history: History) -> bool:
    """Whether a landing has given the task a branch as its start."""
    return bool(history.restart and history.restart.task)


def deliveries_of(history: History) -> list[Delivered]:
    """Each time that any work of the task has landed, the latest last."""
    events = (entry.event for entry in history.entries)
    return [event for event in events if isinstance(event, Delivered) and event.branch]


def latest(project: Project) -> Histories:
    """The tasks of the latest run in the order of their needs, less the phases that a later one continues."""
    tasks = with_needs(project, walk(project.index, project.index.run()))
    drafts = {history.given.continues for history in tasks.values()}
    return {ref: history for ref, history in tasks.items() if ref.id not in drafts}


def with_needs(project: Project, refs: Iterable[TaskRef], without: Container[TaskRef] = ()) -> Histories:
    """These tasks and all that they need, directly or not. Each comes after its needs."""
    found: Histories = {}
    waiting, needs = list(refs), {}
    for ref in waiting:
        if ref not in found:
            found[ref] = project.journal.history(ref)
            named = (project.index.task(f"{ref.run.id}/{name}") for name in found[ref].task.needs)
            needs[ref] = [each for each in named if each not in without]
            waiting += needs[ref]
    return {ref: found[ref] for ref in TopologicalSorter(dict.fromkeys(found, ()) | needs).static_order()}


def all_needs(project: Project, refs: Iterable[TaskRef]) -> dict[TaskRef, list[TaskRef]]:
    """What each of these tasks needs, directly or not."""
    histories = with_needs(project, refs)
    named = {(ref.run, ref.id): ref for ref in histories}
    found: dict[TaskRef, list[TaskRef]] = {}
    for ref, history in histories.items():
        direct = [named[ref.run, name] for name in history.task.needs]
        found[ref] = list(dict.fromkeys([*direct, *(each for need in direct for each in found[need])]))
    return found


def why_withheld(project: Project, refs: Iterable[TaskRef]) -> str | None:
    """Why the work of one of these tasks must not be delivered."""
    for status in map(project.index.task_status, refs):
        if status.flagged:
            return (
                f"the work of {status.id} is {FLAGS[status.flagged]}. To have it done again: "
                f"{project.location.command('retry', status.ref)}"
            )
    return None


def record_delivery(project: Project, ref: TaskRef, history: History, event: Delivered) -> None:
    """Note a delivery, unless it only repeats one."""
    if event not in history.deliveries:
        project.journal.note(ref, event)
