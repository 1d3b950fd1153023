"""The sandbox: read-only outside the workspace, with chosen paths hidden and no network unless asked."""

import os
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Literal, Protocol

from orchestrator.model.agent import SandboxMode
from orchestrator.model.errors import SetupError
from orchestrator.system import files

CREDENTIALS = (
    *(".ssh", ".gnupg", ".netrc", ".git-credentials", ".config/git/credentials", ".config/gh", ".pgpass"),
    *(".aws", ".azure", ".config/gcloud", ".kube", ".docker/config.json", ".terraform.d", ".vault-token"),
    *(".claude", ".claude.json", ".codex", ".anthropic", ".config/anthropic", ".gemini", ".env"),
    *(".qwen", ".copilot"),
    *(".config/opencode", ".local/share/opencode", ".cache/huggingface/token", ".my.cnf"),
    *(".pypirc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials"),
    *(".password-store", ".local/share/keyrings", ".mozilla", ".config/google-chrome", ".config/chromium"),
    *(".bash_history", ".zsh_history", "Library/Cookies", "Library/Safari"),
    *("Library/Application Support/Google/Chrome", "Library/Application Support/Firefox"),
)
"""Hidden, under the home folder."""
INSTALLER_SETTINGS = (".npmrc", ".yarnrc.yml", ".pip", ".config/pip", ".config/uv")
"""Hidden too, since they may hold a registry's token, except from `setup`, which needs it."""
CREDENTIAL_VARIABLES = (
    *("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GOOGLE_APPLICATION_CREDENTIALS", "AWS_SHARED_CREDENTIALS_FILE"),
    *("KUBECONFIG", "GNUPGHOME", "SSH_AUTH_SOCK"),
)
"""Each names a path that is hidden."""
NETWORK_PATHS = (Path("/etc/resolv.conf"), Path("/run/postgresql"), Path("/run/mysqld"))
CACHE_VARIABLES = ("npm_config_cache", "YARN_CACHE_FOLDER", "PIP_CACHE_DIR", "UV_CACHE_DIR", "GOCACHE")
"""These tools fail or complain when they cannot write to their cache."""
REFUSALS = ("Ip:OutNoRoutes", "Ip6OutNoRoutes", "Tcp:AttemptFails", "Udp:NoPorts")
EMPTY_FILE = Path(__file__).with_name("empty")
"""Stands in for a hidden file. Tools such as Yarn fail on a settings file that they cannot open."""
MOST_WITHHELD = 300
"""Each costs a mount, and bubblewrap takes only so many arguments."""
PROBE_SECONDS = 30
APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
CONTAINER_MARKS = (Path("/.dockerenv"), Path("/run/.containerenv"))
CONTAINER_CURE = (
    "A container forbids it unless started with `--security-opt` for each of seccomp=unconfined, "
    "apparmor=unconfined and systempaths=unconfined, which weakens the container (Docker, Podman)."
)

ROOT = Path("/")

Right = Literal["read", "write", "hidden", "temporary"]


@dataclass(frozen=True)
class Confinement:
    """What one command may reach. `rights` has real paths, outer ones first; all else can only be read."""

    cwd: Path
    network: bool
    rights: Mapping[Path, Right]
    links: Sequence[Path] = ()
    """Symbolic links that lead to a path in `rights` from a folder that is hidden or temporary."""
    nesting: bool = False
    """The command starts a sandbox of its own."""


class Sandbox(Protocol):
    """An operating system's way to confine a command."""

    name: str
    program: str
    temporary: tuple[Path, ...]
    """The folders in which any command may keep temporary files."""
    install: str
    has_own_network: bool
    """Whether a command without the network has a loopback of its own."""

    def options(self, confinement: Confinement) -> list[str]:
        """The arguments of `program` that go before the command."""

    def cure(self, said: str) -> str:
        """What to do when `program` fails with this message."""


