"""Rebuilds a task's attempts, calls and current state from its events."""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from typing import Literal, NamedTuple, Self

from orchestrator.model import event as e
from orchestrator.model.agent import AgentSpec
from orchestrator.model.artifact import Artifact
from orchestrator.model.attempt import PERSON, Attempt, Basis, Call, Ground, Guidance, merit
from orchestrator.model.base import digest
from orchestrator.model.errors import NextStep, OrchestratorError
from orchestrator.model.grade import Baseline, Grade, IndependentRun
from orchestrator.model.identity import hash_of_request, start_of
from orchestrator.model.status import SETTLED, WORKING, AcceptedBy, Remedy, State
from orchestrator.model.task import RepoSpec
from orchestrator.model.workflow import News, Notifier

NOBODY = "orchestrator"
"""Who cancels a task whose needs can never be met."""


class Used(NamedTuple):
    """Amounts of what a task's budget limits."""

    usd: float
    seconds: float
    tokens: int


class History:
    """Everything known about one task. Each kind of event is applied by the method `_on_KIND`."""

    def __init__(self, created: e.Created) -> None:
        self.given = self.task = created.task
        """`given` is the task as loaded; `task` also holds the results of those that it needs."""
        self.latest = created.task
        """The task as its file last gave it. Stored work may still be on an earlier start, in `given`."""
        self.origin = start_of(created.task)
        """The start of `latest` when `given` was last taken from it."""
        self.workflow, self.fingerprint = created.workflow, created.fingerprint
        self.scripts = created.scripts
        self.inputs: dict[str, str] = {}
        """The name of the work that it last took in from each task that it needs."""
        self.dropped = False
        self.state = self.paused_in = State.QUEUED
        self._paused_for: str | None = None
        self.entries: list[e.Entry] = []
        self.attempts: list[Attempt] = []
        self.standing: list[Attempt] = []
        """The attempts that count since the task last began. All are on its present start."""
        self.stored: list[Attempt] = []
        """Earlier attempts, which are to be offered to the gate before another is bought."""
        self.rechecking: Attempt | None = None
        """The attempt that was accepted, and is so again if it passes the checks on the present start."""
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
        self.guidance: list[Guidance] = []
        """It holds for every later attempt, until the task is edited."""
        self.questions: list[str] = []
        self.accepted: Attempt | None = None
        self.accepted_by: AcceptedBy | None = None
        self.carried_from: str | None = None
        self._last_accepted: Attempt | None = None
        self._rejected: Attempt | None = None
        """What was accepted until the last decision, if that rejected it."""
        self.decision: e.Decided | None = None
        """The last one."""
        self.outdated: e.Handoff | None = None
        """Why the last recheck gave approved work back to a person."""
        self.restart: e.Restarted | None = None
        self.first_pass: Attempt | None = None
        """What the gate first accepted. It counts in measurements even after it is taken back."""
        self.first_grade: Grade | None = None
        self._delivered: list[e.Delivered] = []
        self._marks: dict[str, bool] = {}
        self.cause: str | None = None
        self.reason: str | None = None
        self.remedy: Remedy | None = None
        """That of the present pause."""
        self.handoffs = self.crashes = self.tokens = 0
        self._heard: set[tuple[str, int | str]] = set()
        """Each notifier's key, with the number of a handoff or the mark of a pause that it was told of."""
        self.seconds = 0.0
        self._used_before = Used(0, 0, 0)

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
            if isinstance(entry.event, e.Graded | e.Failed | e.Rechecked) and (why := entry.event.handed_off):
                self.cause, self.reason = why.cause, why.reason
        elif self.state not in (State.REJECTED, State.CANCELLED):
            self.cause = self.reason = None
        if self.state in (State.HANDOFF, State.ACCEPTED):
            self.regrading = []
        if self.state is State.ACCEPTED and self.accepted is None:
            assert self.graded
            self._accept(self.graded, "gate")
            if not self.first_pass:
                self.first_pass, self.first_grade = self.graded, self.graded.grade

    @property
    def current(self) -> Attempt:
        """The attempt that is being made or graded."""
        return self.regrading[0] if self.regrading else self.attempts[-1]

    @property
    def spent(self) -> list[Attempt]:
        return [attempt for attempt in self.standing if attempt.spent]

    @property
    def open_attempt(self) -> Attempt | None:
        """The attempt that was begun and is not finished."""
        is_open = self.attempts and self.attempts[-1] in self.standing and not self.attempts[-1].spent
        return self.attempts[-1] if is_open else None

    @property
    def next_attempt(self) -> int:
        """The next attempt's number. An open attempt is taken up again."""
        return len(self.attempts) if self.open_attempt else len(self.attempts) + 1

    @property
    def question(self) -> str | None:
        """What the worker has asked, while the task waits for the answer."""
        return self.questions[-1] if self.cause == "question" else None

    @property
    def in_flight(self) -> list[Call]:
        """The calls that have no outcome yet, apart from those in batches, which outlive their owner."""
        calls = self.calls.values()
        return [call for call in calls if not (call.reply or call.lost or call.started.batch_key)]

    @property
    def in_start(self) -> bool:
        """Whether the last recheck found the accepted change in the start."""
        rechecked = self.accepted and self.accepted.rechecked
        return bool(rechecked and rechecked[1].kind == "patch" and not rechecked[1].patch)

    @property
    def awaits_recheck(self) -> bool:
        return self.rechecking is not None and self.state not in SETTLED

    def before_recheck(self) -> Self:
        """A copy in which the work that awaits a recheck is still accepted, on its own start."""
        assert self.rechecking
        earlier = copy(self)
        earlier.accepted, earlier.accepted_by = self.rechecking, self.rechecking.accepted_by
        earlier._stand_on(self.rechecking)  # noqa: SLF001
        return earlier

    @property
    def deliveries(self) -> list[e.Delivered]:
        """Where the accepted work has gone."""
        work = self.accepted and self.accepted.artifact
        return [each for each in self._delivered if work and each.artifact_hash == work.hash]

    @property
    def seal(self) -> str | None:
        """Names the accepted work with what it was asked to do. Two starts can lead to one tree."""
        if not (work := self.accepted and self.accepted.artifact):
            return None
        return digest(hash_of_request(self.latest) + work.hash + digest(work.patch))

    @property
    def is_reviewed(self) -> bool:
        """Whether a person has approved the accepted work, or marked it as it now is."""
        if self.accepted_by == "human":
            return True
        return bool(self._marks) and self._marks.get(self.seal or "", False)

    @property
    def delivery(self) -> Literal["land", "apply", "output"] | None:
        """The command that hands over the accepted work. None if there is none, or the user has it."""
        if not self.accepted or self.in_start or self.task.external:
            return None
        if self.task.repo and not self.task.read_only:
            return "land"
        return "apply" if self.task.output or self.accepted_work().kind != "text" else "output"

    @property
    def is_doomed(self) -> bool:
        """Whether it was cancelled only because a task that it needs was given up."""
        return self.state is State.CANCELLED and bool(self.decision and self.decision.by == NOBODY)

    @property
    def is_decided(self) -> bool:
        """Whether a person has settled it."""
        return self.state in SETTLED and self.accepted_by != "gate" and not self.is_doomed

    def labels(self, artifact_hash: str) -> list[e.Labelled]:
        """The labels of that work, in order."""
        return [each for each in e.events_of(e.Labelled, self.entries) if each.artifact_hash == artifact_hash]

    @property
    def label(self) -> e.Labelled | None:
        """The standing label of the accepted work."""
        return e.standing_label(self.labels(self.accepted_work().hash)) if self.accepted else None

    def as_revised(self, reason: str) -> e.Revised:
        """The event that queues the task again, unedited."""
        keys = {"workflow": self.workflow, "fingerprint": self.fingerprint, "scripts": self.scripts}
        return e.Revised.model_validate(keys | {"task": self.latest, "reason": reason})

    @property
    def cost_usd(self) -> float:
        return sum(call.cost_usd for call in self.calls.values())

    @property
    def used(self) -> Used:
        """What counts against the task's budget: all since it was last revised."""
        usd, seconds, tokens = self._used_before
        return Used(self.cost_usd - usd, self.seconds - seconds, self.tokens - tokens)

    @property
    def awaits_submission(self) -> bool:
        """Whether the task waits for an external worker, so that no owner has anything to do."""
        return self.task.external and self.state is State.GENERATING and self.retry is None

    @property
    def checks_cannot_run(self) -> bool:
        """Whether the latest pause was for a set-up problem in scoring."""
        return self.paused_in is State.SCORING and self._paused_for == "setup"

    @property
    def news(self) -> News | None:
        """What there is to tell a notifier."""
        if self.state is State.HANDOFF:
            return "question" if self.cause == "question" else "handoff"
        return "pause" if self.state is State.PAUSED else None

    @property
    def pause_mark(self) -> str:
        """Tells this pause from earlier ones. A resume that gets no further leaves it as it was."""
        answered = sum(1 for call in self.calls.values() if call.reply and not call.reply.fault)
        return digest(f"{answered} {self.cause} {self.reason}")[:12]

    @property
    def unheard(self) -> list[Notifier]:
        """The notifiers that are still to be told of the present handoff or pause."""
        news = self.news
        wanting = {each.key: each for each in self.workflow.notifiers if news in each.when}
        which = self.pause_mark if wanting and news == "pause" else self.handoffs
        return [each for key, each in wanting.items() if (key, which) not in self._heard]

    @property
    def uncollected(self) -> list[Call]:
        """The calls in batches whose replies have not been fetched."""
        return [call for call in self.calls.values() if call.started.batch_key and call.reply is None]

    @property
    def due(self) -> bool:
        """Whether an owner has something to do for this task."""
        active = self.state in WORKING and not self.awaits_submission
        has_step = active or self.state is State.PAUSED or bool(self.unheard)
        return (has_step and not self.dropped) or bool(self.uncollected)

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
        return last if self.retry and sent_back else max(others, key=merit, default=last)

    @property
    def offered(self) -> Attempt | None:
        """The best attempt, while the task is handed off."""
        return self.best if self.state is State.HANDOFF else None

    @property
    def accepted_grade(self) -> Grade | None:
        return self.accepted.grade if self.accepted else None

    def attempt_with_work(self, number: int | None) -> tuple[int, Artifact]:
        """That attempt with its artifact. By default the accepted or rejected one, the best, or the last."""
        left = {each.number: each.work for each in self.attempts if each.work}
        if not left:
            raise OrchestratorError(
                f"No attempt at {self.task.id} has left any work.",
                NextStep(("log", self.task.id), "says why"),
            )
        if number is not None and number not in left:
            choices = ", ".join(map(str, left))
            raise OrchestratorError(
                f"{self.task.id} has no work from attempt {number}. Choose from: {choices}."
            )
        chosen = self.accepted or self.rechecking or self._rejected or self.best
        number = number or (chosen.number if chosen else max(left))
        return number, left[number]

    @property
    def first_start(self) -> RepoSpec:
        """Where a repository task's file last had it start, before any need or any mending."""
        assert self.latest.repo
        return self.latest.repo

    def accepted_work(self) -> Artifact:
        if self.accepted and self.accepted.artifact:
            return self.accepted.artifact
        if not self.attempts and self.state not in SETTLED:
            raise OrchestratorError(
                f"{self.task.id} is {self.state}, and has no work yet.",
                NextStep(("log", self.task.id, "--follow"), "shows what it is doing"),
            )
        raise OrchestratorError(
            f"{self.task.id} is {self.state}, so it has no accepted work.",
            NextStep(("log", self.task.id), "says why"),
            NextStep(("output", self.task.id, "--attempt", "N"), "prints an attempt all the same"),
        )

    def _ground(self) -> Ground:
        return Ground(self.given, self.task, self.baseline, self.origin)

    def _basis(self) -> Basis:
        return Basis(self.origin, self.scripts, self.inputs)

    def _add_attempt(self, rung: int, worker: str) -> Attempt:
        attempt = Attempt(len(self.attempts) + 1, rung, worker, self._ground(), self._basis())
        self.attempts.append(attempt)
        self.standing.append(attempt)
        return attempt

    def _place(self, attempt: Attempt) -> None:
        """Note that the attempt's work is on the present start."""
        attempt.ground, attempt.basis, attempt.rechecked = self._ground(), self._basis(), None

    def _stand_on(self, attempt: Attempt) -> None:
        """Go back to the start of an attempt, which may be from before the task last began."""
        ground = attempt.ground
        if attempt not in self.standing:
            self.given = self.given.model_copy(update={"repo": ground.given.repo})
            self.task = self.task.model_copy(update={"repo": ground.task.repo})
            self.baseline, self.origin, self.standing = ground.baseline, ground.origin, [attempt]

    def _accept(self, attempt: Attempt, by: AcceptedBy) -> None:
        attempt.artifact = attempt.work or attempt.artifact
        assert attempt.artifact
        mended = self._last_accepted if self.restart and self.restart.task else None
        attempt.name = attempt.name or (mended.name if mended else attempt.artifact.hash)
        self.accepted = self._last_accepted = attempt
        self.accepted_by = attempt.accepted_by = by
        self.stored, self.rechecking, attempt.refused = [], None, False

    def _begin_on_latest(self) -> None:
        self.given = self.task = self.latest
        self.origin, self.baseline, self.draft, self.restart = start_of(self.latest), None, None, None

    def _adopt(self, event: e.Created) -> None:
        """Take a new form of the task. The independent tests last while it asks for the same."""
        is_asked_anew = hash_of_request(event.task) != hash_of_request(self.latest)
        if is_asked_anew or event.workflow.tester != self.workflow.tester:
            self._forget_tests()
        self.workflow, self.fingerprint, self.scripts = event.workflow, event.fingerprint, event.scripts
        self.dropped = False

    def _forget_tests(self) -> None:
        self.tests, self.tested = {}, {}
        for attempt in self.attempts:
            attempt.forget("tester")

    def _grade_again(self, attempts: list[Attempt]) -> None:
        self.regrading, self.tested = attempts, {}
        for attempt in attempts:
            attempt.evidence = attempt.grade = None

    def _on_reloaded(self, event: e.Reloaded) -> None:
        workers = [[rung.worker for rung in each.ladder] for each in (self.workflow, event.workflow)]
        is_edited = event.fingerprint != self.fingerprint
        if is_edited or workers[0] != workers[1]:
            self._forget_unfinished_turns()
        if (is_edited or event.scripts != self.scripts) and self.state not in SETTLED:
            self.task, self.baseline = event.task, None
            waiting = [each for each in self.regrading if each not in self.standing]
            self._grade_again(waiting + [attempt for attempt in self.standing if attempt.produced])
        if is_edited:
            for attempt in self.regrading:
                attempt.forget("judge")
        if is_edited and self.rechecking:
            self.stored, self.rechecking = [self.rechecking], None
        self._adopt(event)
        repo = self.latest.repo and self.latest.repo.model_copy(update={"link": event.task.links})
        self.task = self.task.model_copy(update={"hidden_sources": event.task.hidden_sources})
        self.given, self.latest = event.task, event.task.model_copy(update={"repo": repo})

    def _on_revised(self, event: e.Revised) -> None:
        if event.fingerprint == self.fingerprint:
            ungraded = [each for each in self.standing + self.regrading if each.produced and not each.grade]
            self.rechecking = self.accepted or self.rechecking
            self.stored = list(dict.fromkeys(self.stored + ungraded))
        else:
            self.stored, self.rechecking = [each for each in self.attempts if each.produced], None
            self.guidance, self.questions = [], []
        self._adopt(event)
        self.latest, self._used_before = event.task, Used(self.cost_usd, self.seconds, self.tokens)
        self._begin_on_latest()
        self.standing, self.regrading = [], []
        self.accepted = self.accepted_by = self.graded = self.retry = self._rejected = None

    def _on_moved(self, event: e.Moved) -> None:
        self.latest = self.latest.model_copy(update={"repo": event.task.repo, "context": event.task.context})

    def _on_dropped(self, event: e.Dropped) -> None:
        self.dropped = True

    def _on_copied(self, event: e.Copied) -> None:
        self.carried_from = (self.carried_from or event.run) if self.accepted else None
        self.first_pass = self.first_grade = None

    def _on_merged(self, event: e.Merged) -> None:
        attempt = self.attempts[event.attempt - 1]
        if not event.artifact:
            self.standing.remove(attempt)
            return
        if attempt.work is attempt.unfinished:
            attempt.unfinished = event.artifact
        else:
            attempt.artifact = event.artifact
        self._place(attempt)

    def _on_offered(self, event: e.Offered) -> None:
        self.stored, self.carried_from = [], None
        self._grade_again([self.attempts[number - 1] for number in event.attempts])
        for attempt in self.regrading:
            attempt.forget("judge")

    def _on_rechecked(self, event: e.Rechecked) -> None:
        attempt = self.attempts[event.attempt - 1]
        attempt.basis, attempt.red = self._basis(), (*attempt.red, *event.red)
        attempt.rechecked = (self.task, event.artifact) if event.artifact else None
        self.stored, self.rechecking, self.outdated = [], None, event.handed_off
        if event.artifact or event.handed_off:
            self._stand_on(attempt)
        if event.artifact:
            self._accept(attempt, attempt.accepted_by or "gate")
        else:
            self.carried_from = None

    def _forget_unfinished_turns(self) -> None:
        """Have a worker that has left no artifact yet start afresh: its turns answered another prompt."""
        if self.attempts and not self.attempts[-1].artifact:
            self.attempts[-1].forget("worker")

    def _on_carried(self, event: e.Carried) -> None:
        self.task, self.inputs, self.carried_from = event.task, event.inputs, event.run
        attempt = self._add_attempt(event.rung, event.worker)
        attempt.artifact, attempt.produced, attempt.grade = event.artifact, True, event.grade
        if event.in_start:  # No check has run on this start.
            attempt.basis = replace(attempt.basis, start=None)
            attempt.rechecked = self.given, event.artifact.model_copy(update={"patch": b""})
        self._accept(attempt, event.accepted_by)

    def _on_prepared(self, event: e.Prepared) -> None:
        if not self._basis().has_inputs(event.inputs):  # The tests rested on the work that was replaced.
            self._forget_tests()
        self.task, self.baseline = event.task or self.task, event.baseline
        self.draft = event.draft or (self.restart.draft if self.restart else None)
        self.inputs = event.inputs or self.inputs
        if self.open_attempt and not self.open_attempt.unfinished:  # Its edits have yet to be merged.
            self._place(self.open_attempt)

    def _on_attempt_started(self, event: e.AttemptStarted) -> None:
        if event.number > len(self.attempts):
            self._add_attempt(event.rung, event.worker)
        attempt = self.attempts[-1]
        attempt.rung, attempt.worker, attempt.external_prompt = event.rung, event.worker, event.prompt
        attempt.off_ladder, attempt.request = self.retry is not None, self.retry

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
        call.replayable = not (event.reply.fault or event.discarded or call.outdated)
        if event.artifact and call.started.role == "worker":
            attempt = self.attempts[call.started.attempt - 1]
            if call.replayable:
                attempt.artifact = event.artifact
            else:
                attempt.set_aside(event.artifact)

    def _on_call_lost(self, event: e.CallLost) -> None:
        call = self.calls[event.call]
        call.lost = call.lost or call.reply is None
        call.interrupted |= event.interrupted

    def _on_drafted(self, event: e.Drafted) -> None:
        self.attempts[event.attempt - 1].set_aside(event.artifact)

    def _on_asked(self, event: e.Asked) -> None:
        self.current.reopen()
        self.questions.append(event.question)
        self.cause, self.reason = "question", event.question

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
        self.current.produced, self.current.unfinished, self.retry = True, None, None

    def _on_failed(self, event: e.Failed) -> None:
        self.current.failure, self.retry = event, None
        self.current.artifact = event.artifact or self.current.artifact

    def _on_submitted(self, event: e.Submitted) -> None:
        if event.handoff:
            rung = self.attempts[-1].rung if self.attempts else 1
            self._add_attempt(rung, PERSON).off_ladder = True
        if event.task and event.task != self.task:
            self.task, self.baseline = event.task, None
        self.current.artifact, self.current.produced = event.artifact, True
        self._place(self.current)
        self.retry, self.crashes, self.dropped = None, 0, False

    def _on_tests_frozen(self, event: e.Frozen) -> None:
        self.tests = event.files

    def _on_scored(self, event: e.Scored) -> None:
        self.current.evidence = event.evidence
        if event.evidence.independent:
            self.tested[self.current.number] = event.evidence.independent

    def _on_graded(self, event: e.Graded) -> None:
        self.graded, self.crashes = self.current, 0
        self.graded.grade, self.graded.red = event.grade, ()
        self._place(self.graded)
        if self.graded not in self.standing and event.grade.action not in ("retry", "escalate", "block"):
            self.standing.append(self.graded)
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
        self.crashes, self.regrading, self.decision = 0, [], event
        if event.by != NOBODY or event.action != "cancel":  # A doomed task may yet get its work back.
            self._take_back(event)
        if event.action == "steer" or (event.action == "retry" and self.question):
            self.guidance.append(Guidance(self.question, event.guidance))
        if event.action == "steer":
            self._steer()
        elif event.action == "retry":
            self.retry = event
            self._forget_unfinished_turns()
            if self.origin != start_of(self.latest):
                self._begin_on_latest()
        elif event.action == "approve":
            assert event.attempt
            attempt, self.retry = self.attempts[event.attempt - 1], None
            self._stand_on(attempt)
            self._accept(attempt, "human")
            attempt.basis = replace(attempt.basis, inputs=event.inputs or attempt.basis.inputs)
        else:
            done = "Rejected" if event.action == "reject" else "Cancelled"
            self.cause = self.retry = None
            self.reason = f"{done} by {event.by}" + (f": {event.note}" if event.note else "")

    def _steer(self) -> None:
        if self.state in (State.GENERATING, State.SCORING, State.JUDGING):
            self.current.reopen()
            self.retry = self.current.request
            self.tested.pop(self.current.number, None)

    def _take_back(self, event: e.Decided) -> None:
        taken, self._marks = self.accepted or self.rechecking, {}
        if taken and event.action == "retry":
            self._stand_on(taken)
        refused = [taken, *self.standing] if event.action in ("reject", "retry") else []
        for attempt in filter(None, refused):
            attempt.refused |= event.action == "reject" or attempt is taken
        self._rejected = taken if event.action in ("reject", "cancel") else None
        self.accepted = self.accepted_by = self.carried_from = self.rechecking = None
        self.stored, self.dropped = [], False

    def _on_restarted(self, event: e.Restarted) -> None:
        if self.accepted:
            self.origin = self.accepted.basis.start
        if event.task is None:  # The tests rested on the work that was taken back.
            self.tests, self.tested = {}, {}
        self.given = self.task = event.task or self.given
        self.restart, self.standing, self.regrading = event, [], []
        self.baseline = self.draft = self.graded = self.retry = None
        self.accepted = self.accepted_by = self.carried_from = self.rechecking = None

    def _on_delivered(self, event: e.Delivered) -> None:
        self._delivered.append(event)

    def _on_marked(self, event: e.Marked) -> None:
        self._marks[event.seal] = event.reviewed

    def _on_notified(self, event: e.Notified) -> None:
        if event.error is None:
            on_handoff = self.workflow.on_handoff
            self._heard.add((event.to or (on_handoff.key if on_handoff else ""), event.mark or event.handoff))
