"""Rubrics and probes. A user's rubric takes what it leaves out from the built-in one of its format."""

import os
from functools import cache

from orchestrator.bundled import CONFIGS
from orchestrator.gate.judge.formats import FORMATS
from orchestrator.loading import parts
from orchestrator.loading.documents import read_document
from orchestrator.loading.faults import Place, quote, suggest
from orchestrator.loading.reader import Reader, built_ins, bundled, is_file, locate
from orchestrator.loading.validation import fill
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.workflow import Dimension, Probe, Rubric

RUBRICS = CONFIGS / "rubrics"


@cache
def _built_in(name: str) -> Rubric:
    return Rubric.model_validate(bundled(built_ins(RUBRICS)[name]).value)


@cache
def all_probes() -> dict[str, Probe]:
    return {name: Probe(**keys) for name, keys in bundled(CONFIGS / "probes.yaml").value.items()}


def resolve_rubric(place: Place, reader: Reader) -> Rubric:
    """A built-in name, a path or a mapping."""
    with reader.faults.catching(place):
        if not isinstance(place.value, str | os.PathLike):
            return _own(place, "custom", reader)
        written = os.fspath(place.value)
        if written.lower() in built_ins(RUBRICS):
            return _built_in(written.lower())
        path = locate(written, place.folder)
        if not path.suffix and not is_file(path):
            raise OrchestratorError(
                f"unknown rubric {quote(written)}. {suggest(written, built_ins(RUBRICS))}"
            )
        return _own(read_document(path, reader.faults), path.stem, reader)
    return _built_in("qa")


def _own(place: Place, name: str, reader: Reader) -> Rubric:
    form = fill(parts.Rubric, place, reader.faults) or parts.Rubric()
    parent = _built_in(form.format)
    keys = form.given()
    if not keys:
        reader.faults.add(place, "this rubric is empty. Give it `dimensions` or `instructions`")
    if keys.pop("dimensions", None):
        keys["dimensions"] = _dimensions(form, parent, place.at("dimensions"), reader)
        # The built-in instructions speak of the built-in dimensions.
        keys["instructions"] = form.instructions
    keys.pop("threshold", None)
    rubric = parent.model_copy(update={"name": name} | keys)
    if form.retry_from is not None:
        threshold = parent.threshold if form.threshold is None else form.threshold
        if threshold is None or form.retry_from > threshold:
            reader.faults.add(
                place.at("retry_from"), "must not be above `threshold`, in a qa or governance rubric"
            )
    if form.threshold is None:
        return rubric
    return with_threshold(rubric, form.threshold, place.at("threshold"), reader)


def _dimensions(form: parts.Rubric, parent: Rubric, place: Place, reader: Reader) -> dict[str, Dimension]:
    low, high = FORMATS[form.format].scale
    if form.format == "governance":
        reader.faults.add(
            place, "the governance format has one score. Use `instructions`, or another `format`"
        )
    dimensions = {}
    for name, given in form.dimensions.items():
        dimensions[name] = parent.dimensions.get(name, Dimension()).model_copy(update=given.given())
        floor = dimensions[name].floor
        if floor is None and form.format == "evaluator":
            reader.faults.add(
                place.at(name), f"`floor` is missing. Give the lowest score that passes, {low} to {high}"
            )
        elif floor is not None and not low <= floor <= high:
            reader.faults.add(place.at(name, "floor"), f"must be from {low} to {high}, not {floor:g}")
    return dimensions


def with_threshold(rubric: Rubric, threshold: float, place: Place, reader: Reader) -> Rubric:
    low, high = FORMATS[rubric.format].scale
    if rubric.format == "evaluator":
        fix = "Use the rubric `qa` or `governance`, or set `min_score`"
        reader.faults.add(place, f"an evaluator rubric has floors, not a threshold. {fix}")
    elif threshold > high:
        reader.faults.add(
            place, f"must be from {low} to {high} for a {rubric.format} rubric, not {threshold:g}"
        )
    return rubric.model_copy(
        update={"threshold": threshold, "retry_from": min(rubric.retry_from or 0, threshold)}
    )


def resolve_probes(choice: bool | tuple[str, ...], place: Place, reader: Reader) -> dict[str, Probe]:
    if isinstance(choice, bool):
        return all_probes() if choice else {}
    for index, name in enumerate(choice):
        check_probe(name, place.at(index), reader)
    return {name: probe for name, probe in all_probes().items() if name in choice}


def check_probe(name: str, place: Place, reader: Reader) -> None:
    if name not in all_probes():
        reader.faults.add(place, f"unknown probe {quote(name)}. {suggest(name, all_probes())}")
