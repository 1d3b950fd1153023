"""`run` and `resume`, and `serve` for a cluster worker."""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from orchestrator.agents.roster import BACKENDS
from orchestrator.cluster.portability import Portability
from orchestrator.journal.backlog import Backlog, Follower
from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.loading.forms import WorkflowChoice
from orchestrator.loading.task_list import TaskList
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.event import RunChanged, WaitSet
from orchestrator.model.status import SETTLED, RunName, RunStatus, State
from orchestrator.model.task import TaskSpec
from orchestrator.model.text import listed
from orchestrator.model.workflow import WorkflowSpec
from orchestrator.project import Project
from orchestrator.reports.wording import counted
from orchestrator.runs.drive import (
    Wait,
    check_budget,
    check_jobs,
    connect,
    drive,
    follow,
    require_agents,
    seconds_of,
)
from orchestrator.runs.inputs import Tasks, agents_of, as_list, check_portable, read_input, source_for
from orchestrator.runs.reconcile import (
    Input,
    Reconciled,
    prospects,
    recheck_scripts,
    reconcile,
    reload_run,
    source_of,
)
from orchestrator.system import recipients
from orchestrator.system.sandbox import sandbox_problem

if TYPE_CHECKING:
    from orchestrator.cluster.dispatch import Dispatcher


UNSANDBOXED = "There is no sandbox, so checks and workers run with your own rights: {}"


async def start(
    project: Project,
    tasks: Tasks,
    workflow: WorkflowChoice,
    jobs: int,
    budget: float | None,
    only: Sequence[str],
    limit: int | None,
    fresh: bool,
    detach: bool,
    wait: Wait,
    name: str | None,
) -> RunStatus:
    check_jobs(jobs)
    check_budget(budget)
    given, seconds = as_list(tasks), seconds_of(wait)
    dispatcher = await connect(project) if project.temporal or detach else None
    read = partial(read_input, project, given, workflow, only, limit, name)
    loaded = await asyncio.to_thread(read, fresh=fresh)
    if dispatcher:  # The keys and programs that matter are the workers'.
        await asyncio.to_thread(check_portable, project, loaded.task_list)
    elif await asyncio.to_thread(_needs_agents, project, loaded):
        await require_agents(project, agents_of(loaded.task_list))
        await asyncio.to_thread(_warn_of_notifiers, project, loaded.task_list)
    async with _as_driver(project, dispatcher) as driver:
        result = await asyncio.to_thread(reconcile, project.journal, loaded, budget, driver)
        _report(project, result)
        # Another process may add tasks that only it can drive, such as those with a Python worker.
        own = result.own if result.has_others or project.functions else None
        await _continue(project, result.run, jobs, dispatcher, detach, seconds, own)
        if result.is_partial and not detach:
            loaded = await asyncio.to_thread(read) if loaded.homes.names and not name else loaded
            again = await asyncio.to_thread(reconcile, project.journal, loaded, None, driver, result.run)
            if again.counts:
                await _continue(project, result.run, jobs, dispatcher, detach, seconds, own)
    status = await project.ask(lambda: project.index.run_status(result.run))
    if not result.has_others:
        return status
    ids = {task.id for task in result.own}
    return replace(status, tasks=tuple(task for task in status.tasks if task.id in ids))


def _needs_agents(project: Project, loaded: Input) -> bool:
    return any(prospect == "to do" for _, prospect in prospects(project, loaded, loaded.home()))


@asynccontextmanager
async def _as_driver(project: Project, dispatcher: "Dispatcher | None") -> AsyncIterator[str | None]:
    """An owner's name, so that the run is seen to be alive from the moment that it has tasks to do."""
    journal, lease = await project.ask(lambda: project.journal), ExitStack()
    try:
        yield (
            None if dispatcher else await journal.off_loop(lease.enter_context, journal.database.ownership())
        )
    finally:
        await journal.off_loop(lease.close)


def _report(project: Project, result: Reconciled) -> None:
    run, changes = result.run.id, ", ".join(f"{count} {what}" for what, count in result.counts.items())
    if not result.is_new:
        project.report(
            run, "continued", f"Run {run} continues, with {changes or 'no change'}. --fresh starts anew."
        )
    if result.busy:
        busy = listed(result.busy)
        project.warn(f"Another process is working on {busy}, so the change waits until it stops.", run)


async def resume(
    project: Project,
    run: RunName | None,
    jobs: int,
    budget: float | None,
    reload: bool | Tasks,
    workflow: WorkflowChoice,
    detach: bool,
    wait: Wait,
) -> RunStatus:
    check_jobs(jobs)
    check_budget(budget)
    seconds = seconds_of(wait)
    if workflow is not None and not reload:
        raise OrchestratorError("A run keeps its workflow unless it is reloaded. Add --reload.")
    dispatcher = await connect(project) if project.temporal or detach else None
    index = await project.ask(lambda: project.index)
    ref = await project.ask(
        lambda: index.run(run) if run else index.unfinished_run(handoffs=bool(reload)) or index.run()
    )
    if reload:
        await asyncio.to_thread(reload_files, project, ref, reload, workflow)
    journal = project.journal
    if dispatcher:
        await asyncio.to_thread(_check_stored_portable, project, ref)
    if budget is not None:
        change = RunChanged(budget_usd=budget)
        await journal.off_loop(journal.commit, lambda commit: commit.change_run(ref, change))
    await asyncio.to_thread(recheck_scripts, journal, ref)
    await _continue(project, ref, jobs, dispatcher, detach, seconds)
    return await journal.off_loop(journal.index.run_status, ref)


