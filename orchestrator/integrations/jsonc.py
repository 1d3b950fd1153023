"""Editing one value of a JSON document, which may have comments, and leaving the rest as it was typed."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

_STRING = r'("(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\r\n]*|/\*[\s\S]*?\*/|\A\ufeff")
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])")
_BETWEEN = re.compile(r"[\s,:]*")
_decode = json.JSONDecoder().raw_decode


class Offsets(NamedTuple):
    """The offsets of an entry in a JSON object or list: of its start, its value and its end."""

    start: int
    value: int
    end: int


def parse(text: str) -> Any:
    return json.loads(_strict(text))


def put(text: str, path: Sequence[str | int], value: Any) -> str:
    """Set the value at `path`, making what is missing on the way. A new key or index goes first."""
    strict, indented = _strict(text), re.search(r'^([ \t]+)"', text, re.MULTILINE)
    step, line_end = indented[1] if indented else "  ", "\r\n" if "\r\n" in text else "\n"
    opening = strict.index("{")
    for depth, key in enumerate(path, 1):
        members, margin = _members(strict, opening), line_end + step * depth
        if not (member := members.get(key)):
            for inner in reversed(path[depth:]):
                value = {inner: value} if isinstance(inner, str) else [value]
            before_closing = margin.removesuffix(step) if text[opening + 1] in "}]" else ""
            ending = "," if members else before_closing
            name = f"{json.dumps(key)}: " if isinstance(key, str) else ""
            added = f"{margin}{name}{_written(value, step, margin)}{ending}"
            return text[: opening + 1] + added + text[opening + 1 :]
        opening = member.value
    assert member
    return text[: member.value] + _written(value, step, margin) + text[member.end :]


def drop(text: str, path: Sequence[str | int]) -> str:
    """Remove the value at `path`, and the objects and lists that held nothing else."""
    strict, bare = _strict(text), _blank(_COMMENT, text)
    inner = strict.index("{")
    for key in path:
        if not (member := _members(strict, inner).get(key)):
            return text
        opening, inner = inner, member.value
    assert member
    before, after = len(bare[: member.start].rstrip()) - 1, len(bare) - len(bare[member.end :].lstrip())
    head, tail = text[: member.start], text[member.end :]
    # The line end after a comment must stay, or the comment would swallow what follows.
    head = head if text[before + 1 : member.start].strip() else head.rstrip()
    if bare[after] == ",":
        tail = text[member.end : after] + text[after + 1 :]
    elif bare[before] == ",":
        head = head[:before] + head[before + 1 :]
    empty = not head[opening + 1 :].strip() and tail.lstrip().startswith(("}", "]"))
    return drop(text, path[:-1]) if empty and path[1:] else head + (tail.lstrip() if empty else tail)


def _members(strict: str, opening: int) -> dict[str | int, Offsets]:
    """The members of the object or list that begins at `opening`, by key or index."""
    members: dict[str | int, Offsets] = {}
    at = _skip(strict, opening + 1)
    while strict[at] not in "}]":
        key, key_end = _decode(strict, at) if strict[opening] == "{" else (len(members), at)
        value = _skip(strict, key_end)
        members[key] = Offsets(at, value, _decode(strict, value)[1])
        at = _skip(strict, members[key].end)
    return members


def _skip(strict: str, at: int) -> int:
    gap = _BETWEEN.match(strict, at)
    return gap.end() if gap else at


def _strict(text: str) -> str:
    """Replace comments and trailing commas with spaces, which gives plain JSON with the same offsets."""
    return _blank(_LAST_COMMA, _blank(_COMMENT, text))


def _blank(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: found[1] or re.sub(r"[^\r\n]", " ", found[0]), text)


def _written(value: Any, step: str, margin: str) -> str:
    return json.dumps(value, indent=step, ensure_ascii=False).replace("\n", margin)
