"""`stats`: totals acceptance, cost, failures and wrong accepts over a run or a period."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from orchestrator.journal.database import NANO
from orchestrator.journal.scans import Moment, Scan
from orchestrator.measure.audits import Audits, WrongAccepts, check_share, wrong_accepts
from orchestrator.measure.intervals import labels_needed
from orchestrator.model.base import Record
from orchestrator.model.status import MAX_WRONG, RunName
from orchestrator.model.workflow import WorkflowSpec
from orchestrator.project import Project

COMMONEST = 10

Json = dict[str, Any]


class Step(Record):
    """The totals for one rung, or for the nth attempt of each task. Its cost includes judging."""

    number: int
    tasks: int = 0
    attempts: int = 0
    accepted: int = 0
    """By the gate."""
    worker_calls: int = 0
    cost_usd: float = 0


class Failures(Record):
    """The commonest reasons against an attempt, each with the number of attempts."""

    rules: dict[str, int]
    checks: dict[str, int]
    dimensions: dict[str, int]


class JudgeStats(Record):
    """The judge's totals. `errors` are calls with no judgement; `pauses`, when asking again failed too."""

    calls: int
    errors: int
    pauses: int
    cost_usd: float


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


class SampleSize(Record):
    """The labels that would bring the interval's upper end within `max_wrong`."""

    max_wrong: float
    if_none_wrong: int | None
    at_this_rate: int | None


class Stats(Record):
    """The totals of a run or a period. Tasks carried over from another run count only in `carried_over`."""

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
    """Tasks that the gate accepted before their top rung was asked: each saved at least one call to it."""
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


@dataclass(slots=True)
class TaskTotals:
    """One task's totals, built from its events. The method `on_KIND` handles each kind of event."""

    run: int
    state: str
    accepted_by: str | None
    workflow: str = ""
    carried: bool = False
    rungs: dict[int, int] = field(default_factory=dict)
    """The rung of each attempt, except those that a person made."""
    spent: set[int] = field(default_factory=set)
    grades: dict[int, Json] = field(default_factory=dict)
    accepted: int | None = None
    handed_off: bool = False
    calls: Counter[tuple[int, str]] = field(default_factory=Counter)
    nanos: Counter[tuple[int, str]] = field(default_factory=Counter)
    """The cost in billionths of a dollar, by attempt and role."""
    estimated: bool = False
    verdicts: int = 0
    judge_pauses: int = 0
    seconds: float = 0
    _judged: bool = False

    def on_created(self, data: Json, attempt: int) -> None:
        self.workflow = data["workflow"]["hash"]

    on_reloaded = on_created

    def on_carried(self, data: Json, attempt: int) -> None:
        self.carried = True

    def on_attempt_started(self, data: Json, attempt: int) -> None:
        self.rungs[data["number"]] = data["rung"]

    def on_call_finished(self, data: Json, attempt: int) -> None:
        number, role, _ = data["call"].split("/", 2)
        self.calls[int(number), role] += 1
        self.seconds += data["seconds"]
        self._judged = role == "judge"

    def on_worked(self, data: Json, attempt: int) -> None:
        self.seconds += data["seconds"]

    on_tools_used = on_worked

    def on_failed(self, data: Json, attempt: int) -> None:
        self.spent.add(attempt)

    def on_graded(self, data: Json, attempt: int) -> None:
        self.spent.add(attempt)
        self.grades[attempt] = data["grade"]
        self.verdicts, self._judged = self.verdicts + (self._judged and "judge" in data["grade"]), False
        if data["grade"]["action"] == "pass":
            self.accepted = attempt

    def on_paused(self, data: Json, attempt: int) -> None:
        self.judge_pauses += data["cause"] == "judge"

    def on_decided(self, data: Json, attempt: int) -> None:
        if data["action"] == "approve":
            self.accepted = data["attempt"]

    def on_handed_off(self, data: Json, attempt: int) -> None:
        """Do nothing. The method makes the scan read these events, whose state sets `handed_off`."""


KINDS = tuple(name.removeprefix("on_") for name in vars(TaskTotals) if name.startswith("on_"))


