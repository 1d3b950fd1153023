"""The variables and the sandbox in which a `command` agent or an agent CLI is started."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from orchestrator.git.clones import cache_folder
from orchestrator.model.agent import Access, AgentSpec, Request
from orchestrator.system import files, sandbox
from orchestrator.system.secrets import clean_environment, expand

GIT_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
"""Set inside a git hook. They would aim the agent's git at the user's own repository."""
KEYCHAINS = "Library/Keychains"
"""Where macOS saves a renewed login."""

Command = TypeVar("Command", str, list[str])


@dataclass(frozen=True)
class StateFolder:
    """A folder in which an agent CLI keeps its own state, and so may write to in the sandbox."""

    path: Path
    settings: Sequence[str] = ()
    """Names and globs for what later runs obey, outside any sandbox. These stay read-only."""
    history: Sequence[str] = ()
    """Globs for the user's own conversations, which may quote hidden checks. These are hidden."""
    scratch: Sequence[str] = ()
    """Folders of scripts that the user's own sessions run. Each call gets empty ones."""
    private: bool = False
    """It holds no login, so each call gets an empty one around the `settings`."""

    def prepare(self) -> None:
        """Make the folder, and each missing setting as an empty one: only what exists can be read-only."""
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        for name in (*self.settings, *self.scratch):
            with suppress(OSError):  # it exists, or nobody can make it
                if name.endswith("/"):
                    (self.path / name).mkdir()
                elif "*" not in name:
                    with (self.path / name).open("x") as file:
                        file.write("{}\n" if ".json" in name else "")

    def matching(self, globs: Iterable[str]) -> list[Path]:
        return [path for name in globs for path in self.path.glob(name)]

    def temporary(self) -> list[Path]:
        return [self.path] if self.private else self.matching(self.scratch)


@dataclass(frozen=True)
class Needs:
    """What an agent CLI needs of the user's credentials and folders, in order to reach its model."""

    state: Sequence[StateFolder] = ()
    variables: tuple[str, ...] = ()
    """How the names of its variables start."""
    paths: Sequence[Path] = ()
    renewed: Sequence[Path] = ()
    """Where a login that has been renewed is saved, beside `state`."""
    named: str = ""
    """The parts of its settings that fetch a credential. It gets the variables and files that they name."""
    has_sandbox: bool = False
    """It confines its commands itself, with limits on the network that must not be lost."""

    def with_cloud(self, cloud: str, env: Mapping[str, str]) -> "Needs":
        """These, and the login of one of `CLOUDS`."""
        variables, folder, renewed = CLOUDS[cloud]
        return replace(
            self,
            variables=(*self.variables, *variables),
            paths=[*self.paths, home(env) / folder],
            renewed=[*self.renewed, *(home(env) / folder / name for name in renewed)],
        )


CLOUDS = {
    "aws": (("AWS_",), ".aws", ("sso/cache", "cli/cache", "login/cache")),
    "google": (("GOOGLE_", "GCLOUD_", "CLOUDSDK_"), ".config/gcloud", ()),
    "azure": (("AZURE_", "IDENTITY_", "MSI_"), ".azure", (".",)),
}
"""For each cloud: its variables, its folder in the home folder, and where in that it renews a login."""


def agent_environment(spec: AgentSpec, access: Access | None = None) -> dict[str, str]:
    """The user's variables, credentials included, then the workspace's, then the agent's `env`."""
    withheld = GIT_LOCATIONS if spec.unconfined else (*GIT_LOCATIONS, "ORCHESTRATOR_STORE")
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
        return f"{spec.use} has `sandbox: true`, but {problem} Or remove that key, to run it without one."
    return None


def is_confined(spec: AgentSpec, request: Request) -> bool:
    """Whether this call runs in the sandbox. Raises SetupError if the workflow requires one in vain."""
    return spec.sandbox or (_is_guarded(spec, request) and sandbox.is_on(request.access().sandbox))


def _is_guarded(spec: AgentSpec, request: Request) -> bool:
    """Whether nobody has opted out. A judge is given no tool that writes or runs anything."""
    opted_out = spec.unconfined or request.access().sandbox == "off"
    return spec.sandbox or not (opted_out or request.role == "judge")


