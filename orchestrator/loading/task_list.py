"""Loads task files and Python values into a list of tasks, applying each file's `defaults`."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.loading.documents import (
    JSON_LINES,
    MARKDOWN,
    read_document,
    read_documents,
    read_json_lines,
    read_markdown,
)
from orchestrator.loading.fields import fill
from orchestrator.loading.foreign import is_opencode
from orchestrator.loading.forms import Task, TaskFile, Workflow, WorkflowChoice
from orchestrator.loading.ids import Ids
from orchestrator.loading.parts import Rubric
from orchestrator.loading.problems import LinedDict, Place, Problems
from orchestrator.loading.reader import Reader
from orchestrator.loading.rows import SPREADSHEETS
from orchestrator.loading.sources import MEGABYTE, shown
from orchestrator.loading.tasks import TaskLoader
from orchestrator.loading.workflows import WorkflowLoader
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.task import TaskSpec
from orchestrator.model.text import fold
from orchestrator.model.workflow import WorkflowSpec
from orchestrator.system.files import fewest
from orchestrator.workspace.privacy import hidden_sources

CHUNK = 500
"""Tasks go to a temporary file this many at a time, so that what they share is written once."""
SPOOL_MEMORY = 32 * MEGABYTE
MOST_HIDDEN = 30
"""Every task records them, so past this many files their folders are hidden whole."""

TaskInput = str | os.PathLike[str] | Task | Mapping[str, Any]
_FILES = ("files", "context")
_MERGED = (*_FILES, "rules", "tools", "blast_radius")
"""The keys whose mappings merge with the defaults'. Any other key of a task replaces its default."""
_SECTIONS = ("workflow", "tools", "blast_radius", "deductions")
"""Keys that count as left out when every key inside them is blank."""


@dataclass(frozen=True, slots=True)
class Loaded:
    """A task, its workflow, and where it was written. Equal workflows are the same object."""

    task: TaskSpec
    workflow: WorkflowSpec
    where: str


class TaskList:
    """The tasks of a load, in file order. It can be iterated many times, and holds few in memory."""

    def __init__(self, ids: Ids) -> None:
        self.warnings: list[str] = []
        self.hidden_sources: tuple[str, ...] = ()
        self._ids = ids
        self._workflows: dict[int, WorkflowSpec] = {}
        self._workflow_of: dict[str, int] = {}
        self._offsets: list[int] = []
        self._latest: list[tuple[TaskSpec, str]] = []
        self._spool = tempfile.SpooledTemporaryFile(SPOOL_MEMORY)  # noqa: SIM115 - it lives as long as we do
        weakref.finalize(self, self._spool.close)

    @property
    def workflows(self) -> list[WorkflowSpec]:
        """The distinct workflows that its tasks use."""
        return [self._workflows[key] for key in dict.fromkeys(self._workflow_of.values())]

    def __len__(self) -> int:
        return len(self._workflow_of)

    def __iter__(self) -> Iterator[Loaded]:
        for chunk in self._chunks():
            for task, where in chunk:
                if (key := self._workflow_of.get(task.id)) is None:
                    continue
                if task.needs and (needs := self._ids.expand(task.needs)) != task.needs:
                    task = task.model_copy(update={"needs": needs})
                if self.hidden_sources:
                    task = task.model_copy(update={"hidden_sources": self.hidden_sources})
                yield Loaded(task, self._workflows[key], where)

    def _chunks(self) -> Iterator[list[tuple[TaskSpec, str]]]:
        for offset in self._offsets:
            self._spool.seek(offset)
            yield pickle.load(self._spool)
        yield self._latest

    def add(self, task: TaskSpec, workflow: WorkflowSpec, where: str) -> None:
        key = id(workflow)
        self._workflows[key], self._workflow_of[task.id] = workflow, key
        self._latest.append((task, where))
        if len(self._latest) == CHUNK:
            try:
                self._offsets.append(self._spool.tell())
                pickle.dump(self._latest, self._spool, pickle.HIGHEST_PROTOCOL)
            except OSError as error:
                raise OrchestratorError(f"no room for the tasks in TMPDIR: {error.strerror}") from None
            self._latest = []

    def keep(self, chosen: set[str]) -> None:
        self._workflow_of = {name: key for name, key in self._workflow_of.items() if name in chosen}


