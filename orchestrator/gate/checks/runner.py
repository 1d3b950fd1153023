"""Runs each check in a copy of its own, so that none can change what another sees."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from orchestrator.gate.checks.baseline import NO_FAILURE_LIMIT, read_baseline, to_the_end
from orchestrator.gate.checks.exclusive import machine_lock
from orchestrator.gate.checks.execution import Execution, execute, put_back
from orchestrator.gate.checks.proof import (
    Tests,
    faults,
    leaning_faults,
    sandbox_hint,
    to_deselect,
    unittest_faults,
)
from orchestrator.gate.checks.startup import is_for_the_work, obstacle, step_with
from orchestrator.gate.checks.summary import is_doubtful
from orchestrator.gate.checks.unlinked import refuse_unlinked
from orchestrator.gate.protection import Protection, is_leftover
from orchestrator.model.artifact import Artifact, FileChange
from orchestrator.model.base import digest
from orchestrator.model.errors import SetupError, UnusableWork
from orchestrator.model.grade import Baseline, CheckResult
from orchestrator.model.task import CheckSpec, TaskSpec
from orchestrator.model.workflow import SandboxMode
from orchestrator.workspace.workspaces import Workspaces

BASELINES_KEPT = 128

_START = {"repo", "files", "setup", "protect", "unprotect", "output", "dir"}
_Before = tuple[Execution, list[str]]
"""A check's run before any work, and the files at the start if it could not begin."""


@dataclass(slots=True)
class _SharedRun:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    result: _Before | None = None


class CheckRunner:
    """Shares the baseline of a check among tasks with the same start."""

    def __init__(self, workspaces: Workspaces) -> None:
        self._workspaces = workspaces
        self._baselines: OrderedDict[str, _SharedRun] = OrderedDict()
        self._queue = asyncio.Lock()

    async def baseline(self, task: TaskSpec, check: CheckSpec, sandbox: SandboxMode) -> Baseline:
        key, (run, names) = await self._shared(task, check, sandbox)
        try:
            await refuse_unlinked(self._workspaces.project.checkout(task), task, check, run)
            return read_baseline(task, check, run, names)
        except SetupError:
            self._baselines.pop(key, None)  # the user may mend the machine and resume in this process
            raise

    async def _shared(self, task: TaskSpec, check: CheckSpec, sandbox: SandboxMode) -> tuple[str, _Before]:
        scripts = Protection(task, [check]).scripts
        key = digest(f"{sandbox}{scripts}{task.model_dump_json(include=_START)}{check.model_dump_json()}")
        shared = self._baselines.setdefault(key, _SharedRun())
        self._baselines.move_to_end(key)
        if len(self._baselines) > BASELINES_KEPT:
            self._baselines.popitem(last=False)
        async with shared.lock:
            shared.result = shared.result or await self._before_work(task, check, sandbox)
            return key, shared.result

    async def result(
        self,
        task: TaskSpec,
        check: CheckSpec,
        sandbox: SandboxMode,
        artifact: Artifact,
        changes: Sequence[FileChange],
        before: Tests | None,
    ) -> CheckResult:
        """Run `check` on the work. `before` holds its tests in the baseline, if it gave a report."""
        protection = Protection(task, [each for each in task.checks if each is check or not each.hidden])
        undone = {each.path: each for each in changes if is_leftover(each) or protection.offence(each)}
        kept = [change for change in changes if change.path not in undone]
        added = protection.added_tests(kept)

        async def run_without(unwanted: Iterable[FileChange]) -> Execution:
            async with self._workspaces.open(task, artifact, sandbox=sandbox) as workspace, self._turn(check):
                put_back(workspace, [*undone.values(), *unwanted])
                options = [f"--deselect={test}" for test in to_deselect(check, before)]
                if check.known_failures:  # one that cannot be left out must not stop the rest
                    return await execute(
                        workspace, to_the_end(check), protection, [*options, NO_FAILURE_LIMIT]
                    )
                return await execute(workspace, check, protection, options)

        try:
            run = await run_without(())
            found = faults(check, run, before, kept, protection)
            if found:
                await self._blame_the_set_up(task, check, sandbox, run)
            elif run.report and added:
                found = leaning_faults(check, await run_without(added), before or {}, kept, protection)
            elif not run.report and is_doubtful(run.output, kept, protection):
                _, (start, _) = await self._shared(task, check, sandbox)
                found = unittest_faults(check, await run_without(added) if added else run, start, added)
        except UnusableWork as error:
            return _result(check, "", [f"It cannot run on this work: {error}"], sandboxed=False)
        if found and (hint := sandbox_hint(check, run)):
            found.append(hint)
        return _result(check, run.output, found, sandboxed=run.sandboxed)

    async def _before_work(self, task: TaskSpec, check: CheckSpec, sandbox: SandboxMode) -> _Before:
        async with self._workspaces.open(task, sandbox=sandbox) as workspace, self._turn(check):
            run = await execute(workspace, to_the_end(check), Protection(task, [check]), [NO_FAILURE_LIMIT])
            return run, await workspace.names() if obstacle(run) else []

    async def _blame_the_set_up(
        self, task: TaskSpec, check: CheckSpec, sandbox: SandboxMode, run: Execution
    ) -> None:
        """Raise SetupError if a step cannot start even without the work, which could print anything."""
        missing = obstacle(run)
        step = missing and step_with(check, missing)
        if missing and step:
            alone, names = await self._before_work(task, check.model_copy(update={"run": step}), sandbox)
            if obstacle(alone) == missing and not is_for_the_work(task, check, missing, names):
                raise missing.error(check, alone)

    @asynccontextmanager
    async def _turn(self, check: CheckSpec) -> AsyncIterator[None]:
        if check.exclusive:
            async with self._queue, machine_lock():
                yield
        else:
            yield


def _result(check: CheckSpec, output: str, found: Sequence[str], *, sandboxed: bool) -> CheckResult:
    return CheckResult(
        name=check.name,
        passed=not found,
        output="\n".join([output.rstrip(), *(f"[gate] {fault}" for fault in found)]).strip("\n"),
        hidden=check.hidden,
        sandboxed=sandboxed,
        probe=check.probe,
    )
