"""The command line, a thin layer over the public API. Commands import what they need when they run."""

import sys

from orchestrator.system.platforms import platform_problem

VERBOSE = {"-v", "--verbose"}


def main() -> None:
    """Run the `orchestrator` command. `hook` bypasses typer, which is slow and exits 2 on bad arguments."""
    if problem := platform_problem():
        sys.exit(problem)
    arguments = sys.argv[1:]
    at = _command_at(arguments)
    if arguments[at : at + 1] == ["hook"] and not {"-h", "--help"} & set(arguments):
        from orchestrator.integrations.hooks.entry import run

        del arguments[at]
        if VERBOSE & set(arguments):
            from orchestrator.cli.verbose import show_log

            show_log()
            arguments = [each for each in arguments if each not in VERBOSE]
    else:
        from orchestrator.cli.app import execute as run
    sys.exit(run(arguments))


def _command_at(arguments: list[str]) -> int:
    at = 0
    while at < len(arguments) and arguments[at].startswith("-"):
        at += 2 if arguments[at] == "--store" else 1
    return at
