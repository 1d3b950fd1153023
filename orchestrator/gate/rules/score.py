"""Runs the built-in rules and the user's own, and adds up their deductions."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from orchestrator.agents.functions import in_thread, load_function
from orchestrator.gate.blast.radius import LEVELS, Radius
from orchestrator.gate.rules.conduct import permissions, writing_order
from orchestrator.gate.rules.leaks import new_secrets
from orchestrator.gate.rules.shape import required_fields, schema
from orchestrator.model.artifact import Work
from orchestrator.model.errors import OrchestratorError, SetupError
from orchestrator.model.grade import RulesResult, Violation
from orchestrator.model.task import TaskSpec
from orchestrator.model.workflow import NEW_SECRETS, CustomRuleSpec, Level, RulesSpec
from orchestrator.system.secrets import mask

FULL_MARKS = 100
PLACE_LIMIT = 500
TIME_LIMIT = 600

Answers = dict[str, list[str] | None]
"""By rule, the places where the work breaks it, or None if it had nothing to go on."""


def built_in(
    task: TaskSpec, rules: RulesSpec, radius: Radius | None, work: Work, unparsed: Iterable[str]
) -> Answers:
    """Apply the built-in rules. `unparsed` are the work's syntax errors."""
    return {
        "schema": schema(task, work, unparsed),
        "required_fields": required_fields(task, work),
        "writing_order": writing_order(rules, work),
        "permissions": permissions(task, rules, work),
        "blast_radius": _too_far(radius, rules.blast_radius.max),
        NEW_SECRETS: new_secrets(work.changes, rules.allow_secrets),
    }


def tally(rules: RulesSpec, answers: Answers) -> RulesResult:
    """Add up the rules' deductions. Each broken rule deducts once, in however many places it is broken."""
    deductions = rules.deductions | {rule.name: rule.deduction for rule in rules.custom}
    deductions[NEW_SECRETS] = FULL_MARKS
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


def _too_far(radius: Radius | None, most: Level | None) -> list[str] | None:
    if most is None:
        return []
    if radius and radius.failed:  # Or work could get past the limit by breaking the command.
        return [f"{radius.summary()} It must be shown to be at most {most.upper()}."]
    if radius is None or radius.level is None:
        return None
    if LEVELS.index(radius.level) > LEVELS.index(most):
        return [f"{radius.summary()} The most allowed is {most.upper()}."]
    return None if radius.unread else []


class CustomRules:
    """Loads and runs the user's rule functions. An error in one becomes a SetupError."""

    def __init__(self, root: Path, functions: Mapping[str, Callable[..., Any]]) -> None:
        self._root, self._given = root, functions
        self._loaded: dict[CustomRuleSpec, Callable[..., Any]] = {}

    def find(self, rule: CustomRuleSpec) -> Callable[..., Any]:
        if rule not in self._loaded:
            folder = self._root / rule.dir
            try:
                self._loaded[rule] = self._given.get(rule.use) or load_function(rule.use, folder)
            except OrchestratorError as error:
                raise SetupError(f"The rule {rule.name} cannot be loaded: {error}") from error
        return self._loaded[rule]

    async def apply(self, rule: CustomRuleSpec, work: Work) -> list[str] | None:
        function = self.find(rule)
        try:
            async with asyncio.timeout(TIME_LIMIT):
                answer = (await in_thread(_call, function, work)).result()
                return _places(await answer) if inspect.isawaitable(answer) else answer
        except (Exception, SystemExit) as error:
            cause = mask(f"{type(error).__name__}: {error}")
            raise SetupError(
                f"The rule {rule.name} ({rule.use}) broke: {cause}. Mend it, then resume."
            ) from error


def _call(function: Callable[..., Any], work: Work) -> Any:
    answer = function(work)
    return answer if inspect.isawaitable(answer) else _places(answer)


def _places(answer: Any) -> list[str] | None:
    if answer is None:
        return None
    if isinstance(answer, str):
        return [answer] if answer else []
    several = isinstance(answer, Iterable) and not isinstance(answer, Mapping)
    places = list(answer) if several else [answer]
    if not all(isinstance(place, str) for place in places):
        raise TypeError(f"it returned {answer!r:.60}, not a list of the places that break it")
    return places
