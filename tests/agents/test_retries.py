"""Rate limits, outages and usage limits, through the real SDK against a loopback server."""

import json
import time

import pytest
from support.calls import set_environment
from support.cli import PASS, fork, report, wait_until, write_tasks
from support.mock_api import Answer, MockApi, in_order, limited
from support.scripted import Script, ladder, run_one

from orchestrator import Orchestrator, OrchestratorError
from orchestrator.agents import retries
from orchestrator.runs.drive import seconds_of

DOWN = Answer(status=529)
UNJUDGED = {"ladder": [{"worker": "haiku"}], "judge": "none"}


def usage_limit(seconds):
    return Answer("You have reached your usage limit", status=429, headers={"retry-after": str(seconds)})


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", (0.01,) * 5)
    monkeypatch.setattr(retries, "SHORTEST_POLL", 0.05)
    with MockApi("{}") as api:
        set_environment(monkeypatch, api.env)
        yield api


def tasks(count):
    return [{"id": f"t{n}", "prompt": f"Do {n}.", "schema": {"type": "object"}} for n in range(count)]


def run(count, news=None, workflow=UNJUDGED, **options):
    with Orchestrator(on_progress=None if news is None else news.append) as o:
        return o.run(tasks(count), workflow=workflow, **options).tasks


def test_a_rate_limit_slows_a_run_and_never_pauses_it(api):
    api.script = limited(5, in_order("{}"))
    assert {task.state for task in run(20, jobs=20, wait=0)} == {"accepted"}
    assert len(api.requests) <= 32


def test_a_provider_that_has_answered_is_waited_for_at_no_cost_to_the_task(api):
    api.script, news = in_order("{}", *[DOWN] * 9, "{}"), []
    assert [(task.state, task.attempts) for task in run(2, news, jobs=1)] == [("accepted", 1)] * 2
    assert any("529" in each.message and "Waiting for it until" in each.message for each in news)


def test_an_answer_before_a_restart_is_reason_enough_to_wait(api):
    api.script = in_order("{}", *[DOWN] * 14, "{}")
    assert [task.cause for task in run(2, jobs=1, wait=0)] == [None, "outage"]
    with Orchestrator() as o:
        assert o.resume().accepted


def test_wait_0_does_not_sit_out_the_delay_that_a_failing_server_names(api):
    api.script = in_order(Answer(status=503, headers={"retry-after": "45"}))
    assert "It is back at" in run(1, wait=0)[0].reason and len(api.requests) == 1


def test_a_long_delay_for_a_rate_limit_is_announced(api, monkeypatch):
    monkeypatch.setattr(retries, "LONGEST_UNANNOUNCED", 0.1)
    api.script = in_order(Answer(status=429, headers={"retry-after": "0.3"}), "{}")
    assert run(1, news := [], wait=0)[0].state == "accepted"
    assert any("Waiting until" in each.message for each in news)


def test_status_still_says_until_when_after_a_kill(api):
    api.script = in_order(usage_limit(3000))
    process = fork("run", write_tasks("a"), "--wait", "1h", env=api.env)
    api.wait_for()
    with Orchestrator() as o:
        wait_until(lambda: o.status().tasks[0].cause == "waiting")
        process.kill()
        process.communicate()
        assert o.status().interrupted and "Waiting until" in o.status().tasks[0].reason


def test_waiting_takes_none_of_a_tasks_minutes(api):
    api.script = in_order(usage_limit(3), "{}")
    [task] = run(1, workflow=UNJUDGED | {"budget": {"minutes": 0.04}}, wait="1h")
    assert (task.state, len(api.requests)) == ("accepted", 2)


@pytest.mark.parametrize(("answers", "wait"), [((), None), (("{}",), 0)], ids=["never answered", "wait 0"])
def test_without_a_reason_to_wait_only_the_quick_tries_are_made(api, answers, wait):
    api.script = in_order(*answers, DOWN)
    last = run(len(answers) + 1, jobs=1, wait=wait)[-1]
    assert (last.cause, len(api.requests)) == ("outage", len(answers) + 6) and "--wait" in last.reason


def test_the_wait_is_for_the_outage_and_not_for_each_task(api):
    api.script, news = in_order(DOWN), []
    assert {task.cause for task in run(6, news, jobs=1, wait=1)} == {"outage"}
    assert {each.task for each in news if each.event == "wait_started"} == {"t0"}


def test_a_reset_beyond_the_wait_pauses_at_once_and_says_when_it_is(api):
    api.script = in_order(usage_limit(7200))
    assert all("It is back at" in task.reason for task in run(3, jobs=1, wait="1h"))
    assert len(api.requests) == 1


def test_a_command_that_fails_is_waited_for_only_on_request(api):
    flaky = "command:test -e $ORCHESTRATOR_TASK_DIR/$ORCHESTRATOR_TASK && echo {} && exit; "
    flaky += "touch $ORCHESTRATOR_TASK_DIR/$ORCHESTRATOR_TASK; exit 1"
    workflow = UNJUDGED | {"ladder": [{"worker": flaky}]}
    assert run(1, workflow=workflow)[0].cause == "outage"
    assert {task.state for task in run(2, workflow=workflow, wait=60)} == {"accepted"}


def test_status_says_what_a_task_waits_for_and_cancel_ends_the_wait(api):
    api.script = in_order(usage_limit(3000))
    process = fork("run", write_tasks("a"), "--wait", "1h", env=api.env)
    api.wait_for()
    with Orchestrator() as o:
        while (task := o.status().tasks[0]).cause != "waiting":
            time.sleep(0.05)
        assert "usage limit" in task.reason and "Waiting until" in task.reason
        o.cancel("a")
    process.communicate(timeout=60)
    assert (report("status")["tasks"][0]["state"], len(api.requests)) == ("cancelled", 1)


def test_a_request_refused_as_reasoning_extraction_is_never_sent_again(api):
    refusal = Answer(stop="refusal", category="reasoning_extraction")
    api.script = lambda seen: (
        refusal if seen.is_judge and "opus" not in seen.model else PASS if seen.is_judge else "{}"
    )
    with Orchestrator() as o:
        [task] = o.run(tasks(1), workflow=UNJUDGED | {"judge": "sonnet"}).tasks
        assert "reasoning_extraction" in task.reason and task.cost_usd > 0.002
        assert (o.resume().tasks[0].state, len(api.requests)) == ("paused", 2)
        assert o.resume(reload=tasks(1), workflow=UNJUDGED | {"judge": "opus"}).tasks[0].state == "accepted"


def test_a_model_that_is_taken_as_free_is_announced(api):
    run(1, news := [], workflow=UNJUDGED | {"ladder": [{"worker": "openai:llama3"}]})
    assert sum("openai:llama3 is taken to be free" in each.message for each in news) == 1


def test_a_judge_function_may_return_its_verdict_as_a_mapping():
    worker = Script("work")
    assert run_one(ladder(worker, worker, Script(json.loads(PASS)))).state == "accepted"


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), (90, 90), ("45m", 2700), ("1h30m", 5400), (" 2 Hours", 7200), ("1.5d", 129_600)],
)
def test_a_wait_is_read_as_people_write_it(text, seconds):
    assert seconds_of(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "-5", "500ms", "1h30", "3 months", float("nan")])
def test_a_wait_that_is_no_duration_is_refused(text):
    with pytest.raises(OrchestratorError, match="8h"):
        seconds_of(text)
