"""`calibrate`: finds the lowest `min_score` or `min_confidence` that limits wrong accepts, from labels."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from orchestrator.commands.grade import grade_once, load_bar
from orchestrator.journal.scans import Accepted, Moment, Scan
from orchestrator.loading.forms import PathLike, WorkflowChoice
from orchestrator.loading.problems import quote
from orchestrator.measure.audits import Audits, check_share
from orchestrator.measure.intervals import labels_needed, upper_bound
from orchestrator.measure.label_files import TOP_SCORE, Example, read_labels
from orchestrator.model.base import Record
from orchestrator.model.errors import NoVerdict, OrchestratorError
from orchestrator.model.grade import Grade
from orchestrator.model.status import CONFIDENCE, MAX_WRONG, Figure, RunName
from orchestrator.model.workflow import WorkflowSpec
from orchestrator.project import Project
from orchestrator.runs.drive import check_jobs
from orchestrator.system.concurrency import for_each

GRID = range(0, 101, 5)
"""The thresholds to try. They are fixed and share the risk equally, so any of them may be chosen."""


class Cut(Record):
    """The labelled work that a threshold would accept, and the bound on the share that is wrong."""

    threshold: int | float
    accepted: int
    wrong: int
    upper_bound: float


class Calibration(Record):
    """The lowest threshold that meets `max_wrong`. With none, its fields are None and `reason` says why."""

    threshold: int | float | None
    accepted: int | None
    wrong: int | None
    upper_bound: float | None
    reason: str | None
    max_wrong: float
    confidence: float
    labels: int
    unscored: int
    """How many labelled examples the judge failed to score."""
    covers: str
    by: Figure = "score"
    """What `threshold` is for: `min_score` or `min_confidence`."""


@dataclass(frozen=True, slots=True)
class Scores:
    """Labelled work, as one gate scored it."""

    passing: Sequence[tuple[float, bool]]
    """The figure of each piece that only the threshold could stop, and whether it is good."""
    gate: str
    failed: int = 0
    unscored: int = 0
    floor: float = 0
    """The threshold that was in force. Nothing is known of the work under it."""
    by: Figure = "score"


def best_threshold(scores: Scores, max_wrong: float, confidence: float) -> Calibration:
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
        reason=None if best else _why_not(grid, scores.by, labels, max_wrong, risk),
        max_wrong=max_wrong,
        confidence=confidence,
        labels=labels,
        unscored=scores.unscored,
        covers=f"{scores.gate}, on work like the labelled work",
        by=scores.by,
    )


def _why_not(grid: Sequence[Cut], by: Figure, labels: int, max_wrong: float, risk: float) -> str:
    if not labels:
        return "There are no labels from a random or exhaustive audit. Run an audit, or give a file."
    if not grid:
        return "The gate passed none of the labelled work."
    best = min(grid, key=lambda cut: cut.upper_bound)
    needed = labels_needed(max_wrong, best.wrong / best.accepted, risk)
    return (
        f"The best bound is {best.upper_bound:.1%}, from a {by} of {best.threshold:g}, "
        f"where {best.wrong} of {best.accepted} are wrong. "
    ) + (
        f"At that rate, about {needed} labels with such a {by} would do."
        if needed
        else "More labels like these would not help: it needs a better judge, rubric or checks."
    )


def gate_of(workflow: WorkflowSpec) -> str:
    if workflow.judge is None:
        return "these rules and checks, with no judge"
    return f"the judge {workflow.judge.use} with the rubric {workflow.rubric.name}"


def _figures(work: Sequence[tuple[Accepted | Grade, bool]], by: Figure) -> list[tuple[float, bool]]:
    """Work to which the judge gave no confidence is accepted at any `min_confidence`, and counts so."""
    if by == "score":
        return [(each.score, good) for each, good in work]
    if work and all(each.confidence is None for each, _ in work):
        raise OrchestratorError("The judge gave no confidence for any of this work. Use `--by score`.")
    return [(TOP_SCORE if each.confidence is None else each.confidence, good) for each, good in work]


def audited_scores(scan: Scan, by: Figure) -> Scores:
    """The scores and labels of the sample behind the wrong-accept rate. Unlabelled work counts as wrong."""
    audits = Audits(scan)
    if not (pools := audits.pools()):
        return Scores((), "one judge and rubric", by=by)
    drawn = [audits.drawn[name] for name in pools[0].drawn]
    used = {each.gate_hash: each for each in (scan.workflow_of(w.task) for w in drawn)}
    first, *others = used.values()
    if any((each.judge, each.rubric) != (first.judge, first.rubric) for each in others):
        gates = "; ".join(sorted({gate_of(each) for each in used.values()}))
        raise OrchestratorError(
            f"The audited work was scored by more than one judge or rubric ({gates}), and a threshold "
            "holds for one. Choose the runs of one with --run or --since."
        )
    pieces = audits.pieces(pools[0])
    passing = _figures([(work, bool(piece.good)) for work, piece in zip(drawn, pieces, strict=True)], by)
    floors = (each.min_score or 0 if by == "score" else each.min_confidence for each in used.values())
    return Scores(passing, gate_of(first), floor=max(floors), by=by)


async def calibrate(
    project: Project,
    file: PathLike | None,
    max_wrong: float,
    confidence: float,
    run: RunName | None,
    since: Moment,
    until: Moment,
    workflow: WorkflowChoice,
    rubric: PathLike | Mapping[str, Any] | None,
    judge: str | Callable[..., object] | Mapping[str, Any] | None,
    jobs: int,
    by: Figure,
) -> Calibration:
    if by not in get_args(Figure):
        raise OrchestratorError(f"`by` is {quote(by)}. Give `score` or `confidence`.")
    check_share("max_wrong", max_wrong, MAX_WRONG)
    check_share("confidence", confidence, CONFIDENCE)
    check_jobs(jobs)
    rubric = os.fspath(rubric) if isinstance(rubric, os.PathLike) else rubric
    gate = {name: value for name, value in (("rubric", rubric), ("judge", judge)) if value is not None}
    regrade = bool(gate) or workflow is not None
    if file is None:
        if regrade:
            raise OrchestratorError("--judge, --rubric and --workflow grade the work in a file. Name one.")
        scores = audited_scores(Scan(project.index, run, since, until), by)
    elif run or since or until:
        raise OrchestratorError("The labels come from a file or from runs, not both.")
    else:
        scored, examples = read_labels(Path(file), project.warn, regrade=regrade, by=by)
        scores = Scores(scored, "the one judge and rubric that gave these scores", by=by)
        if examples:
            scores = await _grade_examples(project, examples, workflow, gate, jobs, by)
    return best_threshold(scores, max_wrong, confidence)


async def _grade_examples(
    project: Project,
    examples: Sequence[Example],
    workflow: WorkflowChoice,
    gate: dict[str, Any],
    jobs: int,
    by: Figure,
) -> Scores:
    gate = gate | {f"min_{by}": 0}  # So that a calibration can lower the threshold as well as raise it.
    spec = load_bar(project, "-", None, workflow, gate).workflow
    broken: list[str] = []
    graded: list[tuple[Grade, bool]] = []

    async def grade_one(each: Example) -> None:
        path, text = (None, each.artifact) if isinstance(each.artifact, str) else (each.artifact, None)
        try:
            grade = await grade_once(project, load_bar(project, each.bar, path, workflow, gate), path, text)
        except NoVerdict as error:
            broken.append(f"{each.where}: {error}")
            project.warn(f"No score for {broken[-1]}")
        else:
            graded.append((grade, each.good))

    project.report("", "calibrating", f"Grading {len(examples)} with {gate_of(spec)}.")
    await for_each(examples, grade_one, jobs)
    if not graded:
        raise NoVerdict(f"The judge scored none of the work. {broken[0]}")
    passing = _figures([(grade, good) for grade, good in graded if grade.passed], by)
    return Scores(passing, gate_of(spec), len(graded) - len(passing), len(broken), by=by)
