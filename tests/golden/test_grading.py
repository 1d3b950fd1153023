"""What `grade` promises: it stores nothing, tells bad input from a broken judge, and keeps to the budget."""

import json
from pathlib import Path

import pytest
from golden.kit import FAIL, PASS, converse, write

from orchestrator import NoVerdict, Orchestrator, OrchestratorError


def test_grade_asks_the_judge_and_stores_nothing():
    grade = Orchestrator().grade("Hi.", bar="Greets politely.", checks=["true"], judge=lambda request: FAIL)
    assert (grade.passed, grade.action, grade.evidence) == (False, "retry", "executed")
    assert "Be kind." in grade.critique
    assert not list(Path().iterdir())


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
    assert len(news) > 1 and all(message for _, message in news)
