"""Describes the built-in rubrics for each type of work. Names and floors stay, and so does a gate's hash."""

from functools import cache
from typing import Any, TypeVar

from orchestrator.bundled import CONFIGS
from orchestrator.gate.syntax import parse_yaml
from orchestrator.model.task import ArtifactType, TaskSpec
from orchestrator.model.workflow import DimensionSpec, RubricSpec

_Worded = TypeVar("_Worded", RubricSpec, DimensionSpec)


def kind_of(task: TaskSpec) -> ArtifactType:
    """The task's `type` or, where it gives none, the type that its other keys imply."""
    if task.type == "custom" and task.json_schema is not None:
        return "api_response"
    return "document" if task.type == "custom" and task.read_only else task.type


def described(rubric: RubricSpec, kind: ArtifactType) -> RubricSpec:
    """`rubric`, with each text that is still a built-in rubric's own replaced by the one for `kind`."""
    if not (wording := _config("types.yaml").get(rubric.format, {}).get(kind)):
        return rubric
    built_in = _config(f"rubrics/{rubric.format}.yaml")
    dimensions = {
        name: _reworded(each, built_in["dimensions"].get(name, {}), wording["dimensions"].get(name, {}))
        for name, each in rubric.dimensions.items()
    }
    return _reworded(rubric, built_in, wording).model_copy(update={"dimensions": dimensions})


def _reworded(given: _Worded, built_in: dict[str, Any], wording: dict[str, Any]) -> _Worded:
    return given.model_copy(
        update={key: text for key, text in wording.items() if getattr(given, key) == built_in.get(key)}
    )


@cache
def _config(name: str) -> Any:
    return parse_yaml((CONFIGS / name).read_bytes())
