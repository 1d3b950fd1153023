"""The list of commands, and the one place where errors become messages and exit codes."""

import atexit
import gc
import os
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from orchestrator.cli import admin, decide, grade, hosts, inbox, land, measure, run, setup, status
from orchestrator.cli.output import Code, command, emit_json, warn
from orchestrator.model.errors import NoVerdict, OrchestratorError, StoreError

YOUNG_OBJECTS = 50_000
"""With Python's default of 700, a fifth of start-up goes on collecting while the SDKs are imported."""
HELP_WIDTH = 120
GROUPS = {
    "Hand out work": ("run", "resume", "status", "log", "output", "cancel"),
    "Decide and review": ("inbox", "ui", "approve", "retry", "reject", "checkout", "submit"),
    "Deliver": ("land", "apply", "export"),
    "Set up": ("demo", "init", "doctor", "validate", "install"),
    "Measure the gate": ("grade", "stats", "audit", "calibrate"),
    "Plumbing": ("runs", "prune", "worker", "mcp", "hook", "schema", "graph"),
}
"""The commands as `--help` lists them."""


def _verbose(wanted: bool) -> None:
    if wanted:
        from orchestrator.cli.verbose import show_log

        show_log()


Verbose = Annotated[
    bool,
    typer.Option(
        "--verbose", "-v", callback=_verbose, expose_value=False, help="Show the log on standard error."
    ),
]


class Commands(TyperGroup):
    """Lists the commands in groups, and gives each the `--verbose` of `orchestrator` itself."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        verbose = [option for option in self.params if option.name == "verbose"]
        for each in self.commands.values():
            each.params += verbose

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, names in GROUPS.items():
            rows = [(name.ljust(width), self.commands[name].get_short_help_str(HELP_WIDTH)) for name in names]
            with formatter.section(heading):
                formatter.write_dl(rows)


app = typer.Typer(
    cls=Commands,
    rich_markup_mode=None,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for module in (run, status, inbox, decide, land, grade, measure, setup, hosts, admin):
    app.add_typer(module.commands)


@app.callback(invoke_without_command=True)
def orchestrator(
    context: typer.Context,
    store: Annotated[
        str | None, typer.Option(metavar="STORE", help="The same as --store on a command.")
    ] = None,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    verbose: Verbose = False,
) -> None:
    """Hand tasks to AI agents and get back only work that passed a gate. Start with `orchestrator demo`."""
    if store:
        os.environ["ORCHESTRATOR_STORE"] = store
    if version:
        from importlib import metadata

        typer.echo(metadata.version("grading-orchestrator"))
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


def execute(arguments: list[str]) -> int:
    """Run a command and give its exit code."""
    gc.set_threshold(YOUNG_OBJECTS)
    atexit.register(gc.freeze)  # Spares the last collection.
    hint = ""
    try:
        return int(app(arguments, prog_name="orchestrator", standalone_mode=False) or Code.OK)
    except (KeyboardInterrupt, typer.Abort):
        return Code.INTERRUPTED
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        message, code = error.format_message(), Code.USAGE
        path = context.command_path if context else "orchestrator"
        hint = f"{'' if message.endswith(('.', '?')) else '.'} See `{path} --help`."
    except (NoVerdict, StoreError) as error:
        message, code = error.worded(command), Code.PAUSED
    except OrchestratorError as error:
        message, code = error.worded(command), Code.USAGE
    except (OSError, UnicodeError) as error:
        message, code = str(error), Code.USAGE
    warn(f"error: {message}{hint}" if "\n" not in message else f"error:\n{message}")
    if "--json" in arguments:
        emit_json({"error": message})
    return code
