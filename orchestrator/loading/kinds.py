"""Telling workflow and rubric files from task files, for `validate`, which is given any of them."""

from collections.abc import Mapping
from pathlib import Path

from orchestrator.loading.documents import JSON_LINES, MARKDOWN, read_document
from orchestrator.loading.faults import Faults, fold
from orchestrator.loading.forms import Task, Workflow, WorkflowChoice
from orchestrator.loading.opencode import is_opencode
from orchestrator.loading.parts import Rubric
from orchestrator.model.errors import OrchestratorError


def as_workflow(source: object) -> WorkflowChoice:
    """A workflow that holds this file, if it is a workflow or a rubric. Anything else is read as tasks."""
    if not isinstance(source, Path) or source.suffix.lower() in (*JSON_LINES, *MARKDOWN):
        return None
    try:
        document = read_document(source, Faults())
    except OrchestratorError:
        return None
    keys = set(map(fold, document.value)) if isinstance(document.value, Mapping) else set()
    if keys & {"tasks", "defaults", *Task.model_fields} - set(Workflow.model_fields):
        return None
    if keys & set(Rubric.model_fields) - set(Workflow.model_fields):
        return {"rubric": source}
    return source if keys & set(Workflow.model_fields) or is_opencode(source, document) else None
