"""The command `inbox`: all that waits for a person."""

from collections.abc import Iterator
from typing import Annotated

import typer

from orchestrator.api import Orchestrator
from orchestrator.cli import options
from orchestrator.cli.output import command, emit_json, say, styled
from orchestrator.cli.run import finish
from orchestrator.cli.status import inbox_lines
from orchestrator.cli.watch import watch
from orchestrator.journal.undelivered import Undelivered
from orchestrator.reports.wording import counted

commands = typer.Typer()


@commands.command()
def inbox(
    review: Annotated[
        bool,
        typer.Option("--review", help="Go through accepted work, least sure first, with a key for each."),
    ] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """List what waits for you: handoffs, pauses, and accepted work to review."""
    if review and not as_json:
        _review(store)
        return
    with Orchestrator(store) as orchestrator:
        undelivered = orchestrator.undelivered()
        tasks = orchestrator.to_review(undelivered.to_review) if review else orchestrator.inbox()
    if as_json:
        emit_json({"tasks": tasks, **undelivered.to_json()})
    else:
        say(*[*inbox_lines(tasks), *_undelivered_lines(undelivered)] or ["Nothing is waiting for you."])


def _review(store: str | None) -> None:
    from orchestrator.cli.review import Sitting

    with Orchestrator(store) as orchestrator:
        sitting = Sitting(orchestrator)
        try:
            sitting.hold()
        except BaseException:
            runs = dict.fromkeys(task.run for task in sitting.sent_back)
            say(*(f"To have what you sent back done again: {command('resume', run)}" for run in runs))
            raise
        say(
            "", f"Marked as reviewed: {len(sitting.marked)}.", *_undelivered_lines(orchestrator.undelivered())
        )
    if sitting.sent_back:
        say(f"Doing {counted(len(sitting.sent_back), 'task')} again.")
        finish(watch(store, lambda o: o.awork_on(*sitting.sent_back)), as_json=False)


def _undelivered_lines(undelivered: Undelivered) -> Iterator[str]:
    steps = (
        (undelivered.to_review, "Accepted, and not yet reviewed", ("inbox", "--review")),
        (undelivered.to_land, "Reviewed, and not yet landed", ("land", "--all", "--reviewed")),
        (undelivered.to_apply, "Reviewed, and not yet applied", ("apply", "TASK")),
    )
    for number, heading, words in steps:
        if number:
            yield styled(f"{heading}: {counted(number, 'task')}", "green", bold=True)
            yield f"  {command(*words)}"
