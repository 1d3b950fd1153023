"""Passes each committed event to `logs/RUN.jsonl`, to listeners and to the log."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import to_json

from orchestrator.journal.index import RunRef, timestamp
from orchestrator.journal.sqlite import PRIVATE_FILE, PRIVATE_FOLDER, make_store_folder
from orchestrator.model.event import CallFinished, Entry, Graded
from orchestrator.model.status import State
from orchestrator.system.logs import log
from orchestrator.system.secrets import mask

Listener = Callable[[str, str | None, Entry], None]
"""Gets the run's name, the task's id and the entry."""

MILESTONES = {
    "run_started",
    "attempt_started",
    "graded",
    "failed",
    "revised",
    "rechecked",
    "decided",
    "delivered",
}
TROUBLE = {"call_lost", "recovered", "wait_started", "paused", "handed_off", "asked"}
SHOWN = ("rung", "worker", "role", "agent", "call", "seconds", "cause", "reason", "action", "by", "error")
"""The fields of an event that go to the log. Prompts, replies and work stay in the journal."""


class LogLine(NamedTuple):
    """An entry as it was stored: `data` is its event's JSON, with large texts by hash."""

    run: RunRef
    task: str | None
    entry: Entry
    data: str


class EventLog:
    """Sends events to log files, listeners and the log."""

    def __init__(self, store: Path) -> None:
        self.listeners: list[Listener] = []
        self._store = store

    def emit(self, lines: Sequence[LogLine]) -> None:
        for run, task, entry, _ in lines:
            for listener in self.listeners:
                listener(run.id, task, entry)
        if log.wants(logging.WARNING):
            for run, task, entry, _ in lines:
                log.at(_level(entry), entry.event.kind, run=run.id, task=task, **_fields(entry))
        self.write(lines)

    def write(self, lines: Iterable[LogLine]) -> None:
        """Add the lines to their runs' files, and tell nobody."""
        rendered: dict[str, list[str]] = {}
        for line in lines:
            rendered.setdefault(line.run.id, []).append(_render(line))
        for name, texts in rendered.items():
            with suppress(OSError):  # The journal has these events. A full disk is its to report.
                self._append(name, mask("".join(texts), work=True).encode())

    def _append(self, run: str, data: bytes) -> None:
        path, flags = f"{self._store}/logs/{run}.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT
        try:
            descriptor = os.open(path, flags, PRIVATE_FILE)
        except FileNotFoundError:
            make_store_folder(self._store)
            (self._store / "logs").mkdir(PRIVATE_FOLDER, exist_ok=True)
            descriptor = os.open(path, flags, PRIVATE_FILE)
        try:
            os.write(descriptor, data)
        finally:
            os.close(descriptor)

    def remove(self, run: str) -> None:
        (self._store / "logs" / f"{run}.jsonl").unlink(missing_ok=True)


def envelope(run: str, task: str | None, entry: Entry) -> dict[str, Any]:
    """The fields of a logged event other than its `data`."""
    return {
        "at": timestamp(entry.at),
        "run": run,
        "task": task,
        "attempt": entry.attempt,
        "event": entry.event.kind,
        "state": entry.state,
    }


def _render(line: LogLine) -> str:
    # The journal's own JSON is spliced in, so the two cannot differ.
    head = to_json(envelope(line.run.id, line.task, line.entry)).decode()
    return f'{head[:-1]},"data":{line.data}}}\n'


def _level(entry: Entry) -> int:
    event = entry.event
    if event.kind in TROUBLE or (isinstance(event, CallFinished) and event.reply.fault):
        return logging.WARNING
    if event.kind in MILESTONES:
        return logging.WARNING if entry.state is State.HANDOFF else logging.INFO
    return logging.DEBUG


def _fields(entry: Entry) -> dict[str, object]:
    fields: dict[str, object] = {"attempt": entry.attempt, "state": entry.state}
    fields |= {name: getattr(entry.event, name, None) for name in SHOWN}
    match entry.event:
        case CallFinished(reply=reply):
            fields |= {"stop": reply.stop, "cost_usd": reply.cost_usd}
            fields["error"] = reply.fault.message if reply.fault else None
        case Graded(grade=grade):
            fields |= {"verdict": grade.verdict, "score": grade.score, "action": grade.action}
            fields["failures"] = list(grade.failures()) or None
    return fields