def _with_services(request: Request, command: Command) -> Command | list[str]:
    serving = request.access().serving
    return serving(command) if serving and request.role == "worker" else command


def confine_command(
    spec: AgentSpec, request: Request, line: str, env: Mapping[str, str], own_files: Sequence[Path]
) -> str | list[str]:
    """What starts a `command` agent. Unless it has `sandbox: true`, it keeps the rest of the machine."""
    command = _with_services(request, line)
    if not is_confined(spec, request):
        return command
    return _confine(command, request, env, readable=own_files, keeps_machine=not spec.sandbox)


def confine_cli(
    spec: AgentSpec, request: Request, command: list[str], env: dict[str, str], needs: Needs
) -> tuple[list[str], dict[str, str]]:
    """What starts an agent CLI, and its variables. Of the user's credentials, it keeps what it `needs`."""
    program, command = Path(command[0]), _with_services(request, command)
    if not _is_guarded(spec, request):
        return command, env
    named_files = _files(map(os.path.expanduser, re.findall(r"(?<![\w.])~?/[\w./@+-]+", needs.named)))
    named = {*re.findall(r"\w+", " ".join([needs.named, *map(_script, named_files), *spec.args])), *spec.env}
    withheld = os.environ.keys() - clean_environment().keys() - named
    env = {
        name: value
        for name, value in env.items()
        if name not in withheld or name.startswith(needs.variables) or name.upper().endswith("_PROXY")
    }
    keeps_its_own = needs.has_sandbox and not spec.sandbox and not sandbox.nests()
    if keeps_its_own or not is_confined(spec, request):
        return command, env
    for folder in needs.state:
        folder.prepare()
    arguments = (expand(word).rpartition("=")[2] for word in spec.args)
    # An installer often puts only a link to the program on the PATH.
    own_files = [program, *_files(arguments), *needs.paths, *named_files]
    # A folder of credentials is lent by naming it in `env`.
    kept = {*own_files, *(each.path for each in needs.state), *(Path(env[name]) for name in spec.env)}
    kept |= set(_files(env[name] for name in sandbox.CREDENTIAL_VARIABLES if name in env))
    confined = _confine(
        command,
        request,
        env,
        readable=[*own_files, *(path for each in needs.state for path in each.matching(each.settings))],
        writable=[*(each.path for each in needs.state if not each.private), *needs.renewed],
        hidden=[
            *(path for path in sandbox.credentials(installing=False) if path not in kept),
            *(path for each in needs.state for path in each.matching(each.history)),
        ],
        temporary=[path for each in needs.state for path in each.temporary()],
        nesting=needs.has_sandbox,
    )
    return confined, env


def _confine(
    command: str | Sequence[str],
    request: Request,
    env: Mapping[str, str],
    *,
    readable: Iterable[Path],
    writable: Iterable[Path] = (),
    hidden: Iterable[Path] = (),
    temporary: Iterable[Path] = (),
    nesting: bool = False,
    keeps_machine: bool = False,
) -> list[str]:
    """The arguments that keep an agent to its workspace. One that `keeps_machine` may write elsewhere too."""
    access = request.access()
    if not keeps_machine:
        readable = [*readable, *_files(env.values())]
        writable = [*writable, home(env) / KEYCHAINS]
        hidden = [*hidden, *access.folders, request.task_dir]
    return sandbox.confine(
        command,
        cwd=request.workspace,
        env=env,
        network=True,
        readable=[*access.readable, *readable],
        writable=[*access.writable, *writable],
        hidden=[*access.hidden, cache_folder(), *hidden],
        temporary=temporary,
        write_all_but=[*access.checkouts, *_environments()] if keeps_machine else None,
        nesting=nesting,
    )


def _environments() -> Iterator[Path]:
    """The user's active ones. Checks run their programs, so an edit there could make any work pass."""
    yield from files.active_environments()
    if conda := os.environ.get("CONDA_PREFIX"):
        yield Path(conda)


def _files(words: Iterable[str]) -> list[Path]:
    """Those of `words` that are the full path of a file."""
    return [Path(word) for word in words if word.startswith("/") and os.path.isfile(word)]


def _script(path: Path) -> str:
    """The text of a script, and of no other file."""
    with suppress(OSError), path.open(errors="replace") as file:
        return file.read() if file.read(2) == "#!" else ""
    return ""
