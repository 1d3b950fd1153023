"""Agent CLIs in whole runs: a shared budget, and calls that break off. A stand-in plays `claude`."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.cli import cli

from orchestrator import Orchestrator

CLAUDE = """\
#!{python}
import json, os, sys, time
from pathlib import Path
prompt, task = sys.stdin.readline(), os.environ["ORCHESTRATOR_TASK"]
allowed = float(sys.argv[sys.argv.index("--max-budget-usd") + 1])
notes = Path({notes!r})
first = not (notes / task).exists()
print(allowed, file=open(notes / task, "a"), flush=True)
def say(**event):
    print(json.dumps(event), flush=True)
def turn(command, tokens=1):
    use = dict(type="tool_use", id=command, name="Bash", input=dict(command=command))
    usage = dict(input_tokens=tokens, output_tokens=0)
    say(type="assistant", message=dict(id=command, model="claude-sonnet-5-6", content=[use], usage=usage))
def end(usd=0.01, **more):
    say(**dict(type="result", subtype="success", result="Done.", total_cost_usd=usd) | more)
def spend_all():
    end(allowed, subtype="error_max_budget_usd", is_error=True)
def append(text):
    print(text, file=open("work.txt", "a"), end="", flush=True)
"""
WORKER = {"use": "claude-code:sonnet", "sandbox": False}


@pytest.fixture
def claude(tmp_path, monkeypatch):
    """Installs a stand-in that runs `script`. Gives the dollars that each call of a task was allowed."""
    notes = tmp_path / "notes"
    notes.mkdir()
    monkeypatch.setenv("PATH", f"{notes}{os.pathsep}{os.environ['PATH']}")

    def install(script):
        (notes / "claude").write_text(CLAUDE.format(python=sys.executable, notes=str(notes)) + script)
        (notes / "claude").chmod(0o755)
        return lambda task: [float(line) for line in (notes / task).read_text().split()]

    return install


def tasks(*names, expected="ab", attempts=1):
    workflow = {"judge": "none", "ladder": [{"worker": WORKER, "attempts": attempts}]}
    each = [{"id": name, "prompt": name, "checks": [f"grep -qx {expected} work.txt"]} for name in names]
    Path("tasks.json").write_text(json.dumps({"workflow": workflow, "tasks": each}))
    return "tasks.json"


@pytest.mark.parametrize(("count", "budget"), [(1, 3), (3, 4), (4, 2.5)])
def test_calls_at_once_share_the_budget_and_resume_from_their_edits(claude, tmp_path, count, budget):
    claude(
        "if Path('work.txt').exists() and notes.joinpath('go').exists(): append('b'); end()\n"
        "else: Path('work.txt').write_text('a'); spend_all()"
    )
    names = [f"t{n}" for n in range(count)]
    with Orchestrator() as o:
        run = o.run(tasks(*names), budget=budget)
        assert run.cost_usd == pytest.approx(budget)
        assert {task.cause for task in run.tasks} == {"budget"}
        started = [task.id for task in run.tasks if task.cost_usd]
        (tmp_path / "notes/go").touch()
        run = o.resume(budget=10)
        assert {(task.state, task.attempts) for task in run.tasks if task.id in started} == {("accepted", 1)}


def test_a_call_that_spends_its_share_goes_on_with_what_others_left(claude):
    allowed = claude(
        "while len(list(notes.iterdir())) < 3: time.sleep(0.02)\n"
        "if task == 'short': append('ab'); end()\n"
        "elif first: append('a'); spend_all()\n"
        "else: append('b' if 'interrupted' in prompt else '?'); end()"
    )
    with Orchestrator() as o:
        assert {task.state for task in o.run(tasks("long", "short"), budget=4).tasks} == {"accepted"}
    assert allowed("long") == pytest.approx([2, 1.99])


def test_the_advice_names_a_budget_that_would_do(claude):
    claude("if first: end(3, subtype='error_max_budget_usd', is_error=True)\nelse: append('ab'); end()")
    advice = cli("run", tasks("t"), "--budget", 0.5, code=3).stdout.partition("To continue: orchestrator")[2]
    cli(*advice.splitlines()[0].split())


BREAKS = {
    "outage": ("end(is_error=True, api_error_status=529)", "ab"),
    "cut off": ("end(subtype='error_max_turns', is_error=True)", "b"),
}


@pytest.mark.parametrize("command", ["git status", "git push --force"])
@pytest.mark.parametrize("how", BREAKS)
def test_a_call_starts_from_a_known_state_and_the_rules_see_earlier_commands(claude, how, command):
    ending, rest = BREAKS[how]
    claude(f"if first: append('a'); turn({command!r}); {ending}\nelse: append({rest!r}); end()")
    with Orchestrator() as o:
        o.run(tasks("t", attempts=1 if how == "outage" else 2))
        log = o.log("t")
    assert (log.state == "accepted") == (command == "git status")
    assert (command in log.history[-1].grade.critique) == (command != "git status")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_call_is_charged_what_it_reported(claude, stop):
    claude("if first: turn('true', 1_900_000); time.sleep(60)\nappend('ab'); end()")
    with subprocess.Popen([sys.executable, "-m", "orchestrator", "run", tasks("t")]) as running:
        while not any("call_reported" in log.read_text() for log in Path().glob(".orchestrator/logs/*")):
            assert running.poll() is None
            time.sleep(0.05)
        running.send_signal(stop)
    with Orchestrator() as o:
        run = o.resume()
        assert (run.cost_usd, o.log("t").cost_usd) == pytest.approx((3.81, 3.81))
