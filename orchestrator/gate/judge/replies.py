"""Finds the verdict objects in a judge's reply, among prose and comments, and never guesses a value.

Numbers come back as the text that spelt them, and keys come back folded by `fold`.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

from orchestrator.model.text import fold

MAX_BRACKETS = 20_000
"""No verdict comes near this many. The limit keeps the time that a hostile reply can take short."""
QUOTE_LIMIT = 40

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_COMMENT = r"//[^\n]*+|/\*.*?(?:\*/|\Z)"
_START = re.compile(
    r"<(?P<closing>/?)(?P<tag>think|thinking|thought)>"
    r'|\{\s*+(?:"[^"\n]{0,100}+(?:"\s*+(?:[:/]|\Z)|\Z)|/[/*]|\Z)',
    re.IGNORECASE,
)
_TO_BRACKET = re.compile(
    rf"(?:{_STRING}|{_COMMENT}|[\s\d:,.+eE-]++|true|false|null|NaN|Infinity)*+(?P<bracket>[][{{}}]?)",
    re.DOTALL,
)
_PACKAGING = re.compile(rf"({_STRING})|{_COMMENT}|,(?=(?:\s++|{_COMMENT})*+[]}}])", re.DOTALL)
_VERDICT_KEY = re.compile(
    r"""["'](?:score|dimensions|verdict|findings|differences|missing_items|explanation|reasoning|rationale)"""
    r"""\\?["']\s*+:"""
    r"|\{\s*+(?:score|dimensions|verdict)\s*+:\s*+[\d{\"']",
    re.IGNORECASE,
)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[bfnrt])")
_PUNCTUATION = bytes(byte for byte in range(128) if not chr(byte).isalnum())


class InvalidReply(Exception):
    """The reply holds no verdict that can be trusted. The message tells the judge why."""


class CutOff(InvalidReply):
    """The reply was cut off, so a higher token limit may help."""


def quote(value: Any) -> str:
    """A short form of a value from the judge's reply, for an error message."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return json.dumps(value[:QUOTE_LIMIT] if isinstance(value, str) else value)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if (folded := fold(key)) in found:
            raise InvalidReply(f"it gives the key {quote(key)} twice")
        found[folded] = value
    return found


_decode = json.JSONDecoder(
    object_pairs_hook=_object, parse_int=str, parse_float=str, parse_constant=str, strict=False
).decode


def verdict_objects(reply: str, keys: Collection[str]) -> list[dict[str, Any]]:
    """Every object in `reply` that looks like a verdict, at any depth. `keys` are those a verdict has."""
    try:
        pending = _values(reply)
    except RecursionError:
        raise InvalidReply("it is nested too deeply") from None
    found = []
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending.extend(value)
        elif isinstance(value, dict) and _is_verdict(value):
            found.append(value)
            pending.extend(item for key, item in value.items() if key not in keys)
        elif isinstance(value, dict):
            pending.extend(value.values())
    return found


def _is_verdict(value: dict[str, Any]) -> bool:
    return "score" in value or "dimensions" in value or isinstance(value.get("verdict"), str)


def _values(reply: str) -> list[Any]:
    if reply.startswith("{") and reply.count("{") <= MAX_BRACKETS:
        with suppress(ValueError):
            return [_decode(reply)]
    return _Scan(reply).values()


class _Scan:
    """Finds the JSON objects in a reply that also holds prose. It never steps back, so time is linear."""

    def __init__(self, reply: str) -> None:
        self.reply, self.position, self.brackets = reply, 0, 0

    def values(self) -> list[Any]:
        """The JSON objects outside thinking blocks."""
        values: list[Any] = []
        prose: list[str] = []
        read = 0
        while found := _START.search(self.reply, self.position):
            if found["closing"]:  # Some chat templates write the opening tag themselves.
                values, prose, self.position = [], [], found.end()
            elif found["tag"]:
                prose.append(self.reply[read : found.start()])
                self._skip_thinking(found["tag"], found.end())
            elif (value := self._read_object(found.start())) is not None:
                prose.append(self.reply[read : found.start()])
                values.append(value)
            else:
                continue
            read = self.position
        # What is left of the judge's own verdict must not be passed over for a whole one that it quoted.
        if any(map(_VERDICT_KEY.search, [*prose, self.reply[read:]])):
            raise InvalidReply("it holds a verdict, or part of one, that is not valid JSON")
        return values

    def _skip_thinking(self, tag: str, start: int) -> None:
        closing = re.compile(f"</{tag}>", re.IGNORECASE).search(self.reply, start)
        if closing is None:
            raise CutOff("it ends inside a thinking block")
        self.position = closing.end()

    def _read_object(self, start: int) -> Any:
        """The object at `start`, or None if that is not JSON. Moves on to where it ends or breaks."""
        depth = 0
        for step in _TO_BRACKET.finditer(self.reply, start):
            self.position, self.brackets = step.end(), self.brackets + 1
            if self.brackets > MAX_BRACKETS:
                raise InvalidReply(f"it holds more than {MAX_BRACKETS:,} brackets")
            if not step["bracket"]:
                break
            depth += 1 if step["bracket"] in "{[" else -1
            if depth == 0:
                with suppress(ValueError):
                    return _decode(_PACKAGING.sub(r"\1 ", self.reply[start : self.position]))
                return None
        if self.reply[self.position : self.position + 1] in ("", '"'):
            raise CutOff("it ends inside a JSON object")
        return None


def is_copied(verdict: dict[str, Any], sources: Iterable[str]) -> bool:
    """Whether one of `sources` holds all of `verdict`, in any order, layout, quoting or comment style."""
    leaves = sorted(_leaves(verdict), key=len, reverse=True)
    longest = _bare(leaves[0]).rstrip(b"0")
    bare = (_bare(source) for source in sources if len(source) >= len(longest))
    likely = (each for each in bare if longest in each and (b"score" in each or b"dimensions" in each))
    return any(all(_bare(leaf).rstrip(b"0") in source for leaf in leaves) for source in likely)


def _leaves(verdict: dict[str, Any]) -> Iterator[str]:
    pending = list(verdict.items())
    while pending:
        key, value = pending.pop()
        yield key + value if isinstance(value, str) else key
        if isinstance(value, dict):
            pending.extend(value.items())
        elif isinstance(value, list):
            pending.extend(("", item) for item in value)


def _bare(text: str) -> bytes:
    """The letters and digits of `text`, with escapes undone."""
    text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else "", text)
    return text.encode("ascii", "ignore").lower().translate(None, _PUNCTUATION)
