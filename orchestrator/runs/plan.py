"""What a run would do, what it is likely to cost, and the most that it could."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from orchestrator.agents.roster import BACKENDS, Roster
from orchestrator.journal.index import Index, RunRef
from orchestrator.loading.batch import Batch, Loaded
from orchestrator.loading.forms import WorkflowChoice
from orchestrator.model.identity import fingerprint
from orchestrator.model.status import BUDGET_USD, JOBS, WORKING, State
from orchestrator.project import Project
from orchestrator.runs.committed import committed
from orchestrator.runs.drive import agent_problems, check_limits
from orchestrator.runs.estimate import Estimator
from orchestrator.runs.start import Tasks, agents_of, as_ids, as_list, check_portable, load_tasks


@dataclass(frozen=True, slots=True)
class PlannedTask:
    """One task of a plan. `done` means that an earlier run has dealt with it, so it costs nothing."""

    id: str
    done: bool
    ladder: tuple[str, ...]
    """The worker of each attempt."""
    judge: str | None
    checks: tuple[str, ...]
    needs: tuple[str, ...]
    max_cost_usd: float


@dataclass(frozen=True, slots=True)
class Plan:
    """What a run would do. `max_cost_usd` is what budgets allow; `problems` would stop it from starting."""

    continues: str | None
    max_cost_usd: float
    tasks: tuple[PlannedTask, ...]
    problems: tuple[str, ...]
    likely_cost_usd: float = 0
    """It may be more than `max_cost_usd`: the run would then pause at its budget."""
    basis: str = ""
    """What `likely_cost_usd` rests on."""


def _plan(
    project: Project,
    batch: Batch,
    key: str | None,
    budget: float | None,
    problems: list[str],
    in_start: Collection[str],
) -> Plan:
    """Plan a batch. `key` is the input's hash, or None for a fresh run."""
    index = project.index
    run = index.run_with_input(key) if key else None
    limit, spent, _ = index.funds(run) if run else (BUDGET_USD, 0.0, 0.0)
    earlier = {each.task.id for each in batch if key and _done(index, run, each)}.union(in_start)
    needs = {
        each.task.id: each.task.needs for each in batch if each.task.needs and each.task.id not in in_start
    }
    while not run and (stale := {task for task in earlier if not earlier.issuperset(needs.get(task, ()))}):
        earlier -= stale
    tasks = tuple(_planned(each, each.task.id in earlier) for each in batch)
    most = min(sum(task.max_cost_usd for task in tasks), max((budget or limit) - spent, 0))
    estimator = Estimator(project, Roster(project.root, project.functions))
    likely = sum(estimator.cost(each.task, each.workflow) for each in batch if each.task.id not in earlier)
    return Plan(run.id if run else None, most, tasks, tuple(problems), likely, estimator.basis)


def _done(index: Index, run: RunRef | None, each: Loaded) -> bool:
    if run and (task := index.task_in(run, each.task.id)):
        return index.task_status(task).state not in (*WORKING, State.PAUSED)
    return index.was_accepted(fingerprint(each.task, each.workflow))


def _planned(each: Loaded, done: bool) -> PlannedTask:
    task, workflow = each.task, each.workflow
    free = all(BACKENDS[agent.backend].is_local and not agent.price for agent in workflow.agents)
    return PlannedTask(
        id=task.id,
        done=done,
        ladder=tuple(rung.worker.use for rung in workflow.ladder for _ in range(rung.attempts)),
        judge=workflow.judge.use if workflow.judge else None,
        checks=tuple(check.name for check in task.checks),
        needs=task.needs,
        max_cost_usd=0 if done or free else workflow.budget.usd,
    )


async def plan_run(
    project: Project,
    tasks: Tasks,
    workflow: WorkflowChoice,
    budget: float | None,
    only: Sequence[str],
    limit: int | None,
    fresh: bool,
) -> Plan:
    check_limits(JOBS, budget)
    batch, key = await asyncio.to_thread(load_tasks, project, as_list(tasks), workflow, as_ids(only), limit)
    if project.temporal:
        await asyncio.to_thread(check_portable, project, batch)
    problems = [] if project.temporal else await agent_problems(project, agents_of(batch))
    changes = (each for each in batch if each.task.repo and not fresh)
    candidates = (
        (c.task, c.workflow, original) for c in changes for original in project.index.sound(c.task.id)
    )
    in_start = await committed(project, candidates)
    return await project.ask(
        lambda: _plan(project, batch, None if fresh else key, budget, problems, in_start)
    )
