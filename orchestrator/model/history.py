"""Rebuilds a task's attempts, calls and current state from its events."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from orchestrator.model import event as e
from orchestrator.model.agent import AgentSpec, Reply, Role, ToolResult
from orchestrator.model.artifact import Artifact
from orchestrator.model.errors import NextStep, OrchestratorError
from orchestrator.model.grade import (
    Action,
    Baseline,
    Evidence,
    Grade,
    IndependentRun,
)
from orchestrator.model.status import WORKING, AcceptedBy, Remedy, State
from orchestrator.model.task import RepoSpec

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
    def loss(self) -> e.CallLost:
        """The event that gives this call up. It charges what the call reported, or else what was presumed."""
        started = self.started
        presumed = started.reserved_usd if started.presumed_usd is None else started.presumed_usd
        return e.CallLost(call=started.call, cost_usd=self.reported_usd or presumed)

    @property
    def cost_estimated(self) -> bool:
        return self.reply.cost_estimated if self.reply else self.cost_usd > 0


@dataclass(slots=True)
class Attempt:
    """One try at the task by one worker."""

    number: int
    rung: int
    worker: str
    off_ladder: bool = False
    """A person asked for it or made it, so no further attempt follows by itself."""
    external_prompt: tuple[str, ...] = ()
    calls: list[Call] = field(default_factory=list)
    artifact: Artifact | None = None
    unfinished: Artifact | None = None
    """The edits that its worker had made when the money ran out, for the next call to carry on from."""
    produced: bool = False
    failure: e.Failed | None = None
    evidence: Evidence | None = None
    grade: Grade | None = None

    @property
    def spent(self) -> bool:
        return self.produced or self.failure is not None

    @property
    def work(self) -> Artifact | None:
        """Its artifact, unless that is only the text of a refusal or of a reply that was cut off."""
        left_files = self.artifact and self.artifact.kind != "text" and not self.artifact.empty
        return self.artifact if self.produced or left_files else None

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

    def forget(self, role: Role) -> None:
        """Stop replaying that role's calls, so that it starts afresh. They stay on record."""
        for call in self.replayable(role):
            call.replayable = False


def _merit(attempt: Attempt) -> tuple[float, ...]:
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


