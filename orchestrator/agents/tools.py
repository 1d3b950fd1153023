"""The tools through which an API worker reads and edits its workspace, and nothing outside it."""

import os
import posixpath
from collections.abc import Awaitable, Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from orchestrator.git import repository as git
from orchestrator.model.agent import AgentSpec, Tool, ToolCall, ToolResult
from orchestrator.model.errors import UnusableWork
from orchestrator.model.task import TaskSpec
from orchestrator.system import files, process
from orchestrator.system.secrets import mask
from orchestrator.workspace.workspace import Workspace

ANSWER_CHARACTERS = 30_000
"""The most that one tool call adds to the conversation."""
LINE_CHARACTERS = 2000
SEARCH_SECONDS = 30
GIT_FATAL = 128

WRITERS = ("edit", "write")
ALIASES = {"ls": "list", "glob": "list", "grep": "search", "multiedit": "edit", "bash": "run_checks"}
"""What subagent files call the nearest tool."""

_TYPES = {"string": str, "integer": int, "boolean": bool}


class Mistake(Exception):
    """The model used a tool wrongly. The message tells it how to do better."""


def _tool(name: str, description: str, required: tuple[str, ...] = (), **fields: tuple[str, str]) -> Tool:
    properties = {field: {"type": kind, "description": about} for field, (kind, about) in fields.items()}
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return Tool(name, description, schema | {"additionalProperties": False})


_FILE = ("string", "The file, relative to the top of the repository.")
_WHERE = ("string", "A folder, a file or a glob such as *.py. Leave it out for the whole repository.")
TOOLS = {
    tool.name: tool
    for tool in (
        _tool("list", "List the files of the repository, without ignored ones.", path=_WHERE),
        _tool(
            "search",
            "Find the lines that match a regular expression. Each is shown as path:line:text.",
            ("pattern",),
            pattern=("string", "A Perl-style regular expression."),
            path=_WHERE,
        ),
        _tool(
            "read",
            "Read a text file. Each line comes after its number and a tab, which are not in the file.",
            ("path",),
            path=_FILE,
            start=("integer", "The first line to show, from 1."),
            lines=("integer", "How many lines to show."),
        ),
        _tool(
            "edit",
            "Replace a piece of a file. It must occur exactly once, unless `all` is true.",
            ("path", "old", "new"),
            path=_FILE,
            old=("string", "The text to replace, with its exact indentation."),
            new=("string", "The text to put in its place."),
            all=("boolean", "Replace every occurrence."),
        ),
        _tool(
            "write",
            "Create a file or replace the whole of one; or, with `delete`, remove it.",
            ("path",),
            path=_FILE,
            content=("string", "Everything that the file should hold."),
            delete=("boolean", "Remove the file. Give no content."),
        ),
        _tool("run_checks", "Run the task's visible checks on the work as it stands, and see their output."),
    )
}


def tools_for(task: TaskSpec, agent: AgentSpec) -> tuple[Tool, ...]:
    """The tools on offer to `agent`: none unless the task has a repository."""
    if task.repo is None:
        return ()
    names = set(TOOLS) if agent.tools is None else _meant(agent.tools)
    # A ban on some uses, such as Bash(rm:*), is no ban on the tool.
    names -= _meant(name for name in agent.deny_tools if "(" not in name)
    if task.read_only:
        names -= {*WRITERS, "run_checks"}
    return tuple(tool for name, tool in TOOLS.items() if name in names)


def describe(call: ToolCall) -> ToolCall:
    """Fill in the `builtin` and `writes` fields of `call`, which the gate's rules read."""
    path = call.input.get("path")
    written = call.name in WRITERS and isinstance(path, str) and files.is_safe(path)
    writes = (posixpath.normpath(str(path)),) if written else ()
    return call.model_copy(update={"builtin": True, "writes": writes})


async def use(workspace: Workspace, call: ToolCall, run_checks: Callable[[], Awaitable[str]]) -> ToolResult:
    """Run one tool call. A model's mistake comes back as an error result, not as an exception."""
    try:
        given = _arguments(call)
        if call.name in WRITERS and workspace.task.read_only:
            raise Mistake("This task only reads the repository. Give the work as your reply.")
        output = await (
            run_checks() if call.name == "run_checks" else _ACTIONS[call.name](workspace, **given)
        )
    except (Mistake, UnusableWork) as mistake:
        return ToolResult(id=call.id, output=mask(str(mistake)[:ANSWER_CHARACTERS], work=True), is_error=True)
    return ToolResult(id=call.id, output=mask(output, work=True))


def _meant(names: Iterable[str]) -> set[str]:
    globs = [name.partition("(")[0].strip().lower() for name in names]
    return {
        ALIASES.get(name, name) for name in (*TOOLS, *ALIASES) if any(fnmatchcase(name, g) for g in globs)
    }


def _arguments(call: ToolCall) -> dict[str, Any]:
    if call.name not in TOOLS:
        raise Mistake(f"There is no tool {call.name!r}. The tools are: {', '.join(TOOLS)}.")
    schema = TOOLS[call.name].parameters
    given = {name: value for name, value in call.input.items() if value is not None}
    for name, value in given.items():
        if name not in schema["properties"]:
            raise Mistake(
                f"{call.name} has no {name!r}. It takes: {', '.join(schema['properties']) or 'nothing'}."
            )
        if type(value) is not _TYPES[kind := schema["properties"][name]["type"]]:
            raise Mistake(f"{name!r} must be a JSON {kind}.")
    if missing := [name for name in schema["required"] if name not in given]:
        raise Mistake(f"{call.name} needs: {', '.join(missing)}.")
    return given


