"""Checks and records decisions and submissions, and cancels tasks whose needs can never be met."""

from collections.abc import Callable, Collection, Sequence

from orchestrator.journal.activity import settle_checkpoint
from orchestrator.journal.commit import Commit
from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.journal.journal import Journal
from orchestrator.journal.location import Location
from orchestrator.journal.remedies import with_remedy
from orchestrator.loop.inputs import accepted_inputs
from orchestrator.loop.machine import Trigger, advance, allows
from orchestrator.model import event as e
from orchestrator.model.errors import NextStep, OrchestratorError
from orchestrator.model.history import NOBODY, History
from orchestrator.model.status import SETTLED, State

EventMaker = Callable[[History], e.Event]


def decide(
    journal: Journal,
    tasks: Sequence[TaskRef],
    trigger: Trigger,
    event_for: EventMaker,
    handoff: int | None,
    steers: Callable[[History], bool] = lambda _: False,
) -> list[TaskRef]:
    """Record an event for all the tasks or none. With `handoff`, refuse a task that is past that one.

    A decision on a settled task queues again those that were built on it or waited for it. They are returned.
    `steers` says of a task that the trigger is `steer` instead.
    """

    def work(commit: Commit) -> list[TaskRef]:
        was_settled = []
        for task in tasks:
            claim = commit.interrupt(task)
            history = claim.history
            settle_checkpoint(commit, task, history)
            fired = "steer" if steers(history) else trigger
            event = _checked_event(journal, task, history, fired, event_for, handoff)
            if history.state in SETTLED:
                was_settled.append(task)
            commit.append(claim, [advance(history, event, fired)])
        spared = tasks if trigger == "approve" else ()
        reason = "was approved" if trigger == "approve" else "was taken back"
        reopened = [
            each
            for task in was_settled
            for each in reopen_dependants(commit, task, f"it needs {task.id}, which {reason}", spared=spared)
        ]
        if trigger in ("approve", "retry"):
            for task in tasks:
                _require_needs(journal, task, trigger)
        return reopened

    reopened = journal.commit(work)
    for run in {task.run for task in tasks}:
        cancel_doomed(journal, run)
    return reopened


def _checked_event(
    journal: Journal,
    task: TaskRef,
    history: History,
    trigger: Trigger,
    event_for: EventMaker,
    handoff: int | None,
) -> e.Event:
    """The event of a decision, unless that does not fit the task as it now is."""
    why = _why_not(history, trigger, task.run, journal.location)
    refusal = OrchestratorError(f"Cannot {trigger} {task.id}: {why}")
    # A decision that names a handoff answers that one, so it never undoes another decision.
    if not allows(history, trigger) or (history.state in SETTLED and handoff is not None):
        raise refusal
    if handoff is not None and handoff != history.handoffs:
        raise OrchestratorError(
            f"Cannot {trigger} {task.id}: it was tried again since you looked. Read its log."
        )
    event = event_for(history)
    if not (isinstance(event, e.Decided) and event.action == "approve"):
        return event
    if history.accepted and history.accepted.number == event.attempt:
        raise refusal
    return event.model_copy(update={"inputs": accepted_inputs(journal, task.run, history.latest) or None})


def _require_needs(journal: Journal, task: TaskRef, trigger: Trigger) -> None:
    for needed in journal.index.unmet_needs(task):
        if needed.state in SETTLED:
            back = NextStep(("approve", needed.ref), "takes that back")
            raise OrchestratorError(
                f"Cannot {trigger} {task.id}: it needs {needed.id}, which is {needed.state}.", back
            )


def restart(journal: Journal, task: TaskRef, event: e.Restarted) -> None:
    """Have a task begin again on a new base."""

    def work(commit: Commit) -> None:
        claim = commit.seize(task)
        if not allows(claim.history, "restart"):
            why = _why_not(claim.history, "restart", task.run, journal.location)
            raise OrchestratorError(f"Cannot mend {task.id}: {why}")
        commit.append(claim, [advance(claim.history, event, "restart")])

    journal.commit(work)


def reopen_dependants(
    commit: Commit, task: TaskRef, reason: str, *, spared: Collection[TaskRef] = (), accepted: bool = False
) -> list[TaskRef]:
    """Queue again the tasks that took in a task's work or were cancelled for it, or only the `accepted` ones.

    Accepted work comes back by a recheck, unless what it was built on is replaced. Rejections stand.
    """
    reopened = []
    for dependant in commit.dependants(task):
        if _is_affected(commit.history(dependant), dependant in spared, accepted):
            claim = commit.seize(dependant)
            commit.append(claim, [advance(claim.history, claim.history.as_revised(reason), "revise")])
            reopened.append(dependant)
    return reopened


def _is_affected(history: History, is_spared: bool, only_accepted: bool) -> bool:
    if only_accepted or is_spared or history.accepted:
        return bool(history.accepted) and not is_spared
    if history.state in SETTLED:
        return history.is_doomed
    return bool(history.standing or history.baseline)


def answered(history: History) -> int | None:
    """The number of the task's open handoff, or None if it is not handed off."""
    return history.handoffs if history.state is State.HANDOFF else None


def cancel_doomed(journal: Journal, run: RunRef) -> None:
    """Cancel the tasks that wait for one that will never be accepted."""

    def work(commit: Commit) -> None:
        for task, why in doomed:
            claim = commit.seize(task)
            if claim.history.state is State.QUEUED:
                event = e.Decided(action="cancel", by=NOBODY, note=why)
                commit.append(claim, [advance(claim.history, event, "cancel")])

    while doomed := journal.index.doomed(run):
        journal.commit(work)


def _why_not(history: History, trigger: Trigger, run: RunRef, store: Location) -> str:
    if trigger == "abandon" and not history.task.external:
        return "its worker is not external. `cancel` stops it."
    decisions = e.events_of(e.Decided, history.entries)
    if history.state in SETTLED:
        by = "the gate" if history.accepted_by == "gate" else decisions[-1].by if decisions else "a person"
        note = f" ({decisions[-1].note})" if decisions and by != "the gate" and decisions[-1].note else ""
        return f"it was already {history.state} by {by}{note}."
    if history.state is State.PAUSED:
        reason = with_remedy(history.reason or "", history.remedy or "resume", run.id, store)
        return f"it is paused, not handed off. {reason}"
    sent_back = f", since {history.retry.by} asked for another attempt" if history.retry else ""
    can_steer = trigger == "retry" and allows(history, "steer")
    hint = " Guidance alone, with no other worker, steers a busy one." if can_steer else ""
    return f"it is {history.state}{sent_back}. Only a handed-off task waits for a decision.{hint}"
