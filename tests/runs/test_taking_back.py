"""`retry` and `reject` on work that was accepted."""

import shlex

import pytest
from support.cli import FAIL, PASS, cli
from support.scripted import Script, drafts, ladder

from orchestrator import Orchestrator, OrchestratorError, Reply, Task

CHAIN = [
    Task(id="a", prompt="Do a."),
    Task(id="b", prompt="Do b.", needs=["a"]),
    Task(id="c", prompt="Do c.", needs=["b"]),
    Task(id="other", prompt="Do another."),
]


def accepted(tasks=CHAIN, worker=None, store=None):
    worker = worker or Script(drafts)
    o, workflow = Orchestrator(store), ladder(worker, worker, Script(PASS))
    assert o.run(tasks, workflow=workflow).accepted
    return o, worker, workflow


def test_a_retry_does_the_task_again_and_then_those_that_were_built_on_it():
    o, worker, _ = accepted()
    before = o.stats().accepted_by_gate
    run = o.retry("a", guidance="Be brief.")
    assert run.accepted and [(task.id, task.attempts) for task in run.tasks] == [("a", 2), ("b", 2), ("c", 2)]
    again, built_on, _ = (request.prompt for request in worker.requests[4:])
    assert "Be brief." in again and "draft 1 of a" in again and "did not pass" not in again
    assert "draft 2 of a" in built_on and "draft 1" not in built_on
    log = o.log("a")
    assert log.path.count("accepted") == 2 and log.history[0].grade.passed and log.accepted_attempt == 2
    assert o.stats().accepted_by_gate == before == 4


def test_a_rejection_cancels_what_was_built_on_it_and_still_counts_as_a_pass_of_the_gate():
    o, _, _ = accepted()
    assert len(o.audit().pending) == 4
    decided = o.reject("a", note="Wrong.")
    assert [(task.id, task.state) for task in decided] == [
        ("a", "rejected"),
        ("b", "cancelled"),
        ("c", "cancelled"),
    ]
    assert len(o.pending()) == 4
    assert o.stats().accepted_by_gate == 4
    with pytest.raises(OrchestratorError, match="no accepted work"):
        o.output("a")


def test_a_rejection_stands_when_tasks_are_added_and_can_be_taken_back_at_no_cost():
    o, worker, workflow = accepted(CHAIN[:3])
    o.reject("a")
    states = [task.state for task in o.run(CHAIN, workflow=workflow).tasks]
    assert states == ["rejected", "cancelled", "cancelled", "accepted"]
    assert o.output("b", 1) == "draft 1 of b"
    with pytest.raises(OrchestratorError, match="it needs a, which is rejected"):
        o.approve("b")
    o.approve("a")
    assert [task.accepted_by for task in o.resume().tasks] == ["human", "gate", "gate", "gate"]
    assert worker.calls == 4


def test_approve_reaches_an_attempt_from_before_a_retry_and_what_was_built_on_the_other_is_redone():
    o, worker, _ = accepted(CHAIN[:2])
    o.retry("a")
    o.approve("a", attempt=1)
    assert o.resume().accepted and o.output("a") == "draft 1 of a"
    assert "draft 1 of a" in worker.requests[-1].prompt
    with pytest.raises(OrchestratorError, match="already accepted"):
        o.approve("a")


def test_a_command_audits_even_work_that_was_rejected():
    o, _, _ = accepted(CHAIN[::3])
    o.reject("a")
    assert [piece.good for piece in o.audit_with("true").pieces] == [True, True]


def test_the_same_work_again_goes_to_a_person_who_may_approve_it():
    o, _, _ = accepted(CHAIN[:1], Script("the same"))
    assert o.retry("a").tasks[0].state == "handoff"
    [task] = o.approve("a")
    assert (task.accepted_by, task.flagged) == ("human", None)


def test_a_decision_on_a_handoff_never_takes_back_what_someone_approved_meanwhile():
    worker, o = Script(drafts), Orchestrator()
    o.run(CHAIN[0], workflow=ladder(worker, worker, Script(FAIL)))
    o.approve("a")
    with pytest.raises(OrchestratorError, match="already accepted"):
        o.reject("a", handoff=1)
    assert o.reject("a")[0].state == "rejected"


def test_work_that_an_audit_calls_bad_is_flagged_wherever_it_is_shown():
    o, _, _ = accepted(CHAIN[:1])
    o.label("a", False)
    shown = [cli("status").stdout, cli("log", "a").stdout]
    shown += ["".join(o.export(format=form)) for form in ("markdown", "html", "junit", "jsonl", "csv")]
    assert all("audit" in text for text in shown)
    assert o.log("a").next[0].startswith("orchestrator retry a")
    o.label("a", True)
    assert o.status().tasks[0].flagged is None


def test_a_next_command_names_the_store_the_run_and_the_budget_that_it_needs(tmp_path):
    worker = Script(Reply(text="work", cost_usd=1))
    o = Orchestrator(tmp_path / "team store")
    run = o.run(CHAIN[::3], workflow=ladder(worker, worker, Script(PASS)), budget=0.5, jobs=1)
    words = shlex.split(o.log("other").next[0])
    assert words == [
        "orchestrator",
        "resume",
        run.run,
        "--budget",
        "6",
        "--store",
        str(tmp_path / "team store"),
    ]
