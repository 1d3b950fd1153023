"""Runs one check in a workspace, reads its report, and finds what kept it from starting."""

import asyncio
import difflib
import fcntl
import os
import posixpath
import re
import shlex
import stat
import tempfile
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrator.gate.checks.runners.junit import Report, read_reports
from orchestrator.gate.checks.runners.pytest import INSIDE_A_TEST, report_pipe
from orchestrator.gate.protection import Protection, is_test
from orchestrator.gate.shell import mentions, sounds_like_a_check, steps
from orchestrator.model.artifact import FileChange
from orchestrator.model.errors import SetupError
from orchestrator.model.task import DEFAULT_OUTPUT, CheckSpec, TaskSpec
from orchestrator.workspace.workspaces import Workspace

# One test file that cannot be imported must not hide the rest, and only xunit1 names each test's file.
PYTEST_OPTIONS = ("--continue-on-collection-errors", "-o", "junit_family=xunit1")

_OWN_REPORT = re.compile(r"""\s--junit-?xml[= ]["']?([^\s"';&|]+)["']?""")
_SOURCE = re.compile(r"\.(py|[cm]?[jt]sx?|rb|go|php)$")


@dataclass(frozen=True, slots=True)
class Execution:
    """What happened, before anything is concluded from it."""

    code: int
    output: str
    timed_out: bool
    sandboxed: bool
    report: Report | None
    rewritten: tuple[str, ...]
    """Protected source files that changed while the check ran."""


def put_back(workspace: Workspace, changes: Iterable[FileChange]) -> None:
    """Undo `changes`. Additions go first, since one may stand where a folder was."""
    for change in sorted(changes, key=lambda change: change.before is not None):
        if change.before is None:
            workspace.remove(change.path)
        else:
            workspace.write(change.path, change.before)


def junit_path(check: CheckSpec) -> str | None:
    """The check's `junit`, or a report that one of its steps asks of pytest and a later one reads."""
    own = _OWN_REPORT.search(check.run)
    return check.junit or (own[1] if own and check.run.count(own[1]) > 1 else None)


async def execute(
    workspace: Workspace, check: CheckSpec, protection: Protection, options: Sequence[str]
) -> Execution:
    """Run `check`. Any pytest that it starts, however deep, takes its options from the environment."""
    junit = junit_path(check)
    _lay_out(workspace, check, junit)
    names = {*await workspace.names(), *check.files}
    watched = [name for name in names if _SOURCE.search(name) and protection.covers(name)]
    stamps = _stamps(workspace.path, watched)
    with report_pipe() as pipe:
        inherited = os.environ.get("PYTEST_ADDOPTS", "") if "PYTEST_ADDOPTS" in check.env else ""
        added = shlex.join([*PYTEST_OPTIONS, *options])
        done = await workspace.run(
            f"unset {INSIDE_A_TEST}; {check.run if junit else _OWN_REPORT.sub('', check.run)}",
            timeout=check.timeout,
            env={"PYTEST_ADDOPTS": f"{inherited} {added} {'' if junit else pipe.option}".strip()},
            passed=[name for name in check.env if name != "PYTEST_ADDOPTS"],
            network=check.network,
            writable=[pipe.folder],
        )
        documents = pipe.documents()
    if junit:
        documents = [
            data for name in _reports(workspace, junit) if (data := workspace.read(name)) is not None
        ]
    output = re.sub(rf"(?m)^-+ generated xml file: {re.escape(str(pipe.folder))}.*\n", "", done.stdout)
    return Execution(
        code=done.code,
        output=re.sub(rf"{re.escape(str(workspace.path))}/", "", output),
        timed_out=done.timed_out,
        sandboxed=workspace.sandboxed,
        report=await asyncio.to_thread(read_reports, documents) if documents else None,
        rewritten=tuple(sorted({name for name, _ in _stamps(workspace.path, watched) ^ stamps})),
    )


