"""Writes the records that `pipes.py` describes."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO

MESSAGE_LIMIT = 3000
ROW_LIMIT = 100
"""How much of a subtest's description goes into its id."""


def units(which: str) -> "set[str]":
    """Those that the gate wants `OMITTED` or `WATCHED`."""
    path = os.environ.get(f"ORCHESTRATOR_{which}")
    if not path:
        return set()
    with FileIO(path) as listing:
        return set(os.fsdecode(listing.readall()).split("\n"))


class PipeWriter:
    def __init__(self, runner: str) -> None:
        # Read now, since a test may empty the environment.
        self._path, self._top = os.environ["ORCHESTRATOR_RESULTS"], os.environ["ORCHESTRATOR_TOP"]
        self._runner, self._run = runner, ""

    @property
    def inside_a_test(self) -> bool:
        return bool(self._run or {"PYTEST_CURRENT_TEST", "ORCHESTRATOR_IN_TEST"} & os.environ.keys())

    def tell(self, event: str, name: str, message: str = "", file: str = "", unit: str = "") -> None:
        record = {"runner": self._runner, "event": event, "id": name, "message": message[:MESSAGE_LIMIT]}
        with FileIO(self._path, "w") as pipe:  # not `open`, which tests often replace
            pipe.write(json.dumps({**record, "file": file, "unit": unit}).encode() + b"\n")

    def relative(self, path: str) -> str:
        return os.path.relpath(path, self._top)

    def start(self) -> None:
        self._run, os.environ["ORCHESTRATOR_IN_TEST"] = os.urandom(8).hex(), "1"
        self.tell("start", self._run)

    def end(self) -> None:
        os.environ.pop("ORCHESTRATOR_IN_TEST", None)
        self.tell("end", self._run)
        self._run = ""

    @contextmanager
    def running(self) -> "Iterator[None]":
        """An exception leaves the run without its end record."""
        self.start()
        yield
        self.end()
