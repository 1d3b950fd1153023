"""Turns a written task into one record for each row and phase, with its id, repository and schema."""

import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from orchestrator.gate.checks.hints import held_scripts
from orchestrator.gate.checks.packages import for_folder
from orchestrator.gate.tester.suite import checks_for
from orchestrator.git.checkout import pin
from orchestrator.git.clones import is_url
from orchestrator.loading.documents import parse_json, read_document, typed
from orchestrator.loading.fields import as_text, fill
from orchestrator.loading.forms import Phase, Task, resolve_services
from orchestrator.loading.parts import Content, Table
from orchestrator.loading.problems import Place, Problems, quote, suggest
from orchestrator.loading.reader import Reader, is_file, locate
from orchestrator.loading.rows import read_table
from orchestrator.loading.sources import read_bytes, read_text, shown
from orchestrator.loading.workflows import WorkflowLoader, resolve_checks
from orchestrator.model.agent import NO_TOOLS_IN_BATCH
from orchestrator.model.base import digest, scrub
from orchestrator.model.errors import InputError, OrchestratorError
from orchestrator.model.task import CONVENTIONS, CheckSpec, RepoSpec, TaskSpec
from orchestrator.model.text import fold, image_type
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

SLUG_SOURCE = 80
SLUG_LIMIT = 28
HASH_LENGTH = 6
SHOWN_IN_CYCLE = 8
MAX_SUGGESTIONS = 20
_WORD = re.compile(r"[^\W_]+")

AFTER_INSTRUCTIONS = "\n\nThe task:\n"
"""In the prompt of a phase, parts its instructions from the task."""
PATH_LIMIT = 255
MESSAGE_LIMIT = 200
_FILE_NAME = re.compile(
    r"(?!\w+://)\S*\w\.(md|txt|rst|html|json|jsonl|ya?ml|xml|csv|py|ts|sql|diff|patch|png|jpe?g|gif|webp)",
    re.IGNORECASE,
)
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
        phases = [
            (phase, resolve_checks(() if phase.read_only else task.checks, checks_place, reader, own.checks))
            for phase, own in route.phases
        ]
        folder = keys.get("subfolder", "")
        phases = [(phase, for_folder(checks, folder)) for phase, checks in phases]
        if task.checks or route.checks:
            keys["checks"] = for_folder(
                resolve_checks(task.checks, checks_place, reader, route.checks), folder
            )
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


def default_id(title: str, content: str) -> str:
    """The first words of `title` and a hash of `content`, so it never depends on the task's position."""
    words = _WORD.findall(unicodedata.normalize("NFC", title[:SLUG_SOURCE]).lower())
    slug = "-".join(words)
    if len(slug) > SLUG_LIMIT:
        slug = slug[: SLUG_LIMIT + 1].rpartition("-")[0] or slug[:SLUG_LIMIT]
    return f"{slug or 'task'}-{digest(content)[:HASH_LENGTH]}"


class Ids:
    """Tracks task ids and `needs`, to find duplicates, unknown ids and cycles without holding the tasks."""

    def __init__(self, problems: Problems) -> None:
        self.deliverables: list[str] = []
        """The tasks as the user counts them, in order: each row, but not the earlier phases."""
        self._problems = problems
        self._where: dict[str, str] = {}
        self._twins: Counter[str] = Counter()
        self._rows: dict[str, list[str]] = {}
        self._needs: dict[str, tuple[str, ...]] = {}
        self._asked: dict[tuple[str, str], None] = {}

    def claim(self, name: str, where: str) -> None:
        if name in self._where:
            problem = f"the id {quote(name)} is used twice (first at {self._where[name]}). Rename one"
            self._problems.extend([f"{where}: {problem}"])
        self._where.setdefault(name, where)

    def unused(self, name: str) -> str:
        """`name`, numbered if tasks with the same prompt came before."""
        candidate = name
        while candidate in self._where:
            self._twins[name] += 1
            candidate = f"{name}-{self._twins[name] + 1}"
        return candidate

    def group(self, name: str) -> list[str]:
        """The list of the rows that the id of an `each` task stands for."""
        return self._rows.setdefault(name, [])

    def ask(self, name: str, where: str) -> None:
        """Note that `name` must exist by the end."""
        self._asked[name, where] = None

    def link(self, name: str, needs: tuple[str, ...]) -> None:
        self._needs[name] = needs

    def expand(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(row for name in names for row in self._rows.get(name, (name,))))

    def check(self, *, complete: bool) -> None:
        """Report cycles, and unknown ids if `complete`: a file that could not be read may hold them."""
        unknown = [(name, where) for name, where in self._asked if complete and name not in self._where]
        for index, (name, where) in enumerate(unknown):
            fix = suggest(name, self._where) if index < MAX_SUGGESTIONS else "Check the id"
            self._problems.extend([f"{where}: no task has the id {quote(name)}. {fix}"])
        self._problems.extend(self._cycles())

    def _cycles(self) -> Iterator[str]:
        graph = self._rows | self._needs
        for _ in range(MAX_SUGGESTIONS):
            try:
                TopologicalSorter(graph).prepare()
                return
            except CycleError as error:
                cycle: list[str] = error.args[1][::-1]
            names = [quote(name) for name in cycle]
            if len(names) > SHOWN_IN_CYCLE:
                names[SHOWN_IN_CYCLE - 1 : -1] = ["…"]
            yield f"{self._where[cycle[0]]}: needs: {' -> '.join(names)} is a cycle. Remove one link"
            for name in cycle:
                graph.pop(name, None)

    def select(self, only: Sequence[str], limit: int | None) -> set[str]:
        """The chosen tasks, with all that they need."""
        named = set(self.expand(only))
        waiting = ([name for name in self._where if name in named] if only else self.deliverables)[:limit]
        chosen: set[str] = set()
        while waiting:
            if (name := waiting.pop()) not in chosen:
                chosen.add(name)
                waiting += self.expand(self._needs.get(name, ()))
        return chosen


