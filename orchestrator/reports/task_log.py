"""The failure log: everything that happened to one task, as data."""

import shlex
from dataclasses import dataclass, fields
from typing import Any

from pydantic_core import to_jsonable_python

from orchestrator.journal.index import TaskRef, timestamp
from orchestrator.journal.journal import Journal
from orchestrator.model import event as e
from orchestrator.model.agent import Role, ToolCall, ToolResult, Usage
from orchestrator.model.grade import Grade
from orchestrator.model.history import Attempt, Call, History
from orchestrator.model.status import WORKING, State, TaskStatus


@dataclass(frozen=True, slots=True)
class CallLog:
    """One call to an agent. `stop` is the reply's, or `lost`, or `in_flight`."""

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

    def to_json(self) -> dict[str, Any]:
        return dict(to_jsonable_python(self))


def task_log(journal: Journal, task: TaskRef) -> TaskLog:
    status, history = journal.index.task_status(task), journal.history(task)
    states = [entry.state for entry in history.entries if entry.state and not entry.event.always_kept]
    name = task.id if journal.index.task(task.id) == task else str(task)
    return TaskLog(
        **{field.name: getattr(status, field.name) for field in fields(status)},
        prompt=history.task.prompt,
        row=history.task.row,
        path=tuple(state for state, before in zip(states, [None, *states], strict=False) if state != before),
        history=tuple(map(_attempt, history.attempts)),
        accepted_attempt=history.accepted.number if history.accepted else None,
        decisions=tuple(filter(None, map(_decision, history.entries))),
        handoff=history.handoffs,
        notes=_notes(history),
        next=_next_commands(history, task.run.id, name),
    )


def _attempt(attempt: Attempt) -> AttemptLog:
    artifact, calls = (
        attempt.work or (None if attempt.failure else attempt.artifact),
        tuple(map(_call, attempt.calls)),
    )
    prompts = [call.prompt for call in calls if call.role == "worker" and call.prompt]
    return AttemptLog(
        number=attempt.number,
        rung=attempt.rung,
        worker=attempt.worker,
        prompt=prompts[-1] if prompts else "\n\n".join(attempt.external_prompt),
        output=artifact.content().decode(errors="replace") if artifact else None,
        kind=artifact.kind if artifact else None,
        report=artifact.text if artifact and artifact.kind != "text" else None,
        grade=attempt.grade,
        failure=attempt.failure.reason if attempt.failure else None,
        cost_usd=round(attempt.cost_usd, 9),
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
        stop=reply.stop if reply else "lost" if call.lost else "in_flight",
        error=reply.fault.message if reply and reply.fault else None,
        tool_calls=(reply.tool_calls or ()) if reply else (),
        tool_results=call.results or (),
        usage=reply.usage if reply else None,
        seconds=call.seconds,
        reserved_usd=started.reserved_usd,
        cost_usd=call.cost_usd,
        cost_estimated=call.cost_estimated,
    )


def _decision(entry: e.Entry) -> DecisionLog | None:
    event, at = entry.event, entry.at
    if isinstance(event, e.Decided):
        return DecisionLog(
            event.action, event.by, timestamp(at), event.handoff, event.note, event.attempt, event.guidance
        )
    if isinstance(event, e.Submitted) and event.handoff:
        return DecisionLog("submit", event.by, timestamp(at), event.handoff, event.note, entry.attempt)
    return None


def _notes(history: History) -> tuple[str, ...]:
    notes = list(history.baseline.warnings if history.baseline else ())
    if history.carried_from:
        notes.append(f"Carried over from run {history.carried_from}, which has its whole log.")
    failures = [each.event.error for each in history.entries if isinstance(each.event, e.Notified)]
    if history.owes_notice and failures and failures[-1]:
        notes.append(f"on_handoff failed, and the next resume sends it again: {failures[-1]}")
    return tuple(notes)


def _next_commands(history: History, run: str, name: str) -> tuple[str, ...]:
    task = shlex.quote(f"{run}/{name}" if name.startswith("-") else name)
    commands: list[str] = []
    if history.state is State.HANDOFF:
        commands = [f'retry {task} --guidance "..."', f"reject {task}"]
        if any(attempt.produced for attempt in history.attempts):
            commands[1:1] = [f"checkout {task} fix", f"submit {task} fix", f"approve {task}"]
    elif history.state is State.ACCEPTED:
        commands = [f"output {task}"] + (
            [f"apply {task}"] if history.task.repo or history.task.output else []
        )
    elif history.awaits_submission:
        commands = [f"submit {task} PATH", f"cancel {task}"]
    elif history.state is State.PAUSED:
        commands = [f"resume {run}", f"resume {run} --reload", f"cancel {task}"]
        if history.retry:
            commands.insert(1, f"retry {task} --worker AGENT")
    elif history.state in WORKING:
        commands = [f"log {task} --follow", f"resume {run}", f"cancel {task}"]
    return tuple(f"orchestrator {command}" for command in commands)
