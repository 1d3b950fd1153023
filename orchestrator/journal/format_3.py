"""Rewrites the stored workflows of formats 1 and 2, and the hashes that rest on them, for format 3."""

import hashlib
import json
from contextlib import suppress
from typing import Any, NamedTuple

from zstandard import ZstdError

from orchestrator.journal.database import Transaction
from orchestrator.journal.streams import RunBlobs, query_in
from orchestrator.model.errors import StoreError
from orchestrator.model.event import Created
from orchestrator.model.identity import fingerprint, hash_of_input
from orchestrator.model.rubric_texts import without_bundled_texts
from orchestrator.model.task import TaskSpec
from orchestrator.model.workflow import WorkflowSpec

IMPLIED_FLOORS = {"evaluator": 7, "qa": 0.4}
"""What a dimension with no floor meant, by the rubric's format."""
DAMAGE = (StoreError, ValueError, KeyError, ZstdError)
"""A damaged task stays as it is for `doctor` to name, and must not keep the others from opening."""


class Given(NamedTuple):
    """A task and its workflow from a `created` or `reloaded` event, beside their old forms."""

    task: TaskSpec
    workflow: WorkflowSpec
    old_fingerprint: str
    old_workflow: bytes


def new_workflow(old: dict[str, Any]) -> dict[str, Any]:
    """A workflow's JSON in format 3: no bundled wording, and every floor stated."""
    rubric = without_bundled_texts(old["rubric"])
    for dimension in rubric["dimensions"].values():
        dimension.setdefault("floor", IMPLIED_FLOORS.get(rubric.get("format", "evaluator")))
    return old | {"rubric": rubric, "probes": sorted(old.get("probes", ()))}


def rewrite(transaction: Transaction) -> None:
    for run, old_input in transaction.execute("SELECT key, input FROM runs").fetchall():
        tasks = _rewrite_tasks(transaction, run)
        latest = [events[-1] for events in tasks]
        # A reload leaves a settled task its workflow, but hashes the input with the edited one.
        edited = {old.old_workflow: events[-1] for events in tasks for old in events[:-1]}
        as_edited = [_with_workflow_of(edited.get(each.old_workflow, each), each) for each in latest]
        for given in (latest, as_edited):
            if _old_hash_of_input(given) == old_input:
                new_input = hash_of_input((each.task, each.workflow) for each in given)
                transaction.execute("UPDATE runs SET input = ? WHERE key = ?", (new_input, run))


def _rewrite_tasks(transaction: Transaction, run: int) -> list[list[Given]]:
    """Rewrite a run's events and rows. Gives each task's forms, oldest first."""
    query = query_in(transaction)
    blobs, workflows = RunBlobs(run, query), dict[bytes, WorkflowSpec]()
    tasks: dict[int, list[Given]] = {}
    renamed: dict[str, str] = {}
    sql = "SELECT key, task, data FROM events WHERE run = ? AND kind IN ('created', 'reloaded') ORDER BY key"
    for key, task_key, data in query(sql, (run,)):
        with suppress(*DAMAGE):
            event = json.loads(data)
            old = blobs.get(event["workflow"]["hash"])
            if old not in workflows:
                workflows[old] = WorkflowSpec.model_validate(new_workflow(json.loads(old)))
            task = TaskSpec.model_validate(event["task"], context=blobs)
            given = Given(task, workflows[old], event["fingerprint"], old)
            new = renamed[given.old_fingerprint] = fingerprint(task, given.workflow)
            encoded = blobs.encode(Created(task=task, workflow=given.workflow, fingerprint=new))
            transaction.execute("UPDATE events SET data = ? WHERE key = ?", (encoded, key))
            transaction.execute("UPDATE tasks SET fingerprint = ? WHERE key = ?", (new, task_key))
            tasks.setdefault(task_key, []).append(given)
    blobs.save(transaction)
    _rename_bad_work(transaction, run, renamed)
    return list(tasks.values())


def _rename_bad_work(transaction: Transaction, run: int, renamed: dict[str, str]) -> None:
    sql = "DELETE FROM bad_work WHERE run = ? RETURNING fingerprint, artifact, why"
    for old, artifact, why in transaction.execute(sql, (run,)).fetchall():
        transaction.execute(
            "INSERT INTO bad_work (fingerprint, artifact, run, why) VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO NOTHING",
            (renamed.get(old, old), artifact, run, why),
        )


def _with_workflow_of(source: Given, given: Given) -> Given:
    return given._replace(workflow=source.workflow, old_workflow=source.old_workflow)


def _old_hash_of_input(tasks: list[Given]) -> str:
    total = hashlib.sha256()
    for each in tasks:
        total.update(each.old_fingerprint.encode() + each.old_workflow)
        if each.task.whole_row is not None:
            total.update(each.task.model_dump_json(include={"whole_row"}).encode())
    return total.hexdigest()
