"""The keys that every format of the judge's reply shares, and how the value of any key is read."""

import re
from dataclasses import dataclass
from typing import Any

from orchestrator.gate.judge.replies import MAX_BRACKETS, InvalidReply, quote
from orchestrator.model.base import scrub

TEXT: dict[str, Any] = {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}
PERCENT = (0, 100)
STATUSES = ("mended", "open", "withdrawn")
SUMMARY = "sums up the evidence in a sentence or two."
BRIEFLY = "sums up the evidence. For work that passes, keep it under 15 words and list only what matters."

_NUMBER = re.compile(r"-?(?:\d++(?:\.\d++)?|\.\d++)(?:[eE][+-]?\d++)?", re.ASCII)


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


@dataclass(frozen=True, slots=True)
class Key:
    """A key that the judge is asked for. A reply without it is valid all the same."""

    name: str
    schema: dict[str, Any]
    sample: str
    meaning: str


REQUIREMENTS = Key(
    "requirements",
    TEXTS,
    "[TEXT]",
    "`requirements` comes first, and from the task and not from the work: what a complete answer must do, "
    "and what it must leave as it was, in a short line each. A finding about behaviour names an input, what "
    "happens with it, and what should.",
)
EARLIER = Key(
    "earlier",
    {
        "type": "array",
        "items": object_schema(
            {
                "number": {"type": "integer"},
                "note": TEXT,
                "status": {"type": "string", "enum": list(STATUSES)},
            }
        ),
    },
    '[{"number": NUMBER, "note": TEXT, "status": STATUS}]',
    '`earlier` has an item for each of your earlier findings. STATUS is "mended", "open", or "withdrawn" if '
    "the finding was mistaken. `note` says what its input gives now. An open finding stands as it was, with "
    "your note, so do not report it again.",
)
OPEN_CHOICE = Key(
    "open_choice",
    TEXT,
    "TEXT",
    "`open_choice` is empty unless the task can fairly be read in two ways that give different results, and "
    "nothing in it or its context decides. Then it is one question for the task's author, which says what "
    "the work chose. Such a choice is no fault.",
)
CONFIDENCE = Key(
    "confidence",
    {"type": "integer"},
    "PERCENT",
    "`confidence` is a forecast, apart from your scores. Suppose that the task's author has a right answer "
    "of their own, and thorough tests written for it, which the worker never saw. They try each statement "
    "of the task, the cases like those that it names, the exact names and output, and what worked before. "
    "PERCENT is the chance, as a whole number from 0 to 100, that this work passes every one. Where nothing "
    "can be run, it is the chance that the author, checking closely, finds it right. Weigh each fault, each "
    "guess that the work had to make and each path that you could not follow, by how likely such a test is "
    "to meet it. Style does not count. Of all the work to which you give 80, four in five should pass. If "
    "the chance is low, a finding or `open_choice` must say why.",
)
BRIEF_CONFIDENCE = Key(
    "confidence",
    CONFIDENCE.schema,
    "PERCENT",
    "PERCENT is the chance, from 0 to 100, that the task's author, checking closely, would find the work "
    "right.",
)


def shared(is_brief: bool, follows_up: bool) -> tuple[list[Key], list[Key]]:
    """The keys to ask for before a format's own, and after them.

    A reply `is_brief` for a row of a table, where every token is paid for thousands of times.
    """
    before, after = ([], [BRIEF_CONFIDENCE]) if is_brief else ([REQUIREMENTS], [OPEN_CHOICE, CONFIDENCE])
    return [*before, EARLIER] if follows_up else before, after


def read_shared(verdict: dict[str, Any]) -> dict[str, Any]:
    """The values of the shared keys that a reply gives. Raises InvalidReply."""
    given = {key: value for key, value in verdict.items() if value not in (None, "", [])}
    found: dict[str, Any] = {}
    if isinstance(required := given.get("requirements"), list):  # No verdict rests on them.
        found["requirements"] = [each for each in required if isinstance(each, str)]
    if "earlier" in given:
        found["earlier"] = [_follow_up(each) for each in list_at(given, "earlier")]
    if "open_choice" in given and (choice := text_at(given, "open_choice")):
        found["open_choice"] = choice
    if "confidence" in given:
        found["confidence"] = number_at(given, "confidence", PERCENT)
        if 0 < found["confidence"] < 1:
            raise InvalidReply("confidence must be a whole number from 0 to 100, not a share of 1")
    return found


def _follow_up(given: Any) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise InvalidReply(f"each item of earlier must be an object, not {quote(given)}")
    if (status := text_at(given, "status").lower()) not in STATUSES:
        raise InvalidReply(f"status must be one of {', '.join(STATUSES)}, not {quote(status)}")
    note = text_at(given, "note") if given.get("note") else ""
    return {"number": number_at(given, "number", (1, MAX_BRACKETS)), "note": note, "status": status}


def tidy(number: float) -> int | float:
    return int(number) if number == int(number) else number


def number_at(holder: dict[str, Any], key: str, scale: tuple[int, int]) -> int | float:
    value, (low, high) = holder.get(key), scale
    if isinstance(value, str) and _NUMBER.fullmatch(value.strip()) and low <= float(value) <= high:
        return tidy(float(value))
    raise InvalidReply(f"{key} must be a number from {low} to {high}, not {quote(value)}")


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
