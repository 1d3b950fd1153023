"""When the hook breaks it exits 0, the stop goes ahead, and the work is marked ungraded."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.cli import cli
from support.hooks import RIGHT, WRONG, Conversation, context, logs, project


def assert_ungraded(agent, answer, why):
    assert (
        "decision" not in answer and "UNGRADED" in answer["systemMessage"] and why in answer["systemMessage"]
    )
    assert "UNGRADED" in context(agent.result())
    assert (logs()[-1].state, logs()[-1].cause) == ("handoff", "ungraded")


@pytest.mark.parametrize("stdin", ["", "{", "[]", '{"hook_event_name": "Stop", "background_tasks": 1}'])
def test_a_payload_that_makes_no_sense_is_reported(stdin):
    assert "ungraded" in json.loads(cli("hook", stdin=stdin).stdout)["systemMessage"]


@pytest.mark.parametrize(
    "arguments", [["--what", "hook"], ["--store", "s", "hook", "x"], ["hook", "--timeout"]]
)
def test_bad_arguments_never_exit_2(arguments):
    assert cli(*arguments, stdin='{"hook_event_name": "Stop"}').stdout == ""


def test_bad_arguments_leave_the_work_ungraded():
    project()
    agent = Conversation().delegate(seen=False)
    assert_ungraded(agent, agent.stop("Done.", "--timeout", "soon"), "--timeout SECONDS")


def test_a_broken_workflow_is_named_with_its_line():
    project(chekcs=[])
    chat = Conversation()
    assert list(chat.hook("PreToolUse", tool_name="Read")) == ["systemMessage"]
    agent = chat.delegate().write("calc.py", RIGHT)
    assert_ungraded(agent, agent.stop(), "orchestrator.yaml:3")


@pytest.mark.parametrize(
    ("workflow", "why"),
    [
        ({"judge": "command:echo nonsense"}, "judge"),
        ({"judge": "sonnet"}, "ANTHROPIC_API_KEY"),
        ({"judge": "none", "checks": []}, "Nothing would grade it"),
    ],
)
def test_a_gate_that_cannot_grade_gives_no_pass(workflow, why):
    project(**workflow)
    agent = Conversation().delegate(seen=False).write("calc.py", RIGHT)
    assert_ungraded(agent, agent.stop(), why)


def test_with_no_workflow_the_judge_is_claude_code(monkeypatch):
    monkeypatch.setenv("PATH", str(Path.home()))
    agent = Conversation().delegate(seen=False)
    assert_ungraded(agent, agent.stop(), "claude-code:sonnet")


def test_a_lost_transcript_gives_no_pass():
    project()
    agent = Conversation().delegate()
    agent.transcript.unlink()
    assert_ungraded(agent, agent.stop(), "transcript")


def test_a_store_that_is_deleted_ends_the_task_once_and_gives_no_fresh_attempts():
    project()
    chat = Conversation()
    agent = chat.delegate().write("calc.py", WRONG)
    assert agent.stop()["decision"] == "block"
    shutil.rmtree(".orchestrator")
    assert_ungraded(agent, agent.stop(), "no longer in the store")
    assert chat.hook("Stop") == {} and len(logs()) == 1


def test_grading_ends_before_the_host_would_end_it():
    project(checks=["sleep 200"])
    agent = Conversation().delegate().write("calc.py", RIGHT)
    answer = agent.stop("Done.", "--timeout", "4")
    # On a loaded machine, the limit may come before the task is in the journal.
    assert re.search("took longer|its 4 seconds", answer["systemMessage"])
    assert_ungraded(agent, answer, "")


def test_a_locked_store_lets_the_stop_go_ahead_and_is_told_later():
    project()
    chat = Conversation()
    chat.delegate("Say hi.", seen=False).stop()
    agent = chat.delegate("Say more.")
    with closing(sqlite3.connect(".orchestrator/journal.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        answer = agent.stop("Done.", "--timeout", "4")
    assert_ungraded(agent, answer, "4 seconds")
