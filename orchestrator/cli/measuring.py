"""`stats`, `audit` and `calibrate`."""

import typer

commands = typer.Typer()
