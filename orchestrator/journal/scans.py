"""Bulk reads for statistics, audits and exports: of one run, of a period, or of every run."""

import json
import re
import time
from collections.abc import Collection, Iterator, Sequence
from datetime import date, datetime
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, TypeVar

from orchestrator.journal.commit import RunBlobs
from orchestrator.journal.database import Row
from orchestrator.journal.index import Index, RunRef, TaskRef
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.event import Event
from orchestrator.model.status import RunName
from orchestrator.model.workflow import WorkflowSpec

Moment = str | date | None
"""A date, a time, or an age such as `36h`, `7d` or `2w`. Local, unless it names a zone."""
E = TypeVar("E", bound=Event)
PAGE = 2000
_IN_PAGE = "run = ? AND task BETWEEN ? AND ?"
_DEFINING = ("created", "reloaded")
SECONDS = {"h": 3600, "d": 86_400, "w": 604_800}
_AGE = re.compile(r"(\d{1,6}(?:\.\d+)?) ?([hdw])")


class Scan:
    """Reads one run, or the runs that started in a period."""

    def __init__(self, index: Index, run: RunName | None, since: Moment = None, until: Moment = None) -> None:
        self._query = index.query
        self._workflows: dict[str, WorkflowSpec] = {}
        self._values: tuple[Any, ...]
        if run is not None:
            if since or until:
                raise OrchestratorError("Give a run or a period, not both.")
            self._runs, self._values = "r.key = ?", (index.run(run).key,)
            return
        first = _seconds("since", since) if since else 0.0
        last = _seconds("until", until) if until else float("inf")
        if first >= last:
            raise OrchestratorError(f"The period is empty: since ({since}) is not before until ({until}).")
        self._runs, self._values = "r.created >= ? AND r.created < ?", (first, last)

    def accepted_by_gate(self) -> list[tuple[TaskRef, str, float]]:
        """Each task that the gate passed in its own run, with the hash and score of its first pass."""
        rows = self._query(
            "SELECT r.key, r.id, t.key, t.id, t.first_pass, t.first_score FROM runs r "
            f"JOIN tasks t ON t.run = r.key WHERE {self._runs} AND t.first_pass IS NOT NULL ORDER BY t.key",
            self._values,
        )
        return [(TaskRef(RunRef(*row[:2]), *row[2:4]), row[4], row[5]) for row in rows]

    def no_longer_standing(self) -> set[int]:
        """The keys of the tasks whose first pass has since been taken back or made again."""
        rows = self._query(
            f"SELECT t.key FROM runs r JOIN tasks t ON t.run = r.key WHERE {self._runs} "
            "AND t.first_pass <> coalesce(t.artifact, '')",
            self._values,
        )
        return {key for (key,) in rows}

    def needs(self) -> list[Row]:
        """Rows of a run's key, a needed id, and the id of the task that needs it."""
        return self._query(
            "SELECT n.run, n.needed, t.id FROM runs r JOIN needs n ON n.run = r.key "
            f"JOIN tasks t ON t.key = n.task WHERE {self._runs}",
            self._values,
        )

    def events(self, kind: type[E], *, of_tasks: bool) -> Iterator[tuple[int, int, int, E]]:
        """Each event of that kind in order, as (event key, run key, task key, event)."""
        rows = self._query(
            "SELECT e.key, e.run, e.task, e.data FROM runs r JOIN events e ON e.run = r.key "
            f"WHERE {self._runs} AND e.task IS {'NOT ' * of_tasks}NULL AND e.kind = ? ORDER BY e.key",
            (*self._values, kind.kind),
        )
        for key, run, task, data in rows:
            yield key, run, task, kind.model_validate_json(data, context=RunBlobs(run, self._query, set()))

    def task_pages(self) -> Iterator[tuple[int, list[Row]]]:
        """A run's key, with a page of its tasks as rows of key, state and `accepted_by`."""
        tasks = self._query(
            "SELECT t.run, t.key, t.state, CASE WHEN t.first_pass IS NULL THEN t.accepted_by ELSE 'gate' END "
            f"FROM runs r JOIN tasks t ON t.run = r.key WHERE {self._runs} ORDER BY t.run, t.key",
            self._values,
        )
        for run, rows in groupby(tasks, itemgetter(0)):
            while page := [row[1:] for row in islice(rows, PAGE)]:
                yield run, page

    def task_events(self, run: int, page: Collection[int], kinds: Sequence[str]) -> Iterator[Row]:
        """Rows of task, kind, state, attempt and plain JSON, which costs far less than a record."""
        rows = self._query(
            f"SELECT task, kind, state, attempt, data FROM events WHERE {_IN_PAGE} "
            f"AND kind IN ({', '.join('?' * len(kinds))}) ORDER BY task, key",
            (run, min(page), max(page), *kinds),
        )
        return ((*row[:-1], json.loads(row[-1])) for row in rows)

    def charges(self, run: int, page: Collection[int]) -> list[Row]:
        """Rows of task, call, amount and status, for the calls that have ended."""
        sql = f"SELECT task, call, amount, status FROM charges WHERE {_IN_PAGE} AND status <> 'reserved'"
        return self._query(sql, (run, min(page), max(page)))

    def input_rows(self) -> Iterator[dict[str, Any]]:
        """The row of `each` that each task stands for, or an empty one."""
        for run, page in self.task_pages():
            for *_, data in self.task_events(run, [row[0] for row in page], _DEFINING):
                yield data["task"].get("row") or {}

    def workflow(self, run: int, name: str) -> WorkflowSpec:
        """The workflow that an event names by hash."""
        if name not in self._workflows:
            encoded = RunBlobs(run, self._query, set()).get(name)
            self._workflows[name] = WorkflowSpec.model_validate_json(encoded)
        return self._workflows[name]

    def workflow_of(self, task: TaskRef) -> WorkflowSpec:
        """The workflow that a task has now."""
        *_, latest = self.task_events(task.run.key, [task.key], _DEFINING)
        return self.workflow(task.run.key, latest[-1]["workflow"]["hash"])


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
