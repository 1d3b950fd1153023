"""The forms `Task`, `Check` and `Workflow`, with the same keys in files and Python, and their schemas."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, TypeAdapter, model_validator

from orchestrator.loading.fields import (
    AnyText,
    Choice,
    Count,
    Form,
    Line,
    Many,
    Name,
    Named,
    Positive,
    Prose,
    PublicForm,
    Score,
    as_text,
    listed,
)
from orchestrator.loading.parts import (
    Agent,
    Budget,
    Content,
    Recipient,
    Rubric,
    Rules,
    Rung,
    Table,
    TesterAgent,
)
from orchestrator.loading.problems import quote, suggest
from orchestrator.model.agent import SandboxMode
from orchestrator.model.task import ArtifactType, ServiceSpec
from orchestrator.workspace.services import READY_MADE

# What a type checker accepts from Python. Validation brings each to the one shape that its field has.
PathLike: TypeAlias = str | os.PathLike[str]
Keys: TypeAlias = Mapping[str, Any]
AgentLike: TypeAlias = str | Callable[..., Any] | Keys
ContentLike: TypeAlias = PathLike | bytes | Keys
FilesLike: TypeAlias = Mapping[str, ContentLike] | Sequence[PathLike]
ChecksLike: TypeAlias = "Sequence[str | Check | Keys] | Check"
ServicesLike: TypeAlias = Sequence[str | Keys]
WorkflowChoice: TypeAlias = "PathLike | Keys | Workflow | None"
_FILES_SHAPE = dict[str, Content] | list[str] | str
DIALECT = "https://json-schema.org/draft/2020-12/schema"


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("list only the names of variables to pass through, such as [DATABASE_URL]")
    return name


def _paths(value: Any) -> list[str]:
    paths = [as_text(item) for item in listed(value)]
    if not all(isinstance(path, str) for path in paths):
        raise ValueError("expected a list of paths, or a mapping of names to texts and {from: PATH}")
    return paths


def _placed(value: Any) -> Any:
    """Turn a list of paths into a mapping by name. A path outside the folder keeps only its last part."""
    if isinstance(value, Mapping):
        return value
    paths = {path: PurePosixPath(path) for path in _paths(value)}
    return {
        (p.name if p.is_absolute() or ".." in p.parts else text): {"from": text} for text, p in paths.items()
    }


def _titled(value: Any) -> Any:
    return value if isinstance(value, Mapping) else {path: {"from": path} for path in _paths(value)}


def _later(shape: Any) -> PlainValidator:
    """A validator that keeps a name, a path or a mapping as written, to be resolved later."""

    def keep(value: Any) -> Any:
        if not isinstance(value, str | os.PathLike | Mapping | Form | bool | None):
            raise ValueError(f"expected a name, a path, or keys and values, not {quote(value)}")
        if isinstance(value, str) and (not value.strip() or "\0" in value):
            raise ValueError(f"{quote(value)} is neither a name nor a path")
        return value if not isinstance(value, str) or value.isascii() else as_text(value)

    return PlainValidator(keep, json_schema_input_type=shape)


def _switch(value: Any) -> Any:
    words = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
    if isinstance(value, bool | str) and str(value).lower() in words:
        return words[str(value).lower()]
    return tuple(map(str, listed(value)))


def _off(value: Any) -> Any:
    """Read `false` as `off`, since a program that follows YAML 1.1 rewrites `off` that way."""
    return "off" if str(value).lower() == "false" else value


Files = Annotated[dict[Name, Content], BeforeValidator(_placed, json_schema_input_type=_FILES_SHAPE)]
Context = Annotated[dict[Line, Content], BeforeValidator(_titled, json_schema_input_type=_FILES_SHAPE)]
Probes = Annotated[
    bool | tuple[str, ...], PlainValidator(_switch, json_schema_input_type=bool | list[str] | str)
]


def _new_variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError(f"{quote(name)} cannot be a variable. Use letters, digits and `_`")
    return name


class Service(Form):
    """A server that each run of a check, and each call of a worker, gets for itself alone."""

    shorthand = "name"
    name: Choice[Line]
    run: Line | None = None
    ready: Line | None = None
    port: Annotated[Count, Field(le=65535)] | None = None
    variables: dict[Annotated[AnyText, AfterValidator(_new_variable)], Line] = {}
    timeout: Positive | None = None

    @model_validator(mode="after")
    def _can_start(self) -> Self:
        if self.run is None and self.name not in READY_MADE:
            fix = f"Give it `run`, or name a ready-made one. {suggest(self.name, READY_MADE)}"
            raise ValueError(f"the service {quote(self.name)} has no command. {fix}")
        return self


def _distinct(services: tuple[Service, ...]) -> tuple[Service, ...]:
    names = [each.name for each in services]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two services are named {quote(twice[0])}. Keep one, or rename it")
    return services


def resolve_services(services: Sequence[Service]) -> tuple[ServiceSpec, ...]:
    return tuple(ServiceSpec(**each.given()) for each in services)


Services = Annotated[Many[Service], AfterValidator(_distinct)]


class Check(PublicForm):
    """A command that the gate runs on a clean copy of the work. It passes by exiting with 0."""

    shorthand = "run"
    run: Line
    name: Line | None = None
    files: Files = {}
    hidden: bool = False
    timeout: Positive | None = None
    junit: Name | None = None
    expect: Prose | None = None
    known_failures: Many[Line] = ()
    env: Many[Annotated[AnyText, AfterValidator(_variable)]] = ()
    network: bool = False
    exclusive: bool = False
    probe: Line | None = None
    services: Services = ()
    package: Many[Name] = ()
    only_if_touched: bool = False

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            run: str,
            name: str | None = None,
            files: FilesLike = ...,
            hidden: bool = False,
            timeout: float | None = None,
            junit: str | None = None,
            expect: str | None = None,
            known_failures: Sequence[str] = (),
            env: Sequence[str] = (),
            network: bool = False,
            exclusive: bool = False,
            probe: str | None = None,
            services: ServicesLike = ...,
            package: Sequence[str] = (),
            only_if_touched: bool = False,
        ) -> None: ...


class Stage(PublicForm):
    """The keys that a workflow and each of its phases share: who works, and the gate."""

    ladder: Many[Rung] = ()
    judge: Agent | None = None
    tester: TesterAgent | None = None
    rubric: Annotated[Any, _later(str | Rubric | dict[ArtifactType, str | Rubric])] = ""
    threshold: Score | None = None
    probes: Probes | None = None
    min_score: Score | None = None
    min_confidence: Score = 60
    rules: Rules = Rules.model_construct()
    budget: Budget = Budget.model_construct()
    checks: Many[Check] = ()


class Phase(Stage):
    """One step of a task, with its own instructions and gate."""

    name: Line
    instructions: Prose
    criteria: Many[Prose] = ()
    read_only: bool = False


class Workflow(Stage):
    """Who works on a task, and the gate that the work must pass. Keys left out come from `extends`."""

    name: Line | None = None
    extends: Line | None = None
    models: Named[Agent] = {}
    sandbox: Annotated[Choice[SandboxMode], BeforeValidator(_off)] = "auto"
    on_handoff: Line | None = None
    notify: Many[Recipient] = ()
    phases: Many[Phase] = ()
    subagents: Many[Line] = ("*",)
    setup: Many[Line] = ()
    link: Many[Name] = ()
    services: Services = ()
    repo_checks: Many[Check] = ()
    require_proof: bool = False

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            name: str | None = None,
            extends: PathLike | None = None,
            ladder: Sequence[AgentLike] | AgentLike = ...,
            judge: AgentLike = ...,
            rubric: PathLike | Keys = ...,
            threshold: float | None = None,
            probes: bool | Sequence[str] | None = None,
            min_score: float | None = None,
            min_confidence: float = 60,
            rules: Keys = ...,
            budget: Mapping[str, float] = ...,
            checks: ChecksLike = (),
            models: Mapping[str, AgentLike] = ...,
            sandbox: Literal["auto", "required", "off"] = ...,
            on_handoff: str | None = None,
            notify: Sequence[str | Keys] | Keys = (),
            phases: Sequence[Keys] = (),
            subagents: Sequence[str] = ...,
            setup: Sequence[str] = (),
            link: Sequence[str] = (),
            services: ServicesLike = (),
            repo_checks: ChecksLike = (),
            require_proof: bool = False,
            tester: AgentLike = ...,
        ) -> None: ...


class Task(PublicForm):
    """One piece of work to delegate. From Python, paths are relative to the current folder."""

    prompt: Prose
    id: Line | None = None
    criteria: Many[Prose] = ()
    type: Choice[ArtifactType] = "custom"
    output: Name | None = None
    files: Files = Field(default_factory=dict)
    checks: Many[Check] = ()
    context: Context = Field(default_factory=dict)
    reference: Annotated[Any, PlainValidator(lambda value: value, json_schema_input_type=Content)] = None
    json_schema: Annotated[Any, _later(dict[str, Any] | bool | str)] = Field(None, alias="schema")
    required_fields: Many[Line] = ()
    each: Annotated[Any, _later(str | Table | None)] = None
    repo: Line | None = None
    base: Line | None = None
    link: Many[Name] = ()
    setup: Many[Line] = ()
    services: Services = ()
    protect: Many[Line] = ()
    unprotect: Many[Line] = ()
    read_only: bool = False
    needs: Many[Line] = ()
    rules: Rules | None = None
    workflow: Annotated[Any, _later(str | Workflow)] = None
    require_proof: bool = False

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            prompt: str,
            id: str | None = None,
            criteria: Sequence[str] = (),
            type: ArtifactType = "custom",
            output: str | None = None,
            files: FilesLike = ...,
            checks: ChecksLike = (),
            context: FilesLike | PathLike = (),
            reference: ContentLike | None = None,
            schema: Keys | PathLike | bool | None = None,
            required_fields: Sequence[str] = (),
            each: PathLike | Keys | None = None,
            repo: PathLike | None = None,
            base: str | None = None,
            link: Sequence[str] = (),
            setup: Sequence[str] = (),
            services: ServicesLike = (),
            protect: Sequence[str] = (),
            unprotect: Sequence[str] = (),
            read_only: bool = False,
            needs: Sequence[str] = (),
            rules: Keys | None = None,
            workflow: WorkflowChoice = None,
            require_proof: bool = False,
        ) -> None: ...


class TaskFile(Form):
    """Tasks, with what they share."""

    tasks: Many[Any]
    defaults: dict[str, Any] = {}
    workflow: Annotated[Any, _later(str | Workflow)] = None


def json_schema(kind: Literal["task", "workflow", "rubric"]) -> dict[str, Any]:
    """The JSON Schema of a kind of file, generated from the forms that read it."""
    if kind != "task":
        return {"$schema": DIALECT} | (Workflow if kind == "workflow" else Rubric).model_json_schema()
    schema = TypeAdapter(Task | list[Task] | TaskFile).json_schema()
    forms = schema["$defs"]
    # In a file with `defaults`, any key may come from either side.
    forms["TaskKeys"] = {key: value for key, value in forms["Task"].items() if key != "required"}
    keys = {"$ref": "#/$defs/TaskKeys"}
    forms["TaskFile"]["properties"] |= {
        "defaults": keys,
        "tasks": {"anyOf": [keys, {"type": "array", "items": keys}]},
    }
    return {"$schema": DIALECT, "title": "Task file"} | schema
