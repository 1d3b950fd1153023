"""The independent tester, in the loop and in `grade`. Its tests run for real."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest
from support.judging import evaluator
from support.loading import workflow_faults
from support.mock_api import Answer, MockApi
from support.repos import commit, git, make_repo
from support.scripted import Script

from orchestrator import NoVerdict, Orchestrator, Reply
from orchestrator.loading.task_list import load
from orchestrator.loading.workflows import load_workflow
from orchestrator.model.errors import InputError

TASK = {"id": "t", "prompt": "Write double(n) in calc.py.", "output": "calc.py"}
RIGHT = "def double(n):\n    return 2 * n  # by product\n"
ALSO_RIGHT = "def double(n):\n    return n + n  # by sum\n"
SQUARES = "def double(n):\n    return n * n  # by square\n"
PASS, FAIL = json.dumps(evaluator()), json.dumps(evaluator(correctness=3))
SOUND, WRONG = {2: 4, 4711: 9422}, {2: 4, 4711: 9422, 5: 11}
QUICK = {"file": "test_calc.py", "run": "python -m unittest test_calc"}
"""For tests of the ladder, as it starts far sooner than pytest."""


def cases(values, module="calc"):
    methods = "".join(
        f"    def test_{n}(self):\n        self.assertEqual(double({n}), {value})\n"
        for n, value in values.items()
    )
    return f"import unittest\nfrom {module} import double\n\nclass Double(unittest.TestCase):\n{methods}"


def flow(tester, *workers, attempts=1, judge=None, how=QUICK, **keys):
    ladder = [{"worker": each.agent, "attempts": attempts} for each in workers]
    judge = judge.agent if judge else "none"
    return {"ladder": ladder, "judge": judge, "tester": {"use": tester.agent, **how}, **keys}


def run(workflow, **task):
    with Orchestrator() as o:
        o.run(TASK | task, workflow=workflow)
        return o.log("t")


def prompts(*scripts):
    return "\n".join(request.prompt for script in scripts for request in script.requests)


def test_wrong_work_moves_up_at_once_and_nobody_sees_what_they_must_not():
    draft, checked = (
        "from calc import double\ndef test_far():\n    assert double(4711) == " + n for n in ("1", "9422")
    )
    tester = Script(draft, f"Here it is:\n```python\n{checked}\n```")
    cheap, strong, judge = Script(SQUARES), Script(RIGHT), Script(PASS)
    log = run(flow(tester, cheap, strong, attempts=2, judge=judge, how={}), reference="The model answer.")
    first, second = (attempt.grade for attempt in log.history)
    assert (log.state, cheap.calls, strong.calls, tester.calls, judge.calls) == ("accepted", 1, 1, 2, 1)
    assert (first.action, first.verdict, first.failures(), first.score) == ("escalate", "fail", ["tester"], 0)
    assert (second.independent_tests, second.set_aside, second.evidence) == (1, 0, "executed")
    assert log.independent_tests == {"test_independent.py": checked + "\n"}
    assert {request.role for request in tester.requests} == {"tester"} and draft in tester.requests[1].prompt
    assert strong.requests[0].prompt == cheap.requests[0].prompt
    for_agents = first.for_agents().model_dump_json() + prompts(cheap, strong, judge)
    assert "4711" not in for_agents and "test_far" not in for_agents
    assert not any(text in prompts(tester) for text in ("by square", "by product", "The model answer"))


def test_a_test_that_two_rungs_fail_alike_is_set_aside_and_the_later_work_goes_on():
    log = run(flow(Script(cases(WRONG)), Script(RIGHT), Script(ALSO_RIGHT)))
    grade = log.history[1].grade
    assert (log.accepted_attempt, grade.independent_tests, grade.set_aside) == (2, 3, 1)
    [dispute] = grade.disputed
    assert (
        dispute.set_aside
        and dispute.source.strip().startswith("def test_5")
        and "test_2" not in dispute.source
    )
    assert dispute.results[1] == dispute.results[2] and "10 != 11" in dispute.results[1]


def test_work_that_fails_every_test_still_gives_its_opinion_on_each():
    assert run(flow(Script(cases({2: 5, 3: 6})), Script(SQUARES), Script(RIGHT))).accepted_attempt == 2


def test_the_same_work_from_another_rung_is_a_second_opinion():
    assert run(flow(Script(cases(WRONG)), Script(RIGHT), Script(RIGHT))).accepted_attempt == 2


def test_the_earlier_work_goes_on_if_the_later_fails_another_test_or_the_judge():
    small_only = "def double(n):\n    return 2 * n if n < 100 else 0\n"
    judge = Script(PASS)
    log = run(flow(Script(cases(WRONG)), Script(RIGHT), Script(small_only), judge=judge))
    assert log.accepted_attempt == 1 and "by product" in prompts(judge) and judge.calls == 1
    shutil.rmtree(".orchestrator")
    judge = Script(FAIL, PASS)
    log = run(flow(Script(cases(WRONG)), Script(RIGHT), Script(ALSO_RIGHT), judge=judge))
    assert log.accepted_attempt == 1 and "by sum" in judge.requests[0].prompt


def test_failing_a_test_with_different_messages_is_a_dispute_for_a_person():
    log = run(flow(Script(cases({2: 4, 5: 11})), Script(SQUARES), Script(RIGHT)))
    assert (log.state, log.cause) == ("handoff", "disputed") and "11" not in log.reason
    [dispute] = log.history[1].grade.disputed
    assert not dispute.set_aside and "25 != 11" in dispute.results[1] and "10 != 11" in dispute.results[2]
    with Orchestrator() as o:
        o.approve("t")
        assert o.log("t").accepted_attempt == 2


def test_approving_a_dispute_takes_the_disputed_work_and_not_later_work_that_failed_the_checks():
    log = run(flow(Script(cases(WRONG)), Script(RIGHT), Script(SQUARES)), checks=["grep product calc.py"])
    assert log.reason.startswith("Attempt 1 is disputed") and "orchestrator approve t" in log.next
    with Orchestrator() as o:
        o.approve("t")
        assert o.log("t").accepted_attempt == 1


@pytest.mark.parametrize("how", [QUICK, {}], ids=["unittest", "pytest"])
def test_the_same_error_from_different_lines_is_the_same_message(how):
    tests = cases({2: 4, None: 0})
    deeper = "def twice(n):\n    return 2 * n\n\ndef double(n):\n    return twice(n)\n"
    assert run(flow(Script(tests), Script(RIGHT), Script(deeper), how=how)).accepted_attempt == 2


def test_two_attempts_on_one_rung_agree_only_where_there_is_no_other():
    assert run(flow(Script(cases(WRONG)), Script(RIGHT, ALSO_RIGHT), attempts=2)).accepted_attempt == 2
    shutil.rmtree(".orchestrator")
    log = run(flow(Script(cases(WRONG)), Script("def ("), Script(RIGHT, ALSO_RIGHT), attempts=2))
    assert (log.cause, [attempt.rung for attempt in log.history]) == ("disputed", [1, 1, 2, 2])


def test_work_that_fails_the_users_checks_is_not_tested_and_gives_no_opinion():
    log = run(flow(Script(cases(WRONG)), Script(ALSO_RIGHT), Script(RIGHT)), checks=["grep product calc.py"])
    assert log.cause == "disputed" and [each.grade.independent_tests for each in log.history] == [0, 3]


@pytest.mark.parametrize("work", ["def other():\n    pass\n", "import os\nos._exit(0)\n"])
def test_a_tester_alone_never_passes_work_on_which_no_test_passed(work):
    assert run(flow(Script(cases(SOUND)), Script(work), Script(work))).cause == "disputed"


@pytest.mark.parametrize(
    "broken", ["def test_(:", cases(SOUND, "your_module"), "x = 1", Reply(stop="cut_off")]
)
def test_tests_that_do_not_load_are_asked_for_again(broken):
    tester = Script(cases(SOUND), broken, cases(SOUND))
    assert run(flow(tester, Script(RIGHT), how={})).state == "accepted"
    assert tester.calls == 3 and "cannot be used" in tester.requests[2].prompt


def test_a_tester_that_stays_broken_pauses_the_task_and_the_work_is_kept():
    tester, worker = Script(*["def test_(:"] * 4, cases(SOUND)), Script(RIGHT)
    with Orchestrator() as o:
        [task] = o.run(TASK, workflow=flow(tester, worker)).tasks
        assert (task.state, task.cause, task.attempts) == ("paused", "tester", 0)
        assert "SyntaxError" in task.reason and o.resume().accepted
    assert (worker.calls, tester.calls) == (1, 6)


def test_a_command_that_cannot_start_is_a_fault_of_the_set_up():
    tester = Script(cases(SOUND))
    log = run(flow(tester, Script(RIGHT), how={"file": "t.txt", "run": "no-such-runner t.txt"}))
    assert (log.cause, tester.calls) == ("setup", 2) and "no-such-runner" in log.reason


def test_a_command_agent_is_told_its_role_and_any_command_can_run_the_file():
    reply = """[ "$ORCHESTRATOR_ROLE" = tester ] && echo 'grep Hello output.txt'"""
    tester = {"use": f"command:{reply}", "file": "t.sh", "run": "sh t.sh"}
    ladder = [Script("Bye.").agent, Script("Hello.").agent]
    with Orchestrator() as o:
        o.run({"id": "t", "prompt": "Greet."}, workflow={"ladder": ladder, "judge": "none", "tester": tester})
        assert o.log("t").accepted_attempt == 2


def test_the_tester_runs_beside_the_first_attempt_unless_the_budget_cannot_cover_both():
    running, most = set(), []

    def agent(reply):
        async def call(request):
            running.add(request.role)
            await asyncio.sleep(0.2)
            most.append(len(running))
            running.discard(request.role)
            return reply

        return {"use": call, "price": {"call": 1}}

    workflow = {"ladder": [agent(RIGHT)], "judge": "none", "tester": agent(cases(SOUND)) | QUICK}
    assert (run(workflow).cost_usd, max(most)) == (3, 2)
    shutil.rmtree(".orchestrator")
    log = run(workflow | {"budget": {"usd": 1.5}})
    assert (log.cause, log.cost_usd) == ("budget", 1)


def test_a_kill_after_any_commit_repeats_no_recorded_call(monkeypatch):
    from orchestrator.journal.journal import SharedCommits

    class Killed(BaseException):
        pass

    submit, left = SharedCommits.submit, [0]

    def dying(self, write):
        if left[0] == 0:
            raise Killed
        left[0] -= 1
        return submit(self, write)

    small_only = "def double(n):\n    return 2 * n if n < 100 else 0\n"
    scripts = Script(cases(WRONG)), Script(RIGHT), Script(small_only), Script(PASS)
    workflow = flow(*scripts[:3], judge=scripts[3])
    monkeypatch.setattr(SharedCommits, "submit", dying)
    for commits in range(1, 30):  # Each life gets one commit further than the last.
        left[0] = commits
        shutil.rmtree(".orchestrator", ignore_errors=True)
        for script in scripts:
            script.requests.clear()
        with Orchestrator() as o:
            try:
                o.run(TASK, workflow=workflow)
                break
            except (Killed, BaseExceptionGroup):
                left[0] = -1
            assert o.resume().accepted
            log = o.log("t")
        calls = [call for attempt in log.history for call in attempt.calls]
        assert log.accepted_attempt == 1 and sum(call.stop == "end" for call in calls) == 5
        assert sum(script.calls for script in scripts) <= len(calls)
    assert len(calls) < commits < 29  # Each call has a commit before it.


def test_a_reload_keeps_the_tests_unless_the_task_or_the_tester_changed():
    Path("tests.txt").write_text(cases(SOUND))
    tester = {"use": 'command:cat "$ORCHESTRATOR_TASK_DIR/tests.txt"', **QUICK}
    workflow = {"ladder": ["command:echo 'double = abs'"], "judge": "none", "tester": tester}

    def tester_calls(start, **keys):
        Path("task.json").write_text(json.dumps(TASK | {"workflow": workflow} | keys))
        assert start().tasks[0].cause == "disputed"
        return sum(call.role == "tester" for call in o.log("t").history[0].calls)

    with Orchestrator() as o:
        assert tester_calls(lambda: o.run(Path("task.json"))) == 2
        assert tester_calls(lambda: o.resume(reload=True), checks=["true"]) == 2
        assert tester_calls(lambda: o.resume(reload=True), prompt="Write double(n), for whole n.") == 4


OLD = "import unittest\nfrom calc import half\n\nclass Half(unittest.TestCase):\n    def test_it(self):\n        assert half(4) == 2\n"  # noqa: E501
HALF = "def half(n):\n    return n / 2\n"
IN_REPO = {"repo": "repo", "output": None, "checks": ["python -m unittest", "true"]}


def editing(code, **files):
    return Script(Reply(text="Done.", files={"calc.py": (HALF + code).encode(), **files}))


def test_in_a_repository_the_tester_adds_tests_to_the_start_and_the_checks_run_them(monkeypatch):
    make_repo(Path("repo"), {"calc.py": HALF, "test_half.py": OLD})
    writes = [
        ("write", {"path": "test_double.py", "content": cases(SOUND)}),
        ("write", {"path": "calc.py", "content": HALF + RIGHT}),
    ]

    def script(seen):
        looks = [("read", {"path": "calc.py"})]
        return "Done." if seen.turn or "tests so far" in seen.text else Answer(tools=looks + writes)

    def clean(request):
        assert sorted(path.name for path in request.workspace.glob("*.py")) == ["calc.py", "test_half.py"]
        assert (request.workspace / "calc.py").read_text() == HALF
        return Reply(text="Done.", files={"calc.py": (HALF + ALSO_RIGHT).encode()})

    cheap = editing(SQUARES, **{"test_double.py": cases({2: 4}).encode()})
    with MockApi(script) as api:
        for name, value in api.env.items():
            monkeypatch.setenv(name, value)
        log = run(flow(cheap, cheap, Script(clean)) | {"tester": "sonnet"}, **IN_REPO)
    assert log.accepted_attempt == 2 and log.history[0].grade.stopped_by_tester
    assert list(log.independent_tests) == ["test_double.py"] and log.history[1].grade.independent_tests == 2
    assert "4711" not in log.history[1].output and not any("by square" in seen.text for seen in api.requests)


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"test_new.py": "def ("},
        {"far/tests/x.py": cases(SOUND)},
    ],
    ids=["none", "syntax", "not found"],
)
def test_in_a_repository_tests_that_no_work_could_run_are_asked_for_again(files):
    make_repo(Path("repo"), {"calc.py": HALF, "test_half.py": OLD})
    tester = Script(Reply(text="Done.", files={name: text.encode() for name, text in files.items()}))
    assert run(flow(tester, editing(RIGHT), how={}), **IN_REPO).cause == "tester"


def test_a_test_stays_set_aside_when_the_work_is_mended_for_landing():
    repo = Path("repo")
    make_repo(repo, {"calc.py": HALF, "test_half.py": OLD})
    tester = Script(Reply(text="Done.", files={"test_double.py": cases(WRONG).encode()}))
    with Orchestrator() as o:
        o.run(TASK | IN_REPO, workflow=flow(tester, editing(RIGHT), editing(ALSO_RIGHT), how={}))
        commit(repo, {"calc.py": "def half(n):\n    return n * 0.5\n"})
        git(repo, "branch", "landed")
        o.land(branch="landed", mend=True)
        log = o.log("t")
    assert (log.accepted_attempt, log.history[2].grade.set_aside, tester.calls) == (3, 1, 2)


def test_tests_are_written_again_when_the_work_that_they_rested_on_is_taken_back():
    def planned(request):
        return cases({2: 6 if "Triple it" in request.prompt else 4})

    def work(request):
        return "def double(n):\n    return n * " + ("3" if "Triple it" in request.prompt else "2")

    planning = {"ladder": [Script("Double it.", "Triple it.").agent], "judge": "none"}
    plan = {"id": "plan", "prompt": "Plan.", "checks": ["grep it output.txt"], "workflow": planning}
    with Orchestrator() as o:
        o.run([plan, TASK | {"needs": ["plan"], "workflow": flow(Script(planned), Script(work))}])
        o.retry("plan")
        o.resume()
        assert o.log("t").accepted_attempt == 2


def test_grade_runs_the_tester_too():
    def grade(work, tests):
        workflow = flow(Script(tests), Script(""))
        Path("calc.py").write_text(work)
        return Orchestrator().grade(Path("calc.py"), bar=TASK["prompt"], workflow=workflow)

    assert grade(RIGHT, cases(SOUND)).passed and grade(SQUARES, cases(SOUND)).stopped_by_tester
    with pytest.raises(NoVerdict, match="SyntaxError") as caught:
        grade(RIGHT, "def (")
    assert "resume" not in str(caught.value)


def test_a_task_that_cannot_be_tested_is_warned_of_and_its_tester_is_no_gate():
    assert "nothing could run" in load([{"prompt": "x"}], root=Path.cwd(), workflow="verified").warnings[0]
    with pytest.raises(InputError, match="nothing would grade"):
        Orchestrator().run({"prompt": "x"}, workflow=flow(Script(""), Script(""), how={}))


def test_the_tester_is_part_of_the_gate_and_can_be_removed():
    verified, standard, without = (
        load_workflow(each, root=Path.cwd())
        for each in ("verified", "standard", {"extends": "verified", "tester": "none"})
    )
    assert verified.gate_hash != standard.gate_hash == without.gate_hash
    assert "batch" in workflow_faults("tester: {use: sonnet, batch: true}")[0]
