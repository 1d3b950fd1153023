"""A run's summary in Markdown, and the spans and blocks that keep any text from being read as Markdown."""

import re
from collections.abc import Iterator
from itertools import islice

from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.journal.journal import Journal
from orchestrator.journal.paging import walk
from orchestrator.model.history import History
from orchestrator.model.status import State, TaskStatus
from orchestrator.model.text import excerpt
from orchestrator.reports.markup import ordered, spoken, titled
from orchestrator.reports.wording import (
    FLAGS,
    caveats,
    counted,
    dollars,
    proof,
    sureness,
    visible,
)

MOST_ROWS = 100
MOST_DETAILS = 15
SPAN_LIMIT = 80
DETAIL_LIMIT = 1500
"""With the limits above, the summary fits the 65,536 characters of a GitHub comment."""
_LONG_RUN = re.compile("`{8}(?=`)")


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
