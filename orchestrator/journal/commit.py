"""Writes to the journal in one transaction: events, their large values, the task index and spending."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from orchestrator.journal.charges import charge, free_of_charge, nanos, reserve
from orchestrator.journal.columns import scripts, state_columns, title
from orchestrator.journal.database import NANO, Database, Row, Transaction
from orchestrator.journal.index import WAITING, RunRef, TaskRef
from orchestrator.journal.log import LogLine
from orchestrator.journal.streams import RunBlobs, read_history
from orchestrator.journal.totals import RunningTotals, count
from orchestrator.model.event import (
    CallFinished,
    CallLost,
    CallStarted,
    Copied,
    Created,
    Decided,
    Delivered,
    Dropped,
    Entry,
    Event,
    Failed,
    Graded,
    Labelled,
    Marked,
    Restarted,
    Revised,
    RunChanged,
    RunStarted,
    Submitted,
    standing_label,
)
from orchestrator.model.history import History
from orchestrator.model.status import UNDER_WAY, State

_ANY_CREATED = Created.model_construct()
"""The log needs only this event's kind, and keeping the events would hold every task of a run in memory."""
_NEXT_TURN = "SELECT coalesce(max(coalesce(turn, key)), 0) + 1 FROM runs"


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
        self.execute, self.executemany = transaction.execute, transaction.executemany
        self.totals = RunningTotals(transaction)
        self.lines: list[LogLine] = []
        self.blobs: list[tuple[int, str]] = []

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return self.execute(sql, parameters).fetchall()

    def lock(self) -> None:
        """Wait for other transactions that find or start a run, so that two cannot both find none."""
        self.execute("UPDATE format SET version = version")

    def run_of(self, conversation: str) -> tuple[RunRef, float] | None:
        """The latest run of an external worker's conversation, and its budget."""
        self.lock()
        sql = "SELECT key, id, budget FROM runs WHERE input = ? ORDER BY key DESC LIMIT 1"
        rows = self.query(sql, (conversation,))
        return next(((RunRef(key, name), budget / NANO) for key, name, budget in rows), None)

    def start_run(self, event: RunStarted, conversation: str = "") -> RunRef:
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        [(key,)] = self.query(
            "INSERT INTO runs (id, created, label, input, budget, turn) "
            f"VALUES (?, ?, ?, ?, ?, ({_NEXT_TURN})) RETURNING key",
            (name, time.time(), conversation, conversation, nanos(event.budget_usd)),
        )
        run = RunRef(key, name)
        self.note_run(run, event)
        return run

    def take_up(self, run: RunRef, names: Sequence[str]) -> None:
        """Make a run the latest, and the run of these files."""
        sql = f"UPDATE runs SET turn = ({_NEXT_TURN}), label = ? WHERE key = ?"
        self.execute(sql, (", ".join(names), run.key))
        self.execute("DELETE FROM inputs WHERE run = ?", (run.key,))
        self._transaction.executemany("INSERT INTO inputs VALUES (?, ?)", [(name, run.key) for name in names])
        self.execute(
            "UPDATE tasks SET superseded_by = NULL WHERE run = ? AND superseded_by IS NOT NULL", (run.key,)
        )

    def change_run(self, run: RunRef, event: RunChanged) -> None:
        if event.budget_usd is not None:
            self.execute("UPDATE runs SET budget = ? WHERE key = ?", (nanos(event.budget_usd), run.key))
        self.note_run(run, event)

    def set_driver(self, run: RunRef, owner: str) -> None:
        """Note who drives a run, so that it shows as interrupted once that owner has died."""
        [(driver,)] = self.query("SELECT driver FROM runs WHERE key = ?", (run.key,))
        if not (driver and self._database.alive(driver)):
            self.execute("UPDATE runs SET driver = ? WHERE key = ?", (owner, run.key))

    def claim_end(self, run: RunRef, owner: str) -> bool:
        """Become the one who tells of a run's end, unless a live owner is doing that."""
        # Updating the row locks it, so that two cannot both find nobody.
        [(teller,)] = self.query("UPDATE runs SET teller = teller WHERE key = ? RETURNING teller", (run.key,))
        if teller and self._database.alive(teller):
            return False
        self.execute("UPDATE runs SET teller = ? WHERE key = ?", (owner, run.key))
        return True

    def supersede(self, old: RunRef, new: RunRef, *, whole: bool) -> None:
        """Mark the tasks of another run of the same file: the `whole` run, or those that `new` has too."""
        shared = "" if whole else f" AND id IN (SELECT id FROM tasks WHERE run = {new.key})"
        sql = f"UPDATE tasks SET superseded_by = ? WHERE run = ? AND superseded_by IS NULL{shared}"
        self.execute(sql, (new.id, old.key))

    def add_task(self, run: RunRef, event: Created) -> TaskRef:
        counted = count(History(event))
        [(key,)] = self.query(
            "INSERT INTO tasks (run, id, fingerprint, title, counted, form, scripts, continues) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING key",
            (
                run.key,
                event.task.id,
                event.fingerprint,
                title(event.task),
                counted,
                event.form,
                scripts(event),
                event.task.continues,
            ),
        )
        self.totals.add(run.key, counted)
        task = TaskRef(run, key, event.task.id)
        if event.task.needs:
            self._set_needs(task, event.task.needs)
        at = time.time()
        self._insert(run, task, [Entry(event, State.QUEUED, at)])
        self.lines[-1] = self.lines[-1]._replace(entry=Entry(_ANY_CREATED, State.QUEUED, at))
        return task

    def copy_task(self, run: RunRef, earlier: TaskRef, *, supersede: bool) -> TaskRef:
        """Add a task with the history of an `earlier` one in another run, which keeps the costs."""
        first, *rest = (free_of_charge(entry) for entry in self.history(earlier).entries)
        assert isinstance(first.event, Created)
        task, logged = self.add_task(run, first.event), len(self.lines)
        copied = Entry(Copied(run=earlier.run.id), [first, *rest][-1].state, time.time())
        history = History.of([first, *rest, copied])
        self.append(replace(self.seize(task), history=history), [*rest, copied])
        del self.lines[logged:-1]
        if supersede:
            self.execute("UPDATE tasks SET superseded_by = ? WHERE key = ?", (run.id, earlier.key))
        return task

    def set_form(self, task: TaskRef, form: str | None) -> None:
        """Note the form that a task's history agrees with. With None, the next `run` reads the history."""
        self.execute("UPDATE tasks SET form = ? WHERE key = ?", (form, task.key))

    def _set_needs(self, task: TaskRef, needs: Sequence[str]) -> None:
        where = (task.run.key, task.key)
        self.execute("DELETE FROM needs WHERE run = ? AND task = ?", where)
        self._transaction.executemany(
            "INSERT INTO needs VALUES (?, ?, ?)", [(*where, name) for name in set(needs)]
        )
        met = "SELECT 1 FROM tasks d WHERE d.id = n.needed AND d.run = n.run AND d.state = 'accepted'"
        unmet = f"SELECT count(*) FROM needs n WHERE n.run = ? AND n.task = ? AND NOT EXISTS ({met})"
        self.execute(f"UPDATE tasks SET unmet = ({unmet}) WHERE key = ?", (*where, task.key))

    def task_ids(self, run: RunRef) -> set[str]:
        return {name for (name,) in self.query("SELECT id FROM tasks WHERE run = ?", (run.key,))}

    def dependants(self, *tasks: TaskRef) -> list[TaskRef]:
        """The other tasks that need one of these, directly or through others. All are of one run."""
        needing = (
            "SELECT t.key, t.id FROM needs n JOIN tasks t ON t.key = n.task WHERE n.run = ? AND n.needed = ?"
        )
        seen, waiting = set(tasks), list(tasks)
        for task in waiting:
            found = {TaskRef(task.run, *row) for row in self.query(needing, (task.run.key, task.id))}
            waiting += found - seen
            seen |= found
        return sorted(seen.difference(tasks), key=lambda task: task.key)

    def _flag(self, task: TaskRef, label: Labelled) -> None:
        """Flag work as bad wherever the task holds it, or clear that. No command clears a person's label."""
        [(mark,)] = self.query("SELECT fingerprint FROM tasks WHERE key = ?", (task.key,))
        work = (mark, label.artifact_hash)
        if not label.good:
            sql = "INSERT INTO bad_work VALUES (?, ?, ?, 'audit') ON CONFLICT DO NOTHING"
            self.execute(sql, (*work, task.run.key))
            return
        flags = "FROM bad_work WHERE fingerprint = ? AND artifact = ? AND why = 'audit'"
        if self.query(f"SELECT 1 {flags}", work):
            earlier = self.history(task).labels(label.artifact_hash)
            # With no label of its own, the flag is from a copy or a pruned run, and may be a person's.
            if standing_label([*earlier, label]) is label and (earlier or not label.command):
                self.execute(f"DELETE {flags}", work)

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
        return Claim(task, owner, epoch + 1, self.history(task), from_dead_owner=previous is not None)

    def seize(self, task: TaskRef) -> Claim:
        """Take a task for the length of this transaction, ending any owner's claim."""
        sql = "UPDATE tasks SET owner = NULL, epoch = epoch + 1 WHERE key = ? RETURNING epoch"
        [(epoch,)] = self.query(sql, (task.key,))
        return Claim(task, None, epoch, self.history(task))

    def interrupt(self, task: TaskRef) -> Claim:
        """Like `seize`, but nobody can claim the task until its owner has saved its edits and let go."""
        sql = "UPDATE tasks SET epoch = epoch + 1 WHERE key = ? RETURNING epoch, owner, state"
        [(epoch, owner, state)] = self.query(sql, (task.key,))
        # The owner of a handoff only sends its notice, and may be waiting for this very decision.
        is_busy = owner and state != State.HANDOFF and self._database.alive(owner)
        return Claim(task, owner if is_busy else None, epoch, self.history(task))

    def is_held(self, claim: Claim) -> bool:
        """Whether the task is still with the claim's owner, even if that has been interrupted."""
        sql = "UPDATE tasks SET epoch = epoch WHERE key = ? AND owner = ?"
        return bool(self.execute(sql, (claim.task.key, claim.owner)).rowcount)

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
        if ended := {entry.attempt for entry in entries if type(entry.event) in (Graded, Failed)}:
            attempts = (attempt for attempt in claim.history.attempts if attempt.number in ended)
            self.totals.index_failures(task.run.key, task.key, attempts)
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

    def mark(self, task: TaskRef, event: Marked) -> History:
        """Record a person's mark, and give the history that ends with it."""
        self.note(task, [event])
        history = self.history(task)
        self.execute("UPDATE tasks SET reviewed = ? WHERE key = ?", (int(history.is_reviewed), task.key))
        return history

    def note_run(self, run: RunRef, event: Event) -> None:
        self._insert(run, None, [Entry(event, None, time.time())])

    def remove_run(self, run: RunRef) -> None:
        for table in ("charges", "needs", "failures", "inputs", "totals", "steps", "checkpoints", "tasks"):
            self.execute(f"DELETE FROM {table} WHERE run = ?", (run.key,))
        self.execute("DELETE FROM runs WHERE key = ?", (run.key,))
        sql = f"UPDATE tasks AS t SET superseded_by = NULL WHERE {WAITING} AND superseded_by = ?"
        self.execute(sql, (run.id,))

    def forget_pruned(self, task_id: str, task_hash: str) -> None:
        """Remove a pruned run's decision, which a task has taken over."""
        self.execute("DELETE FROM pruned_decisions WHERE id = ? AND task = ?", (task_id, task_hash))

    def history(self, task: TaskRef) -> History:
        return read_history(self.query, task.run.key, task.key)

    def _update_index(self, claim: Claim, release: bool) -> bool:
        """False if the claim has ended. Only what differs is set, since each index on it is written too."""
        task = claim.task
        columns = state_columns(claim.history) | {"owner": None if release else claim.owner}
        rows = self.query(f"SELECT {', '.join(columns)} FROM tasks WHERE key = ?", (task.key,))
        if not rows:
            return False
        stored = dict(zip(columns, rows[0], strict=True))
        changed = {name: value for name, value in columns.items() if value != stored[name] or name == "owner"}
        sql = f"UPDATE tasks SET {' = ?, '.join(changed)} = ? WHERE key = ? AND epoch = ?"
        if not self.execute(sql, (*changed.values(), task.key, claim.epoch)).rowcount:
            return False
        if newly_met := (columns["state"] == State.ACCEPTED) - (stored["state"] == State.ACCEPTED):
            waiting = "SELECT task FROM needs WHERE run = ? AND needed = ?"
            sql = f"UPDATE tasks SET unmet = unmet - ? WHERE key IN ({waiting})"
            self.execute(sql, (newly_met, task.run.key, task.id))
        return True

    def _insert(self, run: RunRef, task: TaskRef | None, entries: Sequence[Entry]) -> None:
        blobs = RunBlobs(run.key, self.query, self._stored)
        rows = []
        for entry in entries:
            event, data = entry.event, blobs.encode(entry.event)
            state = entry.state and str(entry.state)
            rows.append((run.key, task and task.key, entry.at, event.kind, state, entry.attempt, data))
            self.lines.append(LogLine(run, task.id if task else None, entry, data))
            if task:
                charge(self._transaction, task, event)
                self._follow(task, event)
        sql = "INSERT INTO events (run, task, at, kind, state, attempt, data) VALUES (?, ?, ?, ?, ?, ?, ?)"
        self._transaction.executemany(sql, rows)
        self.blobs += blobs.save(self._transaction)

    def _follow(self, task: TaskRef, event: Event) -> None:
        """Update the index entries that this kind of event affects."""
        if type(event) is Labelled and event.good is not None:
            self._flag(task, event)
        elif type(event) is Delivered:
            sql = "UPDATE tasks SET delivered = ? WHERE key = ? AND artifact = ?"
            self.execute(sql, (event.where, task.key, event.artifact_hash))
        elif isinstance(event, Created) and type(event) is not Created:
            sql = "UPDATE tasks SET title = ?, scripts = ?, continues = ?, form = NULL WHERE key = ?"
            self.execute(sql, (title(event.task), scripts(event), event.task.continues, task.key))
            if type(event) is Revised:
                self._set_needs(task, event.task.needs)
        elif type(event) in (Decided, Submitted, Restarted, Dropped, Copied):
            self.set_form(task, None)
        if type(event) is Decided and event.action == "approve":  # Formats 1 and 2 flagged copies so.
            work = "SELECT fingerprint, artifact FROM tasks WHERE key = ?"
            sql = f"DELETE FROM bad_work WHERE why = 'taken back' AND (fingerprint, artifact) IN ({work})"
            self.execute(sql, (task.key,))
