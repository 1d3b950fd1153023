"""Refusals that need no server."""

from pathlib import Path

import pytest
from support.cli import cli, write_tasks
from support.repos import commit, git
from support.servers import free_port

from orchestrator.cluster.portability import Portability
from orchestrator.loading.task_list import load
from orchestrator.model.errors import InputError


def check(task=None, **workflow):
    git(".", "init", "-q")
    commit(".", {".gitignore": ".venv\n", "tool.sh": "", "mine.py": "", "replies.jsonl": "", "cat": ""})
    Path(".venv").mkdir()
    batch = load(
        [Path(write_tasks({"id": "a", "prompt": "Do it.", **(task or {})}, **workflow))], root=Path.cwd()
    )
    Portability(Path.cwd(), {}).check_tasks((each.where, each.task, each.workflow) for each in batch)


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"task": {"repo": "."}}, "give its URL"),
        ({"task": {"repo": ".", "link": [".venv"]}}, "`link` lends folders"),
        ({"task": {"checks": ["sh $ORCHESTRATOR_TASK_DIR/tool.sh"]}}, "under `files`"),
        ({"judge": "replay:replies.jsonl"}, "reads a file on this machine"),
        ({"judge": "python:mine:judge"}, "lies beside the file"),
        ({"judge": "command:./tool.sh"}, "is a script on this machine"),
        ({"judge": "command:cat | python mine.py"}, "mine.py is a script"),
        ({"on_handoff": "./tool.sh now"}, "is a script on this machine"),
    ],
)
def test_what_needs_this_disk_is_refused_with_the_place_and_the_reason(given, reason):
    with pytest.raises(InputError, match=rf"tasks.yaml:\d+: 'a' cannot go to the workers: .*{reason}"):
        check(**given)


@pytest.mark.parametrize("judge", ["sonnet", "command:cat > tool.sh", "python:installed.package:judge"])
def test_what_the_workers_can_have_passes(judge):
    check({"repo": Path.cwd().as_uri(), "files": {"x.py": {"from": "mine.py"}}}, judge=judge)


def test_a_store_in_a_folder_is_refused():
    for command in (["worker"], ["run", write_tasks("a")]):
        assert (
            "--store postgresql://" in cli(*command, "--temporal", f"127.0.0.1:{free_port()}", code=2).stderr
        )
    assert not Path(".orchestrator").exists()


def test_detaching_needs_temporal():
    assert "--temporal HOST:PORT" in cli("run", write_tasks("a"), "--detach", code=2).stderr
