import pytest
from support.judging import FAILING, PASSING, RUBRICS, evaluator, governance, qa, read, workflow

from orchestrator.gate.critique import CRITIQUE_LIMIT
from orchestrator.gate.verdict import decide, needs_judge
from orchestrator.model.artifact import Artifact
from orchestrator.model.grade import CheckResult, Evidence, RulesResult, Violation
from orchestrator.model.workflow import DimensionSpec, RubricSpec

WORK = Artifact.of_text("work")
RETRY = {"evaluator": "fail", "qa": "revise", "governance": "retry"}
each_format = pytest.mark.parametrize("rubric", RUBRICS)


def leaving(subtotal, rule="schema", **more):
    broken = Violation(rule=rule, deduction=100 - subtotal, detail="a.json does not parse")
    return Evidence(rules=RulesResult(subtotal=subtotal, violations=(broken,)), **more)


def grade(rubric, reply=None, evidence=None, **changes):
    judgement = read(rubric, reply) if reply else None
    return decide(workflow(rubric, **changes), WORK, evidence or Evidence(), judgement)


def outcome(*given, **changes):
    result = grade(*given, **changes)
    return result.action, result.verdict, result.score


@pytest.mark.parametrize(
    ("name", "floor"),
    [("completeness", 7), ("correctness", 7), ("code_quality", 6), ("format_compliance", 8)],
)
def test_each_evaluator_dimension_has_its_floor(name, floor):
    assert outcome("evaluator", evaluator(**{name: floor})) == ("pass", "pass", (27 + floor) * 2.5)
    under = grade("evaluator", evaluator(**{name: floor - 1}))
    assert (under.action, under.verdict, under.failures()) == ("retry", "fail", [f"dimension:{name}"])


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (qa(0.8), ("pass", "pass", 80)),
        (qa(0.79), ("retry", "revise", 79)),
        (qa(0.799999999999), ("retry", "revise", 80)),
        (qa(0.57, "revise"), ("retry", "revise", 57)),
        (qa(0.4, "fail"), ("retry", "revise", 40)),
        (qa(0.39, "revise"), ("escalate", "fail", 39)),
        (qa(0.3, "pass"), ("escalate", "fail", 30)),
        (qa(0.9, "fail"), ("retry", "revise", 90)),
        (qa(0.9, "revise"), ("retry", "revise", 90)),
        (qa(quality=0.4), ("pass", "pass", 90)),
        (qa(quality=0.39), ("retry", "revise", 90)),
    ],
)
def test_the_qa_verdict_follows_the_score_unless_the_reply_contradicts_itself(reply, expected):
    assert outcome("qa", reply) == expected


def test_every_threshold_is_met_by_a_score_equal_to_it():
    for hundredths in range(1, 101):
        rubric = RUBRICS["qa"].model_copy(update={"threshold": hundredths / 100})
        assert outcome(rubric, qa(hundredths / 100), min_score=hundredths) == ("pass", "pass", hundredths)
        assert not grade(rubric, qa((hundredths - 1) / 100)).passed


@pytest.mark.parametrize(
    ("score", "action", "verdict"),
    [(70, "pass", "pass"), (69, "retry", "retry"), (50, "retry", "retry"), (49, "block", "blocked")],
)
def test_governance_bands_apply_to_the_judge_and_to_the_subtotal(score, action, verdict):
    assert outcome("governance", governance(score)) == (action, verdict, score)
    assert outcome("governance", None, leaving(score), judge=None) == (action, verdict, score)


@each_format
def test_a_judge_that_says_fail_is_heeded_whatever_its_scores(rubric):
    result = grade(rubric, PASSING[rubric] | {"verdict": "fail"})
    assert (result.action, result.verdict) == ("retry", RETRY[rubric])
    assert "own verdict is fail" in result.critique


@each_format
def test_the_judge_is_asked_at_70_and_not_under_it(rubric):
    assert needs_judge(workflow(rubric), leaving(70))
    assert not needs_judge(workflow(rubric), leaving(69))
    assert outcome(rubric, None, leaving(69)) == ("retry", RETRY[rubric], 69)


