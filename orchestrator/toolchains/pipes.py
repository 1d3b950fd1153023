"""Where hooks write their results: named pipes outside the workspace.

A pipe cannot be stale, takes the results of any number of runs, and cannot be written over afterwards.
Each line of the one in `$ORCHESTRATOR_RESULTS` is a JSON object with `runner`, `event` and `id`:

- `start` and `end` enclose a run. Their `id` is random, so that a test cannot guess the end record.
- `passed`, `skipped`, `failed` and `unloaded` may add `message`, `file`, and a `unit` that is not the file.
- `unfinished` names a part of the run that stopped early.
- `misused` has a `message`: the runner refused its options.
- `omitted` names a unit that was left out, of those listed in the file `$ORCHESTRATOR_OMITTED`.
- `contained` names a unit that left nothing in a process for others to meet, or nothing that a watched one
  could. `leaked` takes that back.
  `$ORCHESTRATOR_WATCHED` lists the changed test files. Without it, no hook need tell these two.

A hook sets `$ORCHESTRATOR_IN_TEST` for its tests, and does nothing where that or pytest's variable is set.
"""

import asyncio
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.toolchains.report import OUTCOMES, Results

REPORT_LIMIT = 100 * 2**20
POLL_SECONDS = 0.02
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

    timer: asyncio.TimerHandle

    def drain_again() -> None:
        """On macOS, a writer that has filled a named pipe does not wake its reader."""
        nonlocal timer
        drain()
        timer = loop.call_later(POLL_SECONDS, drain_again)

    loop.add_reader(descriptor, drain)
    drain_again()
    try:
        yield data
        drain()
    finally:
        timer.cancel()
        loop.remove_reader(descriptor)
        os.close(descriptor)


def read_records(data: bytes, results: Results) -> None:
    """A line that cannot be read leaves the report unfinished."""
    running: dict[str, str] = {}
    for line in data.splitlines():
        try:
            record = json.loads(line)
            runner, event, name, message, file, unit = (
                (record.get(key) or "").encode(errors="replace").decode()
                for key in ("runner", "event", "id", "message", "file", "unit")
            )
        except (ValueError, AttributeError, RecursionError):
            results.unfinished.add("a record that cannot be read")
            continue
        results.runners.add(runner)
        if event in OUTCOMES:
            results.add(runner, name, event, message, file, unit)
        elif event in results.units:
            results.units[event].add(name)
        elif event == "unloaded":
            results.add_unloaded(runner, name, message, file)
        elif event == "misused":
            results.misuse = message
        elif event == "start":
            running[name] = runner
        elif event != "end" or not running.pop(name, None):
            results.add_unfinished(runner, name)
    results.unfinished.update(running.values())
