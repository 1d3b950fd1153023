"""The judge's three reply formats: what each asks for, which replies are valid, and what they mean."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar

from orchestrator.gate.judge.replies import InvalidReply, is_copied, quote, verdict_objects
from orchestrator.model.base import scrub
from orchestrator.model.grade import Action, DimensionScore, Finding
from orchestrator.model.text import fold
from orchestrator.model.workflow import RubricSpec

VERDICTS = ("pass", "revise", "retry", "fail", "blocked")

_NUMBER = re.compile(r"-?(?:\d++(?:\.\d++)?|\.\d++)(?:[eE][+-]?\d++)?", re.ASCII)

OVERALL = "overall"
"""The name under which a format's single score stands beside its threshold."""

EXPLANATION = "explanation"
"""The key that the judge is asked for, since providers refuse, and bill, a request for its reasoning."""
REASONING = "reasoning"
"""The same text in a grade. A judge may use either key."""
BRIEFLY = (
    "sums up the evidence in a few sentences. For work that passes, keep it under 15 words and leave each "
    "list empty."
)

_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}


@dataclass(frozen=True, slots=True)
class Judgement:
    """The judge's parsed reply, with its score and findings."""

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
        """Whether the judge gave a verdict of its own other than `pass`."""
        return bool(self.reply.get("verdict", "pass") != "pass")


class Format(ABC):
    """A rubric's reply format, with the rubric's own numbers."""

    scale: ClassVar[tuple[int, int]]
    words: ClassVar[dict[Action, str]]
    """The verdict that goes with each action."""
    worst: ClassVar[Action]
    """What a score under `retry_from` leads to."""

    def __init__(self, rubric: RubricSpec) -> None:
        self.threshold = _tidy(rubric.threshold or 0)
        self.retry_from = _tidy(rubric.retry_from or 0)
        self.floors = {name: _tidy(each.floor or 0) for name, each in rubric.dimensions.items()}

    @abstractmethod
    def properties(self) -> dict[str, Any]:
        """The JSON Schema of each key. Evidence comes first, so that the scores can follow from it."""

    @abstractmethod
    def describe(self) -> str:
        """The prompt text that describes the reply. Its sample is invalid, so an echo of it cannot pass."""

    @abstractmethod
    def validate(self, verdict: dict[str, Any]) -> Judgement:
        """Turn a reply object that has every key into a judgement. Raises InvalidReply."""

    @cached_property
    def schema(self) -> dict[str, Any]:
        """The reply's JSON Schema, in keywords that both Anthropic and OpenAI's strict mode accept."""
        return object_schema(self.properties())

    def read(self, reply: str, sources: Iterable[str] = ()) -> Judgement:
        """Parse a reply. Raises InvalidReply, also if it is copied from one of the texts in `sources`."""
        keys = self.schema["required"]
        verdicts = verdict_objects(reply, [*keys, REASONING])
        if not verdicts:
            raise InvalidReply("it holds no verdict object")
        verdict = verdicts[0]
        if any(other is not verdict and not _same(other, verdict) for other in verdicts):
            raise InvalidReply("it holds more than one verdict object, and they differ")
        if REASONING in verdict:
            verdict = {EXPLANATION: verdict[REASONING]} | verdict
        if missing := [key for key in keys if key not in verdict]:
            raise InvalidReply(f"its verdict object lacks {', '.join(missing)}")
        judgement = self.validate(verdict)
        # The explanation is compared without its key, which has two spellings.
        if is_copied({"" if key == EXPLANATION else key: verdict[key] for key in keys}, sources):
            raise InvalidReply("its verdict is copied from the material under review, and is not your own")
        return judgement

    def band(self, score: float) -> Action:
        """The action that a score from 0 to 100 calls for."""
        if score >= self.percent(self.threshold):
            return "pass"
        return "retry" if score >= self.percent(self.retry_from) else self.worst

    def percent(self, score: float) -> int | float:
        """Rescale `score` to 0-100, rounded down to hundredths."""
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

    def _scored(self, name: str, score: float, floor: float) -> DimensionScore:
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
    """The JSON Schema of an integer on `scale`: an enum, as structured output ignores `minimum`."""
    return {"type": "integer", "enum": list(range(scale[0], scale[1] + 1))}


def _tidy(number: float) -> int | float:
    return int(number) if number == int(number) else number


def _same(one: dict[str, Any], other: dict[str, Any]) -> bool:
    try:
        return one == other
    except RecursionError:
        return False


def stated_verdict(verdict: dict[str, Any]) -> dict[str, str]:
    """The reply's own `verdict` key, if it has one. It counts even where the format does not ask for it."""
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