async def _list(workspace: Workspace, path: str = ".") -> str:
    where = _scope(path)
    names, glob = await workspace.names(), where.replace("**/", "*")
    found = [n for n in names if where == "." or files.is_under(n, {where}) or fnmatchcase(n, glob)]
    return _bounded(found, "Name a folder or a glob to see the rest.") or f"No files at {path!r}."


async def _search(workspace: Workspace, pattern: str, path: str = ".") -> str:
    if "\0" in pattern or len(pattern) > LINE_CHARACTERS:
        raise Mistake(f"The pattern must be text of at most {LINE_CHARACTERS} characters.")
    where = _scope(path)
    if where != "." and files.resolve(workspace.path, where, follow=True) is None:
        raise Mistake(f"{path!r} leads out of the repository.")
    # In a process, a pattern that backtracks without end can be stopped.
    own = {"GIT_DIR": str(workspace.start.repository.folder)} if workspace.start else {}
    env = {**git.own_environment(), **own, "GIT_WORK_TREE": str(workspace.path), "LC_ALL": "C.UTF-8"}
    command = ["git", "-c", "core.quotePath=false", "grep", "--untracked", "-In", "--perl-regexp"]
    command += ["-e", pattern, "--", f"./{where.replace('**/', '*')}"]
    done = await process.run(command, cwd=workspace.path, env=env, timeout=SEARCH_SECONDS)
    if done.timed_out or done.code >= GIT_FATAL:
        raise Mistake(f"The search failed: {done.stderr.strip() or 'it took too long'}")
    return _bounded(done.stdout.split("\n")[:-1], "Narrow the pattern or the path.") or "No matches."


async def _read(workspace: Workspace, path: str, start: int = 1, lines: int | None = None) -> str:
    rows = _text(workspace, path).removesuffix("\n").split("\n")
    if rows == [""]:
        return "The file is empty."
    if not 1 <= start <= len(rows) or (lines is not None and lines < 1):
        raise Mistake(f"{path!r} has lines 1 to {len(rows)}, and `lines` must be at least 1.")
    chosen = enumerate(rows[start - 1 :][:lines], start)
    numbered = [f"{number}\t{row}".removesuffix("\r") for number, row in chosen]
    return _bounded(numbered, "Read on with `start`.")


async def _edit(workspace: Workspace, path: str, old: str, new: str, all: bool = False) -> str:
    name, text = _writable(workspace, path), _text(workspace, path)
    if "\r\n" in text and "\r" not in old + new and ("\n" not in old or old not in text):
        old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")  # `read` shows no carriage returns
    count = text.count(old) if old else 0
    if count == 0:
        raise Mistake(f"`old` is not in {path!r}. Read the file, and copy the text exactly.")
    if count > 1 and not all:
        raise Mistake(f"`old` is in {path!r} {count} times. Add lines around it, or set `all`.")
    if len(text) + count * (len(new) - len(old)) > files.WORK_BYTES:
        raise Mistake(f"That would make {path!r} larger than {files.WORK_BYTES:,} bytes.")
    workspace.write(name, text.replace(old, new).encode(errors="surrogateescape"))
    return f"Edited {name}: {count} replaced."


async def _write(workspace: Workspace, path: str, content: str | None = None, delete: bool = False) -> str:
    name = _writable(workspace, path)
    if delete and not content:
        if not files.is_file(workspace.path / path):
            raise Mistake(f"There is no file {path!r}.")
        workspace.remove(path)
        return f"Deleted {path}."
    if delete or content is None:
        raise Mistake("Give either `content` or `delete`.")
    workspace.write(name, content.encode())
    return f"Wrote {name}."


def _scope(path: str) -> str:
    where = posixpath.normpath(path)
    if where != "." and (not files.is_safe(where) or len(where) > LINE_CHARACTERS):
        raise Mistake(f"{path!r} is outside the repository. Give a path relative to its top.")
    return where


def _text(workspace: Workspace, path: str) -> str:
    data = workspace.read(_scope(path))
    if data is None:
        raise Mistake(f"There is no file {path!r} in the repository. `list` shows what there is.")
    if b"\0" in data or len(data) > files.WORK_BYTES:
        raise Mistake(f"{path!r} is binary or too large to show: {len(data):,} bytes.")
    return data.decode(errors="surrogateescape")


def _writable(workspace: Workspace, path: str) -> str:
    name = files.resolve(workspace.path, _scope(path), follow=True)
    if name is None:
        raise Mistake(f"{path!r} is not a file inside the repository.")
    if files.is_under(name, workspace.made):
        raise Mistake(f"{path!r} was linked or made by the task's setup, and cannot be part of the work.")
    if os.path.isdir(workspace.path / name):
        raise Mistake(f"{path!r} is a folder.")
    if blocking := [parent for parent in files.parents(name) if files.is_file(workspace.path / parent)]:
        raise Mistake(f"{blocking[0]!r} is a file, so it cannot hold {path!r}.")
    return name


def _bounded(lines: list[str], advice: str) -> str:
    shown, room = [], ANSWER_CHARACTERS
    for line in lines:
        shown.append(line if len(line) <= LINE_CHARACTERS else f"{line[:LINE_CHARACTERS]} [line cut]")
        if (room := room - len(shown[-1]) - 1) < 0:
            shown[-1] = f"[{len(lines) - len(shown) + 1:,} more lines. {advice}]"
            break
    return "\n".join(shown)


_ACTIONS: Mapping[str, Callable[..., Awaitable[str]]] = {
    "list": _list,
    "search": _search,
    "read": _read,
    "edit": _edit,
    "write": _write,
}
