"""What stays in memory, and what is imported. Times and sizes are for `benchmarks/`."""

import gc
import subprocess
import sys

import pytest

from orchestrator import Orchestrator
from orchestrator.model.history import History


def histories():
    return sum(type(each) is History for each in gc.get_objects())


def test_a_finished_task_is_freed_without_waiting_for_the_collector():
    held = []

    async def worker(request):
        held.append(histories())
        return '{"a": 1}'

    tasks = [{"prompt": f"Task {number}.", "output": "a.json"} for number in range(8)]
    gc.collect()
    gc.disable()
    try:
        with Orchestrator() as orchestrator:
            assert orchestrator.run(tasks, workflow={"ladder": [worker], "judge": "none"}, jobs=1).accepted
    finally:
        gc.enable()
    assert held[-1] <= held[2] + 2  # The lookout keeps the tasks of its last two beats.


@pytest.mark.parametrize("module", ["cli.app", "runs.review", "measure.stats", "commands.prune"])
def test_reading_and_deciding_load_no_backend_and_no_gate(module):
    code = f"import sys, orchestrator.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"orchestrator.agents.roster", "orchestrator.gate.gate", "rich"} & set(loaded)
