"""Running the same input again, a changed one, and `resume --reload`."""

import asyncio
from pathlib import Path

import pytest
from support.cli import FAIL, PASS, cli, report, start, write_tasks
from support.mock_api import Answer, MockApi
from support.scripted import Script, drafts, ladder

from orchestrator import Orchestrator, OrchestratorError, Task

WORKER = (
    'command:echo "$ORCHESTRATOR_TASK" >> "$ORCHESTRATOR_TASK_DIR/calls"; echo "draft $ORCHESTRATOR_ATTEMPT"'
)


def write(*tasks, check="true", attempts=2, worker=WORKER):
    return write_tasks(
        *tasks, ladder=[{"worker": worker, "attempts": attempts}], judge="none", checks=[check]
    )


def calls():
    return "".join(sorted(Path("calls").read_text().split()))


def test_the_same_input_continues_its_run_unless_fresh():
    first = report("run", write("a", "b"))["run"]
    again = cli("run", "tasks.yaml")
    assert first in again.stdout and "continues" in again.stderr and calls() == "ab"
    assert report("run", "tasks.yaml", "--fresh")["run"] != first and calls() == "aabb"


def test_a_changed_file_keeps_its_run_and_pays_only_for_what_changed():
    first = report("run", write("a", "b"))["run"]
    result = cli("run", write("a", {"id": "b", "prompt": "Something else."}, "c"))
    assert f"Run {first} continues, with 1 edited, 1 added" in result.stderr and calls() == "abbc"
    o = Orchestrator()
    assert (o.output("a"), o.output("b"), o.output("b", 1)) == ("draft 1\n", "draft 2\n", "draft 1\n")
    assert len(o.runs()) == 1


def test_work_that_an_audit_marked_bad_stays_flagged_and_is_not_graded_again_after_an_edit():
    o = Orchestrator()
    o.run(write("a", "b"))
    for task, good in (("a", False), ("b", False), ("b", True)):
        o.label(task, good)
    assert [task.flagged for task in o.run(write("a", "b", "c")).tasks] == ["audit", None, None]
    assert o.run(write("a", "b", "c", check="test -s output.txt")).accepted and calls() == "aabc"


def test_a_run_is_named_by_its_status_and_is_not_pruned_while_a_task_waits():
    o = Orchestrator()
    run = o.run(write("a", check="false"))
    assert o.stats(run) and o.tasks(run) and list(o.export(o.runs()[0]))
    with pytest.raises(OrchestratorError, match=r"unsettled tasks \(handoff\)"):
        o.prune(run)
    o.cancel("a")
    assert o.prune(run).runs == (run.run,)


def test_a_pass_does_not_outlast_a_changed_gate():
    o = Orchestrator()
    o.run(write("a"))
    assert o.run(write("a", attempts=3)).accepted and calls() == "a"
    assert not o.run(write("a", check="false")).accepted


def test_a_task_stays_accepted_only_with_the_results_that_it_was_given():
    worker, o = Script(lambda request: f"work {hash(request.prompt)}"), Orchestrator()
    workflow = ladder(worker, worker, Script(PASS))

    def run(prompt, *more):
        before = worker.calls
        o.run(
            [Task(id="a", prompt=prompt), Task(id="b", prompt="Then.", needs=["a"]), *more], workflow=workflow
        )
        return [request.task_id for request in worker.requests[before:]]

    assert run("One.") == ["a", "b"]
    assert run("One.", Task(id="c", prompt="More.")) == ["c"]
    assert run("Two.") == ["a", "b"]


def test_a_dry_run_stores_and_calls_nothing():
    plan = report("run", write_tasks(*"abcdef"), "--dry-run", "--limit", 2)
    assert plan["max_cost_usd"] == 10 and "ANTHROPIC_API_KEY" in plan["problems"][0]
    assert "at most $3.00" in cli("run", "tasks.yaml", "--dry-run", "--budget", 3).stdout
    assert not Path(".orchestrator").exists()


def test_a_dry_run_knows_what_is_done():
    o = Orchestrator()
    o.run(write("a"))
    assert [task.done for task in o.plan(write("a", "b")).tasks] == [True, False]
    assert [task.done for task in o.plan("tasks.yaml", fresh=True).tasks] == [False, False]


