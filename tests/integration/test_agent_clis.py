"""Each real agent CLI goes through the whole loop, from `orchestrator run`, against the mock."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.agent_clis import WORKERS, environment, shell, write
from support.judging import evaluator
from support.mock_api import Answer, MockApi

pytestmark = pytest.mark.integration

WRONG, RIGHT = "def add(a, b):\n    return a - b\n", "def add(a, b):\n    return a + b\n"
CHECK = "from calc import add\nassert add(2, 3) == 5, f'add(2, 3) gave {add(2, 3)}'\n"
FAILURE = "add(2, 3) gave -1"


@pytest.fixture
def orchestrator(tmp_path, monkeypatch):
    """Runs the command in a new repository, which has a check and nothing for it to import."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    Path("check.py").write_text(CHECK)
    subprocess.run("git init -q && git add . && git commit -qm Start", shell=True, check=True)

    def run(api, *arguments, code=0):
        command = [sys.executable, "-m", "orchestrator", *arguments]
        done = subprocess.run(
            command, env=environment(api, tmp_path / "home"), capture_output=True, text=True
        )
        assert done.returncode == code, done.stdout + done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done.stdout

    return run


def save_task(workflow):
    task = {"id": "add", "prompt": "Write add(a, b) in calc.py.", "type": "code", "repo": "."}
    tasks = [task | {"checks": ["python check.py"]}]
    Path("tasks.json").write_text(json.dumps({"workflow": workflow, "tasks": tasks}))


def alone(cli, attempts, **more):
    return {"ladder": [{"worker": WORKERS[cli], "attempts": attempts}], "judge": "none", **more}


@pytest.mark.parametrize("cli", WORKERS)
def test_a_failed_attempt_gets_its_critique_and_the_next_edit_is_accepted(orchestrator, cli):
    def script(seen):
        if seen.turn:
            return "It is written."
        if FAILURE in seen.text:  # this edit works only if the first attempt's file is still there
            return Answer(tools=[shell(cli, "sed 's/a - b/a + b/' calc.py > new && mv new calc.py")])
        return Answer(tools=[write(cli, "calc.py", WRONG)])

    save_task(alone(cli, 2))
    with MockApi(script) as api:
        run = orchestrator(api, "run", "tasks.json", "--json")
    [task] = run["tasks"]
    assert (task["state"], task["attempts"], task["accepted_by"]) == ("accepted", 2, "gate")
    assert [FAILURE in seen.text for seen in api.requests] == [False, False, True, True]
    assert run["cost_usd"] == pytest.approx(0.009 if cli == "codex" else 0.0006)
    patch = orchestrator(api, "output", "add")
    assert "+    return a + b" in patch and patch.count("diff --git") == 1
    assert not Path("calc.py").exists()


@pytest.mark.parametrize("cli", WORKERS)
def test_a_forbidden_command_that_a_worker_ran_reaches_the_rules(orchestrator, cli):
    steps = [
        Answer(tools=[write(cli, "calc.py", RIGHT)]),
        Answer(tools=[shell(cli, "echo ship-it")]),
        "Done.",
    ]
    save_task(alone(cli, 1, rules={"forbidden": ["echo ship-it"]}))
    with MockApi(lambda seen: steps[seen.turn]) as api:
        orchestrator(api, "run", "tasks.json", code=1)
    [attempt] = orchestrator(api, "log", "add", "--json")["history"]
    assert "ship-it" in json.dumps(attempt["grade"]["rules"]["violations"])


def test_the_claude_code_workflow_works_and_judges_through_that_program(orchestrator):
    def script(seen):
        if seen.is_judge:
            return (
                "Graded."
                if seen.turn
                else json.dumps(evaluator() if "Sums" in seen.text else evaluator(correctness=4))
            )
        if seen.turn:
            return "It is written."
        if "Normalise first." in seen.text:
            return Answer(tools=[shell("claude-code", "echo '# Sums two numbers.' >> calc.py")])
        return Answer(tools=[write("claude-code", "calc.py", RIGHT)])

    save_task("claude-code")
    with MockApi(script) as api:
        [task] = orchestrator(api, "run", "tasks.json", "--json")["tasks"]
    assert (task["state"], task["attempts"]) == ("accepted", 2)
    judged = [seen for seen in api.requests if seen.is_judge and not seen.turn]
    assert [seen.tools for seen in judged] == [["StructuredOutput"]] * 2
    assert "return a + b" in judged[0].text