class Repositories:
    """Pins each repository and base once, so that all the tasks of a load start from the same commit."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._pinned: dict[tuple[str, str], tuple[RepoSpec | None, dict[str, str]]] = {}

    def start(self, task: Task, place: Place) -> tuple[RepoSpec | None, dict[str, str]]:
        """Where `task` starts, and the conventions of its repository."""
        if task.repo is None:
            for key in ("base", "link"):
                if getattr(task, key):
                    self._reader.problems.add(place.at(key), "applies only to a repository. Add `repo`")
            return None, {}
        source = task.repo
        if not is_url(source, place.folder):
            source = os.path.realpath(locate(source, place.folder))
        start = (source, task.base or "HEAD")
        if start not in self._pinned:
            self._pinned[start] = None, {}
            with self._reader.problems.catching(place.at("repo")):
                repo, warnings = pin(*start, self._reader.root)
                self._reader.problems.warn(*warnings)
                self._pinned[start] = repo, _conventions(self._reader.root / repo.source)
        pinned, conventions = self._pinned[start]
        return pinned.model_copy(update={"link": task.link}) if pinned and task.link else pinned, conventions

    def subfolder(self, task: Task, place: Place, repo: RepoSpec | None) -> str:
        """The folder inside `repo` that the task names, or nothing if it names the top."""
        if not (task.repo and repo) or is_url(task.repo, place.folder):
            return ""
        named, top = locate(task.repo, place.folder).resolve(), (self._reader.root / repo.source).resolve()
        return named.relative_to(top).as_posix() if top in named.parents else ""


def _conventions(checkout: Path) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in CONVENTIONS:
        path = checkout / name
        # A link out of the repository would send some other file to the model.
        if is_file(path) and path.resolve().is_relative_to(checkout.resolve()):
            text = read_text(path)
            if text.strip() and text not in found.values():
                found[name] = text
    return found


def read_reference(given: Any, place: Place, reader: Reader) -> bytes | None:
    """Read a task's `reference`, given as text or a path. A file name with no file is a problem."""
    if isinstance(given, str):
        short = len(given) <= PATH_LIMIT and given.isprintable()
        if not (short and is_file(locate(given, place.folder))):
            if short and _FILE_NAME.fullmatch(given):
                reader.problems.add(
                    place, f"{quote(given)} does not exist. If it is the text, write {{text: ...}}"
                )
            return str(as_text(given)).encode() if given.strip() else None
        given = {"from": given}
    content = fill(Content, place.given(given), reader.problems)
    if content is not None and content.path is not None:
        with reader.problems.catching(place):
            data = read_bytes(path := locate(content.path, place.folder))
            return data if image_type(data) else read_text(path).encode()
    return content.text if content else None


def read_schema(given: Any, place: Place, reader: Reader) -> dict[str, Any] | bool | None:
    """Read and check a JSON Schema that is given as a mapping, JSON text or a path."""
    with reader.problems.catching(place):
        if isinstance(given, str) and given.lstrip().startswith("{"):
            given = parse_json(given, Place(f"{place}: schema", place.folder), reader.problems)[0].value
        elif isinstance(given, str | os.PathLike) and not isinstance(typed(given), bool):
            place = read_document(locate(os.fspath(given), place.folder), reader.problems)
            given = place.value
        try:
            schema = scrub(typed(given))
            text = json.dumps(schema, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise OrchestratorError(f"not a JSON Schema: {error}") from None
        if problem := _schema_problem(text):
            raise InputError([place.at(*problem[0]).say(f"not a valid JSON Schema: {problem[1]}")])
        return schema  # type: ignore[no-any-return]
    return None


@lru_cache(maxsize=256)
def _schema_problem(text: str) -> tuple[tuple[str | int, ...], str] | None:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for

    schema = json.loads(text)
    names_draft = isinstance(schema, dict) and isinstance(schema.get("$schema"), str)
    try:
        validator_for(schema if names_draft else {}, default=Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        return tuple(error.absolute_path), error.message[:MESSAGE_LIMIT]
    except ValueError as error:
        return ("$schema",), str(error)
    return None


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
