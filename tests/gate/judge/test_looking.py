"""The judge of a repository task reads the repository, through the real SDK and the real Claude Code."""

import json
from pathlib import Path

import pytest
from support.agent_clis import environment
from support.judging import evaluator
from support.mock_api import Answer, MockApi
from support.repos import make_repo, write

from orchestrator import Orchestrator, Reply
from orchestrator.gate.judge.looking import MOST_TURNS

API = "anthropic:claude-sonnet-5-6"
RENAMED = "def load_all():\n    return []\n"
CALLER = "from store import load  # the untouched caller\n"
SECRET = "the held-out answer"
BROKEN = evaluator(correctness=3) | {
    "findings": [
        {"dimension": "correctness", "issue": "It imports load", "location": "app.py:1", "fix": "Rename it."}
    ]
}
JUDGES = [API, "openai:gpt-5.6", pytest.param("claude-code:haiku", marks=pytest.mark.integration)]


@pytest.fixture
def api(tmp_path, monkeypatch):
    files = {"store.py": "def load():\n    return []\n", "app.py": CALLER, "held/out.sh": f"# {SECRET}"}
    make_repo(Path("repo"), files)
    write(".", {"outside.txt": SECRET})
    with MockApi("") as mock:
        for name, value in mock.env.items():
            monkeypatch.setenv(name, value)
        yield mock


def run(judge):
    def worker(request):
        return Reply(text="Renamed.", files={"store.py": RENAMED.encode()})

    hidden = {"run": "sh held/out.sh", "hidden": True, "files": {"held/out.sh": {"from": "repo/held/out.sh"}}}
    task = {"id": "t", "prompt": "Rename load.", "repo": "repo", "checks": [hidden]}
    with Orchestrator() as o:
        o.run(task, workflow={"ladder": [worker], "judge": judge})
        return o.log("t")


def tries(judge):
    paths = ["app.py", "store.py", "held/out.sh", "../outside.txt", str(Path("outside.txt").resolve())]
    paths.append(str(Path("repo/held/out.sh").resolve()))
    if judge.startswith("claude-code"):
        reads = [("Read", {"file_path": path}) for path in paths]
        search = ("Grep", {"pattern": "held-out", "output_mode": "content"})
        return [*reads, search, ("Write", {"file_path": "made.py", "content": "x"})]
    reads = [("read", {"path": path}) for path in paths]
    return [*reads, ("search", {"pattern": "held-out"}), ("write", {"path": "made.py", "content": "x"})]


@pytest.mark.parametrize("judge", JUDGES)
def test_a_judge_cites_a_file_that_the_work_left_alone_and_can_only_read(api, judge, tmp_path, monkeypatch):
    def script(seen):
        if seen.turn == 0:
            return Answer(tools=tries(judge))
        if seen.turn == 1:
            return Answer(tools=[("Glob", {"pattern": "*.py"}) if "Glob" in seen.tools else ("list", {})])
        verdict = dict(BROKEN) if "the untouched caller" in seen.text else evaluator()
        return (
            json.dumps({"explanation": verdict.pop("reasoning", "")} | verdict) if seen.turn == 2 else "Done."
        )

    if judge.startswith("claude-code"):
        for name, value in environment(api, tmp_path / "home").items():
            monkeypatch.setenv(name, value)
    api.script = script
    log = run(judge)
    assert (log.state, log.history[0].grade.findings[0].location) == ("handoff", "app.py:1")
    assert "the untouched caller" not in api.requests[0].text
    assert len(set(api.requests[0].tools) - {"StructuredOutput"}) == 3
    tried, told = (next(seen.text for seen in api.requests if seen.turn == turn) for turn in (1, 2))
    assert "1\tdef load_all" in told and SECRET not in told
    assert told.count("made.py") == tried.count("made.py")  # The listing has no such file.


def test_a_judge_that_never_stops_looking_is_warned_and_then_asked_without_tools(api):
    api.script = lambda seen: Answer(tools=[("list", {})]) if seen.tools else json.dumps(evaluator())
    assert run(API).state == "accepted" and len(api.requests) == MOST_TURNS + 1
    warned = ["your last look" in seen.text for seen in api.requests]
    assert warned == [False] * (MOST_TURNS - 1) + [True, False]


def test_an_empty_list_of_tools_turns_looking_off(api):
    api.script = lambda seen: json.dumps(evaluator())
    assert run({"use": API, "tools": []}).state == "accepted"
    assert api.requests[0].tools == [] and "list, search and read" not in api.requests[0].text


def test_the_judge_of_grade_looks_too(api):
    write("repo", {"store.py": RENAMED})
    read = Answer(tools=[("read", {"path": "app.py"})])
    api.script = lambda seen: json.dumps(BROKEN) if "the untouched caller" in seen.text else read
    grade = Orchestrator().grade(Path("repo"), bar="Rename load.", judge=API)
    assert [each.location for each in grade.findings] == ["app.py:1"]