class Evaluator(Format):
    """The `evaluator` format: dimensions scored from 1 to 10, each with a floor."""

    scale, worst = (1, 10), "retry"
    words = {"pass": "pass", "retry": "fail", "escalate": "fail", "block": "fail"}

    def properties(self) -> dict[str, Any]:
        dimension = {"type": "string", "enum": list(self.floors)}
        finding = object_schema({"dimension": dimension, "issue": _TEXT, "location": _TEXT, "fix": _TEXT})
        scores = object_schema(dict.fromkeys(self.floors, integer_schema(self.scale)))
        return {"findings": {"type": "array", "items": finding}, EXPLANATION: _TEXT, "dimensions": scores}

    def describe(self) -> str:
        return (
            '{"findings": [{"dimension": NAME, "issue": TEXT, "location": "FILE:LINE", "fix": TEXT}], '
            f'"explanation": TEXT, "dimensions": {self._sample_scores()}}}\n'
            "Each SCORE is a whole number from 1 to 10. The work passes only if every dimension reaches its "
            "floor. Each dimension under its floor needs a finding, with the issue and a fix. "
            f"`explanation` {BRIEFLY}"
        )

    def validate(self, verdict: dict[str, Any]) -> Judgement:
        scores = self._scores(verdict["dimensions"])
        findings = [self._finding(each) for each in list_at(verdict, "findings")]
        explained = {each["dimension"] for each in findings if each["issue"] and each["fix"]}
        for name, floor in self.floors.items():
            if scores[name] < floor and name not in explained:
                raise InvalidReply(
                    f"{name} is under its floor, so it needs a finding with an issue and a fix"
                )
        summary = text_at(verdict, EXPLANATION)
        return Judgement(
            reply={"dimensions": scores, "findings": findings, REASONING: summary, **stated_verdict(verdict)},
            score=self.percent(sum(scores.values()) / len(scores)),
            dimensions=tuple(self._scored(name, scores[name], floor) for name, floor in self.floors.items()),
            findings=tuple(Finding(**each) for each in findings),
            summary=summary,
        )

    def band(self, score: float) -> Action:
        return "pass"  # Its floors decide, not its mean.

    def _finding(self, given: Any) -> dict[str, str]:
        if not isinstance(given, dict):
            raise InvalidReply(f"each finding must be an object, not {quote(given)}")
        given = given | {"location": given.get("location") or ""}  # What is missing has no place.
        finding = {key: text_at(given, key) for key in ("dimension", "issue", "location", "fix")}
        named = fold(finding["dimension"])
        return finding | {"dimension": next((name for name in self.floors if fold(name) == named), named)}


class Qa(Format):
    """The `qa` format: a score from 0 to 1 against a threshold, with a suggestion for each difference."""

    scale, worst = (0, 1), "escalate"
    words = {"pass": "pass", "retry": "revise", "escalate": "fail", "block": "fail"}

    def properties(self) -> dict[str, Any]:
        score = {"type": "number", "description": "From 0 to 1."}
        return {
            "differences": _TEXTS,
            "suggestions": _TEXTS,
            EXPLANATION: _TEXT,
            "dimensions": object_schema(dict.fromkeys(self.floors, score)),
            "score": score,
            "verdict": {"type": "string", "enum": ["pass", "revise", "fail"]},
        }

    def describe(self) -> str:
        return (
            '{"differences": [TEXT], "suggestions": [TEXT], "explanation": TEXT, '
            f'"dimensions": {self._sample_scores()}, "score": SCORE, "verdict": VERDICT}}\n'
            f"Each SCORE is a number from 0 to 1. The threshold is {self.threshold}: VERDICT is "
            f'"pass" for a score from there up, "revise" from {self.retry_from}, and "fail" under that. '
            "Each difference has its own suggestion, in the same order. "
            f"`explanation` {BRIEFLY}"
        )

    def validate(self, verdict: dict[str, Any]) -> Judgement:
        score, scores = self._number(verdict["score"], "score"), self._scores(verdict["dimensions"])
        differences, suggestions = texts_at(verdict, "differences"), texts_at(verdict, "suggestions")
        if len(suggestions) < len(differences):
            raise InvalidReply("each difference needs its own suggestion")
        summary = text_at(verdict, EXPLANATION)
        issues = differences + [""] * (len(suggestions) - len(differences))
        return Judgement(
            reply={"score": score, **stated_verdict(verdict), "dimensions": scores}
            | {"differences": differences, "suggestions": suggestions, REASONING: summary},
            score=self.percent(score),
            dimensions=(
                self._scored(OVERALL, score, self.threshold),
                *(self._scored(name, scores[name], floor) for name, floor in self.floors.items()),
            ),
            findings=tuple(
                Finding(dimension=OVERALL, issue=issue, fix=fix)
                for issue, fix in zip(issues, suggestions, strict=True)
            ),
            summary=summary,
        )


class Governance(Format):
    """The `governance` format: one score from 0 to 100."""

    scale, worst = (0, 100), "block"
    words = {"pass": "pass", "retry": "retry", "escalate": "retry", "block": "blocked"}

    def properties(self) -> dict[str, Any]:
        return {"missing_items": _TEXTS, "rationale": _TEXT, "score": integer_schema(self.scale)}

    def describe(self) -> str:
        return (
            '{"missing_items": [TEXT], "rationale": TEXT, "score": SCORE}\n'
            f"SCORE is a whole number from 0 to 100. From {self.threshold} the work passes, from "
            f"{self.retry_from} it is tried again, and under that it goes to a person. `missing_items` names "
            f"what is missing or wrong, and `rationale` {BRIEFLY}"
        )

    def validate(self, verdict: dict[str, Any]) -> Judgement:
        score, rationale = self._number(verdict["score"], "score"), text_at(verdict, "rationale")
        missing = texts_at(verdict, "missing_items")
        reply = {"score": score, "rationale": rationale, "missing_items": missing}
        return Judgement(
            reply=reply | stated_verdict(verdict),
            score=self.percent(score),
            dimensions=(self._scored(OVERALL, score, self.threshold),),
            findings=tuple(Finding(dimension=OVERALL, issue=item) for item in missing),
            summary=rationale,
        )


FORMATS: dict[str, type[Format]] = {"evaluator": Evaluator, "qa": Qa, "governance": Governance}


@lru_cache(maxsize=64)
def format_of(rubric: RubricSpec) -> Format:
    """The format that `rubric` names, with its numbers."""
    return FORMATS[rubric.format](rubric)
