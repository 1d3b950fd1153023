"""The log, as a program or a person at a terminal gets it."""

import json
import logging
import subprocess
import sys
from pathlib import Path

import pytest
import structlog
from support.cli import cli

from orchestrator import Orchestrator
from orchestrator.system.logs import log

PROGRAM = """
import logging, sys
from orchestrator import Orchestrator
{}
task = dict(id="t", prompt="Greet.", checks=["false"])
Orchestrator().run(task, workflow=dict(ladder=["command:echo Hi."], judge="none"))
"""


@pytest.fixture(autouse=True)
def unconfigured():
    yield
    structlog.reset_defaults()


def program(setup, after=""):
    command = [sys.executable, "-c", PROGRAM.format(setup) + after]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_a_program_that_configures_nothing_sees_nothing_and_is_left_unconfigured():
    untouched = "assert 'structlog' not in sys.modules and not logging.root.handlers"
    done = program("", untouched)
    assert done.stdout + done.stderr == ""


def test_a_program_that_configures_logging_gets_the_events_of_its_level():
    [line] = program("logging.basicConfig()").stderr.splitlines()
    assert line.startswith("WARNING:orchestrator:") and "task='t' attempt=1 state='handoff'" in line


def test_a_program_that_configures_structlog_gets_them_through_its_processors():
    processors = "[structlog.processors.add_log_level, structlog.processors.JSONRenderer()]"
    done = program(f"import structlog; structlog.configure({processors})")
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert {event["level"] for event in events} == {"debug", "info", "warning"}


def test_each_event_of_concurrent_tasks_has_its_own_run_task_and_attempt():
    async def worker(request):
        log.debug("working", on=request.task_id, number=request.attempt)
        return "A private answer." if request.attempt == 2 else "No."

    tasks = [
        {"id": name, "prompt": "A private question.", "checks": ["grep -q ans output.txt"]} for name in "ab"
    ]
    with structlog.testing.capture_logs() as events, Orchestrator() as o:
        run = o.run(tasks, workflow={"ladder": [{"worker": worker, "attempts": 2}], "judge": "none"})
    working = [event for event in events if event["event"] == "working"]
    assert len(working) == 4
    assert all((e["run"], e["task"], e["attempt"]) == (run.run, e["on"], e["number"]) for e in working)
    grades = [(e["task"], e["attempt"], e["verdict"]) for e in events if e["event"] == "graded"]
    assert sorted(grades) == [("a", 1, "fail"), ("a", 2, "pass"), ("b", 1, "fail"), ("b", 2, "pass")]
    assert all(isinstance(value, str | int | float) for event in events for value in event.values())
    assert "private" not in str(events)


def test_fields_are_attributes_of_the_record_even_where_their_names_are_taken(caplog):
    with caplog.at_level(logging.DEBUG, "orchestrator"):
        with log.bound(task="t"):
            log.debug("ran", name="100%s", files=["a", "b"], missing=None)
        log.debug("ended")
    first, second = caplog.records
    assert (first.event, first.task, first.name_, first.files) == ("ran", "t", "100%s", "a, b")
    assert (first.getMessage(), second.getMessage()) == ("ran task='t' name='100%s' files='a, b'", "ended")


@pytest.mark.parametrize("line", ["-v run t.json --json", "run t.json --json --verbose"])
def test_verbose_shows_the_log_safely_and_leaves_the_json_whole(line):
    secret = "sk-0123456789abcdefghij"
    workflow = {"ladder": [f"command:printf 'a\\033[2J\\nforged' >&2; exit 1 # {secret}"], "judge": "none"}
    Path("t.json").write_text(json.dumps({"prompt": "Greet.", "checks": ["true"], "workflow": workflow}))
    done = cli(*line.split(), code=3, env={"MY_API_KEY": secret})
    [paused] = [each for each in done.stderr.splitlines() if " WARNING paused " in each]
    assert "forged" in paused and "${MY_API_KEY}" in paused and secret not in paused
    assert "\x1b" not in done.stderr and json.loads(done.stdout)["tasks"]


def test_every_command_takes_verbose_but_not_as_another_options_value():
    assert cli("schema", "-v").stdout and cli("graph", "-v").stdout
    payload = json.dumps({"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "Read"})
    assert cli("hook", "-v", stdin=payload).stdout == cli("hook", stdin=payload).stdout
    Path("w.json").write_text(json.dumps({"ladder": ["command:echo Hi."], "judge": "none"}))
    assert "DEBUG" not in cli("run", "--prompt", "-v", "--check", "true", "--workflow", "w.json").stderr
