"""The commands `stats`, `audit` and `calibrate`, and how their results are printed."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from orchestrator.api import Orchestrator
from orchestrator.cli import options
from orchestrator.cli.output import Code, command, emit_json, one_line, say, styled, table, warn
from orchestrator.cli.status import REASON_WIDTH, tally
from orchestrator.cli.watch import watch
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.status import CONFIDENCE, JOBS, MAX_WRONG, Figure
from orchestrator.reports.wording import counted, dollars

if TYPE_CHECKING:
    from orchestrator.measure.audits import Audit, Exhibit, Piece, WrongAccepts
    from orchestrator.measure.calibration import Calibration
    from orchestrator.measure.stats import Stats, Step


commands = typer.Typer()
ANSWERS = {"g": True, "good": True, "b": False, "bad": False, "s": None, "skip": None}
UNDO, QUIT = ("u", "undo"), ("q", "quit")
QUESTION = "[g]ood, [b]ad, [s]kip (counts as wrong), [u]ndo the last or [q]uit, then any note:"
AGAIN = "Interrupted. Every label so far is kept, and the same command continues."

Run = Annotated[str | None, Option("--run", metavar="RUN", help="Only this run. [default: every run]")]
Since = Annotated[
    str | None, Option(metavar="WHEN", help="Only runs started since a date, a time, or an age such as 7d.")
]
Until = Annotated[str | None, Option(metavar="WHEN", help="Only runs started up to then.")]
MaxWrong = Annotated[float, Option(metavar="SHARE", help="The limit on wrong work among the accepted.")]
WRONG_SHOWN = 20


@commands.command()
def stats(
    run: Annotated[list[str] | None, Argument(metavar="[RUN]...", help="Runs' names, from `runs`.")] = None,
    since: Since = None,
    until: Until = None,
    max_wrong: MaxWrong = MAX_WRONG,
    workflow: Annotated[str | None, Option(metavar="NAME", help="Only tasks with this workflow.")] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Show what the ladder saves, and the wrong-accept rate, of some runs, a period, or every run."""
    with Orchestrator(store) as orchestrator:
        found = orchestrator.stats(run, since=since, until=until, max_wrong=max_wrong, workflow=workflow)
    emit_json(found) if as_json else say(*stats_lines(found))


