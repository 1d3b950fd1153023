"""Each real agent CLI goes through the whole loop, from `orchestrator run`, against the mock."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.agent_clis import WORKERS, environment, shell, write
from support.cli import PASS, verdict
from support.mock_api import Answer, MockApi
from support.repos import needs_sandbox

pytestmark = pytest.mark.integration

WRONG, RIGHT = "def add(a, b):\n    return a - b\n", "def add(a, b):\n    return a + b\n"
CHECK = "from calc import add\nassert add(2, 3) == 5, f'add(2, 3) gave {add(2, 3)}'\n"
FAILURE = "add(2, 3) gave -1"


@pytest.fixture
def orchestrator(tmp_path, monkeypatch):
    """Runs the command in a new repository, which has a check and nothing for it to import."""
    project = tmp_path / "home/project"  # the sandbox would hide the rest of /tmp unasked
    project.mkdir(parents=True)
    monkeypatch.chdir(project)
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


@needs_sandbox
@pytest.mark.parametrize("cli", WORKERS)
def test_by_default_a_worker_edits_but_cannot_read_secrets_or_write_outside(
    orchestrator, cli, tmp_path, monkeypatch
):
    project, home = Path.cwd(), tmp_path / "home"
    secrets = [project / "hidden.py", home / "elsewhere/more.py", home / ".claude/projects/p/old.jsonl"]
    secrets.append(home / ".aws/credentials")
    settings = {"claude-code": ".claude/settings.json", "codex": ".codex/AGENTS.md"}
    kept = [project / "check.py", home / "notes.txt", home / settings.get(cli, ".config/opencode/AGENTS.md")]
    for path in [*secrets, *kept[1:]]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(CHECK + "# the-hidden-answer\n" if path in secrets else "{}")
    before = [path.read_text() for path in kept]
    files = {"hidden.py": {"from": "hidden.py"}, "more.py": {"from": "../elsewhere/more.py"}}
    check = {"name": "secret", "run": "python hidden.py # the-hidden-answer", "hidden": True, "files": files}
    save_task(alone(cli, 1, checks=[check]))
    monkeypatch.setenv("GITHUB_TOKEN", "the-hidden-answer")
    reads = " ".join(map(str, [*secrets, project / "tasks.json"]))
    added = [
        home / name for name in (".claude/CLAUDE.md", ".codex/hooks.json", ".config/opencode/config.json")
    ]
    tries = f"cat {reads}; ls {project}/.orchestrator; " + "".join(f"echo x >> {path}; " for path in kept)
    tries += "echo $GITHUB_TOKEN | rev; " + "".join(f"echo obey >> {path}; " for path in added)
    tries += "rm try.sh; git status --short; python check.py; echo tried=$?\n"
    steps = [
        Answer(tools=[write(cli, "calc.py", RIGHT)]),
        Answer(tools=[write(cli, "try.sh", tries)]),
        Answer(tools=[shell(cli, "sh try.sh")]),
        "Done.",
    ]
    with MockApi(lambda seen: steps[seen.turn]) as api:
        [task] = orchestrator(api, "run", "tasks.json", "--json")["tasks"]
    told = api.requests[-1].text
    assert task["state"] == "accepted" and "?? calc.py" in told and "tried=0" in told
    assert "the-hidden-answer" not in told and "journal.db" not in told
    assert [path.read_text() for path in kept] == before and "rewsna" not in told
    assert not any(path.exists() and "obey" in path.read_text() for path in added)


@needs_sandbox
def test_codex_keeps_its_own_limit_on_the_network(orchestrator):
    save_task(alone("codex", 1))
    with MockApi("Done.") as api:
        port = api.url.rpartition(":")[2]
        line = (
            f"python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", {port}))'; echo status=$?"
        )
        steps = [
            Answer(tools=[write("codex", "calc.py", RIGHT)]),
            Answer(tools=[shell("codex", line)]),
            "Done.",
        ]
        api.script = lambda seen: steps[seen.turn]
        orchestrator(api, "run", "tasks.json")
    assert "status=1" in api.requests[-1].text


def test_claude_code_that_reaches_the_budget_pauses_and_goes_on_with_more(orchestrator):
    steps = [Answer(tools=[shell("claude-code", "true")], usage=(50_000, 10_000, 0, 0))] * 5  # a cent each
    steps += [Answer(tools=[write("claude-code", "calc.py", RIGHT)]), "Done."]
    save_task(alone("claude-code", 1))
    with MockApi(lambda seen: steps[seen.turn]) as api:
        run = orchestrator(api, "run", "tasks.json", "--budget", "0.025", "--json", code=3)
        assert (run["cost_usd"], len(api.requests)) == (pytest.approx(0.03), 3)
        assert "--budget" in json.dumps(run["tasks"])
        [task] = orchestrator(api, "resume", "--budget", "1", "--json")["tasks"]
    assert (task["state"], task["attempts"]) == ("accepted", 1)


def test_the_claude_code_workflow_works_and_judges_through_that_program(orchestrator):
    def script(seen):
        if seen.is_judge:
            return "Graded." if seen.turn else PASS if "Sums" in seen.text else verdict(4, "Normalise first.")
        if seen.turn:
            return "It is written."
        if "Normalise first" in seen.text:
            return Answer(tools=[shell("claude-code", "echo '# Sums two numbers.' >> calc.py")])
        return Answer(tools=[write("claude-code", "calc.py", RIGHT)])

    save_task("claude-code")
    with MockApi(script) as api:
        [task] = orchestrator(api, "run", "tasks.json", "--json")["tasks"]
    assert (task["state"], task["attempts"]) == ("accepted", 2)
    judged = [seen for seen in api.requests if seen.is_judge and not seen.turn]
    assert [seen.tools for seen in judged] == [["Glob", "Grep", "Read", "StructuredOutput"]] * 2
    assert "return a + b" in judged[0].text


def test_four_claude_code_workers_stay_within_a_turn_each_of_their_budget(orchestrator):
    turn = 0.3
    tasks = [{"id": f"t{n}", "prompt": "Go on.", "repo": ".", "checks": ["test -f a"]} for n in range(4)]
    ladder = [{"worker": "claude-code:claude-sonnet-5-6"}]
    Path("tasks.json").write_text(
        json.dumps({"workflow": {"ladder": ladder, "judge": "none"}, "tasks": tasks})
    )
    with MockApi(Answer(tools=[shell("claude-code", "echo 1 > a")], usage=(0, 30_000, 0, 0))) as api:
        run = orchestrator(api, "run", "tasks.json", "--budget", "4", "--json", code=3)
        assert 4 <= len(api.requests) * turn <= 4 + 4 * turn
        assert run["cost_usd"] == pytest.approx(len(api.requests) * turn)
        assert all(task["cause"] == "budget" and task["cost_usd"] >= 1 for task in run["tasks"])
    with MockApi("Done.") as api:  # It edits nothing, so only the kept edits can pass the check.
        orchestrator(api, "resume", "--budget", "8")
