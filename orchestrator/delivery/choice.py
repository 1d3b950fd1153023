"""Chooses the work to deliver, in the order of its needs."""

from collections.abc import Container, Iterable, Sequence
from graphlib import TopologicalSorter

from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.journal.paging import walk
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.event import Delivered, events_of
from orchestrator.model.history import History
from orchestrator.model.status import SETTLED, TaskName, TaskStatus
from orchestrator.project import Project
from orchestrator.reports.wording import FLAGS

Histories = dict[TaskRef, History]


def to_apply(project: Project) -> list[TaskStatus]:
    """What `apply --all` takes: the latest run's accepted changes and files, but none that was committed."""
    latest = _without_drafts(with_needs(project, walk(project.index, project.index.run())))
    accepted = {ref: each for ref, each in latest.items() if each.accepted and not each.in_start}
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
    withdrawn = {ref: each for ref, each in scope.items() if ref not in wanted and landings_of(each)}
    if not wanted and not withdrawn:
        where = "project" if every else "latest run"
        raise OrchestratorError(f"The {where} has no accepted change to a repository. Name the tasks.")
    return wanted, withdrawn


def before_rechecks(project: Project, histories: Histories) -> Histories:
    """These histories, with work that awaits a recheck counted as accepted.

    It is not counted so if the work of a task that it needs has been replaced or taken back.
    """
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
    final = _without_drafts(with_needs(project, refs))
    return {ref: history for ref, history in final.items() if _changes(history)}


def _without_drafts(histories: Histories) -> Histories:
    """Leave out the phases that a later one continues."""
    drafts = {(ref.run, history.given.continues) for ref, history in histories.items()}
    return {ref: history for ref, history in histories.items() if (ref.run, ref.id) not in drafts}


def _changes(history: History) -> bool:
    return bool(history.task.repo) and not history.task.read_only


def was_sent_back(history: History) -> bool:
    """Whether a landing has given the task a branch as its start."""
    return bool(history.restart and history.restart.task)


def landings_of(history: History) -> list[Delivered]:
    """Each time that any work of the task has landed, the latest last."""
    return [each for each in events_of(Delivered, history.entries) if each.branch]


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
