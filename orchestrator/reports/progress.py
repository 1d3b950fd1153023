"""Turns journal events into one-line progress messages."""

from orchestrator.journal.location import Location
from orchestrator.journal.remedies import with_remedy
from orchestrator.model import event as e
from orchestrator.model.grade import Grade
from orchestrator.model.status import Progress, State
from orchestrator.reports.wording import proof_of, verdict_of

NEXT = {
    State.RETRYING: "retrying with the critique",
    State.ESCALATING: "escalating",
    State.HANDOFF: "handed off",
    State.ACCEPTED: "accepted",
    State.SCORING: "grading the next stored attempt",
}


def progress(run: str, task: str | None, entry: e.Entry, store: Location) -> Progress:
    event, cost = entry.event, 0.0
    if isinstance(event, e.CallFinished):
        cost = event.reply.cost_usd or 0
    elif isinstance(event, e.CallLost):
        cost = event.cost_usd
    remedy = event.remedy if isinstance(event, e.Paused) else None
    message = with_remedy(_message(entry), remedy, run, store)
    return Progress(run, task, event.kind, entry.state, message, cost)


def _message(entry: e.Entry) -> str:
    then = NEXT.get(entry.state or State.QUEUED)
    match entry.event:
        case e.AttemptStarted(number=number, worker=worker):
            return f"attempt {number} by {worker}"
        case e.Graded(grade=grade):
            return f"{_outcome(grade)}; {then}"
        case e.Failed(reason=reason):
            return f"{reason}; {then}"
        case e.Prepared(baseline=baseline):
            return "\n".join(baseline.warnings)
        case e.CallFinished(reply=reply, artifact=artifact):
            omission = artifact.omission if artifact else ""
            return reply.fault.message if reply.fault and reply.fault.transient else omission
        case e.WaitStarted(reason=reason):
            return reason
        case e.Asked(question=question):
            return f"handed off with a question: {question}"
        case e.CallLost(interrupted=interrupted):
            return "its agent was stopped" if interrupted else "a call was lost when the run stopped"
        case e.Paused(reason=reason) | e.HandedOff(reason=reason):
            return f"{then or 'paused'}: {reason}"
        case e.Decided() as decision:
            return _about_decision(decision)
        case e.Notified(error=str()):
            return entry.event.failure
    return _about_stored_work(entry.event, then)


def _about_decision(decision: e.Decided) -> str:
    if decision.action == "cancel":
        return f"cancelled: {decision.note}" if decision.note else "cancelled"
    if decision.action == "steer":
        return (
            f"goes on from its edits, {'with the guidance' if decision.guidance else 'to decide for itself'}"
        )
    return ""


def _about_stored_work(event: e.Event, then: str | None) -> str:
    match event:
        case e.Revised(reason=reason):
            return f"queued again: {reason}"
        case e.Rechecked(attempt=number, problem=None):
            return f"attempt {number} still passes its checks; {then}"
        case e.Rechecked(attempt=number, problem=problem):
            return f"attempt {number} no longer stands, as {problem}; {then or 'it is done again'}"
    return ""


def _outcome(grade: Grade) -> str:
    failures = ", ".join(failure.replace(":", " ", 1) for failure in grade.failures())
    detail = failures or proof_of(grade)
    return verdict_of(grade) + (f" ({detail})" if detail else "")