class Bubblewrap:
    """The sandbox on Linux. Hidden and temporary folders are replaced by empty ones."""

    name = "bubblewrap"
    program = "bwrap"
    temporary: tuple[Path, ...] = (Path("/tmp"), Path("/var/tmp"), Path("/run"))
    install = "On Debian and Ubuntu, run `apt install bubblewrap`."
    has_own_network = True

    def options(self, confinement: Confinement) -> list[str]:
        # Without --cap-drop, root could mount the file system writable again.
        words = ["--die-with-parent", "--cap-drop", "ALL"]
        if confinement.nesting and os.getuid() == 0:  # Root needs it to map itself into an inner sandbox.
            words += ["--cap-add", "CAP_SETFCAP"]
        rights, last = dict(confinement.rights), []
        if rights.pop(ROOT, None) == "write":
            # Process ids stay the machine's, since scripts name their files in the shared /tmp by them.
            words += ["--unshare-user-try", "--dev-bind", "/", "/"]
        else:
            words += ["--unshare-all", "--share-net"] if confinement.network else ["--unshare-all"]
            words += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
        for path, right in rights.items():
            if right in ("read", "write"):
                words += ["--ro-bind" if right == "read" else "--bind", str(path), str(path)]
            elif path.is_dir():
                words += ["--tmpfs", str(path)]
                if right == "hidden":
                    last += ["--remount-ro", str(path)]
            else:
                words += ["--ro-bind", str(EMPTY_FILE), str(path)]
        for link in confinement.links:
            words += ["--symlink", os.path.realpath(link), str(link)]
        return [*words, *last, "--chdir", str(confinement.cwd), "--"]

    def cure(self, said: str) -> str:
        if any(mark.exists() for mark in CONTAINER_MARKS):
            return CONTAINER_CURE
        if "RTM_NEWADDR" in said or (APPARMOR_SWITCH.exists() and APPARMOR_SWITCH.read_text().strip() == "1"):
            return (
                "AppArmor forbids it, as on Ubuntu 24.04. Put `abi <abi/4.0>, profile bwrap /usr/bin/bwrap "
                "flags=(unconfined) { userns, }` in /etc/apparmor.d/bwrap, and load that file with "
                "`sudo apparmor_parser -r`."
            )
        return f"It needs user namespaces: see `sysctl user.max_user_namespaces`. {CONTAINER_CURE}"


class Seatbelt:
    """The sandbox on macOS. It can only refuse access, so the temporary folders are the machine's own."""

    name = "sandbox-exec"
    program = "sandbox-exec"
    temporary: tuple[Path, ...] = (Path("/tmp"), Path("/var/tmp"), Path("/var/folders"))
    install = "It is part of macOS: put /usr/bin on the PATH."
    has_own_network = False

    def options(self, confinement: Confinement) -> list[str]:
        rules = [
            "(version 1)",
            "(allow default)",
            "(deny file-write*)",
            '(allow file-write* (subpath "/dev"))',
            '(allow process-exec (with no-sandbox) (literal "/bin/ps"))',  # it is setuid
        ]
        if not confinement.network:
            rules += ["(deny network-outbound)", '(allow network-outbound (remote ip "localhost:*"))']
        words = []
        for number, (path, right) in enumerate(confinement.rights.items()):  # the last matching rule decides
            words += ["-D", f"P{number}={path}"]  # as a parameter, a path needs no quoting
            where, writes = f'(subpath (param "P{number}"))', right in ("write", "temporary")
            # Metadata stays readable, since the way to a workspace leads through a hidden folder.
            rules.append(f"({'deny' if right == 'hidden' else 'allow'} file-read-data {where})")
            if right == "hidden" and path.is_file():  # so that tools take it for a missing one
                rules.append(f"(deny file-read-metadata {where})")
            rules.append(f"({'allow' if writes else 'deny'} file-write* {where})")
            if writes:
                rules.append(f"(allow network-outbound (remote unix-socket {where}))")
        for number, parent in enumerate(confinement.cwd.parents):  # Bun lists them
            words += ["-D", f"U{number}={parent}"]
            rules.append(f'(allow file-read-data (literal (param "U{number}")))')
        words += ["-p", "\n".join(rules)]
        if confinement.network:
            return words
        # Java would reach the loopback as ::ffff:127.0.0.1, which `localhost` does not match.
        java = 'export JAVA_TOOL_OPTIONS="-Djava.net.preferIPv4Stack=true ${JAVA_TOOL_OPTIONS-}"; exec "$@"'
        return [*words, "/bin/sh", "-c", java, "sh"]

    def cure(self, said: str) -> str:
        return "Sandboxes do not nest on macOS: start orchestrator outside any agent's sandboxed shell."


