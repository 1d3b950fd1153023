"""One attempt at a task, its calls, and what it rests on, as a history holds them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from orchestrator.model import event as e
from orchestrator.model.agent import Reply, Role, ToolCall, ToolResult
from orchestrator.model.artifact import Artifact
from orchestrator.model.grade import Action, Baseline, Evidence, Grade
from orchestrator.model.identity import StartId, start_of
from orchestrator.model.status import AcceptedBy
from orchestrator.model.task import TaskSpec

PERSON = "human"
"""The worker of an attempt that a person submitted."""


@dataclass(slots=True)
class Call:
    """One try at one turn of an agent. With no reply it is still running, or was lost."""

    started: e.CallStarted
    reply: Reply | None = None
    results: tuple[ToolResult, ...] | None = None
    seconds: float = 0
    lost: bool = False
    interrupted: bool = False
    outdated: bool = False
    """Its task was steered while it was in flight, so its reply answers an old prompt."""
    reported_usd: float = 0
    replayable: bool = False
    """Its reply stands in for the call if this turn is asked for again."""
    batched: e.Batched | None = None
    artifact: Artifact | None = None

    @property
    def cost_usd(self) -> float:
        if self.reply:
            return self.reply.cost_usd or 0
        return self.loss.cost_usd if self.lost else 0

    @property
    def cost_so_far(self) -> float:
        """Its cost or, while it is in flight, what it has reported."""
        return self.cost_usd if self.reply or self.lost else self.reported_usd

    @property
    def loss(self) -> e.CallLost:
        """The event that gives this call up. It charges what the call reported, or else what was presumed."""
        started = self.started
        presumed = started.reserved_usd if started.presumed_usd is None else started.presumed_usd
        return e.CallLost(call=started.call, cost_usd=self.reported_usd or presumed)

    @property
    def cost_estimated(self) -> bool:
        return self.reply.cost_estimated if self.reply else self.cost_so_far > 0


@dataclass(frozen=True, slots=True)
class Guidance:
    """What a person told a worker in the middle of an attempt. With a `question`, it is the answer."""

    question: str | None
    text: str | None


@dataclass(frozen=True, slots=True)
class Basis:
    """What a result rests on beside its task: the start, the scripts that it names, and its needs' work."""

    start: StartId
    scripts: Mapping[str, str]
    inputs: Mapping[str, str]

    def has_inputs(self, inputs: Mapping[str, str]) -> bool:
        """Whether no needed task has other work in `inputs`."""
        return all(self.inputs.get(task, name) == name for task, name in inputs.items())


@dataclass(frozen=True, slots=True)
class Ground:
    """A history's fields of the same names, as they were when an attempt's artifact was made."""

    given: TaskSpec
    task: TaskSpec
    baseline: Baseline | None
    origin: StartId


@dataclass(slots=True, eq=False)
class Attempt:
    """One try at the task by one worker."""

    number: int
    rung: int
    worker: str
    ground: Ground
    basis: Basis
    """That on which it was last graded or rechecked."""
    off_ladder: bool = False
    """A person asked for it or made it, so no further attempt follows by itself."""
    request: e.Decided | None = None
    """The `retry` that asked for it."""
    external_prompt: tuple[str, ...] = ()
    calls: list[Call] = field(default_factory=list)
    artifact: Artifact | None = None
    unfinished: Artifact | None = None
    """The edits that its worker had made when it was stopped or asked a question, to carry on from."""
    used_tools: tuple[ToolCall, ...] = ()
    """The tool calls until then, which the rules have yet to see."""
    produced: bool = False
    failure: e.Failed | None = None
    evidence: Evidence | None = None
    grade: Grade | None = None
    accepted_by: AcceptedBy | None = None
    """Who last accepted it, even if it no longer stands."""
    name: str = ""
    """By which other tasks know its work once that is accepted. Merging and mending keep it."""
    rechecked: tuple[TaskSpec, Artifact] | None = None
    """The task on the start of its last recheck, and the work as it was merged there."""
    red: tuple[str, ...] = ()
    """The checks that it has failed in a recheck."""
    refused: bool = False
    """A person rejected it or sent it back, so only a person can accept it."""

    @property
    def task(self) -> TaskSpec:
        """The task on the start that its patch fits."""
        return self.ground.task

    @property
    def was_mended(self) -> bool:
        """Whether it was made on a branch, and not on the start that its file gave."""
        return start_of(self.ground.given) != self.ground.origin

    @property
    def overruled(self) -> set[str]:
        """The checks that it was known to fail when it was accepted."""
        failed = (check.name for check in self.grade.checks if not check.passed) if self.grade else ()
        return {*failed, *self.red}

    @property
    def spent(self) -> bool:
        return self.produced or self.failure is not None

    @property
    def work(self) -> Artifact | None:
        """Its artifact, unless that is only the text of a refusal or of a reply that was cut off.

        Until it has one, its unfinished edits.
        """
        left_files = self.artifact and self.artifact.kind != "text" and not self.artifact.empty
        return self.artifact if self.produced or left_files else self.unfinished

    @property
    def action(self) -> Action | None:
        """What its grade or its failure calls for."""
        outcome = self.grade or self.failure
        return outcome.action if outcome else None

    @property
    def stopped_by_tester(self) -> bool:
        return bool(self.grade and self.grade.stopped_by_tester)

    @property
    def critique(self) -> str:
        return self.grade.critique if self.grade else self.failure.reason if self.failure else ""

    @property
    def cost_usd(self) -> float:
        return sum(call.cost_usd for call in self.calls)

    def replayable(self, role: Role) -> list[Call]:
        """The recorded turns of that role, in order."""
        return [call for call in self.calls if call.replayable and call.started.role == role]

    def set_aside(self, artifact: Artifact) -> None:
        """Keep the edits of a call that gave no finished work. Its words are no draft."""
        self.used_tools = artifact.tool_calls or ()
        if artifact.kind != "text":
            self.unfinished = None if artifact.empty else artifact

    def reopen(self) -> None:
        """Have its worker go on from what it has made, in a new conversation."""
        if self.artifact:
            self.set_aside(self.artifact)
        if self.produced and self.artifact and not self.artifact.empty:
            self.unfinished = self.artifact
        self.artifact, self.evidence, self.produced = None, None, False
        self.forget("worker")
        self.forget("judge")
        for call in self.calls:
            call.outdated = call.reply is None and call.started.role != "tester"

    def forget(self, role: Role) -> None:
        """Stop replaying that role's calls, so that it starts afresh. They stay on record."""
        for call in self.replayable(role):
            call.replayable = False


def merit(attempt: Attempt) -> tuple[float, ...]:
    """Orders graded attempts by how far they got through the gate, then by the judge, then by age."""
    grade = attempt.grade
    assert grade
    return (
        grade.action != "block",
        not grade.empty,
        grade.action == "sign_off",
        grade.is_unsure,
        grade.judge is not None,
        -sum(not check.passed for check in grade.checks),
        grade.confidence or 0,
        -len(grade.failures()),
        grade.score,
        attempt.number,
    )
