"""Which runs a measurement is about."""

import re
import time
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, Self

from orchestrator.journal.index import Index
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.status import RunName

Moment = str | date | None
"""A date, a time, or an age such as `36h`, `7d` or `2w`. Local, unless it names a zone."""
SECONDS = {"h": 3600, "d": 86_400, "w": 604_800}
_AGE = re.compile(r"(\d{1,6}(?:\.\d+)?) ?([hdw])")


@dataclass(frozen=True, slots=True)
class Scope:
    """An SQL condition on runs `r`. A period holds the runs that started in it."""

    condition: str
    values: tuple[Any, ...]

    @classmethod
    def of(cls, index: Index, run: RunName | None, since: Moment, until: Moment) -> Self:
        if run is not None:
            if since or until:
                raise OrchestratorError("Give a run or a period, not both.")
            return cls("r.key = ?", (index.run(run).key,))
        first = _seconds("since", since) if since else 0.0
        last = _seconds("until", until) if until else float("inf")
        if first >= last:
            raise OrchestratorError(f"The period is empty: since ({since}) is not before until ({until}).")
        return cls("r.created >= ? AND r.created < ?", (first, last))


def _seconds(name: str, moment: Moment) -> float:
    text = str(moment).strip()
    if age := _AGE.fullmatch(text.lower()):
        return time.time() - float(age[1]) * SECONDS[age[2]]
    try:
        whole_day = name == "until" and ":" not in text
        return datetime.fromisoformat(text).timestamp() + whole_day * SECONDS["d"]
    except (ValueError, OverflowError):
        raise OrchestratorError(
            f"{name} is {text!r}. Give a date (2026-03-01), a time (2026-03-01T14:00) or an age (36h, 7d)."
        ) from None
