"""Resolves what a workflow's judge is asked: the rubric and the probes."""

import os
from collections.abc import Mapping
from functools import cache
from typing import get_args

from orchestrator.bundled import CONFIGS
from orchestrator.gate.judge.descriptions import probes
from orchestrator.gate.judge.formats import FORMATS
from orchestrator.loading import parts
from orchestrator.loading.documents import read_document
from orchestrator.loading.fields import fill
from orchestrator.loading.problems import Place, quote, suggest
from orchestrator.loading.reader import Reader, built_ins, bundled, locate
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.task import ArtifactType
from orchestrator.model.text import fold
from orchestrator.model.workflow import (
    DimensionSpec,
    RubricSpec,
)

RUBRICS = CONFIGS / "rubrics"
TYPES = get_args(ArtifactType)
QA_FLOOR = 0.4
"""For a dimension of a user's `qa` rubric that gives none."""


@cache
def built_in_rubric(name: str) -> RubricSpec:
    """A bundled rubric's names and numbers. Its texts are left out, so that rewording one changes no gate."""
    keys = bundled(built_ins(RUBRICS)[name]).value
    dimensions = {
        dimension: DimensionSpec(description=None, floor=each["floor"], levels=None)
        for dimension, each in keys.get("dimensions", {}).items()
    }
    return RubricSpec.model_validate(keys | {"instructions": None, "dimensions": dimensions})


def resolve_rubrics(place: Place, reader: Reader) -> dict[str, RubricSpec]:
    """The rubric for each type of task: one for all, or those that a mapping gives by type."""
    names = {fold(str(key)): key for key in place.value} if isinstance(place.value, Mapping) else {}
    if names.keys().isdisjoint(TYPES):
        return dict.fromkeys(TYPES, resolve_rubric(place, reader))
    for name in names.keys() - TYPES:
        reader.problems.add(place.at(names[name]), f"unknown type {quote(name)}. {suggest(name, TYPES)}")
    return {kind: resolve_rubric(place.at(names[kind]), reader) for kind in TYPES if kind in names}


def resolve_rubric(place: Place, reader: Reader) -> RubricSpec:
    """Load a rubric that is given as a built-in name, a path or a mapping."""
    with reader.problems.catching(place):
        if not isinstance(place.value, str | os.PathLike):
            return _own(place, "custom", reader)
        written = os.fspath(place.value)
        if written.lower() in built_ins(RUBRICS):
            return built_in_rubric(written.lower())
        path = locate(written, place.folder)
        if not path.suffix and not os.path.isfile(path):
            raise OrchestratorError(
                f"unknown rubric {quote(written)}. {suggest(written, built_ins(RUBRICS))}"
            )
        return _own(read_document(path, reader.problems), path.stem, reader)
    return built_in_rubric("qa")


def _own(place: Place, name: str, reader: Reader) -> RubricSpec:
    form = fill(parts.Rubric, place, reader.problems) or parts.Rubric()
    parent = built_in_rubric(form.format)
    keys = form.given()
    if not keys:
        reader.problems.add(place, "this rubric is empty. Give it `dimensions` or `instructions`")
    if keys.pop("dimensions", None):
        keys["dimensions"] = _dimensions(form, parent, place.at("dimensions"), reader)
        # The built-in instructions speak of the built-in dimensions.
        keys["instructions"] = form.instructions
    keys.pop("threshold", None)
    rubric = parent.model_copy(update={"name": name} | keys)
    if form.retry_from is not None:
        threshold = parent.threshold if form.threshold is None else form.threshold
        if threshold is None or form.retry_from > threshold:
            reader.problems.add(
                place.at("retry_from"), "must not be above `threshold`, in a qa or governance rubric"
            )
    if form.threshold is None:
        return rubric
    return with_threshold(rubric, form.threshold, place.at("threshold"), reader)


def _dimensions(
    form: parts.Rubric, parent: RubricSpec, place: Place, reader: Reader
) -> dict[str, DimensionSpec]:
    low, high = FORMATS[form.format].scale
    if form.format == "governance":
        reader.problems.add(
            place, "the governance format has one score. Use `instructions`, or another `format`"
        )
    unknown = DimensionSpec(floor=QA_FLOOR if form.format == "qa" else None)
    dimensions = {}
    for name, given in form.dimensions.items():
        dimensions[name] = parent.dimensions.get(name, unknown).model_copy(update=given.given())
        floor = dimensions[name].floor
        if floor is None and form.format == "evaluator":
            reader.problems.add(
                place.at(name), f"`floor` is missing. Give the lowest score that passes, {low} to {high}"
            )
        elif floor is not None and not low <= floor <= high:
            reader.problems.add(place.at(name, "floor"), f"must be from {low} to {high}, not {floor:g}")
    return dimensions


def with_threshold(rubric: RubricSpec, threshold: float, place: Place, reader: Reader) -> RubricSpec:
    low, high = FORMATS[rubric.format].scale
    if rubric.format == "evaluator":
        fix = "Use the rubric `qa` or `governance`, or set `min_score`"
        reader.problems.add(place, f"an evaluator rubric has floors, not a threshold. {fix}")
    elif threshold > high:
        reader.problems.add(
            place, f"must be from {low} to {high} for a {rubric.format} rubric, not {threshold:g}"
        )
    return rubric.model_copy(
        update={"threshold": threshold, "retry_from": min(rubric.retry_from or 0, threshold)}
    )


def resolve_probes(choice: bool | tuple[str, ...], place: Place, reader: Reader) -> tuple[str, ...]:
    if isinstance(choice, bool):
        return tuple(sorted(probes())) if choice else ()
    for index, name in enumerate(choice):
        check_probe(name, place.at(index), reader)
    return tuple(sorted(set(choice)))


def check_probe(name: str, place: Place, reader: Reader) -> None:
    if name not in probes():
        reader.problems.add(place, f"unknown probe {quote(name)}. {suggest(name, probes())}")
