"""Where pytest writes its report: a named pipe outside the workspace.

A pipe cannot be stale, takes the reports of any number of runs, and cannot be written over afterwards.
"""

import asyncio
import os
import re
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

REPORT_LIMIT = 100 * 2**20
INSIDE_A_TEST = "PYTEST_CURRENT_TEST"

_CHUNK = 2**16
_CHUNKS_AT_ONCE = 16  # the most that a pipe holds; an endless writer must not hold up the loop
# pytest expands this name, so a pytest that a test starts writes elsewhere and is not taken for the check.
_NAME = f"report${INSIDE_A_TEST}"


class ReportPipe:
    """Collects what is written to it while a check runs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.option = shlex.quote(f"--junitxml={folder / _NAME}")
        self._data = bytearray()
        os.mkfifo(folder / _NAME)
        # Open for writing too, so that the end of one run is not the end of the pipe.
        self.descriptor = os.open(folder / _NAME, os.O_RDWR | os.O_NONBLOCK)

    def drain(self) -> None:
        with suppress(BlockingIOError):
            for _ in range(_CHUNKS_AT_ONCE):
                chunk = os.read(self.descriptor, _CHUNK)
                if len(self._data) < REPORT_LIMIT:
                    self._data += chunk

    def documents(self) -> list[bytes]:
        self.drain()
        return [part for part in re.split(rb"(?=<\?xml )", bytes(self._data)) if part]


@contextmanager
def report_pipe() -> Iterator[ReportPipe]:
    loop = asyncio.get_running_loop()
    with tempfile.TemporaryDirectory(prefix="orchestrator-report-", ignore_cleanup_errors=True) as folder:
        pipe = ReportPipe(Path(folder).resolve())
        loop.add_reader(pipe.descriptor, pipe.drain)
        try:
            yield pipe
        finally:
            loop.remove_reader(pipe.descriptor)
            os.close(pipe.descriptor)