def _lay_out(workspace: Workspace, check: CheckSpec, junit: str | None) -> None:
    for name, content in check.files.items():
        workspace.write(name, content)
    for name in _reports(workspace, junit) if junit else ():
        workspace.remove(name)
    # A reply, or a file given as text, has no mode of its own.
    for step in steps(check.run):
        if step.kind == "script" and step.text.split()[0] == step.program:
            _make_executable(workspace, step.locate(step.program))


def _make_executable(workspace: Workspace, name: str) -> None:
    path = (workspace.path / name).resolve()
    if path.is_relative_to(workspace.path.resolve()) and path.is_file() and not os.access(path, os.X_OK):
        path.chmod(path.stat().st_mode | stat.S_IXUSR)


def _reports(workspace: Workspace, pattern: str) -> list[str]:
    """The files of the workspace that `pattern` names: one file, a glob, or a folder of reports."""
    top, pattern = workspace.path, posixpath.normpath(pattern)
    if pattern.startswith(("/", "../")):
        return []
    found = top.glob(f"{pattern}/*.xml" if (top / pattern).is_dir() else pattern)
    inside = (path for path in found if path.parent.resolve().is_relative_to(top.resolve()))
    return sorted(path.relative_to(top).as_posix() for path in inside if path.is_symlink() or path.is_file())


def _stamps(top: Path, names: Sequence[str]) -> set[tuple[str, int]]:
    """The time of the last change, which a program cannot set back."""
    stamps = set()
    for name in names:
        try:
            stamps.add((name, os.lstat(f"{top}/{name}").st_ctime_ns))
        except OSError:
            continue
    return stamps


TYPO_LIKENESS = 0.85
TAIL = 4000

_SHELL = r"^(?:\S*/)?(?:(?:ba|da|z)?sh|make(?:\[\d+\])?|env|timeout)(?:: (?:line )?\d+)?: "
_PYTEST = r"^(?:\S*py\.?test(?:\.main\(\))?|__main__\.py|\S+ -m pytest): "
_SIGNS = tuple(
    (kind, codes, re.compile(pattern, re.MULTILINE))
    for kind, codes, pattern in (
        (
            "program",
            (2, 127),
            _SHELL + r"(?:exec: )?['\u2018]?([^:'\u2019\s]+)\W?: (?:(?:command )?not found|No such)",
        ),
        ("program", (126,), _SHELL + r"([^:\n]+): Permission denied"),
        ("program", (2,), r"^error: Failed to spawn: `(.+)`"),
        ("module", (1, 2), r"^\S*(?:python|pypy)[\d.]*: No module named ([\w.]+)"),
        ("file", (2,), r"^\S+: can't open file '(.+)': \[Errno 2\]"),
        ("file", (2, 127), _SHELL + r"(?:\.: )?(?:cannot open|Can't open) ([^:\n]+)"),
        ("file", (1,), r"^Error: Cannot find module '(.+)'\n(?:.*\n){1,20}?\s*requireStack: \[\]"),
        ("file", (2, 4), r"^ERROR: file or directory not found: ([^:\n]+)"),
        ("file", (2,), r"^make: \*\*\* No targets specified and no (makefile) found"),
        ("test", (2, 4), r"^ERROR: not found: \S+::(\w+)"),
        ("target", (2,), r"^make: \*\*\* No rule to make target [`']([^']+)'\.\s+Stop"),
        ("target", (1,), r'^npm (?:error|ERR!) Missing script: "?([^"\n]+)'),
        (
            "usage",
            (2, 4),
            _PYTEST + r"error: (?:unrecognized arguments: |argument )([^\s:/]+)",
        ),
        ("usage", (2, 4), r"^ERROR: Wrong expression passed to '(-[km])'"),
        ("usage", (2,), _SHELL + r"(?:-c: line \d+: )?([Ss]yntax error|unexpected EOF)"),
    )
)
_ASKS_FOR_TESTS = re.compile(r"\b(write|add|create|include|with)\b[^.\n]{0,60}\btests?\b", re.IGNORECASE)
_RUNNERS = ("pytest", "coverage", "mypy", "ruff", "tox")


