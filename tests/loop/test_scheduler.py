"""Crashes, signals and rival processes. Calls are counted where they arrive."""

import os
import resource
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from support import forked
from support.cli import FAIL, PASS, cli, fork, report, start, wait_for_state, wait_until, write_tasks
from support.mock_api import MockApi

KILLER = """
import os, sys
from orchestrator import Orchestrator

def die(event):
    if event.state == sys.argv[1]:
        os.kill(os.getpid(), 9)

o = Orchestrator(on_progress=die)
o.run("tasks.yaml")
"""
COUNTED = 'command:echo "$ORCHESTRATOR_TASK $ORCHESTRATOR_ROLE" >> "$ORCHESTRATOR_TASK_DIR/calls"; '


def climbing(seen):
    """A function of the request alone: only the second rung's work passes."""
    if seen.is_judge:
        return PASS if "by opus" in seen.text else FAIL
    return "by opus" if "opus" in seen.model else "second" if "critique" in seen.text else "first"


def kill_in(state, env):
    process = forked.Process([state], os.environ | env, code=KILLER)
    errors = process.communicate()[1]
    assert process.returncode == -signal.SIGKILL, errors


def calls():
    return Counter(Path("calls").read_text().splitlines())


def alive(pid):
    return subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout[:1] not in b"Z"


@pytest.mark.parametrize("state", ["generating", "scoring", "judging", "retrying", "escalating", "accepted"])
def test_a_kill_on_entering_any_state_repeats_no_call(state):
    write_tasks("t", checks=["true"])
    with MockApi(climbing) as api:
        kill_in(state, api.env)
        [task] = report("resume", env=api.env)["tasks"]
    assert (task["state"], task["attempts"], len(api.requests)) == ("accepted", 3, 6)


@pytest.mark.parametrize("state", ["queued", "paused", "handoff"])
def test_a_kill_in_a_resting_state_loses_nothing(state):
    mended = []
    write_tasks("t", checks=["true"], ladder=[{"worker": "sonnet"}])
    with MockApi(
        lambda seen: "work" if not seen.is_judge else FAIL if state != "paused" or mended else "?"
    ) as api:
        kill_in(state, api.env)
        mended.append(True)
        assert report("resume", env=api.env, code=1)["tasks"][0]["state"] == "handoff"
    assert Counter(seen.is_judge for seen in api.requests) == {False: 1, True: 4 if state == "paused" else 1}


@pytest.mark.parametrize("judging", [False, True], ids=["generating", "judging"])
def test_only_the_call_in_flight_repeats_even_when_the_resume_is_killed_too(judging):
    def script(seen):
        if seen.is_judge == judging:
            api.hang()
        return PASS if seen.is_judge else "work"

    with MockApi(script) as api:
        for count, command in enumerate((["run", write_tasks("t")], ["resume"]), 1):
            process = fork(*command, env=api.env)
            api.wait_for(lambda seen: seen.is_judge == judging, count)
            process.kill()
            process.communicate()
        api.release()
        run = report("resume", env=api.env)
    assert Counter(seen.is_judge for seen in api.requests) == {judging: 3, not judging: 1}
    made = report("log", "t")["history"][0]["calls"]
    lost = [call for call in made if call["stop"] == "lost"]
    assert len(lost) == 2 and all(call["cost_usd"] == call["reserved_usd"] > 0 for call in lost)
    assert run["cost_estimated"] and run["cost_usd"] == pytest.approx(sum(call["cost_usd"] for call in made))
    assert "was lost when the run stopped" in cli("log", "t").stdout


