"""Drives tasks here or follows them on a cluster, after checking that their agents can be called."""

import asyncio
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from orchestrator.agents.roster import Roster
from orchestrator.cluster.portability import Portability
from orchestrator.journal.backlog import Backlog, Follower
from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.journal.log import EventLog
from orchestrator.loop.scheduler import Scheduler
from orchestrator.loop.services import open_services
from orchestrator.model.agent import AgentSpec
from orchestrator.model.errors import InputError, MissingExtra, OrchestratorError, StoreError
from orchestrator.model.status import JOBS, RunStatus, TaskName
from orchestrator.project import Project

if TYPE_CHECKING:
    from orchestrator.cluster.dispatch import Dispatcher


def check_limits(jobs: int, budget: float | None) -> None:
    if jobs < 1:
        raise OrchestratorError(f"jobs is {jobs}. It must be 1 or more; 0 never means unlimited.")
    if budget is not None and not 0 < budget < 1e9:
        raise OrchestratorError(
            f"budget is {budget:g}. It must be a number of dollars above 0 and under a billion."
        )


async def drive(project: Project, run: RunRef, jobs: int, only: Collection[TaskRef] | None = None) -> None:
    """Drive a run's tasks here, or follow their progress if cluster workers have the run."""
    journal = project.journal
    if await journal.off_loop(Backlog(journal).holds, run):
        await follow(project, run, await journal.off_loop(Follower, journal, run, only))
        return
    project.listen()
    try:
        async with open_services(project) as services:
            await journal.off_loop(journal.charge_lost_calls, run)
            await Scheduler(services, run, jobs, only).drive()
    finally:
        await journal.off_loop(journal.charge_lost_calls, run)


async def follow(project: Project, run: RunRef, follower: Follower) -> None:
    off_loop, backlog = project.journal.off_loop, Backlog(project.journal)
    try:
        await follower.follow(project.hear)
    except asyncio.CancelledError:
        project.report(run.id, "detached", "The workers carry on. `orchestrator cancel` stops a task.")
        raise
    await off_loop(follower.copy_log, EventLog(project.location.folder))
    if not await off_loop(backlog.holds, run):
        project.report(run.id, "warning", "Someone has resumed this run without Temporal, and drives it now.")
    elif broken := await off_loop(backlog.set_aside, run):
        lines = (f"The workers could not drive {task}: {error}" for task, error in broken)
        raise StoreError("\n".join([*lines, "Mend that, then run `orchestrator resume`."]))


async def connect(project: Project) -> "Dispatcher":
    if not project.temporal:
        raise OrchestratorError("Name the Temporal server: --temporal HOST:PORT, or ORCHESTRATOR_TEMPORAL.")
    if not project.location.url:
        raise OrchestratorError(
            f"Workers cannot reach the store {project.location}, a folder on this machine. "
            "With Temporal, use --store postgresql://USER@HOST/DATABASE."
        )
    try:
        from orchestrator.cluster.dispatch import Dispatcher
    except ImportError as error:
        raise MissingExtra("Temporal", "cluster") from error
    return await Dispatcher.connect(project.temporal, await project.ask(lambda: project.journal))


async def require_agents(project: Project, agents: Collection[AgentSpec]) -> None:
    """Refuse, before anything is spent, agents that could not be called."""
    if problems := await agent_problems(project, agents):
        raise InputError(problems)


async def require_for(project: Project, tasks: Sequence[TaskName], agent: AgentSpec) -> None:
    """Refuse an agent that these tasks could not call, whether they run here or on cluster workers."""

    def is_dispatched(task: TaskName) -> bool:
        run = project.index.task(task).run
        return Backlog(project.journal).holds(run)

    if await project.ask(lambda: any(map(is_dispatched, tasks))):
        Portability(project.root, project.functions).check_agents([agent])
    else:
        await require_agents(project, [agent])


async def agent_problems(project: Project, agents: Collection[AgentSpec]) -> list[str]:
    roster = Roster(project.root, project.functions)
    try:
        return list(dict.fromkeys(problem for agent in agents if (problem := roster[agent].problem)))
    finally:
        await roster.aclose()


async def drive_tasks(project: Project, refs: Sequence[TaskRef]) -> RunStatus:
    for run in dict.fromkeys(ref.run for ref in refs):
        await drive(project, run, JOBS, refs)
    return project.index.run_status(refs[0].run, refs)
