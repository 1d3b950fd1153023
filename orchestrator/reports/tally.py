"""One pass over the events of many tasks. It reads their JSON directly: histories would take minutes."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any

from orchestrator.journal.codec import RunShelf
from orchestrator.journal.index import Index
from orchestrator.model.workflow import WorkflowSpec
from orchestrator.reports.scope import Scope

PAGE = 2000
Json = dict[str, Any]


@dataclass(slots=True)
class Trail:
    """What statistics need to know of one task. Each kind of event is folded by the method `on_KIND`."""

    run: int
    state: str
    accepted_by: str | None
    workflow: str = ""
    carried: bool = False
    rungs: dict[int, int] = field(default_factory=dict)
    """By attempt, but for those that a person made."""
    spent: set[int] = field(default_factory=set)
    grades: dict[int, Json] = field(default_factory=dict)
    accepted: int | None = None
    handed_off: bool = False
    calls: Counter[tuple[int, str]] = field(default_factory=Counter)
    nanos: Counter[tuple[int, str]] = field(default_factory=Counter)
    """Like `calls`, by attempt and role."""
    estimated: bool = False
    verdicts: int = 0
    judge_pauses: int = 0
    seconds: float = 0
    _judged: bool = False

    def on_created(self, data: Json, attempt: int) -> None:
        self.workflow = data["workflow"]["hash"]

    on_reloaded = on_created

    def on_carried(self, data: Json, attempt: int) -> None:
        self.carried = True

    def on_attempt_started(self, data: Json, attempt: int) -> None:
        self.rungs[data["number"]] = data["rung"]

    def on_call_finished(self, data: Json, attempt: int) -> None:
        number, role, _ = data["call"].split("/", 2)
        self.calls[int(number), role] += 1
        self.seconds += data["seconds"]
        self._judged = role == "judge"

    def on_worked(self, data: Json, attempt: int) -> None:
        self.seconds += data["seconds"]

    on_tools_used = on_worked

    def on_failed(self, data: Json, attempt: int) -> None:
        self.spent.add(attempt)

    def on_graded(self, data: Json, attempt: int) -> None:
        self.spent.add(attempt)
        self.grades[attempt] = data["grade"]
        self.verdicts, self._judged = self.verdicts + (self._judged and "judge" in data["grade"]), False
        if data["grade"]["action"] == "pass":
            self.accepted = attempt

    def on_paused(self, data: Json, attempt: int) -> None:
        self.judge_pauses += data["cause"] == "judge"

    def on_decided(self, data: Json, attempt: int) -> None:
        if data["action"] == "approve":
            self.accepted = data["attempt"]

    def on_handed_off(self, data: Json, attempt: int) -> None:
        """Nothing but the state that it leads to."""


KINDS = tuple(name.removeprefix("on_") for name in vars(Trail) if name.startswith("on_"))


def trails(index: Index, scope: Scope) -> Iterator[Trail]:
    """Every task in the scope, read a page at a time."""
    tasks = index.query(
        "SELECT t.key, t.run, t.state, t.accepted_by FROM runs r JOIN tasks t ON t.run = r.key "
        f"WHERE {scope.condition} ORDER BY t.run, t.key",
        scope.values,
    )
    for run, rows in groupby(tasks, itemgetter(1)):
        members = list(rows)
        for first in range(0, len(members), PAGE):
            page = {key: Trail(*rest) for key, *rest in members[first : first + PAGE]}
            _fill(index, run, page)
            yield from page.values()


def _fill(index: Index, run: int, page: dict[int, Trail]) -> None:
    within, bounds = "run = ? AND task BETWEEN ? AND ?", (run, min(page), max(page))
    events = index.query(
        f"SELECT task, kind, state, attempt, data FROM events WHERE {within} "
        f"AND kind IN ({', '.join('?' * len(KINDS))}) ORDER BY task, key",
        (*bounds, *KINDS),
    )
    for task, kind, state, attempt, data in events:
        getattr(page[task], f"on_{kind}")(json.loads(data), attempt)
        page[task].handed_off |= state == "handoff"
    charges = f"SELECT task, call, amount, status FROM charges WHERE {within} AND status <> 'reserved'"
    for task, call, amount, status in index.query(charges, bounds):
        number, role, _ = call.split("/", 2)
        page[task].nanos[int(number), role] += amount
        page[task].estimated |= status != "exact" and amount > 0


class Workflows:
    """The workflows that events name by hash, each read once."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._known: dict[str, WorkflowSpec] = {}

    def get(self, run: int, name: str) -> WorkflowSpec:
        if name not in self._known:
            encoded = RunShelf(run, self._index.query, set()).get(name)
            self._known[name] = WorkflowSpec.model_validate_json(encoded)
        return self._known[name]

    def of(self, run: int, task: int) -> WorkflowSpec:
        """The workflow that a task has now."""
        [(data,)] = self._index.query(
            "SELECT data FROM events WHERE run = ? AND task = ? AND kind IN ('created', 'reloaded') "
            "ORDER BY key DESC LIMIT 1",
            (run, task),
        )
        return self.get(run, json.loads(data)["workflow"]["hash"])
