"""The commands `status`, `runs`, `log` and `output`, and how runs and tasks are printed."""

import re
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Annotated

import typer
from typer import Option

from orchestrator.api import Orchestrator
from orchestrator.cli import options
from orchestrator.cli.output import (
    COLOURS,
    Code,
    command,
    emit_json,
    join,
    one_line,
    say,
    send,
    styled,
    table,
    warn,
)
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.status import WORKING, RunStatus, RunSummary, State, TaskStatus
from orchestrator.reports.wording import (
    INTERRUPTED,
    counted,
    doing,
    dollars,
    grounds,
    resume_options,
    standing,
)

commands = typer.Typer()
FOLLOW_SECONDS = 0.5
REASON_WIDTH = 100
PAUSES_SHOWN = 3
_NUMBER = re.compile(r"\b\w*\d\w*")
CAUSES = {
    "question": "The worker asks",
    "exhausted": "Every attempt failed",
    "blocked": "Blocked by the gate",
    "gave_up": "The worker gave up",
    "too_large": "Too large for the judge",
    "crashes": "Crashes the process that runs it",
    "sign_off": "Changes what tests expect",
    "disputed": "Fails independent tests, which may be wrong",
    "unsure": "The judge is not sure enough",
    "outdated": "Approved, and no longer fits the start or the checks",
    "ungraded": "Not graded",
    "outage": "An outage",
    "setup": "A problem in the set-up",
    "judge": "The judge broke",
    "tester": "The tester broke",
    "budget": "The budget is spent",
}


