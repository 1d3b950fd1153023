"""Tasks a second and database size beside LangGraph, and 1,000 tasks at once with slow calls."""

import argparse
import gc
import statistics
import tempfile
import time
from pathlib import Path

import workload

from orchestrator import Orchestrator

ROUNDS = 5
TASKS = {1: 100, 64: 512}
WIDE_TASKS, WIDE_DELAY = 1000, 1


def run_ours(folder: Path, tasks: list[dict], jobs: int, delay: float = 0) -> float:
    with Orchestrator(folder) as o:
        o.run({"prompt": "Open the store."}, workflow=workload.workflow())
        began = time.perf_counter()
        run = o.run(tasks, workflow=workload.workflow(delay), jobs=jobs)
        seconds = time.perf_counter() - began
    assert run.accepted and {task.attempts for task in run.tasks} == {workload.ATTEMPTS}
    return seconds


def measure(runner, count: int, *arguments) -> tuple[float, float]:
    """Seconds, and the database's bytes for each task."""
    gc.collect()
    with tempfile.TemporaryDirectory() as folder:
        seconds = runner(Path(folder), workload.tasks(count), *arguments)
        return seconds, sum(path.stat().st_size for path in Path(folder).glob("*.db*")) / count


def beside_peer() -> None:
    import peer

    runners = {
        "orchestrator": run_ours,
        "LangGraph, async": peer.run_async,
        "LangGraph, threads": peer.run_threads,
    }
    for runner in runners.values():
        measure(runner, 5, 1)
    for jobs, count in TASKS.items():
        rounds = [
            {name: measure(runner, count, jobs) for name, runner in runners.items()} for _ in range(ROUNDS)
        ]
        rates = {name: count / statistics.median(each[name][0] for each in rounds) for name in runners}
        sizes = {name: statistics.median(each[name][1] for each in rounds) for name in runners}
        print(f"{jobs} at once, {count} tasks, median of {ROUNDS} interleaved rounds")
        for name in runners:
            print(f"  {name:<20}{rates[name]:7.1f} tasks/s {sizes[name] / 1000:7.1f} KB a task")
        speed = rates.pop("orchestrator") / max(rates.values())
        size = sizes.pop("orchestrator") / min(sizes.values())
        print(f"  {speed:.2f} times its best speed, {size:.2f} of its size")


def wide() -> None:
    ideal = WIDE_DELAY * 2 * workload.ATTEMPTS
    seconds = statistics.median(measure(run_ours, WIDE_TASKS, WIDE_TASKS, WIDE_DELAY)[0] for _ in range(3))
    print(
        f"{WIDE_TASKS} at once, {WIDE_DELAY} s a call: {seconds:.2f} s, {seconds / ideal:.2f} times the ideal"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["peer", "wide"])
    only = parser.parse_args().only
    if only != "wide":
        beside_peer()
    if only != "peer":
        wide()
