"""Runs one check once in a workspace, and collects its output and its test report."""

import asyncio
import glob
import os
import posixpath
import re
import shlex
import stat
import sys
import tempfile
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.gate.checks.protection import Protection
from orchestrator.gate.checks.runners import RUNNERS, pytest
from orchestrator.gate.checks.runners.junit import read_reports
from orchestrator.gate.checks.runners.pipes import INSIDE_A_TEST, collecting, read_records
from orchestrator.gate.checks.runners.report import Report, Tests, without_colour
from orchestrator.gate.checks.runners.runner import HOOKS
from orchestrator.gate.shell import steps
from orchestrator.model.artifact import FileChange
from orchestrator.model.task import CheckSpec
from orchestrator.system.capacity import was_killed
from orchestrator.system.secrets import mask
from orchestrator.workspace.workspaces import Workspace

_OWN_REPORT = re.compile(r"""\s--junit-?xml[= ]["']?([^\s"';&|]+)["']?""")
SOURCE = re.compile(r"\.(py|[cm]?[jt]sx?|rb|go|php|rs|java|kt)$")
_ReportSource = tuple[str, str, str]
"""A runner, a glob for the JUnit XML that it leaves in the workspace, and what goes before those ids."""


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

    @property
    def tests(self) -> Tests:
        return self.report.tests if self.report else {}

    @property
    def finished(self) -> bool:
        return not (self.timed_out or was_killed(self.code, self.output))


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
    workspace: Workspace, check: CheckSpec, protection: Protection, options: Sequence[str] = ()
) -> Execution:
    """Run `check`. Any runner that it starts, however deep, reports each test. `options` are for pytest."""
    junit = junit_path(check)
    _lay_out(workspace, check)
    names = {*await workspace.names(), *check.files}
    sources = [("junit", junit, "")] if junit else _report_sources(names)
    for name in [name for _, pattern, _ in sources for name in _reports(workspace, pattern)]:
        workspace.remove(name)
    watched = [name for name in names if SOURCE.search(name) and protection.covers(name)]
    stamps = _stamps(workspace.path, watched)
    with tempfile.TemporaryDirectory(prefix="orchestrator-report-", ignore_cleanup_errors=True) as made:
        folder = Path(made).resolve()
        with collecting(folder / "results") as records, collecting(folder / pytest.PIPE_NAME) as xml:
            done = await workspace.run(
                _shell_line(check),
                timeout=check.timeout,
                env=_variables(workspace, check, folder, options),
                passed=[name for name in check.env if name != "PYTEST_ADDOPTS"],
                network=check.network,
                readable=[HOOKS],
                writable=[folder],
            )
    output = re.sub(
        rf"(?m)^-+ generated xml file: {re.escape(str(folder))}.*\n", "", without_colour(done.stdout)
    )
    output = output.replace(f"{workspace.path}/", "")
    report = await asyncio.to_thread(_read, workspace, bytes(records), bytes(xml), sources)
    for runner in RUNNERS:
        runner.read_output(output, report)
    return Execution(
        code=done.code,
        output=output,
        timed_out=done.timed_out,
        sandboxed=workspace.sandboxed,
        report=report if report.runners else None,
        rewritten=tuple(sorted({name for name, _ in _stamps(workspace.path, watched) ^ stamps})),
    )


def _shell_line(check: CheckSpec) -> str:
    """The check's command after the runners' hooks, and without pytest's stop at the first failure."""
    run = check.run
    for step in steps(run):
        if step.runs_pytest:
            run = run.replace(step.text, pytest.FAILURE_LIMIT.sub("--maxfail=0", step.text))
    preparing = [f"unset {' '.join(INSIDE_A_TEST)}"]
    if not junit_path(check):
        run = _OWN_REPORT.sub("", run)
        preparing += [line for runner in RUNNERS for line in runner.shell]
    return "; ".join([*preparing, run])


def _variables(
    workspace: Workspace, check: CheckSpec, folder: Path, options: Sequence[str]
) -> dict[str, str]:
    inherited = os.environ.get("PYTEST_ADDOPTS", "") if "PYTEST_ADDOPTS" in check.env else ""
    report = [] if junit_path(check) else [f"--junitxml={folder / pytest.PIPE_NAME}"]
    return {
        "PYTEST_ADDOPTS": f"{inherited} {shlex.join([*pytest.OPTIONS, *options, *report])}".strip(),
        "ORCHESTRATOR_RESULTS": str(folder / "results") if report else "",
        "ORCHESTRATOR_TOP": str(workspace.path.resolve()),
        "ORCHESTRATOR_HOOKS": str(HOOKS),
        "ORCHESTRATOR_PYTHON": sys.executable,
    }


def _report_sources(names: Collection[str]) -> list[_ReportSource]:
    return [
        (
            runner.name,
            f"{glob.escape(folder)}/**/TEST-*.xml",
            "".join(f"{top}::" for top in folder.rsplit("/", 2)[:-2]),
        )
        for runner in RUNNERS
        for folder in sorted(runner.report_folders(names))
    ]


def _read(workspace: Workspace, records: bytes, xml: bytes, sources: Iterable[_ReportSource]) -> Report:
    report = Report(runners={"pytest"} if xml else set())
    read_records(records, report)
    read_reports(filter(None, re.split(rb"(?=<\?xml )", xml)), report)
    for runner, pattern, prefix in sources:
        for name in _reports(workspace, pattern):
            if (document := workspace.read(name)) is not None:
                report.runners.add(runner)
                read_reports([document], report, prefix)
    top = f"{workspace.path}/"
    report.messages = {test: mask(text.replace(top, "")) for test, text in report.messages.items()}
    return report


def _lay_out(workspace: Workspace, check: CheckSpec) -> None:
    for name, content in check.files.items():
        workspace.write(name, content)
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
        with suppress(OSError):
            stamps.add((name, os.lstat(f"{top}/{name}").st_ctime_ns))
    return stamps
