"""Merges the rules of a workflow's layers, and a task's own."""

from collections.abc import Sequence
from typing import Any

from orchestrator.agents.functions import load_function, name_problem
from orchestrator.bundled import CONFIGS
from orchestrator.loading import parts
from orchestrator.loading.fields import NONE
from orchestrator.loading.problems import Place, quote, suggest
from orchestrator.loading.reader import Reader, built_ins, bundled
from orchestrator.model.workflow import (
    BUILT_IN_RULES,
    CustomRuleSpec,
    RulesSpec,
    ToolPolicy,
)

CUSTOM = "custom"
"""In `deductions`: what a custom rule deducts unless it says."""
_LISTS = ("forbidden", "must_pass", "writing_order", "allow_secrets", "custom")
RulesLayer = tuple[parts.Rules, Place]


def resolve_rules(layers: Sequence[RulesLayer], own: RulesLayer | None, reader: Reader) -> RulesSpec:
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
    keys["custom"] = [_with_deduction(rule, deductions) for rule in keys.get("custom", ())]
    keys["deductions"] = {name: deductions[name] for name in BUILT_IN_RULES}
    rules = RulesSpec.model_validate(keys | {key: tuple(dict.fromkeys(keys.get(key, ()))) for key in _LISTS})
    _check_names(rules, layers, reader)
    return rules


def _with_deduction(rule: dict[str, Any], deductions: dict[str, int]) -> CustomRuleSpec:
    """An entry of `deductions` with the rule's name outranks the rule's own."""
    own = rule.get("deduction", deductions[CUSTOM])
    return CustomRuleSpec.model_validate(rule | {"deduction": deductions.get(rule["name"], own)})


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


def _check_names(rules: RulesSpec, layers: Sequence[RulesLayer], reader: Reader) -> None:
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
