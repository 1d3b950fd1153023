"""Adding the hooks and the MCP server to a project's settings, and taking them out again."""

import json
import re
import shlex
import sys
from pathlib import Path
from typing import Any, Literal

from orchestrator.integrations import jsonc
from orchestrator.model.errors import OrchestratorError
from orchestrator.workspace import files

Host = Literal["claude-code", "opencode"]

NAME = "orchestrator"
EVENTS = (
    *("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse"),
    *("SubagentStart", "SubagentStop", "Stop", "SessionEnd"),
)
COMMAND = (sys.executable, "-P", "-m", NAME)
"""It needs no PATH, and -P keeps a project's own modules from standing in for ours."""
OPENCODE_FILES = ("opencode.jsonc", "opencode.json")
EMPTY = "{}\n"

_OUR_HOOK = re.compile(r"""(^|[\s/])orchestrator['"]? hook(\s|$)""")
_OUR_SERVER = re.compile(r'orchestrator", \[?"mcp"')


class Settings:
    """One JSON file of a host. Nothing is written before `save`."""

    def __init__(self, path: Path, *, comments: bool = False) -> None:
        self.path = path
        try:
            found = path.read_bytes().decode() if path.exists() else ""
            self._text = found if found.strip() else EMPTY
            self._data = jsonc.parse(self._text) if comments else json.loads(self._text.encode())
        except (ValueError, RecursionError) as error:
            raise self._refusal(f"is not valid JSON ({error})") from None
        self._given = self._text

    def get(self, section: str, key: str) -> Any:
        if not isinstance(self._data, dict):
            raise self._refusal("must hold an object")
        if not isinstance(inside := self._data.get(section, {}), dict):
            raise self._refusal(f"must have an object under {section!r}")
        return inside.get(key)

    def set(self, section: str, key: str, value: Any) -> None:
        """Without a value, remove the key."""
        if self.get(section, key) != value:
            path = (section, key)
            self._text = jsonc.put(self._text, path, value) if value else jsonc.drop(self._text, path)

    def hooks(self, event: str) -> list[dict[str, Any]]:
        groups = self.get("hooks", event) or []
        if not isinstance(groups, list) or not all(
            isinstance(group, dict) and isinstance(group.get("hooks", []), list) for group in groups
        ):
            raise self._refusal(f"must have a list of objects under hooks.{event}")
        return groups

    def save(self) -> bool:
        """False if there was nothing to change. A link stays a link."""
        if self._text == self._given:
            return False
        real = self.path.resolve()
        if self._text == EMPTY and not self.path.is_symlink():
            real.unlink()
            if real.parent.name == ".claude" and not any(real.parent.iterdir()):
                real.parent.rmdir()
        else:
            files.put(real.parent, real.name, files.Entry(files.FILE, self._text.encode()))
        return True

    def _refusal(self, fault: str) -> OrchestratorError:
        return OrchestratorError(f"{self.path} {fault}, so nothing was changed. Mend it and run this again.")


def install(host: Host, root: Path, *, remove: bool, timeout: int) -> list[Path]:
    """Gives the files that changed. If one cannot be read, none does."""
    edited = (
        _claude_code(root, remove, timeout) if host == "claude-code" else _opencode(root, remove, timeout)
    )
    return [settings.path for settings in edited if settings.save()]


def _claude_code(root: Path, remove: bool, timeout: int) -> list[Settings]:
    settings, servers = Settings(root / ".claude" / "settings.json"), Settings(root / ".mcp.json")
    command = shlex.join([*COMMAND, "hook", "--timeout", str(timeout)])
    ours = {"hooks": [{"type": "command", "command": command, "timeout": timeout}]}
    for event in reversed(EVENTS):
        groups = settings.hooks(event)
        theirs = [kept for group in groups if (kept := _without_ours(group)) is not None]
        if remove and theirs != groups:
            settings.set("hooks", event, theirs or None)
        elif not remove and [group for group in groups if group not in theirs] != [ours]:
            settings.set("hooks", event, [*theirs, ours])
    _serve(servers, "mcpServers", remove, {"command": COMMAND[0], "args": [*COMMAND[1:], "mcp"]})
    return [settings, servers]


def _opencode(root: Path, remove: bool, timeout: int) -> list[Settings]:
    paths = [path for name in OPENCODE_FILES if (path := root / name).exists()] or [root / OPENCODE_FILES[-1]]
    edited = [Settings(path, comments=True) for path in (paths if remove else paths[:1])]
    for settings in edited:
        server = {"type": "local", "command": [*COMMAND, "mcp"], "timeout": timeout * 1000}
        _serve(settings, "mcp", remove, server)
    return edited


def _serve(settings: Settings, section: str, remove: bool, server: dict[str, Any]) -> None:
    """What the user added to our entry, such as variables, stays. A namesake is not ours to touch."""
    found = settings.get(section, NAME) or {}
    line = json.dumps([found.get("command"), found.get("args")]) if isinstance(found, dict) else ""
    if not found or _OUR_SERVER.search(line):
        settings.set(section, NAME, None if remove else found | server)
    elif not remove:
        raise OrchestratorError(f"{settings.path} has another server named {NAME!r}. Rename it first.")


def _without_ours(group: dict[str, Any]) -> dict[str, Any] | None:
    hooks = group.get("hooks", [])
    kept = [
        each for each in hooks if not (isinstance(each, dict) and _OUR_HOOK.search(str(each.get("command"))))
    ]
    return group if kept == hooks else group | {"hooks": kept} if kept else None
