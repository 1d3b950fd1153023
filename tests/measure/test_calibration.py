import json
import random

from support.cli import cli
from support.judging import evaluator
from support.measuring import many, run

from orchestrator import Orchestrator
from orchestrator.measure.calibration import Scores, best_threshold

TRIALS = 100


def thresholds(chance, max_wrong, confidence, labels=500):
    dice = random.Random(6)
    for _ in range(TRIALS):
        rows = [(score, dice.random() >= chance(score)) for score in dice.choices(range(101), k=labels)]
        yield best_threshold(Scores(rows, "a judge"), max_wrong, confidence).threshold


def test_the_promise_survives_the_search_when_every_threshold_is_just_over_the_limit():
    # Without the correction for the search, about half of these trials promise a threshold.
    broken = [each for each in thresholds(lambda _: 0.201, 0.2, 0.8) if each is not None]
    assert len(broken) <= 0.2 * TRIALS


def test_a_good_judge_with_500_labels_gets_a_threshold_that_holds():
    def chance(score):
        return 0.005 if score >= 50 else 0.6

    found = [each for each in thresholds(chance, 0.05, 0.95) if each is not None]
    assert len(found) >= 0.9 * TRIALS
    assert sum(sum(map(chance, range(each, 101))) / (101 - each) > 0.05 for each in found) <= 0.05 * TRIALS


def test_the_lowest_threshold_is_given_and_a_score_equal_to_it_is_accepted():
    found = best_threshold(Scores([(75, True)] * 200 + [(74.99, False)] * 50, "a judge"), 0.05, 0.95)
    assert (found.threshold, found.accepted, found.wrong, found.reason) == (75, 200, 0, None)
    assert abs(found.upper_bound - (1 - (0.05 / 21) ** (1 / 200))) < 1e-9


def test_no_threshold_goes_under_the_one_that_chose_the_labelled_work():
    assert best_threshold(Scores([(90, True)] * 200, "a judge", floor=72), 0.05, 0.95).threshold == 72


def test_the_reason_tells_too_few_labels_from_a_poor_judge():
    few = best_threshold(Scores([(90, True)] * 20, "a judge"), 0.05, 0.95)
    poor = best_threshold(Scores([(90, True), (90, False)] * 200, "a judge"), 0.05, 0.95)
    assert few.threshold is None and "about 118 labels" in few.reason
    assert poor.threshold is None and "better judge" in poor.reason


def test_audits_set_min_confidence():
    def judge(request):
        return json.dumps(evaluator() | {"confidence": 70 if request.task_id.startswith("bad") else 90})

    run(*many(10), *many(6, "bad"), judge=judge)
    with Orchestrator() as o:
        o.audit_with('case "$ORCHESTRATOR_TASK" in bad*) exit 1;; esac')
        found = o.calibrate(max_wrong=0.5, by="confidence")
        assert (found.by, found.threshold, found.accepted, found.wrong) == ("confidence", 75, 10, 0)
        assert o.calibrate(max_wrong=0.5).threshold is None
    assert "min_confidence: 75" in cli("calibrate", "--by", "confidence", "--max-wrong", "0.5").stdout
