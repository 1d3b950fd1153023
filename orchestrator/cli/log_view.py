"""Formats a task's failure log, or one grade, as lines for a terminal."""

import difflib
import textwrap
from collections.abc import Iterator, Sequence

from orchestrator.cli.output import COLOURS, join, one_line, styled
from orchestrator.model.grade import Grade
from orchestrator.model.status import State, TaskStep
from orchestrator.model.text import excerpt
from orchestrator.reports.diffs import plain_names
from orchestrator.reports.task_log import AttemptLog, CallLog, TaskLog
from orchestrator.reports.wording import counted, doing, dollars, duration, proof_of, sureness, verdict_of

CHECK_OUTPUT_LIMIT = 1500
FAILED_REPLY_LIMIT = 500
DIFF_LINES = 30
STEPS_SHOWN = 10
PROOFS_SHOWN = 5
DIFFABLE_LINES = 5000
PROMPT_WIDTH = 200
INDENT = "  "
EVIDENCE = {"executed": "checks ran", "judged": "judged, with no check", "rules": "by rules alone"}


def log_lines(log: TaskLog, steps: Sequence[TaskStep] = ()) -> Iterator[str]:
    yield join(
        styled(one_line(log.id), bold=True), ": ", styled(_headline(log), COLOURS.get(log.state), bold=True)
    )
    if log.reason:
        yield log.reason
    if log.doing:
        yield f"Busy for {one_line(doing(log))}"
    cost = dollars(log.cost_usd, log.cost_estimated)
    yield styled(f"Run {log.run}, {counted(log.attempts, 'attempt')}, {cost}", dim=True)
    yield styled(f"Task: {one_line(log.prompt, PROMPT_WIDTH)}", dim=True)
    yield from log.notes
    before = None
    for attempt in log.history:
        yield ""
        yield from _attempt_lines(attempt, before)
        before = attempt if attempt.output is not None else before
    if steps:
        yield from ("", styled("Latest steps", bold=True))
        yield from (INDENT + step_line(step) for step in steps[-STEPS_SHOWN:])
    if log.decisions:
        yield ""
    for decision in log.decisions:
        words = "; ".join(filter(None, (decision.guidance, decision.note)))
        which = f" attempt {decision.attempt}" if decision.attempt else ""
        when = decision.at[:16].replace("T", " ")
        if decision.question:
            yield f"The worker asked: {one_line(decision.question)}"
        yield f"{when} UTC  {decision.by}: {decision.action}{which}{words and f' ({words})'}"
    if log.next:
        yield from ("", styled("Next", bold=True), *(INDENT + command for command in log.next))


def step_line(step: TaskStep) -> str:
    return f"{duration(step.busy_seconds):>6} {dollars(step.cost_usd):>8}  {one_line(step.text)}"


def _headline(log: TaskLog) -> str:
    if log.state is State.ACCEPTED:
        by = "a person" if log.accepted_by == "human" else "the gate"
        return f"accepted by {by} (attempt {log.accepted_attempt})"
    if log.state is State.HANDOFF and log.cause == "question":
        return "the worker asks"
    return "handed off" if log.state is State.HANDOFF else log.state


def _attempt_lines(attempt: AttemptLog, before: AttemptLog | None) -> Iterator[str]:
    models = {call.model for call in attempt.calls if call.role == "worker" and call.model}
    answered = ", ".join(sorted(model for model in models if model not in attempt.worker))
    cost = dollars(attempt.cost_usd, any(call.cost_estimated for call in attempt.calls))
    about = f"rung {attempt.rung}, {one_line(attempt.worker, 80)}{answered and f' ({answered})'}, {cost}"
    yield join(styled(f"Attempt {attempt.number}", bold=True), f"  {about}")
    if attempt.grade:
        lines = list(grade_lines(attempt.grade))
    elif attempt.failure:
        said = next((call.reply for call in reversed(attempt.calls) if call.role == "worker"), None)
        lines = [styled(f"Failed: {attempt.failure}", "red")]
        lines += _block(excerpt(said, FAILED_REPLY_LIMIT)) if said else ()
    elif any(call.stop == "in_flight" for call in attempt.calls):
        lines = ["Under way."]
    else:
        lines = ["Not graded yet." if attempt.output is not None else "No work yet."]
    lines += (line for call in attempt.calls for line in _call_lines(call))
    if before and attempt.output is not None:
        lines += _change_lines(before, attempt)
    yield from (join(INDENT, line) for line in lines)


