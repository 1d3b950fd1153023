"""The judge's three reply formats: what each asks for, which replies are valid, and what they mean."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import zip_longest
from typing import Any, ClassVar

from orchestrator.gate.judge import keys
from orchestrator.gate.judge.keys import (
    TEXT,
    TEXTS,
    integer_schema,
    list_at,
    number_at,
    object_schema,
    text_at,
    texts_at,
    tidy,
)
from orchestrator.gate.judge.replies import InvalidReply, is_copied, quote, verdict_objects
from orchestrator.model.grade import Action, DimensionScore, Finding
from orchestrator.model.text import fold
from orchestrator.model.workflow import RubricSpec

VERDICTS = ("pass", "revise", "retry", "fail", "blocked")
SEVERITIES = ("blocking", "reservation")

OVERALL = "overall"
"""The name under which a format's single score stands beside its threshold."""

EXPLANATION = "explanation"
"""The key that the judge is asked for, since providers refuse, and bill, a request for its reasoning."""
REASONING = "reasoning"
"""The same text in a grade. A judge may use either key."""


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
    confidence: int | float | None = None
    open_choice: str | None = None
    still_open: dict[int, str] = field(default_factory=dict)
    """What is left of each earlier finding that is not mended, by its number."""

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
    summary_key: ClassVar[str] = EXPLANATION

    def __init__(self, rubric: RubricSpec, is_brief: bool, follows_up: bool) -> None:
        self._is_brief = is_brief
        self._before, self._after = keys.shared(is_brief, follows_up)
        self.threshold = tidy(rubric.threshold or 0)
        self.retry_from = tidy(rubric.retry_from or 0)
        self.floors = {name: tidy(each.floor or 0) for name, each in rubric.dimensions.items()}

    @abstractmethod
    def properties(self) -> dict[str, Any]:
        """The JSON Schema of each key. Evidence comes first, so that the scores can follow from it."""

    @abstractmethod
    def sample(self) -> str:
        """Those keys as a reply spells them. It is invalid, so an echo of it cannot pass."""

    @abstractmethod
    def meaning(self) -> str:
        """What those keys hold, and what passes."""

    @abstractmethod
    def validate(self, verdict: dict[str, Any]) -> Judgement:
        """Turn a reply object that has every key into a judgement. Raises InvalidReply."""

    @cached_property
    def schema(self) -> dict[str, Any]:
        """The reply's JSON Schema, in keywords that both Anthropic and OpenAI's strict mode accept."""
        before, after = ({key.name: key.schema for key in each} for each in (self._before, self._after))
        return object_schema(before | self.properties() | after)

    def describe(self) -> str:
        """The prompt text that describes the reply."""
        before, after = (
            [f'"{key.name}": {key.sample}' for key in each] for each in (self._before, self._after)
        )
        lines = [
            "{" + ", ".join([*before, self.sample(), *after]) + "}",
            *(key.meaning for key in self._before),
            f"{self.meaning()} `{self.summary_key}` {keys.BRIEFLY if self._is_brief else keys.SUMMARY}",
            *(key.meaning for key in self._after),
        ]
        return "\n".join(lines)

    def read(self, reply: str, sources: Iterable[str] = ()) -> Judgement:
        """Parse a reply. Raises InvalidReply, also if it is copied from one of the texts in `sources`."""
        needed = list(self.properties())
        verdicts = verdict_objects(reply, [*self.schema["required"], REASONING])
        if not verdicts:
            raise InvalidReply("it holds no verdict object")
        verdict = verdicts[0]
        if any(other is not verdict and not _same(other, verdict) for other in verdicts):
            raise InvalidReply("it holds more than one verdict object, and they differ")
        if REASONING in verdict:
            verdict = {EXPLANATION: verdict[REASONING]} | verdict
        if missing := [key for key in needed if key not in verdict]:
            raise InvalidReply(f"its verdict object lacks {', '.join(missing)}")
        judgement, shared = self.validate(verdict), keys.read_shared(verdict)
        # The explanation is compared without its key, which has two spellings.
        if is_copied({"" if key == EXPLANATION else key: verdict[key] for key in needed}, sources):
            raise InvalidReply("its verdict is copied from the material under review, and is not your own")
        return replace(
            judgement,
            reply=judgement.reply | shared,
            confidence=shared.get("confidence"),
            open_choice=shared.get("open_choice"),
            still_open={
                each["number"]: each["note"] for each in shared.get("earlier", ()) if each["status"] == "open"
            },
        )

    def band(self, score: float) -> Action:
        """The action that a score from 0 to 100 calls for."""
        if score >= self.percent(self.threshold):
            return "pass"
        return "retry" if score >= self.percent(self.retry_from) else self.worst

    def percent(self, score: float) -> int | float:
        """Rescale `score` to 0-100, rounded down to hundredths."""
        return tidy(math.floor(round(score * 10_000 / self.scale[1], 6)) / 100)

    def _scores(self, given: Any) -> dict[str, int | float]:
        if not isinstance(given, dict):
            raise InvalidReply(f"dimensions must be an object, not {quote(given)}")
        if missing := [name for name in self.floors if fold(name) not in given]:
            raise InvalidReply(f"dimensions lacks {', '.join(missing)}")
        return {name: number_at(given, fold(name), self.scale) for name in self.floors}

    def _scored(self, name: str, score: float, floor: float) -> DimensionScore:
        return DimensionScore(name=name, score=score, floor=floor, out_of=self.scale[1])

    def _sample_scores(self) -> str:
        return "{" + ", ".join(f'"{name}": SCORE' for name in self.floors) + "}"


