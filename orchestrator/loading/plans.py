"""Reads the rows of what planners write: a list that lies under a key, and a Markdown checklist."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from orchestrator.loading.problems import Place, Problems, quote, suggest
from orchestrator.loading.sources import read_text, shown
from orchestrator.model.errors import InputError, OrchestratorError
from orchestrator.model.text import fold

_BOX = re.compile(r"\[(?P<mark>[^\]]?)\]\*?\s+")
_OPEN_BOX = re.compile(r"[\W\d]*\[ ?\]\s*\S")
_CODE = re.compile(r"\W*([A-Z]+-?\d+(?:\.\d+)*[A-Za-z]?)\b")
"""Such as the `T001` with which spec-kit starts an item."""


def rows_under(document: Place, under: str | None, problems: Problems) -> Place:
    """The list of rows in a mapping: the one `under` those keys, or its only one. Else it is itself a row."""
    lists = dict(_lists(document, ()))
    filled = [keys for keys, found in lists.items() if any(isinstance(each, Mapping) for each in found.value)]
    if under is not None:
        if found := next((lists[keys] for keys in lists if fold(keys) == fold(under)), None):
            return found
        fix = suggest(under, lists) if lists else "Remove `under`"
        raise InputError([document.say(f"there is no list under {quote(under)}. {fix}")])
    if not filled:
        if all(isinstance(each, Mapping | list) for each in document.value.values()):
            raise InputError([document.say("this holds no list of rows. Write one, with a mapping for each")])
        return document
    found = lists[filled[0]]
    # A row that has a list, such as an issue with its comments, has keys in common with the items.
    if len(filled) > 1 or any(
        document.value.keys() & each for each in found.value if isinstance(each, Mapping)
    ):
        fix = f"Name one with `under`: {', '.join(filled)}. If the whole is one row, put it in a list"
        raise InputError([document.say(f"it is not clear which list holds the rows. {fix}")])
    problems.warn(f"{found}: the rows are read from the list under {quote(filled[0])}.")
    return found


def _lists(place: Place, path: tuple[str, ...]) -> Iterator[tuple[str, Place]]:
    """Each list that only mappings lead to, with its keys joined by dots."""
    if isinstance(place.value, list):
        yield ".".join(path), place
    elif isinstance(place.value, Mapping):
        for key in place.value:
            yield from _lists(place.at(key), (*path, key))


@dataclass(slots=True)
class _Item:
    """An item of a checklist. `text` is all that it holds, and `title` its first paragraph."""

    line: int
    mark: str
    title: str
    text: str
    section: str
    parent: "_Item | None"

    @property
    def is_open(self) -> bool:
        return not self.mark.strip()

    @property
    def code(self) -> str | None:
        found = _CODE.match(self.title)
        return found[1] if found else None


def checklist_rows(path: Path, problems: Problems) -> Iterator[Place]:
    """A row for each open item. One that has open items below it is done by doing those."""
    file = Place(shown(path), path.parent)
    items = _items(read_text(path).replace("\N{NO-BREAK SPACE}", " "), file, problems)
    if not any(item.is_open for item in items):
        why = "every item is ticked" if items else "no line starts with `- [ ]`"
        raise OrchestratorError(f"{file} has no open item: {why}. Add one for each task")
    codes = Counter(item.code for item in items)
    split = {item.parent.line for item in items if item.parent and item.is_open}
    for item in items:
        place = Place(file.source, file.folder, None, item.line)
        if item.is_open and item.line in split:
            problems.warn(f"{place}: this item gives no task of its own, and those below it do.")
        elif item.is_open:
            row = {"id": item.code} if item.code and codes[item.code] == 1 else {}
            row |= {"task": item.text, "section": item.section}
            yield place.holding(row | {"part_of": item.parent.title} if item.parent else row)
        elif item.mark not in "xX✓✔":
            problems.warn(f"{place}: {quote(f'[{item.mark}]')} is not an empty box, so this gives no task.")


def _items(text: str, file: Place, problems: Problems) -> list[_Item]:
    from markdown_it import MarkdownIt

    lines, tokens = text.split("\n"), MarkdownIt().parse(text)
    section, above = "", list[_Item | None]([None])
    items, boxes = [], {number for number, line in enumerate(lines) if _OPEN_BOX.match(line)}
    for at, token in enumerate(tokens):
        if token.type in ("fence", "html_block") and token.map:
            boxes.difference_update(range(*token.map))
        elif token.type == "heading_open":
            section = tokens[at + 1].content
        elif token.type == "list_item_close":
            above.pop()
        elif token.type == "list_item_open":
            above.append(above[-1])
            first = tokens[at + 2] if tokens[at + 1].type == "paragraph_open" else None
            if first and first.map and token.map and (box := _BOX.match(first.content)):
                title = first.content[box.end() :]
                rest = textwrap.dedent("\n".join(lines[first.map[1] : token.map[1]]))
                whole = f"{title}\n{rest}".strip()
                above[-1] = item = _Item(token.map[0] + 1, box["mark"], title, whole, section, above[-1])
                items.append(item)
                boxes.discard(first.map[0])
    for number in sorted(boxes):
        problems.warn(
            f"{file}:{number + 1}: this is no item of a list, so it gives no task. Write `- [ ] TEXT`."
        )
    return items
