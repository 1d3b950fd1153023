"""What the journal records.

A stored event is never changed, and values equal to their default are not stored. So in any record that an
event holds, a field may only be added, with a default, and no default may change.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import Field

from orchestrator.model.agent import AgentSpec, Reply, Role, ToolResult
from orchestrator.model.artifact import Artifact
from orchestrator.model.base import Blob, Record, Text
from orchestrator.model.errors import HandoffCause, PauseCause
from orchestrator.model.grade import Baseline, Evidence, Grade
from orchestrator.model.identity import fingerprint, hash_of_form
from orchestrator.model.status import AcceptedBy, Remedy, State
from orchestrator.model.task import TaskSpec
from orchestrator.model.workflow import SharedWorkflow, WorkflowSpec

KINDS: dict[str, type["Event"]] = {}


class Event(Record):
    """Something that happened to a task or a run."""

    kind: ClassVar[str]
    always_kept: ClassVar[bool] = False
    """Recorded even for an owner that lost its claim, since it was paid for or cannot be undone."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        KINDS[cls.kind] = cls


@dataclass(frozen=True, slots=True)
class Entry:
    """An event, when it happened, and the state that it led to (None in a run's stream)."""

    event: Event
    state: State | None
    at: float
    attempt: int | None = None


class Source(Record):
    """Where a run's tasks came from, so that `resume --reload` can read them again."""

    tasks: tuple[str | dict[str, Any], ...] = ()
    """Paths, and tasks given on the command line. Empty for Python objects."""
    workflow: str | None = None
    only: tuple[str, ...] = ()
    limit: int | None = None


class RunStarted(Event):
    kind = "run_started"
    source: Source
    budget_usd: float
    fresh: bool = False


class RunChanged(Event):
    kind = "run_changed"
    source: Source | None = None
    budget_usd: float | None = None
    by_default: bool = False
    """Nobody chose that budget: it is the default one, given anew for new work."""


class WaitSet(Event):
    """How long the run waits for a provider from now on. None is the default."""

    kind = "wait_set"
    seconds: float | None = None


class Created(Event):
    kind = "created"
    task: TaskSpec
    workflow: SharedWorkflow
    fingerprint: str
    """Equal for the same task behind the same gate, on any start."""
    scripts: dict[str, str] = {}
    """The hash of each file outside the workspace that a check or `setup` names."""

    @classmethod
    def of(cls, task: TaskSpec, workflow: WorkflowSpec, scripts: dict[str, str] | None = None) -> Self:
        return cls(
            task=task, workflow=workflow, fingerprint=fingerprint(task, workflow), scripts=scripts or {}
        )

    @property
    def form(self) -> str:
        return hash_of_form(self.task, self.workflow, self.scripts)


class Reloaded(Created):
    """The task goes on in this form, from where it is."""

    kind = "reloaded"


class Revised(Created):
    """The task is queued again in this form. Its stored work is rechecked or graded before more is bought."""

    kind = "revised"
    reason: Text


class Moved(Event):
    """The task's file now gives it another start, which it takes when it next begins."""

    kind = "moved"
    task: TaskSpec


class Dropped(Event):
    """The task is no longer in its file. It rests as it is until it is put back."""

    kind = "dropped"


class Copied(Event):
    """The events so far are those of the same task in another run, which bears their cost."""

    kind = "copied"
    run: str


class Carried(Event):
    """In formats 1 and 2: the task was accepted, unchanged, in an earlier run."""

    kind = "carried"
    run: str
    task: TaskSpec
    rung: int
    worker: Text
    artifact: Artifact
    grade: Grade | None
    accepted_by: AcceptedBy
    in_start: bool = False
    """The work is already in this run's starting commit."""
    inputs: dict[str, str] = {}


class Prepared(Event):
    kind = "prepared"
    baseline: Baseline
    task: TaskSpec | None = None
    """The task with the results of those that it needs, if it needs any."""
    draft: Artifact | None = None
    """The accepted work of an earlier phase, for the first attempt to carry on from."""
    inputs: dict[str, str] = {}
    """The name of the work that it took in from each task that it needs."""


class AttemptStarted(Event):
    kind = "attempt_started"
    number: int
    rung: int
    worker: Text
    prompt: tuple[Text, ...] = ()
    """For an external worker, to which no call of ours brings it."""


