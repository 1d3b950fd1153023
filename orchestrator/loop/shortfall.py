"""Says in one line why an attempt did not pass, for the person to whom its task is handed off."""

from collections.abc import Iterator

from orchestrator.model.attempt import Attempt
from orchestrator.model.grade import MIN_SCORE, Baseline, Grade
from orchestrator.model.task import TaskSpec
from orchestrator.model.text import excerpt, listed

LISTED_LIMIT = 300
TESTS_LISTED = 5
QUESTION_LIMIT = 600


def shortfall(attempt: Attempt, task: TaskSpec, baseline: Baseline | None) -> str:
    grade = attempt.grade
    if grade is None:
        return attempt.failure.reason if attempt.failure else "it was not graded"
    if grade.action == "sign_off":
        return f"the work {_changed_expectations(grade)}"
    if grade.is_unsure:
        return _doubt(grade)
    fault = _fault(attempt, grade, task, baseline)
    return f"{fault.removesuffix('.')}. It also {_changed_expectations(grade)}" if grade.sign_off else fault


def _fault(attempt: Attempt, grade: Grade, task: TaskSpec, baseline: Baseline | None) -> str:
    if grade.stopped_by_tester:
        return "the work fails only independent tests, which may be wrong. Its log shows each one"
    if grade.findings and grade.findings[0].dimension == MIN_SCORE:
        words = (word for finding in grade.findings for word in finding.issue.split())
        return excerpt(" ".join(words), LISTED_LIMIT)
    failings = list(_failings(grade, baseline or Baseline()))
    if attempt.artifact and attempt.artifact.empty:
        failings.insert(0, "was empty")
    elif task.require_proof and not grade.proved and all(check.passed for check in grade.checks):
        failings.append("is proved by no test")
    return "the work " + (", ".join(failings) or f"scored {grade.score:g}/100 ({grade.verdict})")


def _changed_expectations(grade: Grade) -> str:
    tests = list(dict.fromkeys(each.test[:LISTED_LIMIT] for each in grade.sign_off))
    return f"changes what is expected by {listed(tests, TESTS_LISTED)}"


def _doubt(grade: Grade) -> str:
    doubt = f"the work clears every floor, but the judge's confidence is only {grade.confidence:g}."
    if grade.sign_off:
        doubt += f" It also {_changed_expectations(grade)}."
    question = " ".join((grade.open_choice or "Is it what you meant?").split())
    return f"{doubt} {question[:QUESTION_LIMIT]}"


def _failings(grade: Grade, baseline: Baseline) -> Iterator[str]:
    for violation in grade.rules.violations:
        yield f"broke the rule {violation.rule}"
    for check in grade.checks:
        if not check.passed:
            before = " (already red before any work)" if check.name in baseline.failing else ""
            yield f"failed the check {check.name}{before}"
    for each in grade.dimensions:
        if each.score < each.floor:
            yield f"scored {each.score:g}/{each.out_of} for {each.name} (floor {each.floor:g})"
    if grade.judge and not grade.failures() and any(each.blocking for each in grade.findings):
        yield "has a blocking finding"
