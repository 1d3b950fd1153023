"""The headings of a Markdown document, and whether anything stands under each."""

import re
from collections.abc import Iterator
from itertools import pairwise
from unicodedata import normalize

_TEXT = 0
_BOLD = 7
"""A line in bold heads what follows it, and is also text under the real heading above it."""

_HTML_HEADING = re.compile(r"<h([1-6])(?:\s[^<>]*)?>([^<]*)</h\1>", re.IGNORECASE)
_BOLD_LINE = re.compile(r"\*\*[^*]+\*\*:?")
_TILDE_UNDERLINE = re.compile(r"(?<=\S\n)~{4,}$", re.MULTILINE)
"""An underline of reStructuredText, which Markdown would take for a fence that hides the rest."""
_NUMBER = re.compile(r"^\d+(\.\d+)*([.)]?\s+|[.)、](?=[^\x00-\x7f]))")


def title(text: str) -> str:
    """A heading without its case, number, emphasis or closing colon."""
    return _NUMBER.sub("", " ".join(normalize("NFKC", text).strip("#*_`: \t").split())).casefold()


def sections(text: str) -> dict[str, bool]:
    """Each heading's title, and whether any text stands under it or under its subheadings."""
    filled: dict[str, bool] = {}
    above: dict[int, str] = {}
    for level, line in _parts(text):
        if level != _TEXT:
            above = {depth: name for depth, name in above.items() if depth < level} | {level: title(line)}
            filled.setdefault(above[level], False)
        if level in (_TEXT, _BOLD) and line.strip():
            filled.update({name: True for depth, name in above.items() if depth != level})
    return filled


def _parts(text: str) -> Iterator[tuple[int, str]]:
    """The headings with their levels, and the text between them."""
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

    text = _HTML_HEADING.sub(lambda found: f"\n{'#' * int(found[1])} {found[2]}\n", text)
    text = _TILDE_UNDERLINE.sub("---", text)
    blocks = MarkdownIt("commonmark", {"html": False}).disable("inline").parse(text)
    for before, token in pairwise([Token("start", "", 0), *blocks]):
        if before.type == "heading_open":
            earlier, _, heading = token.content.rpartition("\n")  # only its last line is underlined
            yield _TEXT, earlier
            yield int(before.tag[1]), heading
        elif token.type == "inline":
            for line in token.content.splitlines():
                yield (_BOLD if _BOLD_LINE.fullmatch(line.strip()) else _TEXT), line
        else:
            yield _TEXT, token.content
