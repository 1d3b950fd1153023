"""The rules of a task's life: which state follows which, and under what condition.

`TABLE` is the only authority on state. `Guards` holds its conditions, and `advance` is the only way to move.
"""

import time
from typing import Any, Literal

from transitions import Machine, MachineError

from orchestrator.loop import policy
from orchestrator.model.attempt import PERSON
from orchestrator.model.event import Entry, Event
from orchestrator.model.history import History
from orchestrator.model.status import SETTLED, WORKING, State

Trigger = Literal[
    "start", "produce", "consult", "decide", "hand_off", "pause", "resume", "reload",
    "approve", "reject", "retry", "submit", "abandon", "cancel", "restart", "revise", "recheck", "regrade",
    "uphold", "steer",
]  # fmt: skip

DECISIONS = ("approve", "reject", "retry", "steer")
"""Their guards ask how the task stood when a person decided. The others' ask what the event has brought."""

QUEUED, GENERATING, SCORING, JUDGING = State.QUEUED, State.GENERATING, State.SCORING, State.JUDGING
RETRYING, ESCALATING = State.RETRYING, State.ESCALATING
REJECTED, CANCELLED = State.REJECTED, State.CANCELLED
PAUSED, HANDOFF, ACCEPTED = State.PAUSED, State.HANDOFF, State.ACCEPTED


class Guards:
    """The conditions of the table. Each reads one task's history, and none does I/O."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.state = history.state

    def passed(self) -> bool:
        """The gate has passed the attempt that it graded last."""
        graded = self.history.graded
        return bool(graded and graded.grade and graded.grade.passed)

    def still_passes(self) -> bool:
        """Accepted work has passed its checks on the present start."""
        return self.history.accepted is not None

    def was_approved(self) -> bool:
        """The work that has failed its recheck was a person's choice, so a person chooses again."""
        return self.history.outdated is not None

    def rechecking(self) -> bool:
        """The task's work was accepted, and waits for a recheck."""
        return self.history.rechecking is not None

    def was_rejected(self) -> bool:
        """The decision that a pruned run has left for the task is a rejection."""
        return bool(self.history.decision and self.history.decision.action == "reject")

    def ladder_unused(self) -> bool:
        """Only work from before the task was revised has been graded."""
        return not self.history.spent

    def sent_back(self) -> bool:
        """A person has asked for another attempt, which has not been made yet."""
        return self.history.retry is not None

    def asked(self) -> bool:
        """The worker's question waits for its answer."""
        return self.history.question is not None

    def attempt_to_come(self) -> bool:
        """A worker that we run is to make an attempt."""
        return not (self.external() or self.rechecking())

    def worker_has_it(self) -> bool:
        """The attempt under way is a new one by a worker that we run: no stored work, and no person's."""
        return not (self.external() or self.work_to_regrade() or self.history.current.worker == PERSON)

    def checks_cannot_run(self) -> bool:
        """A set-up problem paused the scoring. The work may be its cause, as when it fills the disk."""
        return self.history.checks_cannot_run

    def external(self) -> bool:
        """Someone else runs the worker."""
        return self.history.task.external

    def awaits_submission(self) -> bool:
        """An external worker has the task, and no attempt of ours is under way."""
        return self.history.awaits_submission

    def work_to_regrade(self) -> bool:
        """Stored work is to be graded again, after a reload or since its failing tests are set aside."""
        return bool(self.history.regrading)

    def attempts_left(self) -> bool:
        """The last attempt may be followed by another on the same rung."""
        return self.sent_back() or (self._on_ladder("retry") and self._rung_has_room())

    def second_opinion_left(self) -> bool:
        """Independent tests alone stopped the last attempt, and its rung can make another."""
        return (
            self._on_ladder("escalate") and self.history.spent[-1].stopped_by_tester and self._rung_has_room()
        )

    def rung_left(self) -> bool:
        """The last attempt may be followed by one on a higher rung."""
        history = self.history
        return self._on_ladder("retry", "escalate") and history.spent[-1].rung < len(history.workflow.ladder)

    def _rung_has_room(self) -> bool:
        spent, ladder = self.history.spent, self.history.workflow.ladder
        rung = spent[-1].rung
        return rung <= len(ladder) and sum(each.rung == rung for each in spent) < ladder[rung - 1].attempts

    def _on_ladder(self, *actions: str) -> bool:
        spent = self.history.spent
        return bool(spent) and not spent[-1].off_ladder and spent[-1].action in actions

    def __getattr__(self, name: str) -> bool:
        """The guards `paused_in_STATE`."""
        if not name.startswith("paused_in_"):
            raise AttributeError(name)
        return name == f"paused_in_{self.history.paused_in}"


