"""The gate, which grades a submission. It stores nothing, and knows nothing of a task's state."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.agents.caller import CallRecorder
from orchestrator.agents.roster import Roster
from orchestrator.bundled import WORKFLOWS, read_bundled
from orchestrator.gate.blast.radius import Radius, measure
from orchestrator.gate.checks import packages
from orchestrator.gate.checks.baseline import Baselines
from orchestrator.gate.checks.protection import Protection
from orchestrator.gate.checks.run import CheckEvidence, examine_check, run_check
from orchestrator.gate.computing import computed
from orchestrator.gate.judge.looking import open_judge
from orchestrator.gate.rules.conduct import denied_tools, permissions
from orchestrator.gate.rules.leaks import new_secrets, redacted
from orchestrator.gate.rules.project_python import unparsed
from orchestrator.gate.rules.score import CustomRules, built_in, tally
from orchestrator.gate.rules.shape import language, syntax_problems
from orchestrator.gate.tester.suite import Files, Suite, checks_for
from orchestrator.gate.tester.tester import Tester
from orchestrator.gate.verdict import decide, is_ruled_out, needs_judge
from orchestrator.model.artifact import Artifact, FileChange, Work
from orchestrator.model.errors import UnusableWork
from orchestrator.model.grade import Baseline, CheckResult, Evidence, Grade, Submission
from orchestrator.model.task import CheckSpec, TaskSpec
from orchestrator.model.text import excerpt
from orchestrator.model.workflow import NEW_SECRETS, WorkflowSpec
from orchestrator.system.copies import to_the_end
from orchestrator.workspace.workspaces import Workspace, Workspaces

REHEARSAL_LIMIT = 12_000


def would_grade(task: TaskSpec, workflow: WorkflowSpec) -> bool:
    """Whether any judge, check, tester or rule could fail the work itself. Rules on conduct do not count."""
    rules = workflow.rules
    parsed = task.json_schema is not None or language(task, task.output_name)
    own = task.checks or task.required_fields or task.protect or parsed or checks_for(task, workflow)
    ruled = rules.custom or (task.repo and rules.blast_radius.max)
    return bool(workflow.judge or own or ruled or set(rules.forbidden) - _inherited_patterns())


def needs_tests(submission: Submission, evidence: Evidence) -> bool:
    """Whether independent tests are to run on the work: the task has a tester, and nothing has failed yet."""
    has_tester = bool(checks_for(submission.task, submission.workflow))
    return has_tester and not is_ruled_out(submission.workflow, evidence)


def _inherited_patterns() -> frozenset[str]:
    """The standard workflow's forbidden patterns. They guard safety, and do not show that a task was done."""
    return frozenset(read_bundled(WORKFLOWS / "standard.yaml")["rules"].get("forbidden", ()))


