"""An opencode `rules.json`, as the keys of a workflow."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from orchestrator.loading.faults import Faults, Place
from orchestrator.loading.fields import AnyText, Count, Form, Points, Score
from orchestrator.loading.validation import fill


class _Section(Form):
    model_config = ConfigDict(extra="ignore")


class _Tier1(_Section):
    schema_valid_deduction: Points | None = None
    required_fields_missing_deduction: Points | None = None
    writing_order_wrong_deduction: Points | None = None
    permissions_violated_deduction: Points | None = None
    blast_radius_high_deduction: Points | None = None
    subtotal_threshold: Points | None = None


class _Tier2(_Section):
    enabled: bool = True
    judge_prompt: AnyText | None = None


class _Thresholds(_Section):
    passing: Score | None = Field(None, alias="pass")
    retry: Score | None = None
    escalation: Score | None = None
    max_attempts: Count | None = None


class _Scoring(_Section):
    tier1: _Tier1 = Field(default_factory=_Tier1)
    tier2: _Tier2 = Field(default_factory=_Tier2)
    thresholds: _Thresholds = Field(default_factory=lambda: _Thresholds.model_validate({}))


def is_opencode(path: Path, document: Place) -> bool:
    keys = document.value
    return isinstance(keys, Mapping) and (
        document.at("scoring").value is not keys or (".opencode" in path.parts and path.name == "rules.json")
    )


def translate(document: Place, faults: Faults) -> Place:
    """The `governance` workflow with the file's numbers. Keys outside `scoring` are opencode's own."""
    scoring = fill(_Scoring, document.at("scoring"), faults) or _Scoring()
    tier1, bands = scoring.tier1, scoring.thresholds
    deductions = {
        "schema": tier1.schema_valid_deduction,
        "required_fields": tier1.required_fields_missing_deduction,
        "writing_order": tier1.writing_order_wrong_deduction,
        "permissions": tier1.permissions_violated_deduction,
        "blast_radius": tier1.blast_radius_high_deduction,
    }
    keys: dict[str, Any] = {
        "extends": "governance",
        "rules": {
            "deductions": {name: points for name, points in deductions.items() if points is not None},
            "judge_from": tier1.subtotal_threshold,
        },
        "rubric": {
            "name": "governance",
            "format": "governance",
            "instructions": scoring.tier2.judge_prompt or None,
            "threshold": bands.passing,
            "retry_from": bands.retry if bands.escalation is None else bands.escalation,
        },
    }
    if not scoring.tier2.enabled:
        keys["judge"] = "none"
    if bands.max_attempts is not None:
        first = {"worker": "sonnet", "attempts": max(bands.max_attempts - 1, 1)}
        keys["ladder"] = [first, "opus"] if bands.max_attempts > 1 else [first]
    return document.at("scoring").holding(keys)
