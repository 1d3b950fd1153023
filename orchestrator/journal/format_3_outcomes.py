"""Records what formats 1 and 2 left to be worked out on reading, or said only inside a sentence."""

import json
from contextlib import suppress
from typing import Any

from zstandard import ZstdError

from orchestrator.journal.database import Transaction
from orchestrator.journal.streams import RunBlobs, query_in
from orchestrator.model.errors import StoreError
from orchestrator.model.status import Remedy

ENDINGS: dict[str, Remedy] = {
    ", then run `orchestrator resume`.": "resume",
    ", then run `orchestrator resume --reload`.": "reload",
    ", then run `resume --reload`.": "reload",
    ", then `resume --reload`.": "reload",
    ". Run `orchestrator resume --budget USD` with more.": "budget",
    " `orchestrator resume --wait DURATION` waits for it.": "wait",
    ", as with `orchestrator prune`.": "prune",
    ". The work is kept: `resume` asks again, and `resume --reload` takes up another judge.": "judge",
}
"""How the reason of a pause ended in those formats."""
AFTER_INSTRUCTIONS = "\n\nThe task:\n"
"""What stood between a phase's instructions and its task."""
_LAST = "SELECT max(key) FROM events e WHERE e.run = t.run AND e.task = t.key AND e.kind IN"


def rewrite(transaction: Transaction) -> None:
    _record_handoffs(transaction)
    _record_regrading(transaction)
    _record_remedies(transaction)
    _record_preambles(transaction)


def _record_handoffs(transaction: Transaction) -> None:
    """Give the event that led to each open handoff the cause and the reason that the index holds."""
    sql = f"SELECT ({_LAST} ('graded', 'failed', 'handed_off')), cause, reason FROM tasks t WHERE state = ?"
    for key, cause, reason in transaction.execute(sql, ("handoff",)).fetchall():
        kinds = transaction.execute("SELECT kind FROM events WHERE key = ?", (key,)).fetchall()
        if any(kind != "handed_off" for (kind,) in kinds):
            add_fields(transaction, key, handed_off={"cause": cause, "reason": reason})


def _record_regrading(transaction: Transaction) -> None:
    """Where a grade led back to scoring, the next event shows which attempt was taken up."""
    sql = (
        "SELECT key, (SELECT attempt FROM events n WHERE n.run = e.run AND n.task = e.task AND n.key > e.key "
        "AND n.attempt IS NOT NULL ORDER BY n.key LIMIT 1) "
        "FROM events e WHERE kind = 'graded' AND state = 'scoring'"
    )
    for key, attempt in transaction.execute(sql).fetchall():
        if attempt:
            add_fields(transaction, key, regrade=[attempt])


def _record_remedies(transaction: Transaction) -> None:
    sql = f"SELECT key, ({_LAST} ('paused')), reason FROM tasks t WHERE state = 'paused'"
    for task, key, old in transaction.execute(sql).fetchall():
        if ending := next(filter(old.endswith, ENDINGS), None):
            reason, remedy = old.removesuffix(ending), ENDINGS[ending]
            reason += "" if remedy == "wait" else "."
            transaction.execute(
                "UPDATE tasks SET reason = ?, remedy = ? WHERE key = ?", (reason, remedy, task)
            )
            add_fields(transaction, key, reason=reason, remedy=remedy)


def _record_preambles(transaction: Transaction) -> None:
    """Mark where the user's words begin in the prompt of each later phase, which needs the one before."""
    kinds = "('created', 'reloaded', 'prepared', 'carried', 'restarted')"
    sql = f"SELECT key, run, data FROM events WHERE kind IN {kinds} AND task IN (SELECT task FROM needs)"
    for key, run, data in transaction.execute(sql).fetchall():
        with suppress(StoreError, ValueError, KeyError, ZstdError):  # It has no task, or is damaged.
            task = json.loads(data)["task"]
            prompt = task["prompt"]
            if isinstance(prompt, dict):
                prompt = RunBlobs(run, query_in(transaction)).get(prompt["hash"]).decode()
            instructions, mark, _ = prompt.partition(AFTER_INSTRUCTIONS)
            if mark:
                add_fields(transaction, key, task=task | {"preamble": len(instructions + mark)})


def add_fields(transaction: Transaction, key: int, **fields: Any) -> None:
    """A damaged event stays as it is, for `doctor` to name."""
    for (data,) in transaction.execute("SELECT data FROM events WHERE key = ?", (key,)).fetchall():
        with suppress(ValueError):
            new = json.dumps(json.loads(data) | fields, separators=(",", ":"))
            transaction.execute("UPDATE events SET data = ? WHERE key = ?", (new, key))
