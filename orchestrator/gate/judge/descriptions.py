"""The wording of the bundled rubrics and probes. It is read only to build a prompt, and is never stored."""

from typing import Any, TypeVar

from orchestrator.bundled import CONFIGS, read_bundled
from orchestrator.model.task import ArtifactType, TaskSpec
from orchestrator.model.workflow import DimensionSpec, RubricSpec

_Worded = TypeVar("_Worded", RubricSpec, DimensionSpec)


def kind_of(task: TaskSpec) -> ArtifactType:
    """The task's `type` or, where it gives none, the type that its other keys imply."""
    if task.type == "custom" and task.json_schema is not None:
        return "api_response"
    return "document" if task.type == "custom" and task.read_only else task.type


def described(rubric: RubricSpec, kind: ArtifactType) -> RubricSpec:
    """`rubric`, with each text that it leaves to the bundled rubric filled in for that type of work."""
    general = read_bundled(CONFIGS / f"rubrics/{rubric.format}.yaml")
    special = read_bundled(CONFIGS / "types.yaml").get(rubric.format, {}).get(kind, {})
    dimensions = {
        name: _filled(each, _dimension(general, name) | _dimension(special, name), "description", "levels")
        for name, each in rubric.dimensions.items()
    }
    return _filled(rubric, general | special, "instructions").model_copy(update={"dimensions": dimensions})


def probes() -> dict[str, dict[str, str]]:
    """Each probe's `applies_to` and `evidence`, by name."""
    return read_bundled(CONFIGS / "probes.yaml")


def _dimension(rubric: dict[str, Any], name: str) -> dict[str, Any]:
    return dict(rubric.get("dimensions", {}).get(name, {}))


def _filled(given: _Worded, bundled: dict[str, Any], *keys: str) -> _Worded:
    return given.model_copy(update={key: bundled.get(key) for key in keys if getattr(given, key) is None})
