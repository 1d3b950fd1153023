"""Prompts, event sequences and the ways of `grade`, which a move of code must leave as they are.

Unlike the other golden tests these are no promise: a change that means to alter them edits `behaviour/`.
"""

import json
from pathlib import Path

import pytest
from golden.kit import FAIL, PASS, assert_same, converse, make_repository, write

from orchestrator import NoVerdict, Orchestrator, OrchestratorError, Reply

TASK = {
    "id": "greet",
    "prompt": "Greet the reader.",
    "criteria": ["Is polite"],
    "context": {"audience": "New users."},
    "reference": "Hello, and welcome.",
    "checks": ["grep Hello output.txt", {"run": "true", "name": "held-out", "hidden": True}],
}


class Scene:
    """A worker and a judge that give these replies in order, and a record of what they were asked."""

    def __init__(self, work, verdicts, attempts=(2,)):
        self.asked, replies = [], {"worker": list(work), "judge": list(verdicts)}

        def agent(request):
            self.asked.append(f"===== {request.role}, attempt {request.attempt} =====\n{request.prompt}\n")
            reply = replies[request.role].pop(0)
            if isinstance(reply, Exception):
                raise reply
            return reply

        ladder = [{"worker": agent, "attempts": count} for count in attempts]
        self.workflow = {"ladder": ladder, "judge": agent, "sandbox": "off"}

    def compare(self, name, o):
        # `worked` is recorded only after enough time has gone by.
        events = (each for each in o.events("greet") if each["event"] != "worked")
        lines = (f"{each['event']} -> {each['state']}, attempt {each['attempt']}\n" for each in events)
        assert_same(f"{name}-events", "".join(lines))
        assert_same(f"{name}-prompts", "".join(self.asked))


def test_a_pass():
    scene = Scene(["Hello."], [PASS])
    with Orchestrator() as o:
        assert o.run(TASK, workflow=scene.workflow).accepted
        scene.compare("pass", o)


def test_a_retry_after_a_check_and_an_escalation_after_the_judge():
    scene = Scene(["Hi.", "Hello, you.", "Hello, dear reader."], [FAIL, PASS], attempts=(2, 1))
    with Orchestrator() as o:
        assert o.run(TASK, workflow=scene.workflow).accepted
        scene.compare("retry", o)


def test_a_retry_in_a_repository():
    make_repository()
    work = [Reply(text="Changed it.", files={"output.txt": text}) for text in (b"Hi.\n", b"Hello.\n")]
    scene = Scene(work, [PASS])
    with Orchestrator() as o:
        task = TASK | {"repo": "repo", "type": "code", "protect": ["docs/**"]}
        assert o.run(task, workflow=scene.workflow).accepted
        scene.compare("repository", o)


def test_a_handoff_and_a_persons_retry():
    scene = Scene(["Hello, you.", "Hello, dear reader."], [FAIL, PASS], attempts=(1,))
    with Orchestrator() as o:
        [task] = o.run(TASK, workflow=scene.workflow | {"on_handoff": "true"}).tasks
        assert (task.state, task.cause) == ("handoff", "exhausted")
        assert o.retry("greet", guidance="Call them dear.").accepted
        scene.compare("handoff", o)


def test_a_resume_after_the_worker_and_then_the_judge_broke():
    scene = Scene([RuntimeError("down"), "Hello."], ["Looks great!", RuntimeError("down"), PASS])
    with Orchestrator() as o:
        assert o.run(TASK, workflow=scene.workflow).tasks[0].state == "paused"
        assert o.resume().tasks[0].state == "paused"
        assert o.resume().accepted
        scene.compare("resume", o)


def test_grade_asks_the_judge_and_stores_nothing():
    scene = Scene([], [FAIL])
    grade = Orchestrator().grade("Hi.", bar="Greets politely.", checks=["true"], workflow=scene.workflow)
    assert (grade.passed, grade.action, grade.evidence) == (False, "retry", "executed")
    assert not list(Path().iterdir())
    assert_same("grade-prompts", "".join([*scene.asked, f"===== critique =====\n{grade.critique}\n"]))


def broken(request):
    raise RuntimeError("down")


@pytest.mark.parametrize(
    ("work", "arguments", "error", "words"),
    [
        ("Hi.", {}, OrchestratorError, "what to grade against"),
        ("Hi.", {"bar": " "}, OrchestratorError, "what to grade against"),
        ("Hi.", {"bar": "Greets", "task": "two.yaml"}, OrchestratorError, "what to grade against"),
        ("Hi.", {"task": "two.yaml", "judge": "none"}, OrchestratorError, "holds 2 tasks"),
        (Path("missing"), {"bar": "Greets"}, OrchestratorError, "no file or folder"),
        ("Hi.", {"bar": "Greets", "judge": "none"}, OrchestratorError, "nothing would grade"),
        ("Hi.", {"bar": "Greets"}, OrchestratorError, "ANTHROPIC_API_KEY"),
        ("Hi.", {"task": "setup.yaml", "judge": "none"}, OrchestratorError, "exit 7"),
        ("Hi.", {"bar": "Greets", "judge": lambda request: "Looks great!"}, NoVerdict, "judge"),
        ("Hi.", {"bar": "Greets", "judge": broken}, NoVerdict, "down"),
    ],
)
def test_grade_tells_bad_input_from_a_broken_judge(work, arguments, error, words):
    write("two.yaml", {"tasks": [{"id": name, "prompt": "Go.", "checks": ["true"]} for name in "ab"]})
    write("setup.yaml", {"prompt": "Go.", "setup": ["exit 7"], "checks": ["true"]})
    with pytest.raises(error, match=words) as caught:
        Orchestrator().grade(work, **arguments)
    assert isinstance(caught.value, NoVerdict) == (error is NoVerdict)


@pytest.mark.parametrize(("usd", "calls"), [(0.5, 0), (1.5, 1)])
def test_grade_stops_asking_the_judge_at_the_budget(usd, calls):
    Path("calls").touch()
    judge = {"use": 'command:echo call >> "$ORCHESTRATOR_TASK_DIR/calls"; echo Great!', "price": {"call": 1}}
    with pytest.raises(NoVerdict, match="budget"):
        Orchestrator().grade("Hi.", bar="Greets", judge=judge, workflow={"budget": {"usd": usd}})
    assert len(Path("calls").read_text().split()) == calls


def test_grade_reports_its_progress_over_mcp():
    Path("verdict").write_text(PASS)
    write("orchestrator.yaml", {"judge": 'command:cat "$ORCHESTRATOR_TASK_DIR/verdict"'})
    news = []

    async def hear(step, _total, message):
        news.append((step, message))

    arguments = {"bar": "Greets", "text": "Hi.", "checks": ["true"]}
    answer = converse(lambda client: client.call_tool("grade", arguments, progress_callback=hear))
    assert answer.structured_content["passed"], json.dumps(answer.structured_content)
    assert news == list(enumerate(["started", "rules and checks", "asking the judge", "graded"]))
