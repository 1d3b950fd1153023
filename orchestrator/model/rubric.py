"""What a judge is asked to score. The built-in rubrics in `configs/rubrics/` are these records as YAML."""

from typing import Literal

from orchestrator.model.base import Record


class Dimension(Record):
    """One thing that is scored on its own."""

    description: str = ""
    floor: float | None = None
    levels: dict[str, str] = {}
    """What each range of scores means, such as `9-10`."""


class Rubric(Record):
    """`format` fixes the shape of the reply and its scale; everything else is the rubric's own."""

    name: str = "custom"
    format: Literal["evaluator", "qa", "governance"] = "evaluator"
    instructions: str = ""
    dimensions: dict[str, Dimension] = {}
    threshold: float | None = None
    """For `qa` and `governance`: the score that passes, on the format's own scale."""
    retry_from: float | None = None
    """For `qa` and `governance`: the score under which another try on this rung is not worth it."""
    probes: bool = False


class Probe(Record):
    """A class of fault that the judge audits where it applies. They ship in `configs/probes.yaml`."""

    applies_to: str
    evidence: str
