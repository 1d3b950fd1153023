"""What a page of the web app costs with 1,000 tasks in the store, and with 100,000.

    python benchmarks/web.py [--sizes N N] [--requests N]

Twenty tasks are run for real, with three attempts each, and one is handed off. SQL copies them into one run,
in a temporary store that takes 20 kB for each task.
"""

import argparse
import http.client
import json
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import workload

from orchestrator import Orchestrator

SEEDS = 20
COPIED = {
    "tasks": {"key": f"key + n * {SEEDS}", "id": f"'t' || (key - 1 + n * {SEEDS})"},
    "events": {"key": "NULL", "task": f"task + n * {SEEDS}"},
    "failures": {"task": f"task + n * {SEEDS}"},
}


def fill(store: Path, size: int) -> None:
    def judge(request) -> str:
        return workload.judge_reply(request.task_id, 1 if request.task_id == "t0" else request.attempt)

    with Orchestrator(store) as orchestrator:
        orchestrator.run(workload.tasks(SEEDS), workflow=workload.workflow() | {"judge": judge})
    with closing(sqlite3.connect(store / "journal.db")) as database:
        database.executescript(
            "PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; CREATE TEMP TABLE copies (n)"
        )
        database.executemany("INSERT INTO copies VALUES (?)", ((n,) for n in range(1, size // SEEDS)))
        for table, changed in COPIED.items():
            columns = [changed.get(row[1], row[1]) for row in database.execute(f"PRAGMA table_info({table})")]
            seeds = f"SELECT * FROM {table}" + " WHERE task IS NOT NULL" * (table != "tasks")
            database.execute(f"CREATE TEMP TABLE seed_{table} AS {seeds}")
            database.execute(
                f"INSERT INTO {table} SELECT {', '.join(columns)} FROM copies CROSS JOIN seed_{table}"
            )
        database.commit()


@contextmanager
def served(store: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "orchestrator", "ui", "--store", str(store)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def milliseconds(url: str, path: str, action: dict | None = None) -> float:
    headers = {"Authorization": f"Bearer {url.partition('token=')[2]}"}
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        began = time.perf_counter()
        connection.request("POST" if action else "GET", path, action and json.dumps(action), headers)
        response = connection.getresponse()
        body = response.read()
        assert response.status == 200, body
        return 1000 * (time.perf_counter() - began)


def paths(size: int) -> dict[str, str]:
    return {
        "task list": "/run",
        "task list, last page": f"/run?after=t{size - 51}",
        "task list, by state": "/run?state=handoff",
        "task list, by failure": f"/run?failing=dimension:correctness&after=t{size // 2}",
        "task page": f"/task?task=t{size - SEEDS}",
        "inbox": "/inbox",
        "task list, with a recount": "/run",
        "search that finds nothing": "/run?search=no-such-word",
    }


def measure(urls: dict[int, str], name: str, requests: int) -> list[float]:
    """The sizes take turns, so that a change in the machine's load falls on all alike."""
    times: dict[int, list[float]] = {size: [] for size in urls}
    for _ in range(requests):
        for size, url in urls.items():
            if "recount" in name:  # A label, like any action, drops the totals that the server remembers.
                milliseconds(url, "/act", {"action": "good", "task": "t1"})
            times[size].append(milliseconds(url, paths(size)[name]))
    return [statistics.median(each) for each in times.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 100_000], help="multiples of 100")
    parser.add_argument("--requests", type=int, default=31)
    given = parser.parse_args()
    if given.requests < 1 or any(size < 100 or size % 100 for size in given.sizes):
        parser.error("each size must be a multiple of 100, and --requests 1 or more")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as servers:
        urls = {}
        for size in given.sizes:
            fill(Path(folder, str(size)), size)
            urls[size] = servers.enter_context(served(Path(folder, str(size))))
        print(f"{'median ms, with tasks:':<28}", *(f"{size:>9,}" for size in urls))
        for name in paths(0):
            print(f"{name:<28}", *(f"{each:>9.1f}" for each in measure(urls, name, given.requests)))


if __name__ == "__main__":
    main()
