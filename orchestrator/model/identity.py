"""The hashes that say when a task, or a run's input, is one that was seen before.

The store keeps them, so a change here needs a new format, whose migration works them out again.
"""

import hashlib
from collections.abc import Iterable
from typing import Any

from orchestrator.model.base import digest
from orchestrator.model.task import TaskSpec
from orchestrator.model.workflow import WorkflowSpec


def fingerprint(task: TaskSpec, workflow: WorkflowSpec) -> str:
    """Hash all that a task's pass depends on, which leaves out the ladder and the budget."""
    # Where a file came from, and the columns that no model sees, are no part of the task.
    unhashed: dict[str, Any] = {"checks": {"__all__": {"sources"}}, "whole_row": True, "preamble": True}
    unhashed["subfolder"] = True  # Formats 1 and 2 did not record it, and their accepted work must be found.
    unhashed["hidden_sources"] = True
    return digest(task.model_dump_json(exclude_defaults=True, exclude=unhashed) + workflow.gate_hash)


def hash_of_input(tasks: Iterable[tuple[TaskSpec, WorkflowSpec]]) -> str:
    """Hash a run's tasks and their whole workflows, in order, to find that run again."""
    total = hashlib.sha256()
    for task, workflow in tasks:
        total.update(fingerprint(task, workflow).encode())
        total.update(workflow.whole_hash.encode())
        if task.whole_row is not None:
            total.update(task.model_dump_json(include={"whole_row"}).encode())
    return total.hexdigest()
