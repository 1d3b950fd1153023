"""Start-up time, and how time and memory grow with the number of tasks in a JSON Lines file."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import workload

COMMAND = str(Path(sys.executable).with_name("orchestrator"))
HANDOFFS = 30
AGENTS = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parent)!r})
import workload

async def worker(request):
    return workload.text("output", request.task_id)

async def judge(request):
    fails = int(request.task_id[1:]) < {HANDOFFS}
    return workload.judge_reply(request.task_id, 1 if fails else workload.ATTEMPTS)
"""
WORKFLOW = "ladder: [{worker: 'python:bench_agents:worker'}]\njudge: python:bench_agents:judge\n"


def once(command: list[str], folder: Path) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    env = {"HOME": str(folder), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
    began = time.perf_counter()
    process = subprocess.Popen(
        command, cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) == (1 if command[1] == "run" else 0), command
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def median(command: list[str], folder: Path) -> float:
    return statistics.median(once(command, folder)[0] for _ in range(7))


def fill(folder: Path, count: int) -> tuple[float, float]:
    (folder / "bench_agents.py").write_text(AGENTS)
    (folder / "orchestrator.yaml").write_text(WORKFLOW)
    with (folder / "tasks.jsonl").open("w") as file:
        for number in range(count):
            print(json.dumps({"id": f"t{number}", "prompt": workload.text("prompt", number)}), file=file)
    return once([COMMAND, "run", "tasks.jsonl", "--jobs", "64"], folder)


def start_up() -> None:
    with tempfile.TemporaryDirectory() as name:
        fill(Path(name), 100)
        yardstick = median([sys.executable, "-c", "import anthropic"], Path(name))
        print(f"import anthropic: {yardstick:.3f} s")
        for command in ("--help", "status"):
            seconds = median([COMMAND, command], Path(name))
            print(f"{command}: {seconds:.3f} s, {seconds / yardstick:.2f} of that")


def growth(counts: list[int]) -> None:
    """The stores are read in turns, so that each meets the same load."""
    with tempfile.TemporaryDirectory() as name:
        folders = {count: Path(name, str(count)) for count in counts}
        for count, folder in folders.items():
            folder.mkdir()
            seconds, megabytes = fill(folder, count)
            print(
                f"{count} tasks: {seconds:.1f} s, {seconds / count * 1000:.2f} ms a task, {megabytes:.0f} MB"
            )
        for words in (["log", "t1"], ["inbox"], ["audit", "--json"], ["stats"]):
            rounds = [[once([COMMAND, *words], each)[0] for each in folders.values()] for _ in range(15)]
            for count, seconds in zip(counts, zip(*rounds, strict=True), strict=True):
                print(f"{words[0]} with {count} tasks: {statistics.median(seconds):.3f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[10_000, 100_000])
    counts = parser.parse_args().counts
    start_up()
    growth(counts)
