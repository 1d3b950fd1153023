"""Adding the hooks and the MCP server to a project's settings, and taking them out again."""

import asyncio
import json
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from orchestrator.git import repository as git
from orchestrator.integrations import jsonc
from orchestrator.integrations.hooks import session
from orchestrator.model.base import digest
from orchestrator.model.errors import OrchestratorError, as_usage_error
from orchestrator.system import files
from orchestrator.system.files import git_root

Host = Literal["claude-code", "opencode"]
Json = dict[str, Any]
Keys = tuple[str | int, ...]

NAME = "orchestrator"
EVENTS = (
    *("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse"),
    *("SubagentStart", "SubagentStop", "Stop", "SessionEnd"),
)
COMMAND = (sys.executable, "-P", "-m", NAME)
"""It needs no PATH, and -P keeps a project's own modules from standing in for ours."""
PYTHON = "ORCHESTRATOR_PYTHON"
"""The variable through which the shared `.mcp.json` gets each person's own Python."""
OWN_PYTHON = ("sh", "-c", f'[ -n "${PYTHON}" ] || {PYTHON}=python3; exec "${PYTHON}" "$@"', "sh")
"""A shell reads the variable, since Claude Code fills in `${NAME}` without the local settings."""
HOOK = shlex.join([*COMMAND, "hook"])
FOR_TEAM = f'[ -n "${PYTHON}" ] || ! command -v {NAME} >/dev/null || {NAME} hook'
"""The hook in a team's settings. It serves those who have the program but have not run `install`."""
SHARED, LOCAL = ".claude/settings.json", ".claude/settings.local.json"
IGNORE_LINE = f"\n# Added by `orchestrator install`\n/{LOCAL}\n".encode()
NEW_ITEM = -1
OPENCODE_FILES = ("opencode.jsonc", "opencode.json")
EMPTY = "{}\n"

_OUR_HOOK = re.compile(r"""(^|[\s/])orchestrator['"]? hook(\s+--(timeout|store)\b|\s*($|[;&|]|\d?>))""")
_WRITTEN_HOOK = re.compile(r"""('[^']*'|"[^"]*"|[^\s'";&|(])+ -P -m orchestrator hook --timeout \d+""")
_SECOND_COMMAND = re.compile(r"&&|[;|\n]")
_OUR_SERVER = re.compile(r'orchestrator", \[?"mcp"')
_WRITTEN_SERVER = '"-P", "-m", "orchestrator", "mcp"'


class Settings:
    """Edits one settings file of Claude Code or opencode. Nothing is written before `save`.

    A note in the user's cache holds the file as it was before `install`, for an exact `--remove`.
    """

    def __init__(self, root: Path, name: str, remove: bool, *, comments: bool = False) -> None:
        self.path, self._remove = root / name, remove
        self._note = Path(session.project_folder(str(root)), "installed", self.path.name)
        try:
            self._found = self.path.read_bytes().decode() if self.path.exists() else None
            kept = session.read(str(self._note))
            untouched = kept and kept["written"] == digest(self._found or "")
            self._original = kept["original"] if untouched else self._found
            self._start: str | None = self._original if remove else self._found
            self._text = self._given = self._start if self._start and self._start.strip() else EMPTY
            if comments:
                jsonc.parse(self._text)
            else:
                json.loads(self._text.encode())
        except (ValueError, RecursionError) as error:
            raise self._refusal(f"is not valid JSON ({error})") from None

    def get(self, section: str, key: str, default: Any = None) -> Any:
        if not isinstance(data := jsonc.parse(self._text), dict):
            raise self._refusal("must hold an object")
        if not isinstance(inside := data.get(section, {}), dict):
            raise self._refusal(f"must have an object under {section!r}")
        return inside.get(key, default)

    def set(self, section: str, key: str, value: Any) -> None:
        if self.get(section, key) != value:
            self.put((section, key), value)

    def put(self, keys: Keys, value: Any) -> None:
        """Set a value, or remove it if `value` is empty."""
        self._text = jsonc.put(self._text, keys, value) if value else jsonc.drop(self._text, keys)

    def hooks(self, event: str) -> Iterator[tuple[Keys, Json, Json]]:
        """The hooks that call us, each with its place and group. The last is first, so it can be removed."""
        groups = self.get("hooks", event, [])
        if not isinstance(groups, list) or not all(
            isinstance(group, dict) and isinstance(group.get("hooks", []), list) for group in groups
        ):
            raise self._refusal(f"must have a list of objects under hooks.{event}")
        for number, group in reversed([*enumerate(groups)]):
            for index, hook in reversed([*enumerate(group.get("hooks", []))]):
                if isinstance(hook, dict) and _OUR_HOOK.search(str(hook.get("command"))):
                    yield ("hooks", event, number, "hooks", index), group, hook

    def save(self) -> bool:
        """Write the file, through any symbolic link. False if there was nothing to change."""
        text: str | None = self._text
        if text == self._given:
            text = self._start
        elif text == EMPTY and not self.path.is_symlink():
            text = None
        if text == self._found:
            return False
        real = self.path.resolve()
        if text is None:
            real.unlink()
            if real.parent.name == ".claude" and not any(real.parent.iterdir()):
                real.parent.rmdir()
        else:
            files.put(real.parent, real.name, files.FileEntry(files.FILE, text.encode()))
        with suppress(OSError):
            if self._remove:
                self._note.unlink()
            else:
                session.write(str(self._note), {"original": self._original, "written": digest(text or "")})
        return True

    def _refusal(self, problem: str) -> OrchestratorError:
        return OrchestratorError(
            f"{self.path} {problem}, so nothing was changed. Mend it and run this again."
        )


