"""The commands `approve`, `reject`, `cancel`, `retry`, `checkout` and `submit`."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from orchestrator.api import Orchestrator
from orchestrator.cli import options
from orchestrator.cli.output import command, emit_json, one_line, say, warn
from orchestrator.cli.run import finish
from orchestrator.cli.watch import watch
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.status import State, TaskStatus

commands = typer.Typer()


@commands.command()
def approve(
    tasks: options.Tasks,
    attempt: options.AttemptNumber = None,
    note: options.Note = None,
    seen: options.Seen = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Accept work as it is, even after a rejection: the best attempt, unless told."""
    _decide("approve", tasks, store, as_json, attempt=attempt, note=note, seen=seen)


@commands.command()
def reject(
    tasks: options.Tasks,
    note: options.Note = None,
    seen: options.Seen = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Give up on handed-off tasks, or take accepted ones back."""
    _decide("reject", tasks, store, as_json, note=note, seen=seen)


@commands.command()
def cancel(
    tasks: options.Tasks,
    note: options.Note = None,
    seen: options.Seen = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Stop tasks and their agents, and keep their edits."""
    _decide("cancel", tasks, store, as_json, note=note, seen=seen)


def _decide(action: str, tasks: list[str], store: str | None, as_json: bool, **details: Any) -> None:
    with Orchestrator(store) as orchestrator:
        decided = getattr(orchestrator, action)(*tasks, **details)
        if action == "approve":
            for log in map(orchestrator.log, decided):
                if len(log.decisions) > 1 and (last := log.decisions[-2]).action in ("reject", "cancel"):
                    given_up = "rejected" if last.action == "reject" else "cancelled"
                    warn(one_line(f"{log.id} was already {given_up} by {last.by}. This takes that back."))
    if as_json:
        emit_json({"tasks": decided})
    else:
        say(*map(_outcome, decided), *_released(decided, store))


def _outcome(task: TaskStatus) -> str:
    return f"{one_line(task.id)}: {task.state}" + (f" ({one_line(task.reason)})" if task.reason else "")


def _released(decided: Sequence[TaskStatus], store: str | None) -> Iterator[str]:
    """Yield the `resume` command for each run in which these decisions let queued tasks start."""
    with Orchestrator(store) as orchestrator:
        for run in dict.fromkeys(task.run for task in decided if task.state is State.ACCEPTED):
            if any(task.state is State.QUEUED and not task.cause for task in orchestrator.status(run).tasks):
                yield f"Other tasks can start now: {command('resume', run)}"


@commands.command()
def retry(
    tasks: options.Tasks,
    guidance: Annotated[str | None, Option(metavar="TEXT", help="Added to the worker's prompt.")] = None,
    worker: Annotated[
        str | None, Option(metavar="AGENT", help="Who tries. [default: the last on the ladder]")
    ] = None,
    note: options.Note = None,
    seen: options.Seen = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Give tasks one more attempt, answer a question, or steer a busy task. It waits for the result."""
    status = watch(
        store, lambda o: o.aretry(*tasks, guidance=guidance, worker=worker, note=note, seen=seen), as_json
    )
    finish(status, as_json, _released(status.tasks, store))


@commands.command()
def checkout(
    task: options.Task,
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    attempt: options.AttemptNumber = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Open an attempt in a folder, for you to mend."""
    watch(store, lambda o: o.acheckout(task, folder, attempt=attempt), as_json)
    said = f"The work is in {folder}. Mend it, then: {command('submit', task, str(folder))}"
    emit_json({"path": str(folder)}) if as_json else say(said)


@commands.command()
def submit(
    task: options.Task,
    path: Annotated[str, Argument(metavar="PATH", help="A file, a folder, or - for standard input.")],
    note: options.Note = None,
    seen: options.Seen = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Grade your version of the work, as a new attempt."""
    where, text = (None, standard_input()) if path == "-" else (path, None)
    status = watch(store, lambda o: o.asubmit(task, where, text=text, note=note, seen=seen), as_json)
    finish(status, as_json, _released(status.tasks, store))


def standard_input() -> str:
    from orchestrator.loading.sources import MAX_BYTES, TOO_LARGE
    from orchestrator.model.text import decode

    if len(data := sys.stdin.buffer.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise OrchestratorError(f"Standard input is {TOO_LARGE}. Hand in less.")
    try:
        return decode(data)
    except UnicodeDecodeError:
        raise OrchestratorError(
            "Standard input is not Unicode text. Save the work as a file, and name that."
        ) from None
