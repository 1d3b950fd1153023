"""Removes runs from the store, in steps that are small enough for a full disk."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from orchestrator.journal.commit import Commit
from orchestrator.journal.database import Transaction
from orchestrator.journal.index import RunRef
from orchestrator.journal.journal import Journal
from orchestrator.journal.sqlite import RESERVE_NAME

ROWS_AT_ONCE = 50
LARGE_TABLES = {"blobs": "hash", "events": "key"}
"""Each with the column that tells a run's rows apart."""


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

    for run in runs:
        journal.commit(partial(Commit.remove_run, run=run))
        reuse_room()
    for table in LARGE_TABLES:
        sql = f"SELECT DISTINCT run FROM {table} WHERE run NOT IN (SELECT key FROM runs)"
        for (key,) in database.query(sql):
            while database.transact(partial(_delete_some, table, key)):
                reuse_room()
    database.compact()


def _delete_some(table: str, run: int, transaction: Transaction) -> int:
    column = LARGE_TABLES[table]
    some = f"SELECT {column} FROM {table} WHERE run = ? LIMIT {ROWS_AT_ONCE}"
    sql = f"DELETE FROM {table} WHERE run = ? AND {column} IN ({some})"
    return transaction.execute(sql, (run, run)).rowcount
