"""`run`, `resume` and `validate`, and `serve` for a cluster worker."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.agents.roster import BACKENDS
from orchestrator.cluster.portability import Portability
from orchestrator.gate.gate import would_grade
from orchestrator.journal.backlog import Backlog, Follower
from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.loading.batch import Batch, Loaded, as_workflow, load
from orchestrator.loading.forms import Task, WorkflowChoice
from orchestrator.loading.workflows import load_workflow
from orchestrator.model.agent import AgentSpec
from orchestrator.model.errors import InputError, OrchestratorError
from orchestrator.model.event import RunChanged, Source, WaitSet
from orchestrator.model.status import SETTLED, RunName, RunStatus, State
from orchestrator.model.task import TaskSpec
from orchestrator.model.text import listed
from orchestrator.model.workflow import WorkflowSpec
from orchestrator.project import Project
from orchestrator.reports.wording import counted
from orchestrator.runs.drive import Wait, check_limits, connect, drive, follow, require_agents, seconds_of
from orchestrator.runs.homes import NAMED, Homes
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


TaskInput = Task | Mapping[str, Any] | str | os.PathLike[str]
Tasks = TaskInput | Iterable[TaskInput]
"""Tasks, mappings with the keys of a task file, or paths of task files; one or many."""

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
    wait: Wait = None,
    name: str | None = None,
) -> RunStatus:
    check_limits(jobs, budget)
    given, only, seconds = as_list(tasks), as_ids(only), seconds_of(wait)
    dispatcher = await connect(project) if project.temporal or detach else None
    read = partial(read_input, project, given, workflow, only, limit, name)
    loaded = replace(await asyncio.to_thread(read), fresh=fresh)
    if dispatcher:  # The keys and programs that matter are the workers'.
        await asyncio.to_thread(check_portable, project, loaded.batch)
    elif await asyncio.to_thread(_needs_agents, project, loaded):
        await require_agents(project, agents_of(loaded.batch))
        await asyncio.to_thread(_warn_of_notifiers, project, loaded.batch)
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
        message = f"Another process is working on {listed(result.busy)}, so the change waits until it stops."
        project.report(run, "warning", message)


async def resume(
    project: Project,
    run: RunName | None,
    jobs: int,
    budget: float | None,
    reload: bool | Tasks,
    workflow: WorkflowChoice,
    detach: bool,
    wait: Wait = None,
) -> RunStatus:
    check_limits(jobs, budget)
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


async def serve(project: Project, jobs: int, wait: Wait = None) -> None:
    check_limits(jobs, None)
    seconds, dispatcher = seconds_of(wait), await connect(project)
    from orchestrator.cluster.worker import Worker

    project.listen()
    project.report(
        "", "working", f"Taking tasks of {project.location} from {project.temporal}, {jobs} at a time."
    )
    if problem := sandbox_problem():
        project.report("", "warning", UNSANDBOXED.format(problem))
    await Worker(project, seconds).serve(dispatcher, jobs)


def validate(project: Project, tasks: Tasks, workflow: WorkflowChoice) -> int:
    given, count, problems = [], 0, list[str]()
    for source in as_list(tasks):
        if (choice := as_workflow(source)) is None:
            given.append(source)
            continue
        with _collecting(problems):
            load_workflow(choice, root=project.root)
    with _collecting(problems):
        count = len(load_tasks(project, given, workflow)) if given else 0
    if problems:
        raise InputError(dict.fromkeys(problems))
    return count


def load_tasks(
    project: Project,
    given: Sequence[Path | Task | Mapping[str, Any]],
    workflow: WorkflowChoice,
    only: Sequence[str] = (),
    limit: int | None = None,
) -> Batch:
    if not given:
        raise OrchestratorError("There are no tasks. Give a Task, a mapping or the path of a task file.")
    root = project.root
    batch = load(given, root=root, workflow=workflow, only=only, limit=limit, functions=project.functions)
    for warning in batch.warnings:
        project.report("", "warning", warning)
    require_grading(batch)
    return batch


def require_grading(batch: Iterable[Loaded]) -> None:
    """Refuse tasks that nothing would grade."""
    problems = [
        f"{each.where}: nothing would grade {each.task.id!r}, so a pass would mean nothing. "
        "Give it a judge, `checks`, a `schema` or `required_fields`."
        for each in batch
        if not would_grade(each.task, each.workflow)
    ]
    if problems:
        raise InputError(problems)


def read_input(
    project: Project,
    given: Sequence[Path | Task | Mapping[str, Any]],
    workflow: WorkflowChoice,
    only: Sequence[str] = (),
    limit: int | None = None,
    name: str | None = None,
) -> Input:
    batch = load_tasks(project, given, workflow, only, limit)
    files = tuple(project.location.stored(each) for each in given if isinstance(each, Path))
    homes = Homes(project, (NAMED + name,) if name else files)
    is_whole = not only and limit is None and bool(name or len(files) == len(given))
    return Input(batch, _source(project, given, workflow, only, limit), homes, is_whole)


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
            project.report(
                run.id, "warning", "Without --temporal, this machine takes the run from the workers."
            )
        await asyncio.to_thread(_warn_if_unsandboxed, project, run)
        await drive(project, run, jobs, only, wait)


def _warn_of_notifiers(project: Project, batch: Batch) -> None:
    """Say it now: when the notice fails, nobody may be looking."""
    for target in sorted({notifier.target for each in batch for notifier in each.workflow.notifiers}):
        if problem := recipients.obstacle(target):
            project.report("", "warning", f"No notice can go to {target}: {problem}")


def _warn_if_unsandboxed(project: Project, run: RunRef) -> None:
    if problem := sandbox_problem():
        to_do = map(project.journal.history, project.index.unsettled(run))
        if any(
            each.workflow.sandbox == "auto" and _runs_commands(each.task, each.workflow) for each in to_do
        ):
            project.report(run.id, "warning", UNSANDBOXED.format(problem))


def _runs_commands(task: TaskSpec, workflow: WorkflowSpec) -> bool:
    workers = [rung.worker for rung in workflow.ladder if not rung.worker.unconfined]
    return bool(task.checks or task.setup) or any("sandbox" in BACKENDS[w.backend].settings for w in workers)


async def _submit(project: Project, run: RunRef, dispatcher: "Dispatcher", detach: bool) -> None:
    journal = project.journal
    follower = await journal.off_loop(Follower, journal, run)
    await journal.off_loop(Backlog(journal).submit, run)
    if problem := await dispatcher.sweep(run):
        project.report(run.id, "warning", problem)
    if not dispatcher.had_workers:
        worker = project.location.command("worker")
        project.report(run.id, "warning", f"No worker is listening yet. Start one with `{worker}`.")
    if not detach:
        await follow(project, run, follower)


def check_portable(project: Project, batch: Batch) -> None:
    portability = Portability(project.root, project.functions)
    portability.check_tasks((each.where, each.task, each.workflow) for each in batch)


def _check_stored_portable(project: Project, run: RunRef) -> None:
    """Check that a run which began without Temporal can go to cluster workers."""
    if not Backlog(project.journal).holds(run):
        unsettled = project.index.unsettled(run)
        Portability(project.root, project.functions).check_tasks(
            (run.id, each.task, each.workflow) for each in map(project.journal.history, unsettled)
        )


def _source(
    project: Project,
    given: Sequence[object],
    workflow: WorkflowChoice,
    only: Sequence[str],
    limit: int | None,
) -> Source:
    """Record where a run's input came from, for `--reload`. Empty if it came from Python objects."""
    stored = project.location.stored
    tasks = [stored(each) if isinstance(each, Path) else _as_json(each) for each in given]
    named = os.fspath(workflow) if isinstance(workflow, str | os.PathLike) else None
    if not all(tasks) or (workflow is not None and named is None):
        return Source()
    if named and Path(named).is_file():
        named = stored(Path(named))
    return Source(tasks=tuple(filter(None, tasks)), workflow=named, only=tuple(only), limit=limit)


