"""The public API: one object that does whatever the command line does.

The work is done in the packages below. Each method imports its own on use, so that reading is quick.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, Self, TypeVar

from orchestrator.journal.paging import PAGE, Listed, page
from orchestrator.journal.undelivered import Undelivered, count_undelivered, to_review
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.status import (
    CONFIDENCE,
    JOBS,
    MAX_WRONG,
    Activity,
    Figure,
    Progress,
    RunName,
    RunStatus,
    RunSummary,
    TaskName,
    TaskStatus,
)
from orchestrator.project import Project
from orchestrator.system.blocking import run_to_end

if TYPE_CHECKING:
    from orchestrator.commands.doctor import Diagnosis
    from orchestrator.commands.prune import Pruned
    from orchestrator.delivery.apply import Applied
    from orchestrator.delivery.land import Landing
    from orchestrator.journal.scans import Moment, Runs, Scan
    from orchestrator.loading.forms import AgentLike, Check, PathLike, Task, WorkflowChoice
    from orchestrator.measure.audits import Audit, Exhibit, Piece
    from orchestrator.measure.calibration import Calibration
    from orchestrator.measure.stats import Stats
    from orchestrator.model.grade import Grade
    from orchestrator.reports.task_log import TaskLog
    from orchestrator.runs.drive import Wait
    from orchestrator.runs.inputs import Tasks
    from orchestrator.runs.plan import Plan
    from orchestrator.runs.review import Review

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """The blocking form of an async method."""

    @wraps(method)
    def block(*arguments: P.args, **options: P.kwargs) -> T:
        return run_to_end(method(*arguments, **options))

    block.__name__ = method.__name__.removeprefix("a")
    block.__qualname__ = method.__qualname__.removesuffix(method.__name__) + block.__name__
    return block


class Orchestrator:
    """Hands tasks to agents and gives back only work that passed a gate.

    The store is `store`, else `ORCHESTRATOR_STORE`, else `.orchestrator/` at the git root or here.
    Each method that waits for agents or checks has an async form, with an `a` before its name.
    """

    def __init__(
        self,
        store: PathLike | None = None,
        *,
        temporal: str | None = None,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> None:
        """With `temporal` (HOST:PORT), else `ORCHESTRATOR_TEMPORAL`, runs go to workers; "" keeps them here.

        `on_progress` gets each event that this object records or follows, and must not raise or block.
        An async one is awaited, an event at a time.
        """
        self._project = Project(store, temporal, on_progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._project.close()

    async def arun(
        self,
        tasks: Tasks,
        *,
        workflow: WorkflowChoice = None,
        jobs: int = JOBS,
        budget: float | None = None,
        only: Sequence[str] = (),
        limit: int | None = None,
        fresh: bool = False,
        detach: bool = False,
        wait: Wait = None,
        name: str | None = None,
    ) -> RunStatus:
        """Run tasks until each is settled, handed off or paused.

        A file keeps its run, and only what has changed is paid for, unless `fresh`. Tasks with no file are
        treated so under a `name`. `budget` caps the whole run in dollars. `detach` only submits to workers.
        `wait` is how long to wait out an outage or a usage limit: seconds, or a text such as "8h".
        """
        from orchestrator.runs.start import start

        return await self._run(start, tasks, workflow, jobs, budget, only, limit, fresh, detach, wait, name)

    async def aresume(
        self,
        run: RunName | None = None,
        *,
        jobs: int = JOBS,
        budget: float | None = None,
        reload: bool | Tasks = False,
        workflow: WorkflowChoice = None,
        detach: bool = False,
        wait: Wait = None,
    ) -> RunStatus:
        """Continue that run, or the latest unfinished one.

        With `reload`, unsettled tasks adopt their edited files, or the tasks given, and `workflow`.
        """
        from orchestrator.runs.start import resume

        return await self._run(resume, run, jobs, budget, reload, workflow, detach, wait)

    async def aplan(
        self,
        tasks: Tasks,
        *,
        workflow: WorkflowChoice = None,
        budget: float | None = None,
        only: Sequence[str] = (),
        limit: int | None = None,
        fresh: bool = False,
        name: str | None = None,
    ) -> Plan:
        """What `run` would do, and the most that it could cost. Nothing is called or stored."""
        from orchestrator.runs.plan import plan_run

        return await self._run(plan_run, tasks, workflow, budget, only, limit, fresh, name)

    async def aserve(self, *, jobs: int = JOBS, wait: Wait = None) -> None:
        """Drive the tasks that Temporal dispatches, `jobs` at a time, until cancelled."""
        from orchestrator.runs.start import serve

        await self._run(serve, jobs, wait)

    def validate(self, tasks: Tasks, *, workflow: WorkflowChoice = None) -> int:
        """Count the tasks, or raise with every problem in them. A path may also be a workflow or a rubric."""
        from orchestrator.runs.inputs import validate

        return validate(self._project, tasks, workflow)

    def status(self, run: RunName | None = None) -> RunStatus:
        """The tasks of that run, or of the latest."""
        index = self._project.index
        return index.run_status(index.run(run))

    def overview(self) -> list[RunStatus]:
        """The project's tasks as they now stand, by run, the latest last."""
        return self._project.index.overview()

    def runs(self) -> list[RunSummary]:
        """Every run, the latest first."""
        return self._project.index.runs()

    def inbox(self) -> list[TaskStatus]:
        """The tasks that are handed off or paused, in every run, unless a later run superseded them."""
        return self._project.index.inbox()

    def log(self, task: TaskName) -> TaskLog:
        """Return the task's failure log: why it stopped, each attempt, and what to do next."""
        from orchestrator.reports.task_log import task_log

        ref = self._project.index.task(task)  # First, since the journal would create a missing store.
        return task_log(self._project.journal, ref)

    def activity(self, task: TaskName, *, after: int = 0) -> Activity:
        """What a task is doing, with its latest steps. For only the new ones, give the last `number` seen."""
        from orchestrator.journal.activity import read_steps

        index = self._project.index
        ref = index.task(task)
        return Activity(index.task_status(ref), read_steps(index.query, ref, after))

    def draft(self, task: TaskName) -> str | None:
        """The work as it stands, of a task that is busy or waits for an answer. It has passed no gate."""
        from orchestrator.journal.activity import read_draft

        work = read_draft(self._project.index.query, *self._project.look_up(task))
        return work.content().decode(errors="surrogateescape") if work else None

    def events(self, task: TaskName) -> Iterator[dict[str, Any]]:
        """The task's raw events, in order."""
        from pydantic_core import from_json

        from orchestrator.journal.log import envelope
        from orchestrator.system.secrets import mask

        ref = self._project.index.task(task)
        for entry in self._project.journal.entries(ref):
            data = from_json(mask(entry.event.model_dump_json(), work=True))
            yield envelope(ref.run.id, ref.id, entry) | {"data": data}

    def output(self, task: TaskName, attempt: int | None = None) -> str:
        """The accepted text or patch, or what that attempt left.

        Bytes that are not UTF-8 come back with `.encode(errors="surrogateescape")`.
        """
        _, history = self._project.look_up(task)
        work = history.attempt_with_work(attempt)[1] if attempt is not None else history.accepted_work()
        return work.content().decode(errors="surrogateescape")

    def tasks(
        self,
        run: RunName | None = None,
        *,
        state: str | None = None,
        failing: str | None = None,
        search: str | None = None,
        after: TaskName | None = None,
        limit: int = PAGE,
    ) -> list[Listed]:
        """One page of tasks. For the next, give the last as `after`.

        `failing` is `dimension:NAME`, `check:NAME`, `rule:NAME` or another reason, such as `gave_up`, in any
        attempt. Each word of `search` must be in the id, the title or the reason, or be such a reason.
        """
        return page(self._project.index, run, state, failing, search, after, limit)

    def export(self, run: RunName | None = None, *, format: str = "markdown") -> Iterator[str]:
        """Export a run as `html`, `markdown`, `junit`, `jsonl` or `csv`, in chunks to write in order."""
        from orchestrator.reports.export import FORMATS

        if format not in FORMATS:
            raise OrchestratorError(
                f"There is no format named {format!r}. Choose from: {', '.join(FORMATS)}."
            )
        ref = self._project.index.run(run)
        return FORMATS[format](self._project.journal, ref)

    def approve(
        self,
        *tasks: TaskName,
        attempt: int | None = None,
        note: str | None = None,
        handoff: int | None = None,
        seen: str | None = None,
    ) -> list[TaskStatus]:
        """Accept work as it is, even after a rejection: that attempt, or the best.

        Like every decision, it is made for all the tasks or for none. `seen` is that of the log that the
        person read: if the task has changed since, the decision is refused. With that log's `handoff`, it is
        refused unless it answers that handoff.
        """
        from orchestrator.runs.decisions import settle

        return settle(self._project, "approve", tasks, note, handoff, attempt, seen)

    def reject(
        self, *tasks: TaskName, note: str | None = None, handoff: int | None = None, seen: str | None = None
    ) -> list[TaskStatus]:
        """Give up on handed-off or accepted tasks. Those that need them are cancelled."""
        from orchestrator.runs.decisions import settle

        return settle(self._project, "reject", tasks, note, handoff, seen=seen)

    def cancel(self, *tasks: TaskName, note: str | None = None, seen: str | None = None) -> list[TaskStatus]:
        """Stop tasks. Their agents are ended within seconds, and their edits and cost are kept."""
        from orchestrator.runs.decisions import settle

        return settle(self._project, "cancel", tasks, note, seen=seen)

    async def aretry(
        self,
        *tasks: TaskName,
        guidance: str | None = None,
        worker: str | Callable[..., object] | None = None,
        note: str | None = None,
        handoff: int | None = None,
        seen: str | None = None,
    ) -> RunStatus:
        """Give handed-off or settled tasks one more attempt, at once, by `worker` or on the last rung.

        Tasks that were built on accepted work are done again, and are in the result.
        A worker's question takes `guidance` as its answer, and a busy task is steered by it. Both go on from
        their edits, and spend no attempt.
        """
        from orchestrator.runs.rework import retry

        return await self._run(retry, tasks, guidance, worker, note, handoff, seen)

    async def asubmit(
        self,
        task: TaskName,
        path: PathLike | None = None,
        *,
        text: str | None = None,
        note: str | None = None,
        handoff: int | None = None,
        seen: str | None = None,
    ) -> RunStatus:
        """Grade a person's version of handed-off work, or an external worker's result.

        The work is the file or folder at `path`, with `text` as its report; or `text` alone.
        """
        from orchestrator.runs.rework import submit

        return await self._run(submit, task, path, text, note, handoff, seen)

    def undelivered(self) -> Undelivered:
        """Count the accepted work that waits to be reviewed, and the reviewed that waits to be delivered."""
        return count_undelivered(self._project.index)

    def to_review(self, limit: int = PAGE) -> list[Listed]:
        """The accepted work of every run that is neither delivered nor reviewed, least sure first."""
        return to_review(self._project.index, limit)

    def review(self, task: TaskName) -> Review:
        """Return a task with its accepted work, the worker's account and the grade, for a person to read."""
        from orchestrator.runs.review import review

        return review(self._project, task)

    def mark(self, task: TaskName, *, seen: str, reviewed: bool = True) -> TaskStatus:
        """Mark accepted work as reviewed, or take the mark off. It holds only for that very work.

        `seen` is that of the `review` that the person read: if the work has changed since, this is refused.
        """
        from orchestrator.runs.review import mark

        return mark(self._project, task, seen, reviewed)

    async def asend_back(self, task: TaskName, *, seen: str, guidance: str | None = None) -> list[TaskStatus]:
        """Take accepted work back for one more attempt, unless it has changed since it was `seen`.

        It gives the task and those that were built on it, which wait for `work_on` or `resume`.
        """
        from orchestrator.runs.rework import send_back

        return await self._run(send_back, task, seen, guidance)

    async def awork_on(self, *tasks: TaskName) -> RunStatus:
        """Continue just these tasks, such as those that were sent back."""
        from orchestrator.runs.rework import work_on

        return await self._run(work_on, tasks)

    async def acheckout(self, task: TaskName, folder: PathLike, *, attempt: int | None = None) -> None:
        """Put that attempt, or the best, into a new or empty folder for a person to mend."""
        from orchestrator.delivery.copying import checkout

        await self._run(checkout, task, folder, attempt)

    async def aapply(self, task: TaskName) -> Applied:
        """Apply accepted work to the checkout, after that of the tasks it needs; or change nothing."""
        async with self.applying() as apply:
            return await apply(task)

    @asynccontextmanager
    async def applying(self) -> AsyncIterator[Callable[[TaskName], Awaitable[Applied]]]:
        """Gives an `aapply` for many tasks, which writes the work that they build on only once."""
        from orchestrator.delivery.copying import Applier

        async with self._project.awaiting_progress(), self._project.gate() as gate:
            yield Applier(self._project, gate.workspaces).apply

    def applicable(self) -> list[TaskStatus]:
        """What `apply --all` takes, in order: the latest run's accepted changes and files."""
        from orchestrator.delivery.choice import to_apply

        return to_apply(self._project)

    async def aland(
        self,
        *tasks: TaskName,
        all: bool = False,
        branch: str | None = None,
        onto: str | None = None,
        mend: bool = False,
        pr: bool = False,
        each: bool = False,
        feedback: bool = False,
        reviewed: bool = False,
    ) -> Landing:
        """Commit accepted changes to a branch: those named, those of the latest run, or of `all` runs.

        Work that conflicts or turns a check red is left out or, with `mend`, goes back to its worker.
        A new branch starts at `onto`, else where the tasks did. `pr` pushes it and opens a pull request.
        `each` gives every task a branch of its own. `feedback` has workers address the review comments and
        failed CI runs of their pull requests, and pushes the result. `reviewed` leaves out any work that no
        person has marked or approved.
        """
        from orchestrator.delivery.land import Options, land

        return await self._run(land, tasks, Options(all, branch, onto, mend, pr, each, feedback, reviewed))

    async def abegin(self, task: Task | Mapping[str, Any], *, workflow: WorkflowChoice = None) -> TaskLog:
        """Start a task whose worker the caller runs.

        The last attempt in the log has the `prompt` to give, and the `worker` that the ladder calls for.
        """
        from orchestrator.runs.external import begin

        return await self._run(begin, task, workflow)

    async def aabandon(self, task: TaskName, reason: str) -> TaskStatus:
        """Hand off a task whose work will not be graded, so that it is never taken for a pass."""
        from orchestrator.runs.external import abandon

        return await self._run(abandon, task, reason)

    async def agrade(
        self,
        artifact: PathLike,
        *,
        bar: str | None = None,
        task: Task | PathLike | None = None,
        type: str | None = None,
        workflow: WorkflowChoice = None,
        rubric: PathLike | Mapping[str, Any] | None = None,
        judge: AgentLike | None = None,
        threshold: float | None = None,
        reference: PathLike | None = None,
        checks: Sequence[str | Check] = (),
        unprotect: Sequence[str] = (),
        base: str | None = None,
        staged: bool = False,
        setup: Sequence[str] = (),
        link: Sequence[str] = (),
    ) -> Grade:
        """Grade work against a quality `bar` or a `task`, with no worker, and store nothing.

        A `str` artifact or reference is the text itself. A `Path` is a file, a folder, or a git checkout,
        whose uncommitted change is the work. Raises `NoVerdict` when the judge broke.

        With `base`, the work is all that a checkout has gained since its merge base with that ref, the gate
        is read as it was there, and `bar` is optional. `staged` takes only what is staged.
        """
        from orchestrator.commands.grade import grade

        lists = {"checks": checks, "unprotect": unprotect, "setup": setup, "link": link}
        keys = {"type": type, "reference": reference} | {key: [*each] or None for key, each in lists.items()}
        gate = {"rubric": rubric, "judge": judge, "threshold": threshold}
        return await self._run(grade, artifact, bar, task, keys, workflow, gate, base, staged)

    def stats(
        self,
        run: Runs = None,
        *,
        since: Moment = None,
        until: Moment = None,
        max_wrong: float = MAX_WRONG,
        workflow: str | None = None,
    ) -> Stats:
        """Measure acceptance, cost, savings and wrong accepts, of every workflow or the one of that name.

        `max_wrong` sets the suggested sample size.
        """
        from orchestrator.measure.stats import stats

        return stats(self._project, self._scan(run, since, until), max_wrong, workflow)

    def audit(
        self,
        run: RunName | None = None,
        *,
        since: Moment = None,
        until: Moment = None,
        sample: int | None = None,
    ) -> Audit:
        """Return the unfinished audit sample, or draw and record one. `label` each of its `pending`."""
        from orchestrator.measure.audits import audit

        return audit(self._project, self._scan(run, since, until), sample)

    def audits(
        self, run: RunName | None = None, *, since: Moment = None, until: Moment = None
    ) -> list[Audit]:
        """Every sample that was drawn, the latest first, with its labels."""
        from orchestrator.measure.audits import Audits

        audits = Audits(self._scan(run, since, until))
        return [audits.audit(name) for name in reversed(audits.samples)]

    def pending(
        self, run: RunName | None = None, *, since: Moment = None, until: Moment = None
    ) -> tuple[Piece, ...]:
        """The work in the unfinished audit sample that still needs a label. This draws no new sample."""
        from orchestrator.measure.audits import Audits

        unfinished = Audits(self._scan(run, since, until)).unfinished(None)
        return unfinished.pending if unfinished else ()

    def exhibit(self, task: TaskName) -> Exhibit:
        """Return a task and its gate-accepted work, for a person to read before labelling it."""
        from orchestrator.measure.audits import exhibit

        return exhibit(self._project, task)

    def label(
        self,
        task: TaskName,
        good: bool | None,
        *,
        note: str | None = None,
        by: str | None = None,
        seen: int | None = None,
        work: str | None = None,
    ) -> Piece:
        """Mark gate-accepted work good or bad, or skip it with None. Only sampled work enters the rate.

        `seen` is the `labels` of the exhibit that the person read: if it has had more since, this is refused.
        `work` is its `artifact_hash`, so that the label goes to that very work.
        """
        from orchestrator.measure.audits import label

        return label(self._project, task, good, note, by, seen, work)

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
        from orchestrator.measure.audit_command import audit_with

        return await self._run(audit_with, command, self._scan(run, since, until), sample, timeout, jobs)

    async def acalibrate(
        self,
        file: PathLike | None = None,
        *,
        max_wrong: float = MAX_WRONG,
        confidence: float = CONFIDENCE,
        run: RunName | None = None,
        since: Moment = None,
        until: Moment = None,
        workflow: WorkflowChoice = None,
        rubric: PathLike | Mapping[str, Any] | None = None,
        judge: AgentLike | None = None,
        jobs: int = JOBS,
        by: Figure = "score",
    ) -> Calibration:
        """The lowest `min_score` or `min_confidence` that keeps wrong accepts within `max_wrong`."""
        from orchestrator.measure.calibration import calibrate

        return await self._run(
            calibrate, file, max_wrong, confidence, run, since, until, workflow, rubric, judge, jobs, by
        )

    async def adoctor(self, *, workflow: WorkflowChoice = None, live: bool = False) -> list[Diagnosis]:
        """Check the set-up for that workflow, or the project's. Only `live` calls each agent, once a role."""
        from orchestrator.commands.doctor import doctor

        return await self._run(doctor, workflow, live)

    def prune(self, *runs: RunName, older_than: float | None = None) -> Pruned:
        """Free unused workspaces; remove the named runs, and delivered ones idle for `older_than` days."""
        from orchestrator.commands.prune import prune

        return prune(self._project, runs, older_than)

    @staticmethod
    def init(
        path: PathLike = "tasks.yaml",
        *,
        on_line: Callable[[str], object] = lambda _: None,
        trial: bool = True,
    ) -> None:
        """Write a task file to start from and, in a repository, an `orchestrator.yaml` after a `trial`."""
        from orchestrator.commands.init.command import init

        run_to_end(init(Path(path), on_line, trial=trial))

    @staticmethod
    def schema(kind: Literal["task", "workflow", "rubric"] = "task") -> dict[str, Any]:
        """The JSON Schema of that kind of file, for editors."""
        from orchestrator.loading.forms import json_schema

        return json_schema(kind)

    @staticmethod
    def graph() -> str:
        """The state machine, as Mermaid."""
        from orchestrator.loop.machine import mermaid

        return mermaid()

    def _scan(self, run: Runs, since: Moment, until: Moment) -> Scan:
        from orchestrator.journal.scans import Scan

        return Scan(self._project.index, run, since, until)

    async def _run(
        self,
        command: Callable[Concatenate[Project, P], Awaitable[T]],
        /,
        *arguments: P.args,
        **options: P.kwargs,
    ) -> T:
        async with self._project.awaiting_progress():
            return await command(self._project, *arguments, **options)

    run = _blocking(arun)
    resume = _blocking(aresume)
    plan = _blocking(aplan)
    serve = _blocking(aserve)
    retry = _blocking(aretry)
    submit = _blocking(asubmit)
    send_back = _blocking(asend_back)
    work_on = _blocking(awork_on)
    checkout = _blocking(acheckout)
    apply = _blocking(aapply)
    land = _blocking(aland)
    begin = _blocking(abegin)
    abandon = _blocking(aabandon)
    grade = _blocking(agrade)
    audit_with = _blocking(aaudit_with)
    calibrate = _blocking(acalibrate)
    doctor = _blocking(adoctor)