def load(
    sources: Sequence[TaskInput],
    *,
    root: Path,
    workflow: WorkflowChoice = None,
    only: Sequence[str] = (),
    limit: int | None = None,
    overrides: Mapping[str, Any] = {},
    functions: dict[str, Callable[..., Any]] | None = None,
    here: Path | None = None,
    home: Path | None = None,
    in_repo: bool = False,
) -> TaskList:
    """Resolve every task, or raise `InputError` with every problem.

    `overrides` are the workflow keys applied last. `only` and `limit` keep what the chosen tasks need.
    `in_repo` says that the caller will give each task a repository, so it gets the `repo_checks`.
    """
    if limit is not None and limit < 1:
        raise OrchestratorError(f"the limit must be at least 1, not {limit}")
    reader = Reader(root, functions, here, home)
    tasks = TaskLoader(reader, WorkflowLoader(reader, workflow, overrides), in_repo)
    task_list, unread = TaskList(tasks.ids), len(sources)
    hidden: set[Path] = set()
    for number, source in enumerate(sources, 1):
        try:
            for place in _places(source, number, reader):
                for resolved in tasks.resolve(place):
                    task_list.add(*resolved)
                    hidden.update(hidden_sources(resolved[0], reader.root))
            unread -= 1
        except OrchestratorError as error:
            reader.problems.extend(getattr(error, "problems", [str(error)]))
    for name in only:
        tasks.ids.ask(name, "only")
    tasks.ids.check(complete=not unread)
    reader.problems.raise_any()
    if only or limit is not None:
        task_list.keep(tasks.ids.select(only, limit))
    task_list.hidden_sources = tuple(sorted(map(reader.stored, fewest(hidden, MOST_HIDDEN))))
    task_list.warnings += reader.problems.warnings
    return task_list


def _places(source: TaskInput, number: int, reader: Reader) -> Iterator[Place]:
    if not isinstance(source, str | os.PathLike):
        yield Place(f"task {number}", reader.here, source)
    else:
        path, place = reader.here / source, None
        for place in _read_tasks(path, reader.problems):
            yield place
        if place is None and not reader.problems:
            raise OrchestratorError(f"{shown(path)} holds no task. A task needs at least a `prompt`")


def _read_tasks(path: Path, problems: Problems) -> Iterator[Place]:
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv", *SPREADSHEETS):
        raise OrchestratorError(f"{shown(path)} is a table. Write a task that names it under `each`")
    if suffix in JSON_LINES:
        yield from read_json_lines(path, problems)
    elif suffix in MARKDOWN:
        yield read_markdown(path, problems)
    else:
        for document in read_documents(path, problems):
            yield from _tasks_in(document, problems)


def _tasks_in(document: Place, problems: Problems) -> Iterator[Place]:
    """Yield the tasks of a document, which is one task, a list of tasks, or a mapping with `tasks`."""
    value = document.value
    is_task_file = isinstance(value, Mapping) and not {"tasks", "defaults"}.isdisjoint(map(fold, value))
    if isinstance(value, list):
        yield from _items(document)
    elif not is_task_file or "prompt" in value:
        yield document
    elif file := fill(TaskFile, document, problems):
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
    """Merge a task's keys over the defaults. Each keeps its line, so a problem is reported there.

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


def as_workflow(source: object) -> WorkflowChoice:
    """If `source` is a workflow or rubric file, give a workflow that loads it. None for a task file."""
    if not isinstance(source, Path) or source.suffix.lower() in (*JSON_LINES, *MARKDOWN):
        return None
    try:
        document = read_document(source, Problems())
    except OrchestratorError:
        return None
    keys = set(map(fold, document.value)) if isinstance(document.value, Mapping) else set()
    if keys & {"tasks", "defaults", *Task.model_fields} - set(Workflow.model_fields):
        return None
    if keys & set(Rubric.model_fields) - set(Workflow.model_fields):
        return {"rubric": source}
    return source if keys & set(Workflow.model_fields) or is_opencode(source, document) else None
