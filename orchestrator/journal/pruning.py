"""Removes runs from the store, in steps that are small enough for a full disk. Their decisions stay."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from orchestrator.journal.commit import Commit
from orchestrator.journal.database import Transaction
from orchestrator.journal.index import Index, RunRef, TaskRef
from orchestrator.journal.journal import Journal
from orchestrator.journal.sqlite import RESERVE_NAME
from orchestrator.model.errors import StoreError
from orchestrator.model.event import Decided
from orchestrator.model.history import History
from orchestrator.model.identity import hash_of_task
from orchestrator.model.status import State

ROWS_AT_ONCE, ROWS_ON_A_FULL_DISK = 10_000, 50
LARGE_TABLES = {"blobs": "hash", "events": "key"}
"""Each with the column that tells a run's rows apart."""


def undelivered(journal: Journal, run: RunRef) -> TaskRef | None:
    """A task of the run whose paid work exists nowhere else."""
    index = journal.index
    for task in index.refs("t.run = ? AND t.attempts > 0 AND t.delivered IS NULL ORDER BY t.key", (run.key,)):
        if index.successor(task) == task:
            history = journal.history(task)
            has_work = any(attempt.work for attempt in history.attempts)
            if has_work and not history.in_start and not _lives_on(journal, task, history):
                return task
    return None


def _lives_on(journal: Journal, task: TaskRef, history: History) -> bool:
    """Whether accepted work that needs this task stands for it. A change must have gone into that work."""
    is_change = history.task.repo and not history.task.read_only
    for other in map(journal.history, journal.index.needing(task)):
        holds_it = bool(other.deliveries) or other.task.continues == task.id
        if other.state is State.ACCEPTED and (holds_it or not is_change):
            return True
    return False


def pruned_decisions(index: Index, names: Sequence[str]) -> dict[tuple[str, str], Decided]:
    """The rejections and cancellations of these files' pruned runs, by the task's id and hash."""
    rows = index.query("SELECT id, task, input, event FROM pruned_decisions")
    ours = (row for row in rows if row[2] in (names or ("",)))
    return {(name, task): Decided.model_validate_json(event) for name, task, _, event in ours}


def _remove_run(index: Index, run: RunRef, commit: Commit) -> None:
    given_up = "t.run = ? AND t.state IN ('rejected', 'cancelled') AND t.superseded_by IS NULL"
    for task in index.refs(given_up, (run.key,)):
        with suppress(StoreError):  # A damaged task must not keep its run from going.
            history = commit.history(task)
            if history.is_decided and history.decision:
                key, event = (task.id, hash_of_task(history.latest)), history.decision.model_dump_json()
                sql = "INSERT INTO pruned_decisions VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
                for name in index.inputs(run) or [""]:
                    commit.execute(sql, (*key, name, event))
    commit.remove_run(run)


def remove_runs(journal: Journal, runs: Sequence[RunRef]) -> None:
    """Remove whole runs, and give the space back. It also finishes a removal that was cut short."""
    with suppress(OSError):  # This and the logs go first, to make room for the deletions.
        (journal.location.folder / RESERVE_NAME).unlink()
    for run in runs:
        journal.log.remove(run.id)
    database = journal.database

    def reuse_room() -> None:
        if not database.remote:  # The next step then writes over this one's write-ahead log.
            database.query("PRAGMA wal_checkpoint")

    def delete(table: str, run: int, at_once: int) -> None:
        while database.transact(partial(_delete_some, table, run, at_once)):
            reuse_room()

    for run in runs:
        journal.commit(partial(_remove_run, journal.index, run))
        reuse_room()
    for table in LARGE_TABLES:
        sql = f"SELECT DISTINCT run FROM {table} WHERE run NOT IN (SELECT key FROM runs)"
        for (key,) in database.query(sql):
            try:
                delete(table, key, ROWS_AT_ONCE)
            except StoreError:
                delete(table, key, ROWS_ON_A_FULL_DISK)
    database.compact()


def _delete_some(table: str, run: int, count: int, transaction: Transaction) -> int:
    column = LARGE_TABLES[table]
    some = f"SELECT {column} FROM {table} WHERE run = ? LIMIT {count}"
    sql = f"DELETE FROM {table} WHERE run = ? AND {column} IN ({some})"
    return transaction.execute(sql, (run, run)).rowcount
