"""The path that a task takes through the ladder."""

import errno
import hashlib
import json

import pytest
from support.cli import FAIL, PASS, cli, verdict, write_tasks
from support.scripted import Script, drafts, ladder, run_one

from orchestrator import Orchestrator, OrchestratorError, Reply, Task
from orchestrator.workspace.workspace import Workspace


def test_good_work_is_accepted_at_once_and_is_what_was_graded():
    log = run_one(ladder(Script("the work"), Script(), Script(PASS)))
    assert (log.state, log.attempts, log.accepted_by, log.reason) == ("accepted", 1, "gate", None)
    assert log.path == ("queued", "generating", "scoring", "judging", "accepted")
    assert (
        log.history[0].grade.artifact_hash == hashlib.sha256(Orchestrator().output("t").encode()).hexdigest()
    )


def test_a_retry_gets_the_task_the_draft_and_its_critique():
    worker = Script(drafts)
    log = run_one(ladder(worker, Script(), Script(verdict(3, "Tabs are lost"), PASS)))
    assert (log.state, log.attempts) == ("accepted", 2)
    for expected in ("Do it.", "draft 1 of t", "Dimension correctness scored 3/10. Issue: Tabs are lost"):
        assert expected in worker.requests[1].prompt
    assert log.history[1].prompt == worker.requests[1].prompt


def test_the_next_rung_gets_every_earlier_failure():
    strong = Script(drafts)
    log = run_one(
        ladder(Script(drafts), strong, Script(verdict(3, "First fault"), verdict(3, "Second fault"), PASS))
    )
    assert [(each.number, each.rung) for each in log.history] == [(1, 1), (2, 1), (3, 2)]
    assert "First fault" in strong.requests[0].prompt and "Second fault" in strong.requests[0].prompt


def test_three_failures_go_to_a_person():
    log = run_one(ladder(Script(drafts), Script(drafts), Script(FAIL)))
    assert (log.state, log.attempts, log.cause) == ("handoff", 3, "exhausted")
    assert "3/10 for correctness (floor 7)" in log.reason


def test_a_failed_check_outranks_the_judge():
    judge = Script(PASS)
    log = run_one(ladder(Script(drafts), Script(drafts), judge), checks=["grep -q right output.txt"])
    assert (log.state, judge.calls) == ("handoff", 0)


def test_checks_alone_can_accept():
    log = run_one(ladder(Script("wrong", "right"), Script(), None), checks=["grep -q right output.txt"])
    assert (log.state, log.attempts, log.history[1].grade.evidence) == ("accepted", 2, "executed")


def test_a_task_that_nothing_would_grade_is_refused():
    worker = Script("anything")
    with pytest.raises(OrchestratorError, match="nothing would grade 't'"):
        run_one(ladder(worker, worker, None))
    assert worker.calls == 0 and Orchestrator().runs() == []


def test_work_seen_before_escalates_without_a_second_opinion():
    judge = Script(FAIL, PASS)
    workflow = ladder(Script("same"), Script("same"), judge)
    workflow["ladder"][0]["attempts"] = 3
    log = run_one(workflow)
    assert (log.state, [each.rung for each in log.history], judge.calls) == ("handoff", [1, 1, 2], 1)


def test_a_worker_that_gives_up_escalates_and_then_hands_off():
    judge, quitter = Script(PASS), Script("**CANNOT_COMPLETE:** the tests contradict the prompt")
    log = run_one(ladder(quitter, quitter, judge))
    assert (log.state, log.cause, log.attempts, judge.calls) == ("handoff", "gave_up", 2, 0)
    assert log.reason.endswith("gave up: the tests contradict the prompt")


@pytest.mark.parametrize("stop", ["cut_off", "timed_out", "refused"])
def test_an_unfinished_reply_fails_its_attempt_and_is_never_graded(stop):
    judge = Script(PASS)
    log = run_one(ladder(Script(Reply(text="half", stop=stop), "whole"), Script(), judge))
    assert (log.state, log.attempts, log.history[0].grade, judge.calls) == ("accepted", 2, None, 1)


def test_a_block_goes_straight_to_a_person():
    judge = Script(json.dumps({"score": 49, "rationale": "No.", "missing_items": ["All of it"]}))
    log = run_one(ladder(Script(drafts), Script(drafts), judge, rubric="governance"))
    assert (log.state, log.cause, log.attempts) == ("handoff", "blocked", 1)


def test_garbage_from_the_judge_once_costs_no_attempt():
    worker, judge = Script(drafts), Script("I like it!", PASS)
    log = run_one(ladder(worker, Script(), judge))
    assert (log.state, log.attempts, worker.calls, judge.calls) == ("accepted", 1, 1, 2)


