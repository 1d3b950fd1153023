"""`stats`: acceptance, cost, savings, failures and wrong accepts of a run, a period or a workflow."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median
from typing import Any

from orchestrator.journal.database import NANO
from orchestrator.journal.scans import Scan
from orchestrator.journal.totals import SEPARATOR
from orchestrator.measure.audits import Audits, WrongAccepts, check_share, wrong_accepts
from orchestrator.measure.intervals import labels_needed
from orchestrator.measure.savings import Saving, savings
from orchestrator.model.base import Record
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.status import MAX_WRONG
from orchestrator.project import Project
from orchestrator.reports.wording import counted

COMMONEST = 10
Counts = dict[str, Counter[str]]


class Step(Record):
    """The totals for one agent on one rung, or for the nth attempt of each task. Cost includes judging."""

    number: int
    tasks: int = 0
    attempts: int = 0
    accepted: int = 0
    """By the gate. A task that passed more than once counts where its present work was made."""
    worker_calls: int = 0
    cost_usd: float = 0
    agent: str | None = None


class Failures(Record):
    """The commonest reasons against an attempt, each with the number of attempts."""

    rules: dict[str, int]
    checks: dict[str, int]
    dimensions: dict[str, int]
    other: dict[str, int] = {}
    """Such as `gave_up`, `timed_out`, `empty` and `min_score`."""


class JudgeStats(Record):
    """The judge's totals. `errors` are calls with no judgement; `pauses`, when asking again failed too."""

    calls: int
    errors: int
    pauses: int
    cost_usd: float


class IndependentTestStats(Record):
    """The tester's totals. `stopped` counts attempts that passed the rules and checks, but not its tests."""

    calls: int = 0
    cost_usd: float = 0
    stopped: int = 0


class Coverage(Record):
    """The audit samples and labels from which `wrong_accepts` was computed."""

    population: int
    """The gate-accepted tasks that the rate speaks for."""
    samples: int
    unlabelled: int
    """Skipped or pending, and so counted as wrong."""
    labelled_by: dict[str, int]
    left_out: int
    """Samples of other populations, which cannot be pooled with these."""
    left_out_labelled: int = 0
    left_out_wrong: int = 0
    """The work that only those samples drew and that has a label, and how much of it is bad."""

    @property
    def omission(self) -> str:
        """What the rate leaves out, in a sentence. Empty if nothing."""
        if not self.left_out:
            return ""
        found = f"{self.left_out_wrong:,} of {self.left_out_labelled:,} wrong"
        return f"This leaves out {counted(self.left_out, 'sample')} drawn from other work, with {found}."


class SampleSize(Record):
    """The labels that would bring the interval's upper end within `max_wrong`."""

    max_wrong: float
    if_none_wrong: int | None
    at_this_rate: int | None


class Stats(Record):
    """The totals of what is in scope. Tasks carried over from another run count only in `carried_over`."""

    runs: int
    tasks: int
    carried_over: int
    states: dict[str, int]
    accepted_by_gate: int
    accepted_by_human: int
    handoffs: int
    """Tasks that were ever handed off."""
    wrong_rejections: int
    """Handoffs in which a person approved, unchanged, work that the gate had failed."""
    by_rung: tuple[Step, ...]
    by_attempt: tuple[Step, ...]
    calls_saved: int
    """Tasks whose pass stands, and whose top rung was never asked: each saved at least one call to it."""
    failures: Failures
    judge: JudgeStats
    seconds: float
    """Active time, added up over tasks."""
    median_seconds: float | None
    cost_usd: float
    cost_estimated: bool
    cost_per_accepted_usd: float | None
    """All the cost, that of judging and of failed tasks included."""
    wrong_accepts: WrongAccepts | None
    """None is "not measured"."""
    audit: Coverage | None
    sample_size: SampleSize
    tester: IndependentTestStats = IndependentTestStats()
    savings: tuple[Saving, ...] = ()
    saved_usd: float | None = None
    """The sum of those `savings` that could be estimated."""
    taken_back: int = 0
    """Those of `accepted_by_gate` that have no passing work now."""
    workflows: tuple[str, ...] = ()
    """All that the run or the period has, whichever one was chosen."""


