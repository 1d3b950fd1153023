"""`init`, `validate`, `schema`, `graph`, `doctor` and `prune`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import orchestrator
from orchestrator.cli import options
from orchestrator.cli.output import emit_json, join, say, styled
from orchestrator.reports.wording import counted

commands = typer.Typer()
MEGABYTE = 1e6


@commands.command()
def init(
    path: Annotated[Path, Argument(metavar="[FILE]", help="Where to write it.")] = Path("tasks.yaml"),
) -> None:
    """Write a commented task file to start from."""
    orchestrator.Orchestrator.init(path)
    say(f"Wrote {path}. Edit it, then: orchestrator run {path}")


@commands.command()
def validate(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Task or workflow files.")],
    workflow: options.Workflow = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Check files, and report every fault with its line."""
    from orchestrator.cli.watching import Board

    with orchestrator.Orchestrator(store, on_progress=Board(None).hear) as o:
        count = o.validate(files, workflow=workflow)
    emit_json({"valid": True, "tasks": count}) if as_json else say(f"No faults. {counted(count, 'task')}.")


@commands.command()
def schema(
    kind: Annotated[Literal["task", "workflow", "rubric"], Argument(help="Which kind of file.")] = "task",
    _as_json: Annotated[bool, Option("--json", hidden=True)] = False,
) -> None:
    """Print the JSON Schema of a kind of file, for editors."""
    emit_json(orchestrator.Orchestrator.schema(kind))


@commands.command()
def graph(as_json: options.Json = False) -> None:
    """Print the state machine as Mermaid."""
    diagram = orchestrator.Orchestrator.graph()
    emit_json({"mermaid": diagram}) if as_json else say(diagram)


@commands.command()
def doctor(
    workflow: options.Workflow = None, store: options.Store = None, as_json: options.Json = False
) -> None:
    """Check the set-up, without calling any model."""
    with orchestrator.Orchestrator(store) as o:
        found = o.doctor(workflow=workflow)
    if as_json:
        emit_json({"ok": all(each.status != "problem" for each in found), "checks": found})
        return
    for each in found:
        colour = {"ok": "green", "warning": "yellow", "problem": "red"}[each.status]
        say(
            join(
                styled(f"{each.status:<9}", colour),
                f"{each.name:<10}",
                each.detail.replace("\n", f"\n{'':<19}"),
            )
        )


@commands.command()
def prune(
    runs: Annotated[
        list[str] | None, Argument(metavar="[RUN]...", help="Runs to remove, with their logs.")
    ] = None,
    older_than: Annotated[
        float | None, Option(metavar="DAYS", min=0, help="Also remove settled runs of this age or more.")
    ] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Free workspaces and clones, and remove the runs that you name."""
    with orchestrator.Orchestrator(store) as o:
        pruned = o.prune(*runs or (), older_than=older_than)
    removed = counted(len(pruned.runs), "run")
    summary = f"Freed {pruned.freed_bytes / MEGABYTE:.1f} MB of workspaces and clones, and removed {removed}."
    emit_json(pruned) if as_json else say(summary)
