"""The three reply formats: what each asks for, which replies are valid, and what they mean.

A format's `defaults` give the meaning of a number that a stored rubric lacks, so they are not read from
`configs/rubrics/`: an edit there must not change how a stored run is graded.
"""

from typing import Any

from orchestrator.gate.judgement import (
    Format,
    Judgement,
    integer_schema,
    list_at,
    object_schema,
    stated_verdict,
    text_at,
    texts_at,
)
from orchestrator.gate.reader import InvalidReply, fold, quote
from orchestrator.model.grade import Action, Finding
from orchestrator.model.workflow import Rubric

OVERALL = "overall"
"""The name under which a format's single score stands beside its threshold."""

_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}


class Evaluator(Format):
    """Dimensions from 1 to 10, each with a floor."""

    scale, worst, defaults = (1, 10), "retry", {"floor": 7}
    words = {"pass": "pass", "retry": "fail", "block": "fail"}

    def properties(self) -> dict[str, Any]:
        dimension = {"type": "string", "enum": list(self.floors)}
        finding = object_schema({"dimension": dimension, "issue": _TEXT, "location": _TEXT, "fix": _TEXT})
        scores = object_schema(dict.fromkeys(self.floors, integer_schema(self.scale)))
        return {"findings": {"type": "array", "items": finding}, "reasoning": _TEXT, "dimensions": scores}

    def describe(self) -> str:
        return (
            '{"findings": [{"dimension": NAME, "issue": TEXT, "location": "FILE:LINE", "fix": TEXT}], '
            f'"reasoning": TEXT, "dimensions": {self._sample_scores()}}}\n'
            "Each SCORE is a whole number from 1 to 10. The work passes only if every dimension reaches its "
            "floor. Each dimension under its floor needs a finding, with the issue and a fix. "
            "`reasoning` sums up the evidence in a few sentences."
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
        reasoning = text_at(verdict, "reasoning")
        return Judgement(
            reply={
                "dimensions": scores,
                "findings": findings,
                "reasoning": reasoning,
                **stated_verdict(verdict),
            },
            score=self.percent(sum(scores.values()) / len(scores)),
            dimensions=tuple(self._against(name, scores[name], floor) for name, floor in self.floors.items()),
            findings=tuple(Finding(**each) for each in findings),
            summary=reasoning,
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
    """A score from 0 to 1 against a quality bar, with a suggestion for each difference."""

    scale, worst, defaults = (0, 1), "escalate", {"floor": 0.4, "threshold": 0.8, "retry_from": 0.4}
    words = {"pass": "pass", "retry": "revise", "escalate": "fail", "block": "fail"}

    def properties(self) -> dict[str, Any]:
        score = {"type": "number", "description": "From 0 to 1."}
        return {
            "differences": _TEXTS,
            "suggestions": _TEXTS,
            "reasoning": _TEXT,
            "dimensions": object_schema(dict.fromkeys(self.floors, score)),
            "score": score,
            "verdict": {"type": "string", "enum": ["pass", "revise", "fail"]},
        }

    def describe(self) -> str:
        return (
            '{"differences": [TEXT], "suggestions": [TEXT], "reasoning": TEXT, '
            f'"dimensions": {self._sample_scores()}, "score": SCORE, "verdict": VERDICT}}\n'
            f"Each SCORE is a number from 0 to 1. The threshold is {self.threshold}: VERDICT is "
            f'"pass" for a score from there up, "revise" from {self.retry_from}, and "fail" under that. '
            "Each difference has its own suggestion, in the same order. "
            "`reasoning` sums up the evidence in a few sentences."
        )

    def validate(self, verdict: dict[str, Any]) -> Judgement:
        score, scores = self._number(verdict["score"], "score"), self._scores(verdict["dimensions"])
        differences, suggestions = texts_at(verdict, "differences"), texts_at(verdict, "suggestions")
        if len(suggestions) < len(differences):
            raise InvalidReply("each difference needs its own suggestion")
        reasoning = text_at(verdict, "reasoning")
        issues = differences + [""] * (len(suggestions) - len(differences))
        return Judgement(
            reply={"score": score, **stated_verdict(verdict), "dimensions": scores}
            | {"differences": differences, "suggestions": suggestions, "reasoning": reasoning},
            score=self.percent(score),
            dimensions=(
                self._against(OVERALL, score, self.threshold),
                *(self._against(name, scores[name], floor) for name, floor in self.floors.items()),
            ),
            findings=tuple(
                Finding(dimension=OVERALL, issue=issue, fix=fix)
                for issue, fix in zip(issues, suggestions, strict=True)
            ),
            summary=reasoning,
        )


class Governance(Format):
    """One score from 0 to 100."""

    scale, worst, defaults = (0, 100), "block", {"threshold": 70, "retry_from": 50}
    words = {"pass": "pass", "retry": "retry", "block": "blocked"}

    def properties(self) -> dict[str, Any]:
        return {"missing_items": _TEXTS, "rationale": _TEXT, "score": integer_schema(self.scale)}

    def describe(self) -> str:
        return (
            '{"missing_items": [TEXT], "rationale": TEXT, "score": SCORE}\n'
            f"SCORE is a whole number from 0 to 100. From {self.threshold} the work passes, from "
            f"{self.retry_from} it is tried again, and under that it goes to a person. `missing_items` names "
            "what is missing or wrong, and `rationale` sums up the evidence in a few sentences."
        )

    def validate(self, verdict: dict[str, Any]) -> Judgement:
        score, rationale = self._number(verdict["score"], "score"), text_at(verdict, "rationale")
        missing = texts_at(verdict, "missing_items")
        return Judgement(
            reply={
                "score": score,
                "rationale": rationale,
                "missing_items": missing,
                **stated_verdict(verdict),
            },
            score=self.percent(score),
            dimensions=(self._against(OVERALL, score, self.threshold),),
            findings=tuple(Finding(dimension=OVERALL, issue=item) for item in missing),
            summary=rationale,
        )


FORMATS: dict[str, type[Format]] = {"evaluator": Evaluator, "qa": Qa, "governance": Governance}


def format_of(rubric: Rubric) -> Format:
    """The format that `rubric` names, with its numbers."""
    return FORMATS[rubric.format](rubric)
