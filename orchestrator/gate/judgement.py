"""What every reply format shares: from a judge's text to a judgement."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from orchestrator.gate.reader import InvalidReply, fold, is_copied, quote, verdict_objects
from orchestrator.model.base import scrub
from orchestrator.model.grade import Action, DimensionScore, Finding
from orchestrator.model.workflow import Rubric

VERDICTS = ("pass", "revise", "retry", "fail", "blocked")

_NUMBER = re.compile(r"-?(?:\d++(?:\.\d++)?|\.\d++)(?:[eE][+-]?\d++)?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Judgement:
    """A valid reply, and what it comes to."""

    reply: dict[str, Any]
    """In the rubric's own format."""
    score: int | float
    """From 0 to 100."""
    dimensions: tuple[DimensionScore, ...]
    findings: tuple[Finding, ...]
    summary: str
    unseen: tuple[str, ...] = ()
    """Files of the work that the judge knew by name alone."""

    @property
    def objects(self) -> bool:
        """The judge gave a verdict of its own, and that is not `pass`."""
        return bool(self.reply.get("verdict", "pass") != "pass")


class Format(ABC):
    """A rubric's reply format, with the rubric's own numbers."""

    scale: ClassVar[tuple[int, int]]
    words: ClassVar[dict[Action, str]]
    """The verdict that goes with each action."""
    worst: ClassVar[Action]
    """What a score under `retry_from` leads to."""
    defaults: ClassVar[dict[str, float]]

    def __init__(self, rubric: Rubric) -> None:
        def given(value: float | None, name: str) -> int | float:
            return _tidy(self.defaults.get(name, 0) if value is None else value)

        self.threshold = given(rubric.threshold, "threshold")
        self.retry_from = given(rubric.retry_from, "retry_from")
        self.floors = {name: given(each.floor, "floor") for name, each in rubric.dimensions.items()}

    @abstractmethod
    def properties(self) -> dict[str, Any]:
        """The JSON Schema of each key. Evidence comes first, so that the scores can follow from it."""

    @abstractmethod
    def describe(self) -> str:
        """What the judge is told to send. The sample is no valid reply, so an echo of it cannot pass."""

    @abstractmethod
    def validate(self, verdict: dict[str, Any]) -> Judgement:
        """What `verdict`, which has every key, comes to. Raises InvalidReply."""

    @cached_property
    def schema(self) -> dict[str, Any]:
        """Only the keywords that both Anthropic's structured output and OpenAI's strict mode take."""
        return object_schema(self.properties())

    def read(self, reply: str, sources: Iterable[str] = ()) -> Judgement:
        """The judge's one verdict. `sources` are texts that it may have quoted. Raises InvalidReply."""
        keys = self.schema["required"]
        verdicts = verdict_objects(reply, keys)
        if not verdicts:
            raise InvalidReply("it holds no verdict object")
        verdict = verdicts[0]
        if any(other is not verdict and not _same(other, verdict) for other in verdicts):
            raise InvalidReply("it holds more than one verdict object, and they differ")
        if missing := [key for key in keys if key not in verdict]:
            raise InvalidReply(f"its verdict object lacks {', '.join(missing)}")
        judgement = self.validate(verdict)
        if is_copied({key: verdict[key] for key in keys}, sources):
            raise InvalidReply("its verdict is copied from the material under review, and is not your own")
        return judgement

    def band(self, score: float) -> Action:
        """What a score from 0 to 100 leads to."""
        if score >= self.percent(self.threshold):
            return "pass"
        return "retry" if score >= self.percent(self.retry_from) else self.worst

    def percent(self, score: float) -> int | float:
        """`score` from 0 to 100, in whole hundredths. Float error aside, it is never rounded up."""
        return _tidy(math.floor(round(score * 10_000 / self.scale[1], 6)) / 100)

    def _number(self, value: Any, name: str) -> int | float:
        low, high = self.scale
        if isinstance(value, str) and _NUMBER.fullmatch(value.strip()) and low <= float(value) <= high:
            return _tidy(float(value))
        raise InvalidReply(f"{name} must be a number from {low} to {high}, not {quote(value)}")

    def _scores(self, given: Any) -> dict[str, int | float]:
        if not isinstance(given, dict):
            raise InvalidReply(f"dimensions must be an object, not {quote(given)}")
        if missing := [name for name in self.floors if fold(name) not in given]:
            raise InvalidReply(f"dimensions lacks {', '.join(missing)}")
        return {name: self._number(given[fold(name)], name) for name in self.floors}

    def _against(self, name: str, score: float, floor: float) -> DimensionScore:
        return DimensionScore(name=name, score=score, floor=floor, out_of=self.scale[1])

    def _sample_scores(self) -> str:
        return "{" + ", ".join(f'"{name}": SCORE' for name in self.floors) + "}"


def object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def integer_schema(scale: tuple[int, int]) -> dict[str, Any]:
    """An enum, since structured output does not enforce `minimum` and `maximum`."""
    return {"type": "integer", "enum": list(range(scale[0], scale[1] + 1))}


def _tidy(number: float) -> int | float:
    return int(number) if number == int(number) else number


def _same(one: dict[str, Any], other: dict[str, Any]) -> bool:
    try:
        return one == other
    except RecursionError:
        return False


def stated_verdict(verdict: dict[str, Any]) -> dict[str, str]:
    """The judge's own word. A format that does not ask for one still heeds it."""
    if "verdict" not in verdict:
        return {}
    if (word := text_at(verdict, "verdict").lower()) not in VERDICTS:
        raise InvalidReply(f"{quote(word)} is not a verdict")
    return {"verdict": word}


def text_at(holder: dict[str, Any], key: str) -> str:
    if not isinstance(value := holder.get(key), str):
        raise InvalidReply(f"{key} must be text, not {quote(value)}")
    return str(scrub(value.strip()))


def list_at(holder: dict[str, Any], key: str) -> list[Any]:
    if not isinstance(value := holder[key], list):
        raise InvalidReply(f"{key} must be a list, not {quote(value)}")
    return value


def texts_at(holder: dict[str, Any], key: str) -> list[str]:
    items = list_at(holder, key)
    if not all(isinstance(item, str) and item.strip() for item in items):
        raise InvalidReply(f"each item of {key} must be text, and not empty")
    return [item.strip() for item in items]
