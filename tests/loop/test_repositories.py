"""Repository tasks through the whole loop. Calls are counted where they arrive."""

import asyncio
import re
from collections import Counter
from pathlib import Path

import pytest
from support.cli import PASS, cli, fork, report, write_tasks
from support.mock_api import Answer, MockApi
from support.repos import cached, commit, fingerprint, git, make_repo, sh, write
from support.scripted import Script, run_one

from orchestrator import Orchestrator, OrchestratorError, Task

WRONG, RIGHT = "def add(a, b):\n    return a - b\n", "def add(a, b):\n    return a + b\n"
ADDS = "python -S -c 'import calc; assert calc.add(1, 2) == 3, calc.add(1, 2)'"
WORKERS = ["anthropic:claude-haiku-5-5", "openai:local-coder"]


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo", {"calc.py": WRONG, "notes.txt": "one\n", "todo.txt": "two\n"})


@pytest.fixture
def serve(monkeypatch):
    def serving(script):
        api = MockApi(script)
        for name, value in api.env.items():
            monkeypatch.setenv(name, value)
        return api

    return serving


def alone(worker, attempts=1, **keys):
    return {"ladder": [{"worker": worker, "attempts": attempts}], "judge": "none", **keys}


def edit(old, new):
    return Answer(tools=[("edit", {"path": "calc.py", "old": old, "new": new})])


def mend(request):
    write(request.workspace, {"calc.py": RIGHT, "data.bin": b"\0\xff"})
    return "Mended."


def test_16_tasks_through_a_kill_leave_an_edited_checkout_as_it_was(repo):
    sh(repo, "echo staged >> notes.txt; git add notes.txt; echo unstaged >> todo.txt; echo new > mine.txt")
    before = fingerprint(repo)

    def step(seen):
        return int(re.search(r"job-(\d+)", seen.text)[1]), "judge" if seen.is_judge else seen.turn

    def in_flight(seen):
        number, turn = step(seen)
        return turn == (0, 1, "judge")[number % 3]

    def script(seen):
        if in_flight(seen):
            api.hang()
        number, turn = step(seen)
        change = Answer(tools=[("write", {"path": "job.txt", "content": f"done {number}\n"})])
        return {0: change, 1: "Done.", "judge": PASS}[turn]

    tasks = [{"id": str(n), "prompt": f"Do job-{n}.", "repo": "repo"} for n in range(16)]
    with MockApi(script) as api:
        process = fork("run", write_tasks(*tasks, checks=["test -s job.txt"]), "--jobs", 16, env=api.env)
        api.wait_for(in_flight, 16, timeout=200)
        process.kill()
        assert "uncommitted edits" in process.communicate()[1]
        assert any(Path.home().glob("orchestrator-workspaces/*/*/home/work")) and fingerprint(repo) == before
        lost = {step(seen) for seen in api.requests if in_flight(seen)}
        api.release()
        run = report("resume", env=api.env)
    assert [(task["state"], task["attempts"]) for task in run["tasks"]] == [("accepted", 1)] * 16
    every = [(number, turn) for number in range(16) for turn in (0, 1, "judge")]
    assert Counter(map(step, api.requests)) == {each: 1 + (each in lost) for each in every}
    with Orchestrator() as o:
        added = [re.findall(r"(?m)^\+(\w.*)", o.output(str(number))) for number in range(16)]
    assert added == [[f"done {number}"] for number in range(16)]
    assert fingerprint(repo) == before and not cached("work/*")


