"""Where hooks write their results: named pipes outside the workspace.

A pipe cannot be stale, takes the results of any number of runs, and cannot be written over afterwards.
Each line of the one in `$ORCHESTRATOR_RESULTS` is a JSON object with `runner`, `event` and `id`:

- `start` and `end` enclose a run. Their `id` is random, so that a test cannot guess the end record.
- `passed`, `skipped`, `failed` and `uncollected` may add `message` and `file`.
- `unfinished` names a part of the run that stopped early.

A hook sets `$ORCHESTRATOR_IN_TEST` for its tests, and does nothing where that or pytest's variable is set.
"""

import asyncio
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.gate.checks.runners.report import OUTCOMES, Report

REPORT_LIMIT = 100 * 2**20
INSIDE_A_TEST = ("PYTEST_CURRENT_TEST", "ORCHESTRATOR_IN_TEST")

_CHUNK = 2**16
_CHUNKS_AT_ONCE = 16  # the most that a pipe holds; an endless writer must not hold up the loop


@contextmanager
def collecting(path: Path) -> Iterator[bytearray]:
    """Make a pipe at `path`. On exit the array has all that was written to it."""
    data, loop = bytearray(), asyncio.get_running_loop()
    os.mkfifo(path)
    # Open for writing too, so that the end of one run is not the end of the pipe.
    descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    path.chmod(0o200)

    def drain() -> None:
        with suppress(BlockingIOError):
            for _ in range(_CHUNKS_AT_ONCE):
                chunk = os.read(descriptor, _CHUNK)
                data.extend(chunk if len(data) < REPORT_LIMIT else b"")

    loop.add_reader(descriptor, drain)
    try:
        yield data
        drain()
    finally:
        loop.remove_reader(descriptor)
        os.close(descriptor)


def read_records(data: bytes, report: Report) -> None:
    """A line that cannot be read leaves the report unfinished."""
    running: dict[str, str] = {}
    for line in data.splitlines():
        try:
            record = json.loads(line)
            runner, event, name, message, file = (
                (record.get(key) or "").encode(errors="replace").decode()
                for key in ("runner", "event", "id", "message", "file")
            )
        except (ValueError, AttributeError, RecursionError):
            report.unfinished.add("a record that cannot be read")
            continue
        report.runners.add(runner)
        if event in OUTCOMES:
            report.add(name, event, message, file)
        elif event == "uncollected":
            report.add_uncollected(name, message, file)
        elif event == "start":
            running[name] = runner
        elif event != "end" or not running.pop(name, None):
            report.unfinished.add(name)
    report.unfinished.update(running.values())
