"""`install`, `hook` and `mcp`: the commands for Claude Code and opencode."""

import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from orchestrator.cli import options
from orchestrator.cli.output import emit_json, say, warn
from orchestrator.model.errors import MissingExtra

commands = typer.Typer()
INSTALLED_SECONDS, LONGEST_SECONDS = 1800, 86_400
NEXT = {
    "claude-code": "Start Claude Code in {}. Each subagent is now graded.",
    "opencode": "Start opencode in {}. It now has the tools grade, delegate, status, log and inbox.",
}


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
    if not remove and host == "opencode" and (root / ".git").exists() and not shutil.which("orchestrator"):
        warn("warning: opencode will look for `orchestrator` on its PATH. Activate this environment first.")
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
