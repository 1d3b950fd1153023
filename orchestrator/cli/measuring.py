"""`stats`, `audit` and `calibrate`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from orchestrator.cli import options
from orchestrator.cli.output import Code, emit_json, say, warn
from orchestrator.model.defaults import CONFIDENCE, JOBS, MAX_WRONG
from orchestrator.model.errors import OrchestratorError

if TYPE_CHECKING:
    from orchestrator.api.orchestrator import Orchestrator
    from orchestrator.reports.audits import Audit

commands = typer.Typer()
ANSWERS = {"g": True, "good": True, "b": False, "bad": False, "s": None, "skip": None}
QUESTION = "[g]ood, [b]ad, [s]kip (counts as wrong) or [q]uit, then any note:"
AGAIN = "Interrupted. Every label so far is kept, and the same command continues."

Run = Annotated[str | None, Option("--run", metavar="RUN", help="Only this run. [default: every run]")]
Since = Annotated[
    str | None, Option(metavar="WHEN", help="Only runs started since a date, a time, or an age such as 7d.")
]
Until = Annotated[str | None, Option(metavar="WHEN", help="Only runs started up to then.")]
MaxWrong = Annotated[float, Option(metavar="SHARE", help="The limit on wrong work among the accepted.")]


@commands.command()
def stats(
    run: options.Run = None,
    since: Since = None,
    until: Until = None,
    max_wrong: MaxWrong = MAX_WRONG,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Show acceptance, cost and the wrong-accept rate of a run, a period, or every run."""
    from orchestrator.api.orchestrator import Orchestrator
    from orchestrator.cli.measuring_view import stats_lines

    with Orchestrator(store) as orchestrator:
        found = orchestrator.stats(run, since=since, until=until, max_wrong=max_wrong)
    emit_json(found) if as_json else say(*stats_lines(found))


@commands.command()
def audit(
    task: Annotated[str | None, Argument(metavar="[TASK]", help="The one to mark --good or --bad.")] = None,
    good: Annotated[bool, Option("--good", help="TASK was rightly accepted.")] = False,
    bad: Annotated[bool, Option("--bad", help="TASK was wrongly accepted.")] = False,
    note: options.Note = None,
    command: Annotated[
        str | None, Option("--with", metavar="CMD", help="Label by a check in each workspace: 0 is good.")
    ] = None,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="For each run of CMD; longer is wrong. [default: 120]")
    ] = None,
    sample: Annotated[
        int | None, Option(metavar="N", help="The size of a new sample. [default: 72; all for --with]")
    ] = None,
    run: Run = None,
    since: Since = None,
    until: Until = None,
    jobs: options.Jobs = JOBS,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Label a random sample of gate-accepted work, to measure how often a pass is wrong."""
    from orchestrator.api.orchestrator import Orchestrator
    from orchestrator.cli.measuring_view import audit_lines
    from orchestrator.cli.watching import watch

    if task is not None or good or bad or note:
        if task is None or good == bad or any((command, timeout, sample, run, since, until)):
            raise OrchestratorError(
                "To mark one task, give TASK, one of --good and --bad, and at most a --note. "
                "To audit one run, give --run RUN."
            )
        return _mark(store, task, good, note, as_json)
    if command is not None:
        done = watch(
            store,
            lambda o: o.aaudit_with(
                command, run, since=since, until=until, sample=sample, timeout=timeout, jobs=jobs
            ),
            as_json,
            AGAIN,
        )
    elif timeout is not None:
        raise OrchestratorError("--timeout limits the command of --with. Give that too.")
    else:
        with Orchestrator(store) as orchestrator:
            done = orchestrator.audit(run, since=since, until=until, sample=sample)
            done = done if as_json else _interview(orchestrator, done)
    return emit_json(done) if as_json else say(*audit_lines(done))


def _mark(store: str | None, task: str, good: bool, note: str | None, as_json: bool) -> None:
    from orchestrator.api.orchestrator import Orchestrator

    with Orchestrator(store) as orchestrator:
        piece = orchestrator.label(task, good, note=note)
    marked = (
        f"{piece.ref} is marked {'good' if good else 'bad'}. It enters the rate only if an audit drew it."
    )
    emit_json(piece) if as_json else say(marked)


def _interview(orchestrator: "Orchestrator", sample: "Audit") -> "Audit":
    from orchestrator.cli.measuring_view import exhibit_lines

    pieces, total = list(sample.pieces), len(sample.pieces)
    say(
        f"A sample of {total}, from {sample.population} accepted by the gate: {len(sample.pending)} to label."
    )
    waiting = [place for place, piece in enumerate(pieces) if piece.pending]
    try:
        for number, place in enumerate(waiting, total - len(waiting) + 1):
            say(*exhibit_lines(orchestrator.exhibit(pieces[place].ref), number, total))
            if (answer := _ask()) is None:
                break
            pieces[place] = orchestrator.label(pieces[place].ref, answer[0], note=answer[1])
    except KeyboardInterrupt:
        warn("", AGAIN)
        raise typer.Exit(Code.INTERRUPTED) from None
    return sample.model_copy(update={"pieces": tuple(pieces)})


def _ask() -> tuple[bool | None, str | None] | None:
    """A label and its note, or None to stop."""
    while True:
        say(QUESTION)
        line = sys.stdin.readline()
        word, _, note = line.strip().partition(" ")
        if not line or word.lower() in ("q", "quit"):
            return None
        if word.lower() in ANSWERS:
            return ANSWERS[word.lower()], note.strip() or None


@commands.command()
def calibrate(
    file: Annotated[
        Path | None,
        Argument(
            metavar="[FILE]", help="Rows of score and good, or of artifact, bar and good. Else: audits."
        ),
    ] = None,
    max_wrong: MaxWrong = MAX_WRONG,
    confidence: Annotated[float, Option(metavar="SHARE", help="How sure the promise must be.")] = CONFIDENCE,
    judge: Annotated[str | None, Option(metavar="AGENT", help="Grades the artifacts in FILE.")] = None,
    rubric: Annotated[str | None, Option(metavar="R", help="evaluator, qa, governance, or a path.")] = None,
    workflow: options.Workflow = None,
    run: Run = None,
    since: Since = None,
    until: Until = None,
    jobs: options.Jobs = JOBS,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Find the lowest min_score that keeps wrong accepts under a limit, or say why there is none."""
    from orchestrator.cli.measuring_view import calibration_lines
    from orchestrator.cli.watching import watch

    found = watch(
        store,
        lambda o: o.acalibrate(
            file,
            max_wrong=max_wrong,
            confidence=confidence,
            run=run,
            since=since,
            until=until,
            workflow=workflow,
            rubric=rubric,
            judge=judge,
            jobs=jobs,
        ),
        as_json,
        "Interrupted.",
    )
    emit_json(found) if as_json else say(*calibration_lines(found))