@commands.command()
def audit(
    task: Annotated[str | None, Argument(metavar="[TASK]", help="The one to mark --good or --bad.")] = None,
    good: Annotated[bool, Option("--good", help="TASK was rightly accepted.")] = False,
    bad: Annotated[bool, Option("--bad", help="TASK was wrongly accepted.")] = False,
    note: options.Note = None,
    check: Annotated[
        str | None, Option("--with", metavar="CMD", help="Label by a check in each workspace: 0 is good.")
    ] = None,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="For each run of CMD; longer is wrong. [default: 120]")
    ] = None,
    sample: Annotated[
        int | None, Option(metavar="N", help="The size of a new sample. [default: 72; all for --with]")
    ] = None,
    listing: Annotated[bool, Option("--list", help="Show every sample, and what it found wrong.")] = False,
    run: Run = None,
    since: Since = None,
    until: Until = None,
    jobs: options.Jobs = JOBS,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Label a random sample of gate-accepted work, to measure how often a pass is wrong."""
    if task is not None or good or bad or note:
        if task is None or good == bad or any((check, timeout, sample, listing, run, since, until)):
            raise OrchestratorError(
                "To mark one task, give TASK, one of --good and --bad, and at most a --note. "
                "To audit one run, give --run RUN."
            )
        return _mark(store, task, good, note, as_json)
    if listing:
        with Orchestrator(store) as orchestrator:
            found = orchestrator.audits(run, since=since, until=until)
        return emit_json({"audits": found}) if as_json else say(*_listing(found))
    if check is not None:
        done = watch(
            store,
            lambda o: o.aaudit_with(
                check, run, since=since, until=until, sample=sample, timeout=timeout, jobs=jobs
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
    with Orchestrator(store) as orchestrator:
        piece = orchestrator.label(task, good, note=note)
    marked = (
        f"{piece.ref} is marked {'good' if good else 'bad'}. It enters the rate only if an audit drew it."
    )
    emit_json(piece) if as_json else say(marked, *_consequences(piece))


def _consequences(piece: "Piece") -> Iterator[str]:
    if piece.replaced:
        yield f"That replaces {piece.replaced.words}."
    if piece.good is False:
        yield f"To send it back: {command('retry', piece.ref, '--guidance', piece.note or '...')}"
        yield f"To reject it: {command('reject', piece.ref)}"


def _interview(orchestrator: Orchestrator, sample: "Audit") -> "Audit":
    pieces, total = list(sample.pieces), len(sample.pieces)
    waiting, at = [place for place, piece in enumerate(pieces) if piece.pending], 0
    say(f"A sample of {total}, from {sample.population} accepted by the gate: {len(waiting)} to label.")
    try:
        while at < len(waiting):
            exhibit = orchestrator.exhibit(pieces[waiting[at]].ref)
            say(*exhibit_lines(exhibit, total - len(waiting) + at + 1, total))
            word, note = _ask()
            if word in QUIT:
                break
            if word in UNDO:
                at = max(at - 1, 0)
            elif piece := _label(orchestrator, exhibit, ANSWERS[word], note):
                pieces[waiting[at]], at = piece, at + 1
    except KeyboardInterrupt:
        warn("", AGAIN)
        raise typer.Exit(Code.INTERRUPTED) from None
    return sample.model_copy(update={"pieces": tuple(pieces)})


def _label(orchestrator: Orchestrator, exhibit: "Exhibit", good: bool | None, note: str) -> "Piece | None":
    try:
        piece = orchestrator.label(
            exhibit.ref, good, note=note or None, seen=exhibit.labels, work=exhibit.artifact_hash
        )
    except OrchestratorError as refusal:
        say(str(refusal))
        return None
    say(*_consequences(piece))
    return piece


def _ask() -> tuple[str, str]:
    """Read an answer and its note from standard input."""
    while True:
        say(QUESTION)
        word, _, note = (sys.stdin.readline() or "quit").strip().partition(" ")
        if word.lower() in (*ANSWERS, *UNDO, *QUIT):
            return word.lower(), note.strip()


@commands.command()
def calibrate(
    file: Annotated[
        Path | None,
        Argument(
            metavar="[FILE]", help="Rows of score and good, or of artifact, bar and good. Else: audits."
        ),
    ] = None,
    max_wrong: MaxWrong = MAX_WRONG,
    by: Annotated[Figure, Option(help="Find a min_score, or a min_confidence.")] = "score",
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
    """Find the lowest threshold that keeps wrong accepts under a limit, or say why there is none."""
    found = watch(
        store,
        lambda o: o.acalibrate(
            file,
            max_wrong=max_wrong,
            confidence=confidence,
            by=by,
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


def stats_lines(stats: "Stats") -> Iterator[str]:
    if stats.carried_over:
        yield f"Carried over, and counted with the run that made them: {stats.carried_over}."
    if not stats.tasks:
        yield "There are no tasks to measure here. Wrong accepts: not measured."
        yield f"Choose a wider period, or start a run: {command('run', 'tasks.yaml')}"
        return
    yield styled(
        f"{counted(stats.tasks, 'task')} in {counted(stats.runs, 'run')}: {tally(stats.states)}.", bold=True
    )
    yield from _steps("rung", stats.by_rung)
    yield from _steps("attempt", stats.by_attempt)
    if stats.saved_usd is not None:
        saved = f"{'less' if stats.saved_usd >= 0 else 'more'} than sending everything to the top rung"
        yield from ("", styled(f"Estimate: {dollars(abs(stats.saved_usd))} {saved}.", bold=True))
    for saving in stats.savings:
        yield from (saving.conclusion, styled(f"  {saving.basis}", dim=True))
    yield ""
    judge, each = stats.judge, stats.cost_per_accepted_usd
    cost = f"{dollars(stats.cost_usd, stats.cost_estimated)}, of which judging {dollars(judge.cost_usd)}"
    undone = f" ({stats.taken_back} since taken back)" if stats.taken_back else ""
    facts = {
        "Accepted": f"{stats.accepted_by_gate} by the gate{undone}, {stats.accepted_by_human} by a person",
        "Handoffs": str(stats.handoffs),
        "Wrong rejections": f"{stats.wrong_rejections} (handed off, then approved unchanged)",
        "Calls saved": f"{stats.calls_saved} to the top rung, by work accepted below it",
        **{
            f"Failures, {kind}": ", ".join(f"{one_line(name)} ({count})" for name, count in counts.items())
            for kind, counts in stats.failures
            if counts
        },
        "Judge errors": f"{judge.errors} in {counted(judge.calls, 'call')}; {counted(judge.pauses, 'pause')}",
        "Time": f"{stats.seconds:,.1f} s of work; the median task took {stats.median_seconds:,.1f} s",
        "Cost": cost
        + ("" if each is None else f"; {dollars(each, stats.cost_estimated)} for each accepted task"),
    }
    if (tester := stats.tester).calls:
        facts["Tester"] = f"{dollars(tester.cost_usd)}; it alone stopped {counted(tester.stopped, 'attempt')}"
    yield from (f"{name + ':':<22}{fact}" for name, fact in facts.items())
    yield ""
    yield from _measured(stats)


def _steps(name: str, steps: Sequence["Step"]) -> Iterator[str]:
    rows = [
        (
            *map(str, (step.number, step.tasks, step.worker_calls)),
            f"{step.accepted} ({step.accepted / max(step.tasks, 1):.0%})",
            dollars(step.cost_usd),
            step.agent or "",
        )
        for step in steps
    ]
    if rows:
        yield ""
        yield from table(
            (name, "tasks", "calls", "accepted", "cost", "agent" if steps[0].agent else ""), rows
        )


def _rate(rate: "WrongAccepts", unlabelled: int) -> str:
    found = f"{rate.wrong - unlabelled} of {rate.audited - unlabelled} wrong"
    counting = f", counting as wrong the {unlabelled} skipped or not yet labelled" if unlabelled else ""
    bounds = f"95% interval {rate.low:.1%} to {rate.high:.1%}{counting}"
    return styled(f"Wrong accepts: {found}. {bounds}.", bold=True)


def _measured(stats: "Stats") -> Iterator[str]:
    rate, audit, size = stats.wrong_accepts, stats.audit, stats.sample_size
    if rate and audit:
        yield _rate(rate, audit.unlabelled)
        yield f"This speaks for {audit.population} of the {stats.accepted_by_gate} that the gate accepted."
        yield from (f"{count} labelled by {one_line(who)}" for who, count in audit.labelled_by.items())
    else:
        yield styled(f"Wrong accepts: not measured. `{command('audit')}` measures them.", bold=True)
    if rate and audit and audit.samples > 1 and rate.audited < audit.population:
        yield f"It joins {audit.samples} samples. Drawing again until the bound looks good would void it."
    if audit and audit.left_out:
        yield f"{audit.omission} `{command('audit', '--list')}` shows every sample."
    if size.if_none_wrong:
        bound = f"A bound of {_percent(size.max_wrong)}"
        at_this_rate = (
            f"about {size.at_this_rate} at this rate" if size.at_this_rate else "this rate is too high"
        )
        also = f"; {at_this_rate}" if rate and rate.wrong and audit and not audit.unlabelled else ""
        yield f"{bound} needs {size.if_none_wrong} labels if none is wrong{also}."


def exhibit_lines(exhibit: "Exhibit", number: int, total: int) -> Iterator[str]:
    parts = {
        "Task": exhibit.prompt,
        "Input": "\n".join(f"{name}: {value}" for name, value in (exhibit.row or {}).items()),
        "Criteria": "\n".join(f"- {each}" for each in exhibit.criteria),
        **{f"Context: {one_line(name)}": text for name, text in exhibit.context.items()},
        **{f"File: {one_line(name)}": text for name, text in exhibit.files.items()},
        "Accepted work": exhibit.work,
    }
    yield ""
    yield styled(f"{number} of {total}: {one_line(exhibit.ref)}", bold=True)
    for heading, text in parts.items():
        if text:
            yield styled(heading, dim=True)
            yield from (f"  | {line}" for line in text.splitlines())


def _listing(audits: Sequence["Audit"]) -> Iterator[str]:
    for each in audits:
        by = f", labelled by {one_line(each.command)}" if each.command else ""
        yield styled(f"Sample {each.id}: {len(each.pieces)} of {each.population}{by}", bold=True)
        yield from (*audit_lines(each), "")
    if not audits:
        yield f"No sample has been drawn here. `{command('audit')}` draws one."


def audit_lines(audit: "Audit") -> Iterator[str]:
    bad = sorted((piece for piece in audit.pieces if piece.good is False), key=lambda piece: piece.ref)
    for piece in bad[:WRONG_SHOWN]:
        if piece.command and piece.note:
            said = one_line(piece.note.splitlines()[0 if piece.timed_out else -1], REASON_WIDTH)
        else:
            said = f"{piece.note or 'marked bad'} ({piece.by})"
        yield f"{one_line(piece.ref)}: {said}"
    if len(bad) > WRONG_SHOWN:
        yield f"and {len(bad) - WRONG_SHOWN} more"
    if skipped := audit.skipped:
        yield f"Skipped: {len(skipped)}. Label one: {command('audit', skipped[0].ref, '--good')} (or --bad)"
    if audit.pending:
        yield f"Still to label: {len(audit.pending)}. The same audit command continues."
        return
    rate = audit.wrong_accepts
    yield _rate(rate, len(skipped)) if rate else "Every piece was skipped: not measured."
    if late := sum(piece.timed_out for piece in bad):
        yield f"Timed out, which counts as wrong: {late}. --timeout gives the command longer."
    if audit.command and len(bad) == len(audit.pieces):
        yield "It failed on every piece. If the command is at fault, mend it and audit again."


def calibration_lines(found: "Calibration") -> Iterator[str]:
    promise = f"within {_percent(found.max_wrong)}, at {_percent(found.confidence)} confidence"
    if found.threshold is None:
        yield styled(f"No threshold can be promised to keep wrong accepts {promise}.", bold=True)
        yield found.reason or ""
        if not found.labels:
            yield f"To label accepted work: {command('audit')}"
    else:
        yield styled(f"min_{found.by}: {found.threshold:g}", bold=True)
        yield f"In a workflow, that keeps wrong accepts {promise}."
        yield (
            f"Of {found.labels} labelled, it accepts {found.accepted}, with {found.wrong} wrong: "
            f"an upper bound of {found.upper_bound:.1%}."
        )
        yield f"The bound covers {found.covers}."
        yield "A new threshold changes what gets accepted, so run a new audit once it is in use."
    if found.unscored:
        yield f"The judge broke on {found.unscored}, which have no score and are not accepted."


def _percent(share: float) -> str:
    return f"{share * 100:g}%"
