"""What the table of tasks says of a task's work, so that lists need no history."""

from typing import Any

from orchestrator.model.history import History

REASON_LIMIT = 2000


def work_columns(history: History) -> dict[str, Any]:
    """What the index holds of the work that a task has to show."""
    shown = history.accepted or history.offered or history.graded
    grade = shown.grade if shown else None
    return {
        "score": grade and grade.score,
        "proved": None if grade is None or grade.proved is None else int(grade.proved),
        "confidence": grade and grade.confidence,
        "open_choice": grade and storable(grade.open_choice),
        "checked": grade and storable(grade.checked),
        "judged": int(grade is not None and grade.judge is not None),
        "reviewed": int(history.is_reviewed),
        "delivery": history.delivery,
    }


def storable(text: str | None) -> str | None:
    return text[:REASON_LIMIT].replace("\0", " ") if text else None
