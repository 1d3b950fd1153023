"""Writes each committed event to `logs/RUN.jsonl`, and passes it to listeners."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import structlog
from pydantic_core import to_json
from structlog.typing import EventDict

from orchestrator.journal.index import RunRef, timestamp
from orchestrator.journal.sqlite import PRIVATE_FILE, PRIVATE_FOLDER, make_store_folder
from orchestrator.model.event import Entry
from orchestrator.system.secrets import mask

Listener = Callable[[str, str | None, Entry], None]
"""Gets the run's name, the task's id and the entry."""


class LogLine(NamedTuple):
    """An entry as it was stored: `data` is its event's JSON, with large texts by hash."""

    run: RunRef
    task: str | None
    entry: Entry
    data: str


class EventLog:
    """Sends events to log files and listeners. It leaves structlog's global configuration alone."""

    def __init__(self, store: Path) -> None:
        self.listeners: list[Listener] = []
        self._store = store
        self._logger = structlog.BoundLogger(structlog.ReturnLogger(), [self._tell, _render], {})

    def emit(self, lines: Iterable[LogLine]) -> None:
        rendered: dict[str, list[str]] = {}
        for run, task, entry, data in lines:
            text = self._logger.info(entry.event.kind, run=run.id, task=task, entry=entry, data=data)
            rendered.setdefault(run.id, []).append(text)
        for name, texts in rendered.items():
            with suppress(OSError):  # The journal has these events. A full disk is its to report.
                self._append(name, mask("".join(texts), work=True).encode())

    def _tell(self, _logger: Any, _method: str, event: EventDict) -> EventDict:
        for listener in self.listeners:
            listener(event["run"], event["task"], event["entry"])
        return event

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


def _render(_logger: Any, _method: str, event: EventDict) -> str:
    # The journal's own JSON is spliced in, so the two cannot differ.
    head = to_json(envelope(event["run"], event["task"], event["entry"])).decode()
    return f'{head[:-1]},"data":{event["data"]}}}\n'
