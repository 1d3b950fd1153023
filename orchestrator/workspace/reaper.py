"""Ends a command and all that it started. Run as a script, it does so when its owner dies.

A dead process cannot clean up, so each owner keeps one reaper at the other end of a pipe, and tells it
`+GROUP` and `-GROUP` as commands start and end. The kernel closes the pipe however the owner dies.
"""

import os
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress

MARK = "ORCHESTRATOR_PROCESS"
"""Inherited by every descendant, so that on Linux even one that left its process group can be found."""
SWEEPS = 20
"""A stray may fork while it is being looked for, so the search is repeated until it finds none."""


def process_ids() -> frozenset[str]:
    """The entries of /proc, or none where there is no such folder."""
    try:
        return frozenset(os.listdir("/proc"))  # noqa: PTH208 - pathlib takes ten times as long
    except OSError:
        return frozenset()


def end(groups: Iterable[int], mark: str, older: frozenset[str] = frozenset()) -> None:
    """Kill `groups`, and each process whose mark starts with `mark`. Those in `older` cannot have it."""
    for group in groups:
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    needle = f"{MARK}={mark}".encode()
    for _ in range(SWEEPS):
        strays = [pid for pid in process_ids() - older if pid.isdigit() and needle in _environment(pid)]
        if not strays:
            return
        for pid in strays:
            with suppress(OSError):
                os.kill(int(pid), signal.SIGKILL)


def _environment(pid: str) -> bytes:
    try:
        with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()
    except OSError:
        return b""


def _outlive(mark: str) -> None:
    # A service manager signals every process at once, and the reaper has to be the last to go.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    end(groups, mark)


if __name__ == "__main__":
    _outlive(sys.argv[1])
