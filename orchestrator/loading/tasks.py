"""Turns a written task into one record for each row and phase."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from orchestrator.gate.checks.hints import held_scripts
from orchestrator.gate.checks.packages import for_folder
from orchestrator.gate.tester.suite import checks_for
from orchestrator.loading.checks import resolve_checks
from orchestrator.loading.documents import typed
from orchestrator.loading.expected import read_reference, read_schema
from orchestrator.loading.fields import fill
from orchestrator.loading.forms import Check, Phase, Task, resolve_services
from orchestrator.loading.ids import Ids, default_id
from orchestrator.loading.parts import Table
from orchestrator.loading.problems import Place, Problems, quote, suggest
from orchestrator.loading.reader import Reader, locate
from orchestrator.loading.repositories import Repositories
from orchestrator.loading.rows import read_table
from orchestrator.loading.sources import shown
from orchestrator.loading.workflows import Route, WorkflowLoader
from orchestrator.model.agent import NO_TOOLS_IN_BATCH
from orchestrator.model.base import scrub
from orchestrator.model.task import CheckSpec, TaskSpec
from orchestrator.model.text import fold
from orchestrator.model.workflow import WorkflowSpec

FINISHED = ("done", "closed", "resolved", "completed", "cancelled")
"""Statuses that only word a hint."""
_NO_COLUMN = object()
_RESOLVED = {"id", "files", "checks", "context", "reference", "json_schema", "repo", "services"}
_AS_WRITTEN = (Task.model_fields.keys() & TaskSpec.model_fields.keys()) - _RESOLVED
NO_TESTER = (
    "{}: nothing could run the tester's tests, so this task gets none. Give it a Python `output`, or a "
    "`repo` with a visible check, or give the tester `file` and `run`."
)


AFTER_INSTRUCTIONS = "\n\nThe task:\n"
"""In the prompt of a phase, parts its instructions from the task."""
_OF_THE_WORK = ("output", "reference", "json_schema", "required_fields")
"""The keys that describe the finished work, which a read-only phase does not get."""


class TaskLoader:
    """Turns each written task into records, with their workflows."""

    def __init__(self, reader: Reader, workflows: WorkflowLoader, in_repo: bool) -> None:
        self.ids = Ids(reader.problems)
        self._reader, self._workflows, self._in_repo = reader, workflows, in_repo
        self._repositories = Repositories(reader)

    def resolve(self, place: Place) -> Iterator[tuple[TaskSpec, WorkflowSpec, str]]:
        reader = self._reader
        task = fill(Task, place, reader.problems, {"prompt": "?"})
        if task is None:
            return
        route = self._workflows.route(
            None if task.workflow is None else place.at("workflow").given(task.workflow),
            None if task.rules is None else (task.rules, place.at("rules")),
            task.type,
            self._in_repo or task.repo is not None,
        )
        keys, where = _with_defaults(self._keys(task, place), task, route.spec), str(place)
        checks_place = place.at("checks") if task.checks else place

        def checks_of(own: Sequence[Check], workflow: Route) -> tuple[CheckSpec, ...]:
            checks = resolve_checks(own, checks_place, reader, workflow.checks)
            return for_folder(checks, keys.get("subfolder", ""))

        phases = [
            (phase, checks_of(() if phase.read_only else task.checks, its)) for phase, its in route.phases
        ]
        if task.checks or route.checks:
            keys["checks"] = checks_of(task.checks, route)
        if "services" in task.model_fields_set:
            keys["services"] = resolve_services(task.services)
        elif task.repo or "checks" in keys or any(checks for _, checks in phases):
            keys["services"] = route.spec.services
        spec = TaskSpec(**keys)
        if route.spec.tester and not (spec.read_only or checks_for(spec, route.spec)):
            reader.problems.warn(NO_TESTER.format(where))
        reader.problems.warn(*held_scripts(spec, reader.root))
        workflows = [own.spec for _, own in route.phases] or [route.spec]
        if spec.repo and any(rung.worker.batch for each in workflows for rung in each.ladder):
            fix = "Remove `batch` from the workers of `repo` tasks. Their judge may keep it."
            reader.problems.add(place, f"{NO_TOOLS_IN_BATCH} {fix}")
        self.ids.claim(spec.id, where)
        for whole, at in [(spec, where)] if task.each is None else self._rows(task, spec, place.at("each")):
            self.ids.deliverables.append(whole.id)
            parts = in_phases(whole, phases) if phases else [whole]
            for part, workflow in zip(parts, workflows, strict=True):
                if part.id != whole.id:
                    self.ids.claim(part.id, at)
                if part.needs:
                    self.ids.link(part.id, part.needs)
                yield part, workflow, at

    def _keys(self, task: Task, place: Place) -> dict[str, Any]:
        reader = self._reader
        keys = {key: getattr(task, key) for key in task.model_fields_set & _AS_WRITTEN}
        keys["id"] = task.id or self.ids.unused(default_id(task.prompt, task.prompt))
        keys["dir"] = reader.stored(place.folder)
        # Given even when empty: pydantic would deep-copy their defaults for each task.
        keys["files"] = reader.files(task.files, place.at("files")) if task.files else {}
        keys["context"] = {}
        if task.repo or task.base or task.link:
            keys["repo"], keys["context"] = self._repositories.start(task, place)
            keys["subfolder"] = self._repositories.subfolder(task, place, keys["repo"])
        if task.context:
            keys["context"] = keys["context"] | reader.texts(task.context, place.at("context"))
        if task.reference is not None:
            keys["reference"] = read_reference(task.reference, place.at("reference"), reader)
        if task.json_schema is not None:
            keys["json_schema"] = read_schema(task.json_schema, place.at("schema"), reader)
        for index, name in enumerate(task.needs):
            self.ids.ask(name, f"{place.at('needs', index)}: needs")
        return keys

    def _rows(self, task: Task, spec: TaskSpec, place: Place) -> Iterator[tuple[TaskSpec, str]]:
        problems, members = self._reader.problems, self.ids.group(spec.id)
        if not (table := fill(Table, place.given(task.each), problems)):
            return
        path = locate(table.path, place.folder)
        found: dict[str, str] = {}
        with problems.catching(place):
            for row in read_table(path, problems, table.sheet, table.under):
                whole = scrub(typed(row.value))
                columns = {fold(column): column for column in whole}
                found |= columns
                if not _is_wanted(row, table, problems):
                    continue
                chosen = (columns.get(fold(name)) for name in table.columns)
                data = {name: whole[name] for name in chosen if name} if table.columns else whole
                name = self._row_id(row, table, data, prefix=f"{spec.id}/" if task.id else "")
                self.ids.claim(name, str(row))
                members.append(name)
                update = {"id": name, "row": data, "whole_row": whole if table.columns else None}
                yield spec.model_copy(update=update), str(row)
            if not members and not problems:
                fix = "None fits `where`" if found else "A table needs a header, then a row for each task"
                problems.add(place, f"{shown(path)} has no rows. {fix}")
        for name in filter(None, (*table.columns, table.id, *table.where)):
            if found and fold(name) not in found:
                problems.add(
                    place, f"{shown(path)} has no column {quote(name)}. {suggest(name, found.values())}"
                )

    def _row_id(self, row: Place, table: Table, data: dict[str, Any], prefix: str) -> str:
        """The row's cell in the column that names it, else a name made from the values that are shown."""
        naming = fold(table.id or "id")
        written = next((value for column, value in row.value.items() if fold(column) == naming), _NO_COLUMN)
        if isinstance(written, str) and written.strip() and "\0" not in written:
            return f"{prefix}{scrub(written)}"
        if written is not _NO_COLUMN:
            self._reader.problems.add(row, f"{quote(written)} is no id. Give this row one, or remove it")
        values = [data[column] for column in sorted(data, key=fold)]
        title = " ".join(map(str, data.values()))
        return self.ids.unused(prefix + default_id(title, json.dumps(values)))


