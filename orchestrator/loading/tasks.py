"""One task as it was written, to the records that it stands for: one for each row and phase."""

import json
from collections.abc import Iterator
from typing import Any

from orchestrator.loading.checks import resolve_checks
from orchestrator.loading.faults import Place, fold, quote
from orchestrator.loading.forms import Task
from orchestrator.loading.ids import Ids, default_id
from orchestrator.loading.materials import Repositories, read_reference, read_schema
from orchestrator.loading.phases import in_phases
from orchestrator.loading.reader import Reader, locate
from orchestrator.loading.rows import read_table
from orchestrator.loading.text import shown
from orchestrator.loading.tree import typed
from orchestrator.loading.validation import fill
from orchestrator.loading.workflows import Workflows
from orchestrator.model.base import scrub
from orchestrator.model.task import TaskSpec
from orchestrator.model.workflow import WorkflowSpec

_NO_COLUMN = object()
_AS_WRITTEN = frozenset(
    {
        "prompt",
        "criteria",
        "type",
        "output",
        "required_fields",
        "setup",
        "protect",
        "unprotect",
        "read_only",
        "needs",
    }
)


class Tasks:
    """Resolves the tasks of one load."""

    def __init__(self, reader: Reader, workflows: Workflows) -> None:
        self.ids = Ids(reader.faults)
        self._reader, self._workflows = reader, workflows
        self._repositories = Repositories(reader)

    def resolve(self, place: Place) -> Iterator[tuple[TaskSpec, WorkflowSpec, str]]:
        reader = self._reader
        task = fill(Task, place, reader.faults, {"prompt": "?"})
        if task is None:
            return
        route = self._workflows.route(
            None if task.workflow is None else place.at("workflow").given(task.workflow),
            None if task.rules is None else (task.rules, place.at("rules")),
        )
        keys, where = self._keys(task, place), str(place)
        checks_place = place.at("checks") if task.checks else place
        phases = [
            (phase, resolve_checks(() if phase.read_only else task.checks, checks_place, reader, own.checks))
            for phase, own in route.phases
        ]
        if task.checks or route.checks:
            keys["checks"] = resolve_checks(task.checks, checks_place, reader, route.checks)
        spec = TaskSpec(**keys)
        workflows = [own.spec for _, own in route.phases] or [route.spec]
        self.ids.claim(spec.id, where)
        for whole, at in [(spec, where)] if task.each is None else self._rows(task, spec, place.at("each")):
            self.ids.deliverables.append(whole.id)
            for part, workflow in zip(
                in_phases(whole, phases) if phases else [whole], workflows, strict=True
            ):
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
        faults, members = self._reader.faults, self.ids.group(spec.id)
        path = locate(str(task.each), place.folder)
        with faults.catching(place):
            for row in read_table(path, faults):
                data = scrub(typed(row.value))
                name = self._row_id(row, data, prefix=f"{spec.id}/" if task.id else "")
                self.ids.claim(name, str(row))
                members.append(name)
                yield spec.model_copy(update={"id": name, "row": data}), str(row)
            if not members and not faults:
                faults.add(
                    place, f"{shown(path)} has no rows. A CSV file needs a header, then a row for each task"
                )

    def _row_id(self, row: Place, data: dict[str, Any], prefix: str) -> str:
        """The row's `id` column, else a name made from its values."""
        written = next((value for column, value in row.value.items() if fold(column) == "id"), _NO_COLUMN)
        if isinstance(written, str) and written.strip() and "\0" not in written:
            return f"{prefix}{scrub(written)}"
        if written is not _NO_COLUMN:
            self._reader.faults.add(row, f"{quote(written)} is no id. Give this row one, or remove it")
        values = [data[column] for column in sorted(data, key=fold)]
        title = " ".join(map(str, data.values()))
        return self.ids.unused(prefix + default_id(title, json.dumps(values)))
