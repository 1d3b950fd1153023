"""JSON Schemas of the files that users write, for editors."""

from typing import Any, Literal

from pydantic import TypeAdapter

from orchestrator.loading.forms import Task, TaskFile, Workflow
from orchestrator.loading.parts import Rubric

DIALECT = "https://json-schema.org/draft/2020-12/schema"


def json_schema(kind: Literal["task", "workflow", "rubric"]) -> dict[str, Any]:
    """Made from the forms that read the files, so the two cannot drift apart."""
    if kind != "task":
        return {"$schema": DIALECT} | (Workflow if kind == "workflow" else Rubric).model_json_schema()
    schema = TypeAdapter(Task | list[Task] | TaskFile).json_schema()
    forms = schema["$defs"]
    # In a file with `defaults`, any key may come from either side.
    forms["TaskKeys"] = {key: value for key, value in forms["Task"].items() if key != "required"}
    keys = {"$ref": "#/$defs/TaskKeys"}
    forms["TaskFile"]["properties"] |= {
        "defaults": keys,
        "tasks": {"anyOf": [keys, {"type": "array", "items": keys}]},
    }
    return {"$schema": DIALECT, "title": "Task file"} | schema
