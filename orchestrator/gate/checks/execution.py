"""Runs one check once in a workspace, as it was typed, and collects its output and its test report."""

import asyncio
import glob
import json
import os
import posixpath
import shutil
import stat
import sys
import tempfile
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from orchestrator.gate.checks import reach
from orchestrator.gate.checks.failures import Execution
from orchestrator.gate.checks.protection import Protection
from orchestrator.model.artifact import FileChange
from orchestrator.model.base import digest
from orchestrator.model.task import CheckSpec
from orchestrator.model.text import decode
from orchestrator.system import sandbox
from orchestrator.system.activity import show
from orchestrator.system.copies import file_clock
from orchestrator.system.logs import log
from orchestrator.system.secrets import mask
from orchestrator.toolchains import TOOLCHAINS, line, roles
from orchestrator.toolchains.junit import JUnitReader
from orchestrator.toolchains.pipes import INSIDE_A_TEST, collecting, read_records
from orchestrator.toolchains.report import Report, Results, without_colour
from orchestrator.toolchains.toolchain import HOOKS
from orchestrator.workspace.workspaces import Workspace

LINTERS = tuple(program for each in TOOLCHAINS for program in each.linters)
SETTINGS_DEPTH = 2
"""How many folders deep a project's own settings are looked for."""
_ReportSource = tuple[str, str, str]
"""A runner, a glob for the JUnit XML that it leaves in the workspace, and what goes before those ids."""


def put_back(workspace: Workspace, changes: Iterable[FileChange]) -> None:
    """Undo `changes`. Additions go first, since one may stand where a folder was."""
    for change in sorted(changes, key=lambda change: change.before is not None):
        if change.before is None:
            workspace.remove(change.path)
        else:
            workspace.write(change.path, change.before)


async def execute(
    workspace: Workspace,
    check: CheckSpec,
    protection: Protection,
    *,
    linters_off: bool = False,
    watched: frozenset[str] = frozenset(),
    omitted: frozenset[str] = frozenset(),
) -> Execution:
    """Run `check`. Any runner that it starts, however deep, reports each test.

    With `linters_off`, the linters that the toolchains know do nothing, and succeed. Hooks that can, tell
    what the test files `watched` leave behind, and leave out the units `omitted`.
    """
    show(f"check {check.name}")
    _lay_out(workspace, check)
    services = workspace.task.services_of(check)
    names = {*await workspace.names(), *check.files}
    if linters_off:
        _switch_off_own_linters(workspace)
    sources = [("junit", check.junit, "")] if check.junit else _report_sources(names)
    for name in [name for _, pattern, _ in sources for name in _reports(workspace, pattern)]:
        workspace.remove(name)
    covered = [name for name in names if roles.is_source(name) and protection.covers(name)]
    contents = await asyncio.to_thread(_contents, workspace, covered)
    marks = await asyncio.to_thread(reach.file_marks, workspace.path, names) if watched else set()
    with tempfile.TemporaryDirectory(prefix="orchestrator-report-", ignore_cleanup_errors=True) as made:
        folder = Path(made).resolve()
        listings = _listed(folder, WATCHED=watched, OMITTED=omitted)
        is_counted = workspace.sandboxed and not check.network
        with collecting(folder / "results") as records:
            done = await workspace.run(
                sandbox.counting_refusals(check.run, folder / "network") if is_counted else check.run,
                timeout=check.timeout,
                passed=check.env,
                network=check.network,
                readable=[HOOKS],
                writable=[folder],
                adjust=lambda given: _hooked(workspace.path, check, folder, linters_off, given) | listings,
                masked=False,
                services=services,
                is_shown=not check.hidden,
            )
        was_refused = sandbox.refused_any(folder / "network")
    output = without_colour(done.stdout).replace(f"{workspace.path}/", "")
    # With `junit`, a hook still keeps a runner from stopping early, but the XML says how the tests ended.
    told = b"" if check.junit else bytes(records)
    report = await asyncio.to_thread(_read, workspace, told, sources, names, output)
    rewritten = contents - await asyncio.to_thread(_contents, workspace, covered)
    has_reached_out = bool(watched) and (
        marks != await asyncio.to_thread(reach.file_marks, workspace.path, names)
        or await asyncio.to_thread(reach.is_named_elsewhere, watched, names, workspace.read)
    )
    log.debug(
        "check ran",
        check=check.name,
        line=None if check.hidden else check.run,
        status=done.code,
        runners=report and sorted(report.runners),
        tests=report and len(report.tests),
        leaked=sorted({*report.units.values()} - report.contained - omitted) if report and watched else None,
        has_reached_out=has_reached_out,
    )
    return Execution(
        code=done.code,
        output=mask(output),
        report=report,
        timed_out=done.timed_out,
        sandboxed=workspace.sandboxed,
        as_expected=check.expect is None or check.expect in output or (linters_off and not report),
        was_refused=was_refused,
        services=tuple(each.name for each in services),
        rewritten=tuple(sorted(name for name, _ in rewritten)),
        has_test_files=any(map(roles.is_test, names)),
        watched=watched,
        has_reached_out=has_reached_out,
    )


