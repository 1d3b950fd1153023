"""`apply` and `land`: giving accepted work to the user's repository."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orchestrator.api import Orchestrator
from orchestrator.cli import options
from orchestrator.cli.output import Code, command, emit_json, one_line, say, table, warn
from orchestrator.cli.watch import watch
from orchestrator.model.errors import OrchestratorError
from orchestrator.reports.wording import counted

if TYPE_CHECKING:
    from orchestrator.delivery.apply import Applied
    from orchestrator.delivery.land import Landing

commands = typer.Typer()
Named = Annotated[
    list[str] | None,
    typer.Argument(metavar="[TASK...]", help="Ids, in the latest run that has them, or RUN/ID."),
]


@commands.command()
def apply(
    tasks: Named = None,
    every: Annotated[bool, typer.Option("--all", help="All accepted work of the latest run.")] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Write accepted work to your checkout, task by task. A conflict changes nothing of that task."""
    if every == bool(tasks):
        raise OrchestratorError("Name the tasks to apply, or give --all, but not both.")
    applied: list[dict[str, Any]] = []
    left_out: list[dict[str, str]] = []

    async def apply_each(orchestrator: Orchestrator) -> None:
        for task in tasks or ():
            orchestrator.output(task)  # Refuses, before anything is written, a task that was not accepted.
        async with orchestrator.applying() as apply_one:
            for task in tasks or [each.id for each in orchestrator.applicable()]:
                try:
                    landed = await apply_one(task)
                except OrchestratorError as error:
                    if not every:
                        raise
                    left_out.append({"id": task, "reason": str(error)})
                    warn(f"{one_line(task)} is left out: {error.worded(command)}")
                    continue
                applied.append({"id": task, **asdict(landed), "path": str(landed.path)})
                if not as_json:
                    say(*_landing_lines(task, landed))

    watch(store, apply_each, as_json)
    if as_json:
        emit_json({"tasks": applied, "left_out": left_out})
    elif not applied and not left_out:
        say("The latest run has no accepted change or file that is still to apply.")
    raise typer.Exit(Code.NOT_ACCEPTED if left_out else Code.OK)


@commands.command()
def land(
    tasks: Named = None,
    every: Annotated[bool, typer.Option("--all", help="The accepted work of every run.")] = False,
    reviewed: Annotated[
        bool, typer.Option("--reviewed", help="Leave out work that you have not reviewed or approved.")
    ] = False,
    branch: Annotated[
        str | None, typer.Option(metavar="NAME", help="New, or continued. [default: orchestrator/RUN]")
    ] = None,
    onto: Annotated[
        str | None, typer.Option(metavar="REF", help="Where a new branch starts. [default: the tasks' start]")
    ] = None,
    mend: Annotated[
        bool, typer.Option("--mend", help="Send work that does not fit back to its worker.")
    ] = False,
    pr: Annotated[
        bool, typer.Option("--pr", help="Push the branch, and open a pull request with gh.")
    ] = False,
    each: Annotated[bool, typer.Option("--each", help="A branch for each task, stacked by needs.")] = False,
    feedback: Annotated[
        bool, typer.Option("--feedback", help="Have workers address review comments and red CI, and push.")
    ] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Commit accepted work to a branch, a commit for each task, and check it again wherever it is merged."""
    named = tasks or []

    async def work(orchestrator: Orchestrator) -> "Landing":
        return await orchestrator.aland(
            *named,
            all=every,
            branch=branch,
            onto=onto,
            mend=mend,
            pr=pr,
            each=each,
            feedback=feedback,
            reviewed=reviewed,
        )

    landing = watch(store, work, as_json, "Interrupted. The same command continues, and lands nothing twice.")
    if as_json:
        emit_json(landing)
    else:
        say(*_summary(landing))
        if not mend and any(task.mendable for task in landing.tasks):
            flags = {"--all": every, "--reviewed": reviewed, "--each": each, "--feedback": feedback}
            given = [*named, *(flag for flag in flags if flags[flag])]
            if not feedback:
                given += ["--branch", landing.branch]
            if onto:
                given += ["--onto", onto]
            say(f"To have workers mend what does not fit: {command('land', *given, '--mend')}")
    raise typer.Exit(Code.OK if landing.landed else Code.NOT_ACCEPTED)


def _summary(landing: "Landing") -> list[str]:
    rows = [(task.id, (task.commit or "left out")[:12], task.reason or "") for task in landing.tasks]
    landed = [task for task in landing.tasks if task.commit]
    branches = ", ".join(dict.fromkeys(task.branch for task in landed))
    where = f" on {branches or landing.branch}" if landed or landing.reverted else ""
    return [
        *(table(("TASK", "COMMIT", "REASON"), rows) if rows else ()),
        *landing.pull_requests,
        *(f"Reverted the work of {one_line(task)}." for task in landing.reverted),
        f"Landed {len(landed)} of {counted(len(rows), 'task')}{where}.",
    ]


def _landing_lines(task: str, landed: "Applied") -> list[str]:
    verb = "was already in" if landed.already else f"changed {counted(len(landed.files), 'file')} in"
    lines = [f"{one_line(task)}: {verb} {landed.path}", *(f"  {one_line(name)}" for name in landed.files)]
    if not landed.exact:
        lines.append(
            "Your checkout differs elsewhere, so this is not the very tree that was graded. Test it again."
        )
    return lines