def install(host: Host, root: Path, *, remove: bool, timeout: int) -> list[Path]:
    """Add or remove our settings, and give the changed files. If one cannot be read, none changes.

    In a git checkout, the files that a team commits get no path of this machine.
    """
    in_git = git_root(root) is not None
    edited = (_claude_code if host == "claude-code" else _opencode)(root, in_git, remove, timeout)
    if in_git and host == "claude-code":
        with as_usage_error(f"Cannot have git ignore {LOCAL}"):
            asyncio.run(_ignore_local(root, remove))
    return [settings.path for settings in edited if settings.save()]


def _claude_code(root: Path, in_git: bool, remove: bool, timeout: int) -> list[Settings]:
    shared, local, servers = (Settings(root, name, remove) for name in (SHARED, LOCAL, ".mcp.json"))
    home = local if in_git else shared  # From a subfolder, Claude Code reads only the local file.
    for event in reversed(EVENTS):
        taken = [group for each in (shared, local) for group in _renew(each, event, home, remove, timeout)]
        present = [str(hook["command"]) for each in (shared, local) for _, _, hook in each.hooks(event)]
        if remove or not all(line.startswith(FOR_TEAM) for line in present):  # Two hooks would grade twice.
            continue
        for group in taken or [_group(HOOK, timeout)]:
            home.put(("hooks", event, NEW_ITEM), group)
        if in_git and shared.path.exists() and not present:
            shared.put(("hooks", event, NEW_ITEM), _group(FOR_TEAM, timeout))
    local.set("env", PYTHON, sys.executable if in_git and not remove else None)
    program, *words = [*OWN_PYTHON, *COMMAND[1:], "mcp"] if in_git else [*COMMAND, "mcp"]
    _set_server(servers, "mcpServers", None if remove else {"command": program, "args": words}, "args")
    return [shared, local, servers]


def _renew(settings: Settings, event: str, home: Settings, remove: bool, timeout: int) -> Iterator[Json]:
    """Update the hooks that we wrote. Take out and yield those that are to go, or to move to `home`."""
    for keys, group, hook in settings.hooks(event):
        line, written = _WRITTEN_HOOK.subn(lambda _: f"{HOOK} --timeout {timeout}", str(hook["command"]))
        renewed = hook | {"command": line, "timeout": timeout} if written else hook
        users_own = _SECOND_COMMAND.search(line.removeprefix(FOR_TEAM))
        if not users_own and (remove or (written and settings is not home)):
            del group["hooks"][keys[-1]]
            settings.put(keys if group["hooks"] else keys[:-2], None)
            yield group | {"hooks": [renewed]}
        elif renewed != hook and not remove:
            settings.put(keys, renewed)


def _group(command: str, timeout: int) -> Json:
    return {"hooks": [{"type": "command", "command": f"{command} --timeout {timeout}", "timeout": timeout}]}


async def _ignore_local(root: Path, remove: bool) -> None:
    """Have git ignore the local settings, as Claude Code does only when it makes the file itself."""
    path = await git.common_folder(root) / "info/exclude"
    if not remove and await git.user_git(root, "ls-files", "--", LOCAL):
        raise OrchestratorError(
            f"{LOCAL} is for one machine, but git tracks it. Run `git rm --cached {LOCAL}`."
        )
    lines = path.read_bytes() if path.exists() else b""
    if remove == (IGNORE_LINE in lines):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(lines.replace(IGNORE_LINE, b"") if remove else lines + IGNORE_LINE)


def _opencode(root: Path, in_git: bool, remove: bool, timeout: int) -> list[Settings]:
    names = [name for name in OPENCODE_FILES if (root / name).exists()] or [OPENCODE_FILES[-1]]
    edited = [Settings(root, name, remove, comments=True) for name in (names if remove else names[:1])]
    command = [NAME] if in_git else COMMAND  # opencode has no settings file for one person and one project.
    for settings in edited:
        server = {"type": "local", "command": [*command, "mcp"], "timeout": timeout * 1000}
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
    elif _WRITTEN_SERVER in json.dumps(theirs := found.get(words) or []) or theirs == server[words]:
        added = theirs[theirs.index("mcp") + 1 :]
        settings.set(section, NAME, found | server | {words: server[words] + added})
