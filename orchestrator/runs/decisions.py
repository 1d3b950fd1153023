"""A person's decisions: `approve`, `reject` and `cancel`, and how any decision is recorded."""

import getpass
import os
import sys
from collections.abc import Callable, Sequence
from typing import Literal

from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.loop.decisions import answered, decide
from orchestrator.model.agent import AgentSpec
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.event import Decided
from orchestrator.model.history import History
from orchestrator.model.stamp import require_seen
from orchestrator.model.status import State, TaskName, TaskStatus
from orchestrator.project import Project
from orchestrator.system.blocking import run_to_end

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
    refs = record(project, action, tasks, note, handoff, seen, attempt)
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


def record(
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
    """Make a decision on all the tasks or on none. Gives them, and those that were built on them."""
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
