"""A workflow as a run stores it: inheritance, aliases and rubric files resolved."""

from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    WrapSerializer,
)

from orchestrator.model.agent import AgentSpec
from orchestrator.model.base import Record, digest
from orchestrator.model.rubric import Probe, Rubric
from orchestrator.model.rules import Rules

SandboxMode = Literal["auto", "required", "off"]


class Rung(Record):
    """One worker, and how often it may try."""

    worker: AgentSpec
    attempts: int


class Budget(Record):
    """The limits of one task. Minutes count only while it is being worked on."""

    usd: float
    minutes: float
    tokens: int | None = None


class Notifier(Record):
    """`on_handoff`: a command or a URL."""

    target: str
    dir: str = "."


class WorkflowSpec(Record):
    """Who works on a task, and the gate that the work must pass."""

    name: str
    ladder: tuple[Rung, ...]
    judge: AgentSpec | None
    rubric: Rubric
    probes: dict[str, Probe] = {}
    """The probes that the judge is given; empty when they are off."""
    rules: Rules
    min_score: float | None = None
    sandbox: SandboxMode = "auto"
    budget: Budget
    on_handoff: Notifier | None = None
    subagents: tuple[str, ...] = ("*",)
    """Globs of the Claude Code agent types that the hook grades."""

    @property
    def agents(self) -> list[AgentSpec]:
        return [*(rung.worker for rung in self.ladder), *([self.judge] if self.judge else [])]

    @cached_property
    def encoded(self) -> bytes:
        """This record as JSON. Thousands of tasks share one workflow, so it is made once."""
        return self.model_dump_json(exclude_defaults=True).encode()

    @cached_property
    def gate_hash(self) -> str:
        """Equal for two workflows that grade alike."""
        gate = {"judge", "rubric", "probes", "rules", "min_score", "sandbox"}
        return digest(self.model_dump_json(include=gate, exclude_defaults=True))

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
