"""Reads what a command was given to run, and refuses tasks that cannot be run."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from orchestrator.cluster.portability import Portability
from orchestrator.gate.gate import would_grade
from orchestrator.loading.forms import Task, WorkflowChoice
from orchestrator.loading.task_list import Loaded, TaskInput, TaskList, as_workflow, load
from orchestrator.loading.workflows import load_workflow
from orchestrator.model.agent import AgentSpec
from orchestrator.model.errors import InputError, OrchestratorError
from orchestrator.model.event import Source
from orchestrator.project import Project
from orchestrator.runs.homes import NAMED, Homes
from orchestrator.runs.reconcile import (
    Input,
)

Tasks = TaskInput | Iterable[TaskInput]
"""Tasks, mappings with the keys of a task file, or paths of task files; one or many."""


def validate(project: Project, tasks: Tasks, workflow: WorkflowChoice) -> int:
    given, count, problems = [], 0, list[str]()
    for source in as_list(tasks):
        if (choice := as_workflow(source)) is None:
            given.append(source)
            continue
        with _collecting(problems):
            load_workflow(choice, root=project.root)
    with _collecting(problems):
        count = len(load_tasks(project, given, workflow)) if given else 0
    if problems:
        raise InputError(dict.fromkeys(problems))
    return count


def load_tasks(
    project: Project,
    given: Sequence[Path | Task | Mapping[str, Any]],
    workflow: WorkflowChoice,
    only: Sequence[str] = (),
    limit: int | None = None,
) -> TaskList:
    if not given:
        raise OrchestratorError("There are no tasks. Give a Task, a mapping or the path of a task file.")
    root = project.root
    task_list = load(given, root=root, workflow=workflow, only=only, limit=limit, functions=project.functions)
    for warning in task_list.warnings:
        project.warn(warning)
    require_grading(task_list)
    return task_list


def require_grading(task_list: Iterable[Loaded]) -> None:
    """Refuse tasks that nothing would grade."""
    problems = [
        f"{each.where}: nothing would grade {each.task.id!r}, so a pass would mean nothing. "
        "Give it a judge, `checks`, a `schema` or `required_fields`."
        for each in task_list
        if not would_grade(each.task, each.workflow)
    ]
    if problems:
        raise InputError(problems)


def read_input(
    project: Project,
    given: Sequence[Path | Task | Mapping[str, Any]],
    workflow: WorkflowChoice,
    only: Sequence[str] = (),
    limit: int | None = None,
    name: str | None = None,
    fresh: bool = False,
) -> Input:
    only = [only] if isinstance(only, str) else only
    task_list = load_tasks(project, given, workflow, only, limit)
    files = tuple(project.location.stored(each) for each in given if isinstance(each, Path))
    homes = Homes(project, (NAMED + name,) if name else files)
    is_whole = not only and limit is None and bool(name or len(files) == len(given))
    return Input(task_list, source_for(project, given, workflow, only, limit), homes, is_whole, fresh)


def check_portable(project: Project, task_list: TaskList) -> None:
    portability = Portability(project.root, project.functions)
    portability.check_tasks((each.where, each.task, each.workflow) for each in task_list)


def source_for(
    project: Project,
    given: Sequence[object],
    workflow: WorkflowChoice,
    only: Sequence[str],
    limit: int | None,
) -> Source:
    """Record where a run's input came from, for `--reload`. Empty if it came from Python objects."""
    stored = project.location.stored
    tasks = [stored(each) if isinstance(each, Path) else _as_json(each) for each in given]
    named = os.fspath(workflow) if isinstance(workflow, str | os.PathLike) else None
    if not all(tasks) or (workflow is not None and named is None):
        return Source()
    if named and Path(named).is_file():
        named = stored(Path(named))
    return Source(tasks=tuple(filter(None, tasks)), workflow=named, only=tuple(only), limit=limit)


def _as_json(task: object) -> dict[str, Any] | None:
    """A task that was given as a plain mapping, in a form that can be stored."""
    try:
        return dict(json.loads(json.dumps(task)))
    except (TypeError, ValueError):
        return None


@contextmanager
def _collecting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        problems += error.problems


def as_list(tasks: Tasks) -> list[Path | Task | Mapping[str, Any]]:
    many = [tasks] if isinstance(tasks, Task | Mapping | str | os.PathLike) else tasks
    return [Path(each) if isinstance(each, str | os.PathLike) else each for each in many]


def agents_of(task_list: TaskList) -> list[AgentSpec]:
    return [agent for workflow in task_list.workflows for agent in workflow.agents]
