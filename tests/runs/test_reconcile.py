"""Running again, where the generated histories of `test_laws.py` do not go."""

import asyncio
from pathlib import Path

import pytest
from support.cli import PASS, cli, report, write_tasks
from support.repos import commit, git, make_repo
from support.scripted import Script, drafts, ladder

from orchestrator import Orchestrator, Reply, Task

WORKER = (
    'command:echo "$ORCHESTRATOR_TASK" >> "$ORCHESTRATOR_TASK_DIR/calls"; echo "draft $ORCHESTRATOR_ATTEMPT"'
)


def write(*tasks, check="true", to="tasks.yaml"):
    written = write_tasks(*tasks, ladder=[{"worker": WORKER, "attempts": 1}], judge="none", checks=[check])
    return Path(written).rename(to)


def calls():
    return "".join(sorted(Path("calls").read_text().split()))


def editing(*texts):
    """A workflow whose worker writes these texts to `file` in turn, and the list of its requests."""
    worker = Script(*(Reply(text="Done.", files={"file": text.encode()}) for text in texts))
    return {"ladder": [{"worker": worker.agent, "attempts": 1}], "judge": "none"}, worker


def test_a_task_joins_a_live_run_and_the_busy_one_is_rechecked_when_it_ends():
    repo, asked = make_repo(Path("repo"), {"README": "Shop\n"}), []
    started, go = asyncio.Event(), asyncio.Event()

    async def worker(request):
        asked.append(request.task_id)
        if request.task_id == "busy":
            started.set()
            await go.wait()
        else:
            assert not Orchestrator().status().interrupted
            go.set()
        return Reply(text="Done.", files={request.task_id: b"made"})

    async def both():
        tasks = [Task(id=name, prompt="Write.", repo="repo", checks=["true"]) for name in ("busy", "later")]
        workflow = {"ladder": [worker], "judge": "none"}
        first = asyncio.create_task(Orchestrator().arun(tasks[:1], workflow=workflow))
        await started.wait()
        commit(repo, {"notes": "More.\n"})
        return await asyncio.gather(first, Orchestrator().arun(tasks, workflow=workflow))

    first, second = asyncio.run(both())
    assert first.run == second.run and second.accepted and asked == ["busy", "later"]
    assert "At its last recheck, attempt 1 passed." in Orchestrator().log("busy").notes


def test_a_new_prompt_is_graded_on_stored_work_only_by_a_judge():
    worker, judge = Script(drafts), Script(PASS)
    for name, its_judge, paid in (("judged", judge, 1), ("unjudged", None, 3)):
        for prompt in ("Do it.", "Do more.", "Do it."):
            task = Task(id="t", prompt=prompt, checks=["true"])
            assert Orchestrator().run(task, workflow=ladder(worker, worker, its_judge), name=name).accepted
        assert worker.calls == paid


def test_a_changed_script_rechecks_on_resume_too():
    Path("check.sh").write_text("true")
    Orchestrator().run(write("a", check='cd "$ORCHESTRATOR_TASK_DIR" && sh check.sh "$OLDPWD"'))
    Path("check.sh").write_text('grep "draft 2" "$1/output.txt"')
    assert Orchestrator().resume().accepted and calls() == "aa"


def test_a_handoff_stays_on_a_moved_start_and_a_retry_takes_the_new_one():
    repo, (workflow, worker) = make_repo(Path("repo"), {"README": "Shop\n"}), editing("one", "two")
    o, task = Orchestrator(), Task(id="t", prompt="Write.", repo="repo", checks=["test -f fix"])
    o.run(task, workflow=workflow)
    commit(repo, {"fix": ""})
    assert o.run(task, workflow=workflow).tasks[0].state == "handoff" and worker.calls == 1
    assert o.retry("t").accepted and "+one" in worker.requests[1].prompt


