"""Reads for statistics and audits: of some runs, of a period, or of every run."""

import json
import random
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, TypeVar

from orchestrator.journal.index import IS_UNDER_WAY, Index, RunRef, TaskRef
from orchestrator.journal.streams import RunBlobs, read_history
from orchestrator.journal.totals import Amounts, amounts, count
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.event import Event, Labelled, Sampled
from orchestrator.model.status import RunName
from orchestrator.model.workflow import WorkflowSpec

Moment = str | date | None
"""A date, a time, or an age such as `36h`, `7d` or `2w`. Local, unless it names a zone."""
Runs = RunName | Sequence[RunName] | None
E = TypeVar("E", bound=Event)
PAGE = 2000
_TOTALS = "runs r JOIN totals x ON x.run = r.key"
SECONDS = {"h": 3600, "d": 86_400, "w": 604_800}
_AGE = re.compile(r"(\d{1,6}(?:\.\d+)?) ?([hdw])")


@dataclass(frozen=True, slots=True)
class Accepted:
    """A task's first pass by the gate in its own run, which an audit may draw."""

    task: TaskRef
    artifact_hash: str
    score: float
    confidence: float | None


class Scan:
    """Reads the runs that are named, or those that started in a period. No method reads all their tasks."""

    def __init__(self, index: Index, run: Runs, since: Moment = None, until: Moment = None) -> None:
        self._query = index.query
        self._values: tuple[Any, ...]
        if names := [run] if isinstance(run, RunName) else run:
            if since or until:
                raise OrchestratorError("Give a run or a period, not both.")
            self._runs = f"r.key IN ({', '.join('?' * len(names))})"
            self._values = tuple(index.run(name).key for name in names)
            return
        first = _seconds("since", since) if since else 0.0
        last = _seconds("until", until) if until else float("inf")
        if first >= last:
            raise OrchestratorError(f"The period is empty: since ({since}) is not before until ({until}).")
        self._runs, self._values = "r.created >= ? AND r.created < ?", (first, last)

    def totals(self) -> Amounts:
        """The stored totals, brought up to date by reading the few tasks that are under way."""
        rows = self._query(  # One statement, so that a task that stops meanwhile is not counted twice.
            f"SELECT x.workflow, x.subject, x.name, sum(x.amount), NULL FROM {_TOTALS} WHERE {self._runs} "
            "GROUP BY x.workflow, x.subject, x.name UNION ALL SELECT NULL, NULL, t.counted, t.run, t.key "
            f"FROM runs r CROSS JOIN tasks t WHERE t.run = r.key AND {self._runs} AND {IS_UNDER_WAY}",
            self._values * 2,
        )
        found: Amounts = Counter({row[:3]: row[3] for row in rows if row[4] is None})
        for _, _, counted, run, task in (row for row in rows if row[4] is not None):
            found.subtract(amounts(counted))
            found.update(amounts(count(read_history(self._query, run, task))))
        return +found

    def keep_runs_of(self, workflow: str, *, only: bool) -> None:
        """Narrow the scan to the runs that use a workflow, or that use `only` that one."""
        test = "SELECT 1 FROM totals w WHERE w.run = r.key AND w.amount > 0 AND w.workflow"
        self._runs += f" AND NOT EXISTS ({test} <> ?)" if only else f" AND EXISTS ({test} = ?)"
        self._values += (workflow,)

    def failing(self, name: str, workflow: str | None, after: int, limit: int) -> list[int]:
        """The keys of the tasks, after that key, in which an attempt failed for that reason."""
        start = json.dumps([workflow])[:-1] if workflow else ""  # How a task's part of the totals begins.
        rows = self._query(
            f"SELECT t.key FROM runs r CROSS JOIN failures f CROSS JOIN tasks t WHERE {self._runs} "
            "AND f.run = r.key AND f.name = ? AND f.task > ? AND t.key = f.task "
            f"AND substr(t.counted, 1, {len(start)}) = ? ORDER BY t.key LIMIT ?",
            (*self._values, name, after, start, limit),
        )
        return [key for (key,) in rows]

    def count_runs(self) -> int:
        return int(self._query(f"SELECT count(*) FROM runs r WHERE {self._runs}", self._values)[0][0])

    def population(self) -> dict[RunRef, int]:
        """How many tasks of each run an audit may draw."""
        rows = self._query(
            f"SELECT r.key, r.id, sum(x.amount) FROM {_TOTALS} WHERE {self._runs} "
            "AND x.subject = 'tasks' AND x.name = 'gate' GROUP BY r.key, r.id",
            self._values,
        )
        phases = Counter(self._phases().values())
        return {RunRef(key, run): passes - phases[key] for key, run, passes in rows if passes > phases[key]}

    def shuffled(self) -> Iterator[TaskRef]:
        """The tasks that an audit may draw, in random order. It reads only about as many as are taken."""
        ends = (f"{end}((SELECT {end}(key) FROM tasks WHERE run = r.key))" for end in ("min", "max"))
        [(first, last)] = self._query(
            f"SELECT {', '.join(ends)} FROM runs r WHERE {self._runs}", self._values
        )
        keys, tried, chance = range(first, last + 1), set(self._phases()), random.SystemRandom()
        while len(tried) < len(keys):
            picked = chance.sample(keys, min(PAGE + 2 * len(tried), len(keys)))
            fresh = [key for key in picked if key not in tried]
            found = {work.task.key: work.task for work in self._accepted("t.key", fresh)}
            yield from (found[key] for key in fresh if key in found)
            tried.update(fresh)

    def accepted(self, run: int, ids: Sequence[str]) -> Iterator[Accepted]:
        return self._accepted(f"t.run = {run} AND t.id", ids)

    def _accepted(self, column: str, values: Sequence[Any]) -> Iterator[Accepted]:
        for page in (values[start : start + PAGE] for start in range(0, len(values), PAGE)):
            rows = self._query(
                "SELECT r.key, r.id, t.key, t.id, t.first_pass, t.first_score, t.first_confidence "
                "FROM tasks t CROSS JOIN runs r "
                f"WHERE r.key = t.run AND {column} IN ({', '.join('?' * len(page))}) "
                f"AND {self._runs} AND t.first_pass IS NOT NULL",
                (*page, *self._values),
            )
            for run_key, run, key, task, first, score, confidence in rows:
                yield Accepted(TaskRef(RunRef(run_key, run), key, task), first, score, confidence)

    def _phases(self) -> dict[int, int]:
        """The run of each accepted plan or draft, by its key. They are not handed back, so not audited."""
        rows = self._query(
            "SELECT p.key, p.run FROM runs r CROSS JOIN needs n CROSS JOIN tasks t CROSS JOIN tasks p "
            f"WHERE {self._runs} AND n.run = r.key AND t.key = n.task AND p.id = n.needed AND p.run = n.run "
            "AND p.first_pass IS NOT NULL AND substr(p.id, 1, length(t.id) + 1) = t.id || '/'",
            self._values,
        )
        return dict(rows)

    def samples(self) -> Iterator[tuple[int, int, int, Sampled]]:
        return self._events(Sampled, "e.task IS NULL AND e.kind = 'sampled'")

    def labels(self) -> Iterator[tuple[int, int, int, Labelled]]:
        return self._events(Labelled, "e.kind = 'labelled'")

    def _events(self, kind: type[E], condition: str) -> Iterator[tuple[int, int, int, E]]:
        """Each event of that kind in order, as (event key, run key, task key, event)."""
        rows = self._query(
            "SELECT e.key, e.run, e.task, e.kind, e.state, e.at, e.attempt, e.data "
            "FROM runs r CROSS JOIN events e "
            f"WHERE e.run = r.key AND {self._runs} AND {condition} ORDER BY e.key",
            self._values,
        )
        for row in rows:
            event = RunBlobs(row[1], self._query).decode(row[3:]).event
            assert isinstance(event, kind)
            yield row[0], row[1], row[2], event

    def workflow_of(self, task: TaskRef) -> WorkflowSpec:
        """The workflow that a task has now."""
        return read_history(self._query, task.run.key, task.key).workflow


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
