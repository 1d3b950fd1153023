"""`ui` and `export`."""

import typer

commands = typer.Typer()