@pytest.mark.parametrize("worker", WORKERS)
def test_an_api_worker_edits_through_tools_and_its_retry_carries_on(repo, serve, worker):
    look = Answer(tools=[("list", {}), ("search", {"pattern": "def add"}), ("read", {"path": "calc.py"})])
    note = Answer(tools=[("write", {"path": "NEWS", "content": "add adds\n"})])
    rehearse = Answer(tools=[("run_checks", {})])
    first, second = (
        [look, note, edit("a - b", "a * b"), "Tried."],
        [edit("a * b", "a + b"), rehearse, "Done."],
    )
    with serve(lambda seen: (second if "did not pass" in seen.text else first)[seen.turn]) as api:
        log = run_one(alone(worker, 2), repo="repo", checks=[ADDS])
    assert (log.state, [each.grade.action for each in log.history]) == ("accepted", ["retry", "pass"])
    looked, retried, rehearsed = (api.requests[index].text for index in (1, 4, 6))
    assert all(answer in looked for answer in ("todo.txt", "calc.py:1:def add", "2\t    return a - b"))
    assert "AssertionError: 2" in retried and ": passed" in rehearsed
    assert re.findall(r"(?m)^\+(?!\+)\s*(.*)", log.history[1].output) == ["add adds", "return a + b"]


@pytest.mark.parametrize("worker", WORKERS)
def test_a_kill_between_turns_repeats_no_turn_and_loses_no_edit(repo, worker):
    turns = [edit("a - b", "a * b"), edit("a * b", "a + b"), Answer(tools=[("run_checks", {})]), "Done."]

    def script(seen):
        if seen.turn == 2:
            api.hang()
        return turns[seen.turn]

    write_tasks({"id": "t", "prompt": "Mend add.", "repo": "repo", "checks": [ADDS]}, **alone(worker))
    with MockApi(script) as api:
        process = fork("run", "tasks.yaml", env=api.env)
        api.wait_for(lambda seen: seen.turn == 2)
        process.kill()
        process.communicate()
        api.release()
        [task] = report("resume", env=api.env)["tasks"]
    assert (task["state"], task["attempts"]) == ("accepted", 1)
    assert [seen.turn for seen in api.requests] == [0, 1, 2, 2, 3]
    assert api.requests[3].body == api.requests[2].body


@pytest.mark.parametrize(
    ("last", "why"),
    [
        (Answer(tools=[("list", {})]), "all its 2 turns"),
        (Answer("And th", stop="max_tokens"), "`max_tokens` is 16000"),
    ],
)
def test_the_edits_of_an_unfinished_attempt_are_carried_on(repo, serve, last, why):
    def script(seen):
        return "It was done." if why in seen.text else [edit("a - b", "a + b"), last][seen.turn]

    with serve(script):
        log = run_one(alone({"use": "haiku", "max_turns": 2}, 2), repo="repo", checks=[ADDS])
    assert why in log.history[0].failure and (log.state, log.accepted_attempt) == ("accepted", 2)


def test_tasks_on_one_commit_share_a_baseline_that_comes_before_any_call(repo, tmp_path):
    steps = tmp_path / "steps"

    def noted(request):
        sh(tmp_path, "echo call >> steps")
        return mend(request)

    check = f"if test -e data.bin; then echo graded; else echo baseline; fi >> {steps}"
    tasks = [Task(id=name, prompt="Mend add.", repo="repo", checks=[check]) for name in "abcd"]
    with Orchestrator() as o:
        assert o.run(tasks, workflow=alone(Script(noted).agent, sandbox="off")).accepted
    first, *rest = steps.read_text().split()
    assert (first, Counter(rest)) == ("baseline", {"call": 4, "graded": 4})


@pytest.mark.parametrize(
    ("keys", "why"),
    [({"setup": ["echo no index; false"], "checks": [ADDS]}, "no index"), ({"checks": ["pytset"]}, "pytset")],
)
def test_a_broken_setup_or_check_pauses_before_any_call(repo, keys, why):
    worker = Script(mend)
    log = run_one(alone(worker.agent), repo="repo", **keys)
    assert (log.state, worker.calls) == ("paused", 0) and why in log.reason


@pytest.mark.parametrize("judge", ["opencode:anthropic/claude-haiku-5-5", "codex:gpt-5"])
def test_an_agent_cli_that_cannot_judge_is_refused_before_any_call(repo, judge):
    worker = Script(mend)
    with pytest.raises(OrchestratorError, match=r"judge: .* can work but not judge\. Name a model's API"):
        run_one(alone(worker.agent, judge=judge), repo="repo")
    assert worker.calls == 0


