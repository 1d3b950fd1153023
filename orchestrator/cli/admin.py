"""`ui`, `export`, `doctor`, `prune` and `worker`."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

from orchestrator.api import Orchestrator
from orchestrator.cli import options
from orchestrator.cli.output import command, emit_json, join, one_line, plain, say, send, styled, warn
from orchestrator.cli.watch import watch
from orchestrator.model.errors import MissingExtra
from orchestrator.model.status import JOBS
from orchestrator.reports.wording import counted

commands = typer.Typer()
Port = Annotated[int, Option("--port", metavar="N", min=0, max=65535, help="0 takes any free port.")]
Format = Annotated[str, Option("--format", metavar="F", help="html, markdown, junit, jsonl or csv.")]

MEGABYTE = 1e6
STOPPED = "Stopped. Other workers take over the tasks that this one had."


@commands.command()
def ui(port: Port = 0, store: options.Store = None, as_json: options.Json = False) -> None:
    """Read failure logs, and decide on handoffs, in a browser."""
    try:
        from orchestrator.web.server import Server
    except ModuleNotFoundError as error:
        raise MissingExtra("`orchestrator ui`", "web") from error

    with Server(store, port, warn) as server:
        emit_json({"url": server.url}) if as_json else say(server.url)
        warn("Open that address in a browser. Whoever has it can decide on your tasks. Ctrl-C stops.")
        server.serve()


@commands.command()
def export(
    run: options.Run = None,
    form: Format = "markdown",
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Print a run as a page, a pull request's summary, a report for CI, or data."""
    terminal = sys.stdout.isatty()
    with Orchestrator(store) as o:
        pieces = o.export(run, format=form)
        if as_json:
            emit_json({"output": "".join(pieces)})
            return
        for piece in pieces:
            send(sys.stdout.buffer, (plain(piece) if terminal else piece).encode(errors="replace"))


@commands.command()
def doctor(
    workflow: options.Workflow = None,
    live: Annotated[
        bool, Option("--live", help="Make one tiny, paid call to each agent in each role.")
    ] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Check the set-up, without calling any model unless --live."""
    with Orchestrator(store) as o:
        found = o.doctor(workflow=workflow, live=live)
    ok = all(each.status != "problem" for each in found)
    if as_json:
        emit_json({"ok": ok, "checks": found})
    else:
        for each in found:
            colour = {"ok": "green", "warning": "yellow", "problem": "red"}[each.status]
            detail = each.detail.replace("\n", f"\n{'':<19}")
            say(join(styled(f"{each.status:<9}", colour), f"{each.name:<10}", detail))
    if not ok:
        raise typer.Exit(1)


@commands.command()
def prune(
    runs: Annotated[
        list[str] | None, Argument(metavar="[RUN]...", help="Runs to remove, with their logs.")
    ] = None,
    older_than: Annotated[
        float | None,
        Option(metavar="DAYS", min=0, help="Also remove delivered runs that are idle this long."),
    ] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Free workspaces and clones, and remove the runs that you name."""
    with Orchestrator(store) as o:
        pruned = o.prune(*runs or (), older_than=older_than)
    removed = counted(len(pruned.runs), "run")
    summary = f"Freed {pruned.freed_bytes / MEGABYTE:.1f} MB of workspaces and clones, and removed {removed}."
    kept = (
        f"Kept the run of {task}, whose work was never delivered. "
        f"To remove it: {command('prune', task.partition('/')[0])}"
        for task in map(one_line, pruned.kept)
    )
    emit_json(pruned) if as_json else say(summary, *kept)


@commands.command()
def worker(
    temporal: options.Temporal = None,
    jobs: options.Jobs = JOBS,
    wait: options.Wait = None,
    store: options.Store = None,
) -> None:
    """Drive the tasks that Temporal dispatches, until stopped. Needs a PostgreSQL store."""
    watch(store, lambda o: o.aserve(jobs=jobs, wait=wait), temporal=temporal, interrupted=STOPPED)
