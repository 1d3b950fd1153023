"""Runs a check before any work: once for all tasks with the same start, and again to find flaky tests."""

import asyncio
import fcntl
import json
import os
import re
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from orchestrator.gate.checks.dependencies import refuse_uninstalled, refuse_unlinked
from orchestrator.gate.checks.execution import Execution, execute, junit_path
from orchestrator.gate.checks.failures import failures, is_known, promises_report, sandbox_hint
from orchestrator.gate.checks.protection import Protection
from orchestrator.gate.checks.runners.report import Tests
from orchestrator.gate.checks.startup import is_for_the_work, start_problem, step_with
from orchestrator.model.base import digest
from orchestrator.model.errors import SetupError
from orchestrator.model.grade import Baseline
from orchestrator.model.task import CheckSpec, TaskSpec
from orchestrator.model.text import listed
from orchestrator.model.workflow import SandboxMode
from orchestrator.system.locks import wait_for_lock
from orchestrator.workspace.workspaces import Workspaces

BASELINES_KEPT = 128
RERUNS = 4
"""The most further runs that are spent on telling whether a test flakes."""
RERUN_SECONDS = 120
"""Once they have taken this long, there is no other."""

_START = {"repo", "files", "setup", "protect", "unprotect", "output", "dir"}
_PYTEST_SUMMARY = re.compile(r"\b\d+ (passed|failed)\b.* in \d+\.\d+s")
_CONFTEST_FAILED = "while loading conftest"

_FirstRun = tuple[Execution, list[str]]
"""A check's run before any work, and the files at the start if it could not begin."""


@dataclass(slots=True)
class _SharedRuns:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    first: _FirstRun | None = None
    reruns: list[Tests] = field(default_factory=list)
    rerun_seconds: float = 0


class Baselines:
    """Runs checks without any work. Tasks with the same start share what they showed."""

    def __init__(self, workspaces: Workspaces) -> None:
        self.workspaces = workspaces
        self._kept = lru_cache(BASELINES_KEPT)(lambda key: _SharedRuns())
        self._queue = asyncio.Lock()

    async def of(self, task: TaskSpec, check: CheckSpec, sandbox: SandboxMode) -> Baseline:
        """Raises `SetupError` if no work could pass this check."""
        shared = self._shared(task, check, sandbox)
        async with shared.lock:
            run, names = shared.first = shared.first or await self._run(task, check, sandbox)
        try:
            await refuse_unlinked(self.workspaces.roots.checkout(task), task, check, run)
            return _read(task, check, run, names)
        except SetupError:
            shared.first = None  # the user may mend the machine and resume in this process
            raise

    async def again(self, task: TaskSpec, check: CheckSpec, sandbox: SandboxMode) -> Baseline:
        """`of`, with a new run unless a finished one is known."""
        shared = self._shared(task, check, sandbox)
        if shared.first and not shared.first[0].finished:
            shared.first = None
        return await self.of(task, check, sandbox)

    async def flaky(self, task: TaskSpec, check: CheckSpec, sandbox: SandboxMode, first: Tests) -> set[str]:
        """Those tests that do not always end as in `first`, without any work."""
        shared = self._shared(task, check, sandbox)
        # A red test is most often what the task is about, so it gets one more run only.
        most = 1 if "failed" in first.values() else RERUNS

        def varying() -> set[str]:
            return {
                test for run in shared.reruns for test in first if run.get(test, first[test]) != first[test]
            }

        async with shared.lock:
            while (
                len(varying()) < len(first)
                and len(shared.reruns) < most
                and shared.rerun_seconds < RERUN_SECONDS
            ):
                began = time.monotonic()
                run, _ = await self._run(task, check, sandbox)
                shared.reruns.append(outcomes(check, run))
                shared.rerun_seconds += time.monotonic() - began
        return varying()

    async def refuse_unstartable(
        self, task: TaskSpec, check: CheckSpec, sandbox: SandboxMode, run: Execution
    ) -> None:
        """Raise SetupError if a step cannot start even without the work, which could print anything."""
        missing = start_problem(run)
        step = missing and step_with(check, missing)
        if missing and step:
            alone, names = await self._run(task, check.model_copy(update={"run": step}), sandbox)
            if start_problem(alone) == missing and not is_for_the_work(task, check, missing, names):
                raise missing.error(check, alone)

    @asynccontextmanager
    async def turn(self, check: CheckSpec) -> AsyncIterator[None]:
        """Wait until `check` may run."""
        if check.exclusive:
            async with self._queue:
                with await _machine_lock():
                    yield
        else:
            yield

    def _shared(self, task: TaskSpec, check: CheckSpec, sandbox: SandboxMode) -> _SharedRuns:
        scripts = Protection(task, [check]).scripts
        key = digest(f"{sandbox}{scripts}{task.model_dump_json(include=_START)}{check.model_dump_json()}")
        return self._kept(key)

    async def _run(self, task: TaskSpec, check: CheckSpec, sandbox: SandboxMode) -> _FirstRun:
        async with self.workspaces.open(task, sandbox=sandbox) as workspace, self.turn(check):
            run = await execute(workspace, check, Protection(task, [check]))
            if run.code:
                await refuse_uninstalled(workspace, check, run)
            return run, await workspace.names() if start_problem(run) else []


