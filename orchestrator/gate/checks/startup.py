"""Pauses a task whose check cannot start, where a fact or an experiment shows that no work is to blame."""

import json
import shlex
from collections.abc import Collection
from pathlib import Path

from orchestrator.gate.checks.failures import Execution, red_tests
from orchestrator.gate.checks.hints import first_error, quoted, sandbox_hint
from orchestrator.git import repository as git
from orchestrator.model.errors import SetupError
from orchestrator.model.task import CheckSpec, TaskSpec
from orchestrator.system.files import is_safe
from orchestrator.system.process import CANNOT_START
from orchestrator.toolchains import TOOLCHAINS, line
from orchestrator.toolchains.globs import matches
from orchestrator.toolchains.roles import is_source
from orchestrator.workspace.workspaces import Workspace

TRIAL_SECONDS = 120
INSTALL = "Install it with `setup`, or lend what you have installed with `link`."
SUPPLY = (
    "Mend the command, or supply what it lacks. If that is the work's to write, list it under `unprotect`."
)


def cannot_start(check: CheckSpec, said: str, fix: str = SUPPLY) -> SetupError:
    if check.hidden:
        return SetupError(f"The hidden check {check.name} cannot start. Run it by hand to see why.")
    return SetupError(f"The check {check.name} cannot start:{quoted(check, said)}\n{fix}")


def may_write(task: TaskSpec, names: Collection[str]) -> bool:
    """Whether the work may supply these files: the task names no `output`, or it is among them."""
    is_open = not (task.output or task.read_only) and all(map(is_safe, names))
    return is_open or task.output_name in names


async def refuse_misuse(
    workspace: Workspace, check: CheckSpec, run: Execution, free: Collection[str] = ()
) -> None:
    """Raise SetupError if the line itself is wrong: its syntax, a runner's option or a program's name.

    The files that are `free` for the work to change may be where the option stands, or supply the program.
    """
    may_supply_a_program = free and (workspace.task.setup or not all(map(is_source, free)))
    if run.report and run.report.misuse and not free:
        raise cannot_start(check, run.report.misuse)
    if (
        run.code == 2
        and not run.report
        and await _fails(workspace, check, f"sh -n -c {shlex.quote(check.run)}")
    ):
        raise cannot_start(check, run.output, "Mend the command's syntax.")
    if run.code in CANNOT_START and not may_supply_a_program:
        for program in dict.fromkeys(command.words[0] for command in line.commands(check.run)):
            is_plain = program == shlex.quote(program) and ("/" not in program or program.startswith("/"))
            if is_plain and await _fails(workspace, check, f"command -v {program}"):
                hidden = " If it is installed, the sandbox may be hiding it, so try `sandbox: off`."
                fix = f"There is no program {program}. {INSTALL}" + (hidden if run.sandboxed else "")
                raise cannot_start(check, run.output, fix)


def missing_scripts(workspace: Workspace, check: CheckSpec) -> list[str]:
    """The files that the line runs and that are not there."""
    absent = (
        each for each in line.scripts(check.run) if not any((workspace.path / name).exists() for name in each)
    )
    return sorted(name for places in absent for name in places)


async def refuse_unsupplied(
    workspace: Workspace, check: CheckSpec, run: Execution, checkout: Path | None
) -> None:
    """Raise SetupError if the run failed for lack of a dependency, the network or an ignored file."""
    report, any_passed = run.report, "passed" in run.tests.values()
    red = red_tests(check, report) if report else []
    if report and run.was_refused and red and not any_passed:
        raise SetupError(f"No test of the check {check.name} passes before any work. {sandbox_hint(run)}")
    if report and any_passed:
        said = "\n".join(report.messages.get(name, "") for name in red if name in report.unloaded)
    else:
        said = "\n".join([run.output, *(report.messages.values() if report else ())])
    stopped = report.runners if report and not report.tests else ()
    names = await workspace.names()
    for toolchain in TOOLCHAINS:
        for needed, trial in toolchain.dependency_trials(said, stopped, names, workspace.read).items():
            if await _fails(workspace, check, trial):
                raise SetupError(
                    f"The check {check.name} cannot run without {needed}, which this machine lacks. "
                    f"{INSTALL} If the work is to do without it, list its manifest under `unprotect`."
                )
    if checkout and not any_passed:
        await _refuse_unlinked(checkout, workspace.task, check, said)


def refuse_unchanged(check: CheckSpec, start: Execution, run: Execution) -> None:
    """Raise SetupError if the check got to no test on the work, and ended just as it does without it."""
    if _ending(run) == _ending(start):
        raise SetupError(
            f"The check {check.name} gets to no test, and ends just as it did before the work."
            f"{quoted(check, first_error(run))}\n"
            "Mend the project's set-up if that is the cause. If it is the work's to mend, ask for a retry."
        )


def got_to_no_test(check: CheckSpec, run: Execution) -> bool:
    if run.report:
        return not run.tests and bool(red_tests(check, run.report) or run.report.misuse)
    return run.code in CANNOT_START


def _ending(run: Execution) -> object:
    """The last line of each error, since the lines before it move with any edit."""
    said = run.report.messages if run.report else {"": run.output}
    return run.code, run.tests, {name: text.strip().rpartition("\n")[2] for name, text in said.items()}


async def _fails(workspace: Workspace, check: CheckSpec, trial: str) -> bool:
    done = await workspace.run(trial, timeout=TRIAL_SECONDS, passed=check.env, network=check.network)
    return done.code != 0 and not done.timed_out


async def _refuse_unlinked(checkout: Path, task: TaskSpec, check: CheckSpec, said: str) -> None:
    """No patch can supply a module that git ignores."""
    if not (globs := tuple(glob for each in TOOLCHAINS for glob in each.modules_missed(said))):
        return
    ignored = await git.ignored(checkout)
    if wanted := [name for name in ignored if matches(name, globs) and name not in task.links]:
        links = json.dumps([*task.links, *wanted], ensure_ascii=False)
        raise SetupError(
            f"The check {check.name} cannot import {', '.join(wanted)}, which git ignores, so no workspace "
            f"has it. Make it in `setup`, or lend it with:\n  link: {links}",
        )
