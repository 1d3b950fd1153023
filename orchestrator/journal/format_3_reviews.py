"""Fills in what the index of format 3 says of a task's work, so that older work can be reviewed."""

from contextlib import suppress

from orchestrator.journal.columns import work_columns
from orchestrator.journal.database import Transaction
from orchestrator.journal.streams import query_in, read_history
from orchestrator.model.errors import StoreError


def rewrite(transaction: Transaction) -> None:
    query = query_in(transaction)
    for run, key in query("SELECT run, key FROM tasks", ()):
        with suppress(StoreError):  # A damaged task must not keep the others from opening.
            history = read_history(query, run, key)
            columns = work_columns(history) | {"continues": history.given.continues}
            sql = f"UPDATE tasks SET {' = ?, '.join(columns)} = ? WHERE key = ?"
            transaction.execute(sql, (*columns.values(), key))
