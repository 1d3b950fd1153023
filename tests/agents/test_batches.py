"""Message Batches, through the real SDK against a loopback server."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.calls import set_environment
from support.cli import FAIL, PASS, fork, wait_until, write_tasks
from support.mock_api import Answer, MockApi, in_order
from support.repos import make_repo

from orchestrator import Orchestrator, OrchestratorError, StoreError
from orchestrator.agents import batches
from orchestrator.journal.commit import Commit

PRICE = {"input": 0, "output": 1000}
AGENT = {"use": "anthropic:claude-sonnet-5-6", "batch": True, "price": PRICE, "max_tokens": 1000}
CALL_USD, RESERVED_USD = 0.05, 0.5
JUDGED = {"ladder": [{"worker": AGENT, "attempts": 2}], "judge": AGENT}
UNJUDGED = JUDGED | {"judge": "none"}


@pytest.fixture
def api(monkeypatch):
    for name, seconds in {"GATHER_SECONDS": 0.5, "POLL_SECONDS": 0.05, "SHORTEST_POLL": 0.02}.items():
        monkeypatch.setattr(batches, name, seconds)
    with MockApi(lambda seen: PASS if seen.is_judge else "{}") as api:
        set_environment(monkeypatch, api.env)
        yield api


@pytest.fixture
def o():
    with Orchestrator() as o:
        yield o


def tasks(count):
    return [{"id": f"t{n}", "prompt": f"Do {n}.", "schema": {"type": "object"}} for n in range(count)]


def sizes(api):
    return [len(batch.requests) for batch in api.batches.values()]


def states(run):
    return {task.state for task in run.tasks}


def all_wait(o, count):
    wait_until(lambda: o.runs() and sum(task.cause == "waiting" for task in o.status().tasks) == count)


def killed_while_waiting(api, o, count, *flags, workflow=UNJUDGED):
    """Run in a process of its own, and kill that once `count` tasks wait for a batch that does not end."""
    api.on_batch = lambda batch: None
    process = fork("run", write_tasks(*tasks(4), **workflow), *flags)
    all_wait(o, count)
    process.kill()
    api.on_batch = lambda batch: batch.end()
    return process.communicate()[1]


def test_each_round_is_one_batch_whatever_the_jobs_at_half_the_price(api, o):
    def script(seen):
        if seen.is_judge:
            return FAIL if "Do 0." in seen.text and '"again"' not in seen.text else PASS
        return '{"again": 1}' if "critique" in seen.text else "{}"

    api.script = script
    run = o.run(tasks(12), workflow=JUDGED, jobs=2)
    assert (states(run), sizes(api)) == ({"accepted"}, [12, 12, 1, 1])
    assert run.cost_usd == pytest.approx(26 * CALL_USD) and not run.cost_estimated


def test_an_expired_or_errored_request_is_sent_again_for_no_attempt_or_money(api, o):
    api.on_batch = lambda batch: batch.end("expired" if len(api.batches) == 1 else None)
    api.script = in_order(Answer(status=500), "{}")
    run = o.run(tasks(3), workflow=UNJUDGED)
    assert (sizes(api), {task.attempts for task in run.tasks}) == ([3, 3, 1], {1})
    assert run.cost_usd == pytest.approx(3 * CALL_USD)


def test_a_request_that_the_server_cannot_take_pauses_its_task_alone(api, o):
    api.script = lambda seen: Answer("Bad effort", status=400) if "Do 1." in seen.text else "{}"
    assert [task.cause for task in o.run(tasks(2), workflow=UNJUDGED).tasks] == [None, "setup"]


def test_a_batch_holds_only_what_the_budget_can_reserve(api, o):
    run = o.run(tasks(5), workflow=UNJUDGED, budget=3.5 * RESERVED_USD)
    assert (states(run), sizes(api)) == ({"accepted"}, [3, 2])


def test_json_first_reserves_little_and_gets_the_full_room_if_it_is_cut_off(api, o):
    def script(seen):
        short = "Do 0." in seen.text and seen.body["max_tokens"] < 16_000
        return Answer('{"a', stop="max_tokens") if short else '{"a": 1}'

    api.script, schema = script, {"type": "object", "properties": {"a": {"type": "integer"}}}
    worker = {"use": AGENT["use"], "batch": True, "price": {"input": 0, "output": 10}}
    table = [task | {"schema": schema} for task in tasks(8)]
    run = o.run(table, workflow=UNJUDGED | {"ladder": [{"worker": worker}]}, budget=0.1)
    assert (states(run), sizes(api), {task.attempts for task in run.tasks}) == ({"accepted"}, [8, 1], {1})
    assert run.cost_usd == pytest.approx(9 * 0.0005)


def test_after_a_kill_the_batch_is_collected_and_nothing_is_paid_twice(api, o):
    said = killed_while_waiting(api, o, 2, "--budget", 1.2, "--jobs", 1)
    [batch] = api.batches.values()
    assert said.count(batch.id) == 1 and batch.id in o.status().tasks[0].reason
    batch.end()
    run = o.resume(jobs=1)
    assert (states(run), len(api.requests)) == ({"accepted"}, 4)
    assert run.cost_usd == pytest.approx(4 * CALL_USD) and not run.cost_estimated


@pytest.mark.parametrize("arrived", [True, False])
def test_a_kill_between_sending_a_batch_and_recording_its_id_costs_nothing(api, o, arrived):
    api.on_batch = lambda batch: api.hang()
    process = fork("run", write_tasks(*tasks(3), **UNJUDGED))
    [batch] = wait_until(lambda: [*api.batches.values()])
    process.kill()
    process.communicate()
    batch.end() if arrived else api.batches.clear()
    api.on_batch = lambda batch: batch.end()
    run = o.resume()
    assert (states(run), sizes(api), run.cost_usd) == ({"accepted"}, [3], pytest.approx(3 * CALL_USD))


def test_a_batch_that_the_server_took_but_answered_with_an_error_is_found(api, o):
    api.on_batch = lambda batch: batch.end() or Answer(status=500)
    assert (states(o.run(tasks(2), workflow=UNJUDGED)), sizes(api)) == ({"accepted"}, [2])


def test_a_batch_that_cannot_be_reached_is_kept_for_the_next_resume(api, o):
    hidden = {}
    api.on_batch = lambda batch: hidden.update([api.batches.popitem()]) or batch.end()
    assert states(o.run(tasks(2), workflow=UNJUDGED)) == {"paused"}
    api.batches |= hidden
    assert (states(o.resume()), len(api.requests)) == ({"accepted"}, 2)


def test_cancelling_a_part_keeps_the_batch_and_its_cost(api, o):
    api.on_batch = lambda batch: None
    with ThreadPoolExecutor() as pool:
        running = pool.submit(Orchestrator().run, tasks(2), workflow=UNJUDGED)
        all_wait(o, 2)
        o.cancel("t0")
        [batch] = api.batches.values()
        batch.end()
    run = running.result()
    assert [task.state for task in run.tasks] == ["cancelled", "accepted"] and not batch.cancelled
    assert run.cost_usd == pytest.approx(2 * CALL_USD)


def test_cancelling_every_task_cancels_the_batch_with_no_run_going(api, o):
    killed_while_waiting(api, o, 4)
    o.cancel(*(task["id"] for task in tasks(4)))
    assert [batch.cancelled for batch in api.batches.values()] == [True]
    run = o.resume()
    assert (states(run), run.cost_usd, api.requests) == ({"cancelled"}, 0, [])


def test_a_reload_does_not_take_the_reply_to_an_older_prompt(api, o):
    killed_while_waiting(api, o, 4)
    api.script = lambda seen: '{"new": 1}' if "Redo" in seen.text else "{}"
    next(iter(api.batches.values())).end()
    run = o.resume(reload=[tasks(1)[0] | {"prompt": "Redo."}, *tasks(4)[1:]], workflow=UNJUDGED)
    assert (sizes(api), o.output("t0").strip()) == ([4, 1], '{"new": 1}')
    assert run.cost_usd == pytest.approx(5 * CALL_USD) and not run.cost_estimated


def test_a_run_with_another_judge_grades_the_replies_that_were_sent_for(api, o):
    killed_while_waiting(api, o, 4, workflow=JUDGED)
    next(iter(api.batches.values())).end()
    workflow = JUDGED | {"judge": AGENT | {"use": "anthropic:claude-haiku-4-5", "batch": False}}
    run = o.run(write_tasks(tasks(1)[0] | {"prompt": "Redo."}, *tasks(4)[1:], **workflow))
    asked = sum(not seen.is_judge for seen in api.requests)
    assert (states(run), asked) == ({"accepted"}, 5)


def test_grading_outside_a_run_does_not_wait_for_a_batch(api, o):
    Path("hello.txt").write_text("Hello.")
    assert o.grade("hello.txt", bar="Greet.", workflow=JUDGED).passed and not api.batches


@pytest.mark.parametrize(
    ("worker", "task", "reason"),
    [
        (AGENT | {"tools": ["Read"]}, {}, "tools"),
        (AGENT, {"repo": "."}, "tools"),
        (AGENT | {"use": "openai:gpt-5"}, {}, "openai"),
    ],
)
def test_an_agent_that_cannot_use_batches_refuses_the_key(o, worker, task, reason):
    make_repo(Path.cwd(), {"a.py": ""})
    with pytest.raises(OrchestratorError, match=f"(?s)batch.*{reason}|{reason}.*batch"):
        o.validate({"prompt": "Do it.", **task}, workflow={"ladder": [{"worker": worker}]})


def test_a_store_that_fails_stops_a_run_in_which_some_tasks_wait_for_a_batch(api, o, monkeypatch):
    claim = Commit.claim

    def failing(self, task, owner):
        if task.key > 8:
            raise StoreError("The disk is full.")
        return claim(self, task, owner)

    monkeypatch.setattr(Commit, "claim", failing)
    with pytest.raises(StoreError):
        o.run(tasks(24), workflow=UNJUDGED, jobs=4)
