"""`ui` and `export`."""

import sys
from typing import Annotated

import typer
from typer import Option

from orchestrator.cli import options
from orchestrator.cli.output import emit_json, plain, say, send, warn
from orchestrator.model.errors import MissingExtra

commands = typer.Typer()
Port = Annotated[int, Option("--port", metavar="N", min=0, max=65535, help="0 takes any free port.")]
Format = Annotated[str, Option("--format", metavar="F", help="html, markdown, junit, jsonl or csv.")]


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
    from orchestrator.api.browsing import Browsing

    terminal = sys.stdout.isatty()
    with Browsing(store) as browsing:
        pieces = browsing.export(run, format=form)
        if as_json:
            emit_json({"output": "".join(pieces)})
            return
        for piece in pieces:
            send(sys.stdout.buffer, (plain(piece) if terminal else piece).encode(errors="replace"))