def _is_wanted(row: Place, table: Table, problems: Problems) -> bool:
    """Whether a row has, in each column of `where`, one of the values that are given for it."""
    cells = {fold(column): value for column, value in row.value.items()}
    if not table.where and fold(status := cells.get("status")) in FINISHED:
        fix = "To leave them out, name the statuses that you want, as in `where: {status: [pending]}`"
        problems.warn(f"{row.source}: rows whose status is {quote(str(status))} give tasks too. {fix}.")
    for column, wanted in table.where.items():
        cell = cells.get(fold(column))
        values = cell if isinstance(cell, list) else [cell]
        if set(map(fold, values)).isdisjoint(map(fold, wanted)):
            return False
    return True


def _with_defaults(keys: dict[str, Any], task: Task, workflow: WorkflowSpec) -> dict[str, Any]:
    """A task's keys, with those that it leaves to its workflow."""
    if workflow.require_proof:
        keys.setdefault("require_proof", True)
    if repo := keys.get("repo"):
        keys.setdefault("setup", workflow.setup)
        if "link" not in task.model_fields_set:
            keys["repo"] = repo.model_copy(update={"link": workflow.link})
    return keys


def in_phases(task: TaskSpec, phases: Sequence[tuple[Phase, tuple[CheckSpec, ...]]]) -> Iterator[TaskSpec]:
    """Split a task into one task for each phase. The last keeps the id, as it holds the final work."""
    needs, draft = task.needs, None
    for number, (phase, checks) in enumerate(phases, 1):
        name = task.id if number == len(phases) else f"{task.id}/{phase.name}"
        preamble = phase.instructions.strip() + AFTER_INSTRUCTIONS
        prompt = preamble + task.prompt
        keys: dict[str, object] = {"id": name, "needs": needs, "checks": checks, "preamble": len(preamble)}
        if phase.read_only:
            if task.criteria:
                prompt += "\n\nThe finished work must meet these criteria:\n- " + "\n- ".join(task.criteria)
            keys |= {key: TaskSpec.model_fields[key].default for key in _OF_THE_WORK}
            keys |= {"type": "document", "read_only": True, "criteria": phase.criteria}
            if not checks:
                keys |= {"setup": (), "services": ()}
        else:
            keys |= {"criteria": task.criteria + phase.criteria, "continues": draft}
            draft = name
        yield task.model_copy(update=keys | {"prompt": prompt})
        needs = (*needs, name)
