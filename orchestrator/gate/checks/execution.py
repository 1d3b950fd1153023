"""Runs one check once in a workspace, and collects its output and its test report."""

import asyncio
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
from orchestrator.gate.protection import Protection
from orchestrator.gate.shell import steps
from orchestrator.model.artifact import FileChange
from orchestrator.model.errors import SetupError
from orchestrator.model.task import CheckSpec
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