def _row(
    trigger: Trigger, sources: list[State], destination: State | None, guard: str | None = None
) -> dict[str, Any]:
    return {"trigger": trigger, "source": sources, "dest": destination, "conditions": guard}


# Of the rows for one trigger and source, the first whose guard holds is taken.
# With no destination, the task stays where it is.
TABLE = [
    _row("start", [QUEUED, RETRYING, ESCALATING], GENERATING),
    _row("produce", [GENERATING], SCORING),
    _row("consult", [SCORING], JUDGING),
    _row("decide", [SCORING, JUDGING], ACCEPTED, "passed"),
    _row("decide", [SCORING, JUDGING], SCORING, "work_to_regrade"),
    _row("decide", [SCORING, JUDGING], RETRYING, "ladder_unused"),
    _row("decide", [GENERATING, SCORING, JUDGING], RETRYING, "attempts_left"),
    _row("decide", [GENERATING, SCORING, JUDGING], ESCALATING, "rung_left"),
    _row("decide", [SCORING, JUDGING], RETRYING, "second_opinion_left"),
    _row("decide", [GENERATING, SCORING, JUDGING], HANDOFF),
    _row("approve", [HANDOFF, *SETTLED], ACCEPTED),
    _row("reject", [HANDOFF, ACCEPTED], REJECTED),
    _row("retry", [HANDOFF, *SETTLED], RETRYING),
    _row("reject", [QUEUED, PAUSED], REJECTED, "rechecking"),
    _row("retry", [QUEUED, PAUSED], RETRYING, "rechecking"),
    _row("approve", [PAUSED], ACCEPTED, "sent_back"),
    _row("reject", [PAUSED], REJECTED, "sent_back"),
    _row("retry", [PAUSED], RETRYING, "sent_back"),
    _row("reject", [PAUSED], REJECTED, "checks_cannot_run"),
    _row("retry", [PAUSED], RETRYING, "checks_cannot_run"),
    _row("steer", [QUEUED, RETRYING, ESCALATING], None, "attempt_to_come"),
    _row("steer", [GENERATING, SCORING, JUDGING], GENERATING, "worker_has_it"),
    _row("steer", [HANDOFF], GENERATING, "asked"),
    _row("submit", [HANDOFF], SCORING),
    _row("submit", [GENERATING], SCORING, "awaits_submission"),
    _row("restart", [*WORKING, PAUSED, HANDOFF, ACCEPTED], QUEUED),
    _row("uphold", [QUEUED], REJECTED, "was_rejected"),
    _row("uphold", [QUEUED], CANCELLED),
    _row("revise", [*State], QUEUED),
    _row("recheck", [QUEUED], ACCEPTED, "still_passes"),
    _row("recheck", [QUEUED], HANDOFF, "was_approved"),
    _row("recheck", [QUEUED], None),
    _row("regrade", [QUEUED], SCORING, "work_to_regrade"),
    _row("regrade", [QUEUED], None),
    _row("reload", [*WORKING, PAUSED, HANDOFF], SCORING, "work_to_regrade"),
    _row("reload", [HANDOFF], RETRYING, "attempts_left"),
    _row("reload", [HANDOFF], ESCALATING, "rung_left"),
    _row("reload", [HANDOFF], RETRYING, "second_opinion_left"),
    _row("reload", [*WORKING, PAUSED, HANDOFF], None),
    _row("hand_off", [*WORKING], HANDOFF),
    _row("abandon", [*WORKING, PAUSED], HANDOFF, "external"),
    _row("pause", [*WORKING], PAUSED),
    *(_row("resume", [PAUSED], state, f"paused_in_{state}") for state in WORKING),
    _row("cancel", [*WORKING, PAUSED, HANDOFF], CANCELLED),
]

