"""The test runner's part of files that it shares with other tools. The rest of such a file stays free."""

import json
import posixpath
import re
import tomllib
from collections.abc import Collection
from typing import Any

from orchestrator.model.artifact import FileChange
from orchestrator.model.text import decode

SHARED_FILES = ("pyproject.toml", "setup.cfg", "tox.ini", "package.json")
RUNNERS = frozenset({"pytest", "coverage", "jest", "vitest", "mocha", "ava", "c8", "nyc", "tap"})

_INI_HEADER = re.compile(r"\[\s*(?:tool:)?([^\]:-]*)[^\]]*\]")
_WORD = re.compile(r"[\w:.-]+")


def changed_sections(change: FileChange, tools: Collection[str], words: Collection[str]) -> list[str]:
    """The sections for `tools` that differ. `words`, from the checks, may name package scripts."""
    name = posixpath.basename(change.path)
    before, after = (_sections(name, side or b"", tools) for side in (change.before, change.after))
    if name == "package.json":
        old, new = _scripts(change.before), _scripts(change.after)
        for script in _reached(old, words):
            before[f"scripts.{script}"], after[f"scripts.{script}"] = old.get(script), new.get(script)
    return sorted(key for key in before.keys() | after.keys() if before.get(key) != after.get(key))


def _sections(name: str, content: bytes, tools: Collection[str]) -> dict[str, Any]:
    text = decode(content, "replace")
    try:
        if name == "pyproject.toml":
            return _toml_sections(tomllib.loads(text), tools)
        if name == "package.json":
            return {key: value for key, value in json.loads(text or "{}").items() if key in tools}
    except (ValueError, RecursionError, AttributeError):
        # The runner's parser may be more forgiving than this one.
        return {tool: text for tool in tools if re.search(rf"\b{re.escape(tool)}\b", text)}
    return _ini_sections(text, tools)


def _toml_sections(data: dict[str, Any], tools: Collection[str]) -> dict[str, Any]:
    sections = {f"tool.{key}": value for key, value in data.get("tool", {}).items() if key in tools}
    plugins = data.get("project", {}).get("entry-points", {}).get("pytest11")
    return sections | {"project.entry-points.pytest11": plugins}


def _ini_sections(text: str, tools: Collection[str]) -> dict[str, Any]:
    sections: dict[str, list[str]] = {}
    lines: list[str] = []
    for line in text.splitlines():
        # As pytest reads it: a header is a line with nothing after the bracket but a comment.
        if header := _INI_HEADER.fullmatch(re.split("[#;]", line)[0].rstrip()):
            lines = sections.setdefault(header[0], []) if header[1].strip() in tools else []
        elif line.strip() and not line.lstrip().startswith(("#", ";")):
            lines.append(line.rstrip())
    return sections


def _scripts(content: bytes | None) -> dict[str, Any]:
    try:
        return dict(json.loads(content or b"{}")["scripts"])
    except (ValueError, RecursionError, LookupError, TypeError):
        return {}


def _reached(scripts: dict[str, Any], words: Collection[str]) -> set[str]:
    """`test`, the scripts that the checks name, those that they call, and the hooks around each."""
    reached: set[str] = set()
    waiting = ["test", *words]
    while waiting:
        name = waiting.pop()
        if name in scripts and name not in reached:
            reached.add(name)
            waiting += [f"pre{name}", f"post{name}", *_WORD.findall(str(scripts[name]))]
    return reached | {hook + name for name in reached for hook in ("pre", "post")}
