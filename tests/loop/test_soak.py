"""A short soak. `make soak` is the long one."""

import json
import os
import subprocess
import sys
from pathlib import Path


def test_the_promises_hold_through_random_kills_and_faults(tmp_path):
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    done = subprocess.run(
        [sys.executable, "-m", "support.soak", tmp_path, "25"], env=env, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    totals = json.loads(done.stdout)
    met = (
        "calls lost in flight",
        "calls in batches",
        "repository tasks with tests",
        "outages",
        "garbled verdicts",
        "full disks",
        "ended budget",
        "ended accepted",
        "landing kills",
        "tasks landed",
    )
    assert totals["kills"] == 25 and all(totals.get(each) for each in met), totals
