"""Finds why one run of a check has not passed, even if it exited with 0."""

import ast
import posixpath
import re
from collections.abc import Iterator, Sequence

from orchestrator.gate.checks.execution import Execution, junit_path
from orchestrator.gate.checks.protection import PYTHON_TOOLS
from orchestrator.gate.checks.runners.junit import dotted
from orchestrator.gate.checks.runners.report import Report, Tests
from orchestrator.gate.shell import sounds_like_a_check, steps
from orchestrator.gate.syntax import parse_python
from orchestrator.model.artifact import FileChange
from orchestrator.model.task import CheckSpec
from orchestrator.model.text import excerpt, listed

MESSAGES_SHOWN = 8
MESSAGE_ROOM = 500

NO_TEST_PASSED = "No test ran and passed."
_NO_REPORT = "It left no test report, so the tests did not run to their end."
_STOPPED = re.compile(
    r"^!+ (stopping after|KeyboardInterrupt|Interrupted|_pytest\.outcomes\.Exit)", re.MULTILINE
)
_EXIT = re.compile(r"(os\._exit|sys\.exit|exit|quit|raise SystemExit)(\((0|None)?\))?")
_NO_NETWORK = re.compile(
    r"name resolution|Name or service not known|Network is unreachable|Could not resolve host|"
    r"Connection refused|Couldn't connect|Failed to connect|EAI_AGAIN|ENOTFOUND|ENETUNREACH|ECONNREFUSED"
)
_LINTER = re.compile(
    r"(ruff|mypy|flake8|pyright|black|isort|prettier|biome|tsc|\w+lint|go vet|cargo (fmt|clippy))( .*)?"
    r"|(make|npm|yarn|pnpm)( run)?( (lint|format|fmt|type-?check)[\w:-]*)+"
)
_READ_ONLY = re.compile(r"Read-only file system|EROFS", re.IGNORECASE)


def failures(check: CheckSpec, run: Execution, *, had_report: bool = False) -> list[str]:
    """Why the run failed; nothing if it passed. `had_report` is whether the baseline gave one."""
    if run.timed_out:
        return [f"It was stopped at its time limit of {check.timeout:g} s."]
    found = [f"It exited with status {run.code}."] if run.code and not _status_is_excused(check, run) else []
    if check.expect is not None and check.expect not in run.output:
        found.append(f"Its output does not hold the expected text: {check.expect}")
    if run.rewritten:
        found.append(f"Protected files were rewritten while it ran: {listed(run.rewritten)}.")
    if run.report is None:
        found += [_NO_REPORT] if had_report or promises_report(check) else []
    elif red := red_tests(check, run.report):
        found += [f"These tests failed: {listed(red)}.", *messages(run.report, red, shown=run.output)]
    elif not run.report.finished or (_STOPPED.search(run.output[-2000:]) and run.code):
        found.append("The tests did not run to their end, or their report cannot be read.")
    elif "passed" not in run.report.tests.values():
        found.append(NO_TEST_PASSED)
    return found


def red_tests(check: CheckSpec, report: Report) -> list[str]:
    """The files that did not load and the tests that failed, but for known failures."""
    red = [*report.uncollected, *(test for test, outcome in report.tests.items() if outcome == "failed")]
    return [test for test in red if not is_known(check, test)]


def messages(report: Report, tests: Sequence[str], shown: str = "") -> Iterator[str]:
    """What the first of these tests said, unless `shown` has it and is too short to be cut."""
    for test in tests[:MESSAGES_SHOWN]:
        said = report.messages.get(test, "")
        if said and (len(shown) > MESSAGES_SHOWN * MESSAGE_ROOM or said.splitlines()[0] not in shown):
            yield f"{test} failed: {excerpt(said, MESSAGE_ROOM)}"


def promises_report(check: CheckSpec) -> bool:
    """Whether the command itself shows that there must be a report."""
    plain_pytest = "PYTEST_ADDOPTS" not in check.run and any(step.runs_pytest for step in steps(check.run))
    return plain_pytest or junit_path(check) is not None


def linters(check: CheckSpec) -> list[str]:
    """The steps that only read the source, tests included, and that the command can do without."""
    plain = [step for step in steps(check.run) if step.text.split()[0] not in ("then", "do", "{")]
    return [step.text for step in plain if _LINTER.fullmatch(" ".join([step.name, *step.arguments]))]


def runs_tests(check: CheckSpec) -> bool:
    """For a check that gives no report: whether its command suggests tests, and not a linter or a build."""
    own = [s for s in steps(check.run) if s.name not in PYTHON_TOOLS and s.text not in linters(check)]
    return any(step.kind == "script" or sounds_like_a_check(step.text) for step in own)


def is_known(check: CheckSpec, test: str) -> bool:
    """Whether `known_failures` names this test, or its file, its class or all its parameters."""
    name = dotted(test)
    known = [dotted(each) for each in check.known_failures]
    return any(name == each or name.startswith((f"{each}.", f"{each}[")) for each in known)


def to_deselect(check: CheckSpec, before: Tests) -> list[str]:
    """Known failures that pytest can leave out, so that they stop neither it nor the steps after it."""
    wanted = [test for test in before if not is_known(check, test)]
    known = [test for test in before if is_known(check, test)]
    # pytest deselects by prefix, so test_a would take test_ab with it.
    return [test for test in known if not any(other.startswith(test) for other in wanted)]


def sandbox_hint(check: CheckSpec, run: Execution) -> str | None:
    """Says so when a failure looks like the sandbox's doing."""
    if run.sandboxed and not check.network and _NO_NETWORK.search(run.output):
        return "The sandbox probably caused this: a check has no network unless it sets `network: true`."
    if run.sandboxed and _READ_ONLY.search(run.output):
        return "The sandbox probably caused this: a check may write only to its workspace and /tmp."
    return None


def _status_is_excused(check: CheckSpec, run: Execution) -> bool:
    """Known failures explain the status, and no later step can have failed or been left out."""
    report = run.report or Report()
    working = [step for step in steps(check.run) if not step.prepares]
    runner_is_last = len(working) == 1 or [step for step in working if step.runs_pytest] == working[-1:]
    any_red = bool(report.uncollected) or "failed" in report.tests.values()
    return any_red and runner_is_last and not red_tests(check, report)


def early_exits(check: CheckSpec, changes: Sequence[FileChange]) -> Iterator[str]:
    """For a check that gives no report: the Python modules that plainly end it as they are imported."""
    started = [step for step in steps(check.run) if step.kind != "program"]
    for change in changes:
        module = posixpath.splitext(posixpath.basename(change.path))[0]
        is_program = module == "__main__" or any(
            module in step.program.replace("/", ".").split(".") for step in started
        )
        if change.path.endswith(".py") and not is_program and _exits(change.after) > _exits(change.before):
            yield f"{change.path} ends the program with success as it is imported, so nothing after that ran."


def _exits(source: bytes | None) -> bool:
    try:
        body = parse_python(source or b"").body
        return any(
            isinstance(line, ast.Expr | ast.Raise) and _EXIT.fullmatch(ast.unparse(line)) for line in body
        )
    except (ValueError, RecursionError):
        return False
