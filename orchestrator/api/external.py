"""Work that someone else's agent does: the same machine and journal, with the worker outside."""

from collections.abc import Mapping
from typing import Any

from orchestrator.api.deciding import Deciding
from orchestrator.api.driving import blocking
from orchestrator.api.reading import TaskName
from orchestrator.loading.batch import Loaded, load
from orchestrator.loading.forms import Task, WorkflowChoice
from orchestrator.loop import runs
from orchestrator.loop.decisions import decide
from orchestrator.model.defaults import BUDGET_USD
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.event import HandedOff, RunStarted, Source
from orchestrator.model.status import TaskStatus
from orchestrator.reports.task_log import TaskLog


class External(Deciding):
    """`begin`, then `submit` while the task is `generating`; or `abandon`."""

    async def abegin(self, task: Task | Mapping[str, Any], *, workflow: WorkflowChoice = None) -> TaskLog:
        """Start a task whose worker the caller runs.

        The last attempt in the log has the `prompt` to give, and the `worker` that the ladder calls for.
        """
        batch = load([task], root=self._location.root, workflow=workflow, functions=self._functions)
        if len(batch) != 1:
            raise OrchestratorError(
                f"An external worker takes one task, and `each` or `phases` made {len(batch)}."
            )
        return self.log(await self._begin(next(iter(batch))))

    async def aabandon(self, task: TaskName, reason: str) -> TaskStatus:
        """Hand off a task whose work will not be graded, so that it is never taken for a pass."""
        ref = self._index.task(task)
        decide(self._journal, [ref], "hand_off", lambda _: HandedOff(cause="ungraded", reason=reason), None)
        return (await self._drive_tasks([ref])).tasks[0]

    begin = blocking(abegin)
    abandon = blocking(aabandon)

    async def _begin(self, loaded: Loaded) -> TaskStatus:
        external = [Loaded(loaded.task.model_copy(update={"external": True}), loaded.workflow, loaded.where)]
        runs.input_hash(external)
        await self._require([loaded.workflow.judge] if loaded.workflow.judge else [])
        started = RunStarted(
            source=Source(), budget_usd=max(BUDGET_USD, loaded.workflow.budget.usd), fresh=True
        )
        run = runs.start_run(self._journal, external, started, runs.NO_INPUT)
        return (await self._drive_tasks(self._index.ready(run))).tasks[0]
