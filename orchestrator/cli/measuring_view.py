"""Statistics, audits and calibrations, for a person."""

from collections.abc import Iterator, Sequence

from orchestrator.api.measuring import Exhibit
from orchestrator.cli.output import one_line, styled, table
from orchestrator.cli.views import REASON_WIDTH, tally
from orchestrator.reports.audits import Audit, WrongAccepts
from orchestrator.reports.calibration import Calibration
from orchestrator.reports.stats import Stats, Step
from orchestrator.reports.wording import counted, dollars

WRONG_SHOWN = 20


def stats_lines(stats: Stats) -> Iterator[str]:
    if stats.carried_over:
        yield f"Carried over, and counted with the run that made them: {stats.carried_over}."
    if not stats.tasks:
        yield "There are no tasks to measure here. Wrong accepts: not measured."
        return
    yield styled(
        f"{counted(stats.tasks, 'task')} in {counted(stats.runs, 'run')}: {tally(stats.states)}.", bold=True
    )
    yield from _steps("rung", stats.by_rung)
    yield from _steps("attempt", stats.by_attempt)
    yield ""
    judge, each = stats.judge, stats.cost_per_accepted_usd
    cost = f"{dollars(stats.cost_usd, stats.cost_estimated)}, of which judging {dollars(judge.cost_usd)}"
    facts = {
        "Accepted": f"{stats.accepted_by_gate} by the gate, {stats.accepted_by_human} by a person",
        "Handoffs": str(stats.handoffs),
        "Wrong rejections": f"{stats.wrong_rejections} (handed off, then approved unchanged)",
        "Calls saved": f"{stats.calls_saved} to the top rung, by work accepted below it",
        **{
            f"Failing {kind}": ", ".join(f"{one_line(name)} ({count})" for name, count in counts.items())
            for kind, counts in stats.failures
            if counts
        },
        "Judge errors": f"{judge.errors} in {counted(judge.calls, 'call')}; {counted(judge.pauses, 'pause')}",
        "Time": f"{stats.seconds:,.1f} s of work; the median task took {stats.median_seconds:,.1f} s",
        "Cost": cost
        + ("" if each is None else f"; {dollars(each, stats.cost_estimated)} for each accepted task"),
    }
    yield from (f"{name + ':':<20}{fact}" for name, fact in facts.items())
    yield ""
    yield from _measured(stats)


def _steps(name: str, steps: Sequence[Step]) -> Iterator[str]:
    rows = [
        (
            *map(str, (step.number, step.tasks, step.worker_calls)),
            f"{step.accepted} ({step.accepted / max(step.tasks, 1):.0%})",
            dollars(step.cost_usd),
        )
        for step in steps
    ]
    if rows:
        yield ""
        yield from table((name, "tasks", "calls", "accepted", "cost"), rows)


def _rate(rate: WrongAccepts) -> str:
    share = f"{rate.wrong} of {rate.audited} ({rate.wrong / rate.audited:.1%})"
    return styled(f"Wrong accepts: {share}, 95% interval {rate.low:.1%} to {rate.high:.1%}.", bold=True)


def _measured(stats: Stats) -> Iterator[str]:
    rate, audit, size = stats.wrong_accepts, stats.audit, stats.sample_size
    if rate and audit:
        yield _rate(rate)
        yield f"This speaks for {audit.population} of the {stats.accepted_by_gate} that the gate accepted."
        yield from (f"{count} labelled by {one_line(who)}" for who, count in audit.labelled_by.items())
    else:
        yield styled("Wrong accepts: not measured. `orchestrator audit` measures them.", bold=True)
    if audit and audit.unlabelled:
        yield f"Drawn, but skipped or not yet labelled, and so counted as wrong: {audit.unlabelled}."
    if rate and audit and audit.samples > 1 and rate.audited < audit.population:
        yield f"It joins {audit.samples} samples. Drawing again until the bound looks good would void it."
    if audit and audit.left_out:
        yield f"Left out: {counted(audit.left_out, 'sample')} of other runs. See `stats RUN`."
    if size.if_none_wrong:
        bound = f"A bound of {_percent(size.max_wrong)}"
        at_this_rate = (
            f"about {size.at_this_rate} at this rate" if size.at_this_rate else "this rate is too high"
        )
        also = f"; {at_this_rate}" if rate and rate.wrong and audit and not audit.unlabelled else ""
        yield f"{bound} needs {size.if_none_wrong} labels if none is wrong{also}."


def exhibit_lines(exhibit: Exhibit, number: int, total: int) -> Iterator[str]:
    parts = {
        "Task": exhibit.prompt,
        "Input": "\n".join(f"{name}: {value}" for name, value in (exhibit.row or {}).items()),
        "Criteria": "\n".join(f"- {each}" for each in exhibit.criteria),
        **{f"Context: {one_line(name)}": text for name, text in exhibit.context.items()},
        "Accepted work": exhibit.work,
    }
    yield ""
    yield styled(f"{number} of {total}: {one_line(exhibit.ref)}", bold=True)
    for heading, text in parts.items():
        if text:
            yield styled(heading, dim=True)
            yield from (f"  | {line}" for line in text.splitlines())


def audit_lines(audit: Audit) -> Iterator[str]:
    if audit.pending:
        yield f"Still to label: {len(audit.pending)}. The same command continues."
        return
    bad = sorted((piece for piece in audit.pieces if piece.good is False), key=lambda piece: piece.ref)
    for piece in bad[:WRONG_SHOWN]:
        last_words = (piece.note or "marked bad").splitlines()[0 if piece.timed_out else -1]
        yield f"{one_line(piece.ref)}: {one_line(last_words, REASON_WIDTH)}"
    if len(bad) > WRONG_SHOWN:
        yield f"and {len(bad) - WRONG_SHOWN} more"
    yield _rate(rate) if (rate := audit.wrong_accepts) else "Every piece was skipped: not measured."
    if late := sum(piece.timed_out for piece in bad):
        yield f"Timed out, which counts as wrong: {late}. --timeout gives the command longer."
    if audit.command and len(bad) == len(audit.pieces):
        yield "It failed on every piece. If the command is at fault, mend it and audit again."


def calibration_lines(found: Calibration) -> Iterator[str]:
    promise = f"within {_percent(found.max_wrong)}, at {_percent(found.confidence)} confidence"
    if found.threshold is None:
        yield styled(f"No threshold can be promised to keep wrong accepts {promise}.", bold=True)
        yield found.reason or ""
    else:
        yield styled(f"min_score: {found.threshold:g}", bold=True)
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