def test_approved_work_that_a_commit_breaks_goes_back_to_the_person():
    repo, (workflow, worker) = make_repo(Path("repo"), {"README": "Shop\n"}), editing("one")
    o, task = Orchestrator(), Task(id="t", prompt="Write.", repo="repo", checks=["false", "test -f README"])
    o.run(task, workflow=workflow)
    o.approve("t")
    commit(repo, {"notes": ""})
    assert o.run(task, workflow=workflow).tasks[0].accepted_by == "human"
    git(repo, "rm", "-q", "README")
    commit(repo, {})
    assert o.run(task, workflow=workflow).tasks[0].cause == "outdated"
    o.approve("t")
    assert o.run(task, workflow=workflow).accepted and worker.calls == 1


def test_an_attempt_from_an_earlier_start_is_checked_out_on_the_present_one():
    repo, (workflow, _) = make_repo(Path("repo"), {"README": "Shop\n"}), editing("one", "two")
    o, task = Orchestrator(), {"id": "t", "repo": "repo", "checks": ["false"]}
    o.run(task | {"prompt": "Write."}, workflow=workflow, name="t")
    commit(repo, {"notes": "More."})
    o.run(task | {"prompt": "Write again."}, workflow=workflow, name="t")
    o.checkout("t", "fix", attempt=1)
    assert (Path("fix/file").read_text(), Path("fix/notes").read_text()) == ("one", "More.")


def test_committed_work_is_not_bought_again_when_a_check_is_added():
    repo, (workflow, worker) = make_repo(Path("repo"), {"README": "Shop\n"}), editing("one")
    o, task = Orchestrator(), {"id": "t", "prompt": "Write.", "repo": "repo"}
    o.run(task | {"checks": ["true"]}, workflow=workflow, name="t")
    o.apply("t")
    commit(repo, {})
    assert o.run(task | {"checks": ["grep one file"]}, workflow=workflow, name="t").accepted
    assert worker.calls == 1 and o.applicable() == []


def test_files_keep_their_histories_when_renamed_or_run_together():
    o = Orchestrator()
    one, two = write("a", "b", to="one.yaml"), write("c", to="two.yaml")
    first = o.run(one).run
    o.reject("b")
    assert o.run(renamed := one.rename("renamed.yaml")).run == first
    o.run(two)
    assert [task.state for task in o.run([renamed, two]).tasks] == ["accepted", "accepted", "rejected"]
    assert [task.id for task in o.run(two).tasks] == ["c"] and calls() == "abc"
    assert sorted(task["id"] for task in report("status", "--all")["tasks"]) == ["a", "b", "c"]


@pytest.mark.parametrize(("decision", "state"), [("reject", "rejected"), ("cancel", "cancelled")])
def test_a_decision_outlives_its_pruned_run(decision, state):
    o = Orchestrator()
    run = o.run(write("a", check="false"))
    getattr(o, decision)("a", note="Not wanted.")
    assert o.prune(older_than=0).runs == () and o.prune(run).runs == (run.run,)
    [task] = o.run("tasks.yaml").tasks
    assert (task.state, calls()) == (state, "a") and "Not wanted." in task.reason


def test_only_a_budget_that_nobody_chose_grows_for_new_work():
    worker = Script(Reply(text="work", cost_usd=2))
    for name, chosen, expected in (("default", None, 27), ("chosen", 10, 10)):
        tasks = [Task(id=each, prompt=f"Do {name}.", checks=["true"]) for each in "ab"]
        workflow = ladder(worker, worker, None)
        Orchestrator().run(tasks[:1], workflow=workflow, budget=chosen)
        assert Orchestrator().run(tasks, workflow=workflow).budget_usd == expected


def test_a_prompt_with_an_id_is_one_task_and_status_shows_all_prompts():
    Path("orchestrator.yaml").write_text("{judge: none, ladder: ['command:echo $ORCHESTRATOR_ATTEMPT']}")
    for prompt, *named in (("Greet.", "--id", "hi"), ("Wave.",), ("Greet twice.", "--id", "hi")):
        cli("run", "--prompt", prompt, "--check", "true", *named)
    assert cli("output", "hi").stdout == "2\n" and report("status")["tasks"][0]["id"] == "hi"
    assert "2 runs: 2 accepted" in cli("status", "--all").stdout
