"""`apply`: giving accepted work to the user's repository."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import typer

from orchestrator.api import Orchestrator
from orchestrator.cli import options
from orchestrator.cli.output import emit_json, one_line, say
from orchestrator.reports.wording import counted

if TYPE_CHECKING:
    from orchestrator.workspace.apply import Landed

commands = typer.Typer()


@commands.command()
def apply(tasks: options.Tasks, store: options.Store = None, as_json: options.Json = False) -> None:
    """Land accepted work in your checkout, task by task. A conflict changes nothing of that task."""
    from orchestrator.cli.watch import watch

    async def land_all(orchestrator: Orchestrator) -> list[dict[str, Any]]:
        for task in tasks:
            orchestrator.output(task)  # Refuses, before anything lands, a task that was not accepted.
        landings = []
        for task in tasks:
            landed = await orchestrator.aapply(task)
            landings.append({"id": task, **asdict(landed), "path": str(landed.path)})
            if not as_json:
                say(*_landing_lines(task, landed))
        return landings

    landings = watch(store, land_all, as_json)
    if as_json:
        emit_json({"tasks": landings})


def _landing_lines(task: str, landed: "Landed") -> list[str]:
    verb = "was already in" if landed.already else f"changed {counted(len(landed.files), 'file')} in"
    lines = [f"{one_line(task)}: {verb} {landed.path}", *(f"  {one_line(name)}" for name in landed.files)]
    if not landed.exact:
        lines.append(
            "Your checkout differs elsewhere, so this is not the very tree that was graded. Test it again."
        )
    return lines
