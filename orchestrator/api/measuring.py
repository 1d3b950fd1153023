"""How well the gate and the ladder do."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator.api.deciding import person
from orchestrator.api.driving import Driving, blocking, check_limits
from orchestrator.api.grading import Grading, StrPath
from orchestrator.api.reading import TaskName
from orchestrator.gate.gate import Gate
from orchestrator.journal.scans import Moment, Scan
from orchestrator.loading.batch import Loaded
from orchestrator.loading.forms import Task, WorkflowChoice
from orchestrator.measure.audit_command import TIMEOUT, CommandAudit, together
from orchestrator.measure.audits import SAMPLE_SIZE, Audit, Audits, Piece, audited_work, draw
from orchestrator.measure.calibration import (
    Calibration,
    Example,
    Scores,
    audited_scores,
    calibrate,
    gate_of,
    read_labels,
)
from orchestrator.measure.stats import Stats, stats
from orchestrator.model.base import Record
from orchestrator.model.errors import NoVerdict, OrchestratorError
from orchestrator.model.event import Labelled
from orchestrator.model.grade import Grade
from orchestrator.model.status import CONFIDENCE, JOBS, MAX_WRONG, RunName
from orchestrator.workspace.secrets import mask


class Exhibit(Record):
    """What a person needs to label a piece. The gate's opinion is left out, since it would sway them."""

    ref: str
    prompt: str
    row: dict[str, Any] | None
    criteria: tuple[str, ...]
    context: dict[str, str]
    work: str
    artifact_hash: str


class _Scoring(Grading):
    """The gate without its `min_score`, so that a calibration can lower one as well as raise it."""

    def _one(
        self, source: Path | Task | Mapping[str, Any], workflow: WorkflowChoice, gate: dict[str, Any]
    ) -> Loaded:
        return super()._one(source, workflow, gate | {"min_score": 0})


