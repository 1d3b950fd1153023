"""Takes one task through its states, recording each step, until it is settled or has to wait."""

import asyncio
from collections.abc import Awaitable
from dataclasses import replace
from typing import TypeVar

from orchestrator.gate.gate import needs_tests
from orchestrator.gate.tester.suite import checks_for
from orchestrator.gate.verdict import decide, needs_judge
from orchestrator.loop import policy
from orchestrator.loop.attempt import NO_BASELINE, AttemptMaker, brief, guidance
from orchestrator.loop.disputes import with_disputes
from orchestrator.loop.inputs import with_inputs
from orchestrator.loop.recorder import Recorder
from orchestrator.loop.services import Services
from orchestrator.loop.stored import StoredWork
from orchestrator.model import event as e
from orchestrator.model.errors import NeedsPerson, Pause, SetupError, UnusableWork
from orchestrator.model.grade import Baseline, EarlierReview, Grade, Submission
from orchestrator.model.status import WORKING, State
from orchestrator.system.activity import show
from orchestrator.system.logs import log

T = TypeVar("T")


class Driver:
    """Runs the steps of one claimed task: start an attempt, generate, score and judge."""

    def __init__(self, services: Services, recorder: Recorder) -> None:
        self._services, self._recorder = services, recorder
        self._history, self._record = recorder.history, recorder.record
        self._gate, self._stored = services.gate, StoredWork(services, recorder)
        self._unpacked: Submission | None = None

    async def drive(self) -> None:
        history, task = self._history, self._recorder.task
        steps = {State.GENERATING: self.generate, State.SCORING: self.score, State.JUDGING: self.judge}
        if history.dropped:
            return
        if history.state is State.PAUSED:
            self._record(e.Resumed(), "resume")
        while history.state in WORKING and not history.awaits_submission:
            try:
                attempt = history.current.number if history.state in steps else history.next_attempt
                with log.bound(run=task.run.id, task=task.id, attempt=attempt):
                    await steps.get(history.state, self.begin)()
            except SetupError as error:
                self._record(e.Paused(cause="setup", reason=str(error), remedy=error.remedy), "pause")
            except Pause as pause:
                self._record(e.Paused(cause=pause.cause, reason=pause.reason, remedy=pause.remedy), "pause")
            except NeedsPerson as need:
                self._record(e.HandedOff(cause=need.cause, reason=need.reason), "hand_off")

    async def begin(self) -> None:
        """From queued, retrying or escalating: try any stored work before more is bought."""
        history = self._history
        if history.rechecking:
            await self._stored.recheck(history.rechecking, await self._prepare())
        elif history.stored:
            await self._stored.offer(await self._prepare())
        else:
            await self.start_attempt()

    async def start_attempt(self) -> None:
        """Pick the rung and its worker."""
        history, rung = self._history, policy.next_rung(self._history)
        prompt: tuple[str, ...] = ()
        if history.task.external and not history.retry:
            prompt = brief(history, rung, may_write=True, carries_on=bool(history.task.repo)).parts
        else:
            await self._prepare()
            await self._stored.bring_along()
        number, worker = history.next_attempt, history.worker(rung).use
        self._record(e.AttemptStarted(number=number, rung=rung, worker=worker, prompt=prompt), "start")

    async def generate(self) -> None:
        """Have the worker make the attempt, while any tester writes its tests."""
        baseline = await self._prepare()
        making = AttemptMaker(self._services, self._recorder, baseline).run()
        if checks_for(self._history.task, self._history.workflow):
            making = _beside(making, self._freeze_tests(baseline))
        if outcome := await making:
            self._record(outcome, "hand_off" if isinstance(outcome, e.Asked) else "decide")
        else:
            self._record(e.Produced(), "produce")

    async def score(self) -> None:
        """Apply the rules, run the checks, and then run the independent tests."""
        baseline = await self._prepare()
        history = self._history
        task, workflow = history.task, history.workflow
        if task.checks or task.repo or workflow.rules.custom:
            show("applying the rules")
            await self._recorder.sync()
        assert history.current.artifact
        with self._recorder.timed():
            async with self._gate.workspaces.turn(history.current.artifact):
                self._unpacked = submission = await self._unpack(baseline)
                evidence = history.current.evidence
                if not (evidence and evidence.independent):
                    evidence = await self._gate.examine(submission)
            if not evidence.independent and needs_tests(submission, evidence):
                await self._freeze_tests(baseline)
                evidence = await self._gate.test(submission, evidence, history.tests)
        evidence = with_disputes(evidence, history)
        repeat = policy.repeated(history, submission.artifact, evidence)
        if not repeat and needs_judge(workflow, evidence):
            self._record(e.Scored(evidence=evidence), "consult")
            return
        if evidence.independent:  # Later attempts are compared with it.
            self._record(e.Scored(evidence=evidence))
        self._decide(repeat or decide(workflow, submission.artifact, evidence, None))

    async def judge(self) -> None:
        """Ask the judge, and compute the grade."""
        history = self._history
        evidence = history.current.evidence
        assert evidence
        submission = self._unpacked or await self._unpack(history.baseline or NO_BASELINE)
        task = submission.task
        if history.guidance:  # Work that follows its author's guidance is judged by that too.
            task = task.model_copy(update={"prompt": "\n\n".join([task.prompt, *guidance(history)])})
        submission = replace(submission, task=task, earlier=await self._earlier_review())
        self._decide(await self._gate.grade(submission, evidence, self._services.roster, self._recorder))

    async def _earlier_review(self) -> EarlierReview | None:
        attempt = policy.last_reviewed(self._history)
        if not (attempt and attempt.grade and attempt.artifact):
            return None
        try:
            changes = await self._gate.workspaces.changes(self._history.task, attempt.artifact)
        except UnusableWork:  # An external worker's starting point has moved since.
            return None
        findings = tuple(each for each in attempt.grade.findings if each.is_from_judge)
        return EarlierReview(findings, tuple(changes))

    def _decide(self, grade: Grade) -> None:
        self._record(e.Graded(grade=grade, regrade=policy.to_regrade(self._history, grade)), "decide")

    async def _freeze_tests(self, baseline: Baseline) -> None:
        """Have the independent tests written and recorded, unless they already are."""
        history, roster = self._history, self._services.roster
        if not history.tests:
            tests = await self._gate.write_tests(
                history.task, history.workflow, baseline, roster, self._recorder
            )
            self._record(e.Frozen(files=dict(tests)))

    async def _unpack(self, baseline: Baseline) -> Submission:
        history, artifact = self._history, self._history.current.artifact
        assert artifact
        return await self._gate.unpack(history.task, history.workflow, artifact, baseline)

    async def _prepare(self) -> Baseline:
        """Before any spending: take in the results of needed tasks, run `setup`, and run the checks once."""
        history, journal = self._history, self._services.journal
        task, draft, inputs = history.task, None, dict[str, str]()
        if history.baseline or not (task.checks or task.repo or task.needs or task.services):
            return history.baseline or NO_BASELINE
        if takes_inputs := task.needs and not (history.restart and history.restart.task):
            task, draft, inputs = await journal.off_loop(
                with_inputs, journal, self._recorder.task, history.given
            )
        with self._recorder.timed():
            baseline = await self._gate.baseline(task, history.workflow)
        self._record(
            e.Prepared(baseline=baseline, task=task if takes_inputs else None, draft=draft, inputs=inputs)
        )
        await self._recorder.sync()
        return baseline


async def _beside(making: Awaitable[T], other: Awaitable[None]) -> T:
    """Run both to their end, even if one raises, so that no call that is being paid for is dropped."""
    made, done = await asyncio.gather(making, other, return_exceptions=True)
    if isinstance(made, BaseException):
        raise made
    if isinstance(done, BaseException):
        raise done
    return made
