"""Reads a file of labels: rows that have a score, or examples that are still to be graded."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.loading.problems import Place, Problems, quote
from orchestrator.loading.rows import read_rows
from orchestrator.loading.sources import shown
from orchestrator.model.errors import InputError, OrchestratorError
from orchestrator.model.status import Figure
from orchestrator.reports.markup import as_text

GOOD = ("true", "yes", "y", "t", "1", "1.0", "good", "pass", "passed", "ok", "correct", "right", "✓", "✔")
BAD = ("false", "no", "n", "f", "0", "0.0", "bad", "fail", "failed", "incorrect", "wrong", "✗", "✘")
TOP_SCORE = 100
SMALL_SCALES = (1, 10)
_SCORE = re.compile(r"\+?(\d*[.,]?\d+(?:[eE][-+]?\d+)?)\s*(?:%|/\s*100)?")
_FILE_NAME = re.compile(r"[\w./-]+\.[A-Za-z]\w{0,4}")


@dataclass(frozen=True, slots=True)
class Example:
    """Labelled work that is still to be graded."""

    artifact: str | Path
    bar: str
    good: bool
    where: str


def read_labels(
    path: Path, warn: Callable[[str], object], *, regrade: bool, by: Figure = "score"
) -> tuple[list[tuple[float, bool]], list[Example]]:
    """Read a file of labels as scored rows, or as examples to grade if it has no scores or `regrade`."""
    problems, rows = Problems(), list[Place]()
    with problems.catching(Place(shown(path), path.parent)):
        rows += read_rows(path, problems)
    for warning in problems.warnings:
        warn(warning)
    if not rows:
        problems.raise_any()
        raise OrchestratorError(f"{shown(path)} has no rows. Give it rows of `{by}` and `good`.")
    scored: list[tuple[float, bool]] = []
    examples: list[Example] = []
    to_grade = _needs_grading(rows, regrade, by)
    for place in rows:
        with problems.catching(place):
            if to_grade:
                examples.append(_example(place))
            else:
                scored.append((_score(place.value.get(by), by), _good(place.value.get("good"))))
    _find_missing_files(examples, problems)
    problems.raise_any()
    _require_percent(path, [score for score, _ in scored], by)
    return scored, examples


def _needs_grading(rows: list[Place], regrade: bool, by: Figure) -> bool:
    columns = dict.fromkeys(name for row in rows for name in row.value)
    if {by, "good"} <= columns.keys() and not regrade:
        return False
    if {"artifact", "bar", "good"} <= columns.keys():
        return True
    lead = "--judge, --rubric and --workflow need" if regrade else f"Give `{by}` and `good`, or"
    wanted = f"{lead} `artifact`, `bar` and `good`"
    found = ", ".join(map(quote, columns))
    raise InputError([f"{rows[0].source}: the columns are {found}. {wanted}, with no title above them"])


def _good(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in GOOD + BAD:
        raise OrchestratorError(f"`good` is {_seen(value)}. Write true or false, yes or no, or 1 or 0")
    return word in GOOD


def _score(value: Any, by: Figure) -> float:
    found = _SCORE.fullmatch(str(value).strip())
    if not found or (score := float(found[1].replace(",", "."))) > TOP_SCORE:
        raise OrchestratorError(f"`{by}` is {_seen(value)}. Write a number from 0 to 100, or remove the row")
    return score


def _seen(value: Any) -> str:
    return "missing" if value is None or value == "" else quote(value)


def _example(place: Place) -> Example:
    work, bar = place.value.get("artifact"), place.value.get("bar")
    if work is None:
        raise OrchestratorError("`artifact` is missing. Give the work, or the path of a file that holds it")
    if not isinstance(bar, str) or not bar.strip():
        raise OrchestratorError(f"`bar` is {_seen(bar)}. Say in words what good work is")
    text = as_text(work)
    is_file = os.path.isfile(place.folder / text)
    return Example(place.folder / text if is_file else text, bar, _good(place.value.get("good")), str(place))


def _find_missing_files(examples: list[Example], problems: Problems) -> None:
    """Report artifacts that look like paths but name no file, so that they are not graded as text."""
    texts = [each for each in examples if isinstance(each.artifact, str)]
    if all(_FILE_NAME.fullmatch(str(each.artifact)) for each in texts) or len(texts) < len(examples):
        problems.extend(
            f"{each.where}: there is no file {quote(each.artifact)}. Paths are relative to this file"
            for each in texts
            if _FILE_NAME.fullmatch(str(each.artifact))
        )


def _require_percent(path: Path, scores: list[float], by: Figure) -> None:
    for top in SMALL_SCALES:
        if 0 < max(scores, default=0) <= top:
            raise OrchestratorError(
                f"{shown(path)}: no {by} is above {top}, so they look to be out of {top}. "
                f"`min_{by}` is out of 100: multiply them by {TOP_SCORE // top}."
            )
