"""Runs the independent tests: before any work, to see that they load, and then on each piece of work."""

import re
import shlex
from collections.abc import Mapping
from pathlib import PurePosixPath

from orchestrator.gate.checks import startup
from orchestrator.gate.checks.baseline import Baselines
from orchestrator.gate.checks.expectations import source_of
from orchestrator.gate.checks.failures import Execution, early_exits, failures, red_tests
from orchestrator.gate.checks.plan import Variant
from orchestrator.gate.checks.variants import Variants
from orchestrator.gate.rules.project_python import syntax_errors_in
from orchestrator.model.artifact import Artifact
from orchestrator.model.errors import UnusableWork
from orchestrator.model.grade import Baseline, IndependentRun, Submission
from orchestrator.model.task import CheckSpec, TaskSpec
from orchestrator.model.text import excerpt
from orchestrator.model.workflow import WorkflowSpec
from orchestrator.system.process import CANNOT_START
from orchestrator.toolchains import TOOLCHAINS
from orchestrator.toolchains.report import MESSAGE_LIMIT, Report
from orchestrator.toolchains.roles import is_manifest

Files = Mapping[str, bytes]

PYTEST_FILE = "test_independent.py"
PYTEST = "python -m pytest -vv --tb=short {}"
"""`-vv` keeps pytest from shortening two different values to the same message."""
STAND_IN = """\
from unittest.mock import MagicMock
def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return MagicMock()
"""
"""A Python module that has every name, so that tests of it can load before there is any work."""
NONE_RAN = "None of the tests ran."

_PYTEST_ERROR = re.compile(r"^E +(.*)", re.MULTILINE)
_INCIDENTAL = re.compile(
    r'^ *File ".*\n(?:    .*\n)*|^\s+at .*|(?<= at )0x[0-9a-f]+|(?<=/pytest-)\d+|'
    r"\bin [\d.]+ ?m?s$|\([\d.]+ ?m?s\)$",
    re.MULTILINE,
)
"""Stack frames, addresses and timings, which differ between two pieces of work that give the same result."""


def file_for(task: TaskSpec, workflow: WorkflowSpec) -> str | None:
    """The file that the tester's reply becomes. None in a repository, where it adds files of its own."""
    return (workflow.tester and workflow.tester.file) or (PYTEST_FILE if _is_module(task) else None)


def checks_for(task: TaskSpec, workflow: WorkflowSpec) -> list[CheckSpec]:
    """The checks that run the independent tests. With none, the task has no tester."""
    file = file_for(task, workflow)
    if workflow.tester is None or task.read_only or not (file or task.repo):
        return []
    is_pytest = file and file.endswith(".py") and not task.repo
    if run := workflow.tester.run or (is_pytest and PYTEST.format(shlex.quote(str(file)))):
        return [CheckSpec(name="of the tester", run=run)]
    return [check for check in task.checks if not (check.hidden or check.if_touched)]


def with_tests(task: TaskSpec, workflow: WorkflowSpec, baseline: Baseline, tests: Files) -> list[CheckSpec]:
    """Those checks, holding the tests. Where some report tests, the others, such as linters, are left out."""
    checks = checks_for(task, workflow)
    checks = [each for each in checks if each.name in baseline.tests] or checks
    return [each.model_copy(update={"files": {**each.files, **tests}, "expect": None}) for each in checks]


def _is_module(task: TaskSpec) -> bool:
    return not task.repo and (task.output or "").endswith(".py")


