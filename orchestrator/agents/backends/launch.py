"""The variables and the sandbox in which a `command` agent or an agent CLI is started."""

import os
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.git.clones import cache_folder
from orchestrator.model.agent import Access, AgentSpec, Request
from orchestrator.system import files, sandbox
from orchestrator.system.secrets import expand

GIT_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
"""Set inside a git hook. They would aim the agent's git at the user's own repository."""


@dataclass(frozen=True)
class StateFolder:
    """A folder in which an agent CLI keeps its own state, and so may write to in the sandbox."""

    path: Path
    settings: Sequence[str] = ()
    """Globs for what later runs obey, outside any sandbox. These stay read-only."""
    history: Sequence[str] = ()
    """Globs for the user's own conversations, which may quote hidden checks. These are hidden."""


def agent_environment(spec: AgentSpec, access: Access | None = None) -> dict[str, str]:
    """The user's variables, credentials included, then the workspace's, then the agent's `env`."""
    withheld = (*GIT_LOCATIONS, "ORCHESTRATOR_STORE") if spec.sandbox else GIT_LOCATIONS
    inherited = {name: value for name, value in os.environ.items() if name not in withheld}
    # Last on the path, so that `python` is found on a machine that has only `python3`.
    inherited["PATH"] = os.pathsep.join(
        [os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)]
    )
    inherited = access.environment(inherited) if access else inherited
    return inherited | {name: expand(value) for name, value in spec.env.items()}


def call_environment(spec: AgentSpec, request: Request) -> dict[str, str]:
    return agent_environment(spec, request.access()) | {
        "PWD": str(request.workspace),  # opencode trusts this above its real working folder
        "ORCHESTRATOR_TASK": request.task_id.replace("\0", ""),
        "ORCHESTRATOR_ATTEMPT": str(request.attempt),
        "ORCHESTRATOR_ROLE": request.role,
        "ORCHESTRATOR_TASK_DIR": str(request.task_dir),
    }


def find_program(spec: AgentSpec, name: str) -> str | None:
    """Look on the user's own PATH, since the workspace's starts with the programs of the project."""
    return shutil.which(name, path=agent_environment(spec)["PATH"])


def home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or files.home())


def missing_sandbox(spec: AgentSpec) -> str | None:
    """The set-up problem of an agent that asks for the sandbox where there is none."""
    if spec.sandbox and (problem := sandbox.sandbox_problem()):
        return (
            f"{spec.use} has `sandbox: true`, but {problem} Or remove that key, to run it with your rights."
        )
    return None


def confine_agent(
    command: str | Sequence[str],
    request: Request,
    env: Mapping[str, str],
    own_files: Iterable[Path],
    state: Sequence[StateFolder] = (),
) -> list[str]:
    """The arguments that run an agent in the sandbox. It can read `own_files` even in a hidden folder."""
    for folder in state:
        folder.path.mkdir(0o700, parents=True, exist_ok=True)
    settings = [path for folder in state for name in folder.settings for path in folder.path.glob(name)]
    history = [path for folder in state for name in folder.history for path in folder.path.glob(name)]
    access = request.access()
    return sandbox.confine(
        command,
        cwd=request.workspace,
        env=env,
        network=True,
        readable=[*access.readable, *own_files, *settings],
        writable=[*access.writable, *(folder.path for folder in state)],
        hidden=[*access.hidden, request.task_dir, cache_folder(), *history],
    )
