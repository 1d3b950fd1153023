"""Work that someone else's agent does: the same machine and journal, with the worker outside."""

from collections.abc import Mapping
from itertools import chain, count
from typing import Any

from orchestrator.api.deciding import Deciding
from orchestrator.api.driving import blocking
from orchestrator.api.reading import TaskName
from orchestrator.journal.commit import Commit
from orchestrator.journal.index import TaskRef
from orchestrator.loading.batch import Loaded, load
from orchestrator.loading.forms import Task, WorkflowChoice
from orchestrator.loop.decisions import decide
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.event import Created, HandedOff, RunChanged, RunStarted, Source
from orchestrator.model.status import BUDGET_USD, TaskStatus
from orchestrator.reports.task_log import TaskLog
from orchestrator.runs import records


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
        decide(self._journal, [ref], "abandon", lambda _: HandedOff(cause="ungraded", reason=reason), None)
        return (await self._drive_tasks([ref])).tasks[0]

    begin = blocking(abegin)
    abandon = blocking(aabandon)

    async def _begin(self, loaded: Loaded) -> TaskStatus:
        records.input_hash([loaded])
        await self._require([loaded.workflow.judge] if loaded.workflow.judge else [])
        return (await self._drive_tasks([self._add(loaded)])).tasks[0]

    def _add(self, loaded: Loaded, conversation: str = records.NO_INPUT) -> TaskRef:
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
                run = commit.start_run(started, conversation, conversation)
            taken = commit.task_ids(run)
            names = chain([loaded.task.id], (f"{loaded.task.id}-{number}" for number in count(2)))
            unused = next(name for name in names if name not in taken)
            task = loaded.task.model_copy(update={"id": unused, "external": True})
            mark = records.fingerprint(task, workflow)
            return commit.add_task(run, Created(task=task, workflow=workflow, fingerprint=mark))

        return self._journal.commit(work)
