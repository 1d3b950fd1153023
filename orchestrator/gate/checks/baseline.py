"""Runs a check before any work: once for all tasks with the same start, and again to find flaky tests."""

import asyncio
import fcntl
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from orchestrator.gate.checks import hints, startup
from orchestrator.gate.checks.execution import execute
from orchestrator.gate.checks.failures import Execution, failures, how_they_failed, outcomes
from orchestrator.gate.checks.protection import Protection
from orchestrator.model.agent import SandboxMode
from orchestrator.model.artifact import Artifact
from orchestrator.model.base import digest
from orchestrator.model.errors import SetupError
from orchestrator.model.grade import Baseline
from orchestrator.model.task import CheckSpec, ServiceSpec, TaskSpec
from orchestrator.model.text import listed
from orchestrator.system.locks import wait_for_lock
from orchestrator.system.process import CANNOT_START
from orchestrator.toolchains.report import Tests
from orchestrator.workspace.workspaces import Workspace, Workspaces

BASELINES_KEPT = 128
RERUNS = 4
"""The most further runs that are spent on telling whether a test flakes."""
RERUN_SECONDS = 120
"""Once they have taken this long, there is no other."""

_START = {"repo", "files", "setup", "protect", "unprotect", "output", "dir", "services"}
STAND_IN = Artifact.of_text("#!/bin/sh\n")
"""An output that does nothing, to see whether a check lacks only that."""


@dataclass(slots=True)
class _Reruns:
    results: list[Tests] = field(default_factory=list)
    seconds: float = 0

    def varying(self, first: Tests) -> set[str]:
        """Those tests that some rerun ended otherwise than `first` says."""
        return {test for run in self.results for test in first if run.get(test, first[test]) != first[test]}

    def are_spent(self) -> bool:
        return len(self.results) >= RERUNS or self.seconds >= RERUN_SECONDS

    def are_enough(self, first: Tests) -> bool:
        if "failed" in first.values() and self.results:  # A red test is most often what the task is about.
            return True
        return self.are_spent() or self.varying(first) == first.keys()


@dataclass(slots=True)
class _SharedRuns:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    first: Execution | None = None
    reruns: defaultdict[frozenset[str], _Reruns] = field(default_factory=lambda: defaultdict(_Reruns))
    """By the units that they leave out."""


