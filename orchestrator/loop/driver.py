"""Takes one task through its states, recording each step, until it is settled or has to wait."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Iterable

from orchestrator.gate.gate import needs_tests
from orchestrator.gate.tester.suite import checks_for
from orchestrator.gate.verdict import decide, needs_judge
from orchestrator.journal.index import TaskRef
from orchestrator.journal.journal import Journal
from orchestrator.loop.attempt import AttemptMaker, brief
from orchestrator.loop.machine import next_rung
from orchestrator.loop.recorder import Recorder
from orchestrator.loop.services import Services
from orchestrator.model import event as e
from orchestrator.model.artifact import Artifact
from orchestrator.model.errors import NeedsPerson, Pause, SetupError
from orchestrator.model.grade import Baseline, Evidence, Grade, Submission
from orchestrator.model.status import WORKING, State
from orchestrator.model.task import TaskSpec
from orchestrator.model.text import listed

NO_BASELINE = Baseline()
TAKEN_BACK = "This is the same work as attempt {}, which a person sent back."
REPEATED = "This is the same work as attempt {}, which did not pass.\n\n"
FLAKY = "These tests failed then and pass now, so they are flaky with this work: {}.\n\n"


class Driver:
    """Runs the steps of one claimed task: start an attempt, generate, score and judge."""

    def __init__(self, services: Services, recorder: Recorder) -> None:
        self._services, self._recorder = services, recorder
        self._history, self._record = recorder.history, recorder.record
        self._gate = services.gate
        self._unpacked: Submission | None = None

    async def drive(self) -> None:
        history = self._history
        steps = {State.GENERATING: self.generate, State.SCORING: self.score, State.JUDGING: self.judge}
        if history.state is State.PAUSED:
            self._record(e.Resumed(), "resume")
        while history.state in WORKING and not history.awaits_submission:
            try:
                await steps.get(history.state, self.start_attempt)()
            except SetupError as error:
                self._record(e.Paused(cause="setup", reason=str(error)), "pause")
            except Pause as pause:
                self._record(e.Paused(cause=pause.cause, reason=pause.reason), "pause")
            except NeedsPerson as need:
                self._record(e.HandedOff(cause=need.cause, reason=need.reason), "hand_off")

    async def start_attempt(self) -> None:
        """From queued, retrying or escalating: pick the rung and its worker."""
        history, rung = self._history, next_rung(self._history)
        prompt: tuple[str, ...] = ()
        if history.task.external and not history.retry:
            prompt = brief(history, rung, may_write=True, carries_on=bool(history.task.repo)).parts
        else:
            await self._prepare()
        number, worker = history.next_attempt, history.worker(rung).use
        self._record(e.AttemptStarted(number=number, rung=rung, worker=worker, prompt=prompt), "start")

    async def generate(self) -> None:
        """Have the worker make the attempt, while any tester writes its tests."""
        baseline = await self._prepare()
        making = AttemptMaker(self._services, self._recorder, baseline).run()
        if checks_for(self._history.task, self._history.workflow):
            making = _beside(making, self._freeze_tests(baseline))
        if failure := await making:
            self._record(failure, "decide")
        else:
            self._record(e.Produced(), "produce")

    async def score(self) -> None:
        """Apply the rules, run the checks, and then run the independent tests."""
        baseline = await self._prepare()
        task, workflow = self._history.task, self._history.workflow
        if task.checks or task.repo or workflow.rules.custom:
            await self._recorder.sync()
        with self._recorder.timed():
            self._unpacked = submission = await self._unpack(baseline)
            earlier = self._history.current.evidence
            evidence = earlier if earlier and earlier.independent else await self._gate.examine(submission)
            if not evidence.independent and needs_tests(submission, evidence):
                await self._freeze_tests(baseline)
                evidence = await self._gate.test(submission, evidence, self._history.tests)
                self._record(e.Tested(evidence=evidence))
        if evidence.independent:
            evidence = evidence.model_copy(update={"disputed": self._history.disputes()})
        if repeat := self._repeated(submission.artifact, evidence):
            self._record(e.Graded(grade=repeat), "decide")
        elif needs_judge(workflow, evidence):
            self._record(e.Scored(evidence=evidence), "consult")
        else:
            self._record(e.Graded(grade=decide(workflow, submission.artifact, evidence, None)), "decide")

    async def judge(self) -> None:
        """Ask the judge, and compute the grade."""
        history = self._history
        evidence = history.current.evidence
        assert evidence
        submission = self._unpacked or await self._unpack(history.baseline or NO_BASELINE)
        grade = await self._gate.grade(submission, evidence, self._services.roster, self._recorder)
        self._record(e.Graded(grade=grade), "decide")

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
        task, draft = history.task, None
        if history.baseline or not (task.checks or task.repo or task.needs):
            return history.baseline or NO_BASELINE
        if takes_inputs := task.needs and not (history.restart and history.restart.task):
            task, draft = await journal.off_loop(with_inputs, journal, self._recorder.task, history.given)
        with self._recorder.timed():
            baseline = await self._gate.baseline(task, history.workflow)
        self._record(e.Prepared(baseline=baseline, task=task if takes_inputs else None, draft=draft))
        await self._recorder.sync()
        return baseline

    def _repeated(self, artifact: Artifact, evidence: Evidence) -> Grade | None:
        """The grade of work that is the same as an earlier attempt's, unless it deserves a fresh look.

        The judge is not asked twice, and a test that flakes only with this work cannot pass it by luck.
        Any other failure of a check is forgotten once the check passes.
        """
        history = self._history
        for earlier in history.standing:
            grade = earlier.grade
            if not (grade and grade.artifact_hash == artifact.hash and grade.rules == evidence.rules):
                continue
            if grade.stopped_by_tester:  # The same work from another attempt is a second opinion.
                continue
            same = (TAKEN_BACK if grade.passed else REPEATED).format(earlier.number)
            if not all(check.passed for check in evidence.checks):
                grade = decide(history.workflow, artifact, evidence, None)
            elif not all(check.passed for check in grade.checks):
                flaky = [test for check in grade.checks for test in check.failed_tests]
                if not flaky or history.current.off_ladder:
                    continue
                same += FLAKY.format(listed(flaky))
            action = grade.action if grade.action in ("block", "sign_off") else "escalate"
            verdict = "fail" if grade.passed else grade.verdict
            return grade.model_copy(
                update={"action": action, "verdict": verdict, "critique": same + grade.critique}
            )
        return None


async def _beside(making: Awaitable[e.Failed | None], other: Awaitable[None]) -> e.Failed | None:
    """Run both to their end, even if one raises, so that no call that is being paid for is dropped."""
    made, done = await asyncio.gather(making, other, return_exceptions=True)
    if isinstance(made, BaseException):
        raise made
    if isinstance(done, BaseException):
        raise done
    return made


def with_inputs(journal: Journal, ref: TaskRef, task: TaskSpec) -> tuple[TaskSpec, Artifact | None]:
    """Add the needed tasks' work to a task, as context or as starting patches. Also gives any draft."""
    needed = {name: _accepted(journal, ref, name) for name in task.needs}
    # A phase's patch holds all of the draft that it continued, so such a draft is no part of any start.
    continued = {task.continues, *(each.continues for each, _ in needed.values())}
    drafts = {work.patch for name, (_, work) in needed.items() if name in continued}
    context, chains = dict(task.context), [task.repo.patches if task.repo else ()]
    for name, (theirs, work) in needed.items():
        about, result = f"result of task {name}", work.content().decode(errors="replace")
        if task.repo and theirs.repo and theirs.repo.source == task.repo.source:
            start = (patch for patch in theirs.repo.patches if patch not in drafts)
            chains.append(tuple(start) if name in continued else (*start, work.patch))
            if work.kind == "patch":
                about, result = f"report of task {name}, whose change is already in the repository", work.text
        if name != task.continues:
            context[about] = result
    chains[1:] = sorted(chains[1:], key=len, reverse=True)  # Most of the longest has been merged before.
    repo = task.repo and task.repo.model_copy(update={"patches": _joined(chains)})
    draft = needed[task.continues][1] if task.continues else None
    return task.model_copy(update={"context": context, "repo": repo}), draft


def _accepted(journal: Journal, ref: TaskRef, name: str) -> tuple[TaskSpec, Artifact]:
    needed = journal.index.task_in(ref.run, name)
    assert needed
    history = journal.history(needed)
    task, work = history.task, history.accepted_work()
    if history.in_start and task.repo:  # The starting commit has its change, and those that it built on.
        task = task.model_copy(update={"repo": task.repo.model_copy(update={"patches": ()})})
        work = work.model_copy(update={"patch": b""})
    return task, work


def _joined(chains: Iterable[Iterable[bytes]]) -> tuple[bytes, ...]:
    """Merge lists of patches. A patch that lists share counts once; a repeat within one list is kept."""
    joined: dict[tuple[bytes, int], None] = {}
    for chain in chains:
        times: Counter[bytes] = Counter()
        for patch in filter(None, chain):
            times[patch] += 1
            joined[patch, times[patch]] = None
    return tuple(patch for patch, _ in joined)
