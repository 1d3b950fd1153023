"""Starts and abandons external tasks, whose worker the caller runs and whose work it then submits."""

from collections.abc import Mapping
from itertools import chain, count
from typing import Any

from orchestrator.journal.commit import Commit
from orchestrator.journal.index import TaskRef
from orchestrator.loading.forms import Task, WorkflowChoice
from orchestrator.loading.task_list import Loaded, load
from orchestrator.loop.decisions import decide
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.event import Created, HandedOff, RunChanged, RunStarted, Source
from orchestrator.model.status import BUDGET_USD, TaskName, TaskStatus
from orchestrator.project import Project
from orchestrator.reports.task_log import TaskLog, task_log
from orchestrator.runs.drive import drive_tasks, require_agents
from orchestrator.runs.inputs import require_grading


async def begin(project: Project, task: Task | Mapping[str, Any], workflow: WorkflowChoice) -> TaskLog:
    task_list = load([task], root=project.root, workflow=workflow, functions=project.functions)
    if len(task_list) != 1:
        raise OrchestratorError(
            f"An external worker takes one task, and `each` or `phases` made {len(task_list)}."
        )
    [loaded] = task_list
    await require_gate(project, loaded)
    ref = add_task(project, loaded)
    await drive_tasks(project, [ref])
    return task_log(project.journal, ref)


async def abandon(project: Project, task: TaskName, reason: str) -> TaskStatus:
    ref = project.index.task(task)
    decide(project.journal, [ref], "abandon", lambda _: HandedOff(cause="ungraded", reason=reason), None)
    return (await drive_tasks(project, [ref])).tasks[0]


def add_task(project: Project, loaded: Loaded, conversation: str = "") -> TaskRef:
    """Queue an external task, in a run of its own or in that of the `conversation`.

    Nobody chose a budget for such a run, so it grows by each task's, which is the limit that holds.
    """
    workflow = loaded.workflow

    def work(commit: Commit) -> TaskRef:
        if conversation and (found := commit.run_of(conversation)):
            run, budget = found
            commit.change_run(run, RunChanged(budget_usd=budget + workflow.budget.usd))
        else:
            usd = max(BUDGET_USD, workflow.budget.usd)
            started = RunStarted(source=Source(), budget_usd=usd, fresh=True)
            run = commit.start_run(started, conversation)
        taken = commit.task_ids(run)
        names = chain([loaded.task.id], (f"{loaded.task.id}-{number}" for number in count(2)))
        unused = next(name for name in names if name not in taken)
        task = loaded.task.model_copy(update={"id": unused, "external": True})
        return commit.add_task(run, Created.of(task, workflow))

    return project.journal.commit(work)


async def require_gate(project: Project, loaded: Loaded) -> None:
    """Refuse a task that nothing would grade, or whose judge cannot be called."""
    require_grading([loaded])
    await require_agents(project, [loaded.workflow.judge] if loaded.workflow.judge else [])
