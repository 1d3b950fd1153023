"""Fills in a form, and puts pydantic's errors in the words and lines of the user's file."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from orchestrator.loading.faults import Faults, Place, fold, quote, suggest
from orchestrator.loading.fields import SALVAGE, Form

F = TypeVar("F", bound=Form)

_EXPECTED = {
    "string": "text",
    "bytes": "text",
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "bool": "true or false",
    "dict": "keys and values",
    "model": "keys and values",
}
_BOUNDS = {"greater_than": "more than", "greater_than_equal": "at least", "less_than_equal": "at most"}
_QUOTE_IT = "Quote a text that holds `: ` or starts with a bracket"
_SYNONYMS = {
    "depends_on": "needs",
    "command": "run",
    "cmd": "run",
    "model": "worker",
    "retries": "attempts",
    "name": "id",
    "tests": "checks",
    "description": "prompt",
}
_WORKFLOW_KEYS = ("ladder", "judge", "rubric", "threshold", "min_score", "budget", "sandbox", "on_handoff")


def fill(form: type[F], place: Place, faults: Faults, stand_in: Mapping[str, Any] = {}) -> F | None:
    """The form at `place`. If it is faulty, what is sound in it, with `stand_in` for its required keys."""
    try:
        return form.model_validate(place.value)
    except ValidationError as error:
        _report(error, form, place, faults)
    if isinstance(place.value, Mapping):
        with suppress(ValidationError):
            return form.model_validate({**place.value, **stand_in}, context=SALVAGE)
    return None


class PublicForm(Form):
    """A form that users also construct in Python, where its faults read as they do for a file."""

    if not TYPE_CHECKING:

        def __init__(self, /, **keys: Any) -> None:
            faults = Faults()
            try:
                super().__init__(**keys)
            except ValidationError as error:
                _report(error, type(self), Place(type(self).__name__, Path(), keys), faults)
            faults.raise_any()

        # Without this mark, pydantic would send every nested form through the constructor.
        __init__.__pydantic_base_init__ = True


def _report(error: ValidationError, form: type[Form], place: Place, faults: Faults) -> None:
    for detail in error.errors(include_url=False):
        faults.add(place.at(*detail["loc"]), _explain(detail, form))


def _explain(detail: ErrorDetails, form: type[Form]) -> str:
    kind, value, context = detail["type"], detail["input"], detail.get("ctx", {})
    if kind == "missing":
        return f"`{detail['loc'][-1]}` is missing. Add it"
    if kind == "extra_forbidden":
        return _explain_key(str(detail["loc"][-1]), _form_at(form, detail["loc"][:-1]))
    if kind == "value_error":
        return str(context["error"])
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        return f"{quote(value)} is not allowed. {suggest(str(value), choices)}"
    if kind in _BOUNDS:
        return f"must be {_BOUNDS[kind]} {next(iter(context.values())):g}, not {value}"
    expected = _EXPECTED.get(kind.partition("_")[0])
    if expected is None:
        return detail["msg"]
    if isinstance(value, Mapping | list):
        found = "a list" if isinstance(value, list) else "keys and values"
        takes_text = expected == "text" or (kind == "model_type" and _form_at(form, detail["loc"]).shorthand)
        return f"expected {expected}, not {found}" + (f". {_QUOTE_IT}" if takes_text else "")
    return f"expected {expected}, not {'nothing' if value is None else quote(value)}"


def _explain_key(key: str, form: type[Form]) -> str:
    known = form.known_keys()
    if form.shorthand and " " in key:
        return f"unknown key. {_QUOTE_IT}"
    if "workflow" in known and fold(key) in _WORKFLOW_KEYS:
        return f"this key belongs to a workflow. Write `workflow: {{{fold(key)}: ...}}`"
    synonym = _SYNONYMS.get(key, "")
    return f"unknown key. {suggest(synonym if synonym in known else key, known)}"


def _form_at(form: type[Form], steps: tuple[str | int, ...]) -> type[Form]:
    for step in steps:
        if field := form.model_fields.get(str(step)):
            form = next(_forms_in(field.annotation), form)
    return form


def _forms_in(annotation: Any) -> Iterator[type[Form]]:
    if isinstance(annotation, type) and issubclass(annotation, Form):
        yield annotation
    for argument in get_args(annotation):
        yield from _forms_in(argument)
