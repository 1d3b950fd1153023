"""Tells a worker its task, and the gate that its work must pass, without the details of hidden checks."""

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache

from orchestrator.gate.checks.failures import is_known
from orchestrator.gate.checks.protection import Protection
from orchestrator.gate.judge.descriptions import described, kind_of
from orchestrator.gate.judge.formats import format_of
from orchestrator.gate.tool_policy import listing
from orchestrator.model.grade import Baseline
from orchestrator.model.task import CONVENTIONS, ArtifactType, CheckSpec, TaskSpec
from orchestrator.model.text import excerpt, fenced, listed, one_line, readable
from orchestrator.model.workflow import RulesSpec, WorkflowSpec

FILE_LIMIT = 20_000
RED_SHOWN = 50
TESTS = (
    "You may add tests, in new files or old ones. The old tests also run on your code as they were, with "
    "their old data and settings. One that fails now must pass in that form: to edit, skip or remove it "
    "does not help. If you change or remove one that passes now, so that it no longer holds or fewer run, "
    "a person must sign off on the work, so do that only where the task calls for it. The same goes for "
    "silencing a linter, loosening its settings, and changing a script that a check runs."
)


def assignment(task: TaskSpec) -> Iterator[str]:
    """The prompt parts that give the task and its inputs, but for its row."""
    yield task.prompt
    if task.criteria:
        yield _bullets("The work must meet these criteria:", task.criteria)
    if task.subfolder:
        folder = one_line(task.subfolder)
        yield f"The task is about the folder `{folder}`. You and any checks start at the repository's top."
    for name, context in task.context.items():
        if name in CONVENTIONS:
            yield f"# The project's instructions, from {name}\nFollow them, unless the task says otherwise."
            yield from (context, f"# End of {name}")
        else:
            yield from fenced(f"context: {name}", context)
    for name, content in task.files.items():
        text = readable(content)
        shown = f"({len(content)} bytes, not text)" if text is None else text
        yield from fenced(f"file in the workspace: {name}", excerpt(shown, FILE_LIMIT))


def input_data(task: TaskSpec) -> Iterator[str]:
    """The prompt parts that give the task's row, if it has one."""
    if task.row is not None:
        yield "The task is about this input."
        yield from fenced("input data", json.dumps(task.row, ensure_ascii=False, indent=1))


def ground_rules(
    task: TaskSpec, workflow: WorkflowSpec, baseline: Baseline, *, has_tools: bool = True
) -> str:
    """The paragraphs for the worker's prompt. One that lacks tools is told nothing of their use."""
    rules = [
        *_checks(task),
        *_red_at_the_start(task, baseline),
        *_protected(task),
        *_shape(task),
        *_conduct(task, workflow.rules, has_tools),
    ]
    return "\n\n".join([*rules, _rubric(workflow, kind_of(task))] if workflow.judge else rules)


def _bullets(heading: str, items: Iterable[str]) -> str:
    return "\n- ".join([heading, *items])


@lru_cache(maxsize=64)
def _rubric(workflow: WorkflowSpec, kind: ArtifactType) -> str:
    """What the judge scores. Its `instructions` are withheld, since they may give the answer away."""
    rubric, reply_format = described(workflow.rubric, kind), format_of(workflow.rubric)
    overall = f" It needs {reply_format.threshold} overall." if reply_format.threshold else ""
    least = f" A final score under {workflow.min_score:g} of 100 fails." if workflow.min_score else ""
    dimensions = (
        f"{name}, at least {reply_format.floors[name]}. {each.description}".strip()
        for name, each in rubric.dimensions.items()
    )
    low, high = reply_format.scale
    return _bullets(f"A judge scores the work from {low} to {high}.{overall}{least}", dimensions)


def _reach(check: CheckSpec) -> str:
    return ", ".join(check.package) + ("" if check.only_if_touched else " or shared files")


def _checks(task: TaskSpec) -> Iterator[str]:
    lines = [
        check.run
        + (f"\n  Only if you change {_reach(check)}." if check.if_touched else "")
        + (f"\n  Its output must hold: {check.expect}" if check.expect else "")
        + (f"\n  These may stay red: {', '.join(check.known_failures)}" if check.known_failures else "")
        for check in task.checks
        if not check.hidden
    ]
    if lines:
        yield _bullets("Each of these checks runs on a clean copy of your work, and must pass:", lines)
    if task.services:
        names = ", ".join(one_line(each.name) for each in task.services)
        yield f"Each run of a check gets new, empty servers, which its variables name: {names}."
    if any(check.hidden for check in task.checks):
        yield "There are checks that you cannot see, so solve the task itself and not only its visible tests."


def _red_at_the_start(task: TaskSpec, baseline: Baseline) -> Iterator[str]:
    """Where there is nothing to start from, every check is red for lack of the work."""
    lines = []
    for check in task.checks:
        if not check.hidden and check.name in baseline.failing and (task.repo or task.files):
            failed = (
                test for test, outcome in baseline.tests.get(check.name, {}).items() if outcome == "failed"
            )
            red = [
                one_line(test)
                for test in (*baseline.failing[check.name], *failed)
                if not is_known(check, test)
            ]
            lines.append(
                check.run + (f"\n  These fail or do not load: {listed(red, RED_SHOWN)}" if red else "")
            )
    if lines:
        yield _bullets(
            "These checks fail before your work, and must pass after it, whatever else you do:", lines
        )


def _protected(task: TaskSpec) -> Iterator[str]:
    if task.read_only:
        return
    if items := [*Protection(task).given, *task.protect]:
        yield _bullets("These are protected. A change to one is undone, and counts against the work:", items)
    if task.checks and (task.repo or task.files):
        yield TESTS
    if task.unprotect:
        yield f"As an exception, you may change: {', '.join(task.unprotect)}"
    if task.require_proof:
        yield "Some test must fail without your change and pass with it. If none does yet, add one."


def _shape(task: TaskSpec) -> Iterator[str]:
    if task.json_schema is not None:
        yield f"The work must satisfy this JSON Schema:\n{json.dumps(task.json_schema, ensure_ascii=False)}"
    if task.required_fields:
        kind = "headings" if task.type == "document" else "fields"
        yield _bullets(f"These {kind} must be present and not empty:", task.required_fields)


def _conduct(task: TaskSpec, rules: RulesSpec, has_tools: bool) -> Iterator[str]:
    searched = ["command that you run"] if has_tools else []
    if task.type != "document":
        searched.append("text that you add")
    if rules.forbidden and searched:
        yield _bullets(f"No {' or '.join(searched)} may match these regular expressions:", rules.forbidden)
    if rules.writing_order and has_tools and not task.read_only:
        yield f"Write files in this order: {', then '.join(rules.writing_order)}"
    if rules.tools and rules.tools.allow and has_tools:
        yield f"Use only these tools: {listing(rules.tools.allow)}"
    if rules.tools and rules.tools.deny and has_tools:
        yield f"Using one of these tools ends the task: {listing(rules.tools.deny)}"
    if rules.blast_radius.max and task.repo and not task.read_only:
        yield f"Change little that other files depend on: keep the blast radius to {rules.blast_radius.max}."
    if rules.custom:
        yield f"The project's own rules apply too: {', '.join(rule.name for rule in rules.custom)}"
