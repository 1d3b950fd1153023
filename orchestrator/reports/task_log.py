"""The failure log: everything that happened to one task, as data."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_core import to_jsonable_python

from orchestrator.journal.index import TaskRef, timestamp
from orchestrator.journal.journal import Journal
from orchestrator.model import event as e
from orchestrator.model.agent import Role, ToolCall, ToolResult, Usage
from orchestrator.model.attempt import Attempt, Call
from orchestrator.model.grade import Finding, Grade
from orchestrator.model.history import History
from orchestrator.model.stamp import stamp
from orchestrator.model.status import WORKING, State, TaskStatus
from orchestrator.model.text import decode
from orchestrator.reports.next_commands import next_commands
from orchestrator.reports.whereabouts import whereabouts
from orchestrator.reports.wording import INTERRUPTED, resume_options, standing
from orchestrator.system.secrets import mask


@dataclass(frozen=True, slots=True)
class CallLog:
    """One call to an agent. `stop` is the reply's, or `lost`, `interrupted` or `in_flight`."""

    role: Role
    turn: int
    agent: str
    model: str | None
    prompt: str
    reply: str | None
    stop: str
    error: str | None
    tool_calls: tuple[ToolCall, ...]
    tool_results: tuple[ToolResult, ...]
    usage: Usage | None
    seconds: float
    reserved_usd: float
    cost_usd: float
    cost_estimated: bool


@dataclass(frozen=True, slots=True)
class AttemptLog:
    """One attempt. It has a `grade`, or a `failure`, or is not finished."""

    number: int
    rung: int
    worker: str
    prompt: str
    output: str | None
    kind: str | None
    """What `output` is: `text`, `files` or `patch`."""
    report: str | None
    """The worker's own words, where its files are the work."""
    grade: Grade | None
    failure: str | None
    cost_usd: float
    calls: tuple[CallLog, ...]


@dataclass(frozen=True, slots=True)
class DecisionLog:
    """What a person decided."""

    action: str
    by: str
    at: str
    handoff: int | None
    note: str | None
    attempt: int | None = None
    guidance: str | None = None
    question: str | None = None
    """The worker's question that was open."""


@dataclass(frozen=True, slots=True)
class TaskLog(TaskStatus):
    """A task's status, and how it got there."""

    prompt: str
    row: dict[str, Any] | None
    path: tuple[State, ...]
    history: tuple[AttemptLog, ...]
    accepted_attempt: int | None
    decisions: tuple[DecisionLog, ...]
    handoff: int
    """How often it has been handed off. A decision may name this number, to be refused if it is stale."""
    notes: tuple[str, ...]
    next: tuple[str, ...]
    """The commands to type next."""
    independent_tests: dict[str, str] = field(default_factory=dict)
    """The tester's files, by name."""
    best_attempt: int | None = None
    """The attempt that a handoff offers, which `approve` and `checkout` take by default."""
    reservations: tuple[Finding, ...] = ()
    """Those of the accepted work."""
    seen: str = ""
    """Names how the task stands. A decision that is given this is refused if the task has changed."""
    whereabouts: tuple[str, ...] = ()
    """Where its delivered work now is. They are among the `notes` too."""

    def to_json(self) -> dict[str, Any]:
        return dict(to_jsonable_python(self))


def task_log(journal: Journal, task: TaskRef, history: History | None = None) -> TaskLog:
    # The history comes first, so that `seen` is never newer than the rest.
    history, status = history or journal.history(task), journal.index.task_status(task)
    states = [entry.state for entry in history.entries if entry.state and not entry.event.always_kept]
    is_stopped = history.state in WORKING and bool(journal.index.interrupted(task.run))
    name = task.id if journal.index.task(task.id) == task else str(task)
    options = resume_options(status, *journal.index.funds(task.run)[:2])
    stopped = [INTERRUPTED] if is_stopped else []
    places = tuple(whereabouts(history, journal.location.root))
    return TaskLog(
        **status.to_json(),
        prompt=history.task.prompt,
        row=history.task.row,
        path=tuple(state for state, before in zip(states, [None, *states], strict=False) if state != before),
        history=tuple(map(_attempt, history.attempts)),
        accepted_attempt=history.accepted.number if history.accepted else None,
        best_attempt=history.offered.number if history.offered else None,
        reservations=history.accepted_grade.reservations if history.accepted_grade else (),
        decisions=tuple(_decisions(history)),
        handoff=history.handoffs,
        seen=stamp(history),
        whereabouts=places,
        independent_tests={name: decode(data, "replace") for name, data in history.tests.items()},
        notes=(*stopped, *standing(replace(status, proved=None, delivered=None)), *places, *_notes(history)),
        next=tuple(
            journal.location.command(*each)
            for each in next_commands(history, status, name, options, is_stopped)
        ),
    )