def test_the_score_is_the_lower_of_rules_and_judge():
    assert outcome("evaluator", evaluator(), leaving(70)) == ("pass", "pass", 70)
    assert outcome("governance", governance(60), leaving(85)) == ("retry", "retry", 60)
    assert outcome("qa", qa(), leaving(85)) == ("pass", "pass", 85)
    assert outcome("qa", qa(), leaving(70)) == ("retry", "revise", 70)


@each_format
@pytest.mark.parametrize(
    ("evidence", "score"),
    [
        (Evidence(checks=(CheckResult(name="pytest", passed=False),)), 0),
        (Evidence(empty=True), 0),
        (leaving(85, "required_fields"), 85),
    ],
)
def test_tier_1_outranks_any_judge(rubric, evidence, score):
    assert not needs_judge(workflow(rubric, must_pass=("required_fields",)), evidence)
    for reply in (None, PASSING[rubric]):
        result = grade(rubric, reply, evidence, must_pass=("required_fields",))
        assert (result.action, result.verdict, result.score) == ("retry", RETRY[rubric], score)
        assert result.critique and result.findings


@pytest.mark.parametrize(
    ("rubric", "subtotal", "action"),
    [
        ("governance", 50, "retry"),
        ("governance", 49, "block"),
        ("qa", 40, "retry"),
        ("qa", 39, "escalate"),
        ("evaluator", 0, "retry"),
    ],
)
def test_the_subtotals_band_can_make_a_failed_check_worse(rubric, subtotal, action):
    result = grade(rubric, None, leaving(subtotal, checks=(CheckResult(name="pytest", passed=False),)))
    assert (result.action, result.score) == (action, 0)


@each_format
def test_a_breach_of_the_gateway_blocks(rubric):
    assert not needs_judge(workflow(rubric), Evidence(blocked=True))
    assert grade(rubric, PASSING[rubric], Evidence(blocked=True)).action == "block"


@each_format
def test_a_configured_judge_that_gave_nothing_is_never_a_pass(rubric):
    assert outcome(rubric) == ("retry", RETRY[rubric], 0)
    assert outcome(rubric, judge=None) == ("pass", "pass", 100)
    assert not needs_judge(workflow(rubric, judge=None), Evidence())


@each_format
def test_min_score_turns_a_pass_into_a_retry(rubric):
    assert grade(rubric, PASSING[rubric], min_score=90).passed
    result = grade(rubric, PASSING[rubric], min_score=90.5)
    assert (result.action, result.verdict, result.score) == ("retry", RETRY[rubric], 90)
    assert "min_score of 90.5" in result.critique
    assert not grade(rubric, None, leaving(85), judge=None, min_score=86).passed


def test_a_grade_says_what_it_rests_on():
    checked = Evidence(checks=(CheckResult(name="pytest", passed=True),))
    assert grade("qa", qa(), checked).evidence == "executed"
    assert grade("qa", judge=None).evidence == "rules"
    result = grade("qa", qa())
    assert (result.evidence, result.artifact_hash, result.judge) == ("judged", WORK.hash, qa())
    assert result.critique == ""


@pytest.mark.parametrize(
    ("rubric", "expected"),
    [
        ("evaluator", ("correctness", 5, 7, 10)),
        ("qa", ("overall", 0.5, 0.8, 1)),
        ("governance", ("overall", 60, 70, 100)),
    ],
)
def test_scores_stand_beside_their_floors(rubric, expected):
    scores = grade(rubric, FAILING[rubric]).dimensions
    assert [
        (each.name, each.score, each.floor, each.out_of) for each in scores if each.score < each.floor
    ] == [expected]


def test_a_users_rubric_has_its_own_dimensions_and_floors():
    rubric = RubricSpec(
        dimensions={
            "Tone of voice": DimensionSpec(floor=9),
            "brevity": DimensionSpec(floor=7),
            "wit": DimensionSpec(floor=1),
        }
    )
    reply = {"dimensions": {"tone of voice": 9, "brevity": 7, "wit": 1}, "findings": [], "reasoning": ""}
    assert outcome(rubric, reply) == ("pass", "pass", 56.66)
    finding = {"dimension": "brevity", "issue": "Long.", "fix": "Cut it."}
    reply |= {"dimensions": reply["dimensions"] | {"brevity": 6}, "findings": [finding]}
    assert grade(rubric, reply).critique == "Dimension brevity scored 6/10. Issue: Long. Fix: Cut it."


