"""What people do with tasks: decide on them, mend them, and land them."""

import getpass
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from orchestrator.api.driving import Driving, blocking
from orchestrator.api.reading import TaskName, accepted_work
from orchestrator.journal.index import TaskRef
from orchestrator.loading.workflows import load_workflow
from orchestrator.loop.decisions import answered, decide
from orchestrator.model.agent import AgentSpec
from orchestrator.model.artifact import Artifact
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.event import Decided, Submitted
from orchestrator.model.history import History
from orchestrator.model.status import JOBS, RunStatus, State, TaskStatus
from orchestrator.model.task import TaskSpec
from orchestrator.workspace.checkout import Landed, land
from orchestrator.workspace.workspaces import as_usage_error


class Deciding(Driving):
    """A decision on several tasks is made for all or for none.

    `handoff` is the number in the log that the person read. If the task has been handed off again since,
    the decision is refused.
    """

    def approve(
        self,
        *tasks: TaskName,
        attempt: int | None = None,
        note: str | None = None,
        handoff: int | None = None,
    ) -> list[TaskStatus]:
        """Accept handed-off work as it is: that attempt, or the last."""

        def details(history: History) -> dict[str, object]:
            return {"attempt": history.attempt_with_work(attempt)[0]}

        return self._statuses(self._decide("approve", tasks, note, handoff, details))

    def reject(
        self, *tasks: TaskName, note: str | None = None, handoff: int | None = None
    ) -> list[TaskStatus]:
        """Give up on handed-off tasks. Those that need them are cancelled."""
        return self._statuses(self._decide("reject", tasks, note, handoff))

    def cancel(self, *tasks: TaskName, note: str | None = None) -> list[TaskStatus]:
        """Stop tasks for good. A call in flight ends by itself, and its reply and cost are kept."""
        return self._statuses(self._decide("cancel", tasks, note, None))

    async def aretry(
        self,
        *tasks: TaskName,
        guidance: str | None = None,
        worker: str | Callable[..., object] | None = None,
        note: str | None = None,
        handoff: int | None = None,
    ) -> RunStatus:
        """Give handed-off tasks one more attempt, at once, by `worker` or on the last rung."""
        agent: AgentSpec | None = None
        if worker is not None:
            ladder = {"ladder": [{"worker": worker}]}
            agent = load_workflow(ladder, root=self._location.root, functions=self._functions).agents[0]
        await self._require_for_retry(tasks, agent)
        refs = self._decide("retry", tasks, note, handoff, lambda _: {"guidance": guidance, "worker": agent})
        return await self._drive_tasks(refs)

    async def asubmit(
        self,
        task: TaskName,
        path: str | os.PathLike[str] | None = None,
        *,
        text: str | None = None,
        note: str | None = None,
        handoff: int | None = None,
    ) -> RunStatus:
        """Grade a person's version of handed-off work, or an external worker's result.

        The work is the file or folder at `path`, with `text` as its report; or `text` alone.
        """
        ref, history = self._look_up(task)
        artifact = await self._capture(history.task, path, text)
        return await self._hand_in(ref, artifact, note=note, handoff=handoff)

    async def acheckout(
        self, task: TaskName, folder: str | os.PathLike[str], *, attempt: int | None = None
    ) -> None:
        """Put that attempt, or the last, into a new or empty folder for a person to mend."""
        _, history = self._look_up(task)
        async with self._workspaces() as workspaces:
            await workspaces.export(history.task, history.attempt_with_work(attempt)[1], Path(folder))

    async def aapply(self, task: TaskName) -> Landed:
        """Land accepted work in the checkout, after that of the tasks it builds on; or change nothing."""
        _, history = self._look_up(task)
        start, given = history.task.repo, history.given.repo
        earlier = [patch for patch in start.patches if patch not in given.patches] if start and given else []
        async with self._workspaces() as workspaces:
            return await land(workspaces, history.task, accepted_work(history), earlier)

    retry = blocking(aretry)
    submit = blocking(asubmit)
    checkout = blocking(acheckout)
    apply = blocking(aapply)

    def _decide(
        self,
        action: Literal["approve", "reject", "cancel", "retry"],
        tasks: Sequence[TaskName],
        note: str | None,
        handoff: int | None,
        details: Callable[[History], dict[str, object]] = lambda _: {},
    ) -> list[TaskRef]:
        if not tasks:
            raise OrchestratorError(f"Name at least one task to {action}.")
        refs = list(dict.fromkeys(map(self._index.task, tasks)))

        def answer(history: History) -> Decided:
            basics = {"action": action, "by": person(), "handoff": answered(history), "note": note}
            return Decided.model_validate(basics | details(history))

        self._listen()
        decide(self._journal, refs, action, answer, handoff)
        return refs

    async def _require_for_retry(self, tasks: Sequence[TaskName], worker: AgentSpec | None) -> None:
        """A retry that cannot start must leave its tasks handed off, where they can still be approved."""
        users: dict[str, tuple[AgentSpec, list[TaskName]]] = {}
        for task in tasks:
            history = self._look_up(task)[1]
            needed = (worker or history.workflow.ladder[-1].worker, history.workflow.judge)
            for agent in filter(None, needed if history.state is State.HANDOFF else ()):
                users.setdefault(agent.model_dump_json(), (agent, []))[1].append(task)
        for agent, its_tasks in users.values():
            await self._require_for(its_tasks, agent)

    def _statuses(self, refs: Sequence[TaskRef]) -> list[TaskStatus]:
        return list(map(self._index.task_status, refs))

    async def _drive_tasks(self, refs: Sequence[TaskRef]) -> RunStatus:
        for run in dict.fromkeys(ref.run for ref in refs):
            await self._drive(run, JOBS, refs)
        return self._index.run_status(refs[0].run, refs)

    async def _capture(
        self, task: TaskSpec, path: str | os.PathLike[str] | None, text: str | None
    ) -> Artifact:
        async with self._workspaces() as workspaces:
            if path is not None:
                artifact = await workspaces.capture(task, Path(path))
                return (
                    artifact.model_copy(update={"text": text})
                    if text and artifact.kind != "text"
                    else artifact
                )
            if text is None:
                raise OrchestratorError("There is no work to grade. Give a path or a text.")
            with as_usage_error("Cannot take the text as work"):
                async with workspaces.open(task) as workspace:
                    return await workspace.snapshot(text)

    async def _hand_in(
        self,
        ref: TaskRef,
        artifact: Artifact,
        *,
        task: TaskSpec | None = None,
        note: str | None = None,
        handoff: int | None = None,
    ) -> RunStatus:
        def answer(history: History) -> Submitted:
            return Submitted(artifact=artifact, by=person(), handoff=answered(history), note=note, task=task)

        decide(self._journal, [ref], "submit", answer, handoff)
        return await self._drive_tasks([ref])


def person() -> str:
    """Who is at the keyboard, for the record."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"user {os.getuid()}"
