"""Money. Each paid call has one charge, and the totals of its task and run move in the same transaction."""

from typing import Literal

from orchestrator.journal.database import NANO, Transaction
from orchestrator.journal.index import TaskRef

Settlement = Literal["lost", "estimated", "exact"]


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
