"""The decisions that need a worker or the gate: `retry`, `submit`, and sending accepted work back."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator.agents.replies import artifact_of
from orchestrator.journal.index import TaskRef
from orchestrator.loading.workflows import load_workflow
from orchestrator.loop.decisions import answered, decide
from orchestrator.loop.machine import allows
from orchestrator.model.agent import AgentSpec
from orchestrator.model.artifact import Artifact
from orchestrator.model.errors import OrchestratorError, as_usage_error
from orchestrator.model.event import Decided, Submitted
from orchestrator.model.history import History
from orchestrator.model.stamp import require_seen
from orchestrator.model.status import RunStatus, TaskName, TaskStatus
from orchestrator.model.task import TaskSpec
from orchestrator.project import Project
from orchestrator.runs.decisions import audit_note, person, record
from orchestrator.runs.drive import drive_tasks, require_for
from orchestrator.runs.review import current, require_seal
from orchestrator.workspace.workspaces import Workspaces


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

    await _require_for_retry(project, tasks, agent)
    refs = record(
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


async def _require_for_retry(project: Project, tasks: Sequence[TaskName], worker: AgentSpec | None) -> None:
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


async def send_back(project: Project, task: TaskName, seen: str, guidance: str | None) -> list[TaskStatus]:
    ref = current(project, task)

    def event(history: History) -> Decided:
        require_seal(history, seen, "send back")
        return Decided(action="retry", by=person(), guidance=guidance or audit_note(history))

    await _require_for_retry(project, [str(ref)], None)
    project.listen()
    built_on_it = decide(project.journal, [ref], "retry", event, None)
    return list(map(project.index.task_status, [ref, *built_on_it]))


async def work_on(project: Project, tasks: Sequence[TaskName]) -> RunStatus:
    if not tasks:
        raise OrchestratorError("Name at least one task to work on.")
    return await drive_tasks(project, list(dict.fromkeys(map(project.index.task, tasks))))
