"""Tells the texts of the bundled rubrics from a user's own, in a rubric's JSON."""

import json
from typing import Any

from orchestrator.model.base import digest

BUNDLED = {
    *("35aab49b60cd", "2f50b1389045", "e66a1290f11b", "b8bd400704e9", "495eadaf8687", "a5fb1e595fa4"),
    *("2a5865133146", "539edd516795", "3cd190e2d19f", "2cd61e3fc5b3", "dd36622e2544", "100beab60354"),
    *("b9f10d53a0fd", "ed8b54a8c322", "6cedfaef48fd", "3f48da5ebca3"),
}
"""The hashes of the texts that formats 1 and 2 of the store hold in full. There, a user's copy of one looks
the same as the original, so neither counts as the user's own. Rewording a rubric adds nothing here."""
QA_DIMENSIONS = {"correctness", "completeness", "quality", "intent_alignment", "domain_specific"}
"""Their bundled `levels` were empty, and so were not stored."""


def without_bundled_texts(rubric: dict[str, Any]) -> dict[str, Any]:
    """`rubric` with None for each bundled text."""
    form = rubric.get("format", "evaluator")

    def cleared(name: str, part: dict[str, Any]) -> dict[str, Any]:
        texts = part.keys() & {"instructions", "description", "levels"}
        return part | {
            key: None for key in texts if digest(json.dumps([form, name, part[key]]))[:12] in BUNDLED
        }

    dimensions = {name: cleared(name, each) for name, each in rubric.get("dimensions", {}).items()}
    if form == "qa":
        for name in dimensions.keys() & QA_DIMENSIONS:
            dimensions[name].setdefault("levels", None)
    return cleared("", rubric) | {"dimensions": dimensions}
