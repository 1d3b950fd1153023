"""`begin`, `submit` and `abandon`, as the user of another framework calls them."""

import subprocess
from pathlib import Path

import pytest

from orchestrator import Orchestrator, OrchestratorError, Task

TASK = Task(id="greet", prompt="Say hello.", checks=["grep hello output.txt"])
WORKFLOW = {"judge": "none"}


@pytest.fixture
def o():
    with Orchestrator() as orchestrator:
        yield orchestrator


def test_the_log_gives_each_prompt_and_worker_until_the_ladder_is_spent(o):
    log, asked = o.begin(TASK, workflow=WORKFLOW), []
    while log.state == "generating":
        asked.append(log.history[-1])
        o.submit(log, text=f"Goodbye {len(asked)}.")
        log = o.log(log)
    assert [attempt.rung for attempt in asked] == [1, 1, 2] and "opus" in asked[2].worker
    assert "Say hello." in asked[0].prompt and "Goodbye 1." in asked[1].prompt
    assert "earlier failures" in asked[2].prompt
    assert (log.state, log.cause) == ("handoff", "exhausted")


def test_a_change_to_a_checkout_is_accepted_with_its_report(o):
    subprocess.run("git init -q && git commit -q --allow-empty -m Start", shell=True, check=True)
    log = o.begin(Task(prompt="Greet.", repo=".", checks=["grep hello a.txt"]), workflow=WORKFLOW)
    Path("a.txt").write_text("hello\n")
    assert o.submit(log, ".", text="I greeted.").accepted
    assert "+hello" in o.output(log) and o.log(log).history[0].report == "I greeted."


def test_resume_passes_it_by_and_abandoning_it_is_no_pass(o):
    log = o.begin(TASK, workflow=WORKFLOW)
    assert [(task.state, task.attempts) for task in o.resume().tasks] == [("generating", 0)]
    status = o.abandon(log, "The agent crashed.")
    assert (status.state, status.cause, status.reason) == ("handoff", "ungraded", "The agent crashed.")
    assert o.inbox() == [status]


def test_a_task_with_a_worker_of_its_own_cannot_be_abandoned(o):
    workflow = {"judge": "none", "ladder": [{"worker": lambda request: 1 / 0}]}
    [paused] = o.run({"prompt": "Do it.", "checks": ["true"]}, workflow=workflow).tasks
    with pytest.raises(OrchestratorError, match="not external"):
        o.abandon(paused, "Tired.")
    assert o.log(paused).state == "paused"


def test_accepted_work_cannot_be_replaced_or_abandoned(o):
    log = o.begin(TASK, workflow=WORKFLOW)
    o.submit(log, text="hello")
    for misuse in (lambda: o.submit(log, text="other"), lambda: o.abandon(log, "Late.")):
        with pytest.raises(OrchestratorError, match="already accepted"):
            misuse()


@pytest.mark.parametrize(
    ("workflow", "why"),
    [
        (WORKFLOW, "nothing would grade"),
        ("standard", "ANTHROPIC_API_KEY"),
        ("plan-execute-review", "one task"),
    ],
)
def test_a_task_that_could_not_be_graded_is_refused_before_any_work(o, workflow, why):
    with pytest.raises(OrchestratorError, match=why):
        o.begin(Task(prompt="Say hello."), workflow=workflow)
    assert o.runs() == []
