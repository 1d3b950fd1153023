"""The bubblewrap sandbox: read-only outside the workspace, credentials hidden, no network unless asked."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path

from orchestrator.model.errors import SetupError
from orchestrator.model.workflow import SandboxMode

CREDENTIALS = (
    *(".ssh", ".gnupg", ".netrc", ".git-credentials", ".config/git/credentials", ".config/gh", ".pgpass"),
    *(".aws", ".azure", ".config/gcloud", ".kube", ".docker/config.json", ".terraform.d", ".vault-token"),
    *(".claude", ".claude.json", ".codex", ".anthropic", ".config/anthropic", ".gemini", ".env"),
    *(".config/opencode", ".local/share/opencode", ".cache/huggingface/token", ".my.cnf"),
    *(".pypirc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials"),
    *(".password-store", ".local/share/keyrings", ".mozilla", ".config/google-chrome", ".config/chromium"),
    *(".bash_history", ".zsh_history"),
)
"""Hidden, under the home folder."""
INSTALLER_SETTINGS = (".npmrc", ".yarnrc.yml", ".pip", ".config/pip", ".config/uv")
"""Hidden too, since they may hold a registry's token, except from `setup`, which needs it."""
CREDENTIAL_VARIABLES = (
    *("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GOOGLE_APPLICATION_CREDENTIALS", "AWS_SHARED_CREDENTIALS_FILE"),
    *("KUBECONFIG", "GNUPGHOME", "SSH_AUTH_SOCK"),
)
"""Each names a path that is hidden."""
PRIVATE = (Path("/tmp"), Path("/var/tmp"), Path("/run"))
"""Replaced by empty folders: the real ones hold other programs' files and sockets."""
NETWORK_PATHS = (Path("/etc/resolv.conf"), Path("/run/postgresql"), Path("/run/mysqld"))
CACHE_VARIABLES = ("npm_config_cache", "YARN_CACHE_FOLDER", "PIP_CACHE_DIR", "UV_CACHE_DIR", "GOCACHE")
"""These tools fail or complain when they cannot write to their cache."""
PROBE_SECONDS = 30

# Without --cap-drop, root could mount the file system writable again.
_ISOLATION = (
    *("--unshare-all", "--die-with-parent", "--cap-drop", "ALL"),
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
)


def sandbox_problem() -> str | None:
    """Why bubblewrap cannot be used here, or None if it can."""
    if sys.platform != "linux":
        return "bubblewrap runs only on Linux"
    return _probe(os.environ.get("PATH"))


@lru_cache
def _probe(search_path: str | None) -> str | None:
    program = shutil.which("bwrap", path=search_path)
    if program is None:
        return "bubblewrap is not installed (on Debian and Ubuntu: apt install bubblewrap)"
    try:
        trial = [program, *_ISOLATION, "/bin/sh", "-c", ":"]
        done = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, timeout=PROBE_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap does not start: {error}"
    said = done.stderr.decode(errors="replace").strip()
    return f"bubblewrap does not work here: {said}" if done.returncode else None


def is_on(mode: SandboxMode) -> bool:
    """Whether commands run in the sandbox. Raises SetupError if it is required and unavailable."""
    if mode == "off":
        return False
    problem = sandbox_problem()
    if problem and mode == "required":
        raise SetupError(f"the workflow has `sandbox: required`, but {problem}. Mend that, or use `auto`.")
    return problem is None


def credentials(*, installing: bool) -> list[Path]:
    """The paths at which this user's credentials may lie."""
    names = CREDENTIALS if installing else CREDENTIALS + INSTALLER_SETTINGS
    moved = [Path(os.environ[name]) for name in CREDENTIAL_VARIABLES if os.environ.get(name)]
    return [*(Path.home() / name for name in names), *moved]


def confine(
    command: str,
    *,
    cwd: Path,
    env: Mapping[str, str],
    network: bool,
    readable: Iterable[Path],
    writable: Iterable[Path],
    hidden: Iterable[Path],
) -> list[str]:
    """The arguments that run a shell line in the sandbox. Of two nested paths, the inner one decides."""
    covered = _existing(hidden)
    private = _existing(PRIVATE)
    opened = _existing([cwd, *writable])
    mounts = {path: ["--tmpfs", str(path)] for path in private}
    for path in _existing([*readable, *_tools(env), *(NETWORK_PATHS if network else ())]):
        if _lies_in(path, (*private, *covered)) and not _lies_in(path, opened):
            mounts[path] = ["--ro-bind", str(path), str(path)]
    for path in covered:
        mounts[path] = ["--tmpfs", str(path)] if path.is_dir() else ["--ro-bind", os.devnull, str(path)]
    for path in opened:
        mounts[path] = ["--bind", str(path), str(path)]
    # A task file kept in /tmp itself makes that folder read-only.
    temp = next((path for path in private if "--ro-bind" not in mounts[path]), cwd)
    variables = {"TMPDIR": temp, **{name: temp / ".cache" / name for name in CACHE_VARIABLES}}
    return [
        shutil.which("bwrap") or "bwrap",
        *_ISOLATION,
        *(["--share-net"] if network else []),
        *(word for path in sorted(mounts) for word in mounts[path]),
        *(word for path in covered if "--tmpfs" in mounts[path] for word in ("--remount-ro", str(path))),
        *(word for name, value in variables.items() for word in ("--setenv", name, str(value))),
        *("--chdir", str(cwd), "/bin/sh", "-c", command),
    ]


def _lies_in(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def _existing(paths: Iterable[Path]) -> list[Path]:
    real = (os.path.realpath(path) for path in dict.fromkeys(paths) if os.access(path, os.F_OK))
    return [Path(path) for path in dict.fromkeys(real)]


def _tools(env: Mapping[str, str]) -> Iterator[Path]:
    """The folders of programs and their libraries, which must stay readable even under /tmp."""
    yield from (Path.home(), Path(sys.prefix), Path(sys.base_prefix), Path("/run/current-system"))
    for name in ("PATH", "PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH", "SSL_CERT_FILE", "PIP_FIND_LINKS"):
        for entry in map(Path, env.get(name, "").split(os.pathsep)):
            if entry.is_absolute():
                yield entry
                if entry.name == "bin":
                    prefixes = (entry.parent, Path(os.path.realpath(entry / "python")).parent.parent)
                    yield from (prefix for prefix in prefixes if prefix not in PRIVATE)
