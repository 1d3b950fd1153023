import json
from collections import Counter
from datetime import date
from pathlib import Path

import pytest
from support.cli import FAIL, PASS, verdict
from support.measuring import cheap, judge, many, run, strong
from support.mock_api import MockApi

from orchestrator import NoVerdict, Orchestrator, OrchestratorError, Reply, Usage
from orchestrator.agents.budget import list_price
from orchestrator.journal import scans
from orchestrator.measure.audits import audit as draw_sample
from orchestrator.measure.stats import stats as measure
from orchestrator.project import Project


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.cluster)])
def o(request, monkeypatch):
    if request.param == "postgresql":
        monkeypatch.setenv("ORCHESTRATOR_STORE", request.getfixturevalue("postgres").new_store())
    with Orchestrator() as orchestrator:
        yield orchestrator


def label_all(o, audit, good=True):
    for piece in audit.pending:
        o.label(piece.ref, good)


def counts(stats):
    return stats.wrong_accepts.audited, stats.wrong_accepts.wrong


def test_stats_count_rungs_handoffs_and_all_the_cost(o):
    run("a", "b", "hard", "never")
    stats = o.stats()
    assert [(s.number, s.tasks, s.accepted, s.worker_calls) for s in stats.by_rung] == [
        (1, 4, 2, 4),
        (2, 2, 1, 2),
    ]
    assert [step.accepted for step in stats.by_attempt] == [2, 1]
    assert (stats.handoffs, stats.calls_saved, stats.failures.dimensions) == (1, 2, {"correctness": 3})
    assert (stats.judge.calls, stats.judge.errors, stats.judge.cost_usd) == (6, 0, 0.006)
    assert stats.cost_per_accepted_usd == pytest.approx(0.246 / 3)
    assert stats.wrong_accepts is None


def test_rungs_are_named_by_agent_and_a_workflow_can_be_chosen(o):
    run("a", "b", "hard", name="usual")
    run("hard2", name="upside-down", ladder=[{"worker": strong}, {"worker": cheap}])
    label_all(o, o.audit())
    rungs = [(step.number, step.agent.rpartition(":")[2], step.tasks) for step in o.stats().by_rung]
    assert rungs == [(1, "cheap", 3), (1, "strong", 1), (2, "strong", 1)]
    stats = o.stats(workflow="usual")
    assert (stats.runs, stats.tasks, counts(stats)) == (1, 3, (3, 0))
    assert stats.saved_usd == pytest.approx(2 * 0.101 - 3 * 0.011)
    assert o.stats(workflow="upside-down").saved_usd is None
    with pytest.raises(OrchestratorError, match="Choose from: upside-down, usual"):
        o.stats(workflow="usaul")


