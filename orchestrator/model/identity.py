"""The hashes that say whether a task is as it was before.

The store keeps them, so a change here needs a new format, whose migration works them out again.
"""

import json
from collections.abc import Mapping
from typing import Any

from orchestrator.model.base import digest
from orchestrator.model.task import CONVENTIONS, TaskSpec
from orchestrator.model.workflow import WorkflowSpec

StartId = tuple[str, tuple[bytes, ...]] | None
"""A commit and the uncommitted edits on it. None for a task with no repository."""
_UNHASHED: dict[str, Any] = {
    **dict.fromkeys(("hidden_sources", "whole_row", "preamble", "subfolder"), True),
    "checks": {"__all__": {"sources"}},
}
"""Where a file came from, the columns that no model sees, and what formats 1 and 2 did not record."""


def start_of(task: TaskSpec) -> StartId:
    return (task.repo.commit, task.repo.patches) if task.repo else None


def _without_start(task: TaskSpec, **left_out: Any) -> str:
    if task.repo:
        context = {name: text for name, text in task.context.items() if name not in CONVENTIONS}
        repo = task.repo.model_copy(update={"commit": "", "patches": ()})
        task = task.model_copy(update={"repo": repo, "context": context})
    return task.model_dump_json(exclude_defaults=True, exclude=_UNHASHED | left_out)


def hash_of_task(task: TaskSpec) -> str:
    """Hash what the user wrote of a task, which leaves out its start."""
    return digest(_without_start(task))


def hash_of_request(task: TaskSpec) -> str:
    """Hash what a task asks for, which also leaves out how the work is tested."""
    testing = ("checks", "setup", "protect", "unprotect", "require_proof", "json_schema", "required_fields")
    return digest(_without_start(task, **dict.fromkeys((*testing, "repo", "dir"), True)))


def fingerprint(task: TaskSpec, workflow: WorkflowSpec) -> str:
    """Hash a task and its gate, which leaves out the start, the ladder and the budget."""
    return digest(_without_start(task) + workflow.gate_hash)


def hash_of_form(task: TaskSpec, workflow: WorkflowSpec, scripts: Mapping[str, str]) -> str:
    """Hash all that was loaded for a task. While that stays the same, `run` need not read its history."""
    return digest(task.model_dump_json(exclude_defaults=True) + workflow.whole_hash + json.dumps(scripts))
