"""Throughput of 1, 2 and 4 workers on a real PostgreSQL and Temporal, with a model that only waits.

Run tests/cluster/install.sh once, then: python benchmarks/cluster.py [--delay SECONDS] [--jobs N]
"""

import argparse
import asyncio
import os
import sys
import tempfile
from contextlib import chdir, closing
from pathlib import Path

from orchestrator import Orchestrator
from orchestrator.journal.location import Location

HERE = Path(__file__).resolve().parent
CALLS_FOR_A_TASK = 2
PASSING = (
    '{"dimensions": {"completeness": 9, "correctness": 9, "code_quality": 9, "format_compliance": 9},'
    ' "findings": [], "reasoning": "Fine."}'
)
# It has a price, so that each call reserves money as a hosted model's does.
MODEL = {"use": "python:cluster:model", "price": {"call": 0.001}}
WORKFLOW = {"ladder": [{"worker": MODEL}], "judge": MODEL}


async def model(request):
    await asyncio.sleep(float(os.environ["MODEL_DELAY"]))
    return PASSING if request.role == "judge" else f"The work of {request.task_id}."


def tasks_a_second(store: str, temporal: str, count: int) -> float:
    """From the first attempt's start to the last grade, by the journal's own times."""
    tasks = [{"id": str(number), "prompt": f"Do {number}."} for number in range(count)]
    with Orchestrator(store, temporal=temporal) as orchestrator:
        assert orchestrator.run(tasks, workflow=WORKFLOW).accepted
    with closing(Location.find(store).open()) as database:
        sql = "SELECT max(at) - min(at) FROM events WHERE kind IN ('attempt_started', 'graded')"
        return count / database.query(sql)[0][0]


def main() -> None:
    sys.path.insert(0, str(HERE.parent / "tests"))
    from support.servers import Postgres, Temporal, Workers

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay", type=float, default=1, help="seconds for each model call")
    parser.add_argument("--jobs", type=int, default=4, help="tasks at once on each worker")
    parser.add_argument("--rounds", type=int, default=5, help="tasks for each of those slots")
    given = parser.parse_args()
    print("| Workers | Tasks | Tasks a second | If only the model took time |\n|---|---|---|---|")
    with Postgres() as postgres, Temporal() as temporal:
        for count in (1, 2, 4):
            store, slots = postgres.new_store(), count * given.jobs
            settings = {"ORCHESTRATOR_STORE": store, "ORCHESTRATOR_TEMPORAL": temporal.address}
            with tempfile.TemporaryDirectory() as folder, chdir(folder), Workers(folder, settings) as workers:
                workers.start(count, given.jobs, PYTHONPATH=str(HERE), MODEL_DELAY=str(given.delay))
                rate = tasks_a_second(store, temporal.address, slots * given.rounds)
            ideal = f"{slots / CALLS_FOR_A_TASK / given.delay:.1f}" if given.delay else "-"
            print(f"| {count} | {slots * given.rounds} | {rate:.1f} | {ideal} |", flush=True)


if __name__ == "__main__":
    main()
