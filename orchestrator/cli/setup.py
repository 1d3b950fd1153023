"""`init`, `validate`, `schema` and `graph`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from orchestrator.api import Orchestrator
from orchestrator.cli import options
from orchestrator.cli.output import emit_json, say
from orchestrator.reports.wording import counted

commands = typer.Typer()


@commands.command()
def init(
    path: Annotated[Path, Argument(metavar="[FILE]", help="Where to write it.")] = Path("tasks.yaml"),
    trial: Annotated[bool, Option(help="Run the commands once, and keep those that work.")] = True,
) -> None:
    """Write a first task file and, in a repository, an orchestrator.yaml that runs its tests."""
    Orchestrator.init(path, on_line=say, trial=trial)


@commands.command()
def validate(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Task or workflow files.")],
    workflow: options.Workflow = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Check files, and report every problem with its line."""
    from orchestrator.cli.board import Board

    with Orchestrator(store, on_progress=Board().hear) as o:
        count = o.validate(files, workflow=workflow)
    emit_json({"valid": True, "tasks": count}) if as_json else say(f"No problems. {counted(count, 'task')}.")


@commands.command()
def schema(
    kind: Annotated[Literal["task", "workflow", "rubric"], Argument(help="Which kind of file.")] = "task",
) -> None:
    """Print the JSON Schema of a kind of file, for editors."""
    emit_json(Orchestrator.schema(kind))


@commands.command()
def graph(as_json: options.Json = False) -> None:
    """Print the state machine as Mermaid."""
    diagram = Orchestrator.graph()
    emit_json({"mermaid": diagram}) if as_json else say(diagram)