class Measuring(Driving):
    """`stats`, `audit` and `calibrate`: of a `run`, of the runs that started in a period, or else of all."""

    def stats(
        self,
        run: RunName | None = None,
        *,
        since: Moment = None,
        until: Moment = None,
        max_wrong: float = MAX_WRONG,
    ) -> Stats:
        """What was accepted, at what cost, and how often wrongly. The sample size is for `max_wrong`."""
        _check_share("max_wrong", max_wrong, MAX_WRONG)
        return stats(Scan(self._index, run, since, until), max_wrong)

    def audit(
        self,
        run: RunName | None = None,
        *,
        since: Moment = None,
        until: Moment = None,
        sample: int | None = None,
    ) -> Audit:
        """The unfinished sample, or else a new one, drawn and recorded now. `label` each of its `pending`."""
        scan = Scan(self._index, run, since, until)
        audits = Audits(scan)
        if unfinished := audits.unfinished(None):
            return unfinished
        drawn = draw(audits, SAMPLE_SIZE if sample is None else sample, person())
        self._journal.commit(drawn.record)
        return Audits(scan).audit(drawn.id)

    def pending(
        self, run: RunName | None = None, *, since: Moment = None, until: Moment = None
    ) -> tuple[Piece, ...]:
        """The pieces of the unfinished sample that wait for a person. This draws nothing."""
        unfinished = Audits(Scan(self._index, run, since, until)).unfinished(None)
        return unfinished.pending if unfinished else ()

    def exhibit(self, task: TaskName) -> Exhibit:
        """A task and the work that the gate accepted for it."""
        ref = self._index.task(task)
        ref, history, artifact = audited_work(self._journal, ref)
        return Exhibit(
            ref=str(ref),
            prompt=history.task.prompt,
            row=history.task.row,
            criteria=history.task.criteria,
            context=history.task.context,
            work=artifact.content().decode(errors="replace"),
            artifact_hash=artifact.hash,
        )

    def label(
        self, task: TaskName, good: bool | None, *, note: str | None = None, by: str | None = None
    ) -> Piece:
        """Mark gate-accepted work good or bad, or skip it with None. Only drawn pieces enter the rate."""
        if not isinstance(good, bool | None):
            raise OrchestratorError(f"good is {good!r}. Give True, False, or None to skip.")
        ref = self._index.task(task)
        ref, _, artifact = audited_work(self._journal, ref)
        label = Labelled(artifact_hash=artifact.hash, good=good, by=by or person(), note=note and mask(note))
        self._journal.note(ref, label)
        return Piece(ref=str(ref), pending=False, **dict(label))

    async def aaudit_with(
        self,
        command: str,
        run: RunName | None = None,
        *,
        since: Moment = None,
        until: Moment = None,
        sample: int | None = None,
        timeout: float | None = None,
        jobs: int = JOBS,
    ) -> Audit:
        """Label all gate-accepted work, or a `sample`, by a shell line run in each one's workspace.

        Exit 0 is good. Any other exit is wrong, and so is running for more than `timeout` seconds.
        """
        check_limits(jobs, None)
        if not command.strip():
            raise OrchestratorError("The command is empty. Give one that exits 0 only for good work.")
        timeout = TIMEOUT if timeout is None else timeout
        if not 0 < timeout < math.inf:
            raise OrchestratorError(f"timeout is {timeout:g}. It must be a number of seconds above 0.")
        index = self._index
        scan = Scan(index, run, since, until)
        audits, drawn = Audits(scan), None
        if unfinished := audits.unfinished(mask(command)):
            name, tasks = unfinished.id, [index.task(piece.ref) for piece in unfinished.pending]
        else:
            drawn = draw(audits, sample, person(), mask(command))
            name, tasks = drawn.id, drawn.tasks
        self._say("", "auditing", f"{'A new' if drawn else 'Continuing an'} audit: {len(tasks)} to label.")
        async with self._workspaces() as workspaces:
            await CommandAudit(
                self._journal, Gate(workspaces, self._location.root), command, timeout, person(), drawn
            ).label(tasks, jobs)
        return Audits(scan).audit(name)

    async def acalibrate(
        self,
        file: StrPath | None = None,
        *,
        max_wrong: float = MAX_WRONG,
        confidence: float = CONFIDENCE,
        run: RunName | None = None,
        since: Moment = None,
        until: Moment = None,
        workflow: WorkflowChoice = None,
        rubric: StrPath | Mapping[str, Any] | None = None,
        judge: str | Callable[..., object] | Mapping[str, Any] | None = None,
        jobs: int = JOBS,
    ) -> Calibration:
        """The lowest `min_score` that keeps wrong accepts within `max_wrong`, from audits or a `file`."""
        _check_share("max_wrong", max_wrong, MAX_WRONG)
        _check_share("confidence", confidence, CONFIDENCE)
        check_limits(jobs, None)
        rubric = os.fspath(rubric) if isinstance(rubric, os.PathLike) else rubric
        gate = {name: value for name, value in (("rubric", rubric), ("judge", judge)) if value is not None}
        regrade = bool(gate) or workflow is not None
        if file is None:
            if regrade:
                raise OrchestratorError(
                    "--judge, --rubric and --workflow grade the work in a file. Name one."
                )
            scores = audited_scores(Scan(self._index, run, since, until))
        elif run or since or until:
            raise OrchestratorError("The labels come from a file or from runs, not both.")
        else:
            scored, examples = read_labels(Path(file), regrade=regrade)
            scores = Scores(scored, "the one judge and rubric that gave these scores")
            if examples:
                scores = await self._score(examples, workflow, gate, jobs)
        return calibrate(scores, max_wrong, confidence)

    audit_with = blocking(aaudit_with)
    calibrate = blocking(acalibrate)

    async def _score(
        self, examples: Sequence[Example], workflow: WorkflowChoice, gate: dict[str, Any], jobs: int
    ) -> Scores:
        grading = _Scoring(self._location.folder)
        grading._functions = self._functions
        spec = grading._one({"prompt": "-"}, workflow, gate).workflow
        queue, broken = iter(examples), []
        graded: list[tuple[Grade, bool]] = []

        async def work() -> None:
            for each in queue:
                try:
                    grade = await grading.agrade(each.artifact, bar=each.bar, workflow=workflow, **gate)
                except NoVerdict as error:
                    broken.append(f"{each.where}: {error}")
                    self._say("", "warning", f"No score for {broken[-1]}")
                else:
                    graded.append((grade, each.good))

        self._say("", "calibrating", f"Grading {len(examples)} with {gate_of(spec)}.")
        await together(work, jobs)
        if not graded:
            raise NoVerdict(f"The judge scored none of the work. {broken[0]}")
        passing = [(grade.score, good) for grade, good in graded if grade.passed]
        return Scores(passing, gate_of(spec), len(graded) - len(passing), len(broken))


def _check_share(name: str, value: float, example: float) -> None:
    if not 0 < value < 1:
        raise OrchestratorError(f"{name} is {value:g}. Give a share between 0 and 1, such as {example:g}.")
