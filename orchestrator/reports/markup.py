"""The Jinja environment and filters that the web app and the exports share. Every value is escaped."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.model.status import UNDER_WAY, State
from orchestrator.reports.diffs import annotated, given, reference
from orchestrator.reports.wording import (
    INTERRUPTED,
    counted,
    doing,
    dollars,
    duration,
    finding_line,
    grounds,
    proof,
    standing,
    visible,
)

if TYPE_CHECKING:
    from jinja2 import Environment

TEMPLATES = Path(__file__).with_name("templates")
GIST_LIMIT = 120
_FOLDERS_ABOVE = re.compile("(?:^|(?<=, ))/(?:[^/,]+/(?=[^/,]+/))*")
_ORDER = (State.ACCEPTED, State.HANDOFF, State.PAUSED, State.REJECTED, State.CANCELLED, *reversed(State))


def spoken(state: str) -> str:
    return "handed off" if state == State.HANDOFF else state.replace("_", " ")


def ordered(states: dict[str, int]) -> dict[str, int]:
    """Sort counts by state, with finished states first."""
    return {state.value: states[state] for state in _ORDER if state in states}


def titled(source: str) -> str:
    """Shorten a run's file paths to their last folder and name, which are fit to publish."""
    return _FOLDERS_ABOVE.sub("", source)


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def gist(output: str) -> str:
    """The last line of a check's own output, which most often says why it failed."""
    said = [
        line.strip(" =") for line in output.splitlines() if line.strip() and not line.startswith("[gate]")
    ]
    return (said[-1] if said else output.strip())[:GIST_LIMIT]


def environment(*folders: Path) -> "Environment":
    """Templates in which every value is escaped."""
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([*folders, TEMPLATES]),
        autoescape=True,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: visible(value) if type(value) is str else value,
    )
    filters = (
        dollars,
        counted,
        spoken,
        ordered,
        titled,
        as_text,
        gist,
        standing,
        finding_line,
        grounds,
        doing,
        duration,
    )
    templates.filters |= {each.__name__: each for each in filters}
    templates.filters |= {
        "figure": lambda number: f"{round(number, 2):,}".removesuffix(".0"),
        "percent": "{:.1%}".format,
        "moment": lambda stamp: f"{stamp[:10]} {stamp[11:16]} UTC",
    }
    templates.globals |= {"annotated": annotated, "given": given, "proof": proof, "reference": reference}
    templates.globals |= {"INTERRUPTED": INTERRUPTED, "UNDER_WAY": UNDER_WAY}
    return templates
