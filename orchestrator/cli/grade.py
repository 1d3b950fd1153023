"""The `grade` command, which puts existing work through the gate."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from orchestrator.cli import options
from orchestrator.cli.decide import standard_input
from orchestrator.cli.output import Code, emit_json, say
from orchestrator.cli.watch import watch
from orchestrator.model.errors import OrchestratorError

if TYPE_CHECKING:
    from orchestrator.model.grade import Grade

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
    base: Annotated[
        str | None, Option(metavar="REF", help="Grade all since the merge base, by the gate as it was there.")
    ] = None,
    staged: Annotated[bool, Option("--staged", help="Grade only what is staged, if anything is.")] = False,
    setup: Annotated[
        list[str] | None, Option(metavar="CMD", help="Prepares the copy in which checks run. Repeatable.")
    ] = None,
    link: Annotated[
        list[str] | None, Option(metavar="PATH", help="An ignored path that checks need. Repeatable.")
    ] = None,
    form: Annotated[
        Literal["text", "github"], Option("--format", help="`github` adds annotations and a step summary.")
    ] = "text",
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Put work through the gate alone. Exits 0 only for a pass."""
    from orchestrator.cli.log_view import grade_lines

    if as_json and form == "github":
        raise OrchestratorError("Give either --json or --format github.")
    work = standard_input() if artifact == "-" else Path(artifact)
    grading = partial(
        watch,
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
            base=base,
            staged=staged,
            setup=setup or (),
            link=link or (),
        ),
        as_json,
        "Interrupted.",
    )
    result = _for_github(grading) if form == "github" else grading()
    # A commit that only rewords a message, or `pre-commit run --all-files`, must not be refused.
    idle = staged and result.empty
    if as_json:
        emit_json(result)
    elif form == "text":
        say(*(["Nothing is staged."] if idle else grade_lines(result)))
    raise typer.Exit(Code.OK if result.passed or idle else Code.NOT_ACCEPTED)


def _for_github(grading: "Callable[[], Grade]") -> "Grade":
    """Grade while the runner ignores commands in our output, then print the annotations."""
    from orchestrator.cli.log_view import grade_lines
    from orchestrator.reports import github

    token = os.urandom(16).hex()
    stop, resume = f"::stop-commands::{token}", f"::{token}::"
    say(stop)
    try:
        result = grading().for_agents()  # Whoever wrote the work can read the log.
    except OrchestratorError as error:
        say(resume, github.annotation("error", "Not graded", str(error)), stop)
        raise
    say(*grade_lines(result), resume, *github.annotations(result))
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(github.summary(result))
    return result
