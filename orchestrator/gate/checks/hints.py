"""Words what a check showed before any work, and guesses at causes. Nothing here decides an outcome."""

import json
import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from orchestrator.gate.checks.failures import Execution, failures, red_tests
from orchestrator.gate.checks.protection import Protection
from orchestrator.model.task import CheckSpec, TaskSpec
from orchestrator.model.text import excerpt, listed
from orchestrator.system.files import is_safe
from orchestrator.toolchains import line
from orchestrator.toolchains.roles import role
from orchestrator.workspace.services import hinted

LINES_QUOTED = 6
QUOTE_ROOM = 600

_READ_ONLY = re.compile(r"Read-only file system|EROFS", re.IGNORECASE)


def sandbox_hint(run: Execution) -> str | None:
    """Says so when a failure looks like the sandbox's doing."""
    if run.was_refused:
        said = "\n".join([run.output, *(run.report.messages.values() if run.report else ())])
        lacking = [name for name in hinted(said) if name not in run.services]
        names = ", ".join([*run.services, *(lacking or ["{name: server, run: COMMAND, port: USUAL_PORT}"])])
        return (
            "The sandbox refused it a connection. To give it a server of its own, add to the task or to "
            f"orchestrator.yaml:\n  services: [{names}]\n"
            "To let it reach the network, and your own servers, give the check `network: true`."
        )
    if run.sandboxed and _READ_ONLY.search(run.output):
        return "The sandbox probably caused this: a check may write only to its workspace and /tmp."
    return None


def quoted(check: CheckSpec, said: str) -> str:
    """The end of what a check said, on lines of its own. Nothing of a hidden check is quoted."""
    lines = excerpt("\n".join(said.strip().splitlines()[-LINES_QUOTED:]), QUOTE_ROOM).splitlines()
    return "" if check.hidden else "".join(f"\n  {line}" for line in lines)


def first_error(run: Execution) -> str:
    """What the first file that did not load said, or else the output."""
    report = run.report
    return report.messages.get(report.unloaded[0], run.output) if report and report.unloaded else run.output


def held_scripts(task: TaskSpec, root: Path) -> Iterator[str]:
    """A note for each file of the checkout that a check runs, in case it is the thing to be mended."""
    if task.repo is None or task.read_only:
        return
    for check in (each for each in task.checks if not each.hidden):
        for name in sorted(line.named(check.run)):
            is_held = (
                role(name) == "code" and line.uses(check.run, name) and not Protection(task).is_free(name)
            )
            if is_held and is_safe(name) and os.path.isfile(root / task.repo.source / name):
                yield (
                    f"A check names {name}, so work that passes only by changing it waits for a sign-off. "
                    f"If it is the thing to mend, add `unprotect: [{name}]`."
                )


def warnings(task: TaskSpec, check: CheckSpec, run: Execution) -> Iterator[str]:
    """What the person should know of a check's run before any work."""
    red = red_tests(check, run.report) if run.report else []
    failed = [test for test in red if test in run.tests]
    if failed:
        count = f"{len(failed)} red tests" if len(failed) > 1 else "1 red test"
        known = json.dumps([*check.known_failures, *failed], ensure_ascii=False)
        yield (
            f"The check {check.name} has {count} before any work. "
            f"The work must mend them, unless you add to the check:\n  known_failures: {known}"
        )
    if run.timed_out:
        yield f"The check {check.name} passes its time limit of {check.timeout:g} s before any work."
    elif len(red) > len(failed) or (not failed and failures(check, run)):
        yield from _red_check(task, check, run, [name for name in red if name not in failed])
    if run.code and (hint := sandbox_hint(run)):
        yield f"The check {check.name} fails before any work. {hint}"
    if unset := [name for name in check.env if name not in os.environ]:
        yield f"The check {check.name} asks for variables that are not set: {listed(unset)}."


def _red_check(task: TaskSpec, check: CheckSpec, run: Execution, unloaded: list[str]) -> Iterator[str]:
    said = first_error(run)
    lacks_only_the_work = (
        posixpath.splitext(posixpath.basename(task.output_name))[0] in said or not said.strip()
    )
    if task.repo or not lacks_only_the_work:
        what = (
            f"cannot load {listed(unloaded)}"
            if unloaded
            else "runs no test"
            if run.report and not run.tests
            else "fails"
        )
        yield f"The check {check.name} {what} before any work. The work must mend that.{quoted(check, said)}"
