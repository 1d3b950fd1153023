"""Decides whether a tool policy allows a tool. Hooks call it on every tool use, so it imports little."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

MCP_PREFIX = "mcp__"


def denial(tool: str, allow: Mapping[str, str], deny: Mapping[str, str]) -> str | None:
    """Why `tool` may not be used and what to use in its place, or None if it may. `deny` wins."""
    for glob, hint in deny.items():
        if _matches(tool, glob):
            return f"The tool {tool} is denied." + (f" Instead: {hint}" if hint else "")
    if allow and not any(_matches(tool, glob) for glob in allow):
        return f"The tool {tool} is not allowed. Allowed: {listing(allow)}"
    return None


def listing(table: Mapping[str, str]) -> str:
    """An `allow` or `deny` table as text: each glob with its hint."""
    return ", ".join(f"{glob} ({hint})" if hint else glob for glob, hint in table.items())


def _matches(tool: str, glob: str) -> bool:
    """Whether `glob` matches `tool`, spelt `mcp__server__tool` (Claude Code) or `server_tool` (opencode)."""
    tool, glob = tool.lower(), glob.lower()
    if fnmatchcase(tool, glob):
        return True
    # Without its prefix, `mcp__*` would match the host's own tools too.
    names_server = glob.startswith(MCP_PREFIX) and not glob.startswith(MCP_PREFIX + "*")
    return fnmatchcase(_plain(tool), _plain(glob) if names_server else glob)


def _plain(name: str) -> str:
    return name.removeprefix(MCP_PREFIX).replace("__", "_", 1) if name.startswith(MCP_PREFIX) else name