@dataclass(frozen=True, slots=True)
class Obstacle:
    """What kept a check from starting."""

    kind: str
    name: str

    def error(self, check: CheckSpec, run: Execution) -> SetupError:
        if check.hidden:
            what = (
                "its command is misused"
                if self.kind == "usage"
                else f"a {self.kind} that it needs is missing"
            )
            return SetupError(f"The hidden check {check.name} cannot start: {what}. Run it by hand to see.")
        fix = "Mend the command"
        if self.kind != "usage":
            fix += f" or supply the {self.kind} (if the work is to supply it, name it in the prompt)"
        if run.sandboxed and self.kind in ("program", "module"):
            fix += "; if it is installed, the sandbox may be hiding it, so try `sandbox: off`"
        lines = [line for line in run.output[-TAIL:].splitlines() if self.name in line]
        said = lines[0].strip() if lines else self.name
        return SetupError(f"The check {check.name} cannot start: {said}\n{fix}.")


def obstacle(run: Execution) -> Obstacle | None:
    """What the shell or the runner complained of, if it did not get as far as the work."""
    for kind, codes, sign in _SIGNS:
        if run.code in codes and (found := sign.search(run.output[-TAIL:])):
            return Obstacle("file" if kind == "program" and "/" in found[1] else kind, found[1])
    return None


def is_for_the_work(task: TaskSpec, check: CheckSpec, missing: Obstacle, names: Sequence[str]) -> bool:
    """Whether the worker is expected to supply what is missing. `names` are the files at the start."""
    name, output = posixpath.normpath(missing.name), task.output or DEFAULT_OUTPUT
    if missing.kind == "usage" or name in _RUNNERS or name.startswith("/"):
        return False
    if missing.kind == "program":  # only a changed manifest can bring one
        return bool(task.setup) and mentions(task, name)
    spellings = {name, f"{name}.js", name.replace(".", "/") + ".py", name.replace("makefile", "Makefile")}
    if any(f"/{each}/" in f"/{output}/" or mentions(task, each) for each in spellings):
        return True
    if missing.kind == "test" and is_test(output):
        return True
    if task.output or task.read_only or check.hidden or _is_typo(name, names):
        return False
    if sounds_like_a_check(name):
        return any(_ASKS_FOR_TESTS.search(text) for text in (task.prompt, *task.criteria))
    return missing.kind in ("file", "module") and not is_test(name) and _is_run(check, name)


def step_with(check: CheckSpec, missing: Obstacle) -> str | None:
    """The step that names what is missing, alone but for those that prepare for it."""
    preparing: list[str] = []
    for step in steps(check.run):
        if missing.name in (step.program, *step.arguments, step.text.split()[0]):
            return " && ".join([*preparing, step.text])
        if step.prepares:
            preparing.append(step.text)
    return None


def _is_typo(name: str, names: Sequence[str]) -> bool:
    folder, base = posixpath.split(name)
    siblings = [posixpath.basename(each) for each in names if posixpath.dirname(each) == folder]
    return bool(difflib.get_close_matches(base, siblings, cutoff=TYPO_LIKENESS))


def _is_run(check: CheckSpec, name: str) -> bool:
    """A script or module that the check starts is the work, unless it sounds like a check itself."""
    started = [step for step in steps(check.run) if step.kind != "program"]
    return any(name in (posixpath.normpath(step.program), step.locate(step.program)) for step in started)


POLL_SECONDS = 0.05


@asynccontextmanager
async def machine_lock() -> AsyncIterator[None]:
    """The system frees it when its holder dies."""
    # /tmp comes first because TMPDIR can differ from one process to the next.
    folder = "/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    path = Path(folder, f"orchestrator-exclusive-{os.getuid()}.lock")
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except OSError as error:
        raise SetupError(f"Cannot open {path} for an exclusive check: {error.strerror}.") from error
    try:
        while not _take(descriptor):
            await asyncio.sleep(POLL_SECONDS)
        yield
    finally:
        os.close(descriptor)


def _take(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
