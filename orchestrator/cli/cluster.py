"""`worker`."""

from typing import Annotated

import typer
from typer import Option

from orchestrator.cli import options
from orchestrator.model.defaults import JOBS

commands = typer.Typer()
STOPPED = "Stopped. Other workers take over the tasks that this one had."

Temporal = Annotated[
    str | None,
    Option(
        "--temporal",
        metavar="HOST:PORT",
        help="The Temporal server that gives tasks to workers. [default: $ORCHESTRATOR_TEMPORAL]",
    ),
]
Detach = Annotated[bool, Option("--detach", help="With Temporal: submit, and do not wait.")]


@commands.command()
def worker(temporal: Temporal = None, jobs: options.Jobs = JOBS, store: options.Store = None) -> None:
    """Drive the tasks that Temporal dispatches, until stopped. Needs a PostgreSQL store."""
    from orchestrator.cli.watching import watch

    watch(store, lambda o: o.aserve(jobs=jobs), temporal=temporal, interrupted=STOPPED)