class CallStarted(Event):
    kind = "call_started"
    attempt: int
    role: Role
    turn: int
    try_: Annotated[int, Field(alias="try")]
    agent: Text
    system: Text = ""
    prompt: tuple[Text, ...] = ()
    """In parts. Empty for a later turn of a worker, which only adds tool results."""
    max_tokens: int
    reserved_usd: float = 0
    presumed_usd: float | None = None
    """What it is charged if it is lost before it has reported anything, where that is not its reservation."""
    batch_key: str = ""
    """For a call that goes in a batch: its id there. Such a call outlives its owner."""

    @property
    def call(self) -> str:
        return f"{self.attempt}/{self.role}/{self.turn}/{self.try_}"


class CallReported(Event):
    """What a call in flight says that it has cost so far."""

    kind = "call_reported"
    always_kept = True
    call: str
    cost_usd: float


class CallFinished(Event):
    kind = "call_finished"
    always_kept = True
    call: str
    reply: Reply
    seconds: float
    artifact: Artifact | None = None
    """What a worker left. It is recorded with the reply because a workspace does not outlive a crash."""
    discarded: Annotated[bool, Field(alias="spoilt")] = False
    """The budget cut this reply short, or this machine could not keep its work. The agent is not to blame."""


class CallLost(Event):
    """The call was in flight when its owner stopped."""

    kind = "call_lost"
    always_kept = True
    call: str
    cost_usd: float
    interrupted: bool = False
    """Its owner ended it, since the task was cancelled, steered or taken away."""


class Drafted(Event):
    """The edits that a worker had made when it was interrupted, or when its owner died."""

    kind = "drafted"
    always_kept = True
    attempt: int
    artifact: Artifact


class Batched(Event):
    """The call is about to go in a batch of `size` requests or, with `batch`, has gone in that one."""

    kind = "batched"
    always_kept = True
    call: str
    at: float
    size: int
    batch: str | None = None


class WaitStarted(Event):
    """The task waits for a provider, and will call it again at `until`, in seconds since the epoch."""

    kind = "wait_started"
    reason: Text
    until: float


class WaitEnded(Event):
    kind = "wait_ended"


class ToolsUsed(Event):
    kind = "tools_used"
    call: str
    results: tuple[ToolResult, ...]
    seconds: float


class Produced(Event):
    """The worker's artifact goes to the gate."""

    kind = "produced"


class Asked(Event):
    """The worker needs a decision. Its attempt stays open for the answer."""

    kind = "asked"
    question: Text


class Handoff(Record):
    """Why an attempt's outcome sent its task to a person."""

    cause: HandoffCause
    reason: Text


class Failed(Event):
    """The attempt gave nothing to grade."""

    kind = "failed"
    action: Literal["retry", "escalate"]
    reason: Text
    gave_up: bool = False
    artifact: Artifact | None = None
    """What a worker that ran out of turns had done, for the next attempt to carry on from."""
    handed_off: Handoff | None = None


class Merged(Event):
    """An attempt's work was merged onto the task's present start."""

    kind = "merged"
    attempt: int
    artifact: Artifact | None
    """None if it conflicts or nothing is left of it. No later attempt then goes on from it."""


class Offered(Event):
    """These attempts, from before the task was revised, go to the gate in this order."""

    kind = "offered"
    attempts: tuple[int, ...]


class Rechecked(Event):
    """Work that had been accepted was merged onto the present start, and its checks were run there."""

    kind = "rechecked"
    attempt: int
    artifact: Artifact | None = None
    """The work on that start, if it passes."""
    problem: Text | None = None
    red: tuple[str, ...] = ()
    """The checks that it fails."""
    handed_off: Handoff | None = None


class Submitted(Event):
    """Work from an external worker, or a person's version of handed-off work."""

    kind = "submitted"
    artifact: Artifact
    by: Text
    handoff: int | None = None
    note: Text | None = None
    task: TaskSpec | None = None
    """The task as it now stands, where an external worker's starting point has moved."""


class Frozen(Event):
    """The independent tests are written, and every attempt is held to these files."""

    kind = "tests_frozen"
    files: dict[str, Blob]


class Scored(Event):
    """The rules, the checks and any independent tests have run on the work."""

    kind = "scored"
    evidence: Evidence


class Graded(Event):
    kind = "graded"
    grade: Grade
    regrade: tuple[int, ...] = ()
    """The earlier attempts that are to be graded again next."""
    handed_off: Handoff | None = None


class Worked(Event):
    """Time was spent on the task outside any call, on set-up and checks."""

    kind = "worked"
    seconds: float


