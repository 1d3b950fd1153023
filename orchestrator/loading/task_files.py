"""Finds the tasks in a file, each with the file's `defaults` and `workflow` merged in."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from orchestrator.loading.documents import (
    JSON_LINES,
    MARKDOWN,
    read_documents,
    read_json_lines,
    read_markdown,
)
from orchestrator.loading.faults import Faults, LinedDict, Place, fold
from orchestrator.loading.forms import TaskFile
from orchestrator.loading.rows import SPREADSHEETS
from orchestrator.loading.text import shown
from orchestrator.loading.validation import fill
from orchestrator.model.errors import OrchestratorError

_FILES = ("files", "context")
_MERGED = (*_FILES, "rules", "tools", "blast_radius")
"""The keys whose mappings merge with the defaults'. Any other key of a task replaces its default."""
_SECTIONS = ("workflow", "tools", "blast_radius", "deductions")
"""Mappings that say nothing when each of their keys is blank."""


def read_tasks(path: Path, faults: Faults) -> Iterator[Place]:
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv", *SPREADSHEETS):
        raise OrchestratorError(f"{shown(path)} is a table. Write a task that names it under `each`")
    if suffix in JSON_LINES:
        yield from read_json_lines(path, faults)
    elif suffix in MARKDOWN:
        yield read_markdown(path, faults)
    else:
        for document in read_documents(path, faults):
            yield from _tasks_in(document, faults)


def _tasks_in(document: Place, faults: Faults) -> Iterator[Place]:
    """A document is one task, a list of tasks, or a mapping with `tasks`."""
    value = document.value
    if isinstance(value, list):
        yield from _items(document)
    elif (
        not isinstance(value, Mapping)
        or "prompt" in value
        or not {"tasks", "defaults"} & set(map(fold, value))
    ):
        yield document
    elif file := fill(TaskFile, document, faults):
        shared = LinedDict()
        if file.workflow is not None:
            _put(shared, "workflow", document.at("workflow"))
        if file.defaults:
            shared = _merged(shared, document.at("defaults"))
        for task in _items(document.at("tasks")):
            yield task.holding(_merged(shared, task)) if shared and isinstance(task.value, Mapping) else task


def _items(place: Place) -> Iterator[Place]:
    for index in range(len(place.value) if isinstance(place.value, list | tuple) else 1):
        item = place.at(index)
        yield item.holding(item.value)


def _put(mapping: LinedDict, key: str, place: Place) -> None:
    mapping[key], mapping.lines[key] = place.value, place.line or 0


def _is_blank(key: str, value: object) -> bool:
    if key in _SECTIONS and isinstance(value, Mapping) and value:
        return all(each is None for each in value.values())
    return value is None


def _merged(defaults: LinedDict, own: Place, of_files: bool = False) -> LinedDict:
    """Each key keeps its line, so a fault in a default is reported there, and once.

    A blank key keeps its default. Among files, names are exact and a blank is an empty file.
    """
    spell = str if of_files else fold
    merged, left = LinedDict(), {spell(key): key for key in defaults}
    for key in own.value:
        name, place = spell(key), own.at(key)
        if name in left and not of_files:
            if _is_blank(name, place.value):
                continue
            default = defaults[left[name]]
            if name in _MERGED and isinstance(default, LinedDict) and isinstance(place.value, Mapping):
                place.value = _merged(default, place, name in _FILES)
        left.pop(name, None)
        _put(merged, key, place)
    for key in left.values():
        merged[key], merged.lines[key] = defaults[key], defaults.lines[key]
    return merged
