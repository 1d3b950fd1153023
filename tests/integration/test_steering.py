"""A session of the real Claude Code is watched, steered, answered and cancelled, with or without kills."""

import os
import subprocess
import time

import pytest
from support.agent_clis import WORKERS, environment, shell, write
from support.cli import cli, fork, report, wait_until, write_tasks
from support.mock_api import Answer, MockApi
from support.repos import make_repo

from orchestrator import Orchestrator

pytestmark = pytest.mark.integration

CLI = "claude-code"
LONG = f"sleep 86397.{os.getpid()}"


def script(seen):
    if "In metres" in seen.text:
        steps = [Answer(tools=[shell(CLI, "echo answered >> work.txt")]), "Done."]
    elif "Add a unit" in seen.text:
        steps = [Answer(tools=[shell(CLI, "echo steered >> work.txt")]), "NEED_DECISION: Which unit?"]
    else:
        steps = [Answer(tools=[write(CLI, "work.txt", "begun\n")]), Answer(tools=[shell(CLI, LONG)])]
    return steps[seen.turn]


@pytest.fixture
def session(tmp_path, monkeypatch):
    """A run in another process, whose worker has edited a file and is now in a long command."""
    monkeypatch.chdir(make_repo(tmp_path / "home/project", {"README": "start\n"}))
    task = {"id": "t", "prompt": "Write work.txt.", "repo": "project", "checks": ["true"]}
    tasks = write_tasks(task, path="../tasks.yaml", ladder=[{"worker": WORKERS[CLI]}], judge="none")
    with MockApi(script) as api, Orchestrator() as o:
        api.variables = environment(api, tmp_path / "home")
        running = fork("run", tasks, env=api.variables)
        api.wait_for(count=2)
        wait_until(lambda: o.activity("t").status.doing == f"worker: Bash {LONG}" and o.draft("t"))
        wait_until(is_sleeping)
        yield api, o, running
        if running.returncode is None:
            kill(running)


def is_sleeping():
    return LONG in subprocess.run(["ps", "-eo", "args"], capture_output=True, text=True).stdout.splitlines()


def kill(process):
    process.kill()
    process.communicate()


@pytest.mark.parametrize("killed", ["never", "before steering", "after steering"])
def test_a_session_is_watched_steered_and_answered(session, killed):
    api, o, running = session
    assert "worker: Write work.txt" in cli("log", "t").stdout and "+begun" in cli("output", "t").stdout
    assert report("status")["cost_usd"] > 0
    if killed == "before steering":
        kill(running)
    steering = fork("retry", "t", "--guidance", "Add a unit.", env=api.variables)
    if killed == "after steering":
        wait_until(lambda: o.log("t").decisions)
        kill(steering)
        kill(running)
        cli("resume", code=1, env=api.variables)
    else:
        steering.communicate()
    [asked] = o.inbox()
    assert (asked.cause, asked.reason, asked.attempts) == ("question", "Which unit?", 0)
    if killed != "never" and running.returncode is None:
        kill(running)
    [task] = report("retry", "t", "--guidance", "In metres.", env=api.variables)["tasks"]
    assert (task["state"], task["attempts"]) == ("accepted", 1)
    assert "+begun\n+steered\n+answered\n" in o.output("t")
    assert o.log("t").history[0].calls[0].cost_usd > 0


def test_a_killed_session_goes_on_from_its_edits_and_the_rules_see_its_commands(session):
    api, o, running = session
    kill(running)
    api.script = lambda seen: "Done."
    cli("resume", env=api.variables)
    [finished] = [each["data"] for each in o.events("t") if each["event"] == "call_finished"]
    assert LONG in [call["command"] for call in finished["artifact"]["tool_calls"]]
    assert "+begun" in o.output("t") and "interrupted. Finish it" in api.requests[-1].text


@pytest.mark.parametrize("killed", ["never", "before", "after"])
def test_a_cancel_ends_a_session_within_five_seconds_and_keeps_its_edits_and_cost(session, killed):
    api, o, running = session
    spent = o.log("t").cost_usd
    if killed == "before":
        kill(running)
    o.cancel("t")
    began = time.monotonic()
    if killed == "after":
        kill(running)
    wait_until(lambda: not is_sleeping())
    assert time.monotonic() - began < 5
    if killed == "never":
        running.communicate()
    log = o.log("t")
    assert (log.state, log.attempts, len(api.requests)) == ("cancelled", 0, 2)
    assert log.cost_usd == pytest.approx(spent) and spent > 0 and "+begun" in o.output("t", 1)