class Paused(Event):
    kind = "paused"
    cause: PauseCause
    reason: Text
    remedy: Remedy | None = None


class Resumed(Event):
    kind = "resumed"


class Recovered(Event):
    """The task was taken over from an owner that died."""

    kind = "recovered"


class HandedOff(Event):
    """The task was handed to a person for a reason other than a grade."""

    kind = "handed_off"
    cause: HandoffCause
    reason: Text


class Decided(Event):
    kind = "decided"
    action: Literal["approve", "reject", "cancel", "retry", "steer"]
    """`steer` gives guidance, or the answer to a question, to the attempt that is being made."""
    by: Text
    handoff: int | None = None
    """The handoff that it answers, counted from 1."""
    note: Text | None = None
    attempt: int | None = None
    guidance: Text | None = None
    worker: AgentSpec | None = None
    inputs: dict[str, str] | None = None
    """With an approval: the name of the accepted work of each task that this one needs."""


class Restarted(Event):
    """The task begins again from another start, so its earlier attempts no longer count."""

    kind = "restarted"
    reason: Text
    task: TaskSpec | None = None
    """The task on its new base. Formats 1 and 2 left it out where a task that it needs was taken back."""
    draft: Artifact | None = None
    """The earlier work on that base. With a `task`, `reason` is the worker's critique."""
    rung: int = 1
    revises: str | None = None
    """The hash of the landed work that the draft is, where the task goes back for its pull request."""
    feedback: tuple[str, ...] = ()
    """GitHub's ids of the comments and CI runs that it goes back for."""


class Delivered(Event):
    """Accepted work was applied to a checkout or, with a `commit`, landed on a branch."""

    kind = "delivered"
    always_kept = True
    artifact_hash: str
    path: Text
    branch: Text | None = None
    commit: str | None = None
    pull_request: Text | None = None

    @property
    def where(self) -> str:
        if self.pull_request:
            return f"landed in {self.pull_request}"
        if self.commit:
            return f"landed on {self.branch} as {self.commit[:12]}"
        return "applied to the project's folder" if self.path == "." else f"applied to {self.path}"


class Marked(Event):
    """A person marked accepted work as reviewed, or took that mark off."""

    kind = "marked"
    always_kept = True
    seal: str
    """The `History.seal` of what they saw."""
    by: Text
    reviewed: bool = True


class Notified(Event):
    """A notice was sent to one notifier or, with an `error`, could not be."""

    kind = "notified"
    always_kept = True
    to: str = ""
    """The notifier's key. Formats 1 and 2 had only `on_handoff`, and left it out."""
    handoff: int = 0
    mark: str = ""
    """Which pause or end it told of, where it was no handoff."""
    error: Text | None = None
    target: Text | None = None
    """The command or URL as `notify` has it. None for `on_handoff`."""

    @property
    def failure(self) -> str:
        name = f"The notice to {self.target}" if self.target else "on_handoff"
        return f"{name} failed, and the next resume sends it again: {self.error}"


class Sampled(Event):
    """Tasks of this run were drawn for an audit. It is recorded before any of the audit's labels."""

    kind = "sampled"
    audit: str
    by: Text
    population: int
    """How many of this run's tasks the gate had accepted, all of which had the same chance."""
    tasks: tuple[str, ...]
    command: Text | None = None
    """What is to label them, unless a person is."""


class Labelled(Event):
    """A person or a command labelled accepted work as good or bad."""

    kind = "labelled"
    always_kept = True
    artifact_hash: str
    good: bool | None
    """None for an artifact that was skipped."""
    by: Text
    command: Text | None = None
    """What gave the label. `by` then only ran it."""
    note: Text | None = None
    timed_out: bool = False

    @property
    def words(self) -> str:
        """What it says and who gave it, for a message."""
        said = {True: "good", False: "bad", None: "skipped"}[self.good]
        return f"the label '{said}' from {self.command or self.by}" + (f" ({self.note})" if self.note else "")


E = TypeVar("E", bound=Event)


def events_of(kind: type[E], entries: Iterable[Entry]) -> list[E]:
    """The events of that kind, in order."""
    return [entry.event for entry in entries if isinstance(entry.event, kind)]


def standing_label(labels: Sequence[Labelled]) -> Labelled | None:
    """The latest label, except that no command clears work that a person last called bad."""
    personal = [label for label in labels if label.command is None]
    if personal and personal[-1].good is False:
        return personal[-1]
    return labels[-1] if labels else None
