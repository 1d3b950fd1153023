"""The built-in rules by name, and the arithmetic that all rules share."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, get_args

from orchestrator.gate.rules.conduct import permissions, writing_order
from orchestrator.gate.rules.shape import required_fields, schema
from orchestrator.model.artifact import Work
from orchestrator.model.grade import RulesResult, Violation
from orchestrator.model.task import TaskSpec
from orchestrator.model.workflow import Level, Rules
from orchestrator.workspace.secrets import mask

if TYPE_CHECKING:
    from orchestrator.gate.blast.radius import Radius

FULL_MARKS = 100
PLACE_LIMIT = 500

Rule = Callable[[Work], Iterable[str] | None]
"""Gives the places where the work breaks it, or None if it had nothing to go on."""


def built_in(task: TaskSpec, rules: Rules, radius: "Radius | None") -> dict[str, Rule]:
    """The five rules, set up for one task."""
    return {
        "schema": partial(schema, task),
        "required_fields": partial(required_fields, task),
        "writing_order": partial(writing_order, rules),
        "permissions": partial(permissions, task, rules),
        "blast_radius": lambda _: _too_far(radius, rules.blast_radius.max),
    }


def tally(rules: Rules, answers: Mapping[str, Iterable[str] | None]) -> RulesResult:
    """Each broken rule deducts once, however many places it gave."""
    deductions = rules.deductions | {rule.name: rule.deduction for rule in rules.custom}
    violations = tuple(
        Violation(rule=name, deduction=deductions[name], detail=_detail(places))
        for name, answer in answers.items()
        if (places := list(dict.fromkeys(answer or ())))
    )
    return RulesResult(
        subtotal=max(0, FULL_MARKS - sum(violation.deduction for violation in violations)),
        violations=violations,
        not_checked=tuple(name for name, answer in answers.items() if answer is None),
    )


def _detail(places: list[str]) -> str:
    more = [f"and {len(places) - PLACE_LIMIT} more"] if len(places) > PLACE_LIMIT else []
    return mask("\n".join(places[:PLACE_LIMIT] + more))


def _too_far(radius: "Radius | None", most: Level | None) -> list[str] | None:
    if most is None:
        return []
    if radius and radius.failed:  # Or work could get past the limit by breaking the command.
        return [f"{radius.summary()} It must be shown to be at most {most.upper()}."]
    if radius is None or radius.level is None:
        return None
    levels = get_args(Level)
    if levels.index(radius.level) > levels.index(most):
        return [f"{radius.summary()} The most allowed is {most.upper()}."]
    return None if radius.unread else []
