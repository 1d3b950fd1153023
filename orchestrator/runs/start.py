"""`run`, `resume` and `validate`, and `serve` for a cluster worker."""

import asyncio
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.agents.roster import BACKENDS
from orchestrator.cluster.portability import Portability
from orchestrator.journal.backlog import Backlog, Follower
from orchestrator.journal.index import RunRef
from orchestrator.loading.batch import Batch, as_workflow, load
from orchestrator.loading.forms import Task, WorkflowChoice
from orchestrator.loading.workflows import load_workflow
from orchestrator.model.agent import AgentSpec
from orchestrator.model.errors import InputError, OrchestratorError
from orchestrator.model.event import RunChanged, RunStarted, Source, WaitSet
from orchestrator.model.status import BUDGET_USD, SETTLED, RunName, RunStatus, State
from orchestrator.model.task import TaskSpec
from orchestrator.model.workflow import WorkflowSpec
from orchestrator.project import Project
from orchestrator.reports.wording import counted
from orchestrator.runs import records
from orchestrator.runs.committed import carry_committed
from orchestrator.runs.drive import Wait, check_limits, connect, drive, follow, require_agents, seconds_of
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
) -> RunStatus:
    check_limits(jobs, budget)
    given, only, seconds = as_list(tasks), as_ids(only), seconds_of(wait)
    dispatcher = await connect(project) if project.temporal or detach else None
    batch, key = await asyncio.to_thread(load_tasks, project, given, workflow, only, limit)
    run = None if fresh else await project.ask(lambda: project.index.run_with_input(key))
    if dispatcher:  # The keys and programs that matter are the workers'.
        await asyncio.to_thread(check_portable, project, batch)
    elif run is None or await project.ask(lambda: bool(run and project.index.ready(run, limit=1))):
        await require_agents(project, agents_of(batch))
    if run:
        project.report(
            run.id, "continued", f"The same input as run {run.id}, so that continues. --fresh starts anew."
        )
    else:
        source = _source(project, given, workflow, only, limit)
        started = RunStarted(source=source, budget_usd=budget or BUDGET_USD, fresh=fresh)
        run, budget = await asyncio.to_thread(records.start_run, project.journal, batch, started, key), None
    journal, whole = project.journal, not only and limit is None
    if count := await journal.off_loop(journal.commit, lambda commit: commit.supersede(run, whole=whole)):
        message = f"This supersedes {counted(count, 'task')} that other runs left in the inbox."
        project.report(run.id, "superseded", message)
    return await _continue(project, run, jobs, budget, dispatcher, detach, seconds)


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
        await asyncio.to_thread(_reload, project, ref, reload, workflow)
    if dispatcher:
        await asyncio.to_thread(_check_stored_portable, project, ref)
    return await _continue(project, ref, jobs, budget, dispatcher, detach, seconds)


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
        count = len(load_tasks(project, given, workflow)[0]) if given else 0
    if problems:
        raise InputError(dict.fromkeys(problems))
    return count


def load_tasks(
    project: Project,
    given: Sequence[Path | Task | Mapping[str, Any]],
    workflow: WorkflowChoice,
    only: Sequence[str] = (),
    limit: int | None = None,
) -> tuple[Batch, str]:
    if not given:
        raise OrchestratorError("There are no tasks. Give a Task, a mapping or the path of a task file.")
    root = project.root
    batch = load(given, root=root, workflow=workflow, only=only, limit=limit, functions=project.functions)
    for warning in batch.warnings:
        project.report("", "warning", warning)
    return batch, records.input_hash(batch)


async def _continue(
    project: Project,
    run: RunRef,
    jobs: int,
    budget: float | None,
    dispatcher: "Dispatcher | None",
    detach: bool,
    wait: float | None,
) -> RunStatus:
    journal = project.journal
    if budget is not None:
        await journal.off_loop(
            journal.commit, lambda commit: commit.change_run(run, RunChanged(budget_usd=budget))
        )
    carried = await asyncio.to_thread(records.carry_over, journal, run)
    if carried := carried + await carry_committed(project, run):
        project.report(
            run.id, "carried_over", f"Carried over {carried} accepted and unchanged. --fresh starts anew."
        )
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
        await drive(project, run, jobs, wait=wait)
    return await journal.off_loop(journal.index.run_status, run)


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
    tasks = [stored(each) if isinstance(each, Path) else records.as_json(each) for each in given]
    named = os.fspath(workflow) if isinstance(workflow, str | os.PathLike) else None
    if not all(tasks) or (workflow is not None and named is None):
        return Source()
    if named and Path(named).is_file():
        named = stored(Path(named))
    return Source(tasks=tuple(filter(None, tasks)), workflow=named, only=tuple(only), limit=limit)


def _reload(project: Project, run: RunRef, reload: bool | Tasks, workflow: WorkflowChoice) -> None:
    source, root = records.source_of(project.journal, run), project.root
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
    batch, key = load_tasks(project, given, workflow, source.only, source.limit)
    if project.temporal:
        check_portable(project, batch)
    edited = _source(project, given, workflow, source.only, source.limit)
    for message in records.reload_run(project.journal, run, batch, key, edited):
        project.report(run.id, "reloaded", message)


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
