"""Reads other tools' files: a subagent definition as an agent, opencode's rules as a workflow."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from orchestrator.loading.documents import parse_yaml, split_front_matter
from orchestrator.loading.fields import AnyText, Count, Form, Points, Score, fill
from orchestrator.loading.problems import Place, Problems, quote
from orchestrator.loading.sources import read_text, shown
from orchestrator.model.errors import InputError, OrchestratorError
from orchestrator.model.text import fold

DEFAULT_MODEL = "sonnet"
FAMILIES = ("haiku", "sonnet", "opus")
_SETTINGS = {"effort": "effort", "maxturns": "max_turns", "steps": "max_turns", "maxsteps": "max_turns"}
_KEYS = {"model", "tools", "disallowedtools", "permission", "permissions", *_SETTINGS}
_ENTRY = re.compile(r"^([A-Za-z_-]+)[ \t]*:(.*(?:\n(?:[ \t-].*)?$)*)", re.MULTILINE)
_EXAMPLE = re.compile(r"^<example>.*?</example>", re.MULTILINE | re.DOTALL)
_TOOL = re.compile(r"""[^\s,()\[\]"']+(?:\([^)]*\))?""")


def read_agent_file(path: Path, aliases: Collection[str]) -> dict[str, Any]:
    file = Place(shown(path), path.parent)
    front, body = split_front_matter(read_text(path), file)
    keys = _read_front_matter(front, file)
    if not body:
        raise OrchestratorError(f"{shown(path)} has no prompt below its front matter. Write one")
    model = _model(str(keys.get("model") or "").strip(), aliases, file)
    agent: dict[str, Any] = {"use": model, "system": body}
    agent |= {ours: keys[theirs] for theirs, ours in _SETTINGS.items() if theirs in keys}
    switches = _switches(keys)
    if not switches.pop("*", True):
        agent["tools"] = [name for name, is_on in switches.items() if is_on]
    denied = [name for name, is_on in switches.items() if not is_on]
    return agent | {"deny_tools": denied} if denied else agent


def _switches(keys: Mapping[str, Any]) -> dict[str, bool]:
    """Whether each tool that the file names is on. `*` stands for the rest."""
    tools = keys.get("tools")
    if isinstance(tools, Mapping):
        switches = {name: str(switch).lower() != "false" for name, switch in tools.items()}
    else:
        switches = dict.fromkeys(_names(tools), True)
        switches["*"] = tools is None or bool({"*", "all"} & set(map(str.lower, switches)))
    listed = not switches.get("*", True)
    for name, is_on in _permitted(keys.get("permission", keys.get("permissions"))).items():
        switches[name] = is_on and switches.get(name, not listed)
    return switches | dict.fromkeys(_names(keys.get("disallowedtools")), False)


def _permitted(permissions: Any) -> dict[str, bool]:
    """Whether opencode's permissions leave each tool any use. Its `edit` covers every way to write a file."""
    if not permissions:
        return {}
    rules = permissions if isinstance(permissions, Mapping) else {"*": permissions}
    permitted = {}
    for name, rule in rules.items():
        # A rule for some paths or commands cannot be kept, so the rule for all the others decides.
        action = rule.get("*", rules.get("*")) if isinstance(rule, Mapping) else rule
        permitted[name] = fold(action) != "deny"
    if "edit" in permitted:
        permitted["write"] = permitted["edit"] and permitted.get("write", True)
    return permitted


def _read_front_matter(front: str, file: Place) -> dict[str, Any]:
    """Parse each key that we use on its own, since a `description` is often not valid YAML."""
    keys: dict[str, Any] = {}
    for name, written in _ENTRY.findall(_EXAMPLE.sub("", front)):
        if (key := fold(name).replace("_", "")) in _KEYS:
            try:
                value = parse_yaml(f"key: {written.expandtabs(2)}", file, Problems())[0].value["key"]
            except InputError:
                value = written.strip()
            keys.setdefault(key, value)
    return keys


def _model(written: str, aliases: Collection[str], file: Place) -> str:
    if fold(written) in aliases or re.match(r"[\w-]+:", written):
        return written
    provider, _, model = written.partition("/")
    if model:
        return f"{provider}:{model}" if provider in ("anthropic", "openai") else f"opencode:{written}"
    if re.fullmatch(r"claude-[a-z0-9-]+", written):
        return f"anthropic:{written}"
    if written.lower() in ("", "inherit", "default"):
        return DEFAULT_MODEL
    if family := next((family for family in FAMILIES if family in written.lower()), None):
        return family
    fix = f"Say what it stands for in the workflow, as `models: {{{written}: BACKEND:MODEL}}`"
    raise InputError([file.say(f"model: {quote(written)} is not a known alias. {fix}")])


def _names(value: Any) -> list[str]:
    if isinstance(value, list):
        return [str(item).strip() for item in value if item]
    return [name for name in _TOOL.findall(str(value or "")) if name != "-"]


class _Section(Form):
    model_config = ConfigDict(extra="ignore")


class _Tier1(_Section):
    schema_valid_deduction: Points | None = Field(default=None, serialization_alias="schema")
    required_fields_missing_deduction: Points | None = Field(
        default=None, serialization_alias="required_fields"
    )
    writing_order_wrong_deduction: Points | None = Field(default=None, serialization_alias="writing_order")
    permissions_violated_deduction: Points | None = Field(default=None, serialization_alias="permissions")
    blast_radius_high_deduction: Points | None = Field(default=None, serialization_alias="blast_radius")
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


def translate(document: Place, problems: Problems) -> Place:
    """Turn opencode's `scoring` settings into a workflow that extends `governance`."""
    scoring = fill(_Scoring, document.at("scoring"), problems) or _Scoring()
    deductions, bands = scoring.tier1.model_dump(by_alias=True, exclude_none=True), scoring.thresholds
    keys: dict[str, Any] = {
        "extends": "governance",
        "rules": {"judge_from": deductions.pop("subtotal_threshold", None), "deductions": deductions},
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
