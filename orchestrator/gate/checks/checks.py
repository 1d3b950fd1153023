"""Runs each check, once before any work and then on the work, always in a copy of its own."""

import asyncio
import json
import os
import re
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.gate.checks.execution import Execution, execute, junit_path, machine_lock, put_back
from orchestrator.gate.checks.proof import (
    faults,
    is_known,
    leaning_faults,
    listed,
    promises_report,
    sandbox_hint,
    to_deselect,
    unittest_faults,
)
from orchestrator.gate.checks.startup import is_for_the_work, obstacle, step_with
from orchestrator.gate.checks.summary import is_doubtful
from orchestrator.gate.protection import Protection, is_leftover
from orchestrator.gate.shell import steps
from orchestrator.model.artifact import FileChange
from orchestrator.model.base import digest
from orchestrator.model.errors import SetupError, UnusableWork
from orchestrator.model.grade import Baseline, CheckResult, Submission
from orchestrator.model.task import CheckSpec, TaskSpec
from orchestrator.model.workflow import SandboxMode
from orchestrator.workspace import git
from orchestrator.workspace.workspaces import Workspaces

BASELINES_KEPT = 128

_START = {"repo", "files", "setup", "protect", "unprotect", "output", "dir"}
_Before = tuple[Execution, list[str]]
"""A check's run before any work, and the files at the start if it could not begin."""


@dataclass(slots=True)
class _SharedRun:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    result: _Before | None = None


class Checks:
    """Shares the baseline of a check among tasks with the same start."""

    def __init__(self, workspaces: Workspaces) -> None:
        self._workspaces = workspaces
        self._baselines: OrderedDict[str, _SharedRun] = OrderedDict()
        self._queue = asyncio.Lock()

    async def baseline(self, task: TaskSpec, check: CheckSpec, sandbox: SandboxMode) -> Baseline:
        key, (run, names) = await self._shared(task, check, sandbox)
        try:
            await refuse_unlinked(self._workspaces.roots.checkout(task), task, check, run)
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

    async def result(self, submission: Submission, check: CheckSpec) -> CheckResult:
        """Run `check` on the work."""
        began = time.monotonic()
        result = await self._result(submission, check)
        return result.model_copy(update={"seconds": round(time.monotonic() - began, 3)})

    async def _result(self, submission: Submission, check: CheckSpec) -> CheckResult:
        task, artifact, changes = submission.task, submission.artifact, submission.changes
        sandbox, before = submission.workflow.sandbox, submission.baseline.tests.get(check.name)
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


NO_FAILURE_LIMIT = "--maxfail=0"

_FAILURE_LIMIT = re.compile(r"(?<=\s)(-[qvs]*x[qvs]*|--exitfirst|--maxfail[= ]\d+)(?!\S)")
_PYTEST_SUMMARY = re.compile(r"\b\d+ (passed|failed)\b.* in \d+\.\d+s")
_PYTEST_STOPPED_EARLY = re.compile(
    r"while loading conftest|^ERROR: file or directory not found", re.MULTILINE
)


def to_the_end(check: CheckSpec) -> CheckSpec:
    """`check` without pytest's stop at the first failure, which would hide the other tests."""
    run = check.run
    for step in steps(check.run):
        if step.runs_pytest:
            run = run.replace(step.text, _FAILURE_LIMIT.sub(NO_FAILURE_LIMIT, step.text))
    return check.model_copy(update={"run": run})


def read_baseline(task: TaskSpec, check: CheckSpec, run: Execution, names: Sequence[str]) -> Baseline:
    """Raises `SetupError` if no work could pass this check. `names` are the files at the start."""
    missing = obstacle(run)
    if missing and not is_for_the_work(task, check, missing, names):
        raise missing.error(check, run)
    if run.rewritten:
        which = "" if check.hidden else f" ({listed(run.rewritten)})"
        fix = "Make it only read them, or list them under `unprotect`."
        raise SetupError(f"The check {check.name} rewrites protected files{which}. {fix}")
    if check.junit and run.report is None and run.code == 0 and not run.timed_out:
        fix = "Make the command write one there, inside the workspace, or mend `junit`."
        raise SetupError(f"The check {check.name} passes, but writes no report at its `junit` path. {fix}")
    reports = run.report or promises_report(check) or _PYTEST_STOPPED_EARLY.search(run.output)
    return Baseline(
        tests={check.name: run.report.tests if run.report else {}} if reports else {},
        warnings=() if check.hidden else tuple(_warnings(check, run)),
    )


def _warnings(check: CheckSpec, run: Execution) -> Iterator[str]:
    tests = run.report.tests if run.report else {}
    if red := [test for test, outcome in tests.items() if outcome == "failed" and not is_known(check, test)]:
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


_NO_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")
_NO_NAME = re.compile(r"cannot import name '(\w+)' from (?:partially initialized module )?'([\w.]+)'")


async def refuse_unlinked(checkout: Path | None, task: TaskSpec, check: CheckSpec, run: Execution) -> None:
    """Raise SetupError if such a module kept every test from passing. No patch can supply it."""
    if not (checkout and task.repo and run.code) or (run.report and "passed" in run.report.tests.values()):
        return
    modules = {
        *_NO_MODULE.findall(run.output),
        *(f"{package}.{name}" for name, package in _NO_NAME.findall(run.output)),
    }
    ignored = await _ignored(checkout) if modules else []
    wanted = [name for name in ignored if any(_holds(name, module) for module in modules)]
    if wanted := [name for name in wanted if name not in task.repo.link]:
        line = json.dumps([*task.repo.link, *wanted], ensure_ascii=False)
        raise SetupError(
            f"The check {check.name} cannot import {', '.join(wanted)}, which git ignores, so no workspace "
            f"has it. Make it in `setup`, or lend it with:\n  link: {line}",
        )


async def _ignored(checkout: Path) -> list[str]:
    """A folder that is ignored as a whole, such as a virtual environment, is not entered."""
    options = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
    try:
        return git.split(await git.user_git(checkout, "ls-files", *options))
    except git.GitError:  # a bare repository has no files
        return []


def _holds(name: str, module: str) -> bool:
    above = r"(.*/)?" if "." in module else "(src/)?"
    return bool(re.fullmatch(rf"{above}{module.replace('.', '/')}(\.py|(\.[\w-]+)?\.so)", name))