def test_a_broken_judge_pauses_and_resume_renews_its_tries():
    worker, judge = Script(drafts), Script("{}", "{}", "{}", "{}", PASS)
    with Orchestrator() as o:
        [task] = o.run(Task(prompt="Do it."), workflow=ladder(worker, Script(), judge)).tasks
        assert (task.state, task.cause, judge.calls) == ("paused", "judge", 3)
        assert o.resume().accepted
    assert (worker.calls, judge.calls) == (1, 5)


def test_one_agents_exception_pauses_only_its_task():
    worker = Script(lambda request: "fine" if request.task_id == "a" else 1 / 0)
    tasks = [Task(id=name, prompt="Do it.") for name in "ba"]
    broken, fine = Orchestrator().run(tasks, workflow=ladder(worker, worker, Script(PASS))).tasks
    assert (broken.state, broken.attempts, fine.state) == ("paused", 0, "accepted")
    assert "ZeroDivisionError" in broken.reason


SECRET = "sk-a-long-secret-value-123456"


def test_work_that_holds_a_secret_is_not_edited_and_is_masked_wherever_it_is_shown(monkeypatch, tmp_path):
    monkeypatch.setenv("SOME_API_KEY", SECRET)
    worker = Script(lambda request: f"key {SECRET} of attempt {request.attempt}")
    with Orchestrator() as o:
        workflow = ladder(worker, worker, Script(FAIL, PASS), rules={"allow_secrets": ["**"]})
        o.run(Task(id="t", prompt="Do it."), workflow=workflow)
        assert o.output("t") == f"key {SECRET} of attempt 2"
        log, events = o.log("t"), json.dumps(list(o.events("t")))
    [logged] = tmp_path.rglob("logs/*.jsonl")
    for shown in (repr(log), events, logged.read_text()):
        assert SECRET not in shown and "${SOME_API_KEY}" in shown


def test_a_secret_in_a_workers_report_is_stored_nowhere(monkeypatch, tmp_path):
    monkeypatch.setenv("SOME_API_KEY", SECRET)
    worker = 'command:echo done >work; echo "key $SOME_API_KEY"'
    write_tasks("t", ladder=[{"worker": worker}], judge="none", checks=["true"])
    cli("run", "tasks.yaml")
    assert Orchestrator().log("t").history[0].report == "key ${SOME_API_KEY}\n"
    assert not any(SECRET.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize(("decision", "state"), [("approve", "accepted"), ("reject", "rejected")])
def test_a_retry_that_pauses_can_be_decided_again(decision, state):
    with Orchestrator() as o:
        o.run(Task(id="t", prompt="Do it."), workflow=ladder(Script(drafts), Script(drafts), Script(FAIL)))
        for _ in range(2):
            assert o.retry("t", worker="command:exit 1").tasks[0].state == "paused"
        assert getattr(o, decision)("t")[0].state == state


def test_a_retry_does_not_take_the_place_of_a_persons_attempt():
    workflow = ladder(Script(drafts), Script(drafts), Script(FAIL))
    with Orchestrator() as o:
        o.abandon(o.begin(Task(id="t", prompt="Do it."), workflow=workflow), "It never came back.")
        o.submit("t", text="by hand")
        o.retry("t")
        assert [(each.number, each.output) for each in o.log("t").history[1:]] == [
            (2, "by hand"),
            (3, "draft 3 of t"),
        ]


def test_a_reply_whose_work_cannot_be_kept_is_recorded_and_holds_no_money(monkeypatch):
    async def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    worker = {"use": Script("work").agent, "price": {"input": 0, "output": 1000}, "max_tokens": 1000}
    workflow = {"ladder": [{"worker": worker}], "judge": Script(PASS).agent}
    with Orchestrator() as o:
        with monkeypatch.context() as disk:
            disk.setattr(Workspace, "snapshot", full)
            run = o.run([Task(id=name, prompt="Do it.") for name in "ab"], workflow=workflow, budget=1.5)
        assert all(task.state == "paused" and "No space" in task.reason for task in run.tasks)
        assert o.log("a").history[0].calls[0].reply == "work" and o.resume().accepted


def test_a_worker_that_was_cut_off_gets_twice_the_room_each_time():
    worker = Script(*[Reply(text="and then", stop="cut_off")] * 3, "work")
    workflow = {"ladder": [{"worker": worker.agent, "attempts": 4}], "judge": Script(PASS).agent}
    assert run_one(workflow).state == "accepted"
    assert [request.max_tokens for request in worker.requests] == [16_000, 32_000, 64_000, 64_000]
