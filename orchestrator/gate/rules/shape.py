"""The rules `schema` and `required_fields`: the work parses, and has the fields or headings asked for."""

import json
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from orchestrator.gate.checks.protection import is_leftover
from orchestrator.gate.rules.headings import sections, title
from orchestrator.gate.syntax import parse_json, parse_yaml, scan_yaml
from orchestrator.model.artifact import FileChange, Work
from orchestrator.model.errors import SetupError
from orchestrator.model.task import TaskSpec
from orchestrator.model.text import decode
from orchestrator.toolchains.python_syntax import parse_python
from orchestrator.toolchains.roles import is_test, role

if TYPE_CHECKING:
    from jsonschema.protocols import Validator


MESSAGE_LIMIT = 300

_LANGUAGES = {".json": "JSON", ".yaml": "YAML", ".yml": "YAML", ".py": "Python", ".pyi": "Python"}
_SYNTAX: dict[str, Callable[[bytes], object]] = {
    "JSON": parse_json,
    "YAML": scan_yaml,
    "Python": parse_python,
}
_DATA = ("JSON", "YAML")
_DIALECT = re.compile(r"(^|/)(([tj]sconfig[^/]*|\.eslintrc|\.?devcontainer)\.json$|\.vscode/|templates/)")
"""JSON with comments, and templates: their extension promises more than their readers ask."""


def language(task: TaskSpec, path: str) -> str | None:
    """What a file must parse as, by its extension or else by the task."""
    suffix = posixpath.splitext(path)[1].lower()
    if suffix in _LANGUAGES or path != task.output_name:
        return _LANGUAGES.get(suffix)
    typed = task.type == "api_response" and suffix in ("", ".txt")
    return "JSON" if typed or task.json_schema is not None else None


def syntax_problems(task: TaskSpec, changes: Iterable[FileChange]) -> dict[str, str]:
    """By file, why it does not parse here. The project's own Python may know better."""
    return {change.path: place for change in changes if (place := _syntax_problem(task, change))}


def schema(task: TaskSpec, work: Work, unparsed: Iterable[str]) -> list[str]:
    """The places that are `unparsed`, and the values that fail the task's JSON Schema."""
    places = list(unparsed)
    if task.json_schema is None:
        return places
    documents = _documents(task, work, data=True)
    for path, content in documents.items():
        try:
            places += _schema_problems(task, path, _load(task, path, content))
        except ValueError as error:
            if not any(place.startswith(f"{path}: ") for place in places):
                places.append(f"{path}: cannot be read as data: {error}")
    return places if documents else [*places, f"the work has no {task.output or 'JSON or YAML file'}"]


def required_fields(task: TaskSpec, work: Work) -> list[str]:
    """The dotted paths, or in a document the headings, that are missing or empty."""
    if not task.required_fields:
        return []
    documents = _documents(task, work, data=task.type != "document") or _documents(task, work, data=False)
    places = []
    # Without `output`, any one file of the work may hold them: the nearest miss is reported.
    for path, content in documents.items():
        places.append([f"{path}: {problem}" for problem in _missing(task, path, content)])
    return min(places, key=len, default=[f"the work has no {task.output or 'file'} to hold the fields"])


def _syntax_problem(task: TaskSpec, change: FileChange) -> str | None:
    name = language(task, change.path)
    if name is None or change.after is None or is_leftover(change):
        return None
    problem = _parse_problem(name, change.after)
    if problem and change.path != task.output_name:
        is_for_tests = is_test(change.path) or role(change.path) == "sample"
        sample = is_for_tests and (name in _DATA or re.search("fixtures|data/", change.path))
        never_parsed = change.before is not None and _parse_problem(name, change.before)
        if sample or never_parsed or _DIALECT.search(change.path):
            return None
    return problem and f"{change.path}: not valid {name}: {problem[:MESSAGE_LIMIT]}"


def _parse_problem(name: str, content: bytes) -> str | None:
    try:
        _SYNTAX[name](content)
    except ValueError as error:
        return str(error)
    return None


def _documents(task: TaskSpec, work: Work, *, data: bool) -> dict[str, bytes]:
    """The task's output; if it names none, the files of the work."""
    files = {change.path: change.after for change in work.changes if change.after is not None}
    output = task.output_name
    if task.output or output in files:
        return {output: files[output]} if output in files else {}
    return {path: content for path, content in files.items() if not data or language(task, path) in _DATA}


def _load(task: TaskSpec, path: str, content: bytes) -> Any:
    return parse_yaml(content) if language(task, path) == "YAML" else parse_json(content)


def _schema_problems(task: TaskSpec, path: str, data: Any) -> list[str]:
    from referencing.exceptions import Unresolvable

    try:
        errors = list(_validator(json.dumps(task.json_schema)).iter_errors(data))
    except Unresolvable as error:
        reason = f"The task's schema refers to {error.ref}, which is not in it. Nothing is fetched"
        raise SetupError(f"{reason}: put that part under $defs.") from error
    except (RecursionError, OverflowError) as error:
        raise ValueError("it is too deep or too large to validate") from error
    return [f"{path}: {error.json_path}: {_shorten(error.message)}" for error in errors]


def _shorten(message: str) -> str:
    """Cut the middle out of a long schema error, which starts with the value and ends with what is wrong."""
    half = MESSAGE_LIMIT // 2
    return message if len(message) <= MESSAGE_LIMIT else f"{message[:half]} … {message[-half:]}"


@lru_cache(maxsize=64)
def _validator(encoded: str) -> "Validator":
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry

    wanted = json.loads(encoded)
    kind = validator_for(wanted, default=Draft202012Validator)
    try:
        kind.check_schema(wanted)
    except SchemaError as error:
        raise SetupError(f"The task's schema is not valid at {error.json_path}: {error.message}") from error
    return kind(wanted, registry=Registry())  # the default registry would fetch a remote $ref


def _missing(task: TaskSpec, path: str, content: bytes) -> list[str]:
    try:
        data = _load(task, path, content)
    except ValueError:
        if language(task, path) in _DATA:
            return [f"{field} is missing" for field in task.required_fields]
        found = sections(decode(content, "replace"))
        return [
            f"the heading {field} is missing"
            if title(field) not in found
            else f"the section {field} is empty"
            for field in task.required_fields
            if not found.get(title(field))
        ]
    return [f"{field} is missing or empty" for field in task.required_fields if not all(_filled(data, field))]


def _filled(data: Any, field: str) -> Iterator[bool]:
    """Whether each value at a dotted path holds something. A path goes through every item of a list."""
    waiting = [(data, field)]
    while waiting:
        value, path = waiting.pop()
        key, _, rest = path.partition(".")
        if not path:
            yield bool(value.strip()) if isinstance(value, str) else value not in (None, [], {})
        elif isinstance(value, dict):
            waiting.append((value[path], "") if path in value else (value.get(key), rest))
        elif isinstance(value, list) and key.isdecimal():
            waiting.append((value[int(key)] if int(key) < len(value) else None, rest))
        elif isinstance(value, list) and value:
            waiting += [(item, rest if key == "*" else path) for item in value]
        else:
            yield False
