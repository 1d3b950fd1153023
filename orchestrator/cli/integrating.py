"""`install`, `hook` and `mcp`."""

import typer

commands = typer.Typer()
