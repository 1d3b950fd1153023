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
Json = dict[str, Any]

NAME = "orchestrator"
EVENTS = (
    *("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse"),
    *("SubagentStart", "SubagentStop", "Stop", "SessionEnd"),
)
COMMAND = (sys.executable, "-P", "-m", NAME)
"""It needs no PATH, and -P keeps a project's own modules from standing in for ours."""
OPENCODE_FILES = ("opencode.jsonc", "opencode.json")
EMPTY = "{}\n"

_OUR_HOOK = re.compile(r"""(^|[\s/])orchestrator['"]? hook(\s+--(timeout|store)\b|\s*($|[;&|]|\d?>))""")
_WRITTEN_HOOK = re.compile(r"""('[^']*'|"[^"]*"|[^\s'";&|(])+ -P -m orchestrator hook --timeout \d+""")
_SECOND_COMMAND = re.compile(r"&&|[;|\n]")
_OUR_SERVER = re.compile(r'orchestrator", \[?"mcp"')
_WRITTEN_SERVER = '"-P", "-m", "orchestrator", "mcp"'


class Settings:
    """Edits one settings file of Claude Code or opencode. Nothing is written before `save`."""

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
        """Set a key in a section, or remove it if `value` is empty."""
        if self.get(section, key) != value:
            path = (section, key)
            self._text = jsonc.put(self._text, path, value) if value else jsonc.drop(self._text, path)

    def hooks(self, event: str) -> list[Json]:
        groups = self.get("hooks", event) or []
        if not isinstance(groups, list) or not all(
            isinstance(group, dict) and isinstance(group.get("hooks", []), list) for group in groups
        ):
            raise self._refusal(f"must have a list of objects under hooks.{event}")
        return groups

    def save(self) -> bool:
        """Write the file, through any symbolic link. False if there was nothing to change."""
        if self._text == self._given:
            return False
        real = self.path.resolve()
        if self._text == EMPTY and not self.path.is_symlink():
            real.unlink()
            if real.parent.name == ".claude" and not any(real.parent.iterdir()):
                real.parent.rmdir()
        else:
            files.put(real.parent, real.name, files.FileEntry(files.FILE, self._text.encode()))
        return True

    def _refusal(self, problem: str) -> OrchestratorError:
        return OrchestratorError(
            f"{self.path} {problem}, so nothing was changed. Mend it and run this again."
        )


def install(host: Host, root: Path, *, remove: bool, timeout: int) -> list[Path]:
    """Add or remove our settings, and give the changed files. If one cannot be read, none changes."""
    edited = (
        _claude_code(root, remove, timeout) if host == "claude-code" else _opencode(root, remove, timeout)
    )
    return [settings.path for settings in edited if settings.save()]


def _claude_code(root: Path, remove: bool, timeout: int) -> list[Settings]:
    settings, servers = Settings(root / ".claude" / "settings.json"), Settings(root / ".mcp.json")
    for event in reversed(EVENTS):
        groups = settings.hooks(event)
        edited = _without_ours(groups) if remove else _with_ours(groups, timeout)
        if edited != groups:
            settings.set("hooks", event, edited or None)
    server = {"command": COMMAND[0], "args": [*COMMAND[1:], "mcp"]}
    _set_server(servers, "mcpServers", None if remove else server, "args")
    return [settings, servers]


def _opencode(root: Path, remove: bool, timeout: int) -> list[Settings]:
    paths = [path for name in OPENCODE_FILES if (path := root / name).exists()] or [root / OPENCODE_FILES[-1]]
    edited = [Settings(path, comments=True) for path in (paths if remove else paths[:1])]
    for settings in edited:
        server = {"type": "local", "command": [*COMMAND, "mcp"], "timeout": timeout * 1000}
        _set_server(settings, "mcp", None if remove else server, "command")
    return edited


def _set_server(settings: Settings, section: str, server: Json | None, words: str) -> None:
    """Set or remove our MCP server, keeping the user's additions. `words` is the key of its arguments."""
    found = settings.get(section, NAME) or {}
    line = json.dumps([found.get("command"), found.get("args")]) if isinstance(found, dict) else ""
    if found and not _OUR_SERVER.search(line):
        if server:
            raise OrchestratorError(f"{settings.path} has another server named {NAME!r}. Rename it first.")
    elif not (server and found):
        settings.set(section, NAME, server)
    elif _WRITTEN_SERVER in json.dumps(theirs := found.get(words) or []):
        added = theirs[theirs.index("mcp") + 1 :]
        settings.set(section, NAME, found | server | {words: server[words] + added})


def _with_ours(groups: list[Json], timeout: int) -> list[Json]:
    """Add or update our hook. If the user's own line calls it, none is added, or it would grade twice."""
    command = shlex.join([*COMMAND, "hook", "--timeout", str(timeout)])

    def renewed(hook: Any) -> Any:
        line, count = _WRITTEN_HOOK.subn(lambda _: command, _command(hook))
        return hook | {"command": line, "timeout": timeout} if count else hook

    if any(_OUR_HOOK.search(_command(hook)) for group in groups for hook in group.get("hooks", [])):
        return [
            group | {"hooks": [*map(renewed, group["hooks"])]} if "hooks" in group else group
            for group in groups
        ]
    return [*groups, {"hooks": [{"type": "command", "command": command, "timeout": timeout}]}]


def _without_ours(groups: list[Json]) -> list[Json]:
    """Remove our hook. A line that also runs another command is the user's, and stays."""

    def is_ours(hook: Any) -> bool:
        return bool(_OUR_HOOK.search(_command(hook)) and not _SECOND_COMMAND.search(_command(hook)))

    edited = []
    for group in groups:
        hooks = group.get("hooks", [])
        if not any(map(is_ours, hooks)):
            edited.append(group)
        elif kept := [hook for hook in hooks if not is_ours(hook)]:
            edited.append(group | {"hooks": kept})
    return edited


def _command(hook: Any) -> str:
    return str(hook.get("command")) if isinstance(hook, dict) else ""
