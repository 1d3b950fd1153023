"""Checks and records decisions and submissions, and cancels tasks whose needs can never be met."""

from collections.abc import Callable, Iterator, Sequence

from orchestrator.journal.commit import Commit
from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.journal.journal import Journal
from orchestrator.journal.location import Location
from orchestrator.journal.remedies import with_remedy
from orchestrator.loop.machine import Trigger, advance, allows
from orchestrator.model import event as e
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.history import History
from orchestrator.model.status import SETTLED, State

EventMaker = Callable[[History], e.Event]


def decide(
    journal: Journal, tasks: Sequence[TaskRef], trigger: Trigger, event_for: EventMaker, handoff: int | None
) -> list[TaskRef]:
    """Record an event for all the tasks or none. With `handoff`, refuse a task that is past that one.

    Taking an accepted task back restarts the tasks that were built on it. Those are returned.
    """

    def work(commit: Commit) -> list[TaskRef]:
        taken_back = []
        for task in tasks:
            claim = commit.seize(task)
            history = claim.history
            # A decision that names a handoff answers that one, so it never takes accepted work back.
            if not allows(history, trigger) or (history.accepted and handoff is not None):
                why = _why_not(history, trigger, task.run, journal.location)
                raise OrchestratorError(f"Cannot {trigger} {task.id}: {why}")
            if handoff is not None and handoff != history.handoffs:
                raise OrchestratorError(
                    f"Cannot {trigger} {task.id}: it was tried again since you looked. Read its log."
                )
            if history.accepted:
                commit.disown(task)
                taken_back.append(task)
            commit.append(claim, [advance(history, event_for(history), trigger)])
        return [each for task in taken_back for each in _restart_dependants(commit, task)]

    restarted = journal.commit(work)
    for run in {task.run for task in tasks}:
        cancel_doomed(journal, run)
    return restarted


def restart(journal: Journal, task: TaskRef, event: e.Restarted) -> None:
    """Have a task begin again on a new base. Its work was right on the old one, so nothing is disowned."""

    def work(commit: Commit) -> None:
        claim = commit.seize(task)
        if not allows(claim.history, "restart"):
            why = _why_not(claim.history, "restart", task.run, journal.location)
            raise OrchestratorError(f"Cannot mend {task.id}: {why}")
        commit.append(claim, [advance(claim.history, event, "restart")])

    journal.commit(work)


def _restart_dependants(commit: Commit, task: TaskRef) -> Iterator[TaskRef]:
    event = e.Restarted(reason=f"it was built on {task.id}, which was taken back")
    for dependant in commit.dependants(task):
        claim = commit.seize(dependant)
        if (claim.history.standing or claim.history.baseline) and allows(claim.history, "restart"):
            commit.append(claim, [advance(claim.history, event, "restart")])
            yield dependant


def answered(history: History) -> int | None:
    """The number of the task's open handoff, or None if it is not handed off."""
    return history.handoffs if history.state is State.HANDOFF else None


def cancel_doomed(journal: Journal, run: RunRef) -> None:
    """Cancel the tasks that wait for one that will never be accepted."""

    def work(commit: Commit) -> None:
        for task, why in doomed:
            claim = commit.seize(task)
            if claim.history.state is State.QUEUED:
                event = e.Decided(action="cancel", by="orchestrator", note=why)
                commit.append(claim, [advance(claim.history, event, "cancel")])

    while doomed := journal.index.doomed(run):
        journal.commit(work)


def _why_not(history: History, trigger: Trigger, run: RunRef, store: Location) -> str:
    if trigger == "abandon" and not history.task.external:
        return "its worker is not external. `cancel` stops it."
    decisions = [entry.event for entry in history.entries if isinstance(entry.event, e.Decided)]
    if history.state in SETTLED:
        by = "the gate" if history.accepted_by == "gate" else decisions[-1].by if decisions else "a person"
        note = f" ({decisions[-1].note})" if decisions and by != "the gate" and decisions[-1].note else ""
        return f"it was already {history.state} by {by}{note}."
    if history.state is State.PAUSED:
        reason = with_remedy(history.reason or "", history.remedy or "resume", run.id, store)
        return f"it is paused, not handed off. {reason}"
    sent_back = f", since {history.retry.by} asked for another attempt" if history.retry else ""
    return f"it is {history.state}{sent_back}. Only a handed-off task waits for a decision."
