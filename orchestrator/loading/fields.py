"""The base class and field types of forms (the models of users' input), and their error messages."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, ErrorDetails, PydanticUseDefault

from orchestrator.loading.problems import Place, Problems, quote, suggest
from orchestrator.model.base import scrub
from orchestrator.model.text import fold

SALVAGE = "salvage"
"""A validation context that drops invalid keys, so that the rest can still be checked."""

NONE = "none"
"""The word that removes a parent's judge, notifier or tool policy. A blank key must not weaken the gate."""

T = TypeVar("T")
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
_WORKFLOW_KEYS = (
    "ladder",
    "judge",
    "tester",
    "rubric",
    "threshold",
    "min_score",
    "min_confidence",
    "budget",
    "sandbox",
    "on_handoff",
    "notify",
)


class Form(BaseModel):
    """A model of keys that users write. Keys are read in any letter case, and a blank one is left out."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False, use_attribute_docstrings=False
    )
    shorthand: ClassVar[str | None] = None
    """The key that a lone value stands for."""

    @classmethod
    @cache
    def known_keys(cls) -> tuple[str, ...]:
        return tuple(field.alias or name for name, field in cls.model_fields.items())

    @classmethod
    def expand(cls, value: Any) -> Any:
        """Turn a shorthand value, such as a lone string, into the mapping that it stands for."""
        return value if cls.shorthand is None or isinstance(value, list | None) else {cls.shorthand: value}

    @model_validator(mode="before")
    @classmethod
    def _read_keys(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict | Mapping):
            return given if isinstance(given, cls) else cls.expand(given)
        known, keys = cls.known_keys(), {}
        for written, value in given.items():
            key = written if written in known or fold(written) not in known else fold(written)
            if key in keys and info.context != SALVAGE:
                raise ValueError(f"the key {quote(key)} is given twice. Keep one")
            is_left_out = value is None if key in known else info.context == SALVAGE
            if not is_left_out:
                keys[key] = value
        return keys

    @field_validator("*", mode="wrap")
    @classmethod
    def _salvage(cls, value: Any, handler: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        try:
            return handler(value)
        except ValidationError:
            if info.context == SALVAGE and not cls.model_fields[str(info.field_name)].is_required():
                raise PydanticUseDefault from None
            raise

    @classmethod
    def __get_pydantic_json_schema__(cls, core: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        schema = handler(core)
        if cls.shorthand is not None:
            handler.resolve_ref_schema(schema)["type"] = ["object", "string"]
        return schema

    def given(self) -> dict[str, Any]:
        """The keys that were written, with their values. Invalid ones dropped by `SALVAGE` are left out."""
        written = self.model_fields_set
        return {name: value for name, value in self.__dict__.items() if name in written and value is not None}


class _OneOrMore:
    """Makes a list's JSON Schema accept a single item too."""

    def __get_pydantic_json_schema__(
        self, core: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        schema = handler(core)
        return {"anyOf": [schema["items"], schema]}


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value,)


def as_text(value: Any) -> Any:
    if isinstance(value, str):
        return scrub(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(value).lower() if isinstance(value, int | float) else value


def _filled(text: str) -> str:
    if not text or text.isspace():
        raise ValueError("is empty. Fill it in")
    return text


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError(f"{quote(text)} holds a NUL character. Remove it")
    return _filled(text)


def confined(text: str) -> str:
    """Normalise a relative path to POSIX form. Rejects one that leaves the workspace or enters `.git`."""
    name = _without_nul(text).replace("\\", "/")
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if not parts or ".." in parts or re.match(r"/|~/|[A-Za-z]:/", name):
        raise ValueError(f"{quote(text)} is not inside the workspace. Use a relative name without `..`")
    if ".git" in map(str.lower, parts):
        raise ValueError(f"{quote(text)} is inside git's own folder. Use another name")
    return "/".join(parts)


def _regex(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        fix = "Put a backslash before a character that is meant literally"
        raise ValueError(f"{quote(text)} is not a regular expression ({error}). {fix}") from None
    return text


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}")
    return value


def _word(value: Any) -> Any:
    return fold(value) if isinstance(value, str) else value


def _folded(named: dict[str, T]) -> dict[str, T]:
    first: dict[str, str] = {}
    for name in named:
        if (other := first.setdefault(fold(name), name)) != name:
            raise ValueError(f"{quote(other)} is given twice, once as {quote(name)}. Keep one")
    return {folded: named[name] for folded, name in first.items()}


Many = Annotated[tuple[T, ...], BeforeValidator(listed), _OneOrMore()]
Choice = Annotated[T, BeforeValidator(_word)]

AnyText = Annotated[str, BeforeValidator(as_text)]
Prose = Annotated[AnyText, AfterValidator(_filled)]
Line = Annotated[AnyText, AfterValidator(_without_nul)]
"""An id, a command, a path or a glob: the operating system takes no NUL in them."""
Named = Annotated[dict[Line, T], AfterValidator(_folded)]
"""Things under names of the user's choice, which are read in any letter case, as keys are."""
Name = Annotated[AnyText, AfterValidator(confined)]
Regex = Annotated[Line, AfterValidator(_regex)]

_NUMBER = BeforeValidator(_not_a_switch)
Count = Annotated[int, Field(ge=1), _NUMBER]
Points = Annotated[int, Field(ge=0, le=100), _NUMBER]
Score = Annotated[float, Field(ge=0, le=100), _NUMBER]
Amount = Annotated[float, Field(ge=0), _NUMBER]
Positive = Annotated[float, Field(gt=0), _NUMBER]


F = TypeVar("F", bound=Form)


def fill(form: type[F], place: Place, problems: Problems, stand_in: Mapping[str, Any] = {}) -> F | None:
    """Validate `place` as `form`. On problems, record them and give the valid keys plus `stand_in`."""
    try:
        return form.model_validate(place.value)
    except ValidationError as error:
        _report(error, form, place, problems)
    if isinstance(place.value, Mapping):
        with suppress(ValidationError):
            return form.model_validate({**place.value, **stand_in}, context=SALVAGE)
    return None


class PublicForm(Form):
    """A form that users also construct in Python, where problems are reported as they are for a file."""

    if not TYPE_CHECKING:

        def __init__(self, /, **keys: Any) -> None:
            problems = Problems()
            try:
                super().__init__(**keys)
            except ValidationError as error:
                _report(error, type(self), Place(type(self).__name__, Path(), keys), problems)
            problems.raise_any()

        # Without this mark, pydantic would send every nested form through the constructor.
        __init__.__pydantic_base_init__ = True


def _report(error: ValidationError, form: type[Form], place: Place, problems: Problems) -> None:
    for detail in error.errors(include_url=False):
        problems.add(place.at(*detail["loc"]), _explain(detail, form))


def _explain(detail: ErrorDetails, form: type[Form]) -> str:
    kind, value, context = detail["type"], detail["input"], detail.get("ctx", {})
    if kind == "missing":
        key = detail["loc"][-1]
        instead = " or, for a tracker's or planner's file, write a task that names it under `each`"
        return f"`{key}` is missing. Add it{instead if key == 'prompt' else ''}"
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
