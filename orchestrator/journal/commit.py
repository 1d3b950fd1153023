"""Writes to the journal in one transaction: events, their large values, the task index and spending."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Literal

from orchestrator.journal.database import NANO, Database, Row, Transaction
from orchestrator.journal.index import WAITING, RunRef, TaskRef
from orchestrator.journal.log import LogLine
from orchestrator.journal.streams import RunBlobs, read_history
from orchestrator.journal.totals import RunningTotals, count
from orchestrator.model.event import (
    CallFinished,
    CallLost,
    CallStarted,
    Carried,
    Created,
    Decided,
    Delivered,
    Entry,
    Event,
    Graded,
    Labelled,
    Reloaded,
    RunChanged,
    RunStarted,
)
from orchestrator.model.history import History
from orchestrator.model.status import UNDER_WAY, State
from orchestrator.model.task import TaskSpec

REASON_LIMIT = 2000
TITLE_LIMIT = 160
_ANY_CREATED = Created.model_construct()
"""The log needs only this event's kind, and keeping the events would hold every task of a run in memory."""
Settlement = Literal["lost", "estimated", "exact"]
_COPIES = (
    "FROM tasks t JOIN tasks c ON c.id = t.id WHERE t.key = ? AND (c.key = t.key OR "
    "c.artifact = coalesce(?, t.artifact) AND (c.found_in_start = 1 OR t.found_in_start = 1))"
)
"""A task, and those that share its work but not its fingerprint, since one found that work in its start."""


class Outcome(Enum):
    """The result of `Commit.append`."""

    RECORDED = auto()
    FENCED = auto()
    """Someone else has the task now. Only the events that are always kept were recorded."""
    NO_FUNDS = auto()
    """All was recorded but the last event: a call whose reservation did not fit."""


@dataclass(frozen=True, slots=True)
class Claim:
    """An owner's right to change a task's state. It ends when the task's epoch counter is raised."""

    task: TaskRef
    owner: str | None
    epoch: int
    history: History
    from_dead_owner: bool = False


