"""Names how a task stands, so that a decision can be refused if that is not what the person saw."""

from orchestrator.model.errors import NextStep, OrchestratorError
from orchestrator.model.event import Decided
from orchestrator.model.history import History
from orchestrator.model.status import WORKING


def stamp(history: History) -> str:
    """A text that changes whenever the task stops, goes on or is decided, and so with its attempts.

    The steps of a task that is being worked on leave it the same.
    """
    changes, before = 0, "working"
    for entry in history.entries:
        if entry.state and not entry.event.always_kept:
            now = "working" if entry.state in WORKING else str(entry.state)
            changes += now != before or isinstance(entry.event, Decided)
            before = now
    return f"{before}-{changes}"


def require_seen(history: History, seen: str | None, action: str) -> None:
    """Refuse an action on a task whose stamp is no longer `seen`."""
    if seen is not None and seen != stamp(history):
        last = history.decision
        decided = f" The last decision was {last.by}'s: {last.action}." if last else ""
        raise OrchestratorError(
            f"Cannot {action} {history.task.id}: it has changed since you looked.{decided}",
            NextStep(("log", history.task.id), "shows it as it is now"),
        )