def grade_lines(grade: Grade) -> Iterator[str]:
    basis = filter(None, (EVIDENCE[grade.evidence], proof_of(grade), sureness(grade.confidence)))
    verdict = styled(verdict_of(grade), "green" if grade.passed else "red", bold=True)
    yield join(verdict, f" ({'; '.join(basis)})")
    yield from (f"     proved by {one_line(test)}" for test in grade.proving_tests[:PROOFS_SHOWN])
    yield from _sign_off_lines(grade)
    yield from _dispute_lines(grade)
    for each in grade.dimensions:
        line = f"{each.name} {each.score:g}/{each.out_of}, floor {each.floor:g}"
        yield _marked(each.score >= each.floor, line)
    for violation in grade.rules.violations:
        yield _marked(False, f"rule {violation.rule}, -{violation.deduction}")
        yield from _block(violation.detail)
    if grade.rules.not_checked:
        yield f"?    not checked, for want of evidence: {', '.join(grade.rules.not_checked)}"
    for check in grade.checks:
        remarks = ("hidden, " if check.hidden else "") + f"sandbox {'on' if check.sandboxed else 'off'}"
        yield _marked(check.passed, f"check {check.name} ({remarks})")
        if not check.passed:
            yield from _block(excerpt(check.output, CHECK_OUTPUT_LIMIT))
    for finding in (each for each in grade.findings if not each.dimension.startswith(("check:", "rule:"))):
        lead = "Reservation on " if finding in grade.reservations else ""
        place = finding.location and f" at {finding.location}"
        yield one_line(f"{lead}{finding.dimension}{place}: {finding.issue}")
        if finding.fix:
            yield f"     Fix: {one_line(finding.fix)}"
    if grade.open_choice:
        yield styled(f"Open choice: {one_line(grade.open_choice)}", "magenta")


def _sign_off_lines(grade: Grade) -> Iterator[str]:
    for each in grade.sign_off:
        yield styled(f"Sign-off: {one_line(each.test)} is {'changed' if each.new else 'removed'}", "magenta")
        diff = _diff(each.old.splitlines(), each.new.splitlines())
        change = "\n".join(line for line in diff if not line.startswith("@@"))
        for heading, text in (("the change", change), ("the old version gives", each.failure)):
            if text:
                yield from (f"     {heading}:", *_block(excerpt(text, CHECK_OUTPUT_LIMIT)))


def _dispute_lines(grade: Grade) -> Iterator[str]:
    if grade.independent_tests:
        tests = f"{counted(grade.independent_tests, 'independent test')}, {grade.set_aside} set aside"
        yield _marked(not grade.stopped_by_tester, tests)
    for each in grade.disputed:
        yield styled(f"{'Set aside' if each.set_aside else 'Disputed'}: {one_line(each.test)}", "magenta")
        yield from _block(excerpt(each.source, CHECK_OUTPUT_LIMIT))
        for number, result in each.results.items():
            yield f"     attempt {number}: {one_line(result, PROMPT_WIDTH)}"


def _marked(good: bool, text: str) -> str:
    return join(styled("ok   ", "green") if good else styled("FAIL ", "red"), one_line(text))


def _block(text: str) -> Sequence[str]:
    return [
        styled(line, dim=True)
        for line in textwrap.indent(text.strip("\n"), "     | ", lambda _: True).split("\n")
    ]


def _call_lines(call: CallLog) -> Iterator[str]:
    """Yield a warning for a call that was lost, failed, was repeated or cost more than was reserved."""
    if call.stop in ("lost", "interrupted"):
        charged = f", and is charged {dollars(call.cost_usd, True)}" if call.cost_usd else ""
        what = "lost when the run stopped" if call.stop == "lost" else "interrupted"
        yield styled(f"A {call.role} call was {what}{charged}.", "yellow")
    elif call.error:
        yield styled(f"A {call.role} call failed: {one_line(call.error, PROMPT_WIDTH)}", "yellow")
    elif call.role == "judge" and call.turn > 1 and call.prompt:
        yield styled("The judge's reply was not valid, so it was asked again.", "yellow")
    if call.reserved_usd and call.cost_usd > call.reserved_usd + 1e-9:
        over = dollars(call.cost_usd - call.reserved_usd)
        yield styled(
            f"A {call.role} call cost {over} more than the {dollars(call.reserved_usd)} reserved.", "yellow"
        )


def _change_lines(before: AttemptLog, after: AttemptLog) -> Iterator[str]:
    old, new = (plain_names(each.output or "").splitlines() for each in (before, after))
    if old == new:
        yield f"Unchanged since attempt {before.number}."
    elif max(len(old), len(new)) > DIFFABLE_LINES:
        yield f"Changed since attempt {before.number}: from {len(old)} lines to {len(new)}."
    else:
        remark = " (a diff of the two patches)" if after.kind == "patch" else ""
        yield f"Changed since attempt {before.number}{remark}:"
        diff = _diff(old, new)
        for line in diff[:DIFF_LINES]:
            yield styled(
                f"     {line[:PROMPT_WIDTH]}", {"+": "green", "-": "red"}.get(line[:1]), dim=line[:1] == "@"
            )
        if len(diff) > DIFF_LINES:
            yield styled(f"     … and {len(diff) - DIFF_LINES} more lines", dim=True)


def _diff(old: Sequence[str], new: Sequence[str]) -> list[str]:
    """A unified diff, without the lines that name its files."""
    return list(difflib.unified_diff(old, new, n=1, lineterm=""))[2:]