def test_reload_mends_a_mistyped_judge_without_paying_for_the_work_again():
    def script(seen):
        return Answer(status=404) if "typo" in seen.model else PASS if seen.is_judge else "work"

    with MockApi(script) as api:
        typo = {"use": "anthropic:typo", "price": {"input": 1, "output": 1}}
        run = report("run", write_tasks("t", judge=typo), env=api.env, code=3)["run"]
        write_tasks("t", judge="sonnet")
        cli("resume", env=api.env, code=3)
        cli("resume", "--reload", env=api.env)
        assert report("run", "tasks.yaml", env=api.env)["run"] == run
    assert sum(not seen.is_judge for seen in api.requests) == 1


def test_reload_mends_a_mistyped_check_before_any_spending():
    assert "pytset" in report("run", write("t", check="pytset -q"), code=3)["tasks"][0]["reason"]
    assert not Path("calls").exists()
    write("t")
    cli("resume", "--reload")


def test_reload_grades_every_stored_attempt_before_paying_for_more():
    o = Orchestrator()
    assert o.run(write("t", check="grep nothing output.txt")).tasks[0].state == "handoff"
    write("t", check="grep 'draft 1' output.txt")
    assert o.resume(reload=True).accepted
    assert (o.output("t"), calls()) == ("draft 1\n", "tt")


def test_reload_with_a_longer_ladder_goes_on_from_the_handoff():
    o = Orchestrator()
    o.run(write("t", check="grep 'draft 3' output.txt"))
    assert o.resume(reload=True).tasks[0].state == "handoff" and o.log("t").handoff == 1
    write("t", check="grep 'draft 3' output.txt", attempts=3)
    assert o.resume(reload=True).accepted and calls() == "ttt"


def test_work_accepted_before_a_reload_is_not_reported_as_passing_the_new_gate():
    o = Orchestrator()
    o.run(write("a"))
    write("a", check="false")
    assert o.resume(reload=True).accepted
    assert not o.run("tasks.yaml").accepted


def test_a_reload_does_not_repeat_a_call_that_another_process_has_in_flight():
    with MockApi(lambda seen: PASS if seen.is_judge else api.hang() or "work") as api:
        runner = start("run", write_tasks("t"), env=api.env)
        api.wait_for()
        write_tasks("t", budget={"usd": 9})
        reloader = start("resume", "--reload", env=api.env)
        assert "t is being worked on elsewhere" in reloader.stderr.readline()
        api.release()
        assert [each.communicate() and each.returncode for each in (runner, reloader)] == [0, 0]
    assert len(api.requests) == 2


def test_python_objects_are_reloaded_by_passing_them_again():
    worker, o, task = Script(drafts), Orchestrator(), Task(prompt="Do it.")
    o.run(task, workflow=ladder(worker, worker, Script(FAIL)))
    with pytest.raises(OrchestratorError, match="Pass them again"):
        o.resume(reload=True)
    assert o.resume(reload=task, workflow=ladder(worker, worker, Script(PASS))).accepted and worker.calls == 3


def test_a_project_that_was_moved_still_resumes(tmp_path, monkeypatch):
    Path("old").mkdir()
    monkeypatch.chdir("old")
    cli("run", write("t", worker='command:cat "$ORCHESTRATOR_TASK_DIR/reply"'), code=3)
    monkeypatch.chdir((tmp_path / "old").rename(tmp_path / "new"))
    Path("reply").write_text("work")
    [task] = report("resume", "--reload")["tasks"]
    assert (task["state"], report("output", "t")["output"]) == ("accepted", "work")


def test_the_same_input_started_twice_at_once_is_one_run():
    worker, judge = Script(drafts), Script(PASS)

    async def twice():
        task, workflow = Task(prompt="Do it."), ladder(worker, worker, judge)
        return await asyncio.gather(*(Orchestrator().arun(task, workflow=workflow) for _ in range(2)))

    first, second = asyncio.run(twice())
    assert first == second and first.accepted and (worker.calls, judge.calls) == (1, 1)


def test_python_takes_a_lone_id_and_its_own_results_and_refuses_the_rest():
    o = Orchestrator()
    run = o.run(write("one", "two"), only="two")
    assert [task.id for task in run.tasks] == ["two"]
    assert o.status(run) == o.resume(run) == o.status(o.runs()[0]) == run
    with pytest.raises(OrchestratorError, match="separate arguments"):
        o.cancel(run.tasks)
    with pytest.raises(OrchestratorError, match="no tasks"):
        o.run([])