def test_a_critique_line_gives_score_issue_place_and_fix():
    line = "Dimension correctness scored 5/10. Issue: Accents are lost at slug.py:4. Fix: Normalise first."
    assert grade("evaluator", evaluator(completeness=8, correctness=5)).critique.splitlines()[0] == line
    assert "Issue: The title is missing. Fix: Add a title." in grade("qa", FAILING["qa"]).critique
    assert "No empty case" in grade("governance", FAILING["governance"]).critique


def test_one_bounded_critique_holds_every_failure():
    noise = "collecting\n" * 50_000
    checks = tuple(
        CheckResult(name=f"c{n}", passed=False, output=f"{noise}FAILED test_{n}\n{noise}") for n in range(5)
    )
    result = grade("evaluator", None, leaving(85, checks=checks))
    assert len(result.critique) <= CRITIQUE_LIMIT
    assert "a.json does not parse" in result.critique
    assert all(
        f"Check c{n} failed" in result.critique and f"FAILED test_{n}" in result.critique for n in range(5)
    )
    assert [each.dimension for each in result.findings] == [*(f"check:c{n}" for n in range(5)), "rule:schema"]


def test_a_flood_of_findings_does_not_push_out_a_failing_dimension():
    reply = evaluator(completeness=3, correctness=2)
    reply["findings"][:1] = [reply["findings"][0] | {"issue": f"Fault {n}"} for n in range(500)]
    critique = grade("evaluator", reply).critique
    assert len(critique) <= CRITIQUE_LIMIT
    assert "correctness scored 2/10" in critique and "more points cut" in critique


def test_a_hidden_check_shows_nothing_but_its_failure():
    hidden = CheckResult(name="SECRET-name", passed=False, hidden=True, output="SECRET-output")
    result = grade("evaluator", None, Evidence(checks=(hidden,)))
    assert "A hidden check failed" in result.critique
    assert "SECRET" not in result.model_dump_json(include={"critique", "findings"})


@each_format
@pytest.mark.parametrize(("confidence", "passes"), [(None, True), (60, True), (59, False), (0, False)])
def test_work_that_clears_every_floor_needs_the_confidence_too(rubric, confidence, passes):
    result = grade(rubric, PASSING[rubric] | {"confidence": confidence})
    assert (result.passed, result.is_unsure, result.confidence) == (passes, not passes, confidence)
    failed = grade(rubric, FAILING[rubric] | {"confidence": confidence})
    assert (failed.action, failed.is_unsure, failed.reservations) == ("retry", False, ())


@pytest.mark.parametrize(
    ("severity", "action"),
    [("blocking", "retry"), ("reservation", "pass"), ("minor", "pass"), (None, "pass")],
)
def test_a_blocking_finding_stops_work_that_scores_well(severity, action):
    reply = evaluator(correctness=8)
    reply["findings"][0]["severity"] = severity
    result = grade("evaluator", reply)
    assert (result.action, len(result.reservations)) == (action, action == "pass")


def test_a_failing_verdict_stands_without_one_of_its_findings():
    reply = evaluator(correctness=5, completeness=4)
    del reply["findings"][1]
    assert "Dimension completeness scored 4/10. It needs 7." in grade("evaluator", reply).critique
    assert "The title is missing" in grade("qa", qa(0.5, "revise") | {"suggestions": []}).critique


def test_a_critique_opens_with_what_to_mend_says_it_once_and_ends_with_raw_output():
    checks = tuple(
        CheckResult(name=name, passed=False, output="noise\n[gate] These tests failed: t.") for name in "ab"
    )
    critique = grade("evaluator", None, Evidence(checks=checks)).critique
    assert critique.startswith("Check a failed.\n[gate] These tests failed: t.")
    assert critique.endswith("\nnoise") and critique.count("noise") == 1
    assert grade("evaluator", evaluator(correctness=5, completeness=5)).critique.count("Accents") == 1
