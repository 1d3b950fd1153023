"""What calls reserve and cost, and the spending of their tasks and runs."""

from dataclasses import replace
from typing import Literal

from orchestrator.journal.database import NANO, Transaction
from orchestrator.journal.index import TaskRef
from orchestrator.model.event import CallFinished, CallLost, CallReported, CallStarted, Entry, Event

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
    transaction.execute("INSERT INTO charges VALUES (?, ?, ?, ?, 'reserved', ?, NULL)", values)
    return True


def charge(transaction: Transaction, task: TaskRef, event: Event) -> None:
    """Note what an event says of a call's cost, if anything."""
    if type(event) is CallFinished:
        status: Settlement = "estimated" if event.reply.cost_estimated else "exact"
        _settle(transaction, task, event.call, event.reply.cost_usd or 0, status)
    elif type(event) is CallLost:
        _settle(transaction, task, event.call, event.cost_usd, "lost")
    elif type(event) is CallReported:
        sql = "UPDATE charges SET reported = ? WHERE run = ? AND task = ? AND call = ?"
        transaction.execute(sql, (nanos(event.cost_usd), task.run.key, task.key, event.call))


def _settle(transaction: Transaction, task: TaskRef, call: str, usd: float, status: Settlement) -> None:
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
        "INSERT INTO charges VALUES (?, ?, ?, ?, ?, NULL, NULL) "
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


def free_of_charge(entry: Entry) -> Entry:
    match event := entry.event:
        case CallStarted():
            event = event.model_copy(update={"reserved_usd": 0, "presumed_usd": None})
        case CallFinished(reply=reply):
            event = event.model_copy(
                update={"reply": reply.model_copy(update={"cost_usd": 0, "cost_estimated": False})}
            )
        case CallLost() | CallReported():
            event = event.model_copy(update={"cost_usd": 0})
    return replace(entry, event=event)