def system_sandbox() -> Sandbox:
    return Seatbelt() if sys.platform == "darwin" else Bubblewrap()


def sandbox_problem() -> str | None:
    """Why there is no sandbox here and what cures that, as sentences. None if there is one."""
    return _probe(sys.platform, os.environ.get("PATH"))


@lru_cache
def _probe(_platform: str, _search_path: str | None) -> str | None:
    sandbox = system_sandbox()
    if shutil.which(sandbox.program) is None:
        return f"{sandbox.name} is not installed. {sandbox.install}"
    try:
        trial = confine(":", cwd=Path("/usr"), env={}, network=False)
        done = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, timeout=PROBE_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{sandbox.name} does not start: {error}."
    said = done.stderr.decode(errors="replace").strip()
    return f"{sandbox.name} does not work here ({said}). {sandbox.cure(said)}" if done.returncode else None


def nests() -> bool:
    """Whether a command in the sandbox can start a sandbox of its own, as it never can on macOS."""
    return sys.platform != "darwin" and sandbox_problem() is None and _probe_nesting()


@lru_cache
def _probe_nesting() -> bool:
    inner = [Bubblewrap.program, "--unshare-user", "--unshare-net", "--ro-bind", "/", "/", "true"]
    trial = confine(inner, cwd=Path("/usr"), env=os.environ, network=True, nesting=True)
    with suppress(subprocess.SubprocessError):
        subprocess.run(
            trial, stdin=subprocess.DEVNULL, capture_output=True, timeout=PROBE_SECONDS, check=True
        )
        return True
    return False


def is_on(mode: SandboxMode) -> bool:
    """Whether commands run in the sandbox. Raises SetupError if it is required and unavailable."""
    if mode == "off":
        return False
    problem = sandbox_problem()
    if problem and mode == "required":
        raise SetupError(f"the workflow has `sandbox: required`, but {problem} Or use `sandbox: auto`.")
    return problem is None


def credentials(*, installing: bool) -> list[Path]:
    """The paths at which this user's credentials may lie."""
    names = CREDENTIALS if installing else CREDENTIALS + INSTALLER_SETTINGS
    moved = [Path(os.environ[name]) for name in CREDENTIAL_VARIABLES if os.environ.get(name)]
    return [*(files.home() / name for name in names), *moved]


def confine(
    command: str | Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    network: bool,
    readable: Iterable[Path] = (),
    writable: Iterable[Path] = (),
    hidden: Iterable[Path] = (),
    withheld: Collection[Path] = (),
    temporary: Iterable[Path] = (),
    write_all_but: Iterable[Path] | None = None,
    nesting: bool = False,
) -> list[str]:
    """The arguments that run `command` in the sandbox, through `sh` if it is a string. Start them in `cwd`.

    Of two nested paths, the inner one decides. For one path, `writable` beats `hidden`, which beats
    `readable` and the programs on the PATH, which beat `withheld`. With `write_all_but`, the rest of the
    machine can be written to, its temporary folders included.
    """
    sandbox = system_sandbox()
    opened, home = [cwd, *writable], _real(files.home())
    needed = [*_tools(env, sandbox), *(NETWORK_PATHS if network else ())]
    tools = filter(os.path.exists, dict.fromkeys(needed))
    inside = tuple(f"{path}/" for path in opened)
    shown = [*readable, *(path for path in tools if not f"{os.path.realpath(path)}/".startswith(inside))]
    concealed = [part for path in hidden if os.access(path, os.F_OK) for part in _hideable(path, shown, home)]
    asked: list[tuple[Right, Iterable[Path]]]
    if write_all_but is None:
        few = files.fewest(withheld, MOST_WITHHELD)
        concealed += few.difference(withheld)
        asked = [("temporary", [*sandbox.temporary, *temporary]), ("hidden", few), ("read", shown)]
    else:
        shown = [path for path in shown if any(map(_real(path).is_relative_to, map(_real, concealed)))]
        fixed = [part for path in write_all_but for part in _hideable(path, (), home)]
        asked = [("write", [ROOT, home]), ("read", [*fixed, *shown])]
    asked += [("hidden", concealed), ("write", opened)]
    wanted = {_real(path): right for right, paths in asked for path in paths if os.access(path, os.F_OK)}
    rights: dict[Path, Right] = {}
    for path in sorted(wanted):
        if wanted[path] != _right(path, rights):
            rights[path] = wanted[path]
    steps = {step for path in (*shown, *opened) for step in (path, *path.parents)}
    links = {_real(step.parent) / step.name for step in steps if os.path.islink(step)}  # noqa: PTH114
    lost = sorted(link for link in links if _right(link, rights) in ("hidden", "temporary"))
    return [
        shutil.which(sandbox.program) or sandbox.program,
        *sandbox.options(Confinement(cwd, network, rights, lost, nesting)),
        *("/usr/bin/env", *(_temporary_variables(env, rights, cwd) if write_all_but is None else ())),
        # `env` would take a program with `=` in its path for a variable.
        *("/bin/sh", "-c", *([command] if isinstance(command, str) else ['exec "$@"', "sh", *command])),
    ]


