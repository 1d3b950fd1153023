"""A run's summary for a pull request. Others' text goes only in code, where nothing links, loads or pings."""

import re
from collections.abc import Iterator
from itertools import islice

from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.journal.journal import Journal
from orchestrator.model.status import State, TaskStatus
from orchestrator.model.text import excerpt
from orchestrator.reports.markup import ordered, spoken, titled
from orchestrator.reports.paging import walk
from orchestrator.reports.wording import counted, dollars, visible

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
    yield "| Task | State | Attempts | Score | Cost |\n|---|---|--:|--:|--:|\n"
    accepted_last = sorted(states, key=lambda state: state == State.ACCEPTED)
    tasks = islice((task for state in accepted_last for task in walk(index, run, state)), MOST_ROWS)
    shown = {task: index.task_status(task) for task in tasks}
    yield from map(_row, shown.values())
    if total > len(shown):
        yield f"\nAnd {total - len(shown):,} more.\n"
    stopped = ((task, status) for task, status in shown.items() if status.reason)
    for task, status in islice(stopped, MOST_DETAILS):
        yield f"\n### {span(task.id)}: {spoken(status.state)}\n\n{fence(_why(journal, task, status))}"


def _row(task: TaskStatus) -> str:
    state = spoken(task.state) + " by a person" * (task.accepted_by == "human")
    score = "" if task.score is None else f"{task.score:g}"
    cost = dollars(task.cost_usd, task.cost_estimated)
    return f"| {span(task.id)} | {state} | {task.attempts} | {score} | {cost} |\n"


def _why(journal: Journal, task: TaskRef, status: TaskStatus) -> str:
    """The critique, unlike the grade, holds nothing of a hidden check's output."""
    spent = journal.history(task).spent
    return f"{status.reason}\n\n{spent[-1].critique if spent else ''}".strip()


def span(text: str) -> str:
    """A code span. A table splits its cells at bars before it looks for code, so bars are replaced."""
    line = visible(" ".join(text.split())).replace("|", "¦").replace("`", "'")
    return f"`{line if len(line) <= SPAN_LIMIT else line[: SPAN_LIMIT - 1] + '…'}`" if line else "(no name)"


def fence(text: str) -> str:
    """A code block that its text cannot close. Long runs of backticks are split, as renderers cap fences."""
    text = _LONG_RUN.sub(r"\g<0> ", excerpt(visible(text), DETAIL_LIMIT))
    ticks = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{ticks}text\n{text}\n{ticks}\n"
