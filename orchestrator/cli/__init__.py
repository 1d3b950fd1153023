"""The command line: a thin door onto the public API. Commands import what they need when they run."""

import sys


def main() -> None:
    """The `orchestrator` command."""
    from orchestrator.cli.app import run

    sys.exit(run(sys.argv[1:]))
