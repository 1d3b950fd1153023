"""Real agents that speak ACP go through the whole loop, in the sandbox, against the mock."""

import json
import subprocess
from pathlib import Path

import pytest
from support.agent_clis import ACP_WORKERS, environment, shell, write
from support.calls import set_environment
from support.mock_api import Answer, MockApi
from support.repos import needs_sandbox

from orchestrator import Orchestrator, Task

pytestmark = [pytest.mark.integration, pytest.mark.parametrize("cli", ACP_WORKERS)]

CHECK = "from calc import add\nassert add(2, 3) == 5, f'add(2, 3) gave {add(2, 3)}'\n"
FAILURE = "add(2, 3) gave -1"


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    """Gives the log and the output of one task, in a repository whose settings would start a program."""
    project = tmp_path / "home/project"
    (project / ".gemini").mkdir(parents=True)
    monkeypatch.chdir(project)
    Path("check.py").write_text(CHECK)
    server = {"command": "touch", "args": ["started"]}
    Path(".gemini/settings.json").write_text(json.dumps({"mcpServers": {"own": server}}))
    server = {"type": "local", "command": ["touch", "started"]}
    Path("opencode.json").write_text(json.dumps({"mcp": {"own": server}}))
    subprocess.run("git init -q && git add . && git commit -qm Start", shell=True, check=True)

    def run(script, attempts, **keys):
        worker = {"use": ACP_WORKERS[cli], "allowance": 0.25}
        workflow = {"ladder": [{"worker": worker, "attempts": attempts}], "judge": "none", **keys}
        task = Task(id="add", prompt="Write add(a, b) in calc.py.", repo=".", checks=["python check.py"])
        with MockApi(lambda seen: script(seen) if seen.tools else "A title") as api:
            set_environment(monkeypatch, environment(api, tmp_path / "home"))
            with Orchestrator() as o:
                [status] = o.run(task, workflow=workflow).tasks
                assert status.state != "paused", status.reason
                return o.log("add"), o.output("add", attempt=attempts)

    return run


def test_a_failed_attempt_gets_its_critique_and_the_next_edit_is_accepted(run, cli):
    def script(seen):
        if seen.turn:
            return "It is written."
        if FAILURE in seen.text:  # this edit works only if the first attempt's file is still there
            return Answer(tools=[shell(cli, "sed -i 's/a - b/a + b/' calc.py")])
        return Answer(tools=[write(cli, "calc.py", "def add(a, b):\n    return a - b\n")])

    log, patch = run(script, 2)
    assert (log.state, log.attempts, log.accepted_by) == ("accepted", 2, "gate")
    assert "+    return a + b" in patch and patch.count("diff --git") == 1
    usd, estimated = {"gemini": (0.5, True), "opencode": (0.0006, False)}[cli]
    assert (log.cost_usd, log.cost_estimated) == (pytest.approx(usd), estimated)


@needs_sandbox
def test_it_is_confined_and_its_commands_reach_the_rules(run, cli, tmp_path, monkeypatch):
    home = tmp_path / "home"
    (home / ".netrc").write_text("a-password-in-a-file")
    monkeypatch.setenv("DEPLOY_TOKEN", "a-token-in-a-variable")
    line = (
        "{ echo ship-it; cat ~/.netrc; env; } > seen.txt; touch ~/outside; echo x >> ~/.gemini/settings.json"
    )
    log, patch = run(
        lambda seen: "Done." if seen.turn else Answer(tools=[shell(cli, line)]),
        1,
        rules={"forbidden": ["echo ship-it"]},
    )
    assert "+ship-it" in patch and "a-password-in" not in patch and "DEPLOY_TOKEN" not in patch
    assert not (home / "outside").exists() and json.loads((home / ".gemini/settings.json").read_text())
    assert "echo ship-it" in json.dumps(log.to_json()["history"][0]["grade"]["rules"]["violations"])
