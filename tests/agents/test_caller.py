"""Outages and money, through the real SDK against a loopback server."""

from pathlib import Path

import pytest
from support.cli import PASS, cli, fork, report, wait_for_state, write_tasks
from support.mock_api import Answer, MockApi, in_order
from support.scripted import Script, ladder, run_one

from orchestrator import Reply, Usage

SOON = {"retry-after-ms": "1"}


def priced(**settings):
    """A dollar for each thousand tokens of output, so that `max_tokens` alone sets the worst case."""
    return {"use": "anthropic:claude-sonnet-5-6", "price": {"input": 0, "output": 1000}, **settings}


def unjudged(*tasks, worker, **keys):
    tasks = [{"id": name, "prompt": f"Do {name}.", "schema": {"type": "object"}} for name in tasks]
    return write_tasks(*tasks, ladder=[{"worker": worker}], judge="none", **keys)


def test_outages_are_waited_out_and_partial_text_is_never_graded():
    faults = [Answer("half", cut="error"), Answer("half", cut="end"), *[Answer(status=529, headers=SOON)] * 3]
    with MockApi(in_order(*faults, "whole", PASS)) as api:
        [task] = report("run", "--prompt", "Do it.", env=api.env)["tasks"]
    assert (task["state"], task["attempts"], len(api.requests)) == ("accepted", 1, 7)
    assert "whole" in api.requests[-1].text and "half" not in api.requests[-1].text


def test_a_long_outage_pauses_and_resume_renews_the_tries():
    with MockApi(in_order(*[Answer(status=529, headers=SOON)] * 7, "work", PASS)) as api:
        [task] = report("run", "--prompt", "Do it.", env=api.env, code=3)["tasks"]
        assert (task["state"], task["cause"], task["attempts"], len(api.requests)) == (
            "paused",
            "outage",
            0,
            6,
        )
        assert report("resume", env=api.env)["tasks"][0]["attempts"] == 1


@pytest.mark.parametrize(
    "refusal",
    [Answer(status=401), Answer(status=404), Answer(status=429, code="enforced_spend_limit_reached")],
    ids=["key", "model", "spend limit"],
)
def test_a_lasting_fault_is_met_once_not_by_every_task(refusal):
    with MockApi(refusal) as api:
        run = report("run", write_tasks(*"abcdef"), "--jobs", 1, env=api.env, code=3)
    assert len(api.requests) == 1
    assert {(task["state"], task["attempts"]) for task in run["tasks"]} == {("paused", 0)}


def test_a_missing_key_is_reported_before_anything_is_stored():
    result = cli("run", write_tasks("a"), code=2)
    assert "ANTHROPIC_API_KEY" in result.stderr and "claude-code" in result.stderr
    assert report("runs") == {"runs": []}


def test_a_model_with_no_known_price_is_refused():
    path = write_tasks("a", ladder=[{"worker": "anthropic:claude-unheard-of"}])
    assert "`price`" in cli("run", path, env={"ANTHROPIC_API_KEY": "dummy"}, code=2).stderr


def test_what_was_spent_before_a_kill_still_counts():
    worker = priced(max_tokens=9000) | {"price": {"input": 0, "output": 100}}
    second = {"id": "b", "prompt": "Do b.", "checks": ["true"]}

    def script(seen):
        return Answer("{}", usage=(0, 9000 if seen.number == 1 else 10, 0, 0))

    waits = "test ! -s output.txt || test -e $ORCHESTRATOR_TASK_DIR/go || sleep 60"
    first = {"id": "a", "prompt": "Do a.", "checks": [waits]}
    write_tasks(first, second, ladder=[{"worker": worker}], judge="none")
    with MockApi(script) as api:
        process = fork("run", "tasks.yaml", "--budget", 1.05, "--jobs", 1, env=api.env)
        wait_for_state("a", "scoring")
        process.kill()
        process.communicate()
        Path("go").touch()
        assert report("resume", env=api.env)["cost_usd"] == pytest.approx(0.901)
    assert [seen.body["max_tokens"] for seen in api.requests] == [9000, pytest.approx(1500, abs=1)]


def test_sixteen_tasks_with_the_budget_for_one_call_make_one():
    with MockApi(Answer("{}", usage=(0, 1000, 0, 0))) as api:
        path = unjudged(*map(str, range(16)), worker=priced(max_tokens=1000))
        run = report("run", path, "--jobs", 16, "--budget", 1.5, env=api.env, code=3)
        assert (len(api.requests), run["cost_usd"]) == (1, 1)
        assert sum(task["cause"] == "budget" for task in run["tasks"]) == 15
        assert f"resume {run['run']} --budget" in run["tasks"][-1]["reason"]
        assert report("resume", "--budget", 16, "--jobs", 16, env=api.env)["cost_usd"] == 16


def test_tasks_wait_for_reservations_instead_of_pausing():
    with MockApi(Answer("{}", usage=(0, 10, 0, 0))) as api:
        path = unjudged(*map(str, range(8)), worker=priced(max_tokens=1000))
        assert report("run", path, "--jobs", 8, "--budget", 1.5, env=api.env)["cost_usd"] == pytest.approx(
            0.08
        )


def test_a_reply_that_the_budget_cut_short_spends_no_attempt():
    with MockApi(in_order(Answer("{", stop="max_tokens", usage=(0, 2000, 0, 0)), "{}")) as api:
        path = unjudged("a", worker=priced(max_tokens=4000))
        [task] = report("run", path, "--budget", 2, env=api.env, code=3)["tasks"]
        assert (task["cause"], task["attempts"]) == ("budget", 0)
        assert report("resume", "--budget", 10, env=api.env)["tasks"][0]["attempts"] == 1


def test_a_judge_that_is_cut_off_gets_more_room_and_both_calls_are_charged():
    with MockApi(in_order("work", Answer(PASS, stop="max_tokens"), PASS)) as api:
        agent = priced(max_tokens=1000)
        run = report("run", write_tasks("a", ladder=[{"worker": agent}], judge=agent), env=api.env)
    assert run["cost_usd"] == pytest.approx(0.3)
    assert api.requests[2].body["max_tokens"] > api.requests[1].body["max_tokens"]


@pytest.mark.parametrize(
    ("limit", "reply"),
    [("usd", {"cost_usd": 1}), ("tokens", {"usage": Usage(output_tokens=1)})],
)
def test_a_tasks_own_limit_pauses_it_and_names_the_key(limit, reply):
    worker = Script(Reply(text="work", **reply))
    log = run_one(ladder(worker, worker, Script(PASS), budget={limit: 1}))
    assert (log.state, log.cause) == ("paused", "budget") and f"budget.{limit}" in log.reason


def test_active_time_is_limited_across_resumes():
    write_tasks(
        "a",
        ladder=[{"worker": "command:echo >> $ORCHESTRATOR_TASK_DIR/calls; sleep 60"}],
        judge="none",
        checks=["true"],
        budget={"minutes": 0.1},
    )
    for command in (["run", "tasks.yaml"], ["resume"]):
        [task] = report(*command, code=3)["tasks"]
        assert "budget.minutes" in task["reason"] and task["attempts"] == 0
    assert Path("calls").read_text() == "\n"
