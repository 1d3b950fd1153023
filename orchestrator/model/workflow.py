"""A workflow as a run stores it: its ladder, judge, rubric, rules and budget."""

import json
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    WrapSerializer,
)

from orchestrator.model.agent import AgentSpec, SandboxMode
from orchestrator.model.base import Record, digest
from orchestrator.model.rubric_texts import without_bundled_texts
from orchestrator.model.task import ServiceSpec

Level = Literal["low", "medium", "high", "critical"]
News = Literal["handoff", "question", "pause", "end"]

BUILT_IN_RULES = ("schema", "required_fields", "writing_order", "permissions", "blast_radius")
NEW_SECRETS = "new_secrets"
"""The rule that always fails work. Its deduction is no setting, and so no part of a gate's identity."""


class ToolPolicy(Record):
    """Which tools a worker may use. Each table maps a glob to a "use this instead" hint, or to ""."""

    allow: dict[str, str] = {}
    deny: dict[str, str] = {}


class ReachSpec(Record):
    """The numbers of dependent files at which a blast radius level starts. Either one is enough."""

    direct: int
    transitive: int


class BlastRadiusSpec(Record):
    """How far a change may reach. With no `max`, it is not measured."""

    levels: dict[Level, ReachSpec]
    max: Level | None = None
    command: str | None = None
    """Prints the level, for languages that are not built in."""


class CustomRuleSpec(Record):
    """A rule that is a user's Python function, named as `python:MODULE:FUNCTION`."""

    name: str
    use: str
    deduction: int
    dir: str = "."


class RulesSpec(Record):
    """A workflow's rules, with the task's own added."""

    deductions: dict[str, int]
    judge_from: int
    """Under this subtotal the judge is not asked, and the work never passes."""
    blast_radius: BlastRadiusSpec
    must_pass: tuple[str, ...] = ()
    forbidden: tuple[str, ...] = ()
    writing_order: tuple[str, ...] = ()
    allow_secrets: tuple[str, ...] = ()
    tools: ToolPolicy | None = None
    custom: tuple[CustomRuleSpec, ...] = ()


class DimensionSpec(Record):
    """One aspect of the work that the judge scores. A text that is None is the bundled rubric's."""

    description: str | None = ""
    floor: float | None = None
    levels: dict[str, str] | None = {}
    """What each range of scores means, such as `9-10`."""


class RubricSpec(Record):
    """What the judge scores and what passes. `format` fixes the shape and the scale of its reply."""

    name: str = "custom"
    format: Literal["evaluator", "qa", "governance"] = "evaluator"
    instructions: str | None = ""
    """None stands for those of the bundled rubric, however this release words them."""
    dimensions: dict[str, DimensionSpec] = {}
    threshold: float | None = None
    """For `qa` and `governance`: the score that passes, on the format's own scale."""
    retry_from: float | None = None
    """For `qa` and `governance`: the score under which another try on this rung is not worth it."""
    probes: bool = False

    def __hash__(self) -> int:
        return hash(tuple(self.dimensions))


class RungSpec(Record):
    """One rung of the ladder: a worker, and how many attempts it gets."""

    worker: AgentSpec
    attempts: int


class TesterSpec(Record):
    """The agent that writes the independent tests, the file that its reply becomes, and what runs that."""

    agent: AgentSpec
    file: str | None = None
    run: str | None = None


class BudgetSpec(Record):
    """The limits of one task. Minutes count only while it is being worked on."""

    usd: float
    minutes: float
    tokens: int | None = None


class Notifier(Record):
    """A command or a URL, and the news that it is told. By default that is what `on_handoff` hears."""

    target: str
    dir: str = "."
    when: tuple[News, ...] = ("handoff", "question")

    @property
    def key(self) -> str:
        """The name under which its deliveries are recorded."""
        return digest(self.target)[:12]


class WorkflowSpec(Record):
    """Who works on a task, and the gate that the work must pass."""

    name: str
    ladder: tuple[RungSpec, ...]
    judge: AgentSpec | None
    rubric: RubricSpec
    probes: tuple[str, ...] = ()
    """The sorted names of the probes that the judge is given, from `configs/probes.yaml`."""
    rules: RulesSpec
    min_score: float | None = None
    min_confidence: float = 60
    sandbox: SandboxMode = "auto"
    budget: BudgetSpec
    on_handoff: Notifier | None = None
    notify: tuple[Notifier, ...] = ()
    subagents: tuple[str, ...] = ("*",)
    """Globs of the Claude Code agent types that the hook grades."""
    setup: tuple[str, ...] = ()
    link: tuple[str, ...] = ()
    """Like `setup`, for each repository task that has none of its own."""
    require_proof: bool = False
    tester: TesterSpec | None = None
    services: tuple[ServiceSpec, ...] = ()
    """For each task with a repository or a check that has none of its own."""

    def __hash__(self) -> int:
        return hash(self.encoded)

    @property
    def agents(self) -> list[AgentSpec]:
        others = filter(None, (self.judge, self.tester.agent if self.tester else None))
        return [*(rung.worker for rung in self.ladder), *others]

    @property
    def notifiers(self) -> list[Notifier]:
        return [self.on_handoff, *self.notify] if self.on_handoff else [*self.notify]

    @cached_property
    def encoded(self) -> bytes:
        """This record as JSON. Thousands of tasks share one workflow, so it is made once."""
        return self.model_dump_json(exclude_defaults=True).encode()

    @cached_property
    def gate_hash(self) -> str:
        """A hash of the gate's settings. The bundled rubrics' and probes' wording is no part of it."""
        keys = {"judge", "rubric", "probes", "rules", "min_score", "min_confidence", "sandbox", "tester"}
        unhashed: dict[str, Any] = {"judge": {"batch", "unconfined"}, "tester": {"agent": {"unconfined"}}}
        gate = self.model_dump(mode="json", include=keys, exclude=unhashed, exclude_defaults=True)
        return digest(json.dumps(gate | {"rubric": without_bundled_texts(gate["rubric"])}))

    @cached_property
    def whole_hash(self) -> str:
        """A hash of the gate and of all the rest, such as the ladder and the budget."""
        return digest(self.gate_hash + self.model_dump_json(exclude={"rubric"}, exclude_defaults=True))

    def replace(self, **changes: Any) -> Self:
        """A changed copy. `model_copy` would keep the cached values of the original."""
        return type(self)(**{name: getattr(self, name) for name in type(self).model_fields} | changes)


_decode = lru_cache(maxsize=64)(WorkflowSpec.model_validate_json)


def _read(value: Any, info: ValidationInfo) -> Any:
    return value if info.context is None else _decode(info.context.get(value["hash"]))


def _write(value: WorkflowSpec, default: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
    return default(value) if info.context is None else {"hash": info.context.put(value.encoded)}


SharedWorkflow = Annotated[WorkflowSpec, BeforeValidator(_read), WrapSerializer(_write, when_used="json")]
"""A workflow in an event: the journal stores it once for all the tasks that use it."""
