"""Arguments and options that several commands share."""

from typing import Annotated

from typer import Argument, Option

from orchestrator.cli.output import remember_store

Store = Annotated[
    str | None,
    Option(
        "--store",
        metavar="STORE",
        callback=remember_store,
        help="Where runs are kept. [default: $ORCHESTRATOR_STORE, else .orchestrator/]",
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Workflow = Annotated[
    str | None, Option("--workflow", metavar="W", help="A built-in workflow's name, or a path.")
]
Jobs = Annotated[int, Option("--jobs", "-j", metavar="N", help="How many tasks to work on at once.")]
Budget = Annotated[float | None, Option("--budget", metavar="USD", help="Caps the whole run. [default: 25]")]
Wait = Annotated[
    str | None,
    Option(
        "--wait",
        metavar="DURATION",
        help="How long to wait out an outage or a usage limit, such as 8h. [default: 5m]",
    ),
]
Checks = Annotated[
    list[str] | None, Option("--check", metavar="CMD", help="A command that the work must pass. Repeatable.")
]
Note = Annotated[str | None, Option("--note", metavar="TEXT", help="Kept in the log with the decision.")]
Seen = Annotated[
    str | None,
    Option(metavar="STAMP", help="The `seen` of `log --json`: refuse if the task has changed since."),
]
AttemptNumber = Annotated[int | None, Option("--attempt", metavar="N", help="Which attempt, counted from 1.")]

Run = Annotated[str | None, Argument(metavar="[RUN]", help="A run's name, from `runs`.")]
Task = Annotated[str, Argument(metavar="TASK", help="An id, in the latest run that has it, or RUN/ID.")]
Tasks = Annotated[
    list[str], Argument(metavar="TASK...", help="Ids, in the latest run that has them, or RUN/ID.")
]
Temporal = Annotated[
    str | None,
    Option(
        "--temporal",
        metavar="HOST:PORT",
        help="The Temporal server that gives tasks to workers. [default: $ORCHESTRATOR_TEMPORAL]",
    ),
]
Detach = Annotated[bool, Option("--detach", help="With Temporal: submit, and do not wait.")]
