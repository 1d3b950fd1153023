"""Rewrites the stored workflows of formats 1 and 2, and the hashes that rest on them, for format 3."""

import json
from contextlib import suppress
from typing import Any

from zstandard import ZstdError

from orchestrator.journal.database import Transaction
from orchestrator.journal.streams import RunBlobs, query_in
from orchestrator.model.errors import StoreError
from orchestrator.model.event import Created
from orchestrator.model.identity import fingerprint
from orchestrator.model.rubric_texts import without_bundled_texts
from orchestrator.model.task import TaskSpec
from orchestrator.model.workflow import WorkflowSpec

IMPLIED_FLOORS = {"evaluator": 7, "qa": 0.4}
"""What a dimension with no floor meant, by the rubric's format."""
DAMAGE = (StoreError, ValueError, KeyError, ZstdError)
"""A damaged task stays as it is for `doctor` to name, and must not keep the others from opening."""


def new_workflow(old: dict[str, Any]) -> dict[str, Any]:
    """A workflow's JSON in format 3: no bundled wording, and every floor stated."""
    rubric = without_bundled_texts(old["rubric"])
    for dimension in rubric["dimensions"].values():
        dimension.setdefault("floor", IMPLIED_FLOORS.get(rubric.get("format", "evaluator")))
    return old | {"rubric": rubric, "probes": sorted(old.get("probes", ()))}


def rewrite(transaction: Transaction) -> None:
    for (run,) in transaction.execute("SELECT key FROM runs").fetchall():
        _rewrite_tasks(transaction, run)


def _rewrite_tasks(transaction: Transaction, run: int) -> None:
    query = query_in(transaction)
    blobs, workflows = RunBlobs(run, query), dict[bytes, WorkflowSpec]()
    renamed: dict[str, str] = {}
    sql = "SELECT key, task, data FROM events WHERE run = ? AND kind IN ('created', 'reloaded') ORDER BY key"
    for key, task_key, data in query(sql, (run,)):
        with suppress(*DAMAGE):
            event = json.loads(data)
            old = blobs.get(event["workflow"]["hash"])
            if old not in workflows:
                workflows[old] = WorkflowSpec.model_validate(new_workflow(json.loads(old)))
            task = TaskSpec.model_validate(event["task"], context=blobs)
            new = renamed[event["fingerprint"]] = fingerprint(task, workflows[old])
            encoded = blobs.encode(Created(task=task, workflow=workflows[old], fingerprint=new))
            transaction.execute("UPDATE events SET data = ? WHERE key = ?", (encoded, key))
            transaction.execute("UPDATE tasks SET fingerprint = ? WHERE key = ?", (new, task_key))
    blobs.save(transaction)
    _rename_bad_work(transaction, run, renamed)


def _rename_bad_work(transaction: Transaction, run: int, renamed: dict[str, str]) -> None:
    sql = "DELETE FROM bad_work WHERE run = ? RETURNING fingerprint, artifact, why"
    for old, artifact, why in transaction.execute(sql, (run,)).fetchall():
        transaction.execute(
            "INSERT INTO bad_work (fingerprint, artifact, run, why) VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO NOTHING",
            (renamed.get(old, old), artifact, run, why),
        )
