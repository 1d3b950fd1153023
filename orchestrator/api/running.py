"""Starting and continuing runs."""

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator.api.driving import Driving, blocking, check_limits
from orchestrator.journal.index import RunRef
from orchestrator.loading.batch import Batch, load
from orchestrator.loading.forms import Task, WorkflowChoice
from orchestrator.loop import runs
from orchestrator.loop.plan import Plan, plan
from orchestrator.model.agent import AgentSpec
from orchestrator.model.defaults import BUDGET_USD, JOBS
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.event import RunChanged, RunStarted, Source
from orchestrator.model.status import SETTLED, RunStatus, State

TaskInput = Task | Mapping[str, Any] | str | os.PathLike[str]
Tasks = TaskInput | Iterable[TaskInput]
"""Tasks, mappings with the keys of a task file, or paths of task files; one or many."""


class Running(Driving):
    """`run`, `resume`, and looking before either."""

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
    ) -> RunStatus:
        """Run tasks until each is settled, handed off or paused.

        The same input continues its run, and a changed one carries over the accepted tasks that did not
        change, unless `fresh`. `budget` caps the whole run in dollars.
        """
        check_limits(jobs, budget)
        given = _listed(tasks)
        batch, key = await asyncio.to_thread(self._load, given, workflow, only, limit)
        run = None if fresh else self._index.run_with_input(key)
        if run is None or self._index.ready(run, limit=1):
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
            run, budget = await asyncio.to_thread(runs.start_run, self._journal, batch, started, key), None
        return await self._continue(run, jobs, budget)

    async def aresume(
        self,
        run: str | None = None,
        *,
        jobs: int = JOBS,
        budget: float | None = None,
        reload: bool | Tasks = False,
        workflow: WorkflowChoice = None,
    ) -> RunStatus:
        """Continue that run, or the latest unfinished one.

        With `reload`, unsettled tasks adopt their edited files, or the tasks given, and `workflow`.
        """
        check_limits(jobs, budget)
        if workflow is not None and not reload:
            raise OrchestratorError("A run keeps its workflow unless it is reloaded. Add --reload.")
        index = self._index
        ref = index.run(run) if run else index.unfinished_run(handoffs=bool(reload)) or index.run()
        if reload:
            await asyncio.to_thread(self._reload, ref, reload, workflow)
        return await self._continue(ref, jobs, budget)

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
        batch, key = await asyncio.to_thread(self._load, _listed(tasks), workflow, only, limit)
        return plan(self._index, batch, None if fresh else key, budget, await self._problems(_agents(batch)))

    run = blocking(arun)
    resume = blocking(aresume)
    plan = blocking(aplan)

    def validate(self, tasks: Tasks, *, workflow: WorkflowChoice = None) -> int:
        """Count the tasks, or raise with every fault in them."""
        return len(self._load(_listed(tasks), workflow)[0])

    def _load(
        self,
        given: Sequence[Path | Task | Mapping[str, Any]],
        workflow: WorkflowChoice,
        only: Sequence[str] = (),
        limit: int | None = None,
    ) -> tuple[Batch, str]:
        root = self._location.root
        batch = load(given, root=root, workflow=workflow, only=only, limit=limit, functions=self._functions)
        for warning in batch.warnings:
            self._say("", "warning", warning)
        return batch, runs.input_hash(batch)

    async def _continue(self, run: RunRef, jobs: int, budget: float | None) -> RunStatus:
        journal = self._journal
        if budget is not None:
            await journal.off_loop(
                journal.commit, lambda commit: commit.change_run(run, RunChanged(budget_usd=budget))
            )
        if carried := await asyncio.to_thread(runs.carry_over, journal, run):
            self._say(
                run.id, "carried_over", f"Carried over {carried} accepted and unchanged. --fresh starts anew."
            )
        states, spent = journal.index.states(run), journal.index.funds(run)[1]
        to_do = sum(count for state, count in states.items() if state not in (*SETTLED, State.HANDOFF))
        self._say(run.id, "driving", f"Run {run.id}: {to_do} of {sum(states.values())} to do.", spent, to_do)
        await self._drive(run, jobs)
        return await journal.off_loop(journal.index.run_status, run)

    def _source(
        self, given: Sequence[object], workflow: WorkflowChoice, only: Sequence[str], limit: int | None
    ) -> Source:
        """What can be read again later. Python objects cannot."""
        stored = self._location.stored
        tasks = [stored(each) if isinstance(each, Path) else runs.as_json(each) for each in given]
        named = os.fspath(workflow) if isinstance(workflow, str | os.PathLike) else None
        if not all(tasks) or (workflow is not None and named is None):
            return Source()
        if named and Path(named).is_file():
            named = stored(Path(named))
        return Source(tasks=tuple(filter(None, tasks)), workflow=named, only=tuple(only), limit=limit)

    def _reload(self, run: RunRef, reload: bool | Tasks, workflow: WorkflowChoice) -> None:
        source, root = runs.source_of(self._journal, run), self._location.root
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
        edited = self._source(given, workflow, source.only, source.limit)
        for message in runs.reload_run(self._journal, run, batch, key, edited):
            self._say(run.id, "reloaded", message)


def _listed(tasks: Tasks) -> list[Path | Task | Mapping[str, Any]]:
    many = [tasks] if isinstance(tasks, Task | Mapping | str | os.PathLike) else tasks
    return [Path(each) if isinstance(each, str | os.PathLike) else each for each in many]


def _agents(batch: Batch) -> list[AgentSpec]:
    return [agent for workflow in batch.workflows for agent in workflow.agents]
