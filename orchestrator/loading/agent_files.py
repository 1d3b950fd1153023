"""`agent:FILE`: a Claude Code or opencode subagent definition, as the keys of an agent."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from orchestrator.loading.documents import parse_yaml, split_front_matter
from orchestrator.loading.faults import Faults, Place, fold
from orchestrator.loading.text import read_text, shown
from orchestrator.model.errors import InputError, OrchestratorError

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
    agent: dict[str, Any] = {"use": _model(str(keys.get("model") or "").strip(), aliases), "system": body}
    agent |= {ours: keys[theirs] for theirs, ours in _SETTINGS.items() if theirs in keys}
    tools, denied = keys.get("tools"), _names(keys.get("disallowedtools"))
    if isinstance(tools, Mapping):
        # opencode's table switches single tools off; only `"*": false` makes it a list of the allowed.
        off = [name for name, switch in tools.items() if str(switch).lower() == "false"]
        denied += [name for name in off if name != "*"]
        tools = [name for name in tools if name not in off] if "*" in off else None
    if tools is not None and not {"*", "all"} & set(map(str.lower, _names(tools))):
        agent["tools"] = _names(tools)
    denied += _denied(keys.get("permission")) + _denied(keys.get("permissions"))
    return agent | {"deny_tools": list(dict.fromkeys(denied))} if denied else agent


def _read_front_matter(front: str, file: Place) -> dict[str, Any]:
    """Each key that matters is read alone: in one file of ten, the `description` is not valid YAML."""
    keys: dict[str, Any] = {}
    for name, written in _ENTRY.findall(_EXAMPLE.sub("", front)):
        if (key := fold(name).replace("_", "")) in _KEYS:
            try:
                value = parse_yaml(f"key: {written.expandtabs(2)}", file, Faults())[0].value["key"]
            except InputError:
                value = written.strip()
            keys.setdefault(key, value)
    return keys


def _model(written: str, aliases: Collection[str]) -> str:
    if fold(written) in aliases:
        return written
    provider, _, model = written.partition("/")
    if model:
        return f"{provider}:{model}" if provider in ("anthropic", "openai") else f"opencode:{written}"
    if re.fullmatch(r"claude-[a-z0-9-]+", written):
        return f"anthropic:{written}"
    if written.lower() in ("", "inherit", "default"):
        return DEFAULT_MODEL
    return next((family for family in FAMILIES if family in written.lower()), written)


def _names(value: Any) -> list[str]:
    if isinstance(value, list):
        return [str(item).strip() for item in value if item]
    return [name for name in _TOOL.findall(str(value or "")) if name != "-"]


def _denied(permissions: Any) -> list[str]:
    """The tools that opencode's permissions deny outright. Its `edit` covers every way to write a file."""
    if not isinstance(permissions, Mapping):
        return []
    rules = {name: rule.get("*") if isinstance(rule, Mapping) else rule for name, rule in permissions.items()}
    denied = [name for name, rule in rules.items() if rule == "deny"]
    return [*denied, "write"] if "edit" in denied else denied
