"""The lowest `min_score` at which a limit on wrong accepts can be promised."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.journal.index import Index
from orchestrator.model.base import Record
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.workflow import WorkflowSpec
from orchestrator.reports.audits import Audits
from orchestrator.reports.intervals import labels_needed, upper_bound
from orchestrator.reports.scope import Scope
from orchestrator.reports.tally import Workflows

GRID = range(0, 101, 5)
"""Fixed before any label is seen. Each threshold gets an equal part of the risk, so any may be chosen."""


class Cut(Record):
    """The labelled work that a `min_score` would accept, and the bound on the share that is wrong."""

    threshold: int | float
    accepted: int
    wrong: int
    upper_bound: float


class Calibration(Record):
    """The lowest cut that keeps the promise. If there is none, its fields are None and `reason` says why."""

    threshold: int | float | None
    accepted: int | None
    wrong: int | None
    upper_bound: float | None
    reason: str | None
    max_wrong: float
    confidence: float
    labels: int
    unscored: int
    """Those on which the judge broke."""
    covers: str


@dataclass(frozen=True, slots=True)
class Scores:
    """Labelled work, as one gate scored it."""

    passing: Sequence[tuple[float, bool]]
    """The score of each piece that only `min_score` could stop, and whether it is good."""
    gate: str
    failed: int = 0
    unscored: int = 0
    floor: float = 0
    """The `min_score` that was in force. Nothing is known of the work under it."""


def calibrate(scores: Scores, max_wrong: float, confidence: float) -> Calibration:
    risk, grid = (1 - confidence) / len(GRID), []
    for threshold in sorted({max(step, scores.floor) for step in GRID}):
        if kept := [good for score, good in scores.passing if score >= threshold]:
            wrong = kept.count(False)
            bound = upper_bound(wrong, len(kept), risk)
            grid.append(Cut(threshold=threshold, accepted=len(kept), wrong=wrong, upper_bound=bound))
    best = next((cut for cut in grid if cut.upper_bound <= max_wrong), None)
    labels = len(scores.passing) + scores.failed + scores.unscored
    return Calibration(
        **dict(best) if best else dict.fromkeys(Cut.model_fields),
        reason=None if best else _why_not(grid, labels, max_wrong, risk),
        max_wrong=max_wrong,
        confidence=confidence,
        labels=labels,
        unscored=scores.unscored,
        covers=f"{scores.gate}, on work like the labelled work",
    )


def _why_not(grid: Sequence[Cut], labels: int, max_wrong: float, risk: float) -> str:
    if not labels:
        return (
            "There are no labels from a random or exhaustive audit. Run `orchestrator audit`, or give a file."
        )
    if not grid:
        return "The gate passed none of the labelled work."
    best = min(grid, key=lambda cut: cut.upper_bound)
    needed = labels_needed(max_wrong, best.wrong / best.accepted, risk)
    return (
        f"The best bound is {best.upper_bound:.1%}, from a score of {best.threshold:g}, "
        f"where {best.wrong} of {best.accepted} are wrong. "
    ) + (
        f"At that rate, about {needed} labels with such a score would do."
        if needed
        else "More labels like these would not help: it needs a better judge, rubric or checks."
    )


def gate_of(workflow: WorkflowSpec) -> str:
    if workflow.judge is None:
        return "these rules and checks, with no judge"
    return f"the judge {workflow.judge.use} with the rubric {workflow.rubric.name}"


def audited_scores(index: Index, scope: Scope) -> Scores:
    """The sample behind the wrong-accept rate. As there, a piece with no label is wrong."""
    audits, workflows = Audits(index, scope), Workflows(index)
    if not (pools := audits.pools()):
        return Scores((), "one judge and rubric")
    drawn = [audits.accepted[name] for name in pools[0].drawn]
    used = {each.gate_hash: each for each in (workflows.of(w.task.run.key, w.task.key) for w in drawn)}
    first, *others = used.values()
    if any((each.judge, each.rubric) != (first.judge, first.rubric) for each in others):
        gates = "; ".join(sorted({gate_of(each) for each in used.values()}))
        raise OrchestratorError(
            f"The audited work was scored by more than one judge or rubric ({gates}), and a threshold "
            "holds for one. Choose the runs of one with --run or --since."
        )
    pieces = audits.pieces(pools[0])
    passing = [(work.score, bool(piece.good)) for work, piece in zip(drawn, pieces, strict=True)]
    return Scores(passing, gate_of(first), floor=max(each.min_score or 0 for each in used.values()))