def _judgement(
    reply: dict[str, Any],
    score: float,
    dimensions: Sequence[DimensionScore],
    findings: Iterable[dict[str, str]],
    summary: str,
) -> Judgement:
    """A finding that states no severity is blocking if the reply fails the work, and else a reservation."""
    fails = reply.get("verdict", "pass") != "pass" or any(each.score < each.floor for each in dimensions)

    def weighed(severity: str = "", **finding: str) -> Finding:
        return Finding(blocking=severity == "blocking" if severity else fails, **finding)

    return Judgement(reply, score, tuple(dimensions), tuple(weighed(**each) for each in findings), summary)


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


class Evaluator(Format):
    """The `evaluator` format: dimensions scored from 1 to 10, each with a floor."""

    scale, worst = (1, 10), "retry"
    words = {"pass": "pass", "retry": "fail", "escalate": "fail", "block": "fail"}

    def properties(self) -> dict[str, Any]:
        # Short values come last: a model may end a list after an item that ends in long text.
        finding = dict.fromkeys(("issue", "location", "fix"), TEXT) | {
            "severity": {"type": "string", "enum": list(SEVERITIES)},
            "dimension": {"type": "string", "enum": list(self.floors)},
        }
        return {
            "findings": {"type": "array", "items": object_schema(finding)},
            EXPLANATION: TEXT,
            "dimensions": object_schema(dict.fromkeys(self.floors, integer_schema(self.scale))),
        }

    def sample(self) -> str:
        return (
            '"findings": [{"issue": TEXT, "location": "FILE:LINE", "fix": TEXT, "severity": SEVERITY, '
            f'"dimension": NAME}}], "explanation": TEXT, "dimensions": {self._sample_scores()}'
        )

    def meaning(self) -> str:
        return (
            "Each SCORE is a whole number from 1 to 10. The work passes only if every dimension reaches its "
            'floor. SEVERITY is "blocking" for a fault that puts its dimension under the floor, and each '
            'such dimension needs one. Otherwise it is "reservation", which a pass keeps.'
        )

    def validate(self, verdict: dict[str, Any]) -> Judgement:
        scores, summary = self._scores(verdict["dimensions"]), text_at(verdict, EXPLANATION)
        findings = [self._finding(each) for each in list_at(verdict, "findings")]
        return _judgement(
            {"dimensions": scores, "findings": findings, REASONING: summary, **stated_verdict(verdict)},
            self.percent(sum(scores.values()) / len(scores)),
            [self._scored(name, scores[name], floor) for name, floor in self.floors.items()],
            findings,
            summary,
        )

    def band(self, score: float) -> Action:
        return "pass"  # Its floors decide, not its mean.

    def _finding(self, given: Any) -> dict[str, str]:
        if not isinstance(given, dict):
            raise InvalidReply(f"each finding must be an object, not {quote(given)}")
        given = given | {key: given.get(key) or "" for key in ("location", "fix")}
        finding = {key: text_at(given, key) for key in ("dimension", "issue", "location", "fix")}
        # A judge's own words for a severity, such as `minor`, leave the matter to its scores.
        if (severity := fold(given.get("severity"))) in SEVERITIES:
            finding["severity"] = severity
        named = fold(finding["dimension"])
        return finding | {"dimension": next((name for name in self.floors if fold(name) == named), named)}


