"""The tester and the judge's tools, for a subagent's work in the user's checkout."""

import json
import re
from pathlib import Path

from support.hooks import PYTEST, RIGHT, Conversation, context, logs, project
from support.judging import evaluator
from support.mock_api import Answer, MockApi

TESTER = """\
import os
from orchestrator import Reply
def tester(request):
    with open(os.environ["HOME"] + "/tester saw", "a") as log:
        log.write(request.prompt + (request.workspace / "calc.py").read_text())
    return Reply(text="Done.", files={"test_add.py": (request.task_dir / "tests.txt").read_bytes()})
"""
TESTS = """\
import calc
def test_small():
    assert calc.add(2, 3) == 5
def test_far():
    assert calc.add(4711, 1) == 4712
def test_mistaken():
    assert calc.add(1, 1) == 3
"""
SMALL_ONLY = "def add(a, b):\n    return (a + b) % 100\n"


def with_tester(ladder):
    files = {"testing.py": TESTER, "tests.txt": TESTS, "test_old.py": "def test_old():\n    pass\n"}
    project(files=files, tester="python:testing:tester", checks=[PYTEST], ladder=ladder)
    return Conversation()


def test_the_tester_never_sees_the_edits_and_no_agent_hears_of_its_tests():
    chat = with_tester([{"worker": "sonnet", "attempts": 2}, {"worker": "opus"}])
    first = chat.delegate().write("calc.py", SMALL_ONLY)
    told = [first.stop(), first.result()]
    given = chat.ask(re.search(r"\[orchestrator-task:\w+\]", context(told[-1]))[0])["updatedInput"]
    second = chat.delegate(given["prompt"]).write("calc.py", RIGHT)
    told += [given, second.stop(), second.result()]
    assert given["model"] == "opus" and "passed the gate" in context(told[-1])
    assert not re.search("4711|test_far|test_mistaken", json.dumps(told)) and not Path("test_add.py").exists()
    saw = (Path.home() / "tester saw").read_text()
    assert saw.count("Write add(a, b)") == 2 and "a + b" not in saw
    assert [(each.grade.independent_tests, each.grade.set_aside) for each in logs()[0].history] == [
        (3, 0),
        (3, 1),
    ]


def test_a_pass_is_never_for_earlier_work_that_the_subagent_has_overwritten():
    agent = with_tester([{"worker": "sonnet", "attempts": 3}]).delegate().write("calc.py", RIGHT)
    assert "independent testing" in agent.stop()["reason"]
    assert "independent testing" in agent.write("calc.py", SMALL_ONLY).stop().get("reason", "it passed")
    assert agent.write("calc.py", RIGHT).stop() == {} and logs()[0].accepted_attempt == 3


def test_the_judge_reads_the_repository_with_the_edits_in_place_but_not_the_store():
    paths = ("app.py", "calc.py", ".orchestrator/.gitignore", str(Path("app.py").resolve()))
    finding = {"dimension": "correctness", "issue": "It imports plus", "location": "app.py:1", "fix": "Mend."}
    verdict = json.dumps(evaluator(correctness=3) | {"findings": [finding]})
    reads = Answer(tools=[("read", {"path": path}) for path in paths])
    project(files={"app.py": "from calc import plus\n"}, judge="anthropic:claude-sonnet-5-6")
    with MockApi(lambda seen: verdict if seen.turn else reads) as api:
        answer = Conversation().delegate().write("calc.py", RIGHT).stop(env=api.env)
    assert "app.py:1" in answer["reason"]
    caller, work, store, outside = logs()[0].history[0].calls[0].tool_results
    assert "import plus" in caller.output and "a + b" in work.output and store.is_error and outside.is_error