@commands.command()
def status(
    run: options.Run = None,
    every: Annotated[bool, Option("--all", help="Every task of the project, as it now stands.")] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Show the tasks of a run, of the latest, or of all."""
    if run and every:
        raise OrchestratorError("Name a run, or give --all, but not both.")
    with Orchestrator(store) as orchestrator:
        found = orchestrator.overview() if every else [orchestrator.status(run)]
    if not every:
        emit_json(found[0]) if as_json else say(*run_lines(found[0], found[0].tasks))
    elif as_json:
        tasks, stopped = (
            [task for each in found for task in each.tasks],
            [each.run for each in found if each.interrupted],
        )
        emit_json({"tasks": tasks, "cost_usd": sum(each.cost_usd for each in found), "interrupted": stopped})
    else:
        say(*_overview_lines(found))


@commands.command()
def runs(store: options.Store = None, as_json: options.Json = False) -> None:
    """List every run."""
    with Orchestrator(store) as orchestrator:
        found = orchestrator.runs()
    emit_json({"runs": found}) if as_json else say(*runs_lines(found))


@commands.command()
def log(
    task: options.Task,
    events: Annotated[bool, Option("--events", help="Print the raw events as JSON Lines.")] = False,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing until the task stops.")] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Show a task's failure log: why it stopped, each attempt, and what to type next."""
    from orchestrator.cli.log_view import log_lines

    with Orchestrator(store) as orchestrator:
        name = orchestrator.activity(task).status.ref
        streams = events and not as_json
        if follow or streams:
            _stream(orchestrator, name, raw=streams, follow=follow)
        if as_json:
            emit_json({"events": list(orchestrator.events(name))} if events else orchestrator.log(name))
        elif not events:
            found = orchestrator.log(name)
            say(*log_lines(found, orchestrator.activity(name).steps if found.state in WORKING else ()))


def _stream(orchestrator: Orchestrator, task: str, *, raw: bool, follow: bool) -> None:
    from orchestrator.cli.log_view import step_line

    seen, last_step, state = 0, 0, None
    while True:
        lines = []
        for event in islice(orchestrator.events(task), seen, None):
            seen, state = seen + 1, event["state"]
            if raw:
                emit_json(event, indent=None)
            elif event["event"] not in ("call_reported", "worked"):  # The steps have the cost and the time.
                lines.append((event["at"], f"{state:<11}{event['event'].replace('_', ' ')}"))
        if not raw:
            for step in orchestrator.activity(task, after=last_step).steps:
                last_step = step.number
                lines.append((step.at, step_line(step)))
        for at, line in sorted(lines, key=lambda each: each[0]):
            warn(f"{at[11:19]}  {line}")
        if not follow or state not in WORKING:
            return
        time.sleep(FOLLOW_SECONDS)


@commands.command()
def output(
    task: options.Task,
    attempt: options.AttemptNumber = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Print a task's accepted text or patch or, while it is busy, its edits so far."""
    with Orchestrator(store) as orchestrator:
        draft = orchestrator.draft(task) if attempt is None else None
        work = draft or orchestrator.output(task, attempt)
    if draft:
        warn("This is the work as it stands. It has not passed the gate.")
    if as_json:
        emit_json({"output": work, "draft": True} if draft else {"output": work})
    elif sys.stdout.isatty():
        say(work.removesuffix("\n"))
    else:  # A pipe or a file gets the very bytes that were graded.
        send(sys.stdout.buffer, work.encode(errors="surrogateescape"))


def exit_code(run: RunStatus) -> Code:
    if any(task.state is State.PAUSED for task in run.tasks):
        return Code.PAUSED
    return Code.OK if run.accepted else Code.NOT_ACCEPTED


def tally(states: Mapping[str, int]) -> str:
    return ", ".join(f"{states[state]} {state}" for state in reversed(State) if states.get(state))


def run_lines(run: RunStatus, shown: Sequence[TaskStatus]) -> Iterator[str]:
    """Yield a table of the tasks in `shown`, the whole run's totals, and the commands to type next."""
    if shown:
        yield from table(("task", "state", "attempts", "cost", ""), list(map(_row, shown)))
        yield ""
    states = Counter[str](task.state for task in run.tasks)
    cost = dollars(run.cost_usd, run.cost_estimated)
    yield styled(f"Run {run.run}: {tally(states)}. {cost} of ${run.budget_usd:g}.", bold=True)
    if run.interrupted:
        yield styled(INTERRUPTED, "yellow")
    yield from _delays("Waiting", (task for task in run.tasks if task.cause == "waiting"))
    yield from _delays("Paused", (task for task in run.tasks if task.state is State.PAUSED))
    yield from _ways_on(run)
    if first := next((task for task in run.tasks if task.state is State.HANDOFF), None):
        yield f"To see why, and decide: {command('log', first.ref)}   (or: {command('inbox')})"


def _ways_on(run: RunStatus) -> Iterator[str]:
    """The command that continues a run, unless what it has left is being worked on or waits."""
    paused = [task for task in run.tasks if task.state is State.PAUSED]
    if paused or run.interrupted:
        options = dict.fromkeys(resume_options(task, run.budget_usd, run.cost_usd) for task in paused)
        yield f"To continue: {command('resume', run.run, *chain(*options))}"


def _overview_lines(runs: Sequence[RunStatus]) -> Iterator[str]:
    tasks = [task for run in runs for task in run.tasks]
    if not tasks:
        yield "There are no runs in this store yet."
        return
    ids = Counter(task.id for task in tasks)
    rows = [(task.id if ids[task.id] == 1 else task.ref, *_row(task)[1:]) for task in tasks]
    yield from table(("task", "state", "attempts", "cost", ""), rows)
    yield ""
    cost = dollars(sum(run.cost_usd for run in runs), any(run.cost_estimated for run in runs))
    states = Counter[str](task.state for task in tasks)
    yield styled(f"{counted(len(runs), 'run')}: {tally(states)}. {cost}.", bold=True)
    for run in runs:
        yield from _ways_on(run)
    if states[State.HANDOFF]:
        yield f"To see why, and decide: {command('inbox')}"


def _delays(heading: str, tasks: Iterable[TaskStatus]) -> Iterator[str]:
    for reason, alike in islice(_by_reason(tasks), PAUSES_SHOWN):
        yield join(styled(f"{heading} ({len(alike)}): ", "yellow"), reason)


def _by_reason(tasks: Iterable[TaskStatus]) -> Iterator[tuple[str, list[TaskStatus]]]:
    """Group tasks by reason, largest group first. Reasons that differ only in numbers count as one."""
    groups: dict[str, list[TaskStatus]] = defaultdict(list)
    for task in tasks:
        groups[_NUMBER.sub("0", task.reason or "")].append(task)
    for alike in sorted(groups.values(), key=len, reverse=True):
        varies = len({task.reason for task in alike}) > 1
        yield ("For example: " if varies else "") + (alike[0].reason or ""), alike


def _row(task: TaskStatus) -> tuple[str, ...]:
    return task.id, task.state, str(task.attempts), dollars(task.cost_usd, task.cost_estimated), _remark(task)


def _remark(task: TaskStatus) -> str:
    if task.state is not State.ACCEPTED:
        superseded = f"Superseded by run {task.superseded_by}. " if task.superseded_by else ""
        return one_line(superseded + (task.reason or doing(task)), REASON_WIDTH)
    return one_line("; ".join([*grounds(task), *standing(task)]))


def runs_lines(runs: Sequence[RunSummary]) -> Sequence[str]:
    rows = [(run.run, dollars(run.cost_usd, run.cost_estimated), _progress(run), run.source) for run in runs]
    return table(("run", "cost", "tasks", "from"), rows) if rows else ["There are no runs in this store yet."]


def _progress(run: RunSummary) -> str:
    return tally(run.states) + ", interrupted" * run.interrupted


def inbox_lines(tasks: Sequence[TaskStatus]) -> Iterator[str]:
    groups: dict[tuple[State, str], list[TaskStatus]] = defaultdict(list)
    for task in tasks:
        groups[task.state, task.cause or ""].append(task)
    for (state, cause), members in sorted(groups.items()):
        heading = f"{CAUSES.get(cause, cause)}: {counted(len(members), 'task')}"
        yield styled(
            f"{heading}, {'paused' if state is State.PAUSED else 'handed off'}", COLOURS[state], bold=True
        )
        # Questions that differ only in a number are different questions.
        each_alone = ((task.reason or "", [task]) for task in members)
        for reason, alike in each_alone if cause == "question" else _by_reason(members):
            yield from (f"  {one_line(task.ref)}" for task in alike)
            yield styled(f"    {one_line(reason)}", dim=True)
        yield ""
    if first := next((task for task in tasks if task.cause == "question"), None):
        yield f"Answer a question: {command('retry', first.ref, '--guidance', 'ANSWER')}"
    if first := next((task for task in tasks if task.state is State.HANDOFF), None):
        yield f"Read one, then approve, reject or retry it: {command('log', first.ref)}"
    if first := next((task for task in tasks if task.state is State.PAUSED), None):
        yield f"Mend a pause's cause. Its log says how to continue: {command('log', first.ref)}"
