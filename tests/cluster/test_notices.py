"""Cluster workers send a run's notices, with nobody following it."""

import pytest
from support.cli import cli, wait_until, write_tasks

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600)]


def test_workers_tell_once_of_a_handoff_and_of_the_end(workers, tmp_path_factory):
    heard = tmp_path_factory.mktemp("notices") / "all"
    tasks = [
        {"id": name, "prompt": "Do it.", "checks": ["false" if name == "a" else "true"]} for name in "abcd"
    ]
    write_tasks(
        *tasks, ladder=["command:echo done"], judge="none", notify=f"echo $ORCHESTRATOR_EVENT >> {heard}"
    )
    cli("run", "tasks.yaml", "--detach")
    workers.start(2)
    wait_until(lambda: heard.exists() and "end" in heard.read_text())
    cli("resume", code=1)
    assert heard.read_text() == "handoff\nend\n"
