"""Raises the budgets of the tasks that their own budget has paused."""

from collections.abc import Mapping

from orchestrator.journal.commit import Commit
from orchestrator.journal.index import Index, RunRef, TaskRef
from orchestrator.journal.journal import Journal
from orchestrator.loop.machine import advance
from orchestrator.model.event import Reloaded
from orchestrator.model.status import State
from orchestrator.model.workflow import WorkflowSpec


def at_their_limit(index: Index, run: RunRef) -> list[TaskRef]:
    """The run's tasks that are paused by their own budget, and not by the run's."""
    paused = "t.run = ? AND t.state = 'paused' AND t.dropped = 0"
    return index.refs(f"{paused} AND t.cause = 'budget' AND t.remedy <> 'budget' ORDER BY t.key", (run.key,))


def raise_task_budgets(journal: Journal, run: RunRef, limits: Mapping[str, float]) -> None:
    """Give those tasks at least these `usd`, `minutes` or `tokens`, until their file is read again."""

    def work(commit: Commit) -> None:
        for task in tasks:
            if commit.history(task).state is not State.PAUSED:
                continue
            claim = commit.seize(task)
            history = claim.history
            event = Reloaded(
                task=history.given,
                workflow=_raised(history.workflow, limits),
                fingerprint=history.fingerprint,
                scripts=history.scripts,
            )
            commit.append(claim, [advance(history, event, "reload")])

    if limits and (tasks := at_their_limit(journal.index, run)):
        journal.commit(work)


def _raised(workflow: WorkflowSpec, limits: Mapping[str, float]) -> WorkflowSpec:
    now = workflow.budget.model_dump(exclude_none=True)
    return workflow.replace(budget={name: max(limit, limits.get(name, limit)) for name, limit in now.items()})
