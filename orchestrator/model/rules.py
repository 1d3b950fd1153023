"""The settings of tier 1's rules. Their default values ship in `configs/rules.yaml`."""

from typing import Literal

from orchestrator.model.base import Record

Level = Literal["low", "medium", "high", "critical"]

BUILT_IN_RULES = ("schema", "required_fields", "writing_order", "permissions", "blast_radius")


class ToolPolicy(Record):
    """The tool gateway. Both tables map a glob to a "use this instead" hint, which may be empty."""

    allow: dict[str, str] = {}
    deny: dict[str, str] = {}


class Reach(Record):
    """The numbers of dependants at which a level starts: either one is enough."""

    direct: int
    transitive: int


class BlastRadius(Record):
    """How far a change may reach. With no `max`, the level is only shown to the judge."""

    levels: dict[Level, Reach]
    max: Level | None = None
    command: str | None = None
    """Prints the level, for languages that are not built in."""


class CustomRule(Record):
    """A user's Python function, named as `python:MODULE:FUNCTION`."""

    name: str
    use: str
    deduction: int
    dir: str = "."


class Rules(Record):
    """A workflow's rules, with the task's own added."""

    deductions: dict[str, int]
    judge_from: int
    """Under this subtotal the judge is not asked, and the work never passes."""
    blast_radius: BlastRadius
    must_pass: tuple[str, ...] = ()
    forbidden: tuple[str, ...] = ()
    writing_order: tuple[str, ...] = ()
    tools: ToolPolicy | None = None
    custom: tuple[CustomRule, ...] = ()
