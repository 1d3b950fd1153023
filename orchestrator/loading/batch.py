"""`load`: files and Python values to a batch of resolved tasks."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.loading.faults import Place
from orchestrator.loading.forms import Task, WorkflowChoice
from orchestrator.loading.ids import Ids
from orchestrator.loading.limits import MEGABYTE
from orchestrator.loading.reader import Reader
from orchestrator.loading.task_files import read_tasks
from orchestrator.loading.tasks import Tasks
from orchestrator.loading.text import shown
from orchestrator.loading.workflows import STANDARD, Workflows
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.task import TaskSpec
from orchestrator.model.workflow import WorkflowSpec

CHUNK = 500
"""Tasks are spooled this many at a time, and what they share is written once."""
SPOOL_MEMORY = 32 * MEGABYTE

Source = str | os.PathLike[str] | Task | Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Loaded:
    """A task, its workflow, and where it was written. Equal workflows are the same object."""

    task: TaskSpec
    workflow: WorkflowSpec
    where: str


class Batch:
    """The tasks of a load, in file order. It can be iterated many times, and holds few in memory."""

    def __init__(self, ids: Ids, functions: dict[str, Callable[..., Any]]) -> None:
        self.functions = functions
        self.warnings: list[str] = []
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
    sources: Sequence[Source],
    *,
    root: Path,
    workflow: WorkflowChoice = None,
    only: Sequence[str] = (),
    limit: int | None = None,
    overrides: Mapping[str, Any] = {},
    functions: dict[str, Callable[..., Any]] | None = None,
    default: str = STANDARD,
) -> Batch:
    """Resolve every task, or raise `InputError` with every fault.

    `overrides` are workflow keys that are laid last. `only` and `limit` keep what the chosen tasks need.
    """
    if limit is not None and limit < 1:
        raise OrchestratorError(f"the limit must be at least 1, not {limit}")
    reader = Reader(root, functions)
    tasks = Tasks(reader, Workflows(reader, workflow, default, overrides))
    batch, unread = Batch(tasks.ids, reader.functions), len(sources)
    for number, source in enumerate(sources, 1):
        try:
            for place in _places(source, number, reader):
                for resolved in tasks.resolve(place):
                    batch.add(*resolved)
            unread -= 1
        except OrchestratorError as error:
            reader.faults.extend(getattr(error, "problems", [str(error)]))
    for name in only:
        tasks.ids.ask(name, "only")
    tasks.ids.check(complete=not unread)
    reader.faults.raise_any()
    if only or limit is not None:
        batch.keep(tasks.ids.select(only, limit))
    batch.warnings += reader.warnings
    return batch


def _places(source: Source, number: int, reader: Reader) -> Iterator[Place]:
    if not isinstance(source, str | os.PathLike):
        yield Place(f"task {number}", reader.here, source)
    else:
        path, place = reader.here / source, None
        for place in read_tasks(path, reader.faults):
            yield place
        if place is None and not reader.faults:
            raise OrchestratorError(f"{shown(path)} holds no task. A task needs at least a `prompt`")
