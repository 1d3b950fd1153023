"""Raises the budgets of the tasks that their own budget has paused."""

from collections.abc import Mapping

from orchestrator.journal.commit import Commit
from orchestrator.journal.index import RunRef
from orchestrator.journal.journal import Journal
from orchestrator.loop.machine import advance
from orchestrator.model.event import Reloaded
from orchestrator.model.status import State
from orchestrator.model.workflow import WorkflowSpec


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

    if limits and (tasks := journal.index.at_their_limit(run)):
        journal.commit(work)


def _raised(workflow: WorkflowSpec, limits: Mapping[str, float]) -> WorkflowSpec:
    now = workflow.budget.model_dump(exclude_none=True)
    return workflow.replace(budget={name: max(limit, limits.get(name, limit)) for name, limit in now.items()})
