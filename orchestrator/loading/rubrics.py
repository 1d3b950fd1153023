"""Resolves the parts of a workflow that define its gate: the rubric, the probes and the rules."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, get_args

from orchestrator.agents.functions import load_function, name_problem
from orchestrator.bundled import CONFIGS
from orchestrator.gate.judge.descriptions import probes
from orchestrator.gate.judge.formats import FORMATS
from orchestrator.loading import parts
from orchestrator.loading.documents import read_document
from orchestrator.loading.fields import NONE, fill
from orchestrator.loading.problems import Place, quote, suggest
from orchestrator.loading.reader import Reader, built_ins, bundled, is_file, locate
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.task import ArtifactType
from orchestrator.model.text import fold
from orchestrator.model.workflow import (
    BUILT_IN_RULES,
    CustomRuleSpec,
    DimensionSpec,
    RubricSpec,
    RulesSpec,
    ToolPolicy,
)

RUBRICS = CONFIGS / "rubrics"
TYPES = get_args(ArtifactType)
CUSTOM = "custom"
"""In `deductions`: what a custom rule deducts unless it says."""
QA_FLOOR = 0.4
"""For a dimension of a user's `qa` rubric that gives none."""
_LISTS = ("forbidden", "must_pass", "writing_order", "allow_secrets", "custom")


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
        if not path.suffix and not is_file(path):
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


Layer = tuple[parts.Rules, Place]


def resolve_rules(layers: Sequence[Layer], own: Layer | None, reader: Reader) -> RulesSpec:
    """Merge layers of rules. A workflow's list replaces its parent's; a task's `own` lists add to it."""
    defaults = bundled(CONFIGS / "rules.yaml")
    layers = [(parts.Rules.model_validate(defaults.value), defaults), *layers, *([own] if own else [])]
    keys: dict[str, Any] = {}
    for layer in layers:
        given = _read(*layer, reader)
        for key in _LISTS:
            if layer is own and key in given:
                given[key] = (*keys.get(key, ()), *given[key])
        if layer is not own and "tools" in given:
            keys.pop("tools", None)
        elif given.get("tools", {}) is None:
            del given["tools"]
        keys = _merged(keys, given)
    deductions = keys["deductions"]
    keys["custom"] = [
        CustomRuleSpec(**{"deduction": deductions[CUSTOM]} | rule | _only(deductions, rule["name"]))
        for rule in keys.get("custom", ())
    ]
    keys["deductions"] = {name: deductions[name] for name in BUILT_IN_RULES}
    rules = RulesSpec.model_validate(keys | {key: tuple(dict.fromkeys(keys.get(key, ()))) for key in _LISTS})
    _check_names(rules, layers, reader)
    return rules


def _only(deductions: dict[str, int], name: str) -> dict[str, int]:
    return {"deduction": deductions[name]} if name in deductions else {}


def _merged(parent: dict[str, Any], child: dict[str, Any]) -> dict[str, Any]:
    both = [
        key for key, value in child.items() if isinstance(value, dict) and isinstance(parent.get(key), dict)
    ]
    return parent | child | {key: _merged(parent[key], child[key]) for key in both}


def _read(rules: parts.Rules, place: Place, reader: Reader) -> dict[str, Any]:
    given = rules.given()
    if "blast_radius" in given:
        levels = {
            name: reach.model_dump(exclude_none=True) for name, reach in rules.blast_radius.levels.items()
        }
        given["blast_radius"] = rules.blast_radius.given() | {"levels": levels}
    if (tools := given.pop("tools", None)) and tools.given():
        given["tools"] = _tools(tools, place.at("tools"), reader)
    if rules.custom:
        given["custom"] = [
            _custom(rule, place.at("custom", n), reader) for n, rule in enumerate(rules.custom)
        ]
    return given


def _tools(tools: parts.Tools, place: Place, reader: Reader) -> dict[str, Any] | None:
    presets, policy = built_ins(CONFIGS / "presets"), ToolPolicy().model_dump()
    preset = (tools.preset or NONE).lower()
    if path := presets.get(preset):
        policy |= parts.Tools.model_validate(bundled(path).value).given()
    elif preset != NONE:
        reader.problems.add(place.at("preset"), f"unknown preset. {suggest(preset, [*presets, NONE])}")
    policy = _merged(policy, {"allow": tools.allow, "deny": tools.deny})
    return policy if any(policy.values()) else None


def _custom(rule: parts.CustomRule, place: Place, reader: Reader) -> dict[str, Any]:
    use = rule.use if isinstance(rule.use, str) else reader.name_function(rule.use)
    if problem := name_problem(use):
        reader.problems.add(place.at("use"), problem)
    elif use not in reader.functions:
        with reader.problems.catching(place.at("use")):
            load_function(use, place.folder)
    name = rule.name or use.rpartition(":")[2].rpartition(".")[2]
    if name in (*BUILT_IN_RULES, CUSTOM):
        reader.problems.add(place, f"the name {quote(name)} is taken by a built-in rule. Give another `name`")
    keys = {"name": name, "use": use, "dir": reader.stored(place.folder)}
    return keys if rule.deduction is None else keys | {"deduction": rule.deduction}


def _check_names(rules: RulesSpec, layers: Sequence[Layer], reader: Reader) -> None:
    names = [*BUILT_IN_RULES, *(rule.name for rule in rules.custom)]
    for given, place in layers:
        for index, name in enumerate(given.must_pass):
            if name in rules.must_pass and name not in names:
                reader.problems.add(
                    place.at("must_pass", index), f"unknown rule {quote(name)}. {suggest(name, names)}"
                )
        for name in given.deductions:
            if name not in (*names, CUSTOM):
                reader.problems.add(place.at("deductions", name), f"unknown rule. {suggest(name, names)}")
    for name in {name for name in names if names.count(name) > 1} - set(BUILT_IN_RULES):
        place = next(place for given, place in reversed(layers) if given.custom)
        reader.problems.add(
            place.at("custom"), f"two rules are named {quote(name)}. Give each its own `name`"
        )