def stats(project: Project, scan: Scan, max_wrong: float, workflow: str | None) -> Stats:
    check_share("max_wrong", max_wrong, MAX_WRONG)
    amounts = scan.totals()
    workflows = sorted({key[0] for key in amounts})
    if workflow is not None:
        if workflow not in (known := sorted({key[0] for key in Scan(project.index, None).totals()})):
            raise OrchestratorError(f"No workflow {workflow!r} has run. Choose from: {', '.join(known)}.")
        amounts = Counter({key: amount for key, amount in amounts.items() if key[0] == workflow})
        scan.keep_runs_of(workflow, only=False)
    runs, saved = scan.count_runs(), tuple(savings(amounts))
    if workflow is not None:  # A sample does not say how many of its population had which workflow.
        scan.keep_runs_of(workflow, only=True)
    counts: Counts = defaultdict(Counter)
    for (_, subject, name), amount in amounts.items():
        counts[subject][name] += amount
    estimates = [each.saved_usd for each in saved if each.saved_usd is not None]
    return Stats(
        runs=runs,
        savings=saved,
        saved_usd=round(sum(estimates), 9) if estimates else None,
        workflows=tuple(workflows),
        **_totals(counts),
        **_measured(Audits(scan), max_wrong),
    )


def _totals(counts: Counts) -> dict[str, Any]:
    tasks, calls, seconds = counts["tasks"], counts["calls"], counts["seconds"]
    cost, accepted = counts["cost"].total() / NANO, tasks["gate"] + tasks["human"]
    return {
        "tasks": counts["states"].total(),
        "carried_over": tasks["carried"],
        "states": counts["states"],
        "accepted_by_gate": tasks["gate"],
        "accepted_by_human": tasks["human"],
        "taken_back": tasks["taken_back"],
        "handoffs": tasks["handoffs"],
        "wrong_rejections": tasks["overruled"],
        "by_rung": tuple(_steps(counts, "rung")),
        "by_attempt": tuple(_steps(counts, "attempt")),
        "calls_saved": tasks["saved"],
        "failures": _failures(counts["failures"]),
        "judge": JudgeStats(
            calls=calls["judge"],
            errors=calls["judge"] - tasks["verdicts"] - tasks["judge_tool_turns"],
            pauses=tasks["judge_pauses"],
            cost_usd=counts["cost"]["judge"] / NANO,
        ),
        "tester": IndependentTestStats(
            calls=calls["tester"],
            cost_usd=counts["cost"]["tester"] / NANO,
            stopped=counts["failures"]["other:tester"],
        ),
        "seconds": tasks["milliseconds"] / 1000,
        "median_seconds": _median(seconds) if seconds else None,
        "cost_usd": cost,
        "cost_estimated": tasks["estimated"] > 0,
        "cost_per_accepted_usd": cost / accepted if accepted else None,
    }


def _median(seconds: Counter[str]) -> float:
    return round(median(Counter({float(each): count for each, count in seconds.items()}).elements()), 3)


def _failures(counts: Counter[str]) -> Failures:
    def commonest(kind: str) -> dict[str, int]:
        found = ((name.partition(":"), count) for name, count in counts.most_common())
        return dict([(name, count) for (its, _, name), count in found if its == kind][:COMMONEST])

    return Failures(**{kinds: commonest(kinds.removesuffix("s")) for kinds in Failures.model_fields})


def _steps(counts: Counts, kind: str) -> Iterator[Step]:
    """The totals by rung or by attempt. A rung's are pooled only over ladders that have one agent there."""
    steps: dict[tuple[int, str | None], Counter[str]] = defaultdict(Counter)
    for subject, names in counts.items():
        if subject.startswith(kind + SEPARATOR):
            _, number, *about = subject.split(SEPARATOR)
            steps[int(number), next(iter(about), None)].update(names)
    for (rung, agent), step in sorted(steps.items()):
        figures = {name: step[name] for name in ("tasks", "attempts", "accepted", "worker_calls")}
        yield Step(number=rung, agent=agent, cost_usd=step["cost"] / NANO, **figures)


def _measured(audits: Audits, max_wrong: float) -> dict[str, Any]:
    rate = coverage = None
    if pools := audits.pools():
        pieces = list(audits.pieces(pools[0]))
        givers = Counter(piece.command or piece.by or "" for piece in pieces if piece.good is not None)
        rate = wrong_accepts(pieces)
        others = {piece.ref: piece.good for pool in pools[1:] for piece in audits.pieces(pool)}
        counted_in = {piece.ref for piece in pieces}
        left_out = Counter(good for ref, good in others.items() if ref not in counted_in)
        coverage = Coverage(
            population=pools[0].population,
            samples=pools[0].draws,
            unlabelled=len(pieces) - givers.total(),
            labelled_by=givers,
            left_out=sum(pool.draws for pool in pools[1:]),
            left_out_labelled=left_out[True] + left_out[False],
            left_out_wrong=left_out[False],
        )
    size = SampleSize(
        max_wrong=max_wrong,
        if_none_wrong=labels_needed(max_wrong),
        at_this_rate=labels_needed(max_wrong, rate.wrong / rate.audited) if rate else None,
    )
    return {"wrong_accepts": rate, "audit": coverage, "sample_size": size}