class Commit:
    """The writes of one transaction. It remembers them, to be logged once they are durable."""

    def __init__(self, database: Database, transaction: Transaction, stored: set[tuple[int, str]]) -> None:
        self._database, self._transaction, self._stored = database, transaction, stored
        self.execute, self.totals = transaction.execute, RunningTotals(transaction)
        self.lines: list[LogLine] = []
        self.blobs: list[tuple[int, str]] = []

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return self.execute(sql, parameters).fetchall()

    def run_of(self, input_hash: str) -> tuple[RunRef, float] | None:
        """The latest run of an input, and its budget. Holds a lock, so that two cannot both find none."""
        self.execute("UPDATE format SET version = version")
        sql = "SELECT key, id, budget FROM runs WHERE input = ? ORDER BY key DESC LIMIT 1"
        rows = self.query(sql, (input_hash,))
        return next(((RunRef(key, name), budget / NANO) for key, name, budget in rows), None)

    def start_run(self, event: RunStarted, label: str, input_hash: str) -> RunRef:
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        [(key,)] = self.query(
            "INSERT INTO runs (id, created, label, input, budget) VALUES (?, ?, ?, ?, ?) RETURNING key",
            (name, time.time(), label, input_hash, nanos(event.budget_usd)),
        )
        run = RunRef(key, name)
        self.note_run(run, event)
        return run

    def change_run(self, run: RunRef, event: RunChanged, input_hash: str | None = None) -> None:
        budget = None if event.budget_usd is None else nanos(event.budget_usd)
        sql = "UPDATE runs SET budget = coalesce(?, budget), input = coalesce(?, input) WHERE key = ?"
        self.execute(sql, (budget, input_hash, run.key))
        self.note_run(run, event)

    def set_driver(self, run: RunRef, owner: str) -> None:
        """Note who drives a run, so that it shows as interrupted once that owner has died."""
        [(driver,)] = self.query("SELECT driver FROM runs WHERE key = ?", (run.key,))
        if not (driver and self._database.alive(driver)):
            self.execute("UPDATE runs SET driver = ? WHERE key = ?", (owner, run.key))

    def supersede(self, run: RunRef, *, whole: bool) -> int:
        """Take the waiting tasks of other runs of the same files out of the inbox, and count them.

        A run of only some tasks, not the `whole` files, supersedes only those with its own ids.
        """
        mark = f"UPDATE tasks AS t SET superseded_by = ? WHERE {WAITING} AND "
        self.execute(mark + "run = ? AND superseded_by IS NOT NULL", (None, run.key))
        others = "SELECT o.key FROM runs o JOIN runs r ON r.label = o.label AND r.key <> o.key"
        same = "" if whole else f" AND id IN (SELECT id FROM tasks WHERE run = {run.key})"
        condition = f"superseded_by IS NULL AND run IN ({others} WHERE r.key = ? AND r.label <> ''){same}"
        return self.execute(mark + condition, (run.id, run.key)).rowcount

    def add_task(self, run: RunRef, event: Created) -> TaskRef:
        counted, needs = count(History(event)), set(event.task.needs)
        [(key,)] = self.query(
            "INSERT INTO tasks (run, id, fingerprint, title, unmet, counted) VALUES (?, ?, ?, ?, ?, ?) "
            "RETURNING key",
            (run.key, event.task.id, event.fingerprint, title(event.task), len(needs), counted),
        )
        self.totals.add(run.key, counted)
        for needed in needs:
            self.execute("INSERT INTO needs VALUES (?, ?, ?)", (run.key, key, needed))
        task = TaskRef(run, key, event.task.id)
        at = time.time()
        self._insert(run, task, [Entry(event, State.QUEUED, at)])
        self.lines[-1] = self.lines[-1]._replace(entry=Entry(_ANY_CREATED, State.QUEUED, at))
        return task

    def task_ids(self, run: RunRef) -> set[str]:
        return {name for (name,) in self.query("SELECT id FROM tasks WHERE run = ?", (run.key,))}

    def dependants(self, task: TaskRef) -> list[TaskRef]:
        """The tasks that need this one, directly or through others."""
        rows = self.query(
            "WITH RECURSIVE built (key, id) AS (SELECT key, id FROM tasks WHERE key = ? UNION "
            "SELECT t.key, t.id FROM built b JOIN needs n ON n.run = ? AND n.needed = b.id "
            "JOIN tasks t ON t.key = n.task) SELECT key, id FROM built WHERE key <> ? ORDER BY key",
            (task.key, task.run.key, task.key),
        )
        return [TaskRef(task.run, *row) for row in rows]

    def disown(self, task: TaskRef, why: str = "taken back", artifact: str | None = None) -> None:
        """Flag a task's accepted work, or that artifact, as bad in every run that holds a copy."""
        self.execute(
            f"INSERT INTO bad_work SELECT c.fingerprint, coalesce(?, c.artifact), c.run, ? {_COPIES} "
            "ON CONFLICT DO NOTHING",
            (artifact, why, task.key, artifact),
        )

    def _clear(self, task: TaskRef, why: str, artifact: str | None = None) -> None:
        self.execute(
            "DELETE FROM bad_work WHERE why = ? AND (fingerprint, artifact) IN "
            f"(SELECT c.fingerprint, coalesce(?, c.artifact) {_COPIES})",
            (why, artifact, task.key, artifact),
        )

    def has_live_owner(self, task: TaskRef) -> bool:
        [(owner,)] = self.query("SELECT owner FROM tasks WHERE key = ?", (task.key,))
        return bool(owner and self._database.alive(owner))

    def claim(self, task: TaskRef, owner: str) -> Claim | None:
        """Take a task that is due, unless a live owner has it."""
        rows = self.query("SELECT owner, epoch FROM tasks WHERE key = ? AND due = 1", (task.key,))
        if not rows or (rows[0][0] and self._database.alive(rows[0][0])):
            return None
        [(previous, epoch)] = rows
        sql = "UPDATE tasks SET owner = ?, epoch = epoch + 1 WHERE key = ? AND epoch = ? AND due = 1"
        if not self.execute(sql, (owner, task.key, epoch)).rowcount:
            return None
        return Claim(task, owner, epoch + 1, self._history(task), from_dead_owner=previous is not None)

    def seize(self, task: TaskRef) -> Claim:
        """Take a task for the length of this transaction, ending any owner's claim."""
        sql = "UPDATE tasks SET owner = NULL, epoch = epoch + 1 WHERE key = ? RETURNING epoch"
        [(epoch,)] = self.query(sql, (task.key,))
        return Claim(task, None, epoch, self._history(task))

    def release(self, task: TaskRef, owner: str) -> None:
        self.execute("UPDATE tasks SET owner = NULL WHERE key = ? AND owner = ?", (task.key, owner))

    def append(self, claim: Claim, entries: Sequence[Entry], *, release: bool = False) -> Outcome:
        """Record an owner's entries. `claim.history` already holds them, but for a last `CallStarted`."""
        task, outcome = claim.task, Outcome.RECORDED
        if not self._update_index(claim, release):
            self.note(task, [entry.event for entry in entries if entry.event.always_kept])
            return Outcome.FENCED
        if entries and isinstance(last := entries[-1].event, CallStarted) and last.reserved_usd > 0:
            self._insert(task.run, task, entries[:-1])  # A reply among them frees its own reservation.
            holder = None if last.batch_key else claim.owner  # A batch outlives its owner.
            fits = reserve(self._transaction, task, last.call, last.reserved_usd, holder)
            entries, outcome = (entries[-1:], outcome) if fits else ((), Outcome.NO_FUNDS)
        self._insert(task.run, task, entries)
        if claim.history.state not in UNDER_WAY:
            self.totals.recount(task.run.key, task.key, claim.history)
        return outcome

    def note(self, task: TaskRef, events: Sequence[Event]) -> None:
        """Record events that change no state, whoever owns the task."""
        # Updating the row locks it, so that a charge is settled by one transaction at a time.
        [(state,)] = self.query("UPDATE tasks SET epoch = epoch WHERE key = ? RETURNING state", (task.key,))
        self._insert(task.run, task, [Entry(event, State(state), time.time()) for event in events])
        if any(type(event) in (CallFinished, CallLost) for event in events):
            self.totals.recount(task.run.key, task.key)

    def note_run(self, run: RunRef, event: Event) -> None:
        self._insert(run, None, [Entry(event, None, time.time())])

    def remove_run(self, run: RunRef) -> None:
        for table in ("charges", "needs", "failures", "bad_work", "totals", "tasks"):
            self.execute(f"DELETE FROM {table} WHERE run = ?", (run.key,))
        self.execute("DELETE FROM runs WHERE key = ?", (run.key,))
        sql = f"UPDATE tasks AS t SET superseded_by = NULL WHERE {WAITING} AND superseded_by = ?"
        self.execute(sql, (run.id,))

    def _history(self, task: TaskRef) -> History:
        return read_history(self.query, task.run.key, task.key)

    def _update_index(self, claim: Claim, release: bool) -> bool:
        history, owner = claim.history, None if release else claim.owner
        shown = history.accepted or history.offered or history.graded
        grade, first = (
            shown.grade if shown else None,
            history.first_pass.grade if history.first_pass else None,
        )
        choice = grade.open_choice if grade else None
        columns = {
            "owner": owner,
            "due": int(history.due),
            "state": str(history.state),
            "attempts": sum(attempt.spent for attempt in history.attempts),
            "accepted_by": history.accepted_by,
            "artifact": history.accepted_work().hash if history.accepted else None,
            "cause": history.cause,
            "reason": history.reason and history.reason[:REASON_LIMIT].replace("\0", " "),
            "remedy": history.remedy,
            "score": grade and grade.score,
            "proved": None if grade is None or grade.proved is None else int(grade.proved),
            "delivered": history.deliveries[-1].where if history.deliveries else None,
            "first_pass": first and first.artifact_hash,
            "first_score": first and first.score,
            "confidence": grade and grade.confidence,
            "first_confidence": first and first.confidence,
            "open_choice": choice and choice[:REASON_LIMIT].replace("\0", " "),
            "fingerprint": history.fingerprint,
            "superseded_by": None,
        }
        sql = f"UPDATE tasks SET {' = ?, '.join(columns)} = ? WHERE key = ? AND epoch = ?"
        task, change = claim.task, self._change_in_acceptance(claim)
        held = bool(self.execute(sql, (*columns.values(), task.key, claim.epoch)).rowcount)
        if held and change:
            waiting = "SELECT task FROM needs WHERE run = ? AND needed = ?"
            self.execute(
                f"UPDATE tasks SET unmet = unmet - ? WHERE key IN ({waiting})",
                (change, task.run.key, task.id),
            )
        return held

    def _change_in_acceptance(self, claim: Claim) -> int:
        """1 if the task is accepted and the index does not say so yet, -1 if it was taken back, else 0."""
        if not claim.history.was_accepted:
            return 0
        rows = self.query("SELECT 1 FROM tasks WHERE key = ? AND state = 'accepted'", (claim.task.key,))
        return (claim.history.state is State.ACCEPTED) - len(rows)

    def _insert(self, run: RunRef, task: TaskRef | None, entries: Sequence[Entry]) -> None:
        blobs = RunBlobs(run.key, self.query, self._stored)
        rows = []
        for entry in entries:
            event, data = entry.event, blobs.encode(entry.event)
            state = entry.state and str(entry.state)
            rows.append((run.key, task and task.key, entry.at, event.kind, state, entry.attempt, data))
            self.lines.append(LogLine(run, task.id if task else None, entry, data))
            if task:
                self._follow(task, event)
        sql = "INSERT INTO events (run, task, at, kind, state, attempt, data) VALUES (?, ?, ?, ?, ?, ?, ?)"
        self._transaction.executemany(sql, rows)
        self.blobs += blobs.save(self._transaction)

    def _follow(self, task: TaskRef, event: Event) -> None:
        """Update the spending and the index entries that this kind of event affects."""
        if type(event) is CallFinished:
            status: Settlement = "estimated" if event.reply.cost_estimated else "exact"
            settle(self._transaction, task, event.call, event.reply.cost_usd or 0, status)
        elif type(event) is CallLost:
            settle(self._transaction, task, event.call, event.cost_usd, "lost")
        elif type(event) is Graded and not event.grade.passed:
            rows = [(task.run.key, name, task.key) for name in event.grade.failures()]
            self._transaction.executemany(
                "INSERT INTO failures VALUES (?, ?, ?) ON CONFLICT DO NOTHING", rows
            )
        elif type(event) is Labelled and event.good is not None:
            (self._clear if event.good else self.disown)(task, "audit", event.artifact_hash)
        elif type(event) is Decided and event.action == "approve":
            self._clear(task, "taken back")
        elif type(event) is Carried and event.in_start:
            self.execute("UPDATE tasks SET found_in_start = 1 WHERE key = ?", (task.key,))
        elif type(event) is Delivered:
            self.execute("UPDATE tasks SET delivered = ? WHERE key = ?", (event.where, task.key))
        elif type(event) is Reloaded:
            self.execute("UPDATE tasks SET title = ? WHERE key = ?", (title(event.task), task.key))


