"""Tier 1: rules and checks, and all else that is known before the judge is asked."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from orchestrator.bundled import WORKFLOWS
from orchestrator.gate.blast.radius import Radius, measure
from orchestrator.gate.checks.checks import Checks
from orchestrator.gate.protection import Protection, is_test
from orchestrator.gate.rules.conduct import denied_tools
from orchestrator.gate.rules.score import CustomRules, built_in, tally
from orchestrator.gate.rules.shape import language
from orchestrator.gate.syntax import code_facts, parse_yaml
from orchestrator.model.artifact import Artifact, FileChange, Work
from orchestrator.model.errors import UnusableWork
from orchestrator.model.grade import Baseline, CheckResult, Evidence
from orchestrator.model.task import DEFAULT_OUTPUT, CheckSpec, TaskSpec
from orchestrator.model.text import excerpt
from orchestrator.model.workflow import WorkflowSpec
from orchestrator.workspace.workspaces import Workspaces

REHEARSAL_LIMIT = 12_000
INLINE_BYTES = 32_000
"""Larger work is parsed in a thread, so that other tasks go on meanwhile."""


def would_grade(task: TaskSpec, workflow: WorkflowSpec) -> bool:
    """False if no judge, check or rule could find fault with the work. Rules on conduct do not count."""
    rules = workflow.rules
    parsed = task.json_schema is not None or language(task, task.output or DEFAULT_OUTPUT)
    own = task.checks or task.required_fields or task.protect or parsed
    ruled = rules.custom or (task.repo and rules.blast_radius.max)
    return bool(workflow.judge or own or ruled or set(rules.forbidden) - _inherited_patterns())


@cache
def _inherited_patterns() -> frozenset[str]:
    """Every workflow starts with these as a safety net. They say nothing of whether a task was done."""
    return frozenset(parse_yaml((WORKFLOWS / "standard.yaml").read_bytes())["rules"].get("forbidden", ()))


class Gate:
    """Gathers evidence. One serves a whole process, so that tasks share their baselines."""

    def __init__(
        self, workspaces: Workspaces, root: Path, functions: Mapping[str, Callable[..., Any]] | None = None
    ) -> None:
        self._workspaces = workspaces
        self._checks = Checks(workspaces)
        self._custom = CustomRules(root, {} if functions is None else functions)

    async def baseline(self, task: TaskSpec, workflow: WorkflowSpec) -> Baseline:
        """Run the checks before any work. Raises `SetupError` for a check or a rule that cannot start."""
        for rule in workflow.rules.custom:
            self._custom.find(rule)
        parts = [await self._checks.baseline(task, check, workflow.sandbox) for check in task.checks]
        return Baseline(
            tests={name: tests for part in parts for name, tests in part.tests.items()},
            warnings=tuple(warning for part in parts for warning in part.warnings),
        )

    async def examine(
        self,
        task: TaskSpec,
        workflow: WorkflowSpec,
        artifact: Artifact,
        changes: Sequence[FileChange],
        baseline: Baseline,
    ) -> Evidence:
        """Apply every rule and run every check, even after one fails, so that one critique holds it all."""
        rules, work = workflow.rules, Work(task.id, artifact.text, tuple(changes), artifact.tool_calls)
        blocked = bool(denied_tools(rules, work))
        if artifact.empty:
            conduct = {"permissions": built_in(task, rules, None)["permissions"](work)}
            return Evidence(rules=tally(rules, conduct), empty=True, blocked=blocked)
        radius = await self._radius(task, workflow, artifact, changes)

        def read() -> tuple[dict[str, Iterable[str] | None], list[str]]:
            found = {name: rule(work) for name, rule in built_in(task, rules, radius).items()}
            return found, code_facts(changes, is_test)

        size = sum(len(change.before or b"") + len(change.after or b"") for change in changes)
        answers, facts = read() if size <= INLINE_BYTES else await asyncio.to_thread(read)
        for custom in rules.custom:
            answers[custom.name] = await self._custom.apply(custom, work)
        return Evidence(
            rules=tally(rules, answers),
            checks=await self._run(task.checks, task, workflow, artifact, changes, baseline),
            facts=(radius.summary(), *facts) if radius and radius.level else tuple(facts),
            blocked=blocked,
        )

    async def rehearse(
        self,
        task: TaskSpec,
        workflow: WorkflowSpec,
        artifact: Artifact,
        changes: Sequence[FileChange],
        baseline: Baseline,
    ) -> str:
        """The visible checks as the gate will run them, in a text of bounded size for the worker."""
        visible = [check for check in task.checks if not check.hidden]
        results = await self._run(visible, task, workflow, artifact, changes, baseline)
        room = REHEARSAL_LIMIT // (len(results) + 1)
        parts = [
            f"{each.name}: {'passed' if each.passed else 'FAILED'}\n{excerpt(each.output, room)}".strip()
            for each in results
        ]
        if undone := "\n".join(filter(None, map(Protection(task).offence, changes))):
            parts.append(f"Undo these changes, or they will count against the work:\n{excerpt(undone, room)}")
        return "\n\n".join(parts) or "This task has no visible checks."

    async def _run(
        self,
        checks: Sequence[CheckSpec],
        task: TaskSpec,
        workflow: WorkflowSpec,
        artifact: Artifact,
        changes: Sequence[FileChange],
        baseline: Baseline,
    ) -> tuple[CheckResult, ...]:
        results = []
        for check in checks:
            before = baseline.tests.get(check.name)
            results.append(
                await self._checks.result(task, check, workflow.sandbox, artifact, changes, before)
            )
        return tuple(results)

    async def _radius(
        self, task: TaskSpec, workflow: WorkflowSpec, artifact: Artifact, changes: Sequence[FileChange]
    ) -> Radius | None:
        settings = workflow.rules.blast_radius
        if artifact.kind != "patch":
            return None
        # Reading imports needs nothing installed; a user's own command may.
        start = task if settings.command else task.model_copy(update={"setup": ()})
        try:
            async with self._workspaces.open(start, artifact, sandbox=workflow.sandbox) as workspace:
                return await measure(workspace, changes, settings)
        except UnusableWork:
            return None
