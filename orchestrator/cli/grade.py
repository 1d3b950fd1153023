"""The `grade` command, which puts existing work through the gate."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from orchestrator.cli import options
from orchestrator.cli.decide import standard_input
from orchestrator.cli.output import Code, emit_json, say

commands = typer.Typer()
TYPES = "code, api_response, document, screenshot, test_output or custom."


@commands.command()
def grade(
    artifact: Annotated[
        str,
        Argument(metavar="ARTIFACT", help="A file, - for standard input, or a git checkout with a change."),
    ],
    bar: Annotated[str | None, Option(metavar="TEXT", help="What good work is.")] = None,
    task: Annotated[
        Path | None, Option(metavar="FILE", help="A file with the one task to grade against.")
    ] = None,
    kind: Annotated[str | None, Option("--type", metavar="T", help=TYPES)] = None,
    workflow: options.Workflow = None,
    rubric: Annotated[str | None, Option(metavar="R", help="evaluator, qa, governance, or a path.")] = None,
    judge: Annotated[str | None, Option(metavar="AGENT", help="`none` needs no key.")] = None,
    threshold: Annotated[
        float | None, Option(metavar="X", help="The score that passes, on the rubric's scale.")
    ] = None,
    reference: Annotated[Path | None, Option(metavar="FILE", help="Shown to the judge alone.")] = None,
    check: options.Checks = None,
    unprotect: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Protected files that may change.")
    ] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Put work through the gate alone. Exits 0 only for a pass."""
    from orchestrator.cli.log_view import grade_lines
    from orchestrator.cli.watch import watch

    work = standard_input() if artifact == "-" else Path(artifact)
    result = watch(
        store,
        lambda o: o.agrade(
            work,
            bar=bar,
            task=task,
            type=kind,
            workflow=workflow,
            rubric=rubric,
            judge=judge,
            threshold=threshold,
            reference=reference,
            checks=check or (),
            unprotect=unprotect or (),
        ),
        as_json,
    )
    emit_json(result) if as_json else say(*grade_lines(result))
    raise typer.Exit(Code.OK if result.passed else Code.NOT_ACCEPTED)