class Qa(Format):
    """The `qa` format: a score from 0 to 1 against a threshold, with a suggestion for each difference."""

    scale, worst = (0, 1), "escalate"
    words = {"pass": "pass", "retry": "revise", "escalate": "fail", "block": "fail"}

    def properties(self) -> dict[str, Any]:
        score = {"type": "number", "description": "From 0 to 1."}
        return {
            "differences": TEXTS,
            "suggestions": TEXTS,
            EXPLANATION: TEXT,
            "dimensions": object_schema(dict.fromkeys(self.floors, score)),
            "score": score,
            "verdict": {"type": "string", "enum": ["pass", "revise", "fail"]},
        }

    def sample(self) -> str:
        return (
            '"differences": [TEXT], "suggestions": [TEXT], "explanation": TEXT, '
            f'"dimensions": {self._sample_scores()}, "score": SCORE, "verdict": VERDICT'
        )

    def meaning(self) -> str:
        return (
            f"Each SCORE is a number from 0 to 1. The threshold is {self.threshold}: VERDICT is "
            f'"pass" for a score from there up, "revise" from {self.retry_from}, and "fail" under that. '
            "Each difference has its own suggestion, in the same order. A pass keeps them as reservations."
        )

    def validate(self, verdict: dict[str, Any]) -> Judgement:
        score, scores = number_at(verdict, "score", self.scale), self._scores(verdict["dimensions"])
        differences, suggestions = texts_at(verdict, "differences"), texts_at(verdict, "suggestions")
        summary = text_at(verdict, EXPLANATION)
        pairs = zip_longest(differences, suggestions, fillvalue="")
        return _judgement(
            {"score": score, **stated_verdict(verdict), "dimensions": scores}
            | {"differences": differences, "suggestions": suggestions, REASONING: summary},
            self.percent(score),
            [
                self._scored(OVERALL, score, self.threshold),
                *(self._scored(name, scores[name], floor) for name, floor in self.floors.items()),
            ],
            [{"dimension": OVERALL, "issue": issue, "fix": fix} for issue, fix in pairs],
            summary,
        )


class Governance(Format):
    """The `governance` format: one score from 0 to 100."""

    scale, worst = (0, 100), "block"
    words = {"pass": "pass", "retry": "retry", "escalate": "retry", "block": "blocked"}
    summary_key = "rationale"

    def properties(self) -> dict[str, Any]:
        return {"missing_items": TEXTS, "rationale": TEXT, "score": integer_schema(self.scale)}

    def sample(self) -> str:
        return '"missing_items": [TEXT], "rationale": TEXT, "score": SCORE'

    def meaning(self) -> str:
        return (
            f"SCORE is a whole number from 0 to 100. From {self.threshold} the work passes, from "
            f"{self.retry_from} it is tried again, and under that it goes to a person. `missing_items` names "
            "what is missing or wrong. A pass keeps them as reservations."
        )

    def validate(self, verdict: dict[str, Any]) -> Judgement:
        score, rationale = number_at(verdict, "score", self.scale), text_at(verdict, "rationale")
        missing = texts_at(verdict, "missing_items")
        return _judgement(
            {"score": score, "rationale": rationale, "missing_items": missing, **stated_verdict(verdict)},
            self.percent(score),
            [self._scored(OVERALL, score, self.threshold)],
            [{"dimension": OVERALL, "issue": item} for item in missing],
            rationale,
        )


FORMATS: dict[str, type[Format]] = {"evaluator": Evaluator, "qa": Qa, "governance": Governance}


@lru_cache(maxsize=64)
def format_of(rubric: RubricSpec, *, is_brief: bool = False, follows_up: bool = False) -> Format:
    """The format that `rubric` names, with its numbers. `keys.shared` says what the options change."""
    return FORMATS[rubric.format](rubric, is_brief, follows_up)
