"""The rule `new_secrets`: the work adds no known secret, private key or provider's token."""

import io
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from string import ascii_letters, digits
from typing import TYPE_CHECKING, NamedTuple

from orchestrator.bundled import CONFIGS
from orchestrator.gate.checks.protection import matches
from orchestrator.model.artifact import FileChange
from orchestrator.model.text import decode, encoding
from orchestrator.system.secrets import secrets_in

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

TOKEN_LENGTH = 20
LABEL_REACH = 200
_TOKEN = re.compile(b"\1" * TOKEN_LENGTH + b"\1*")
_IN_TOKEN = bytes(chr(byte) in f"{ascii_letters}{digits}+/=_-" for byte in range(256))
PART = re.compile(r"\S{12,}")
"""A word that is long enough to be a secret, or a line of one."""
PIECE, OVERLAP = 1_000_000, 50_000
"""The characters that are searched at a time, and how many of them again: more than any key has."""
UNSURE = re.compile(r"generic|\bjwt")
"""The scanner's rules that name no provider. What they find is often an example."""
ADVICE = (
    "Read it from the environment, or have a test build a made-up one as it runs. "
    "A person can allow a fixture with `rules.allow_secrets`."
)

_LOADING = threading.Lock()


class Secret(NamedTuple):
    """A secret in a text. `identity` tells it from the others, and is never shown."""

    identity: str
    kind: str
    line: int | None = None
    parts: tuple[str, ...] = ()
    """What to hide of one that `mask` does not know. A key of several lines may be printed in any layout."""


def new_secrets(
    changes: Sequence[FileChange], allowed: tuple[str, ...], others: Iterable[bytes | None] = ()
) -> list[str]:
    """Where the work adds a secret, outside the `allowed` paths.

    One that it keeps or moves is not new, nor is one in the `others` of the files that it started with.
    """
    found = [
        (change.path, secret)
        for change in changes
        if change.after and not matches(change.path, allowed)
        for secret in _secrets(change.after, change.before)
    ]
    if not found:
        return []
    start = chain((change.before for change in changes), others)
    old = {secret.identity for content in start if content for secret in _secrets(content)}
    places = {
        f"{path}:{secret.line}" if secret.line else path: secret.kind
        for path, secret in found
        if secret.identity not in old
    }
    return [f"{place}: adds {kind}. {ADVICE}" for place, kind in places.items()]


def redacted(text: str, sources: Iterable[bytes | None]) -> str:
    """`text` without the private keys and providers' tokens that `sources` hold."""
    parts = {part for content in sources if content for secret in _secrets(content) for part in secret.parts}
    for part in sorted(parts, key=len, reverse=True):
        text = text.replace(part, "[secret]")
    return text


def _secrets(content: bytes, before: bytes | None = None) -> Iterator[Secret]:
    """The secrets in `content`, though perhaps not those that it had `before`."""
    old = set(_near_tokens(decode(before, "replace"))) if before and len(before) <= PIECE else set()
    for codec in {encoding(content), "utf-8"}:  # A mark may be false.
        for lines_before, text in _pieces(content, codec):
            yield from (Secret(name, f"the value of the variable {name}") for name in secrets_in(text))
            if any(place not in old for place in _near_tokens(text)):
                yield from _scan(text, lines_before)


def _near_tokens(text: str) -> Iterator[bytes]:
    """Each run of a token's letters, with the text around it that may label it as a secret.

    The scanner is slow to load, so it is only for a text in which one of these is new.
    """
    data = text.encode(errors="replace")
    for run in _TOKEN.finditer(data.translate(_IN_TOKEN)):
        yield data[max(0, run.start() - LABEL_REACH) : run.end() + LABEL_REACH]


def _pieces(content: bytes, codec: str) -> Iterator[tuple[int, str]]:
    """The text in overlapping runs of whole lines, each with the number of lines before it."""
    reader = io.TextIOWrapper(io.BytesIO(content), codec, "replace", newline="\n")
    lines_read, overlap = 0, ""
    while new := reader.read(PIECE) + reader.readline():
        yield lines_read - overlap.count("\n"), overlap + new
        lines_read += new.count("\n")
        overlap = new[-OVERLAP:].partition("\n")[2]


def _scan(text: str, lines_before: int) -> Iterable[Secret]:
    with _LOADING:  # Tasks that end together would each compile the rules.
        scanner = _scanner()
    for each in scanner.scan(text):
        if each.visible and each.confidence != "low" and not UNSURE.search(each.rule_id):
            kind = f"a secret of the kind {each.rule_id.rpartition('.')[2]}"
            parts = tuple(PART.findall(each.secret.replace("\\n", "\n")))
            yield Secret("".join(each.secret.split()), kind, lines_before + each.location["line"], parts)


@cache
def _scanner() -> "Scanner":
    from kingfisher_sdk import Rules, Scanner

    return Scanner(Rules([CONFIGS / "secrets.yaml"]))
