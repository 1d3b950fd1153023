"""A run with the real Claude Code gets through its usage limit and an outage, with a kill in between."""

import time

import pytest
from support.agent_clis import environment, usage_limit
from support.cli import PASS, report, start, wait_until, write_tasks
from support.mock_api import Answer, MockApi

from orchestrator import Orchestrator

pytestmark = pytest.mark.integration
OUTAGE_SECONDS = 20
"""Longer than the quick tries last."""


def test_a_run_waits_through_a_usage_limit_a_kill_and_an_outage(tmp_path):
    limit, judged = {"seconds": 3000}, []

    def script(seen):
        if seen.model == "claude-opus-5-6":
            judged.append(time.time())
            return Answer(status=529) if time.time() < judged[0] + OUTAGE_SECONDS else PASS
        seconds = limit.pop("seconds", None)
        return usage_limit("claude-code", int(time.time()) + seconds) if seconds else "Hello."

    def waiting():
        with Orchestrator() as o:
            return o.runs() and (task := o.status().tasks[0]).cause == "waiting" and task.reason

    path = write_tasks("a", ladder=[{"worker": "claude-code:haiku"}], judge="opus")
    with MockApi(script) as api:
        env = environment(api, tmp_path / "home") | {"CLAUDE_CODE_OAUTH_TOKEN": "dummy-subscription-token"}
        process = start("run", path, "--wait", "1h", env=env)
        assert "usage limit" in wait_until(waiting)
        process.kill()
        process.communicate()
        limit["seconds"] = 5
        [task] = report("resume", "--wait", "1h", env=env)["tasks"]
    assert (task["state"], task["attempts"]) == ("accepted", 1)
    assert len(api.requests) - len(judged) == 3 and len(judged) > 6
