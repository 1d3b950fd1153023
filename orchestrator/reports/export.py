"""Exports a run as HTML, Markdown, JUnit XML, JSON Lines or CSV, one task at a time."""

import base64
import csv
import hashlib
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.journal.journal import Journal
from orchestrator.journal.paging import walk
from orchestrator.model.base import scrub
from orchestrator.model.history import History
from orchestrator.model.status import State, TaskStatus
from orchestrator.model.text import excerpt, readable
from orchestrator.reports.diffs import described
from orchestrator.reports.markup import TEMPLATES, as_text, environment, ordered, spoken, titled
from orchestrator.reports.task_log import task_log
from orchestrator.reports.wording import (
    FLAGS,
    caveats,
    counted,
    dollars,
    finding_line,
    proof,
    sureness,
    visible,
)

COLUMNS = (*TaskStatus.__slots__, "reservations", "output")
_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f\ufeff\u200b]*[-=+@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
MOST_FIELDS = 200
"""An answer with more is a table of its own, and gets no columns."""
MOST_ROWS = 100
MOST_DETAILS = 15
SPAN_LIMIT = 80
DETAIL_LIMIT = 1500
"""With the limits above, the summary fits the 65,536 characters of a GitHub comment."""
_LONG_RUN = re.compile("`{8}(?=`)")


def html(journal: Journal, run: RunRef) -> Iterator[str]:
    style = (TEMPLATES / "log.css").read_text(encoding="utf-8")
    template = environment().get_template("export.html")
    accepted = set(walk(journal.index, run, State.ACCEPTED))
    flagged = {task for task in accepted if journal.index.task_status(task).flagged}
    good_last = sorted(walk(journal.index, run), key=lambda task: task in accepted and task not in flagged)
    return template.generate(
        run=journal.index.runs(run)[0],
        tasks=((task_log(journal, task), journal.history(task)) for task in good_last),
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


def markdown(journal: Journal, run: RunRef) -> Iterator[str]:
    index = journal.index
    [summary] = index.runs(run)
    states = ordered(summary.states)
    total, accepted = sum(states.values()), states.get(State.ACCEPTED, 0)
    counts = ", ".join(f"{count:,} {spoken(state)}" for state, count in states.items())
    yield f"## {accepted:,} of {counted(total, 'task')} accepted\n\n"
    yield f"Run {span(run.id)} of {span(titled(summary.source))}: {counts}. "
    yield f"Cost: {dollars(summary.cost_usd, summary.cost_estimated)}.\n\n"
    yield "| Task | State | Attempts | Score | Cost | Notes |\n|---|---|--:|--:|--:|---|\n"
    accepted_last = sorted(states, key=lambda state: state == State.ACCEPTED)
    tasks = islice((task for state in accepted_last for task in walk(index, run, state)), MOST_ROWS)
    shown = {task: index.task_status(task) for task in tasks}
    yield from map(_row, shown.values())
    if total > len(shown):
        yield f"\nAnd {total - len(shown):,} more.\n"
    details = (_details(journal, task, status) for task, status in shown.items())
    yield from islice(filter(None, details), MOST_DETAILS)


def _details(journal: Journal, task: TaskRef, status: TaskStatus) -> str:
    """Why a task stopped, or the caveats with which it was accepted. Empty if there is nothing to say."""
    history = journal.history(task)
    text = _why(history, status) if status.reason else "\n".join(caveats(history.accepted_grade))
    return text and f"\n### {span(task.id)}: {spoken(status.state)}\n\n{fence(text)}"


def _row(task: TaskStatus) -> str:
    state = spoken(task.state)
    if task.accepted_by == "human":
        state += " by a person"
    score = f"{task.score:g}" if task.judged else ""
    cost = dollars(task.cost_usd, task.cost_estimated)
    notes = (
        FLAGS.get(task.flagged or ""),
        task.checked and span(task.checked),
        proof(task.proved),
        sureness(task.confidence),
        task.delivered and span(task.delivered),
    )
    cells = (span(task.id), state, str(task.attempts), score, cost, "; ".join(filter(None, notes)))
    return f"| {' | '.join(cells)} |\n"


def _why(history: History, status: TaskStatus) -> str:
    """Why a task stopped, with its last critique, which unlike the grade hides hidden checks' output."""
    return f"{status.reason}\n\n{history.spent[-1].critique if history.spent else ''}".strip()


def span(text: str) -> str:
    """Format text as a Markdown code span. Bars are replaced, since they would split a table's cell."""
    line = visible(" ".join(text.split())).replace("|", "¦").replace("`", "'")
    return f"`{line if len(line) <= SPAN_LIMIT else line[: SPAN_LIMIT - 1] + '…'}`" if line else "(no name)"


def fence(text: str) -> str:
    """A code block that its text cannot close. Long runs of backticks are split, as renderers cap fences."""
    text = _LONG_RUN.sub(r"\g<0> ", excerpt(visible(text), DETAIL_LIMIT))
    ticks = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{ticks}text\n{text}\n{ticks}\n"


FORMATS: dict[str, Callable[[Journal, RunRef], Iterator[str]]] = {
    "html": html,
    "markdown": markdown,
    "junit": junit,
    "jsonl": jsonl,
    "csv": spreadsheet,
}
