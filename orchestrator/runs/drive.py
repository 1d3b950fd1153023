"""Drives tasks here or follows them on a cluster, after checking that their agents can be called."""

import asyncio
import re
from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from orchestrator.cluster.portability import Portability
from orchestrator.journal.backlog import Backlog, Follower
from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.journal.log import EventLog
from orchestrator.loop.notify import tell_of_end
from orchestrator.loop.scheduler import Scheduler
from orchestrator.loop.services import open_services
from orchestrator.model.agent import AgentSpec
from orchestrator.model.errors import InputError, MissingExtra, OrchestratorError, StoreError
from orchestrator.model.status import JOBS, RunStatus, TaskName
from orchestrator.project import Project

if TYPE_CHECKING:
    from orchestrator.cluster.dispatch import Dispatcher

Wait = float | str | timedelta | None
"""How long to wait for a provider that is down: seconds, or a text such as `8h`."""
NUMBER = r"\d+(?:\.\d+)?"
SPAN = rf"({NUMBER}) *(s|sec|second|m|min|minute|h|hr|hour|d|day)(?:(?<=[a-z]{{2}})s)?(?![a-z]) *"
UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
LONGEST_WAIT = 365 * UNITS["d"]


def check_jobs(jobs: int) -> None:
    if jobs < 1:
        raise OrchestratorError(f"jobs is {jobs}. It must be 1 or more; 0 never means unlimited.")


def check_budget(budget: float | None) -> None:
    if budget is not None and not 0 < budget < 1e9:
        raise OrchestratorError(
            f"budget is {budget:g}. It must be a number of dollars above 0 and under a billion."
        )


def seconds_of(wait: Wait) -> float | None:
    """Read a `wait`: seconds, or a text such as `90s`, `8h` or `1h30m`."""
    if wait is None:
        return None
    text = str(wait.total_seconds() if isinstance(wait, timedelta) else wait).strip().lower()
    if not re.fullmatch(rf"{NUMBER}|(?:{SPAN})+", text):
        raise OrchestratorError(f"wait is {wait!r}. Write it like 90s, 45m, 8h, 1h30m or 2d; 0 never waits.")
    spans = re.findall(SPAN, text) or [(text, "s")]
    return min(sum(float(number) * UNITS[unit[0]] for number, unit in spans), LONGEST_WAIT)


async def drive(
    project: Project,
    run: RunRef,
    jobs: int,
    only: Collection[TaskRef] | None = None,
    wait: float | None = None,
) -> None:
    """Drive a run's tasks here, or follow their progress if cluster workers have the run."""
    journal = project.journal
    if await journal.off_loop(Backlog(journal).holds, run):
        await follow(project, run, await journal.off_loop(Follower, journal, run, only))
        return
    project.listen()
    try:
        with project.traced(run.id):
            async with open_services(project, run, wait) as services:
                await services.commits.submit(lambda commit: commit.set_driver(run, services.owner))
                await journal.off_loop(journal.charge_lost_calls, run)
                await Scheduler(services, run, jobs, only).drive()
    finally:
        await journal.off_loop(journal.charge_lost_calls, run)
    await tell_of_end(journal, run, project.root)


async def follow(project: Project, run: RunRef, follower: Follower) -> None:
    off_loop, backlog = project.journal.off_loop, Backlog(project.journal)
    try:
        await follower.follow(project.hear)
    except asyncio.CancelledError:
        cancel = project.location.command("cancel", "TASK")
        project.report(run.id, "detached", f"The workers carry on. `{cancel}` stops a task.")
        raise
    await tell_of_end(project.journal, run, project.root)
    await off_loop(follower.copy_log, EventLog(project.location.folder))
    if not await off_loop(backlog.holds, run):
        project.warn("Someone has resumed this run without Temporal, and drives it now.", run.id)
    elif broken := await off_loop(backlog.set_aside, run):
        lines = (f"The workers could not drive {task}: {error}" for task, error in broken)
        resume = project.location.command("resume", run.id)
        raise StoreError("\n".join([*lines, f"Mend that, then run `{resume}`."]))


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
    runs = (project.index.task(task).run for task in tasks)
    if await project.ask(lambda: any(map(Backlog(project.journal).holds, runs))):
        Portability(project.root, project.functions).check_agents([agent])
    else:
        await require_agents(project, [agent])


async def agent_problems(project: Project, agents: Collection[AgentSpec]) -> list[str]:
    async with project.roster() as roster:
        if problems := [problem for agent in agents if (problem := roster[agent].problem)]:
            return list(dict.fromkeys(problems))
        for use in sorted({agent.use for agent in agents if roster[agent].backend.taken_as_free}):
            project.warn(f"{use} is taken to be free. If it is not, give it a `price`.")
        return []


async def drive_tasks(project: Project, refs: Sequence[TaskRef]) -> RunStatus:
    for run in dict.fromkeys(ref.run for ref in refs):
        await drive(project, run, JOBS, refs)
    return project.index.run_status(refs[0].run, refs)
