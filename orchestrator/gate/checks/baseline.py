"""What one check shows before any work is done: its tests, and what the user should hear first."""

import json
import os
import re
from collections.abc import Iterator, Sequence

from orchestrator.gate.checks.execution import Execution, junit_path
from orchestrator.gate.checks.proof import is_known, listed, promises_report, sandbox_hint
from orchestrator.gate.checks.shell import steps
from orchestrator.gate.checks.startup import is_for_the_work, obstacle
from orchestrator.model.errors import SetupError
from orchestrator.model.grade import Baseline
from orchestrator.model.task import CheckSpec, TaskSpec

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