class History:
    """Everything known about one task. Each kind of event is applied by the method `_on_KIND`."""

    def __init__(self, created: e.Created) -> None:
        self.given = self.task = created.task
        """`given` is the task as loaded; `task` also holds the results of those that it needs."""
        self.workflow, self.fingerprint = created.workflow, created.fingerprint
        self.state = self.paused_in = State.QUEUED
        self._paused_for: str | None = None
        self.entries: list[e.Entry] = []
        self.attempts: list[Attempt] = []
        self.calls: dict[str, Call] = {}
        self.baseline: Baseline | None = None
        self.draft: Artifact | None = None
        self.tests: dict[str, bytes] = {}
        """The files of the independent tests, once they are frozen."""
        self.tested: dict[int, IndependentRun] = {}
        """What each attempt gave on those tests, even before a restart."""
        self.regrading: list[Attempt] = []
        self.graded: Attempt | None = None
        self.retry: e.Decided | None = None
        """A person's request for one more attempt, until that attempt is spent."""
        self.accepted: Attempt | None = None
        self.accepted_by: AcceptedBy | None = None
        self.carried_from: str | None = None
        self.in_start = self.was_accepted = False
        self.restart: e.Restarted | None = None
        self._superseded = 0
        """How many attempts were made before the last restart."""
        self.first_pass: Attempt | None = None
        """What the gate first accepted. It counts in measurements even after it is taken back."""
        self.deliveries: list[e.Delivered] = []
        """Where the accepted work has gone."""
        self.cause: str | None = None
        self.reason: str | None = None
        self.remedy: Remedy | None = None
        """That of the present pause."""
        self.handoffs = self.notified = self.crashes = self.tokens = 0
        self.seconds = 0.0

    @classmethod
    def of(cls, entries: Iterable[e.Entry]) -> Self:
        first, *rest = entries
        assert isinstance(first.event, e.Created)
        history = cls(first.event)
        history.entries.append(first)
        for entry in rest:
            history.apply(entry.event)
            history.enter(entry)
        return history

    def apply(self, event: e.Event) -> None:
        """Update the history with an event. The state machine reads the result to choose the next state."""
        if fold := getattr(self, f"_on_{event.kind}", None):
            fold(event)

    def enter(self, entry: e.Entry) -> None:
        """Add an entry, and move to the state that its event led to."""
        self.entries.append(entry)
        if entry.event.always_kept or entry.state is None or entry.state is self.state:
            return
        before, self.state = self.state, entry.state
        self.remedy = entry.event.remedy if isinstance(entry.event, e.Paused) else None
        if self.state is State.PAUSED:
            self.paused_in = before
        elif self.state is State.HANDOFF:
            self.handoffs += 1
            if isinstance(entry.event, e.Graded | e.Failed) and (why := entry.event.handed_off):
                self.cause, self.reason = why.cause, why.reason
        elif self.state not in (State.REJECTED, State.CANCELLED):
            self.cause = self.reason = None
        if self.state in (State.HANDOFF, State.ACCEPTED):
            self.regrading = []
        self.was_accepted |= self.state is State.ACCEPTED
        if self.state is State.ACCEPTED and self.accepted is None:
            self.accepted, self.accepted_by = self.graded, "gate"
            self.first_pass = self.first_pass or self.graded

    @property
    def current(self) -> Attempt:
        """The attempt that is being made or graded."""
        return self.regrading[0] if self.regrading else self.attempts[-1]

    @property
    def standing(self) -> list[Attempt]:
        """The attempts that were made from the task's present start."""
        return self.attempts[self._superseded :]

    @property
    def spent(self) -> list[Attempt]:
        return [attempt for attempt in self.standing if attempt.spent]

    @property
    def next_attempt(self) -> int:
        """The next attempt's number. An attempt that was begun and never finished is taken up again."""
        return len(self.attempts) + (not self.standing or self.attempts[-1].spent)

    @property
    def cost_usd(self) -> float:
        return sum(call.cost_usd for call in self.calls.values())

    @property
    def awaits_submission(self) -> bool:
        """Whether the task waits for an external worker, so that no owner has anything to do."""
        return self.task.external and self.state is State.GENERATING and self.retry is None

    @property
    def checks_cannot_run(self) -> bool:
        """Whether the latest pause was for a set-up problem in scoring."""
        return self.paused_in is State.SCORING and self._paused_for == "setup"

    @property
    def owes_notice(self) -> bool:
        return bool(
            self.state is State.HANDOFF and self.workflow.on_handoff and self.notified < self.handoffs
        )

    @property
    def uncollected(self) -> list[Call]:
        """The calls in batches whose replies have not been fetched."""
        return [call for call in self.calls.values() if call.started.batch_key and call.reply is None]

    @property
    def due(self) -> bool:
        """Whether an owner has something to do for this task."""
        active = self.state in WORKING and not self.awaits_submission
        return active or self.state is State.PAUSED or self.owes_notice or bool(self.uncollected)

    def worker(self, rung: int) -> AgentSpec:
        """The agent that makes the next attempt on that rung."""
        ladder = self.workflow.ladder
        return (self.retry and self.retry.worker) or ladder[min(rung, len(ladder)) - 1].worker

    @property
    def best(self) -> Attempt | None:
        """The attempt that `approve` takes unless it is told another. None if none left any work."""
        left = [each for each in self.standing if each.work]
        if not left:
            return None
        if self.cause == "disputed" and (disputed := [each for each in left if each.stopped_by_tester]):
            return disputed[-1]
        last = left[-1]
        is_in_checkout = self.task.external and self.task.repo
        if last.worker == PERSON or is_in_checkout or (last.produced and not last.grade):
            return last
        # Where work that passed is still to be decided on, a person has sent it back.
        sent_back = {each.grade.artifact_hash for each in left if each.grade and each.grade.passed}
        others = [each for each in left if each.grade and each.grade.artifact_hash not in sent_back]
        return last if self.retry and sent_back else max(others, key=_merit, default=last)

    @property
    def offered(self) -> Attempt | None:
        """The best attempt, while the task is handed off."""
        return self.best if self.state is State.HANDOFF else None

    @property
    def accepted_grade(self) -> Grade | None:
        return self.accepted.grade if self.accepted else None

    def attempt_with_work(self, number: int | None) -> tuple[int, Artifact]:
        """That attempt with its artifact. By default the best."""
        left = {each.number: each.work for each in self.standing if each.work}
        if not (best := self.best):
            raise OrchestratorError(
                f"No attempt at {self.task.id} has left any work.",
                NextStep(("log", self.task.id), "says why"),
            )
        if number is not None and number not in left:
            choices = ", ".join(map(str, left))
            raise OrchestratorError(
                f"{self.task.id} has no work from attempt {number}. Choose from: {choices}."
            )
        number = number or best.number
        return number, left[number]

    @property
    def first_start(self) -> RepoSpec:
        """Where a repository task started when its run began, before any need or any mending."""
        created = self.entries[0].event
        assert isinstance(created, e.Created) and created.task.repo
        return created.task.repo

    def accepted_work(self) -> Artifact:
        if self.accepted and self.accepted.artifact:
            return self.accepted.artifact
        raise OrchestratorError(
            f"{self.task.id} is {self.state}, so it has no accepted work.",
            NextStep(("log", self.task.id), "says why"),
            NextStep(("output", self.task.id, "--attempt", "N"), "prints an attempt all the same"),
        )

    def _on_reloaded(self, event: e.Reloaded) -> None:
        workers = [[rung.worker for rung in each.ladder] for each in (self.workflow, event.workflow)]
        if event.task != self.given or workers[0] != workers[1]:
            self._forget_unfinished_turns()
        asked = [
            each.model_copy(update={"checks": (), "whole_row": None, "hidden_sources": ()})
            for each in (self.given, event.task)
        ]
        if event.fingerprint != self.fingerprint:
            if asked[0] != asked[1] or event.workflow.tester != self.workflow.tester:
                self.tests = {}
                for attempt in self.attempts:
                    attempt.forget("tester")
            self.task, self.baseline, self.tested = event.task, None, {}
            self.regrading = [attempt for attempt in self.standing if attempt.produced]
            for attempt in self.regrading:
                attempt.evidence = attempt.grade = None
                attempt.forget("judge")
        self.given, self.workflow, self.fingerprint = event.task, event.workflow, event.fingerprint

    def _forget_unfinished_turns(self) -> None:
        """Have a worker that has left no artifact yet start afresh: its turns answered another prompt."""
        if self.attempts and not self.attempts[-1].artifact:
            self.attempts[-1].forget("worker")

    def _on_carried(self, event: e.Carried) -> None:
        attempt = Attempt(
            1, event.rung, event.worker, artifact=event.artifact, produced=True, grade=event.grade
        )
        self.attempts.append(attempt)
        self.task, self.carried_from, self.in_start = event.task, event.run, event.in_start
        self.accepted, self.accepted_by = attempt, event.accepted_by

    def _on_prepared(self, event: e.Prepared) -> None:
        self.task, self.baseline = event.task or self.task, event.baseline
        self.draft = event.draft or (self.restart.draft if self.restart else None)

    def _on_attempt_started(self, event: e.AttemptStarted) -> None:
        if event.number > len(self.attempts):
            self.attempts.append(Attempt(event.number, event.rung, event.worker))
        attempt = self.attempts[-1]
        attempt.rung, attempt.worker, attempt.external_prompt = event.rung, event.worker, event.prompt
        attempt.off_ladder = self.retry is not None

    def _on_call_started(self, event: e.CallStarted) -> None:
        call = Call(event)
        self.calls = self.calls | {event.call: call}  # A commit for another call may be reading the old one.
        attempt = self.attempts[event.attempt - 1]
        attempt.calls.append(call)
        if event.role == "worker":
            attempt.worker = event.agent

    def _on_call_reported(self, event: e.CallReported) -> None:
        if not (call := self.calls[event.call]).lost:
            call.reported_usd = event.cost_usd

    def _on_call_finished(self, event: e.CallFinished) -> None:
        call = self.calls[event.call]
        call.reply, call.seconds, call.artifact = event.reply, event.seconds, event.artifact
        fault = event.reply.fault
        if not (fault and (fault.transient or fault.shared)):  # A provider's outage is not the task's time.
            self.seconds += event.seconds
        self.tokens += event.reply.usage.total if event.reply.usage else 0
        if call.lost and not call.started.batch_key:  # A late reply: the next owner has already asked again.
            return
        self.crashes = 0
        call.replayable = event.reply.fault is None and not event.discarded
        if event.artifact and call.started.role == "worker":
            attempt = self.attempts[call.started.attempt - 1]
            if call.replayable:
                attempt.artifact = event.artifact
            elif event.artifact.kind != "text" and not event.artifact.empty:
                attempt.unfinished = event.artifact

    def _on_call_lost(self, event: e.CallLost) -> None:
        call = self.calls[event.call]
        call.lost = call.lost or call.reply is None

    def _on_batched(self, event: e.Batched) -> None:
        self.calls[event.call].batched = event

    def _on_wait_started(self, event: e.WaitStarted) -> None:
        self.cause, self.reason = "waiting", event.reason

    def _on_wait_ended(self, event: e.WaitEnded) -> None:
        self.cause = self.reason = None

    def _on_tools_used(self, event: e.ToolsUsed) -> None:
        self.calls[event.call].results = event.results
        self.seconds += event.seconds

    def _on_produced(self, event: e.Produced) -> None:
        self.current.produced, self.retry = True, None

    def _on_failed(self, event: e.Failed) -> None:
        self.current.failure, self.retry = event, None
        self.current.artifact = event.artifact or self.current.artifact

    def _on_submitted(self, event: e.Submitted) -> None:
        if event.handoff:
            rung = self.attempts[-1].rung if self.attempts else 1
            self.attempts.append(Attempt(len(self.attempts) + 1, rung, PERSON, off_ladder=True))
        if event.task and event.task != self.task:
            self.task, self.baseline = event.task, None
        self.current.artifact, self.current.produced = event.artifact, True
        self.retry, self.crashes = None, 0

    def _on_tests_frozen(self, event: e.Frozen) -> None:
        self.tests = event.files

    def _on_scored(self, event: e.Scored) -> None:
        self.current.evidence = event.evidence
        if event.evidence.independent:
            self.tested[self.current.number] = event.evidence.independent

    def _on_graded(self, event: e.Graded) -> None:
        self.graded, self.crashes = self.current, 0
        self.graded.grade = event.grade
        self.regrading = self.regrading[1:] or [self.attempts[number - 1] for number in event.regrade]

    def _on_worked(self, event: e.Worked) -> None:
        self.seconds += event.seconds

    def _on_paused(self, event: e.Paused) -> None:
        self.cause, self._paused_for, self.reason = event.cause, event.cause, event.reason
        if event.cause in ("judge", "tester"):
            self.current.forget(event.cause)

    def _on_recovered(self, event: e.Recovered) -> None:
        self.crashes += 1

    def _on_handed_off(self, event: e.HandedOff) -> None:
        self.cause, self.reason, self.retry = event.cause, event.reason, None

    def _on_decided(self, event: e.Decided) -> None:
        self.crashes, self.regrading = 0, []
        self._take_back()
        if event.action == "retry":
            self.retry = event
            self._forget_unfinished_turns()
        elif event.action == "approve":
            assert event.attempt
            self.accepted, self.accepted_by = self.attempts[event.attempt - 1], "human"
        else:
            done = "Rejected" if event.action == "reject" else "Cancelled"
            self.cause = None
            self.reason = f"{done} by {event.by}" + (f": {event.note}" if event.note else "")

    def _on_restarted(self, event: e.Restarted) -> None:
        self._take_back()
        if event.task is None:  # The tests rested on the work that was taken back.
            self.tests, self.tested = {}, {}
        self.given = self.task = event.task or self.given
        self.restart, self._superseded, self.regrading = event, len(self.attempts), []
        self.baseline = self.draft = self.graded = self.retry = None

    def _take_back(self) -> None:
        self.accepted = self.accepted_by = self.carried_from = None
        self.deliveries, self.in_start = [], False

    def _on_delivered(self, event: e.Delivered) -> None:
        self.deliveries.append(event)

    def _on_notified(self, event: e.Notified) -> None:
        if event.error is None:
            self.notified = max(self.notified, event.handoff)
