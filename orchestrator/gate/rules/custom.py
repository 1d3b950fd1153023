"""Users' own rules: plain functions, which may be slow, asynchronous or broken."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from orchestrator.agents.python import in_thread, load_function
from orchestrator.model.artifact import Work
from orchestrator.model.errors import OrchestratorError, SetupError
from orchestrator.model.workflow import CustomRule
from orchestrator.workspace.secrets import mask

TIME_LIMIT = 600


class CustomRules:
    """Finds each function once, and turns whatever goes wrong in it into a pause."""

    def __init__(self, root: Path, functions: Mapping[str, Callable[..., Any]]) -> None:
        self._root, self._given = root, functions
        self._loaded: dict[CustomRule, Callable[..., Any]] = {}

    def find(self, rule: CustomRule) -> Callable[..., Any]:
        if rule not in self._loaded:
            try:
                self._loaded[rule] = self._given.get(rule.use) or load_function(
                    rule.use, self._root / rule.dir
                )
            except OrchestratorError as error:
                raise SetupError(f"The rule {rule.name} cannot be loaded: {error}") from error
        return self._loaded[rule]

    async def apply(self, rule: CustomRule, work: Work) -> list[str] | None:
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
