"""The forms inside a task or a workflow: contents, agents, rules, rubrics and budgets."""

import os
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetJsonSchemaHandler,
    PlainValidator,
    model_validator,
)
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from orchestrator.loading.fields import (
    Amount,
    AnyText,
    Choice,
    Count,
    Form,
    Line,
    Many,
    Name,
    Named,
    Points,
    Positive,
    Prose,
    Regex,
    Score,
    as_text,
    listed,
)
from orchestrator.loading.problems import quote
from orchestrator.model.agent import Effort
from orchestrator.model.text import fold
from orchestrator.model.workflow import Level, News
from orchestrator.system.secrets import REFERENCE, is_literal_secret

_NEVER_STORED = "secrets are never stored. Put it in an environment variable, and write ${ITS_NAME} here"


def _bytes(value: Any) -> Any:
    text = as_text(value)
    return text.encode() if isinstance(text, str) else text


class Content(Form):
    """Text, or `{from: PATH}`."""

    shorthand = "text"
    text: Annotated[bytes, BeforeValidator(_bytes)] | None = None
    path: Line | None = Field(None, alias="from")

    @classmethod
    def expand(cls, value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return {"from": value}
        return super().expand("" if value is None else value)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.text is None) == (self.path is None):
            raise ValueError("give either the text or {from: PATH}")
        return self


class Table(Form):
    """The table that gives a task for each row."""

    shorthand = "from"
    path: Line = Field(alias="from")
    columns: Many[Line] = ()
    id: Line | None = None
    sheet: Line | None = None
    under: Line | None = None
    where: dict[str, Many[Line]] = Field(default_factory=dict)


def _use(value: Any) -> str | Callable[..., Any]:
    if callable(value):
        return value  # type: ignore[no-any-return]
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError(f"expected a name such as `sonnet` or `python:MODULE:FUNCTION`, not {quote(value)}")
    return str(as_text(value)).strip()


Use = Annotated[str | Callable[..., Any], PlainValidator(_use, json_schema_input_type=str)]


def _named_secret(text: str) -> str:
    if not REFERENCE.fullmatch(text):
        raise ValueError(_NEVER_STORED)
    return text


def _named_secrets(variables: dict[str, str]) -> dict[str, str]:
    for name, value in variables.items():
        if is_literal_secret(name, value):
            raise ValueError(f"{quote(name)} looks like a secret, and {_NEVER_STORED}")
    return variables


class Price(Form):
    """US dollars for a million tokens, and for each call."""

    input: Amount = 0
    output: Amount = 0
    cache_read: Amount | None = None
    cache_write: Amount | None = None
    call: Amount = 0


def _free(value: Any) -> Any:
    return {} if value in (0, "0") else value


class Agent(Form):
    """A worker or a judge."""

    shorthand = "use"
    use: Use
    timeout: Positive | None = None
    base_url: Line | None = None
    api_key: Annotated[AnyText, AfterValidator(_named_secret)] | None = None
    effort: Choice[Effort] | None = None
    system: Prose | None = None
    price: Annotated[Price, BeforeValidator(_free, json_schema_input_type=Price | Literal[0])] | None = None
    max_tokens: Count | None = None
    max_turns: Count | None = None
    allowance: Positive | None = None
    tools: Many[Line] | None = None
    deny_tools: Many[Line] | None = None
    args: Many[AnyText] | None = None
    env: Annotated[dict[str, AnyText], AfterValidator(_named_secrets)] | None = None
    sandbox: bool | None = None
    state: Many[Line] | None = None
    batch: bool | None = None


class TesterAgent(Agent):
    """The agent that writes the independent tests, the file that its reply becomes, and what runs that."""

    file: Name | None = None
    run: Line | None = None


class Recipient(Form):
    """A command or a URL, and the news that it is told."""

    shorthand = "to"
    to: Line
    when: Many[Choice[News]] = get_args(News)


class Rung(Form):
    """One worker, and how often it may try."""

    shorthand = "worker"
    worker: Agent
    attempts: Count = 1

    @model_validator(mode="before")
    @classmethod
    def _bare_agent(cls, given: Any) -> Any:
        """An agent's own keys stand for `worker`."""
        if not isinstance(given, Mapping) or "worker" in (keys := set(map(fold, given))) or "use" not in keys:
            return given
        own = {key: value for key, value in given.items() if fold(key) == "attempts"}
        return own | {"worker": {key: value for key, value in given.items() if key not in own}}

    @classmethod
    def __get_pydantic_json_schema__(cls, core: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        with_worker = super().__get_pydantic_json_schema__(core, handler)
        return {"anyOf": [with_worker, {"type": "object", "required": ["use"]}]}


class Budget(Form):
    """The limits of one task."""

    usd: Positive | None = None
    minutes: Positive | None = None
    tokens: Count | None = None


def _hinted(value: Any) -> Any:
    """Globs as a mapping to their hints. A list may mix plain globs with `glob: hint` pairs."""
    hints: dict[Any, Any] = {}
    for item in listed(value):
        if not isinstance(item, str | Mapping):
            raise ValueError(f"expected a glob, or a glob with its hint, not {quote(item)}")
        hints |= item if isinstance(item, Mapping) else {item: ""}
    return {glob: hint or "" for glob, hint in hints.items()}


Hints = Annotated[
    dict[Line, AnyText],
    BeforeValidator(_hinted, json_schema_input_type=str | list[str | dict[str, str]] | dict[str, str | None]),
]


class Tools(Form):
    """The tool gateway: a preset, globs of your own, or both."""

    shorthand = "preset"
    preset: Line | None = None
    allow: Hints = {}
    deny: Hints = {}


class Reach(Form):
    """The numbers of dependants at which a level starts."""

    direct: Count | None = None
    transitive: Count | None = None


class BlastRadius(Form):
    """How far a change may reach."""

    shorthand = "max"
    max: Choice[Level] | None = None
    levels: dict[Choice[Literal["medium", "high", "critical"]], Reach] = {}
    command: Line | None = None


class CustomRule(Form):
    """A rule of your own, as a Python function."""

    shorthand = "use"
    use: Use
    name: Line | None = None
    deduction: Points | None = None


class Rules(Form):
    """The settings of the gate's rules."""

    forbidden: Many[Regex] = ()
    must_pass: Many[Line] = ()
    writing_order: Many[Line] = ()
    allow_secrets: Many[Line] = ()
    tools: Tools | None = None
    blast_radius: BlastRadius = BlastRadius.model_construct()
    deductions: dict[str, Points] = {}
    judge_from: Points | None = None
    custom: Many[CustomRule] = ()


class Dimension(Form):
    """One thing that the judge scores on its own."""

    shorthand = "description"
    description: AnyText = ""
    floor: Amount | None = None
    levels: dict[AnyText, AnyText] = {}


class Rubric(Form):
    """What a judge is asked to score."""

    name: Line = "custom"
    format: Choice[Literal["evaluator", "qa", "governance"]] = "evaluator"
    instructions: AnyText = ""
    dimensions: Named[Dimension] = {}
    threshold: Score | None = None
    retry_from: Score | None = None
    probes: bool = False