def counting_refusals(line: str, counters: Path) -> list[str]:
    """A command that runs `line` and saves its network's counters: before, and after a failure."""
    save = "cat /proc/net/snmp /proc/net/snmp6 2>/dev/null"
    script = f'{save} >"$2.before"; /bin/sh -c "$1" || {{ status=$?; {save} >"$2"; exit $status; }}'
    return ["/bin/sh", "-c", script, "sh", line, str(counters)]


def refused_any(counters: Path) -> bool:
    """Whether the saved counters show a connection that found no route, or nothing listening."""
    before, after = _counts(counters.with_suffix(".before")), _counts(counters)
    return any(after[name] != before.get(name, "0") for name in REFUSALS if name in after)


def _counts(counters: Path) -> dict[str, str]:
    if not counters.is_file():
        return {}
    rows = [row.split() for row in counters.read_text(errors="replace").splitlines()]
    # IPv4's have a row of names above each row of numbers, and IPv6's one pair in each row.
    counts = {row[0]: row[1] for row in rows if len(row) == 2}
    for names, numbers in pairwise(rows):
        if names[:1] == numbers[:1]:
            counts |= {names[0] + name: number for name, number in zip(names, numbers, strict=False)}
    return counts


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _hideable(path: Path, shown: Sequence[Path], home: Path) -> list[Path]:
    """`path`, or if programs cannot do without that folder, what they can do without in it."""
    if _real(path) == ROOT:
        return [child for child in path.iterdir() if child.is_file()]
    if _real(path) == home:
        needed = {_real(each) for each in (*shown, path / "Library")}
        return [child for child in path.iterdir() if child.name[0] != "." and _real(child) not in needed]
    return [path]


def _right(path: Path, rights: Mapping[Path, Right]) -> Right:
    return next((rights[step] for step in (path, *path.parents) if step in rights), "read")


def _temporary_variables(env: Mapping[str, str], rights: Mapping[Path, Right], cwd: Path) -> Iterator[str]:
    """Point TMPDIR and the caches at a temporary folder, unless they name a writable one."""
    # A task file kept in /tmp itself makes that folder read-only.
    temp = next((path for path in system_sandbox().temporary if rights.get(_real(path)) == "temporary"), cwd)
    folders = {"TMPDIR": temp} | {name: temp / ".cache" / name for name in CACHE_VARIABLES}
    for name, folder in folders.items():
        if not env.get(name) or _right(_real(Path(env[name])), rights) != "write":
            yield f"{name}={folder}"


def _tools(env: Mapping[str, str], sandbox: Sandbox) -> Iterator[Path]:
    """The folders of programs and their libraries, which stay readable in a hidden or temporary folder."""
    yield from (files.home(), Path(sys.prefix), Path(sys.base_prefix), Path("/run/current-system"))
    for name in ("PATH", "PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH", "SSL_CERT_FILE", "PIP_FIND_LINKS"):
        for entry in map(Path, env.get(name, "").split(os.pathsep)):
            if entry.is_absolute():
                yield entry
                if entry.name in ("bin", ".bin"):
                    prefixes = (entry.parent, _real(entry / "python").parent.parent)
                    yield from (prefix for prefix in prefixes if prefix not in sandbox.temporary)
