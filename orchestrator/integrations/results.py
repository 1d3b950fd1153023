"""What the MCP tools answer. Each field is chosen: no hidden check's output, reference or judge's prompt."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from orchestrator.model.grade import Action, CheckResult, DimensionScore, Finding, Grade, RulesResult
from orchestrator.model.status import AcceptedBy, State
from orchestrator.model.text import excerpt
from orchestrator.reports.task_log import AttemptLog, TaskLog

OUTPUT_LIMIT = 20_000


class Result(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class Verdict(Result):
    """The gate's grade."""

    passed: bool
    action: Action
    verdict: str
    score: float
    evidence: Literal["executed", "judged", "rules"]
    artifact_hash: str
    rules: RulesResult
    checks: tuple[CheckResult, ...]
    dimensions: tuple[DimensionScore, ...]
    findings: tuple[Finding, ...]
    critique: str

    @classmethod
    def of(cls, grade: Grade) -> Self:
        return cls.model_validate(grade.for_agents())


class TaskLine(Result):
    """Where a task stands. Only the state `accepted` is a pass."""

    run: str
    id: str
    state: State
    attempts: int
    accepted_by: AcceptedBy | None
    cause: str | None
    reason: str | None
    score: float | None
    cost_usd: float
    cost_estimated: bool


class Tasks(Result):
    tasks: tuple[TaskLine, ...]


class Run(Tasks):
    run: str
    budget_usd: float
    cost_usd: float
    cost_estimated: bool


class Attempt(Result):
    number: int
    rung: int
    worker: str
    output: str | None
    failure: str | None
    grade: Verdict | None

    @classmethod
    def of(cls, log: AttemptLog) -> Self:
        output = log.output and excerpt(log.output, OUTPUT_LIMIT)
        grade = Verdict.of(log.grade) if log.grade else None
        return cls(
            number=log.number,
            rung=log.rung,
            worker=log.worker,
            output=output,
            failure=log.failure,
            grade=grade,
        )


class Log(TaskLine):
    prompt: str
    history: tuple[Attempt, ...]
    next: tuple[str, ...] = Field(description="Commands for the user. Decisions are theirs, not an agent's.")

    @classmethod
    def of(cls, log: TaskLog) -> Self:
        history = tuple(map(Attempt.of, log.history))
        return cls(**dict(TaskLine.model_validate(log)), prompt=log.prompt, history=history, next=log.next)


class Delivery(Log):
    output: str | None = Field(description="The accepted text or patch, whole. Null if none was accepted.")