def _attempt(attempt: Attempt) -> AttemptLog:
    artifact = attempt.work or (None if attempt.failure else attempt.artifact)
    calls = tuple(map(_call, attempt.calls))
    prompts = [call.prompt for call in calls if call.role == "worker" and call.prompt]
    return AttemptLog(
        number=attempt.number,
        rung=attempt.rung,
        worker=attempt.worker,
        prompt=prompts[-1] if prompts else "\n\n".join(attempt.external_prompt),
        output=mask(artifact.content().decode(errors="replace"), work=True) if artifact else None,
        kind=artifact.kind if artifact else None,
        report=artifact.text if artifact and artifact.kind != "text" else None,
        grade=attempt.grade,
        failure=attempt.failure.reason if attempt.failure else None,
        cost_usd=round(sum(call.cost_so_far for call in attempt.calls), 9),
        calls=calls,
    )


def _call(call: Call) -> CallLog:
    started, reply = call.started, call.reply
    return CallLog(
        role=started.role,
        turn=started.turn,
        agent=started.agent,
        model=reply.model if reply else None,
        prompt="\n\n".join(filter(None, (started.system, *started.prompt))),
        reply=(reply.text or reply.raw) if reply else None,
        stop=reply.stop if reply else _without_reply(call),
        error=reply.fault.message if reply and reply.fault else None,
        tool_calls=(reply.tool_calls or ()) if reply else (),
        tool_results=call.results or (),
        usage=reply.usage if reply else None,
        seconds=call.seconds,
        reserved_usd=started.reserved_usd,
        cost_usd=call.cost_so_far,
        cost_estimated=call.cost_estimated,
    )


def _without_reply(call: Call) -> str:
    if call.interrupted:
        return "interrupted"
    return "lost" if call.lost else "in_flight"


def _decisions(history: History) -> Iterator[DecisionLog]:
    question = None
    for entry in history.entries:
        event, at = entry.event, timestamp(entry.at)
        if isinstance(event, e.Decided):
            yield DecisionLog(
                event.action, event.by, at, event.handoff, event.note, event.attempt, event.guidance, question
            )
        elif isinstance(event, e.Submitted) and event.handoff:
            yield DecisionLog("submit", event.by, at, event.handoff, event.note, entry.attempt)
        if isinstance(event, e.Asked):
            question = event.question
        elif entry.state not in (None, State.HANDOFF):
            question = None


def _notes(history: History) -> tuple[str, ...]:
    notes = list(history.baseline.warnings if history.baseline else ())
    if history.attempts and (work := history.current.work) and work.left_out:
        notes.append(work.omission)
    if history.dropped:
        notes.append("It is no longer in its file, and rests until it is put back.")
    if rechecks := e.events_of(e.Rechecked, history.entries):
        outcome = f"failed: {rechecks[-1].problem}" if rechecks[-1].problem else "passed."
        notes.append(f"At its last recheck, attempt {rechecks[-1].attempt} {outcome}")
    if history.restart:
        notes.append(f"Started again: {history.restart.reason}")
    if history.first_pass and history.first_pass is not history.accepted:
        notes.append(f"The gate accepted attempt {history.first_pass.number}, which no longer stands.")
    if history.carried_from:
        notes.append(f"Its work is from run {history.carried_from}, which bears the cost.")
    sent = {each.to: each for each in e.events_of(e.Notified, history.entries)}
    for notifier in history.unheard:
        if (last := sent.get(notifier.key, sent.get(""))) and last.error:
            notes.append(last.failure)
    return tuple(notes)