async def _machine_lock() -> BinaryIO:
    """Wait for the lock that all the user's processes share."""
    # /tmp comes first because TMPDIR can differ from one process to the next.
    folder = "/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    path = Path(folder, f"orchestrator-exclusive-{os.getuid()}.lock")
    try:
        return await wait_for_lock(path, fcntl.LOCK_EX)
    except OSError as error:
        raise SetupError(f"Cannot open {path} for an exclusive check: {error.strerror}.") from error


def outcomes(check: CheckSpec, run: Execution) -> Tests:
    """The result of each test. A check that gives no report counts as one test, under its own name."""
    if run.report:
        return run.report.tests
    return {check.name: "failed" if failures(check, run) else "passed"}


def _read(task: TaskSpec, check: CheckSpec, run: Execution, names: Sequence[str]) -> Baseline:
    missing = start_problem(run)
    if missing and not is_for_the_work(task, check, missing, names):
        raise missing.error(check, run)
    if run.rewritten:
        which = "" if check.hidden else f" ({listed(run.rewritten)})"
        fix = "Make it only read them, or list them under `unprotect`."
        raise SetupError(f"The check {check.name} rewrites protected files{which}. {fix}")
    if check.junit and run.report is None and run.code == 0 and not run.timed_out:
        fix = "Make the command write one there, inside the workspace, or mend `junit`."
        raise SetupError(f"The check {check.name} passes, but writes no report at its `junit` path. {fix}")
    unloaded = run.report.uncollected if run.report else ["conftest.py"] * (_CONFTEST_FAILED in run.output)
    reports = run.report or unloaded or promises_report(check)
    return Baseline(
        tests={check.name: run.tests} if reports else {},
        failing={check.name: tuple(unloaded)} if failures(check, run) else {},
        unfinished=(check.name,) * (not run.finished),
        warnings=() if check.hidden else tuple(_warnings(check, run)),
    )


def _warnings(check: CheckSpec, run: Execution) -> Iterator[str]:
    if red := [test for test, ended in run.tests.items() if ended == "failed" and not is_known(check, test)]:
        line = json.dumps([*check.known_failures, *red], ensure_ascii=False)
        yield (
            f"The check {check.name} has {len(red)} red test{'s' * (len(red) > 1)} before any work. "
            f"The work must mend them, unless you add to the check:\n  known_failures: {line}"
        )
    if run.timed_out:
        yield f"The check {check.name} passes its time limit of {check.timeout:g} s before any work."
    if run.code and (hint := sandbox_hint(check, run)):
        yield f"The check {check.name} fails before any work. {hint}"
    if unset := [name for name in check.env if name not in os.environ]:
        yield f"The check {check.name} asks for variables that are not set: {listed(unset)}."
    if run.report is None and not junit_path(check) and _PYTEST_SUMMARY.search(run.output):
        yield (
            f"The check {check.name} runs pytest out of the gate's reach, so only its exit status counts. "
            "Let PYTEST_ADDOPTS through, or name its report with `junit`."
        )