@pytest.mark.parametrize(
    ("signals", "code"),
    [([signal.SIGINT], 130), ([signal.SIGINT] * 2, 130), ([signal.SIGTERM], 143), ([signal.SIGKILL], -9)],
)
def test_a_signal_leaves_no_child_and_a_run_that_resumes(signals, code):
    child = f"sleep 300.{os.getpid()}"  # in the sandbox it has another id than it has here
    worker = (
        f'command:cd "$ORCHESTRATOR_TASK_DIR"; test -e began || {{ touch began; {child} & wait; }}; echo work'
    )

    def is_running():
        return child in subprocess.check_output(["ps", "-Ao", "command"], text=True).splitlines()

    process = start("run", write_tasks("t", ladder=[{"worker": worker}], judge="none", checks=["true"]))
    wait_until(is_running)
    for number in signals:
        process.send_signal(number)
    assert "Traceback" not in process.communicate()[1] and process.returncode == code
    wait_until(lambda: not is_running())
    assert report("resume")["tasks"][0]["attempts"] == 1


def test_two_processes_on_one_run_make_each_call_once():
    Path("verdict").write_text(PASS)
    gate = 'test -e "$ORCHESTRATOR_TASK_DIR/open" || exit 1; '
    worker = COUNTED.replace("command:", f"command:{gate}") + "sleep 0.1; echo work"
    judge = COUNTED + 'cat "$ORCHESTRATOR_TASK_DIR/verdict"'
    cli("run", write_tasks(*map(str, range(24)), ladder=[{"worker": worker}], judge=judge), code=3)
    Path("open").touch()
    for process in [start("resume", "--json") for _ in range(2)]:
        assert process.communicate()[0].count('"accepted"') == 24 and process.returncode == 0
    assert len(calls()) == 48 and set(calls().values()) == {1}


def test_a_task_that_kills_its_runner_is_handed_off_and_its_neighbours_are_not():
    Path("agents.py").write_text(
        "import asyncio, os\n"
        "async def work(request):\n"
        "    await asyncio.sleep(0.05 if request.task_id == 'killer' else 0.5)\n"
        "    return os.kill(os.getpid(), 9) if request.task_id == 'killer' else 'work'\n"
    )
    write_tasks("a", "killer", "b", ladder=[{"worker": "python:agents:work"}], judge="none", checks=["true"])
    codes = [cli("run", "tasks.yaml", code=None).returncode for _ in range(5)]
    assert codes == [-9, -9, -9, -9, 1]
    tasks = report("status")["tasks"]
    assert [(task["state"], task["cause"]) for task in tasks] == [
        ("accepted", None),
        ("handoff", "crashes"),
        ("accepted", None),
    ]


def test_a_cancel_holds_and_the_call_in_flight_is_still_paid_for():
    with MockApi(lambda seen: api.hang() or "the late reply") as api:
        process = fork("run", write_tasks("t"), env=api.env)
        api.wait_for()
        cli("cancel", "t", "--note", "not needed")
        api.release()
        process.communicate()
    log = report("log", "t")
    assert (process.returncode, log["state"], len(api.requests)) == (1, "cancelled", 1)
    assert log["history"][0]["calls"][0]["reply"] == "the late reply"
    assert log["cost_usd"] > 0 and not log["cost_estimated"] and "not needed" in log["reason"]


def test_a_disk_that_takes_no_more_is_a_clear_stop_and_the_store_resumes():
    Path("agents.py").write_text(
        "import os\nasync def work(request): return '\"' + os.urandom(20_000).hex() + '\"'\n"
    )
    tasks = [{"id": str(number), "prompt": "Do it.", "schema": {"type": "string"}} for number in range(30)]
    write_tasks(*tasks, ladder=[{"worker": "python:agents:work"}], judge="none")
    process = start(
        "run", "tasks.yaml", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))
    )
    errors = process.communicate()[1]
    assert process.returncode == 3 and "free space" in errors and "Traceback" not in errors
    assert 0 < sum(task["state"] == "accepted" for task in report("status")["tasks"]) < 30
    cli("resume")


def test_status_shows_a_state_while_its_step_runs():
    check = "test ! -s output.txt || sleep 300"
    process = start(
        "run", write_tasks("t", ladder=[{"worker": "command:echo work"}], judge="none", checks=[check])
    )
    wait_for_state("t", "scoring")
    process.terminate()
    process.communicate()
    assert "orchestrator resume" in cli("status").stdout
