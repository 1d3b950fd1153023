"""Reads what a task says that its work should be like: its `reference` and its `schema`."""

import json
import os
import re
from functools import lru_cache
from typing import Any

from orchestrator.loading.documents import parse_json, read_document, typed
from orchestrator.loading.fields import as_text, fill
from orchestrator.loading.parts import Content
from orchestrator.loading.problems import Place, quote
from orchestrator.loading.reader import Reader, locate
from orchestrator.loading.sources import read_bytes, read_text
from orchestrator.model.base import scrub
from orchestrator.model.errors import InputError, OrchestratorError
from orchestrator.model.text import image_type

PATH_LIMIT = 255
MESSAGE_LIMIT = 200
_FILE_NAME = re.compile(
    r"(?!\w+://)\S*\w\.(md|txt|rst|html|json|jsonl|ya?ml|xml|csv|py|ts|sql|diff|patch|png|jpe?g|gif|webp)",
    re.IGNORECASE,
)


def read_reference(given: Any, place: Place, reader: Reader) -> bytes | None:
    """Read a task's `reference`, given as text or a path. A file name with no file is a problem."""
    if isinstance(given, str):
        short = len(given) <= PATH_LIMIT and given.isprintable()
        if not (short and os.path.isfile(locate(given, place.folder))):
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
