"""The status of tasks and runs, and default settings. Plain dataclasses, as pydantic is slow to import."""

from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from typing import Any, Literal

AcceptedBy = Literal["gate", "human"]
Remedy = Literal["resume", "reload", "budget", "wait", "prune", "judge"]
"""What gets a task past a pause. `journal/remedies.py` words it for a run and a store."""
Figure = Literal["score", "confidence"]
"""What `calibrate` can find a threshold for."""

JOBS = 4
BUDGET_USD = 25.0
MAX_WRONG = 0.05
CONFIDENCE = 0.95


class State(StrEnum):
    """The states of a task."""

    QUEUED = "queued"
    GENERATING = "generating"
    SCORING = "scoring"
    JUDGING = "judging"
    RETRYING = "retrying"
    ESCALATING = "escalating"
    PAUSED = "paused"
    HANDOFF = "handoff"
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    CANCELLED = "cancelled"


WORKING = (State.QUEUED, State.GENERATING, State.SCORING, State.JUDGING, State.RETRYING, State.ESCALATING)
UNDER_WAY = WORKING[1:]
SETTLED = (State.ACCEPTED, State.REJECTED, State.CANCELLED)


@dataclass(frozen=True, slots=True)
class TaskStatus:
    """A summary of one task: its state, attempts, score and cost."""

    run: str
    id: str
    state: State
    attempts: int
    """Those that gave work or failed. One that an outage interrupted is not spent."""
    accepted_by: AcceptedBy | None
    reason: str | None
    cause: str | None
    """One word for `reason`, by which the inbox groups tasks."""
    score: float | None
    cost_usd: float
    cost_estimated: bool
    _: KW_ONLY
    proved: bool | None = None
    """Whether some test fails without the work and passes with it. None where no tests ran."""
    delivered: str | None = None
    """Where the accepted work was last applied or landed, in words."""
    flagged: Literal["audit", "taken back"] | None = None
    """Why the accepted work is known to be bad: an audit said so, or a copy in another run was taken back."""
    superseded_by: str | None = None
    """A later run of the same files, which took this handed-off or paused task out of the inbox."""
    remedy: Remedy | None = None
    """One word for the way on from a pause, which `reason` ends with."""
    confidence: float | None = None
    """From 0 to 100: how likely the judge thinks it that the work is right. None if it did not say."""
    open_choice: str | None = None
    """A choice that the task left open, as the judge's question."""
    checked: str | None = None
    """Which checks the work passed and failed, in words. None if it had none."""
    judged: bool = False
    """Whether a judge read the work. Otherwise `score` is only what the rules left."""
    reviewed: bool = False
    """A person has approved the accepted work, or marked this very work as reviewed."""
    doing: str | None = None
    """The latest step of a busy task, such as a check or a tool call."""
    busy_seconds: float | None = None
    """For how long its present owner has worked on it."""

    @property
    def ref(self) -> str:
        """`RUN/ID`, which names this task whatever is run later."""
        return f"{self.run}/{self.id}"

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in TaskStatus.__slots__}


@dataclass(frozen=True, slots=True)
class TaskStep:
    """Something that a busy task began to do, with its time and its cost until then."""

    number: int
    """Higher than that of any earlier step of the task."""
    at: str
    text: str
    busy_seconds: float
    cost_usd: float


@dataclass(frozen=True, slots=True)
class Activity:
    """What a task is doing, and its latest steps, oldest first."""

    status: TaskStatus
    steps: tuple[TaskStep, ...]


@dataclass(frozen=True, slots=True)
class RunStatus:
    """A run and its tasks."""

    run: str
    budget_usd: float
    cost_usd: float
    cost_estimated: bool
    tasks: tuple[TaskStatus, ...]
    interrupted: bool = False
    """It has tasks that are ready, and no process that works on them."""

    @property
    def accepted(self) -> bool:
        """Whether every task was accepted."""
        return all(task.state is State.ACCEPTED for task in self.tasks)

    def to_json(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in RunStatus.__slots__}
        return fields | {"tasks": [task.to_json() for task in self.tasks]}


@dataclass(frozen=True, slots=True)
class RunSummary:
    """A run, with the number of its tasks in each state."""

    run: str
    created: str
    source: str
    cost_usd: float
    cost_estimated: bool
    states: dict[str, int]
    interrupted: bool = False

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in RunSummary.__slots__}


RunName = str | RunStatus | RunSummary
TaskName = str | TaskStatus
"""A task's id, in the latest run that has it; `RUN/ID`; or a status that a method gave."""


@dataclass(frozen=True, slots=True)
class Progress:
    """One event of a run, as it is recorded."""

    run: str
    task: str | None
    """None for news of the run itself."""
    event: str
    state: State | None
    message: str
    """For a person. Empty when the event is not worth a line."""
    cost_usd: float = 0
    """What this event added to the cost."""
    to_do: int = 0
    """With the event `driving`, which opens a run: the tasks that are not yet settled or handed off."""
