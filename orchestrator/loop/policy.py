"""What comes next for a task: the next rung, work to grade again, repeated work and the cause of a handoff.

Each answer is a pure function of a history. It is recorded with its event, so a stream never passes through
a later policy. Which state follows is for `machine.TABLE` to say.
"""

from orchestrator.gate.verdict import decide
from orchestrator.loop.disputes import disputes_of
from orchestrator.loop.shortfall import shortfall
from orchestrator.model.artifact import Artifact
from orchestrator.model.attempt import Attempt
from orchestrator.model.errors import HandoffCause
from orchestrator.model.event import Handoff, standing_label
from orchestrator.model.grade import Evidence, Grade
from orchestrator.model.history import History
from orchestrator.model.identity import hash_of_request
from orchestrator.model.status import State
from orchestrator.model.text import listed

TAKEN_BACK = "This is the same work as attempt {}, which a person sent back."
REPEATED = "This is the same work as attempt {}, which did not pass.\n\n"
FLAKY = "These tests failed then and pass now, so they are flaky with this work: {}.\n\n"


def next_rung(history: History) -> int:
    """The rung of the attempt that is about to start. A person's retry goes to the top."""
    if history.retry:
        return len(history.workflow.ladder)
    if history.spent:
        rung = history.spent[-1].rung
        return rung + 1 if history.state is State.ESCALATING else rung
    return history.restart.rung if history.restart else 1


def worth_grading(history: History) -> list[Attempt]:
    """The stored attempts of a revised task that its gate could rightly pass, the latest first.

    Only a judge reads what a task asks. So work that answered something else needs one, and gets one try.
    """
    sound = [each for each in reversed(history.stored) if _is_sound(history, each)]
    answers = [each for each in sound if answers_the_task(history, each)]
    return answers or (sound[:1] if history.workflow.judge else [])


def _is_sound(history: History, attempt: Attempt) -> bool:
    """Whether the work was not turned down by a person or an audit, and fits the task and its inputs."""
    work, was, now = attempt.artifact, attempt.task, history.task
    assert work
    label = standing_label(history.labels(work.hash))
    if attempt.refused or (label and label.good is False):
        return False
    same_repository = (was.repo and was.repo.source) == (now.repo and now.repo.source)
    return same_repository and was.read_only == now.read_only and attempt.basis.has_inputs(history.inputs)


def answers_the_task(history: History, attempt: Attempt) -> bool:
    """Whether the attempt was asked for what the task now asks."""
    return hash_of_request(attempt.ground.given) == hash_of_request(history.given)


def outdated(attempt: Attempt, problem: str) -> Handoff | None:
    """The handoff for work that fails its recheck, if a person approved it. Other work is done again."""
    if attempt.accepted_by != "human":
        return None
    return Handoff(cause="outdated", reason=f"Attempt {attempt.number} was approved, but now {problem}")


def to_regrade(history: History, grade: Grade) -> tuple[int, ...]:
    """The attempts to grade again once the current one has that grade, the later one first.

    They were stopped only by independent tests that are now set aside.
    """
    current, others_wait = history.current, len(history.regrading) > 1
    if grade.action not in ("retry", "escalate") or current.off_ladder or others_wait:
        return ()
    # An external worker edits in place, so its earlier work is gone.
    at_hand = history.standing[-1:] if history.task.external else history.standing
    stopped = [each.number for each in reversed(at_hand) if each.stopped_by_tester and each is not current]
    disputed = disputes_of(history)
    return tuple(number for number in stopped if not history.tested[number].objections(disputed))


def last_reviewed(history: History) -> Attempt | None:
    """The attempt whose review the judge follows up. After a pass that was sent back, it starts afresh."""
    for attempt in reversed(history.standing):
        if attempt.number < history.current.number and attempt.grade and attempt.grade.judge:
            return None if attempt.grade.passed else attempt
    return None


def repeated(history: History, artifact: Artifact, evidence: Evidence) -> Grade | None:
    """The grade of work that is the same as an earlier attempt's, unless it deserves a fresh look.

    The judge is not asked twice, and a test that flakes only with this work cannot pass it by luck.
    Any other failure of a check is forgotten once the check passes.
    """
    for earlier in history.standing:
        grade = earlier.grade
        if earlier is history.current or grade is None:
            continue
        if grade.artifact_hash != artifact.hash or grade.rules != evidence.rules:
            continue
        if grade.stopped_by_tester:  # The same work from another attempt is a second opinion.
            continue
        same = (TAKEN_BACK if grade.passed else REPEATED).format(earlier.number)
        if not all(check.passed for check in evidence.checks):
            return _as_repeat(decide(history.workflow, artifact, evidence, None), same)
        if all(check.passed for check in grade.checks):
            return _as_repeat(grade, same)
        flaky = [test for check in grade.checks for test in check.failed_tests]
        if flaky and not history.current.off_ladder:
            return _as_repeat(grade, same + FLAKY.format(listed(flaky)))
    return None


def _as_repeat(grade: Grade, opening: str) -> Grade:
    """A worker that repeats itself gets no further try on its rung."""
    action = grade.action if grade.action in ("block", "sign_off", "ask") else "escalate"
    verdict = "fail" if grade.passed else grade.verdict
    critique = opening + grade.critique
    return grade.model_copy(update={"action": action, "verdict": verdict, "critique": critique})


def handoff(history: History) -> Handoff:
    """Why a task whose last attempt did not pass, and that gets no other, goes to a person."""

    last, best, count = history.spent[-1], history.best, len(history.spent)

    def because(cause: HandoffCause, attempt: Attempt, opening: str) -> Handoff:
        reason = f"{opening}: {shortfall(attempt, history.task, history.baseline)}"
        if best and best.grade and best is not attempt and cause != "disputed":
            why = shortfall(best, history.task, history.baseline)
            reason = f"{reason.removesuffix('.')}. The best is attempt {best.number}, where {why}"
        return Handoff(cause=cause, reason=reason)

    if last.action == "block":
        return because("blocked", last, f"Attempt {last.number} was blocked")
    if last.action == "sign_off":
        return because("sign_off", last, f"Attempt {last.number} needs your sign-off")
    if last.failure and last.failure.gave_up:
        return because("gave_up", last, f"Attempt {last.number} was not made")
    tested = [each for each in history.spent if each.grade and each.grade.independent_tests]
    if tested and tested[-1].stopped_by_tester:
        return because("disputed", tested[-1], f"Attempt {tested[-1].number} is disputed")
    if best and best.grade and best.grade.is_unsure:
        return because("unsure", best, f"Attempt {best.number} needs your decision")
    if count == 1:
        return because("exhausted", last, "The only attempt failed")
    return because("exhausted", last, f"{count} attempts failed. In the last")
