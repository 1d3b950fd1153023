"""The commands that set up, serve and look after a project."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from orchestrator.api import Orchestrator
from orchestrator.cli import options
from orchestrator.cli.options import Temporal
from orchestrator.cli.output import emit_json, join, plain, say, send, styled, warn
from orchestrator.model.errors import MissingExtra
from orchestrator.model.status import JOBS
from orchestrator.reports.wording import counted

commands = typer.Typer()
Port = Annotated[int, Option("--port", metavar="N", min=0, max=65535, help="0 takes any free port.")]
Format = Annotated[str, Option("--format", metavar="F", help="html, markdown, junit, jsonl or csv.")]

MEGABYTE = 1e6

INSTALLED_SECONDS, LONGEST_SECONDS = 1800, 86_400
NEXT = {
    "claude-code": "Start Claude Code in {}, not below it. Each subagent is now graded.",
    "opencode": "Start opencode in {}. It now has the tools grade, delegate, status, log and inbox.",
}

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
def init(
    path: Annotated[Path, Argument(metavar="[FILE]", help="Where to write it.")] = Path("tasks.yaml"),
) -> None:
    """Write a commented task file to start from."""
    Orchestrator.init(path)
    say(f"Wrote {path}. Edit it, then: orchestrator run {path}")


@commands.command()
def validate(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Task or workflow files.")],
    workflow: options.Workflow = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Check files, and report every problem with its line."""
    from orchestrator.cli.watch import Board

    with Orchestrator(store, on_progress=Board(None).hear) as o:
        count = o.validate(files, workflow=workflow)
    emit_json({"valid": True, "tasks": count}) if as_json else say(f"No problems. {counted(count, 'task')}.")


@commands.command()
def schema(
    kind: Annotated[Literal["task", "workflow", "rubric"], Argument(help="Which kind of file.")] = "task",
    _as_json: Annotated[bool, Option("--json", hidden=True)] = False,
) -> None:
    """Print the JSON Schema of a kind of file, for editors."""
    emit_json(Orchestrator.schema(kind))


@commands.command()
def graph(as_json: options.Json = False) -> None:
    """Print the state machine as Mermaid."""
    diagram = Orchestrator.graph()
    emit_json({"mermaid": diagram}) if as_json else say(diagram)


@commands.command()
def doctor(
    workflow: options.Workflow = None, store: options.Store = None, as_json: options.Json = False
) -> None:
    """Check the set-up, without calling any model."""
    with Orchestrator(store) as o:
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
    with Orchestrator(store) as o:
        pruned = o.prune(*runs or (), older_than=older_than)
    removed = counted(len(pruned.runs), "run")
    summary = f"Freed {pruned.freed_bytes / MEGABYTE:.1f} MB of workspaces and clones, and removed {removed}."
    emit_json(pruned) if as_json else say(summary)


@commands.command()
def install(
    host: Annotated[Literal["claude-code", "opencode"], Argument(help="Whose project settings.")],
    remove: Annotated[bool, Option("--remove", help="Take out what this added.")] = False,
    timeout: Annotated[
        int,
        Option(metavar="SECONDS", min=1, max=LONGEST_SECONDS, help="How long the host waits for a grade."),
    ] = INSTALLED_SECONDS,
    as_json: options.Json = False,
) -> None:
    """Add the MCP server, and for Claude Code the hooks that grade subagents, to this project."""
    from orchestrator.integrations import install as settings
    from orchestrator.integrations.hooks.session import project_root

    root = Path(project_root("."))
    changed = settings.install(host, root, remove=remove, timeout=timeout)
    if not remove and not find_spec("mcp"):
        warn(f"warning: {MissingExtra('The MCP server', 'mcp')}")
    if as_json:
        emit_json({"changed": list(map(str, changed))})
    elif changed:
        say(*(f"Changed {path}" for path in changed), *([] if remove else [NEXT[host].format(root)]))
    else:
        say("Nothing to remove." if remove else "Already installed.")


@commands.command()
def hook(
    timeout: Annotated[int, Option(metavar="SECONDS", help="How long the host waits for this hook.")] = 600,
    store: options.Store = None,
) -> None:
    """Answer the Claude Code hook payload on standard input. Always exits 0."""
    from orchestrator.integrations.hooks.entry import run

    run(["--timeout", str(timeout), "--store", store or ""])


@commands.command()
def mcp(store: options.Store = None) -> None:
    """Serve grade, delegate, status, log and inbox over MCP, on standard input and output."""
    if not find_spec("mcp"):
        raise MissingExtra("The MCP server", "mcp")
    from orchestrator.integrations.mcp_server import server

    server(store).run()


@commands.command()
def worker(temporal: Temporal = None, jobs: options.Jobs = JOBS, store: options.Store = None) -> None:
    """Drive the tasks that Temporal dispatches, until stopped. Needs a PostgreSQL store."""
    from orchestrator.cli.watch import watch

    watch(store, lambda o: o.aserve(jobs=jobs), temporal=temporal, interrupted=STOPPED)
