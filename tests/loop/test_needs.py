"""`needs` and `phases` on a repository: what each task starts from, and what `apply` lands."""

import json

import pytest
from support.cli import PASS
from support.judging import qa
from support.repos import LINES, make_repo, sh
from support.scripted import Script

from orchestrator import Orchestrator, Task


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo", {"list.txt": LINES})


def shell(scripts):
    """A worker that runs its task's script, and keeps the `list.txt` that it found."""

    def work(request):
        worker.found[request.task_id] = changed(request.workspace)
        sh(request.workspace, scripts.get(request.task_id, "true"))
        return f"Report of {request.task_id}."

    worker = Script(work)
    worker.found = {}
    return worker


def put(number, word):
    return f"sed '{number}s/.*/{word}/' list.txt > new; mv new list.txt"


def changed(folder):
    return [line for line in (folder / "list.txt").read_text().splitlines() if not line.startswith("line")]


def run(worker, needs, base="HEAD", **workflow):
    o = Orchestrator()
    keys = {"prompt": "Change the list.", "repo": "repo", "base": base, "checks": ["test -s list.txt"]}
    tasks = [Task(id=name, needs=list(needed), **keys) for name, needed in needs.items()]
    o.run(tasks, workflow={"ladder": [{"worker": worker.agent, "attempts": 2}], "judge": "none", **workflow})
    return o


@pytest.mark.parametrize("base", ["HEAD", "worktree"])
def test_a_task_starts_from_all_that_it_needs_and_apply_lands_the_whole(repo, base):
    mine = ["mine"] if base == "worktree" else []
    sh(repo, put(20, "mine") if mine else "true")
    worker = shell({"a": put(1, "a"), "b": put(5, "b"), "c": put(9, "c"), "d": put(1, "d")})
    o = run(worker, {"a": "", "b": "a", "c": "a", "d": "bc"}, base)
    assert worker.found == {"a": mine, "b": ["a", *mine], "c": ["a", *mine], "d": ["a", "b", "c", *mine]}
    assert "Report of b." in worker.requests[-1].prompt
    assert "-a\n+d\n" in o.output("d") and "+b" not in o.output("d")
    assert o.apply("d").exact and changed(repo) == ["d", "b", "c", *mine]


def test_needed_changes_that_conflict_pause_before_any_call(repo):
    worker = shell({"a": put(1, "a"), "b": put(1, "b")})
    log = run(worker, {"a": "", "b": "", "c": "ab"}).log("c")
    assert (log.state, worker.calls) == ("paused", 2) and "list.txt" in log.reason


def test_a_change_that_was_undone_and_made_again_is_there(repo):
    worker = shell({"a": put(1, "on"), "b": put(1, "line 1"), "c": put(1, "on"), "d": put(9, "d")})
    o = run(worker, {"a": "", "b": "a", "c": "b", "d": "c"})
    assert worker.found["d"] == ["on"]
    assert o.apply("d").exact and changed(repo) == ["on", "d"]


def test_plan_execute_review_delivers_the_reviewed_work_to_those_that_need_it(repo):
    steps = {"t/plan": put(3, "stray"), "t/execute": put(1, "made"), "t": put(5, "mended")}
    worker = shell(steps | {"u/execute": put(5, "next")})
    judge = Script(lambda request: json.dumps(qa()) if request.task_id.endswith("/plan") else PASS)
    o = run(worker, {"t": "", "u": "t"}, extends="plan-execute-review", judge=judge.agent)
    assert o.status().accepted and o.output("t/plan") == "Report of t/plan."
    assert list(worker.found.items()) == [
        ("t/plan", []),
        ("t/execute", []),
        ("t", ["made"]),
        ("u/plan", ["made", "mended"]),
        ("u/execute", ["made", "mended"]),
        ("u", ["made", "next"]),
    ]
    assert all("Report of t/plan." in request.prompt for request in worker.requests[1:3])
    assert "+made" in o.output("t") and "+mended" in o.output("t")
    assert o.apply("u").exact and changed(repo) == ["made", "next"]


def test_each_phase_finds_the_latest_draft_alone_however_many_came_before(repo):
    names = ["draft", "read", "mend", "reread", "polish"]
    phases = [{"name": name, "instructions": "Go on.", "read_only": "read" in name} for name in names]
    worker = shell({"t/draft": put(1, "one"), "t/mend": put(1, "two"), "t": put(1, "three")})
    o = run(worker, {"t": ""}, phases=phases, judge=Script(PASS).agent)
    assert list(worker.found.values()) == [[], ["one"], ["one"], ["two"], ["two"]]
    assert "-line 1\n+three\n" in o.output("t")
    assert o.apply("t").exact and changed(repo) == ["three"]
