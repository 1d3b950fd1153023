"""What the table of tasks says of each, so that lists need no history."""

import json
from typing import Any

from orchestrator.model.event import Created
from orchestrator.model.history import History
from orchestrator.model.task import TaskSpec
from orchestrator.model.workflow import WorkflowSpec

REASON_LIMIT = 2000
TITLE_LIMIT = 160


def state_columns(history: History) -> dict[str, Any]:
    """All the columns that follow from a task's history."""
    first = history.first_grade
    return work_columns(history) | {
        "due": int(history.due),
        "state": str(history.state),
        "attempts": sum(attempt.spent for attempt in history.attempts),
        "accepted_by": history.accepted_by,
        "artifact": history.accepted_work().hash if history.accepted else None,
        "cause": history.cause,
        "reason": _storable(history.reason),
        "remedy": history.remedy,
        "delivered": history.deliveries[-1].where if history.deliveries else None,
        "first_pass": first and first.artifact_hash,
        "first_score": first and first.score,
        "first_confidence": first and first.confidence,
        "fingerprint": history.fingerprint,
        "end_notifiers": _end_notifiers(history.workflow),
        "superseded_by": None,
        "dropped": int(history.dropped),
    }


def work_columns(history: History) -> dict[str, Any]:
    """What the index holds of the work that a task has to show."""
    shown = history.accepted or history.offered or history.graded
    grade = shown.grade if shown else None
    return {
        "score": grade and grade.score,
        "proved": None if grade is None or grade.proved is None else int(grade.proved),
        "confidence": grade and grade.confidence,
        "open_choice": grade and _storable(grade.open_choice),
        "checked": grade and _storable(grade.checked),
        "judged": int(grade is not None and grade.judge is not None),
        "reviewed": int(history.is_reviewed),
        "delivery": history.delivery,
    }


def title(task: TaskSpec) -> str:
    """A task's title for lists and searches: the start of its input row, or else of its prompt."""
    text = ", ".join(map(str, task.row.values())) if task.row else task.prompt
    return " ".join(text[: 2 * TITLE_LIMIT].replace("\0", " ").split())[:TITLE_LIMIT]


def scripts(event: Created) -> str | None:
    return json.dumps(event.scripts) if event.scripts else None


def _end_notifiers(workflow: WorkflowSpec) -> str | None:
    notifiers = [each.model_dump() for each in workflow.notify if "end" in each.when]
    return json.dumps(notifiers) if notifiers else None


def _storable(text: str | None) -> str | None:
    return text[:REASON_LIMIT].replace("\0", " ") if text else None
