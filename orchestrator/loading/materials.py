"""What a task is given beside its prompt: a repository, a reference and a JSON Schema."""

import json
import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from orchestrator.loading.documents import parse_json, read_document
from orchestrator.loading.faults import Place, quote
from orchestrator.loading.fields import as_text
from orchestrator.loading.forms import Task
from orchestrator.loading.parts import Content
from orchestrator.loading.reader import Reader, is_file, locate
from orchestrator.loading.text import read_bytes, read_text
from orchestrator.loading.tree import typed
from orchestrator.loading.validation import fill
from orchestrator.model.base import scrub
from orchestrator.model.errors import InputError, OrchestratorError
from orchestrator.model.task import RepoSpec
from orchestrator.workspace.cache import is_url
from orchestrator.workspace.checkout import pin

CONVENTIONS = ("AGENTS.md", "CLAUDE.md")
PATH_LIMIT = 255
MESSAGE_LIMIT = 200
_FILE_NAME = re.compile(
    r"(?!\w+://)\S*\w\.(md|txt|rst|html|json|jsonl|ya?ml|xml|csv|py|ts|sql|diff|patch|png|jpe?g|gif|webp)",
    re.IGNORECASE,
)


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
                    self._reader.faults.add(place.at(key), "applies only to a repository. Add `repo`")
            return None, {}
        source = task.repo
        if not is_url(source, place.folder):
            source = os.path.realpath(locate(source, place.folder))
        start = (source, task.base or "HEAD")
        if start not in self._pinned:
            self._pinned[start] = None, {}
            with self._reader.faults.catching(place.at("repo")):
                repo, warnings = pin(*start, self._reader.root)
                self._reader.warnings |= dict.fromkeys(warnings)
                self._pinned[start] = repo, _conventions(self._reader.root / repo.source)
        pinned, conventions = self._pinned[start]
        return pinned.model_copy(update={"link": task.link}) if pinned and task.link else pinned, conventions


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
    """A short line is a path if it names a file, and a mistake if it only looks like one."""
    if isinstance(given, str):
        short = len(given) <= PATH_LIMIT and given.isprintable()
        if not (short and is_file(locate(given, place.folder))):
            if short and _FILE_NAME.fullmatch(given):
                reader.faults.add(
                    place, f"{quote(given)} does not exist. If it is the text, write {{text: ...}}"
                )
            return str(as_text(given)).encode() if given.strip() else None
        given = {"from": given}
    content = fill(Content, place.given(given), reader.faults)
    if content is not None and content.path is not None:
        with reader.faults.catching(place):
            return _text_or_image(locate(content.path, place.folder))
    return content.text if content else None


def _text_or_image(path: Path) -> bytes:
    data = read_bytes(path)
    is_image = data.startswith((b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF"))
    return data if is_image else read_text(path).encode()


def read_schema(given: Any, place: Place, reader: Reader) -> dict[str, Any] | bool | None:
    """A JSON Schema: a mapping, JSON text or a path."""
    with reader.faults.catching(place):
        if isinstance(given, str) and given.lstrip().startswith("{"):
            given = parse_json(given, Place(f"{place}: schema", place.folder), reader.faults)[0].value
        elif isinstance(given, str | os.PathLike) and not isinstance(typed(given), bool):
            place = read_document(locate(os.fspath(given), place.folder), reader.faults)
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
