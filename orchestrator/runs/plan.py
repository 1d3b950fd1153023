"""What a run would do, what it is likely to cost, and the most that it could."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import get_args

from orchestrator.agents.backends.local import LocalBackend
from orchestrator.agents.roster import BACKENDS, Roster
from orchestrator.loading.forms import WorkflowChoice
from orchestrator.loading.task_list import Loaded
from orchestrator.model.status import BUDGET_USD
from orchestrator.project import Project
from orchestrator.runs.drive import agent_problems, check_budget
from orchestrator.runs.estimate import Estimator
from orchestrator.runs.inputs import Tasks, agents_of, as_list, check_portable, read_input
from orchestrator.runs.reconcile import Input, Prospect, has_default_budget, prospects


@dataclass(frozen=True, slots=True)
class PlannedTask:
    """One task of a plan. One that is `done` costs nothing, unless its work fails a recheck."""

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


def _plan(project: Project, loaded: Input, budget: float | None, problems: list[str]) -> Plan:
    run, task_list = loaded.home(), loaded.task_list
    limit, spent, _ = project.index.funds(run) if run else (BUDGET_USD, 0.0, 0.0)
    if run and has_default_budget(project.journal, run):
        limit = spent + BUDGET_USD
    outlook = dict(prospects(project, loaded, run))
    needs = {each.task.id: each.task.needs for each in task_list if each.task.needs}
    for name in TopologicalSorter(needs).static_order():  # What is built on work that is redone is redone.
        inherited = (outlook[needed] for needed in needs.get(name, ()))
        outlook[name] = max([outlook[name], *inherited], key=get_args(Prospect).index)
    tasks = tuple(_planned(each, outlook[each.task.id]) for each in task_list)
    most = min(sum(task.max_cost_usd for task in tasks), max((budget or limit) - spent, 0))
    estimator = Estimator(project, Roster(project.root, project.functions))
    to_do = (each for each in task_list if outlook[each.task.id] == "to do")
    likely = sum(estimator.cost(each.task, each.workflow) for each in to_do)
    return Plan(run.id if run else None, most, tasks, tuple(problems), likely, estimator.basis)


def _planned(each: Loaded, prospect: Prospect) -> PlannedTask:
    task, workflow = each.task, each.workflow
    free = all(
        issubclass(BACKENDS[agent.backend], LocalBackend) and not agent.price for agent in workflow.agents
    )
    return PlannedTask(
        id=task.id,
        done=prospect != "to do",
        ladder=tuple(rung.worker.use for rung in workflow.ladder for _ in range(rung.attempts)),
        judge=workflow.judge.use if workflow.judge else None,
        checks=tuple(check.name for check in task.checks),
        needs=task.needs,
        max_cost_usd=0 if prospect == "done" or free else workflow.budget.usd,
    )


async def plan_run(
    project: Project,
    tasks: Tasks,
    workflow: WorkflowChoice,
    budget: float | None,
    only: Sequence[str],
    limit: int | None,
    fresh: bool,
    name: str | None,
) -> Plan:
    check_budget(budget)
    loaded = await asyncio.to_thread(read_input, project, as_list(tasks), workflow, only, limit, name, fresh)
    if project.temporal:
        await asyncio.to_thread(check_portable, project, loaded.task_list)
    problems = [] if project.temporal else await agent_problems(project, agents_of(loaded.task_list))
    return await project.ask(lambda: _plan(project, loaded, budget, problems))
