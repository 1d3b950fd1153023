"""Runs the step of a task's state, records the result and fires the trigger, until the task rests."""

from collections import Counter
from collections.abc import Iterable

from orchestrator.gate.judge.judge import consult
from orchestrator.gate.verdict import decide, needs_judge
from orchestrator.journal.index import TaskRef
from orchestrator.journal.journal import Journal
from orchestrator.loop.attempt import Generation, brief
from orchestrator.loop.calls import Caller
from orchestrator.loop.machine import next_rung
from orchestrator.loop.recorder import Recorder
from orchestrator.loop.services import Services
from orchestrator.model import event as e
from orchestrator.model.artifact import Artifact
from orchestrator.model.errors import NeedsPerson, Pause, SetupError
from orchestrator.model.grade import Baseline, Evidence, Grade
from orchestrator.model.status import WORKING, State
from orchestrator.model.task import TaskSpec

NO_BASELINE = Baseline()
REPEATED = "This is the same work as attempt {}, which did not pass.\n\n"


class Driver:
    """Drives one claimed task."""

    def __init__(self, services: Services, recorder: Recorder) -> None:
        self._services, self._recorder = services, recorder
        self._history, self._record = recorder.history, recorder.record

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
        if failure := await Generation(self._services, self._recorder, await self._prepare()).run():
            self._record(failure, "decide")
        else:
            self._record(e.Produced(), "produce")

    async def score(self) -> None:
        """Tier 1: rules and checks."""
        baseline = await self._prepare()
        task, workflow, artifact = self._history.task, self._history.workflow, self._artifact
        if task.checks or task.repo:
            await self._recorder.sync()
        with self._recorder.timed():
            changes = await self._services.workspaces.changes(task, artifact)
            evidence = await self._services.gate.examine(task, workflow, artifact, changes, baseline)
        if repeat := self._repeated(evidence):
            self._record(e.Graded(grade=repeat), "decide")
        elif needs_judge(workflow, evidence):
            self._record(e.Scored(evidence=evidence), "consult")
        else:
            self._record(e.Graded(grade=decide(workflow, artifact, evidence, None)), "decide")

    async def judge(self) -> None:
        """Tiers 2 and 3: the judge, and the verdict."""
        task, workflow, artifact = self._history.task, self._history.workflow, self._artifact
        evidence, workspaces = self._history.current.evidence, self._services.workspaces
        assert workflow.judge and evidence
        member, changes = self._services.roster[workflow.judge], await workspaces.changes(task, artifact)
        async with workspaces.empty() as folder:
            ask = Caller(self._services, self._recorder, member, "judge", lambda: folder.path).ask
            judgement = await consult(
                task, workflow, artifact, changes, evidence, ask, sees_images=member.agent.sees_images
            )
        self._record(e.Graded(grade=decide(workflow, artifact, evidence, judgement)), "decide")

    @property
    def _artifact(self) -> Artifact:
        artifact = self._history.current.artifact
        assert artifact
        return artifact

    async def _prepare(self) -> Baseline:
        """Before any spending: take in the results of needed tasks, run `setup`, and run the checks once."""
        history, journal = self._history, self._services.journal
        task, draft = history.task, None
        if history.baseline or not (task.checks or task.repo or task.needs):
            return history.baseline or NO_BASELINE
        if task.needs:
            task, draft = await journal.off_loop(with_inputs, journal, self._recorder.task, history.given)
        with self._recorder.timed():
            baseline = await self._services.gate.baseline(task, history.workflow)
        self._record(e.Prepared(baseline=baseline, task=task if task.needs else None, draft=draft))
        await self._recorder.sync()
        return baseline

    def _repeated(self, evidence: Evidence) -> Grade | None:
        """Work that has already failed gets no second roll of a flaky check or a lenient judge."""
        for earlier in self._history.attempts:
            grade = earlier.grade
            if grade and grade.artifact_hash == self._artifact.hash and grade.rules == evidence.rules:
                action = "block" if grade.action == "block" else "escalate"
                return grade.model_copy(
                    update={"action": action, "critique": REPEATED.format(earlier.number) + grade.critique}
                )
        return None


def with_inputs(journal: Journal, ref: TaskRef, task: TaskSpec) -> tuple[TaskSpec, Artifact | None]:
    """The task with their work as context, or as its start in the same repository; and any draft."""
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
    repo = task.repo and task.repo.model_copy(update={"patches": _joined(chains)})
    draft = needed[task.continues][1] if task.continues else None
    return task.model_copy(update={"context": context, "repo": repo}), draft


def _accepted(journal: Journal, ref: TaskRef, name: str) -> tuple[TaskSpec, Artifact]:
    needed = journal.index.task_in(ref.run, name)
    assert needed
    history = journal.history(needed)
    assert history.accepted and history.accepted.artifact
    return history.task, history.accepted.artifact


def _joined(chains: Iterable[Iterable[bytes]]) -> tuple[bytes, ...]:
    """What chains share counts once. Within one chain, a change may be undone and made again."""
    joined: dict[tuple[bytes, int], None] = {}
    for chain in chains:
        times: Counter[bytes] = Counter()
        for patch in filter(None, chain):
            times[patch] += 1
            joined[patch, times[patch]] = None
    return tuple(patch for patch, _ in joined)