def test_a_top_rung_that_was_never_asked_is_priced_by_the_same_tokens(o, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key-that-is-never-sent")
    usage = Usage(input_tokens=1000, output_tokens=500)
    lower = {"worker": lambda request: Reply(text="fine", usage=usage, cost_usd=0.5)}
    run("a", "b", ladder=[lower, "opus"])
    [saving] = o.stats().savings
    each = list_price(saving.top.partition(":")[2])(usage)
    assert saving.saved_usd == pytest.approx(2 * (each - 0.501)) and "list price" in saving.basis
    assert "costs more than it saves" in saving.conclusion


def test_failures_that_no_rule_check_or_dimension_names_are_counted(o):
    replies = {"quits": "CANNOT_COMPLETE: no", "blank": " ", "middling": "fine"}
    ladder = [{"worker": lambda request: replies[request.task_id], "attempts": 1}]
    run(*replies, ladder=ladder, min_score=95)
    run("slow", ladder=[{"worker": {"use": "command:sleep 30", "timeout": 0.1}, "attempts": 1}])
    assert o.stats().failures.other == {"gave_up": 1, "empty": 1, "min_score": 1, "timed_out": 1}


def test_the_totals_follow_a_task_that_is_under_way_taken_back_or_pruned(o):
    def watching(request):
        meanwhile.append(o.stats())
        return strong(request)

    meanwhile = []
    first = run("a", "hard", "never")
    o.retry("a", worker=watching)
    o.reject("never")
    assert meanwhile[0].states == {"accepted": 1, "generating": 1, "handoff": 1}
    stats = o.stats()
    assert stats.states == {"accepted": 2, "rejected": 1} and stats.accepted_by_gate == 2
    assert stats.cost_usd == pytest.approx(o.status().cost_usd)
    run("b")
    o.prune(first)
    assert (o.stats().tasks, o.stats().cost_usd) == (1, 0.011)


def test_cheap_work_that_is_taken_back_saves_nothing_and_the_counts_agree(o):
    run("a", "b", "c", "hard")
    assert o.stats().saved_usd == pytest.approx(3 * 0.101 - 4 * 0.011)
    o.retry("a")
    o.reject("b")
    stats = o.stats()
    assert stats.saved_usd == pytest.approx(0.101 - 4 * 0.011)
    assert stats.calls_saved == stats.savings[0].accepted == stats.taken_back == 1
    assert [step.accepted for step in stats.by_rung] == [2, 2] and stats.accepted_by_gate == 4


def test_the_saving_is_the_difference_between_two_bills_of_the_mock(o, monkeypatch):
    def script(seen):
        if seen.is_judge:
            return FAIL if "| NONSENSE" in seen.text else PASS
        return "NONSENSE" if "haiku" in seen.model and "Do hard" in seen.text else f"fine, by {seen.model}"

    def bill(*workers):
        """What the mock was asked for, at list price. Each of its answers has the same usage."""
        with MockApi(script) as api:
            for name, value in api.env.items():
                monkeypatch.setenv(name, value)
            ladder = [{"worker": each, "attempts": 1} for each in workers]
            name = run(*many(4), "hard", fresh=True, ladder=ladder, judge="sonnet")
            if workers[1:]:
                o.retry("t0")
        usage = Usage(input_tokens=1000, output_tokens=100)
        return name, sum(list_price(seen.model)(usage) for seen in api.requests)

    (laddered, paid), (_, at_the_top) = bill("haiku", "opus"), bill("opus")
    assert o.stats(laddered).cost_usd == pytest.approx(paid)
    assert o.stats(laddered).saved_usd == pytest.approx(at_the_top - paid)


def test_several_runs_can_be_measured_together(o):
    first, _, third = run("a"), run("b", "c"), run("d", "e", "f")
    assert (o.stats([first, third]).runs, o.stats([first, third]).tasks) == (2, 4)


def test_drawn_work_is_labelled_even_after_it_was_taken_back(o):
    run("a", "b")
    sample = o.audit()
    o.retry("a")
    o.reject("b")
    assert o.pending() == sample.pieces and o.exhibit("a").work == o.exhibit("b").work == "fine work"
    o.label("a", False)
    o.label("b", True)
    assert counts(o.stats()) == (2, 1) and o.log("a").flagged is None
    assert o.exhibit("a").work == "fine again"


def test_a_command_labels_both_the_drawn_work_and_what_replaced_it(o):
    run("a")
    o.retry("a")
    assert o.audit_with("grep work output.txt").pieces[0].good and o.log("a").flagged == "audit"


def test_a_persons_note_on_bad_work_guides_the_retry_and_a_commands_output_never_does(o):
    run("a", "b")
    o.audit_with("echo the hidden answer; false")
    o.label("a", False, note="Mind the sum")
    o.retry("a", "b")
    assert "Mind the sum" in o.log("a").history[-1].prompt
    assert "hidden answer" not in o.log("b").history[-1].prompt


def test_a_reply_that_comes_after_its_task_was_cancelled_is_in_the_cost(o):
    def cancelled(request):
        o.cancel("a")
        return strong(request)

    run("a", ladder=[{"worker": cancelled}])
    assert (o.stats().states, o.stats().cost_usd) == ({"cancelled": 1}, 0.1)


def test_stats_and_an_audit_do_no_more_work_for_more_tasks(monkeypatch):
    def steps(count):
        """Of SQLite's virtual machine."""
        name, taken = run(*many(count), fresh=True), Counter()
        project = Project()
        project.journal.database._connection.set_progress_handler(lambda: taken.update(["steps"]), 1)
        draw_sample(project, scans.Scan(project.index, name), 5)
        measure(project, scans.Scan(project.index, name), 0.05, None)
        project.close()
        return taken["steps"]

    monkeypatch.setattr(scans, "PAGE", 10)
    assert steps(300) < 3 * steps(30)  # A draw is random, and may take a second round.


def test_every_task_has_the_same_chance_to_be_drawn(monkeypatch):
    monkeypatch.setattr(scans, "PAGE", 2)
    seeded = scans.random.Random(1)
    monkeypatch.setattr(scans.random, "SystemRandom", lambda: seeded)
    run("a", *many(6, "never"), "b")
    run("c")
    scan = scans.Scan(Project().index, None)
    orders = [[task.id for task in scan.shuffled()] for _ in range(300)]
    assert all(sorted(order) == ["a", "b", "c"] for order in orders)
    assert all(75 < count < 125 for count in Counter(order[0] for order in orders).values())


def test_a_label_says_what_it_replaces_and_a_stale_one_is_refused(o):
    run("a")
    o.audit()
    seen = o.exhibit("a").labels
    assert o.label("a", False, by="one", seen=seen).replaced is None
    with pytest.raises(OrchestratorError, match="'bad' from one"):
        o.label("a", True, by="other", seen=seen)
    assert counts(o.stats()) == (1, 1) and o.log("a").flagged == "audit"
    assert o.label("a", True, by="other").replaced.by == "one"
    assert [[piece.good for piece in audit.pieces] for audit in o.audits()] == [[True]]


def test_replies_that_hold_no_verdict_are_judge_errors(o):
    replies = iter(["Hmm.", PASS])
    run("a", judge=lambda _: next(replies))
    run("b", judge=lambda _: "Hmm.")
    stats = o.stats().judge
    assert (stats.calls, stats.errors, stats.pauses) == (5, 4, 1)


def test_an_unchanged_approval_is_a_wrong_rejection_and_never_the_gates_accept(o):
    run("a", "never1", "never2")
    o.submit("never2", text="NONSENSE of my own")
    o.approve("never1", "never2")
    stats = o.stats()
    assert (stats.accepted_by_gate, stats.accepted_by_human, stats.wrong_rejections) == (1, 2, 1)
    assert o.audit().population == 1
    with pytest.raises(OrchestratorError, match="approved by a person"):
        o.label("never1", True)


def test_carried_tasks_count_once_and_their_labels_go_to_the_run_that_made_them(o):
    first = run("a", "b")
    tasks = [{"id": "a", "prompt": "Do a."}, {"id": "b", "prompt": "Do b anew."}]
    o.run(tasks, workflow={"ladder": [{"worker": strong, "attempts": 1}], "judge": judge})
    assert (o.stats().tasks, o.stats().carried_over, o.audit().population) == (3, 1, 3)
    assert o.label("a", False).ref == f"{first}/a"


def test_a_period_holds_the_runs_that_started_in_it(o):
    run("a")
    assert o.stats(since="1h").tasks == o.stats(until=date.today()).tasks == 1
    assert o.stats(until="2d").tasks == 0
    with pytest.raises(OrchestratorError, match="Give a date"):
        o.stats(since="lately")


def test_an_empty_store_is_not_measured_and_not_made(o):
    assert o.stats().wrong_accepts is None and o.calibrate().threshold is None and o.pending() == ()
    assert not Path(".orchestrator").exists()


def test_skipped_and_pending_pieces_are_wrong_and_the_same_sample_continues(o):
    run(*many(30))
    audit = o.audit(sample=5)
    o.label(audit.pieces[0].ref, True, by="reviewer")
    o.label(audit.pieces[1].ref, None)
    assert counts(o.stats()) == (5, 4) and o.stats().audit.labelled_by == {"reviewer": 1}
    run("later")
    again = o.audit(sample=20)
    assert again.id == audit.id and again.pending == o.pending() == audit.pieces[2:]


def test_hand_picked_labels_never_enter_the_rate(o):
    run(*many(10))
    for task in many(10):
        o.label(task, True)
    assert o.stats().wrong_accepts is None and o.calibrate().labels == 0
    assert len(o.audit(sample=3).pending) == 3
    assert o.stats().wrong_accepts is None and o.stats().audit.unlabelled == 3


def test_pieces_that_wait_for_a_label_raise_only_the_upper_end(o):
    run(*many(10))
    first, second, *_ = o.audit().pieces
    o.label(first.ref, True)
    rate = o.stats().wrong_accepts
    assert (rate.wrong, rate.low) == (9, 0) and rate.high > 0.99
    o.label(second.ref, None)
    assert o.stats().wrong_accepts.low == pytest.approx(1 - 0.975**0.1)


def test_a_limit_too_small_for_any_sample_has_no_sample_size(o):
    assert o.stats(max_wrong=1e-320).sample_size.if_none_wrong is None


def test_a_label_does_not_pass_to_new_work_with_the_same_id(o):
    run("a")
    label_all(o, o.audit())
    assert len(o.audit(run("a", fresh=True)).pending) == 1


def test_a_second_sample_of_one_population_adds_new_pieces(o):
    run(*many(10))
    label_all(o, o.audit(sample=4))
    label_all(o, o.audit(sample=4))
    assert counts(o.stats()) == (8, 0) and o.stats().audit.samples == 2


def test_samples_of_different_populations_are_not_pooled(o):
    small, large = run(*many(10, "s")), run(*many(40))
    label_all(o, o.audit(small, sample=9))
    label_all(o, o.audit(large, sample=2), good=False)
    stats = o.stats()
    assert counts(stats) == (2, 2) and (stats.audit.population, stats.audit.left_out) == (40, 1)
    assert stats.audit.omission.endswith("1 sample drawn from other work, with 0 of 9 wrong.")
    assert counts(o.stats(small)) == (9, 0)


def test_exhaustive_audits_join_and_survive_pruning(o):
    first, second = run("a", "b"), run("c")
    label_all(o, o.audit(first))
    label_all(o, o.audit(second), good=False)
    assert counts(o.stats()) == (3, 1)
    o.prune(first)
    assert counts(o.stats()) == (1, 1)


def test_a_command_labels_all_the_work_of_a_period(o):
    run("a", "hard", "never")
    o.audit_with("grep work output.txt", since="1h")
    assert counts(o.stats(since="1h")) == (2, 1)


def test_calibration_uses_the_audit_and_refuses_to_mix_judges(o):
    first = run(*many(20), min_score=60)
    label_all(o, o.audit())
    found = o.calibrate(max_wrong=0.3)
    assert (found.threshold, found.accepted, found.wrong) == (60, 20, 0)
    run("other", judge=lambda _: PASS)
    o.audit()
    with pytest.raises(OrchestratorError, match="more than one judge"):
        o.calibrate()
    assert o.calibrate(run=first, max_wrong=0.3).threshold == 60


def examples(*rows):
    lines = (json.dumps({"artifact": work, "bar": "Be right.", "good": good}) for work, good in rows)
    Path("labels.jsonl").write_text("\n".join(lines))
    return "labels.jsonl"


def test_a_file_of_work_is_graded_and_min_score_applies_the_threshold_exactly(o):
    def picky(request):
        text = request.prompt
        return "Hmm." if "BAFFLING" in text else verdict(7) if "DUBIOUS" in text else judge(request)

    rows = [("fine", True)] * 20 + [("DUBIOUS", False)] * 10 + [("NONSENSE", False), ("BAFFLING", False)]
    found = o.calibrate(examples(*rows), max_wrong=0.3, workflow={"judge": picky, "min_score": 99})
    assert (found.accepted, found.wrong, found.labels, found.unscored) == (20, 0, 32, 1)
    lax = o.calibrate("labels.jsonl", max_wrong=0.7, judge=picky)
    assert (lax.threshold, lax.accepted) == (0, 30)  # What the rubric's floors fail, no threshold accepts.
    workflow = {"judge": picky, "min_score": found.threshold}
    assert [o.grade(work, bar="Be right.", workflow=workflow).passed for work in ("fine", "DUBIOUS")] == [
        True,
        False,
    ]


def test_a_judge_that_always_breaks_gives_no_calibration(o):
    with pytest.raises(NoVerdict, match=r"labels.jsonl:1"):
        o.calibrate(examples(("fine", True)), judge=lambda _: "Hmm.")
