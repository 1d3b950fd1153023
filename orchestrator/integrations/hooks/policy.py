"""Decides which tools the project allows. The policy is cached, since loading a workflow is slow."""
# Importing pathlib would take much of the time that a hook has.
# ruff: noqa: PTH111, PTH116, PTH120

import os
import time

from orchestrator.gate.tool_policy import denial
from orchestrator.integrations.hooks.session import project_folder, read, write

DELEGATORS = ("Agent", "Task")
HANDBACK = "SubagentHandback"
"""The tool through which a subagent reports in auto mode."""
PLUMBING = (*DELEGATORS, "ToolSearch", HANDBACK, "StructuredOutput")
"""No `allow` list need name these: without them no agent could delegate, load an MCP tool or report."""
OWN_TOOLS = "mcp__orchestrator__"
SECOND = 10**9
FINE_TICK, COARSE_TICK = SECOND // 50, 2 * SECOND
"""A second write this soon after the first may leave a file's times as they were."""

Stamp = list[int] | None


def is_plumbing(tool: str) -> bool:
    return tool in PLUMBING or tool.startswith(OWN_TOOLS)


def workflow_file(root: str) -> str | None:
    """`orchestrator.yaml`, beside a store that was named or else at the project's root."""
    store = os.path.expanduser(os.environ.get("ORCHESTRATOR_STORE", ""))
    folders = [os.path.dirname(os.path.realpath(store)), root] if store else [root]
    paths = (f"{folder}/orchestrator.{suffix}" for folder in folders for suffix in ("yaml", "yml"))
    return next(filter(os.path.isfile, paths), None)


def refusal(root: str, tool: str) -> str | None:
    """Why the project forbids `tool`, or None if it does not."""
    if not (source := workflow_file(root)):
        return None
    cache = f"{project_folder(root)}/policy.json"
    kept = read(cache)
    if not kept or kept["source"] != source or any(_stamp(f) != was for f, was in kept["stamps"].items()):
        try:
            policy, stamps, lasting = _resolve(source)
        except Exception:  # Breaking the file must not lift what it forbade.
            if kept and kept["source"] == source and (reason := _denial(tool, kept)):
                return reason
            raise
        from contextlib import suppress

        # No file has the stamp [], so a policy that may not last is loaded again.
        kept = {"source": source, "stamps": stamps if lasting else {source: []}, **policy}
        with suppress(OSError):
            write(cache, kept)
    return _denial(tool, kept)


def _denial(tool: str, policy: dict[str, dict[str, str]]) -> str | None:
    return denial(tool, {} if is_plumbing(tool) else policy["allow"], policy["deny"])


def _resolve(source: str) -> tuple[dict[str, dict[str, str]], dict[str, Stamp], bool]:
    """Load the policy. Also gives the stamps of the files read, and whether it is safe to cache."""
    from pathlib import Path

    from orchestrator.loading.workflows import load_policy

    began = time.time_ns()
    policy, files = load_policy(Path(source))
    stamps = {str(file): _stamp(str(file)) for file in files}
    lasting = all(stamp and _is_settled(stamp[0], began) for stamp in stamps.values())
    return policy.model_dump(), stamps, lasting


def _is_settled(changed: int, now: int) -> bool:
    """Whether any write after `now` is sure to give the file another time."""
    return now - changed >= (FINE_TICK if changed % SECOND else COARSE_TICK)


def _stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino]
