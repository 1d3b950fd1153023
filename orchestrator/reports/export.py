"""Exports a run in each format, one task at a time."""

import base64
import csv
import hashlib
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from orchestrator.journal.index import RunRef
from orchestrator.journal.journal import Journal
from orchestrator.journal.paging import walk
from orchestrator.model.base import scrub
from orchestrator.model.history import History
from orchestrator.model.status import State, TaskStatus
from orchestrator.model.text import readable
from orchestrator.reports.diffs import described
from orchestrator.reports.markdown import markdown
from orchestrator.reports.markup import TEMPLATES, as_text, environment
from orchestrator.reports.task_log import task_log
from orchestrator.reports.wording import (
    caveats,
    finding_line,
)

COLUMNS = (*TaskStatus.__slots__, "reservations", "output")
_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f\ufeff\u200b]*[-=+@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
MOST_FIELDS = 200
"""An answer with more is a table of its own, and gets no columns."""


def html(journal: Journal, run: RunRef) -> Iterator[str]:
    style = (TEMPLATES / "log.css").read_text(encoding="utf-8")
    template = environment().get_template("export.html")
    accepted = set(walk(journal.index, run, State.ACCEPTED))
    flagged = {task for task in accepted if journal.index.task_status(task).flagged}
    good_last = sorted(walk(journal.index, run), key=lambda task: task in accepted and task not in flagged)
    histories = ((task, journal.history(task)) for task in good_last)
    return template.generate(
        run=journal.index.runs(run)[0],
        tasks=((task_log(journal, task, history), history) for task, history in histories),
        flagged=len(flagged),
        style=style,
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
    )


def junit(journal: Journal, run: RunRef) -> Iterator[str]:
    tasks = ((status, history, _output(history)) for status, history in _tasks(journal, run))
    return (
        environment()
        .get_template("junit.xml")
        .generate(run=journal.index.runs(run)[0], tasks=tasks, caveats=caveats)
    )


def jsonl(journal: Journal, run: RunRef) -> Iterator[str]:
    return (f"{json.dumps(record)}\n" for record in _records(journal, run))


def spreadsheet(journal: Journal, run: RunRef) -> Iterator[str]:
    """Export a run as CSV. The prefixes `row.` and `output.` keep a name from clashing or being a formula."""
    inputs: dict[str, None] = {}
    fields: dict[str, None] = {}
    for record in _records(journal, run):
        inputs |= dict.fromkeys(record["row"] or ())
        fields |= dict.fromkeys(_fields(record["output"]))
    yield _csv_line([*COLUMNS, *(f"row.{name}" for name in inputs), *(f"output.{name}" for name in fields)])
    for record in _records(journal, run):
        row, answer = record["row"] or {}, _fields(record["output"])
        yield _csv_line([*map(record.get, COLUMNS), *map(row.get, inputs), *map(answer.get, fields)])


def _fields(output: str | None) -> dict[str, Any]:
    """The fields of an answer that is a JSON object."""
    try:
        answer = json.loads(output or "")
    except (ValueError, RecursionError):
        return {}
    return scrub(answer) if isinstance(answer, dict) and len(answer) <= MOST_FIELDS else {}


def _tasks(journal: Journal, run: RunRef) -> Iterator[tuple[TaskStatus, History]]:
    return ((journal.index.task_status(task), journal.history(task)) for task in walk(journal.index, run))


def _records(journal: Journal, run: RunRef) -> Iterator[dict[str, Any]]:
    for status, history in _tasks(journal, run):
        output = _output(history) if status.state is State.ACCEPTED else None
        grade, row = history.accepted_grade, history.given.whole_row or history.task.row
        reservations = "\n".join(map(finding_line, grade.reservations if grade else ()))
        yield status.to_json() | {"reservations": reservations or None, "row": row, "output": output}


def _output(history: History) -> str | None:
    work = history.accepted and history.accepted.artifact
    if not work:
        return None
    notes = {name: described(data).encode() for name, data in work.files.items() if readable(data) is None}
    return work.model_copy(update={"files": work.files | notes}).content().decode(errors="replace")


def _csv_line(values: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(map(_cell, values))
    return line.getvalue()


def _cell(value: object) -> str:
    text = "" if value is None else as_text(value)
    risky = isinstance(value, str) and _FORMULA.match(text) and not _NUMBER.fullmatch(text)
    return f"'{text}" if risky else text


FORMATS: dict[str, Callable[[Journal, RunRef], Iterator[str]]] = {
    "html": html,
    "markdown": markdown,
    "junit": junit,
    "jsonl": jsonl,
    "csv": spreadsheet,
}
