"""What comes next, as tables over histories that are made of events alone."""

from pathlib import Path

import pytest
from transitions import MachineError

from orchestrator.journal.location import Location
from orchestrator.loading.task_list import load
from orchestrator.loop import policy
from orchestrator.loop.disputes import with_disputes
from orchestrator.loop.machine import advance
from orchestrator.model import event as e
from orchestrator.model.artifact import Artifact
from orchestrator.model.grade import (
    Baseline,
    CheckResult,
    Evidence,
    Expectation,
    Grade,
    IndependentRun,
    RulesResult,
)
from orchestrator.model.history import History
from orchestrator.reports.progress import progress

WORK = Artifact.of_text("the work")
GREEN = CheckResult(name="tests", passed=True)
RED = CheckResult(name="tests", passed=False)
FLAKED = CheckResult(name="tests", passed=False, failed_tests=("test_a",))


def grade(action="retry", **keys):
    keys = {"artifact_hash": WORK.hash, "checks": (GREEN,), **keys}
    return Grade(action=action, verdict=action, score=50, evidence="executed", rules=RulesResult(), **keys)


def stopped(message):
    """An attempt that only an independent test stopped, with that message."""
    run = IndependentRun(failed={"test_x": message}, sources={"test_x": "..."})
    return grade("escalate", stopped_by_tester=True, independent_tests=1), run


def started(*attempts, external=False):
    """A history whose ladder has rungs of so many attempts."""
    ladder = [{"worker": "command:true", "attempts": each} for each in attempts]
    [loaded] = load([{"prompt": "Do it."}], root=Path.cwd(), workflow={"ladder": ladder, "judge": "none"})
    task = loaded.task.model_copy(update={"external": external})
    return History(e.Created(task=task, workflow=loaded.workflow, fingerprint=""))


def begin(history):
    rung = policy.next_rung(history)
    advance(history, e.AttemptStarted(number=history.next_attempt, rung=rung, worker="w"), "start")


def play(history, *outcomes):
    """Make an attempt for each failure, grade, or grade with its independent run."""
    for outcome in outcomes:
        begin(history)
        if isinstance(outcome, e.Failed):
            advance(history, outcome, "decide")
            continue
        result, run = outcome if isinstance(outcome, tuple) else (outcome, None)
        advance(history, e.Produced(), "produce")
        advance(history, e.Scored(evidence=with_disputes(Evidence(independent=run), history)))
        advance(history, e.Graded(grade=result, regrade=policy.to_regrade(history, result)), "decide")
    return history


@pytest.mark.parametrize(
    ("actions", "rung"), [([], 1), (["retry"], 1), (["retry", "retry"], 2), (["escalate"], 2)]
)
def test_the_next_rung(actions, rung):
    assert policy.next_rung(play(started(2, 1, 1), *map(grade, actions))) == rung


def test_a_persons_retry_goes_to_the_top_rung():
    history = play(started(1, 1, 1), grade("block"))
    advance(history, e.Decided(action="retry", by="me"), "retry")
    assert policy.next_rung(history) == 3


@pytest.mark.parametrize(
    ("ladder", "messages", "external", "regraded"),
    [
        ((1, 1), ["1 != 2", "1 != 2"], False, [1]),
        ((1, 1), ["1 != 2", "3 != 2"], False, []),
        ((1, 1), ["1 != 2", "1 != 2"], True, []),
        ((2,), ["1 != 2", "1 != 2"], False, [1]),
        ((1, 1, 1), ["1 != 2", "3 != 2", "1 != 2"], False, [2, 1]),
    ],
)
def test_work_that_only_a_test_now_set_aside_stopped_is_graded_again(ladder, messages, external, regraded):
    history = play(started(*ladder, external=external), *map(stopped, messages))
    assert [attempt.number for attempt in history.regrading] == regraded
    assert (history.state == "scoring") == bool(regraded)


@pytest.mark.parametrize(
    ("earlier", "now", "action", "says"),
    [
        (grade(), GREEN, "escalate", "same work as attempt 1"),
        (grade(checks=(RED,)), RED, "escalate", "same work as attempt 1"),
        (grade(checks=(FLAKED,)), GREEN, "escalate", "flaky with this work: test_a"),
        (grade(checks=(RED,)), GREEN, None, None),
        (grade(artifact_hash="other"), GREEN, None, None),
        (stopped("1 != 2"), GREEN, None, None),
    ],
)
def test_the_same_work_again(earlier, now, action, says):
    history = play(started(2), earlier)
    begin(history)
    repeat = policy.repeated(history, WORK, Evidence(checks=(now,)))
    assert (repeat and repeat.action) == action
    assert repeat is None or says in repeat.critique


SIGN_OFF = grade("sign_off", proved=False, sign_off=(Expectation(test="test_total"),))
GAVE_UP = e.Failed(action="escalate", reason="the worker gave up: unclear", gave_up=True)


@pytest.mark.parametrize(
    ("outcomes", "cause", "reason"),
    [
        ([grade(checks=(RED,))], "exhausted", "The only attempt failed: the work failed the check tests"),
        ([grade(), grade()], "exhausted", "2 attempts failed. In the last: the work scored 50/100 (retry)"),
        ([grade("block")], "blocked", "Attempt 1 was blocked: the work scored 50/100 (block)"),
        ([GAVE_UP], "gave_up", "Attempt 1 was not made: the worker gave up: unclear"),
        (
            [SIGN_OFF],
            "sign_off",
            "Attempt 1 needs your sign-off: the work changes what is expected by test_total",
        ),
        (
            [grade(checks=(RED,), sign_off=SIGN_OFF.sign_off)],
            "exhausted",
            "The only attempt failed: the work failed the check tests. "
            "It also changes what is expected by test_total",
        ),
        (
            [stopped("1 != 2"), grade(checks=(RED,))],
            "disputed",
            "Attempt 1 is disputed: the work fails only independent tests, which may be wrong. "
            "Its log shows each one",
        ),
    ],
)
def test_a_handoff_has_a_cause_which_its_event_keeps(outcomes, cause, reason):
    history = play(started(len(outcomes)), *outcomes)
    created = e.Created(task=history.task, workflow=history.workflow, fingerprint="")
    read_again = History.of([e.Entry(created, "queued", 0), *history.entries])
    for each in (history, read_again):
        assert (each.state, each.cause, each.reason) == ("handoff", cause, reason)


@pytest.mark.parametrize(("failing", "said"), [({"tests": ()}, True), ({"lint": ()}, False)])
def test_a_handoff_says_that_its_check_was_red_before_any_work(failing, said):
    history = started(1)
    advance(history, e.Prepared(baseline=Baseline(failing=failing)))
    assert ("already red before any work" in play(history, grade(checks=(RED,))).reason) == said


def test_a_sign_off_is_not_told_as_a_change_that_no_test_sees():
    entry = play(started(1), SIGN_OFF).entries[-1]
    assert progress("run", "task", entry, Location.find(None)).message == "sign_off; handed off"


def test_a_refused_trigger_leaves_the_history_as_it_was():
    history = play(started(2), grade())
    with pytest.raises(MachineError):
        advance(history, e.Decided(action="approve", by="me", attempt=1), "approve")
    assert (history.state, history.accepted) == ("retrying", None)
