"""The gate alone."""

import json
import subprocess
from pathlib import Path

import pytest
from support.cli import FAIL, PASS, cli, report
from support.mock_api import Answer, MockApi
from support.scripted import Script

from orchestrator import NoVerdict, Orchestrator, OrchestratorError
from orchestrator.gate.gate import Gate


def judged(reply):
    Path("reply").write_text(reply)
    return "--judge", 'command:cat > "$ORCHESTRATOR_TASK_DIR/asked"; cat "$ORCHESTRATOR_TASK_DIR/reply"'


@pytest.mark.parametrize(("reply", "code"), [(PASS, 0), (FAIL, 1), ("Looks great!", 3)])
def test_the_exit_code_tells_a_pass_a_fail_and_a_broken_judge_apart(reply, code):
    result = report("grade", "-", "--bar", "Be brief", *judged(reply), stdin="Hi.", code=code)
    assert result.get("action") == {0: "pass", 1: "retry", 3: None}[code]
    assert not Path(".orchestrator").exists() and "resume" not in json.dumps(result)


def test_a_blank_bar_is_refused():
    assert (
        "what to grade against" in cli("grade", "-", "--bar", " ", *judged(PASS), stdin="Hi.", code=2).stderr
    )


def test_with_no_judge_it_needs_no_key_but_needs_something_to_go_on():
    Path("add.py").write_text("def add(a, b):\n    return a - b\n")
    grade = ["grade", "add.py", "--bar", "Adds", "--judge", "none"]
    assert (
        "FAIL check"
        in cli(*grade, "--check", "python -c 'import add; assert add.add(1, 1) == 2'", code=1).stdout
    )
    assert report(*grade, "--check", "python add.py")["evidence"] == "executed"
    assert "nothing would grade" in cli("grade", "-", *grade[2:], stdin="Hi.", code=2).stderr
    assert "ANTHROPIC_API_KEY" in cli(*grade[:-2], code=2).stderr


def test_a_checkouts_uncommitted_change_is_graded_and_left_alone():
    Path("a.txt").write_text("old\n")
    subprocess.run("git init -q && git add . && git commit -qm start", shell=True, check=True)
    grade = ["grade", ".", "--bar", "Renews", "--judge", "none", "--check", "grep new a.txt b.txt"]
    cli(*grade, code=1)
    Path("b.txt").write_text("new\n")
    cli(*grade)
    assert subprocess.check_output(["git", "status", "--short"], text=True) == "?? b.txt\n"


def test_a_committed_change_is_graded_from_the_tasks_base():
    Path("gate.yaml").write_text("prompt: Renews.\nrepo: .\nbase: HEAD~1\nchecks: [grep new a.txt]\n")
    for step in ("git init -q", "echo new > a.txt"):
        subprocess.run(f"{step} && git add . && git commit -qm step", shell=True, check=True)
    assert report("grade", ".", "--task", "gate.yaml", "--judge", "none")["evidence"] == "executed"


def test_a_task_file_brings_its_checks_and_flags_add_to_them():
    Path("task.yaml").write_text(
        "prompt: Greet.\ncriteria: [Is polite]\noutput: hi.txt\nchecks: [grep Hello hi.txt]\n"
    )
    Path("work.txt").write_text("Hello")
    Path("model.txt").write_text("Good morning")
    grade = ["grade", "work.txt", "--task", "task.yaml", *judged(PASS), "--reference", "model.txt"]
    assert len(report(*grade, "--check", "grep H hi.txt")["checks"]) == 2
    assert "Is polite" in Path("asked").read_text() and "Good morning" in Path("asked").read_text()


@pytest.mark.parametrize(("threshold", "verdict"), [(0.7, "pass"), (0.71, "revise")])
def test_the_threshold_moves_the_verdict(threshold, verdict):
    names = ("correctness", "completeness", "quality", "intent_alignment", "domain_specific")
    reply = {"score": 0.7, "verdict": "pass", "dimensions": dict.fromkeys(names, 0.7), "reasoning": "Fine."}
    judge = Script(json.dumps(reply | {"differences": [], "suggestions": []})).agent
    assert (
        Orchestrator().grade("Hi.", bar="Greets", rubric="qa", judge=judge, threshold=threshold).verdict
        == verdict
    )


def test_a_screenshot_reaches_the_judge_as_an_image():
    Path("page.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1\0\0\0\1\x08\2\0\0\0\x90wS\xde")
    with MockApi(PASS) as api:
        cli("grade", "page.png", "--bar", "Looks right", env=api.env)
    assert "image" in [block["type"] for block in api.requests[0].messages[0]["content"]]


def test_a_refused_key_is_no_verdict():
    with MockApi(Answer(status=401)) as api:
        cli("grade", "-", "--bar", "Greets", stdin="Hi.", env=api.env, code=3)


def test_python_gets_an_exception_not_a_grade_from_a_broken_judge():
    with pytest.raises(NoVerdict):
        Orchestrator().grade("Hi.", bar="Greets", judge=lambda request: "{}")


def test_the_time_of_checks_counts_against_the_budget():
    workflow, judge = {"budget": {"minutes": 0.002}}, Script(PASS).agent
    with pytest.raises(NoVerdict, match=r"Raise `budget.minutes` in the workflow\.$"):
        Orchestrator().grade("Hi.", bar="Greets", checks=["sleep 0.2"], workflow=workflow, judge=judge)


@pytest.mark.parametrize(("step", "kind"), [("examine", OrchestratorError), ("grade", NoVerdict)])
def test_a_breakage_inside_the_gate_is_an_error_of_ours(step, kind, monkeypatch):
    monkeypatch.setattr(Gate, step, lambda *_: 1 / 0)
    with pytest.raises(kind, match=r"Please report it: ZeroDivisionError"):
        Orchestrator().grade("Hi.", bar="Greets", judge=Script(PASS).agent)
