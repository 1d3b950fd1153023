"""Reviews through the loop: reservations, confidence, following up, and the attempt that a handoff offers."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cli import cli
from support.examining import PYTEST, commit
from support.judging import evaluator
from support.scripted import Script, drafts, ladder, run_one

from orchestrator import Orchestrator, Reply
from orchestrator.gate.judge.follow_up import since
from orchestrator.model.artifact import FileChange

RESERVATION = {"dimension": "correctness", "issue": "Tabs stay", "fix": "Strip.", "severity": "reservation"}
QUESTION = "Should ties round up? The work rounds them down."


def reviewed(*replies, **keys):
    worker, judge = Script(drafts), Script(*map(json.dumps, replies))
    return run_one(ladder(worker, worker, judge, **keys)), worker, judge


def followed(status, **scores):
    return evaluator(**scores) | {"earlier": [{"number": 1, "note": "É is dropped.", "status": status}]}


def test_a_pass_keeps_its_reservations_and_its_confidence():
    log, *_ = reviewed(evaluator() | {"findings": [RESERVATION], "confidence": 60, "open_choice": QUESTION})
    assert (log.state, log.confidence, log.open_choice) == ("accepted", 60, QUESTION)
    assert [each.issue for each in log.reservations] == ["Tabs stay"]


@pytest.mark.parametrize("form", ["html", "markdown", "junit", "jsonl", "csv"])
def test_every_export_shows_them(form):
    reviewed(evaluator() | {"findings": [RESERVATION], "confidence": 77})
    for shown in (cli("export", "--format", form).stdout, cli("log", "t").stdout):
        assert "Tabs stay" in shown and "confidence" in shown and "77" in shown


def test_low_confidence_with_nothing_to_mend_asks_a_person_at_once():
    log, worker, _ = reviewed(evaluator() | {"confidence": 59, "open_choice": QUESTION})
    assert (log.state, log.cause, log.confidence, worker.calls) == ("handoff", "unsure", 59, 1)
    assert log.reason.endswith(QUESTION)


def test_low_confidence_with_something_to_mend_is_retried():
    unsure = evaluator() | {"findings": [RESERVATION], "confidence": 40}
    log, worker, _ = reviewed(unsure, followed("mended") | {"confidence": 85})
    assert (log.state, log.attempts, log.confidence, log.reservations) == ("accepted", 2, 85, ())
    assert "Tabs stay" in worker.requests[1].prompt


@pytest.mark.parametrize(("minimum", "state"), [(0, "accepted"), (30, "accepted"), (31, "handoff")])
def test_a_workflow_sets_the_minimum(minimum, state):
    assert reviewed(evaluator() | {"confidence": 30}, min_confidence=minimum)[0].state == state


def test_a_later_review_gets_the_earlier_findings_and_the_change_since():
    log, _, judge = reviewed(evaluator(correctness=5), followed("mended"))
    first, second = (request.content for request in judge.requests)
    assert "earlier" not in first.schema["properties"] and "earlier" in second.schema["properties"]
    assert "1. (blocking, correctness, then at slug.py:4) Accents are lost" in second.body
    assert "- draft 1 of t\n   1 + draft 2 of t" in second.body
    assert log.state == "accepted"


def test_an_open_finding_blocks_whatever_the_scores_until_it_is_mended_or_withdrawn():
    log, worker, _ = reviewed(evaluator(correctness=5), followed("open"), followed("withdrawn"))
    assert [each.grade.action for each in log.history] == ["retry", "retry", "pass"]
    assert "Accents are lost Still open: É is dropped" in worker.requests[2].prompt


def test_a_follow_up_of_a_finding_that_was_never_made_is_asked_again():
    unknown = evaluator() | {"earlier": [{"number": 2, "status": "open"}]}
    log, _, judge = reviewed(evaluator(correctness=5), unknown, followed("mended"))
    assert (log.attempts, judge.calls) == (2, 3)


FILES = st.dictionaries(st.sampled_from("abcd"), st.sampled_from([b"", b"1", b"2"]))


@given(FILES, FILES, FILES)
def test_the_change_since_is_the_difference_of_the_two_attempts(start, earlier, later):
    def difference(old, new):
        return [FileChange(n, old.get(n), new.get(n)) for n in "abcd" if old.get(n) != new.get(n)]

    assert list(since(difference(start, earlier), difference(start, later))) == difference(earlier, later)


@pytest.mark.parametrize("best", [1, 2, 3])
def test_a_handoff_offers_the_best_attempt(best):
    replies = [evaluator(correctness=6 if number == best else 3) for number in (1, 2, 3)]
    log, *_ = reviewed(*replies)
    assert (log.cause, log.best_attempt, log.score) == ("exhausted", best, 82.5)
    assert (f"The best is attempt {best}" in log.reason) == (best != 3)
    with Orchestrator() as o:
        o.approve("t")
        assert o.output("t").strip() == f"draft {best} of t"


def test_doubt_that_outlasts_the_ladder_is_put_as_a_question():
    unsure = evaluator() | {"findings": [RESERVATION], "confidence": 50, "open_choice": QUESTION}
    log, *_ = reviewed(unsure, evaluator(correctness=6) | {"confidence": 55})
    assert (log.cause, log.best_attempt, log.open_choice) == ("unsure", 1, QUESTION)


def test_work_that_a_person_sent_back_is_reviewed_afresh_and_not_offered_again():
    worker, judge = Script(drafts), Script(json.dumps(evaluator()), json.dumps(evaluator(correctness=4)))
    with Orchestrator() as o:
        o.run({"id": "t", "prompt": "Do it."}, workflow=ladder(worker, worker, judge))
        o.retry("t")
        assert o.log("t").best_attempt == 2
    assert "earlier review" not in judge.requests[1].prompt


def test_the_judge_sees_how_each_proving_test_failed_and_both_are_told_the_subfolder():
    old = b"from lib.sums import total\n\ndef test_old():\n    assert total() == 4, 'old said so'\n"
    new = b"from lib.sums import total\n\ndef test_new():\n    assert total() > 3, 'new said so'\n"
    start = {"lib/sums.py": b"def total():\n    return 3\n", "test_old.py": old, "AGENTS.md": b"Be terse."}
    commit(Path("project"), start)
    worker = Script(Reply(files={"lib/sums.py": b"def total():\n    return 4\n", "test_new.py": new}))
    judge = Script(json.dumps(evaluator()))
    run_one(ladder(worker, worker, judge), repo="project/lib", checks=[PYTEST])
    proofs = judge.requests[0].prompt.partition("those tests>>>")[2]
    assert "old said so" in proofs and "new said so" in proofs
    assert "the folder lib " in judge.requests[0].prompt and "the folder `lib`" in worker.requests[0].prompt
    assert "Be terse." in worker.requests[0].prompt and "<<<BEGIN" not in worker.requests[0].prompt
