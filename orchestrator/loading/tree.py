"""Parser events to values that know their lines. It never recurses, and never copies an alias."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from orchestrator.loading.faults import Faults, LinedDict, LinedList, Place, quote
from orchestrator.loading.limits import CHARACTERS_PER_VALUE, MAX_ALIASED, MAX_DEPTH, TOO_DEEP
from orchestrator.model.errors import InputError

MERGE_KEY = "<<"
_BOOLEANS = {"true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,300})")
_DECIMAL = re.compile(r"[-+]?((0|[1-9][0-9]{0,300})(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


class Bare(str):
    """A scalar without quotes. It stays as typed until a key says that it is a number or a switch."""

    __slots__ = ()


def typed(value: Any, depth: int = 0) -> Any:
    """Free-form data as JSON would read it: `3` and `true` get their types, `no` and `010` stay text."""
    if depth > MAX_DEPTH:
        raise ValueError(TOO_DEEP)
    if isinstance(value, Mapping):
        return {str(key): typed(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [typed(item, depth + 1) for item in value]
    if not isinstance(value, Bare):
        return value
    if _INTEGER.fullmatch(value):
        return int(value)
    return float(value) if _DECIMAL.fullmatch(value) else _BOOLEANS.get(value.lower(), str(value))


@dataclass(slots=True)
class _Node:
    value: Any
    line: int
    anchor: str | None = None
    size: int = 1
    height: int = 0
    key: "_Node | None" = None
    """In an open mapping, the key that waits for its value."""


class Tree:
    """Builds the documents of one file."""

    def __init__(self, file: Place, faults: Faults) -> None:
        self.documents: list[Place] = []
        self._file, self._faults = file, faults
        self._open: list[_Node] = []
        self._anchors: dict[str, _Node] = {}
        self._aliased = 0

    def refusal(self, line: int, message: str) -> InputError:
        return InputError([self._place(line).say(message)])

    def scalar(self, value: str | None, line: int, anchor: str | None = None) -> None:
        self._attach(_Node(value, line, anchor, 1 + len(value or "") // CHARACTERS_PER_VALUE))

    def begin(self, value: LinedDict | LinedList, line: int, anchor: str | None = None) -> None:
        if len(self._open) >= MAX_DEPTH:
            raise self.refusal(line, TOO_DEEP)
        self._open.append(_Node(value, line, anchor, height=1))

    def end(self) -> None:
        node = self._open.pop()
        if isinstance(node.value, LinedDict) and MERGE_KEY in node.value:
            self._merge(node.value)
        self._attach(node)

    def alias(self, anchor: str, line: int) -> None:
        node = self._anchors.get(anchor)
        if node is None:
            raise self.refusal(line, f"no finished value has the anchor &{anchor}. If this is text, quote it")
        self._aliased += node.size
        if self._aliased > MAX_ALIASED:
            raise self.refusal(
                line, f"aliases expand past the limit of {MAX_ALIASED:,} values. Use `defaults`"
            )
        if len(self._open) + node.height > MAX_DEPTH:
            raise self.refusal(line, TOO_DEEP)
        self._attach(_Node(node.value, line, None, node.size, node.height))

    def _place(self, line: int, value: Any = None) -> Place:
        return Place(self._file.source, self._file.folder, value, line)

    def _attach(self, node: _Node) -> None:
        if node.anchor:
            self._anchors[node.anchor] = node
        if not self._open:
            if node.value is not None:
                self.documents.append(self._place(node.line, node.value))
            return
        parent = self._open[-1]
        parent.size += node.size
        parent.height = max(parent.height, node.height + 1)
        if isinstance(parent.value, LinedList):
            parent.value.append(node.value)
            parent.value.lines.append(node.line)
        elif parent.key is None:
            parent.key = node
        else:
            self._set(parent.value, parent.key, node.value)
            parent.key = None

    def _set(self, mapping: LinedDict, key: _Node, value: Any) -> None:
        if not isinstance(key.value, str | None):
            raise self.refusal(key.line, "a key must be text. If this is a text in braces, quote it")
        name = "null" if key.value is None else str(key.value)
        if name in mapping:
            message = f"the key {quote(name)} is given twice (first on line {mapping.lines[name]}). Keep one"
            self._faults.add(self._place(key.line), message)
        else:
            mapping[name], mapping.lines[name] = value, key.line

    def _merge(self, mapping: LinedDict) -> None:
        merged = mapping.pop(MERGE_KEY)
        for source in merged if isinstance(merged, list) else [merged]:
            if not isinstance(source, LinedDict):
                raise self.refusal(mapping.lines[MERGE_KEY], "`<<` takes a mapping, such as `<<: *name`")
            for key, value in source.items():
                if key not in mapping:
                    mapping[key], mapping.lines[key] = value, source.lines[key]
