"""Text from users, models and programs: decoding it, shortening it, and fencing it off in a prompt."""

import json
import re
from collections.abc import Sequence

from orchestrator.model.base import digest, scrub

CUT = "\n[... {:,} characters cut ...]\n"
SHORT_CUT = "[...]"
HEAD_SHARE = 0.2
FAILING_SHARE = 0.45
FAILING_SPAN = 400
"""How much is kept from a failing line on, since the explanation follows it."""
TAG_LENGTH = 16
NAMES_SHOWN = 20

_FAILING = re.compile(r"FAIL|ERROR|Error\b|Exception\b|Traceback|\berror\b|panic|\nE  |not ok|[✕✗●]")
BINARY_SHARE = 0.02
"""Binary takes a NUL and this share of control bytes: neither alone, in a comment, hides a source file."""
_NOT_TEXT = re.compile(r"[\x00-\x06\x0e-\x1a\x1c-\x1f\ufffd]")
_REASONING = re.compile(r"(\s*(<(think|thinking)>.*?(</\3>|\Z)|\[THINK\].*?\[/THINK\])\s*)+", re.DOTALL)
_END_OF_REASONING = re.compile(r"(^|(?<=\w[.!?。\uff01\uff1f])|(?<=\S)(?=</\w+>$))</think(ing)?>\s*", re.M)
_IMAGES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a.{0,1024}?\x00", re.DOTALL),
    "image/webp": re.compile(rb"RIFF....WEBPVP8", re.DOTALL),
}


def encoding(start: bytes) -> str:
    """The codec for data that begins with these bytes: UTF-8, UTF-16 or UTF-32, with or without a BOM."""
    return json.detect_encoding(start)


def decode(data: bytes, errors: str = "strict") -> str:
    """`data` as text. Input is decoded strictly; text that is only shown or searched takes "replace"."""
    return data.decode(encoding(data), errors)


def image_type(data: bytes) -> str | None:
    """The media type of an image, by its content and not its name."""
    return next((name for name, magic in _IMAGES.items() if magic.match(data)), None)


def readable(data: bytes) -> str | None:
    """`data` as text, or None if it is binary."""
    text = decode(data, "replace")
    if image_type(data) or (b"\0" in data and len(_NOT_TEXT.findall(text)) > len(text) * BINARY_SHARE):
        return None
    return text.replace("\0", "␀")


def binary_note(data: bytes) -> str:
    """Describe a binary file by its type and size."""
    return f"{image_type(data) or 'binary'}, {len(data):,} bytes"


def without_reasoning(reply: str) -> str:
    """A reply without the reasoning before it, whose opening tag a chat template may have written."""
    if reasoning := _REASONING.match(reply):
        return reply[reasoning.end() :]
    end = _END_OF_REASONING.search(reply) if "</think" in reply else None  # The search is slow.
    before = reply[: end.start()] if end else ""
    is_quoted = "<think" in before or before.count("```") % 2
    return reply[end.end() :] if end and not is_quoted else reply


def lines_of(text: str) -> list[str]:
    """Split at the line ends that the judge counts, so that its findings name the same lines everywhere."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return lines if lines[-1] else lines[:-1]


def excerpt(text: str, limit: int) -> str:
    """At most `limit` characters of `text`: its head, failing parts and tail, with each cut marked."""
    if len(text) <= limit:
        return text
    mark = len(CUT.format(len(text)))
    if limit < 2 * mark:
        return (text[: max(limit - len(SHORT_CUT), 0)] + SHORT_CUT)[:limit]
    room = limit - mark
    head, for_failures = int(room * HEAD_SHARE), int(room * FAILING_SHARE)
    failing = _failing_spans(text, head, len(text) - (room - head - for_failures), for_failures, mark)
    tail = room - head - sum(end - start + mark for start, end in failing)
    pieces, shown = [text[:head]], head
    for start, end in [*failing, (len(text) - tail, len(text))]:
        if start > shown:
            pieces.append(CUT.format(start - shown))
        pieces.append(text[max(start, shown) : end])
        shown = max(shown, end)
    return "".join(pieces)


def _failing_spans(text: str, start: int, stop: int, room: int, mark: int) -> list[tuple[int, int]]:
    """The first failing passages between `start` and `stop` that fit in `room`, each with its mark."""
    spans = []
    while room > 2 * mark and (found := _FAILING.search(text, start, stop)):
        length = min(FAILING_SPAN, room - mark)
        earliest = max(start, found.start() - length // 2)
        begin = text.rfind("\n", earliest, found.start() + 1) + 1 or earliest
        start = min(begin + length, stop)
        spans.append((begin, start))
        room -= start - begin + mark
    return spans


def shares(texts: Sequence[str], limit: int) -> list[str]:
    """Shorten `texts` to `limit` characters in all. Short ones stay whole; long ones share the rest."""
    kept = list(texts)
    for done, index in enumerate(sorted(range(len(kept)), key=lambda each: len(kept[each]))):
        kept[index] = excerpt(kept[index], limit // (len(kept) - done))
        limit -= len(kept[index])
    return kept


def listed(names: Sequence[str], most: int = NAMES_SHOWN) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def fold(key: object) -> str:
    """One spelling for `Code Quality`, `code-quality` and `code_quality`."""
    return str(key).strip().lower().replace("-", "_").replace(" ", "_")


def one_line(name: str) -> str:
    """`name`, escaped if it holds a line break or another character that does not print."""
    return name if name.isprintable() else repr(name)


def fenced(label: str, text: str) -> tuple[str, str, str]:
    """Put `text` between two marker lines. They carry its hash, so the text cannot forge them."""
    tag = digest(scrub(text))[:TAG_LENGTH]
    return f"<<<BEGIN {tag}: {one_line(label)}>>>", text, f"<<<END {tag}>>>"
