"""A suggested command names its run and its store, however the task is read."""

import shlex
from pathlib import Path

import pytest

from orchestrator import Orchestrator, OrchestratorError, Reply, Task

QUOTE = "Then `orchestrator resume` goes on."


def test_a_pause_names_its_own_run_and_store_to_each_reader():
    store, heard = Path("team store").resolve(), []
    workflow = {
        "ladder": [lambda request: "work"],
        "judge": lambda request: Reply(stop="refused", detail=QUOTE),
    }
    with Orchestrator(store, on_progress=heard.append) as o:
        run = o.run(Task(id="t", prompt="Do it."), workflow=workflow)
        with pytest.raises(OrchestratorError) as refusal:
            o.approve("t")
        [paused] = (each.message for each in heard if each.event == "paused")
        assert run.tasks[0].remedy == "judge"
        for said in (run.tasks[0].reason, o.log("t").reason, paused, str(refusal.value)):
            assert f"`orchestrator resume {run.run} --reload --store {shlex.quote(str(store))}`" in said
            assert QUOTE in said