MACHINE = Machine(model=None, states=State, transitions=TABLE, initial=QUEUED, auto_transitions=False)
_UNGUARDED = {(row["trigger"], source) for row in TABLE if not row["conditions"] for source in row["source"]}
_ALWAYS: dict[tuple[Trigger, State], State] = {}


def allows(history: History, trigger: Trigger) -> bool:
    """Whether the trigger is allowed in the task's state. The history is not changed."""
    if (trigger, history.state) in _UNGUARDED:
        return True
    event = MACHINE.events[trigger]
    return history.state.name in event.transitions and event.trigger(Guards(history))


def _fire(guards: Guards, trigger: Trigger) -> None:
    """Move `guards.state`. Where no guard is asked, the machine's first answer holds for every task."""
    move, event = (trigger, guards.state), MACHINE.events[trigger]
    if move in _ALWAYS:
        guards.state = _ALWAYS[move]
        return
    has_guard = event.transitions[guards.state.name][0].conditions
    event.trigger(guards)
    if not has_guard:
        _ALWAYS[move] = guards.state


def advance(history: History, event: Event, trigger: Trigger | None = None) -> Entry:
    """Add an event to a history and fire its trigger. The entry is for the caller to record.

    Raises `MachineError`, and leaves the history as it was, for a trigger that the table does not allow.
    """
    if trigger and not allows(history, trigger):
        raise MachineError(f"The table does not allow {trigger} from {history.state}.")
    attempt = history.current.number if history.regrading else None
    guards = Guards(history)
    if trigger in DECISIONS:
        _fire(guards, trigger)
    history.apply(event)
    if trigger and trigger not in DECISIONS:
        _fire(guards, trigger)
    if trigger == "decide" and guards.state is HANDOFF:
        event = event.model_copy(update={"handed_off": policy.handoff(history)})
    entry = Entry(event, guards.state, time.time(), attempt or len(history.attempts) or None)
    history.enter(entry)
    return entry


GROUP = "working"


def mermaid() -> str:
    """Draw the state machine as Mermaid. Transitions that all working states share are drawn once."""
    edges: dict[tuple[str, str, str], None] = {}
    for trigger, event in MACHINE.events.items():
        for transition in (each for rows in event.transitions.values() for each in rows):
            guards = [condition.func for condition in transition.conditions]
            label = " ".join([trigger, *(f"if {guard}" for guard in guards)]).replace("_", " ")
            if trigger == "resume":
                edges[State.PAUSED, GROUP, "resume where it was"] = None
            elif transition.dest:
                edges[transition.source.lower(), str(transition.dest).lower(), label] = None
    shared = {(to, label) for _, to, label in edges if all((state, to, label) in edges for state in WORKING)}
    drawn = dict.fromkeys(
        (GROUP if source in WORKING and (to, label) in shared else source, to, label)
        for source, to, label in edges
    )
    lines = [
        f"state {GROUP} {{",
        *(f"    {state}" for state in WORKING),
        "}",
        f"[*] --> {State.QUEUED}",
        *(f"{source} --> {to}: {label}" for source, to, label in drawn),
        *(f"{state} --> [*]" for state in SETTLED),
    ]
    return "\n    ".join(["stateDiagram-v2", *lines])