def _as_json(task: object) -> dict[str, Any] | None:
    """A task that was given as a plain mapping, in a form that can be stored."""
    try:
        return dict(json.loads(json.dumps(task)))
    except (TypeError, ValueError):
        return None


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
        check_portable(project, loaded.batch)
    edited = _source(project, given, workflow, source.only, source.limit)
    result = reload_run(project.journal, loaded, run, edited)
    for task in result.busy:
        message = f"{task} is being worked on elsewhere, so it is unchanged. Reload again when it stops."
        project.report(run.id, "reloaded", message)
    added = f", and {result.counts['added']} added" if result.counts["added"] else ""
    changed = counted(result.counts.total() - result.counts["added"], "unsettled task")
    project.report(run.id, "reloaded", f"Reloaded: {changed} changed{added}.")


@contextmanager
def _collecting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        problems += error.problems


def as_list(tasks: Tasks) -> list[Path | Task | Mapping[str, Any]]:
    many = [tasks] if isinstance(tasks, Task | Mapping | str | os.PathLike) else tasks
    return [Path(each) if isinstance(each, str | os.PathLike) else each for each in many]


def as_ids(only: Sequence[str]) -> Sequence[str]:
    return [only] if isinstance(only, str) else only


def agents_of(batch: Batch) -> list[AgentSpec]:
    return [agent for workflow in batch.workflows for agent in workflow.agents]