def test_a_handoff_for_lack_of_proof_says_so(repo):
    task = Task(prompt="Mend it.", repo=str(repo), checks=["true"], require_proof=True)
    with Orchestrator() as store:
        [ended] = store.run(task, workflow=alone(mend)).tasks
    assert ended.reason == "The only attempt failed: the work is proved by no test"


def test_output_is_the_patch_and_apply_lands_it_or_changes_nothing(repo, tmp_path):
    run_one(alone(Script(mend).agent), repo="repo", checks=[ADDS])
    git(tmp_path, "clone", "-q", "repo", "clone")
    Path("t.patch").write_text(cli("output", "t").stdout)
    git("clone", "apply", tmp_path / "t.patch")

    write(repo, {"calc.py": WRONG.replace("-", "/")})
    before = fingerprint(repo)
    refusal = cli("apply", "t", code=2).stderr
    assert "calc.py" in refusal and "nothing was changed" in refusal and fingerprint(repo) == before

    write(repo, {"calc.py": WRONG})
    cli("apply", "t")
    for folder in (repo, tmp_path / "clone"):
        assert git(folder, "status", "--porcelain") == "M calc.py\n?? data.bin"
        assert ((folder / "calc.py").read_text(), (folder / "data.bin").read_bytes()) == (RIGHT, b"\0\xff")


def test_an_id_like_a_path_and_a_flood_from_a_check_do_no_harm(repo, tmp_path):
    flood = "head -c 20000000 /dev/zero | tr '\\0' '\\377'; false"
    with Orchestrator() as o:
        task = Task(id="../../x", prompt="Mend add.", repo="repo", checks=[flood])
        [status] = o.run(task, workflow=alone(Script(mend).agent)).tasks
        critique = o.log(status).history[0].grade.critique
    assert len(critique) < 20_000 and "cut" in critique
    assert not [*tmp_path.rglob("x"), *Path.home().rglob("x"), *tmp_path.parent.glob("x")]


def test_prune_spares_the_clone_of_an_open_task_and_accepted_work_outlives_it(repo):
    o = Orchestrator()
    task = Task(id="t", prompt="Mend add.", repo="repo", checks=["false"])
    run = o.run(task, workflow=alone(Script(mend).agent))
    assert o.prune(older_than=0).runs == () and cached("clones/*/pins")
    o.approve("t")
    assert o.prune().freed_bytes > 0 and not cached("clones/*/pins")
    commit(repo, {"notes.txt": "later\n"})
    assert not o.apply("t").exact and (repo / "calc.py").read_text() == RIGHT
    assert o.prune(older_than=0).runs == (run.run,) and o.runs() == [] and not cached("clones/*/pins")


@pytest.mark.parametrize("is_patch", [True, False])
def test_large_work_takes_turns_at_the_gate_and_each_task_is_graded_on_its_own(repo, monkeypatch, is_patch):
    for module in ("git.start", "workspace.workspaces"):
        monkeypatch.setattr(f"orchestrator.{module}.LARGE_BYTES", 1000)
    graded, inside, crowds, all_wrote = {}, set(), [], asyncio.Barrier(4)

    async def worker(request):
        await all_wrote.wait()
        if is_patch:
            write(request.workspace, {"data.txt": request.task_id * 1000})
        return request.task_id * 1000

    async def rule(work):
        inside.add(work.task_id)
        await asyncio.sleep(0.3)
        crowds.append(len(inside))
        inside.remove(work.task_id)
        graded[work.task_id] = [change.after for change in work.changes]
        return []

    tasks = [Task(id=name, prompt="Write.", repo=repo if is_patch else None) for name in "abcd"]
    with Orchestrator() as o:
        assert o.run(tasks, workflow=alone(worker, rules={"custom": [rule]}), jobs=4).accepted
    assert graded == {name: [name.encode() * 1000] for name in "abcd"} and max(crowds) <= 2
