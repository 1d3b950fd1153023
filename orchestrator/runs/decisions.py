"""A person's decisions: `approve`, `reject`, `cancel`, `retry` and `submit`."""

import getpass
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from orchestrator.agents.replies import artifact_of
from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.loading.workflows import load_workflow
from orchestrator.loop.decisions import answered, decide
from orchestrator.loop.machine import allows
from orchestrator.model.agent import AgentSpec
from orchestrator.model.artifact import Artifact
from orchestrator.model.errors import OrchestratorError, as_usage_error
from orchestrator.model.event import Decided, Submitted
from orchestrator.model.history import History
from orchestrator.model.stamp import require_seen
from orchestrator.model.status import RunStatus, State, TaskName, TaskStatus
from orchestrator.model.task import TaskSpec
from orchestrator.project import Project
from orchestrator.runs.drive import drive_tasks, require_for
from orchestrator.system.blocking import run_to_end
from orchestrator.workspace.workspaces import Workspaces

Action = Literal["approve", "reject", "cancel", "retry"]


def settle(
    project: Project,
    action: Action,
    tasks: Sequence[TaskName],
    note: str | None,
    handoff: int | None = None,
    attempt: int | None = None,
    seen: str | None = None,
) -> list[TaskStatus]:
    """Approve, reject or cancel tasks."""
    refs = _decide(project, action, tasks, note, handoff, seen, attempt)
    if action == "cancel":
        runs = {ref.run for ref in refs}
        for run in runs:
            project.journal.charge_lost_calls(run)  # Nobody may ever resume it.
        if any(project.journal.history(ref).uncollected for ref in refs):
            run_to_end(_cancel_batches(project, runs))
    return list(map(project.index.task_status, refs))


async def _cancel_batches(project: Project, runs: set[RunRef]) -> None:
    """Stop the batches that hold only cancelled tasks, even if no process is driving them."""
    async with project.roster() as roster:
        for run in runs:
            for history in map(project.journal.history, project.index.ready(run, limit=sys.maxsize)):
                if history.state is State.CANCELLED:
                    for call in history.uncollected:
                        await roster.batcher_of(call, history.workflow).withdraw(call)


async def retry(
    project: Project,
    tasks: Sequence[TaskName],
    guidance: str | None,
    worker: str | Callable[..., object] | None,
    note: str | None,
    handoff: int | None,
    seen: str | None,
) -> RunStatus:
    agent: AgentSpec | None = None
    if worker is not None:
        ladder = {"ladder": [{"worker": worker}]}
        agent = load_workflow(ladder, root=project.root, functions=project.functions).agents[0]

    def steers(history: History) -> bool:
        """A question gets its answer. A busy task takes guidance, unless that was meant for a handoff."""
        is_meant = history.question or (guidance and guidance.strip() and handoff is None)
        return bool(is_meant) and agent is None and allows(history, "steer")

    await require_for_retry(project, tasks, agent)
    refs = _decide(
        project, "retry", tasks, note, handoff, seen, steers=steers, guidance=guidance, worker=agent
    )
    return await drive_tasks(project, refs)


async def submit(
    project: Project,
    task: TaskName,
    path: str | os.PathLike[str] | None,
    text: str | None,
    note: str | None,
    handoff: int | None,
    seen: str | None,
) -> RunStatus:
    ref, history = project.look_up(task)
    async with project.gate() as gate:
        artifact = await capture(gate.workspaces, history.task, path, text)
    return await hand_in(project, ref, artifact, note=note, handoff=handoff, seen=seen)


def _decide(
    project: Project,
    action: Action,
    tasks: Sequence[TaskName],
    note: str | None,
    handoff: int | None,
    seen: str | None,
    attempt: int | None = None,
    steers: Callable[[History], bool] = lambda _: False,
    guidance: str | None = None,
    worker: AgentSpec | None = None,
) -> list[TaskRef]:
    if not tasks:
        raise OrchestratorError(f"Name at least one task to {action}.")
    index = project.index
    refs = list(dict.fromkeys(index.successor(index.task(task)) for task in tasks))

    def event(history: History) -> Decided:
        require_seen(history, seen, action)
        done = "steer" if steers(history) else action
        basics = {"action": done, "by": person(), "handoff": answered(history), "note": note}
        chosen = history.attempt_with_work(attempt)[0] if action == "approve" else None
        said = audit_note(history) if guidance is None and action == "retry" else guidance
        return Decided.model_validate(
            basics | {"attempt": chosen, "guidance": said or None, "worker": worker}
        )

    project.listen()
    return list(dict.fromkeys(refs + decide(project.journal, refs, action, event, handoff, steers)))


async def require_for_retry(project: Project, tasks: Sequence[TaskName], worker: AgentSpec | None) -> None:
    """Check a retry's agents first, so that one that cannot start leaves its tasks as they are."""
    users: dict[AgentSpec, list[TaskName]] = {}
    for task in tasks:
        history = project.look_up(task)[1]
        if not allows(history, "retry"):
            continue
        usual = (
            history.worker(history.current.rung) if history.question else history.workflow.ladder[-1].worker
        )
        for agent in filter(None, (worker or usual, history.workflow.judge)):
            users.setdefault(agent, []).append(task)
    for agent, its_tasks in users.items():
        await require_for(project, its_tasks, agent)


async def capture(
    workspaces: Workspaces, task: TaskSpec, path: str | os.PathLike[str] | None, text: str | None
) -> Artifact:
    """The file or folder at `path` with `text` as its report, or `text` alone, as an artifact."""
    if path is not None:
        artifact = await workspaces.capture(task, Path(path))
        return artifact.model_copy(update={"text": text}) if text and artifact.kind != "text" else artifact
    if text is None:
        raise OrchestratorError("There is no work to grade. Give a path or a text.")
    with as_usage_error("Cannot take the text as work"):
        async with workspaces.open(task) as workspace:
            return await artifact_of(workspace, text)


async def hand_in(
    project: Project,
    ref: TaskRef,
    artifact: Artifact,
    *,
    task: TaskSpec | None = None,
    note: str | None = None,
    handoff: int | None = None,
    seen: str | None = None,
) -> RunStatus:
    def event(history: History) -> Submitted:
        require_seen(history, seen, "submit")
        return Submitted(artifact=artifact, by=person(), handoff=answered(history), note=note, task=task)

    decide(project.journal, [ref], "submit", event, handoff)
    return await drive_tasks(project, [ref])


def audit_note(history: History) -> str | None:
    """What a person wrote in calling the accepted work bad. A command's output may hold hidden tests."""
    label = history.label
    return label.note if label and label.good is False and not label.command else None


def person() -> str:
    """The current user's login name, which is recorded with decisions and labels."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"user {os.getuid()}"