class Baselines:
    """Runs checks without any work. Tasks with the same start share what they showed."""

    def __init__(self, workspaces: Workspaces) -> None:
        self.workspaces = workspaces
        self._kept = lru_cache(BASELINES_KEPT)(lambda key: _SharedRuns())
        self._queue = asyncio.Lock()

    async def of(self, task: TaskSpec, check: CheckSpec, sandbox: SandboxMode) -> Baseline:
        """Raises `SetupError` if no work could pass this check."""
        run = await self.first_run(task, check, sandbox)
        said = {} if check.hidden else how_they_failed(check, run)
        return Baseline(
            tests={check.name: run.tests} if run.report or check.junit else {},
            failing={check.name: run.report.unloaded if run.report else ()} if failures(check, run) else {},
            unfinished=() if run.finished else (check.name,),
            messages={check.name: said} if said else {},
            warnings=() if check.hidden else tuple(hints.warnings(task, check, run)),
        )

    async def first_run(self, task: TaskSpec, check: CheckSpec, sandbox: SandboxMode) -> Execution:
        """One that raises is not kept, since the user may mend the machine and resume in this process."""
        shared = self._shared(task, check, sandbox)
        async with shared.lock:
            if shared.first is None:
                async with self.workspaces.open(task, sandbox=sandbox) as workspace:
                    run = await self._run_in(workspace, check)
                    await self._refuse_unpassable(workspace, check, run)
                shared.first = run
            return shared.first

    async def require_services(
        self, task: TaskSpec, services: Sequence[ServiceSpec], sandbox: SandboxMode
    ) -> None:
        """Raise ServiceFailed if one of them does not start without any work."""
        async with self.workspaces.open(task, sandbox=sandbox) as workspace:
            await workspace.run(":", timeout=sum(each.timeout + 1 for each in services), services=services)

    async def again(self, task: TaskSpec, check: CheckSpec, sandbox: SandboxMode) -> Baseline:
        """`of`, with a new run unless a finished one is known."""
        shared = self._shared(task, check, sandbox)
        if shared.first and not shared.first.finished:
            shared.first = None
        return await self.of(task, check, sandbox)

    async def flaky(self, task: TaskSpec, check: CheckSpec, sandbox: SandboxMode, first: Tests) -> set[str]:
        """Those tests that do not always end as in `first`, without any work."""
        reruns = await self._rerun(task, check, sandbox, frozenset(), lambda done: done.are_enough(first))
        return reruns.varying(first)

    async def narrow_reruns(
        self, task: TaskSpec, check: CheckSpec, sandbox: SandboxMode, omitted: frozenset[str]
    ) -> list[Tests]:
        """How the tests end in each of several runs without any work, and without the units `omitted`."""
        return (await self._rerun(task, check, sandbox, omitted, _Reruns.are_spent)).results

    def is_rerun(self, task: TaskSpec, check: CheckSpec, sandbox: SandboxMode, first: Tests) -> bool:
        """Whether `flaky` can answer without a run."""
        return self._shared(task, check, sandbox).reruns[frozenset()].are_enough(first)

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
        return self._kept(digest(f"{sandbox}{task.model_dump_json(include=_START)}{check.model_dump_json()}"))

    async def _rerun(
        self,
        task: TaskSpec,
        check: CheckSpec,
        sandbox: SandboxMode,
        omitted: frozenset[str],
        until: Callable[[_Reruns], bool],
    ) -> _Reruns:
        shared = self._shared(task, check, sandbox)
        async with shared.lock:
            reruns = shared.reruns[omitted]
            while not until(reruns):
                began = time.monotonic()
                async with self.workspaces.open(task, sandbox=sandbox) as workspace:
                    reruns.results.append(outcomes(check, await self._run_in(workspace, check, omitted)))
                reruns.seconds += time.monotonic() - began
        return reruns

    async def _run_in(
        self, workspace: Workspace, check: CheckSpec, omitted: frozenset[str] = frozenset()
    ) -> Execution:
        async with self.turn(check):
            return await execute(workspace, check, Protection(workspace.task, [check]), omitted=omitted)

    async def _refuse_unpassable(self, workspace: Workspace, check: CheckSpec, run: Execution) -> None:
        task = workspace.task
        if run.rewritten:
            which = "" if check.hidden else f" ({listed(run.rewritten)})"
            fix = "Make it only read them, or list them under `unprotect`."
            raise SetupError(f"The check {check.name} rewrites protected files{which}. {fix}")
        if check.junit and run.report is None and run.code == 0 and not run.timed_out:
            fix = "Make the command write one there, inside the workspace, or mend `junit`."
            raise SetupError(
                f"The check {check.name} passes, but writes no report at its `junit` path. {fix}"
            )
        if not run.code or run.timed_out:
            return
        free = Protection(task).free_set_up(await workspace.names())
        await startup.refuse_misuse(workspace, check, run, free)
        if free:
            return
        await startup.refuse_unsupplied(workspace, check, run, self.workspaces.roots.checkout(task))
        if missing := startup.missing_scripts(workspace, check):
            if not startup.may_write(task, missing) and not run.tests:
                raise startup.cannot_start(check, run.output)
        elif run.code in CANNOT_START and not await self._lacks_only_the_output(task, check, workspace.mode):
            raise startup.cannot_start(check, run.output)

    async def _lacks_only_the_output(self, task: TaskSpec, check: CheckSpec, sandbox: SandboxMode) -> bool:
        if task.repo and not (task.output or task.read_only):
            return False
        async with self.workspaces.open(task, STAND_IN, sandbox=sandbox, mending=True) as workspace:
            return (await self._run_in(workspace, check)).code not in CANNOT_START


async def _machine_lock() -> BinaryIO:
    """Wait for the lock that all the user's processes share."""
    # /tmp comes first because TMPDIR can differ from one process to the next.
    folder = "/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    path = Path(folder, f"orchestrator-exclusive-{os.getuid()}.lock")
    try:
        return await wait_for_lock(path, fcntl.LOCK_EX)
    except OSError as error:
        raise SetupError(f"Cannot open {path} for an exclusive check: {error.strerror}.") from error
