"""Runs a package's commands on the last commit, as the gate would, and keeps those that work."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from textwrap import indent

from orchestrator.commands.init.draft import Keys, PackageKeys, keys_of_tests, linter_keys, untried
from orchestrator.commands.init.linters import Linter
from orchestrator.commands.init.packages import VENV, Package
from orchestrator.gate.checks.execution import execute, put_back
from orchestrator.gate.checks.failures import Execution, failures, red_tests
from orchestrator.gate.checks.hints import first_error, quoted, sandbox_hint
from orchestrator.gate.checks.protection import Protection
from orchestrator.git.checkout import pin
from orchestrator.model.artifact import FileChange
from orchestrator.model.errors import OrchestratorError, SetupError
from orchestrator.model.task import CheckSpec, ServiceSpec, TaskSpec
from orchestrator.model.text import listed
from orchestrator.toolchains.hooks.known import EVERY_TEST
from orchestrator.workspace.services import ServiceFailed
from orchestrator.workspace.setup import SetupFailed, run_command
from orchestrator.workspace.workspaces import Workspace, Workspaces

Say = Callable[[str], object]

PROGRESS_SECONDS = 15
BUNDLED = "bundle exec "
TIME_TO_SPARE = 4
"""A check may take this many times as long as in the trial, since tasks share the machine."""


@dataclass(frozen=True)
class _Tried:
    """One run of a check."""

    check: CheckSpec
    run: Execution
    seconds: float

    @property
    def failures(self) -> list[str]:
        return failures(self.check, self.run)

    @property
    def red(self) -> list[str]:
        strict = self.check.model_copy(update={"known_failures": ()})
        return red_tests(strict, self.run.report) if self.run.report else []

    @property
    def keys(self) -> Keys:
        """What the check needs in order to end in the gate as it did here."""
        keys: Keys = {}
        if (limit := math.ceil(self.seconds * TIME_TO_SPARE / 60) * 60) > self.check.timeout:
            keys["timeout"] = limit
        if self.red:
            keys["known_failures"] = self.red
        return keys


class Tryout:
    """Tries packages one by one, and says what it is doing."""

    def __init__(self, workspaces: Workspaces, services: tuple[str, ...], say: Say) -> None:
        self._workspaces, self._services, self._say = workspaces, services, say

    async def of(self, found: Package) -> PackageKeys:
        top, failed = self._workspaces.roots.root, None
        for package in self._ways_to_install(found):
            part = untried(package, self._services)
            means = "; ".join(part.setup) or "".join(f"your own {name}" for name in part.link)
            try:
                async with AsyncExitStack() as stack:
                    async with self._step(f"{package}: setting up with {means or 'what this machine has'}"):
                        repo = pin(str(top), "HEAD", top)[0].model_copy(update={"link": part.link})
                        # The task names its test, so that the workspace has the caches which that needs.
                        task = TaskSpec(id="init", prompt="", repo=repo, setup=part.setup)
                        task = task.model_copy(update={"checks": (_spec(part.test, ()),)})
                        workspace = await stack.enter_async_context(self._workspaces.open(task))
                    # Linters go first, since in the gate they will not find what the tests build.
                    part = await self._try_linters(workspace, package, part)
                    part = await self._try_tests(workspace, package, part)
                    if not part.works:
                        part = await self._try_script(workspace, package, part)
            except (SetupError, OrchestratorError) as error:
                self._say(f"  It cannot run yet: {error}")
                continue
            if part.works:
                return part
            failed = failed or part
            # Only Python's set-up is a choice among extras, groups and files, and so may lack something.
            if package.recipe.installed != VENV:
                break
        return failed or replace(untried(found, self._services), works=False)

    def _ways_to_install(self, package: Package) -> Iterator[Package]:
        """Its `setup`, then what the user has installed."""
        yield package
        bare = replace(package.recipe, setup=(), test=package.recipe.test.removeprefix(BUNDLED))
        is_installed = package.installed and (self._workspaces.roots.root / package.installed).is_dir()
        if package.setup and (is_installed or bare.test != package.recipe.test):
            linters = tuple(replace(each, run=each.run.removeprefix(BUNDLED)) for each in package.linters)
            yield replace(package, recipe=bare, linters=linters)

    async def _try_linters(self, workspace: Workspace, package: Package, part: PackageKeys) -> PackageKeys:
        setup, kept, left_out = list(part.setup), [], []
        installs: dict[str | None, str] = {}
        for linter in package.linters:
            keys = linter_keys(package, linter)
            try:
                if install := _install(workspace, package, linter):
                    async with self._step(f"{package}: {install}"):
                        await run_command(workspace, install)
                    installs[linter.requirement] = install
            except SetupFailed:
                self._say("  That failed, so it is left out.")
                left_out.append((keys, f"{linter.requirement} did not install"))
                continue
            tried = await self._run(workspace, package, _spec(keys, ()))
            needs = [installs[linter.requirement]] if linter.requirement in installs else []
            if edits := await self._edits(workspace):
                put_back(workspace, edits)
                self._say(f"  It rewrites {listed([each.path for each in edits])}, so it is left out.")
                left_out.append((keys, "it rewrites the code; a check must only read it"))
            elif tried.failures:
                said = quoted(tried.check, tried.run.output)
                self._say(f"  It fails on the untouched code, so it is left out.{said}")
                left_out.append((keys, "; needs ".join(["it fails on the untouched code", *needs])))
            else:
                self._say("  It passes.")
                setup += needs
                kept.append(keys | tried.keys)
        return replace(part, setup=tuple(setup), linters=tuple(kept), left_out=tuple(left_out))

    async def _edits(self, workspace: Workspace) -> list[FileChange]:
        """How the committed files have changed since `setup`. New files, such as caches, do no harm."""
        changes = await self._workspaces.changes(workspace.task, await workspace.snapshot(""))
        return [each for each in changes if each.before is not None]

    async def _try_tests(self, workspace: Workspace, package: Package, part: PackageKeys) -> PackageKeys:
        """With the suggested services first. If no test passes then, the services may be in their way."""
        served = None
        if part.services:
            try:
                tried = await self._run(workspace, package, _spec(part.test, part.services, EVERY_TEST))
            except ServiceFailed as failure:
                self._say(f"  {failure}")
            else:
                served = self._concluded(part, tried)
                if served.works or tried.run.timed_out:
                    return served
        alone = replace(part, test=keys_of_tests(package, ()), services=())
        tried = await self._run(workspace, package, _spec(alone.test, (), EVERY_TEST))
        if part.services and tried.run.was_refused and (tried.failures or tried.red):
            if served is None:
                self._say("  The tests need a server, so the services stay. Tasks pause until those start.")
            return served or part
        return self._concluded(alone, tried)

    async def _try_script(self, workspace: Workspace, package: Package, failed: PackageKeys) -> PackageKeys:
        """Only in the sandbox, since such a script may reset the user's own containers or databases."""
        if package.script is None or not workspace.sandboxed or package.recipe.network:
            return failed
        scripted = replace(package, recipe=replace(package.recipe, test=package.script))
        test = keys_of_tests(scripted, self._services)
        part = replace(failed, test=test, services=self._services, works=True)
        part = await self._try_tests(workspace, scripted, part)
        return part if part.works else failed

    def _concluded(self, part: PackageKeys, tried: _Tried) -> PackageKeys:
        """Every red test was excused, so a failure is one that `known_failures` would not help."""
        run, found, is_red = tried.run, tried.failures, bool(tried.red)
        counts = ", ".join(f"{n} {outcome}" for outcome, n in sorted(Counter(run.tests.values()).items()))
        works = not run.timed_out and ("passed" in run.tests.values() or not (found or is_red))
        if not works or found:
            self._say(" ".join([f"  It fails on the untouched code ({counts or 'no test'}).", *found[:1]]))
            self._say(quoted(tried.check, run.output if works else first_error(run)).lstrip("\n"))
        elif is_red:
            self._say(f"  It is red on the untouched code: {counts}. Those are now its `known_failures`.")
        else:
            self._say(f"  It passes: {counts or 'no report of single tests, so its exit status decides'}.")
        if run.timed_out:
            if run.tests:
                self._say(f"  A test may hang. The last one to end was {[*run.tests][-1]}.")
            self._say("  If the tests are only slow, give the check a longer `timeout`.")
        elif works and found:
            self._say("  No single test explains that, so mend the command, or every task will have to.")
        if (found or is_red) and (hint := sandbox_hint(run)):
            self._say(indent(hint, "  "))
        return replace(part, test=part.test | tried.keys) if works else replace(part, works=False)

    async def _run(self, workspace: Workspace, package: Package, check: CheckSpec) -> _Tried:
        services, began = (each.name for each in check.services or ()), time.monotonic()
        async with self._step(" with ".join([f"{package}: trying `{check.run}`", *services])):
            run = await execute(workspace, check, Protection(workspace.task, [check]))
        return _Tried(check, run, time.monotonic() - began)

    @asynccontextmanager
    async def _step(self, doing: str) -> AsyncIterator[None]:
        async def tell_the_time() -> None:
            began = time.monotonic()
            while True:
                await asyncio.sleep(PROGRESS_SECONDS)
                self._say(f"  {time.monotonic() - began:.0f} s so far")

        self._say(doing)
        telling = asyncio.create_task(tell_the_time())
        try:
            yield
        finally:
            telling.cancel()


def _spec(keys: Keys, services: tuple[str, ...], *known: str) -> CheckSpec:
    specs = tuple(ServiceSpec(name=name) for name in services)
    network = keys.get("network", False)
    return CheckSpec(name="trial", run=keys["run"], network=network, services=specs, known_failures=known)


def _install(workspace: Workspace, package: Package, linter: Linter) -> str | None:
    """The command that installs a Python tool which `setup` did not."""
    if not (linter.requirement and package.setup):
        return None
    if (workspace.path / f"{package.installed}/bin/{linter.run.split()[0]}").exists():
        return None
    installer = "uv pip" if package.recipe.name == "uv" else "python -m pip"
    return package.installing(f"{installer} install {linter.requirement}")
