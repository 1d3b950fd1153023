"""The headings of a document: Markdown's two kinds, reStructuredText's, HTML's, and a line in bold."""

import re
from collections.abc import Iterator
from itertools import pairwise

_FENCE = re.compile(r" {0,3}(`{3,}|~{3,}(?=\s*\w))")
_MARKED = re.compile(r" {0,3}(#{1,6})\s(.*)")
_HTML = re.compile(r"<h([1-6])(?:\s[^<>]*)?>([^<]*)</h\1>", re.IGNORECASE)
_BOLD = re.compile(r"\*\*[^*]+\*\*:?")
_UNDERLINE = re.compile(r"={2,}|-{2,}")
_NUMBER = re.compile(r"^\d+(\.\d+)*[.)]?\s+")
_BOLD_LEVEL = 7


def title(text: str) -> str:
    """A heading without its case, number, emphasis or closing colon."""
    return _NUMBER.sub("", " ".join(text.strip("#*_`: \t").split())).casefold()


def sections(text: str) -> dict[str, bool]:
    """Each heading's title, and whether any text stands under it or under its subheadings."""
    filled: dict[str, bool] = {}
    above: dict[int, str] = {}
    for level, line in _lines(text):
        if level:
            above = {depth: name for depth, name in above.items() if depth < level} | {level: title(line)}
            filled.setdefault(above[level], False)
        if line.strip() and level in (0, _BOLD_LEVEL):
            filled.update({name: True for depth, name in above.items() if depth != level})
    return filled


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line with its level as a heading, or 0."""
    text = _HTML.sub(lambda found: f"\n{'#' * int(found[1])} {found[2]}\n", text)
    fence = ""
    for line, following in pairwise([*text.splitlines(), ""]):
        if fence:
            fence = "" if line.strip().startswith(fence) else fence
            yield 0, line
        elif opening := _FENCE.match(line):
            fence = opening[1]
        elif marked := _MARKED.match(line):
            yield len(marked[1]), marked[2]
        elif line.strip() and _UNDERLINE.fullmatch(following.strip()):
            yield (1 if "=" in following else 2), line
        elif not _UNDERLINE.fullmatch(line.strip()):
            yield (_BOLD_LEVEL if _BOLD.fullmatch(line.strip()) else 0), line