async def serve(project: Project, jobs: int, wait: Wait) -> None:
    check_jobs(jobs)
    seconds, dispatcher = seconds_of(wait), await connect(project)
    from orchestrator.cluster.worker import Worker

    project.listen()
    project.report(
        "", "working", f"Taking tasks of {project.location} from {project.temporal}, {jobs} at a time."
    )
    if problem := sandbox_problem():
        project.warn(UNSANDBOXED.format(problem))
    await Worker(project, seconds).serve(dispatcher, jobs)


async def _continue(
    project: Project,
    run: RunRef,
    jobs: int,
    dispatcher: "Dispatcher | None",
    detach: bool,
    wait: float | None,
    only: Collection[TaskRef] | None = None,
) -> None:
    journal = project.journal
    states, spent = await project.ask(lambda: (journal.index.states(run), journal.index.funds(run)[1]))
    to_do = sum(count for state, count in states.items() if state not in (*SETTLED, State.HANDOFF))
    project.report(run.id, "driving", f"Run {run.id}: {to_do} of {sum(states.values())} to do.", spent, to_do)
    if dispatcher:
        await journal.off_loop(journal.commit, lambda commit: commit.note_run(run, WaitSet(seconds=wait)))
        await _submit(project, run, dispatcher, detach)
    else:
        if await journal.off_loop(Backlog(journal).withdraw, run):
            project.warn("Without --temporal, this machine takes the run from the workers.", run.id)
        await asyncio.to_thread(_warn_if_unsandboxed, project, run)
        await drive(project, run, jobs, only, wait)


def _warn_of_notifiers(project: Project, task_list: TaskList) -> None:
    """Say it now: when the notice fails, nobody may be looking."""
    for target in sorted({notifier.target for each in task_list for notifier in each.workflow.notifiers}):
        if problem := recipients.obstacle(target):
            project.warn(f"No notice can go to {target}: {problem}")


def _warn_if_unsandboxed(project: Project, run: RunRef) -> None:
    if problem := sandbox_problem():
        to_do = map(project.journal.history, project.index.unsettled(run))
        if any(
            each.workflow.sandbox == "auto" and _runs_commands(each.task, each.workflow) for each in to_do
        ):
            project.warn(UNSANDBOXED.format(problem), run.id)


def _runs_commands(task: TaskSpec, workflow: WorkflowSpec) -> bool:
    workers = [rung.worker for rung in workflow.ladder if not rung.worker.unconfined]
    return bool(task.checks or task.setup) or any("sandbox" in BACKENDS[w.backend].settings for w in workers)


async def _submit(project: Project, run: RunRef, dispatcher: "Dispatcher", detach: bool) -> None:
    journal = project.journal
    follower = await journal.off_loop(Follower, journal, run)
    await journal.off_loop(Backlog(journal).submit, run)
    if problem := await dispatcher.sweep(run):
        project.warn(problem, run.id)
    if not dispatcher.had_workers:
        worker = project.location.command("worker")
        project.warn(f"No worker is listening yet. Start one with `{worker}`.", run.id)
    if not detach:
        await follow(project, run, follower)


def _check_stored_portable(project: Project, run: RunRef) -> None:
    """Check that a run which began without Temporal can go to cluster workers."""
    if not Backlog(project.journal).holds(run):
        unsettled = project.index.unsettled(run)
        Portability(project.root, project.functions).check_tasks(
            (run.id, each.task, each.workflow) for each in map(project.journal.history, unsettled)
        )


def reload_files(project: Project, run: RunRef, reload: bool | Tasks, workflow: WorkflowChoice) -> None:
    source, root = source_of(project.journal, run), project.root
    if not isinstance(reload, bool):
        given = as_list(reload)
    elif source.tasks:
        given = [root / each if isinstance(each, str) else each for each in source.tasks]
    else:
        raise OrchestratorError(
            f"Run {run.id} came from Python objects. Pass them again: resume(reload=tasks)."
        )
    if workflow is None and source.workflow:
        workflow = root / source.workflow if (root / source.workflow).is_file() else source.workflow
    loaded = read_input(project, given, workflow)
    if project.temporal:
        check_portable(project, loaded.task_list)
    edited = source_for(project, given, workflow, source.only, source.limit)
    result = reload_run(project.journal, loaded, run, edited)
    for task in result.busy:
        message = f"{task} is being worked on elsewhere, so it is unchanged. Reload again when it stops."
        project.report(run.id, "reloaded", message)
    added = f", and {result.counts['added']} added" if result.counts["added"] else ""
    changed = counted(result.counts.total() - result.counts["added"], "unsettled task")
    project.report(run.id, "reloaded", f"Reloaded: {changed} changed{added}.")
