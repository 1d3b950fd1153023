"""Decides what a task's present form in its file means for its history. Every function is pure."""

from collections.abc import Mapping

from orchestrator.loop.machine import Trigger
from orchestrator.model import event as e
from orchestrator.model.history import History
from orchestrator.model.identity import hash_of_request, hash_of_task, start_of
from orchestrator.model.status import SETTLED, State
from orchestrator.model.workflow import WorkflowSpec

Step = tuple[e.Event, Trigger | None]


def steps_for(history: History, now: e.Created, inputs: Mapping[str, str]) -> list[Step]:
    """What `run` records for a task. `inputs` names the accepted work of the tasks that it needs."""
    if reason := _why_revise(history, now, inputs):
        return [(e.Revised(**dict(now), reason=reason), "revise")]
    steps: list[Step] = []
    if start_of(now.task) != start_of(history.latest):
        steps.append((e.Moved(task=now.task), None))
    if event := reloaded(history, now):
        steps.append((event, None if history.state in SETTLED else "reload"))
    return steps


def _why_revise(history: History, now: e.Created, inputs: Mapping[str, str]) -> str | None:
    if _awaits_first_reply(history, now):
        return None
    if hash_of_task(now.task) != hash_of_task(history.latest):
        return "it was edited"
    if now.fingerprint != history.fingerprint and not history.is_decided:
        return "its gate was edited"
    if accepted := history.accepted:
        if accepted.basis.start != start_of(now.task):
            return "its start has moved"
        if accepted.basis.scripts != now.scripts:
            return "a script that it names has changed"
        return None if accepted.basis.has_inputs(inputs) else "work that it needs has changed"
    if history.state is State.HANDOFF and not _keeps_workers(history.workflow, now.workflow):
        return "it has other workers"
    if start_of(now.task) != history.origin and _can_move(history):
        return "its start has moved"
    return None


def _awaits_first_reply(history: History, now: e.Created) -> bool:
    """Whether its first attempt is in a batch, and was asked what the task asks now. A reload keeps that."""
    is_first = history.state not in (*SETTLED, State.HANDOFF) and not history.spent and not history.retry
    is_sent = any(call.started.role == "worker" for call in history.uncollected)
    if not (is_first and is_sent) or now.task.repo or history.latest.repo:
        return False
    return hash_of_request(now.task) == hash_of_request(history.latest)


def _keeps_workers(old: WorkflowSpec, new: WorkflowSpec) -> bool:
    return [rung.worker for rung in old.ladder] == [rung.worker for rung in new.ladder[: len(old.ladder)]]


def _can_move(history: History) -> bool:
    """Whether another start would waste nothing that was paid for, or may be what the task waits for."""
    if history.state in (*SETTLED, State.HANDOFF) or history.retry:
        return False
    if history.restart and history.restart.task:  # It is being mended, and its draft fits only the branch.
        return False
    calls = (call for attempt in history.standing for call in attempt.calls)
    is_paid = history.spent or history.uncollected or any(call.replayable for call in calls)
    return not is_paid or history.cause == "setup"


def reloaded(history: History, now: e.Created) -> e.Reloaded | None:
    """The task as it now is, but on its present start and needs, as stored work builds on them."""
    latest, repo = history.latest, history.given.repo
    own = latest.model_copy(update={"repo": now.task.repo, "context": now.task.context})
    is_same = (now.fingerprint, now.scripts) == (history.fingerprint, history.scripts)
    if is_same and (now.task, now.workflow) == (own, history.workflow) and not history.dropped:
        return None
    if repo and now.task.repo:
        repo = repo.model_copy(update={"link": now.task.repo.link})
    task = now.task.model_copy(update={"repo": repo, "needs": latest.needs, "continues": latest.continues})
    return e.Reloaded.of(task, now.workflow, now.scripts)


def is_behind(history: History) -> bool:
    """Whether the task goes on from an earlier start, so that what it gives will need a recheck."""
    return history.due and history.origin != start_of(history.latest)
