"""An attempt and its calls, as the events so far describe them."""

from dataclasses import dataclass, field

from orchestrator.model.agent import Reply, Role, ToolResult
from orchestrator.model.artifact import Artifact
from orchestrator.model.event import CallStarted, Failed
from orchestrator.model.grade import Action, Evidence, Grade

PERSON = "human"
"""The worker of an attempt that a person submitted."""


@dataclass(slots=True)
class Call:
    """One try at one turn. With no reply it is in flight, or was lost."""

    started: CallStarted
    reply: Reply | None = None
    results: tuple[ToolResult, ...] | None = None
    seconds: float = 0
    lost: bool = False
    replayable: bool = False
    """Its reply stands in for the call if this turn is asked for again."""

    @property
    def cost_usd(self) -> float:
        if self.reply:
            return self.reply.cost_usd or 0
        return self.started.reserved_usd if self.lost else 0

    @property
    def cost_estimated(self) -> bool:
        return self.reply.cost_estimated if self.reply else self.cost_usd > 0


@dataclass(slots=True)
class Attempt:
    """One go at the task by one worker."""

    number: int
    rung: int
    worker: str
    off_ladder: bool = False
    """A person asked for it or made it, so no further attempt follows by itself."""
    external_prompt: tuple[str, ...] = ()
    calls: list[Call] = field(default_factory=list)
    artifact: Artifact | None = None
    produced: bool = False
    failure: Failed | None = None
    evidence: Evidence | None = None
    grade: Grade | None = None

    @property
    def spent(self) -> bool:
        return self.produced or self.failure is not None

    @property
    def work(self) -> Artifact | None:
        """Its artifact, unless that is only the text of a refusal or of a reply that was cut off."""
        artifact = self.artifact
        return (
            artifact
            if artifact and (self.produced or (artifact.kind != "text" and not artifact.empty))
            else None
        )

    @property
    def action(self) -> Action | None:
        """What its grade or its failure calls for."""
        outcome = self.grade or self.failure
        return outcome.action if outcome else None

    @property
    def critique(self) -> str:
        return self.grade.critique if self.grade else self.failure.reason if self.failure else ""

    @property
    def cost_usd(self) -> float:
        return sum(call.cost_usd for call in self.calls)

    def replayable(self, role: Role) -> list[Call]:
        """The recorded turns of that role, in order."""
        return [call for call in self.calls if call.replayable and call.started.role == role]

    def forget(self, role: Role) -> None:
        """Have that role start afresh. Its calls stay on record."""
        for call in self.replayable(role):
            call.replayable = False

    def shortfall(self) -> str:
        """In one line, why this attempt did not pass."""
        if self.grade is None:
            return self.failure.reason if self.failure else "it was not graded"
        grade = self.grade
        reasons = [
            *(f"broke the rule {violation.rule}" for violation in grade.rules.violations),
            *(f"failed the check {check.name}" for check in grade.checks if not check.passed),
            *(
                f"scored {each.score:g}/{each.out_of} for {each.name} (floor {each.floor:g})"
                for each in grade.dimensions
                if each.score < each.floor
            ),
        ]
        if self.artifact and self.artifact.empty:
            reasons.insert(0, "was empty")
        return "the work " + (", ".join(reasons) or f"scored {grade.score:g}/100 ({grade.verdict})")