class Gate:
    """Grades a submission in these steps: `baseline`, `unpack`, `examine`, `test`, then `grade`.

    The steps are apart so that the loop can record each result. Tasks that share a gate share baselines.
    """

    def __init__(
        self, workspaces: Workspaces, root: Path, functions: Mapping[str, Callable[..., Any]] | None = None
    ) -> None:
        self.workspaces = workspaces
        self._baselines = Baselines(workspaces)
        self._custom = CustomRules(root, {} if functions is None else functions)

    async def baseline(self, task: TaskSpec, workflow: WorkflowSpec) -> Baseline:
        """Run the checks before any work. Raises `SetupError` for a check or a rule that cannot start."""
        for rule in workflow.rules.custom:
            self._custom.find(rule)
        checks = [check for check in task.checks if not check.if_touched]
        if task.services and all(check.services is not None for check in checks):  # only the worker has them
            await self._baselines.require_services(task, task.services, workflow.sandbox)
        parts = [await self._baselines.of(task, check, workflow.sandbox) for check in checks]
        return Baseline(
            tests={name: tests for part in parts for name, tests in part.tests.items()},
            failing={name: files for part in parts for name, files in part.failing.items()},
            unfinished=tuple(name for part in parts for name in part.unfinished),
            messages={name: said for part in parts for name, said in part.messages.items()},
            warnings=tuple(warning for part in parts for warning in part.warnings),
        )

    async def unpack(
        self, task: TaskSpec, workflow: WorkflowSpec, artifact: Artifact, baseline: Baseline
    ) -> Submission:
        changes = await self.workspaces.changes(task, artifact)
        return Submission(task, workflow, artifact, baseline, tuple(changes))

    def open(self, submission: Submission) -> AbstractAsyncContextManager[Workspace]:
        """A clean workspace that holds the work, as a check gets it."""
        return self.workspaces.open(submission.task, submission.artifact, sandbox=submission.workflow.sandbox)

    async def examine(self, submission: Submission) -> Evidence:
        """Apply every rule and run every check, even after one fails, so that one critique holds it all."""
        task, artifact, changes = submission.task, submission.artifact, submission.changes
        rules, work = submission.workflow.rules, Work(task.id, artifact.text, changes, artifact.tool_calls)
        blocked = bool(denied_tools(rules, work))
        if artifact.empty:
            conduct = {"permissions": permissions(task, rules, work)}
            return Evidence(rules=tally(rules, conduct), empty=True, blocked=blocked)
        radius = await self._radius(submission)
        problems = await computed(changes, syntax_problems, task, changes)
        errors = await unparsed(self.workspaces, submission, problems)
        answers = await computed(changes, built_in, task, rules, radius, work, errors)
        if answers[NEW_SECRETS]:
            answers[NEW_SECRETS] = await self._secrets_not_at_start(submission)
        for custom in rules.custom:
            answers[custom.name] = await self._custom.apply(custom, work)
        checked = await self._examine_checks(submission, task.checks, is_final=True)
        results = tuple(each.result for each in checked)
        if answers[NEW_SECRETS]:
            results = await asyncio.to_thread(_without_secrets, results, changes)
        facts = [fact for each in checked for fact in each.facts]
        facts += filter(None, [artifact.omission])
        # Where some check reports tests, one that does not is taken for a build or a linter.
        testing = [each for each in checked if each.is_of_tests] or (checked if task.require_proof else [])
        proving = dict.fromkeys(test for each in testing for test in each.proving_tests)
        changed = {each.test: each for found in checked for each in found.sign_off}
        return Evidence(
            rules=tally(rules, answers),
            checks=results,
            facts=(radius.summary(), *facts) if radius and radius.level else tuple(facts),
            blocked=blocked,
            proved=bool(proving) if testing else None,
            proving_tests=tuple(proving),
            without_work={test: said for each in testing for test, said in each.without_work.items()},
            sign_off=tuple(changed.values()),
            lacks_proof=task.require_proof and not proving and all(each.result.passed for each in checked),
        )

    async def write_tests(
        self,
        task: TaskSpec,
        workflow: WorkflowSpec,
        baseline: Baseline,
        roster: Roster,
        recorder: CallRecorder,
    ) -> Files:
        """Have the tester write the independent tests. Raises `Pause` if it gives none that load."""
        assert workflow.tester
        async with self.workspaces.open(task, sandbox=workflow.sandbox, mending=True) as workspace:
            tester = Tester(self.workspaces, workspace, workflow, roster[workflow.tester.agent], recorder)
            return await tester.write(lambda each: self._suite(each).load_problem(task, workflow, baseline))

    async def test(self, submission: Submission, evidence: Evidence, tests: Files) -> Evidence:
        """Add what the work gives on these independent tests."""
        return evidence.model_copy(update={"independent": await self._suite(tests).run(submission)})

    async def grade(
        self, submission: Submission, evidence: Evidence, roster: Roster, recorder: CallRecorder
    ) -> Grade:
        """Ask the judge, if the evidence leaves it something to decide, and compute the verdict."""
        judgement = None
        if needs_judge(submission.workflow, evidence):
            async with open_judge(self.workspaces, roster, recorder, submission) as judge:
                judgement = await judge.review(submission, evidence)
        return decide(submission.workflow, submission.artifact, evidence, judgement)

    async def rehearse(self, submission: Submission) -> str:
        """Run the visible checks for a worker, and describe the results in a text of bounded size."""
        task, changes = submission.task, submission.changes
        visible = [check for check in task.checks if not check.hidden]
        results = [each.result for each in await self._examine_checks(submission, visible, is_final=False)]
        room = REHEARSAL_LIMIT // (len(results) + 1)
        parts = [
            f"{each.name}: {'passed' if each.passed else 'FAILED'}\n{excerpt(each.output, room)}".strip()
            for each in results
        ]
        if undone := "\n".join(filter(None, map(Protection(task).offence, changes))):
            parts.append(f"Undo these changes, or they will count against the work:\n{excerpt(undone, room)}")
        return "\n\n".join(parts) or "This task has no visible checks."

    async def run_checks(
        self, submission: Submission, checks: Sequence[CheckSpec]
    ) -> tuple[CheckResult, ...]:
        """Run each of these checks once on the work as it is, with no comparison, rule or judge."""
        return tuple([await run_check(self._baselines, submission, check) for check in checks])

    async def _examine_checks(
        self, submission: Submission, checks: Sequence[CheckSpec], *, is_final: bool
    ) -> list[CheckEvidence]:
        """Another package's check gets its baseline only now, if the work may have broken that package."""
        task, paths, found = submission.task, [each.path for each in submission.changes], []
        for check in checks:
            baseline = submission.baseline
            if check.if_touched:
                is_touched = packages.touches(check, paths)
                may_depend = not check.only_if_touched and packages.touches_shared(task.checks, paths)
                if not (is_touched or may_depend):
                    continue
                baseline = await self._baselines.of(task, check, submission.workflow.sandbox)
                if baseline.failing and not is_touched:
                    continue
            compared = replace(submission, baseline=baseline)
            found.append(await examine_check(self._baselines, compared, check, is_final=is_final))
        return found

    async def _secrets_not_at_start(self, submission: Submission) -> list[str]:
        """The answer of `new_secrets` once it has read every starting file, which most work never needs."""
        workflow = submission.workflow
        async with self.workspaces.open(submission.task, sandbox=workflow.sandbox, reading=True) as start:
            others = map(start.read, await start.names())
            return await to_the_end(new_secrets, submission.changes, workflow.rules.allow_secrets, others)

    def _suite(self, files: Files) -> Suite:
        return Suite(self._baselines, files)

    async def _radius(self, submission: Submission) -> Radius | None:
        task, workflow, artifact = submission.task, submission.workflow, submission.artifact
        settings = workflow.rules.blast_radius
        if artifact.kind != "patch" or settings.max is None:
            return None
        # Reading imports needs nothing installed; a user's own command may.
        sandbox, reading = workflow.sandbox, not settings.command
        try:
            async with self.workspaces.open(task, artifact, sandbox=sandbox, reading=reading) as workspace:
                return await measure(workspace, submission.changes, settings)
        except UnusableWork:
            return None


def _without_secrets(
    results: Sequence[CheckResult], changes: Sequence[FileChange]
) -> tuple[CheckResult, ...]:
    """A check may print the work, and its output goes into the critique."""
    work = [change.after for change in changes]
    return tuple(each.model_copy(update={"output": redacted(each.output, work)}) for each in results)
