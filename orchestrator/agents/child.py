"""The environment of an agent that runs as a program."""

import os
import sys
from pathlib import Path

from orchestrator.model.agent import AgentSpec, Request
from orchestrator.workspace.secrets import expand

GIT_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
"""Set inside a git hook. They would aim the agent's git at the user's own repository."""


def agent_environment(spec: AgentSpec) -> dict[str, str]:
    """The user's variables, credentials included, with the agent's `env` on top."""
    inherited = {name: value for name, value in os.environ.items() if name not in GIT_LOCATIONS}
    # Last on the path, so that `python` is found on a machine that has only `python3`.
    inherited["PATH"] = os.pathsep.join(
        [os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)]
    )
    return inherited | {name: expand(value) for name, value in spec.env.items()}


def call_environment(spec: AgentSpec, request: Request) -> dict[str, str]:
    return agent_environment(spec) | {
        "PWD": str(request.workspace),  # opencode trusts this above its real working folder
        "ORCHESTRATOR_TASK": request.task_id.replace("\0", ""),
        "ORCHESTRATOR_ATTEMPT": str(request.attempt),
        "ORCHESTRATOR_ROLE": request.role,
        "ORCHESTRATOR_TASK_DIR": str(request.task_dir),
    }
