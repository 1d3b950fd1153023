"""Ties the runs of formats 1 and 2 to their files, of which each version had a run of its own."""

import json
from contextlib import suppress

from orchestrator.journal.database import Transaction
from orchestrator.journal.format_3 import DAMAGE
from orchestrator.journal.format_3_outcomes import add_fields
from orchestrator.journal.streams import query_in, read_history

_LATER_NAMESAKE = """
    SELECT r.id FROM inputs ours JOIN inputs theirs ON theirs.name = ours.name AND theirs.run > ours.run
    JOIN tasks n ON n.id = tasks.id AND n.run = theirs.run JOIN runs r ON r.key = n.run
    WHERE ours.run = tasks.run AND n.superseded_by IS NULL ORDER BY r.key DESC LIMIT 1
"""


def rewrite(transaction: Transaction) -> None:
    _record_files(transaction)
    _record_inputs(transaction)
    transaction.execute(f"UPDATE tasks SET superseded_by = ({_LATER_NAMESAKE}) WHERE superseded_by IS NULL")


def _record_files(transaction: Transaction) -> None:
    sql = "SELECT run, data FROM events WHERE task IS NULL AND kind IN ('run_started', 'run_changed')"
    for run, data in transaction.execute(sql).fetchall():
        with suppress(*DAMAGE):
            names = [each for each in json.loads(data)["source"]["tasks"] if isinstance(each, str)]
            rows = [(name, run) for name in names]
            transaction.executemany("INSERT INTO inputs VALUES (?, ?) ON CONFLICT DO NOTHING", rows)


def _record_inputs(transaction: Transaction) -> None:
    """A task began again when one that it needs was taken back, so it rests on what is accepted now."""
    sql = (
        "SELECT n.run, n.task, needed.key, needed.id FROM needs n "
        "JOIN tasks needed ON needed.id = n.needed AND needed.run = n.run WHERE needed.state = 'accepted'"
    )
    names: dict[int, str] = {}
    inputs: dict[tuple[int, int], dict[str, str]] = {}
    for run, task, key, needed in transaction.execute(sql).fetchall():
        with suppress(*DAMAGE):
            if key not in names and (accepted := read_history(query_in(transaction), run, key).accepted):
                names[key] = accepted.name
            inputs.setdefault((run, task), {})[needed] = names[key]
    last = "SELECT max(key) FROM events WHERE run = ? AND task = ? AND kind IN ('prepared', 'carried')"
    for task, its_inputs in inputs.items():
        for (key,) in transaction.execute(last, task).fetchall():
            add_fields(transaction, key, inputs=its_inputs)
