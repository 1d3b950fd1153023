"""Starting and continuing runs."""

import asyncio
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.api.driving import Driving, blocking, check_limits
from orchestrator.cluster.portability import Portability
from orchestrator.journal.backlog import Backlog, Follower
from orchestrator.journal.index import RunRef
from orchestrator.loading.batch import Batch, as_workflow, load
from orchestrator.loading.forms import Task, WorkflowChoice
from orchestrator.loading.workflows import load_workflow
from orchestrator.model.agent import AgentSpec
from orchestrator.model.errors import InputError, OrchestratorError
from orchestrator.model.event import RunChanged, RunStarted, Source
from orchestrator.model.status import BUDGET_USD, JOBS, SETTLED, RunName, RunStatus, State
from orchestrator.runs import records
from orchestrator.runs.plan import Plan, plan

if TYPE_CHECKING:
    from orchestrator.cluster.dispatch import Dispatcher

TaskInput = Task | Mapping[str, Any] | str | os.PathLike[str]
Tasks = TaskInput | Iterable[TaskInput]
"""Tasks, mappings with the keys of a task file, or paths of task files; one or many."""


class Running(Driving):
    """`run`, `resume`, looking before either, and `serve` for those of other machines."""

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
    ) -> RunStatus:
        """Run tasks until each is settled, handed off or paused.

        The same input continues its run, and a changed one carries over the accepted tasks that did not
        change, unless `fresh`. `budget` caps the whole run in dollars. `detach` only submits to workers.
        """
        check_limits(jobs, budget)
        given, only = _listed(tasks), _ids(only)
        dispatcher = await self._dispatcher() if self._temporal or detach else None
        batch, key = await asyncio.to_thread(self._load, given, workflow, only, limit)
        run = None if fresh else await self._ask(lambda: self._index.run_with_input(key))
        if dispatcher:  # The keys and programs that matter are the workers'.
            await asyncio.to_thread(self._check_travel, batch)
        elif run is None or await self._ask(lambda: bool(run and self._index.ready(run, limit=1))):
            await self._require(_agents(batch))
        if run:
            self._say(
                run.id,
                "continued",
                f"The same input as run {run.id}, so that continues. --fresh starts anew.",
            )
        else:
            source = self._source(given, workflow, only, limit)
            started = RunStarted(source=source, budget_usd=budget or BUDGET_USD, fresh=fresh)
            run, budget = await asyncio.to_thread(records.start_run, self._journal, batch, started, key), None
        return await self._continue(run, jobs, budget, dispatcher, detach)

    async def aresume(
        self,
        run: RunName | None = None,
        *,
        jobs: int = JOBS,
        budget: float | None = None,
        reload: bool | Tasks = False,
        workflow: WorkflowChoice = None,
        detach: bool = False,
    ) -> RunStatus:
        """Continue that run, or the latest unfinished one.

        With `reload`, unsettled tasks adopt their edited files, or the tasks given, and `workflow`.
        """
        check_limits(jobs, budget)
        if workflow is not None and not reload:
            raise OrchestratorError("A run keeps its workflow unless it is reloaded. Add --reload.")
        dispatcher = await self._dispatcher() if self._temporal or detach else None
        index = await self._ask(lambda: self._index)
        ref = await self._ask(
            lambda: index.run(run) if run else index.unfinished_run(handoffs=bool(reload)) or index.run()
        )
        if reload:
            await asyncio.to_thread(self._reload, ref, reload, workflow)
        if dispatcher:
            await asyncio.to_thread(self._check_stored_travel, ref)
        return await self._continue(ref, jobs, budget, dispatcher, detach)

    async def aplan(
        self,
        tasks: Tasks,
        *,
        workflow: WorkflowChoice = None,
        budget: float | None = None,
        only: Sequence[str] = (),
        limit: int | None = None,
        fresh: bool = False,
    ) -> Plan:
        """What `run` would do, and the most that it could cost. Nothing is called or stored."""
        check_limits(JOBS, budget)
        batch, key = await asyncio.to_thread(self._load, _listed(tasks), workflow, _ids(only), limit)
        if self._temporal:
            await asyncio.to_thread(self._check_travel, batch)
        problems = [] if self._temporal else await self._problems(_agents(batch))
        return await self._ask(lambda: plan(self._index, batch, None if fresh else key, budget, problems))

    async def aserve(self, *, jobs: int = JOBS) -> None:
        """Drive the tasks that Temporal dispatches, `jobs` at a time, until cancelled."""
        check_limits(jobs, None)
        dispatcher = await self._dispatcher()
        from orchestrator.cluster.worker import Worker

        self._listen()
        self._say("", "working", f"Taking tasks of {self._location} from {self._temporal}, {jobs} at a time.")
        worker = Worker(self._journal, self._location, lambda message: self._say("", "warning", message))
        await worker.serve(dispatcher, jobs)

    run = blocking(arun)
    resume = blocking(aresume)
    plan = blocking(aplan)
    serve = blocking(aserve)

    def validate(self, tasks: Tasks, *, workflow: WorkflowChoice = None) -> int:
        """Count the tasks, or raise with every fault in them. A path may also be a workflow or a rubric."""
        given, count, problems = [], 0, list[str]()
        for source in _listed(tasks):
            if (choice := as_workflow(source)) is None:
                given.append(source)
                continue
            with _collecting(problems):
                load_workflow(choice, root=self._location.root)
        with _collecting(problems):
            count = len(self._load(given, workflow)[0]) if given else 0
        if problems:
            raise InputError(dict.fromkeys(problems))
        return count

    def _load(
        self,
        given: Sequence[Path | Task | Mapping[str, Any]],
        workflow: WorkflowChoice,
        only: Sequence[str] = (),
        limit: int | None = None,
    ) -> tuple[Batch, str]:
        if not given:
            raise OrchestratorError("There are no tasks. Give a Task, a mapping or the path of a task file.")
        root = self._location.root
        batch = load(given, root=root, workflow=workflow, only=only, limit=limit, functions=self._functions)
        for warning in batch.warnings:
            self._say("", "warning", warning)
        return batch, records.input_hash(batch)

    async def _continue(
        self, run: RunRef, jobs: int, budget: float | None, dispatcher: "Dispatcher | None", detach: bool
    ) -> RunStatus:
        journal = self._journal
        if budget is not None:
            await journal.off_loop(
                journal.commit, lambda commit: commit.change_run(run, RunChanged(budget_usd=budget))
            )
        if carried := await asyncio.to_thread(records.carry_over, journal, run):
            self._say(
                run.id, "carried_over", f"Carried over {carried} accepted and unchanged. --fresh starts anew."
            )
        states, spent = await self._ask(lambda: (journal.index.states(run), journal.index.funds(run)[1]))
        to_do = sum(count for state, count in states.items() if state not in (*SETTLED, State.HANDOFF))
        self._say(run.id, "driving", f"Run {run.id}: {to_do} of {sum(states.values())} to do.", spent, to_do)
        if dispatcher:
            await self._submit(run, dispatcher, detach)
        else:
            if await journal.off_loop(Backlog(journal).withdraw, run):
                self._say(
                    run.id, "warning", "Without --temporal, this machine takes the run from the workers."
                )
            await self._drive(run, jobs)
        return await journal.off_loop(journal.index.run_status, run)

    async def _submit(self, run: RunRef, dispatcher: "Dispatcher", detach: bool) -> None:
        journal = self._journal
        follower = await journal.off_loop(Follower, journal, run)
        await journal.off_loop(Backlog(journal).submit, run)
        if problem := await dispatcher.sweep(run):
            self._say(run.id, "warning", problem)
        if not dispatcher.had_workers:
            self._say(run.id, "warning", "No worker is listening yet. Start one with `orchestrator worker`.")
        if not detach:
            await self._follow(run, follower)

    def _check_travel(self, batch: Batch) -> None:
        customs = Portability(self._location.root, self._functions)
        customs.check_tasks((each.where, each.task, each.workflow) for each in batch)

    def _check_stored_travel(self, run: RunRef) -> None:
        """For a run that was begun without Temporal."""
        if not Backlog(self._journal).holds(run):
            unsettled = self._index.unsettled(run)
            Portability(self._location.root, self._functions).check_tasks(
                (run.id, each.task, each.workflow) for each in map(self._journal.history, unsettled)
            )

    def _source(
        self, given: Sequence[object], workflow: WorkflowChoice, only: Sequence[str], limit: int | None
    ) -> Source:
        """What can be read again later. Python objects cannot."""
        stored = self._location.stored
        tasks = [stored(each) if isinstance(each, Path) else records.as_json(each) for each in given]
        named = os.fspath(workflow) if isinstance(workflow, str | os.PathLike) else None
        if not all(tasks) or (workflow is not None and named is None):
            return Source()
        if named and Path(named).is_file():
            named = stored(Path(named))
        return Source(tasks=tuple(filter(None, tasks)), workflow=named, only=tuple(only), limit=limit)

    def _reload(self, run: RunRef, reload: bool | Tasks, workflow: WorkflowChoice) -> None:
        source, root = records.source_of(self._journal, run), self._location.root
        if not isinstance(reload, bool):
            given = _listed(reload)
        elif source.tasks:
            given = [root / each if isinstance(each, str) else each for each in source.tasks]
        else:
            raise OrchestratorError(
                f"Run {run.id} came from Python objects. Pass them again: resume(reload=tasks)."
            )
        if workflow is None and source.workflow:
            workflow = root / source.workflow if (root / source.workflow).is_file() else source.workflow
        batch, key = self._load(given, workflow, source.only, source.limit)
        if self._temporal:
            self._check_travel(batch)
        edited = self._source(given, workflow, source.only, source.limit)
        for message in records.reload_run(self._journal, run, batch, key, edited):
            self._say(run.id, "reloaded", message)


@contextmanager
def _collecting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        problems += error.problems


def _listed(tasks: Tasks) -> list[Path | Task | Mapping[str, Any]]:
    many = [tasks] if isinstance(tasks, Task | Mapping | str | os.PathLike) else tasks
    return [Path(each) if isinstance(each, str | os.PathLike) else each for each in many]


def _ids(only: Sequence[str]) -> Sequence[str]:
    return [only] if isinstance(only, str) else only


def _agents(batch: Batch) -> list[AgentSpec]:
    return [agent for workflow in batch.workflows for agent in workflow.agents]