def _listed(folder: Path, **lists: frozenset[str]) -> dict[str, str]:
    """Write each list to a file, since it may be too long for a variable. Gives variables that name them."""
    for name, units in lists.items():
        (folder / name).write_bytes(os.fsencode("\n".join(units)))
    return {f"ORCHESTRATOR_{name}": str(folder / name) if units else "" for name, units in lists.items()}


def _hooked(
    top: Path, check: CheckSpec, folder: Path, linters_off: bool, given: Mapping[str, str]
) -> dict[str, str]:
    """The check's variables, with each toolchain's hooks in place. Shims are made in `folder`."""
    withheld = {*INSIDE_A_TEST, "PYTEST_ADDOPTS"} - set(check.env)
    variables = {name: value for name, value in given.items() if name not in withheld}
    variables |= {
        "ORCHESTRATOR_RESULTS": str(folder / "results"),
        "ORCHESTRATOR_SHIMS": str(folder),
        "ORCHESTRATOR_TOP": str(top.resolve()),
        "ORCHESTRATOR_HOOKS": str(HOOKS),
        "ORCHESTRATOR_PYTHON": sys.executable,
        "ORCHESTRATOR_PROGRAMS": " ".join(each.words[0] for each in line.commands(check.run)),
        "ORCHESTRATOR_KNOWN_FAILURES": json.dumps(check.known_failures),
        "ORCHESTRATOR_LINTERS_OFF": " ".join(LINTERS) if linters_off else "",
    }
    toolchains = [each for each in TOOLCHAINS if each.works_beside_junit or not check.junit]
    shims = {program: script for each in toolchains for program, script in each.shims.items()}
    if linters_off:
        shims |= dict.fromkeys(LINTERS, "succeed.sh")
    for toolchain in toolchains:
        variables |= toolchain.attach(variables, top)
    for program, script in shims.items():
        if shutil.which(program, path=given["PATH"]):
            (own := folder / script / program).mkdir(parents=True)
            (own / program).symlink_to(HOOKS / "shim")
            variables["PATH"] = f"{own}{os.pathsep}{variables['PATH']}"
    return variables


def _switch_off_own_linters(workspace: Workspace) -> None:
    """Package managers put the workspace's own programs before any shim."""
    for installed in (*workspace.made, ".venv", "node_modules"):
        for name in (f"{installed}/{folder}/{program}" for folder in ("bin", ".bin") for program in LINTERS):
            if os.path.lexists(workspace.path / name):
                workspace.write(name, b"#!/bin/sh\n")


def _report_sources(names: Collection[str]) -> list[_ReportSource]:
    return [
        (
            runner,
            f"{glob.escape(folder)}/**/TEST-*.xml",
            "".join(f"{top}::" for top in folder.rsplit("/", 2)[:-2]),
        )
        for toolchain in TOOLCHAINS
        for runner, folder in toolchain.report_folders(names)
    ]


def _read(
    workspace: Workspace,
    records: bytes,
    sources: Iterable[_ReportSource],
    names: Collection[str],
    output: str,
) -> Report | None:
    results = Results()
    read_records(records, results)
    for runner, pattern, prefix in sources:
        for name in _reports(workspace, pattern):
            if (document := workspace.read(name)) is not None:
                JUnitReader(results, runner, prefix, names).read(document)
    for toolchain in TOOLCHAINS:
        toolchain.read_output(output, results)
    return results.report(lambda message: mask(message.replace(f"{workspace.path}/", "")))


def settings_named(workspace: Workspace, check: CheckSpec, names: Iterable[str]) -> set[str]:
    """The files that the line, the project's scripts or its settings give some tool as its settings."""
    found = {
        name
        for each in line.commands(check.run)
        for folder in each.folders
        for name in line.settings_named(check.run, folder)
    }
    for name in names:
        if name.count("/") <= SETTINGS_DEPTH and (
            roles.role(name) in ("setting", "lint setting") or line.configures(check.run, name)
        ):
            found |= line.settings_named(
                decode(workspace.read(name) or b"", "replace"), posixpath.dirname(name)
            )
    return found


def _lay_out(workspace: Workspace, check: CheckSpec) -> None:
    for name, content in check.files.items():
        workspace.write(name, content)
    # A reply, or a file given as text, has no mode of its own.
    for command in line.commands(check.run):
        if "/" in command.words[0]:
            for name in command.locate(command.words[0]):
                _make_executable(workspace, name)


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


def _contents(workspace: Workspace, names: Iterable[str]) -> set[tuple[str, str]]:
    """Each file's hash. One is read again only if it has changed, or could still do so within this tick."""
    contents, top, now = set(), str(workspace.path), file_clock(workspace.path.parent)
    for name in names:
        with suppress(OSError):
            status = os.stat(path := f"{top}/{name}")  # noqa: PTH116 - a Path for each would double the time
            if stat.S_ISREG(status.st_mode):
                hashed = _hash if status.st_ctime_ns < now else _hash.__wrapped__
                contents.add((name, hashed(path, status.st_ino, status.st_ctime_ns)))
    return contents


@lru_cache(roles.PATHS_KEPT)
def _hash(path: str, *_version: int) -> str:
    return digest(Path(path).read_bytes())