def title(task: TaskSpec) -> str:
    """A task's title for lists and searches: the start of its input row, or else of its prompt."""
    text = ", ".join(map(str, task.row.values())) if task.row else task.prompt
    return " ".join(text[: 2 * TITLE_LIMIT].replace("\0", " ").split())[:TITLE_LIMIT]


def nanos(usd: float) -> int:
    return round(usd * NANO)


def reserve(transaction: Transaction, task: TaskRef, call: str, usd: float, owner: str | None) -> bool:
    """Set `usd` aside for a call, unless that would take the run past its budget."""
    amount = nanos(usd)
    sql = "UPDATE runs SET reserved = reserved + ? WHERE key = ? AND spent + reserved + ? <= budget"
    if not transaction.execute(sql, (amount, task.run.key, amount)).rowcount:
        return False
    values = (task.run.key, task.key, call, amount, owner)
    transaction.execute("INSERT INTO charges VALUES (?, ?, ?, ?, 'reserved', ?)", values)
    return True


def settle(transaction: Transaction, task: TaskRef, call: str, usd: float, status: Settlement) -> None:
    """Replace a call's reservation with its cost. A late reply replaces the estimate for a lost call."""
    key = (task.run.key, task.key, call)
    rows = transaction.execute(
        "SELECT amount, status FROM charges WHERE run = ? AND task = ? AND call = ?", key
    )
    held, was = next(iter(rows.fetchall()), (0, "exact"))
    amount = nanos(usd)
    if (status == "lost" and was != "reserved") or not (amount or held):
        return
    transaction.execute(
        "INSERT INTO charges VALUES (?, ?, ?, ?, ?, NULL) "
        "ON CONFLICT (run, task, call) DO UPDATE SET amount = excluded.amount, status = excluded.status",
        (*key, amount, status),
    )
    released = held if was == "reserved" else 0
    change = (amount - held + released, (status != "exact") - (was in ("lost", "estimated")))
    totals = "spent = spent + ?, estimates = estimates + ?"
    transaction.execute(f"UPDATE tasks SET {totals} WHERE key = ?", (*change, task.key))
    transaction.execute(
        f"UPDATE runs SET {totals}, reserved = reserved - ? WHERE key = ?", (*change, released, task.run.key)
    )
