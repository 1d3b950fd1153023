"""`status`, `runs`, `inbox`, `log` and `output`."""

import sys
import time
from itertools import islice
from typing import Annotated

import typer
from typer import Option

from orchestrator.api.reading import Reading
from orchestrator.cli import options
from orchestrator.cli.output import emit_json, say, send, warn
from orchestrator.cli.views import inbox_lines, run_lines, runs_lines
from orchestrator.model.status import WORKING

commands = typer.Typer()
FOLLOW_SECONDS = 0.5


@commands.command()
def status(run: options.Run = None, store: options.Store = None, as_json: options.Json = False) -> None:
    """Show the tasks of a run, or of the latest."""
    with Reading(store) as reading:
        found = reading.status(run)
    emit_json(found) if as_json else say(*run_lines(found, found.tasks))


@commands.command()
def runs(store: options.Store = None, as_json: options.Json = False) -> None:
    """List every run."""
    with Reading(store) as reading:
        found = reading.runs()
    emit_json({"runs": found}) if as_json else say(*runs_lines(found))


@commands.command()
def inbox(store: options.Store = None, as_json: options.Json = False) -> None:
    """List handed-off and paused tasks, grouped by cause."""
    with Reading(store) as reading:
        found = reading.inbox()
    emit_json({"tasks": found}) if as_json else say(*inbox_lines(found))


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

    with Reading(store) as reading:
        name = reading.log(task).ref
        streams = events and not as_json
        if follow or streams:
            _stream(reading, name, raw=streams, follow=follow)
        if as_json:
            emit_json({"events": list(reading.events(name))} if events else reading.log(name))
        elif not events:
            say(*log_lines(reading.log(name)))


def _stream(reading: Reading, task: str, *, raw: bool, follow: bool) -> None:
    seen, state = 0, None
    while True:
        for event in islice(reading.events(task), seen, None):
            seen, state = seen + 1, event["state"]
            if raw:
                emit_json(event, indent=None)
            else:
                warn(f"{event['at'][11:19]}  {state:<11}{event['event'].replace('_', ' ')}")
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
    """Print a task's accepted text or patch."""
    with Reading(store) as reading:
        work = reading.output(task, attempt)
    if as_json:
        emit_json({"output": work})
    elif sys.stdout.isatty():
        say(work.removesuffix("\n"))
    else:  # A pipe or a file gets the very bytes that were graded.
        send(sys.stdout.buffer, work.encode(errors="surrogateescape"))