class _Totals:
    def __init__(self) -> None:
        self.count, self.states = Counter[str](), Counter[str]()
        self.failures: dict[str, Counter[str]] = {name: Counter() for name in Failures.model_fields}
        self.rungs: dict[int, Counter[str]] = defaultdict(Counter)
        self.attempts: dict[int, Counter[str]] = defaultdict(Counter)
        self.seconds: list[float] = []

    def add(self, task: TaskTotals, workflow: WorkflowSpec) -> None:
        count, by_gate = self.count, task.accepted_by == "gate"
        by_worker = task.accepted in task.rungs
        self.states[task.state] += 1
        self.seconds.append(task.seconds)
        count[task.accepted_by or ""] += 1
        count["handoffs"] += task.handed_off
        count["overruled"] += task.accepted_by == "human" and by_worker and task.accepted in task.grades
        count["saved"] += by_gate and by_worker and max(task.rungs.values()) < len(workflow.ladder)
        count["estimated"] += task.estimated
        count["judge_calls"] += sum(calls for (_, role), calls in task.calls.items() if role == "judge")
        count["verdicts"] += task.verdicts
        count["judge_pauses"] += task.judge_pauses
        for (_, role), nanos in task.nanos.items():
            count[f"{role}_nanos"] += nanos
        for number, rung in task.rungs.items():
            for step in (self.rungs[rung], self.attempts[number]):
                step["attempts"] += number in task.spent
                step["accepted"] += by_gate and number == task.accepted
                step["worker_calls"] += task.calls[number, "worker"]
                step["cost_usd"] += task.nanos[number, "worker"] + task.nanos[number, "judge"]
            self.attempts[number]["tasks"] += number in task.spent
        for rung in {rung for number, rung in task.rungs.items() if number in task.spent}:
            self.rungs[rung]["tasks"] += 1
        for grade in task.grades.values():
            for kind, name in _failures(grade):
                self.failures[kind][name] += 1


def _stats(scan: Scan, max_wrong: float) -> Stats:
    totals, runs, carried = _Totals(), set(), 0
    for task in _task_totals(scan):
        runs.add(task.run)
        carried += task.carried
        if not task.carried:
            totals.add(task, scan.workflow(task.run, task.workflow))
    count = totals.count
    cost, accepted = (count["worker_nanos"] + count["judge_nanos"]) / NANO, count["gate"] + count["human"]
    return Stats(
        runs=len(runs),
        tasks=totals.states.total(),
        carried_over=carried,
        states=totals.states,
        accepted_by_gate=count["gate"],
        accepted_by_human=count["human"],
        handoffs=count["handoffs"],
        wrong_rejections=count["overruled"],
        by_rung=_steps(totals.rungs),
        by_attempt=_steps(totals.attempts),
        calls_saved=count["saved"],
        failures=Failures(**{kind: dict(c.most_common(COMMONEST)) for kind, c in totals.failures.items()}),
        judge=JudgeStats(
            calls=count["judge_calls"],
            errors=count["judge_calls"] - count["verdicts"],
            pauses=count["judge_pauses"],
            cost_usd=count["judge_nanos"] / NANO,
        ),
        seconds=round(sum(totals.seconds), 3),
        median_seconds=round(median(totals.seconds), 3) if totals.seconds else None,
        cost_usd=cost,
        cost_estimated=count["estimated"] > 0,
        cost_per_accepted_usd=cost / accepted if accepted else None,
        **_measured(Audits(scan), max_wrong),
    )


def _failures(grade: Json) -> Iterator[tuple[str, str]]:
    if grade["action"] != "pass":
        yield from (("rules", each["rule"]) for each in grade["rules"].get("violations", ()))
        yield from (("checks", each["name"]) for each in grade.get("checks", ()) if not each["passed"])
        dimensions = grade.get("dimensions", ())
        yield from (("dimensions", each["name"]) for each in dimensions if each["score"] < each["floor"])


def _steps(counts: dict[int, Counter[str]]) -> tuple[Step, ...]:
    return tuple(
        Step.model_validate({"number": number, **count, "cost_usd": count["cost_usd"] / NANO})
        for number, count in sorted(counts.items())
    )


def _measured(audits: Audits, max_wrong: float) -> dict[str, Any]:
    rate = coverage = None
    if pools := audits.pools():
        pieces = list(audits.pieces(pools[0]))
        givers = Counter(piece.command or piece.by or "" for piece in pieces if piece.good is not None)
        rate = wrong_accepts(pieces)
        coverage = Coverage(
            population=pools[0].population,
            samples=pools[0].draws,
            unlabelled=len(pieces) - givers.total(),
            labelled_by=givers,
            left_out=sum(pool.draws for pool in pools[1:]),
        )
    size = SampleSize(
        max_wrong=max_wrong,
        if_none_wrong=labels_needed(max_wrong),
        at_this_rate=labels_needed(max_wrong, rate.wrong / rate.audited) if rate else None,
    )
    return {"wrong_accepts": rate, "audit": coverage, "sample_size": size}


def _task_totals(scan: Scan) -> Iterator[TaskTotals]:
    """Yield the totals of every task in the scan."""
    for run, rows in scan.task_pages():
        page = {key: TaskTotals(run, state, accepted_by) for key, state, accepted_by in rows}
        for task, kind, state, attempt, data in scan.task_events(run, page, KINDS):
            getattr(page[task], f"on_{kind}")(data, attempt)
            page[task].handed_off |= state == "handoff"
        for task, call, amount, status in scan.charges(run, page):
            number, role, _ = call.split("/", 2)
            page[task].nanos[int(number), role] += amount
            page[task].estimated |= status != "exact" and amount > 0
        yield from page.values()


def stats(project: Project, run: RunName | None, since: Moment, until: Moment, max_wrong: float) -> Stats:
    check_share("max_wrong", max_wrong, MAX_WRONG)
    return _stats(Scan(project.index, run, since, until), max_wrong)