class Suite:
    """The tester's files, and the checks that run them."""

    def __init__(self, baselines: Baselines, files: Files) -> None:
        self._baselines, self._files = baselines, files
        self._whole = ", ".join(files)
        """Stands for all the tests, where they give no result one by one."""

    async def load_problem(self, task: TaskSpec, workflow: WorkflowSpec, baseline: Baseline) -> str | None:
        """Why the tests could run on no work at all, if they could not. Raises SetupError.

        Tests that lack a name may be waiting for the work. So only a syntax error counts against them,
        unless a stand-in has given them every name that the work could have.
        """
        nothing = Artifact.of_text(STAND_IN) if _is_module(task) else Artifact(kind="files", hash="")
        submission, found = Submission(task, workflow, nothing, baseline, ()), False
        for check in self._checks(submission):
            run = await self._execute(submission, check)
            own, known = self._own(submission, check, run), baseline.failing.get(check.name, ())
            unloaded = [own.messages.get(name, run.output) for name in own.unloaded if name not in known]
            if unloaded and _is_module(task):
                return unloaded[0]
            did_not_load = unloaded or (run.code and not run.report)
            if did_not_load and (problem := await self._syntax_error(submission)):
                return problem
            found = found or bool(own.tests or own.unloaded or run.timed_out or not run.report)
        return None if found else f"{NONE_RAN} They must be where the command finds them."

    async def run(self, submission: Submission) -> IndependentRun:
        passed: list[str] = []
        failed: dict[str, str] = {}
        try:
            runs = [(check, await self._execute(submission, check)) for check in self._checks(submission)]
        except UnusableWork as error:
            return self._result([], {self._whole: str(error)}, binding=True)
        for check, run in runs:
            own = self._own(submission, check, run)
            if run.report and run.report.finished and not run.timed_out:
                passed += (test for test, outcome in own.tests.items() if outcome == "passed")
                failed |= {test: _result_text(own.messages.get(test, "")) for test in red_tests(check, own)}
            elif faults := _faults(submission, check, run):
                failed[self._whole] = "\n".join([_result_text(run.output), *faults]).strip()
            else:
                passed.append(self._whole)
        is_alone = not (submission.task.checks or submission.workflow.judge)
        # Two time-outs agree on no result, and a gate with no test left would pass anything.
        binding = any(run.timed_out for _, run in runs) or (is_alone and not passed)
        return self._result(passed, failed if passed or failed else {self._whole: NONE_RAN}, binding)

    def _checks(self, submission: Submission) -> list[CheckSpec]:
        return with_tests(submission.task, submission.workflow, submission.baseline, self._files)

    async def _execute(self, submission: Submission, check: CheckSpec) -> Execution:
        """Run without the work's own tests and settings, which could clash with these or steer them."""
        variants = Variants(self._baselines, submission, check)
        parts = (
            part
            for part in variants.plan(Report()).parts
            if part.kind in ("test", "sample", "fixture", "setting")
        )
        return await variants.run_once(Variant.without(part for part in parts if not is_manifest(part.path)))

    async def _syntax_error(self, submission: Submission) -> str | None:
        task, workspaces = submission.task, self._baselines.workspaces
        if errors := await syntax_errors_in(workspaces, submission, self._files):
            return f"SyntaxError in {errors[0]}"
        parsers = {suffix: command for each in TOOLCHAINS for suffix, command in each.parsers.items()}
        tests, sandbox = Artifact(kind="files", hash="", files=dict(self._files)), submission.workflow.sandbox
        async with workspaces.open(task, tests, sandbox=sandbox, mending=True) as workspace:
            for path in self._files:
                if command := parsers.get(PurePosixPath(path).suffix):
                    done = await workspace.run(
                        f"{command} {shlex.quote(path)}", timeout=startup.TRIAL_SECONDS
                    )
                    if done.code and done.code not in CANNOT_START:
                        return done.stdout
        return None

    def _own(self, submission: Submission, check: CheckSpec, run: Execution) -> Report:
        """The run's report, without the tests that the project already had."""
        report, before = run.report or Report(), submission.baseline.tests.get(check.name, {})

        def is_own(test: str) -> bool:
            name = PurePosixPath(report.files.get(test, "")).name
            return test not in before and any(path.endswith(name) for path in self._files)

        tests = {test: outcome for test, outcome in report.tests.items() if is_own(test)}
        return Report(tests, report.messages, unloaded=tuple(filter(is_own, report.unloaded)))

    def _result(self, passed: list[str], failed: dict[str, str], binding: bool) -> IndependentRun:
        sources = {test: source_of(test, list(self._files.values())) for test in failed}
        passed = [test for test in dict.fromkeys(passed) if test not in failed]
        return IndependentRun(passed=tuple(passed), failed=failed, sources=sources, binding=binding)


def _faults(submission: Submission, check: CheckSpec, run: Execution) -> list[str]:
    before = submission.baseline.tests.get(check.name)
    return failures(check, run, before) or list(early_exits(check, submission.changes))


def _result_text(message: str) -> str:
    """What a failure says of the result, without the path by which the work reached it."""
    said = "\n".join(_PYTEST_ERROR.findall(message)) or message
    return excerpt(_INCIDENTAL.sub("", said).strip(), MESSAGE_LIMIT) or "failed"
