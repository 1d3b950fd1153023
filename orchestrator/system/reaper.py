"""Ends a command and all that it started. Run as a script, it does so when its owner dies.

A dead process cannot clean up, so each owner keeps one reaper at the other end of a pipe, and tells it
`+GROUP` and `-GROUP` as commands start and end. The kernel closes the pipe however the owner dies.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress

MARK = "ORCHESTRATOR_PROCESS"
"""Inherited by every descendant, so that even one that left its process group can be found."""
PROC = "/proc"
SWEEPS = 20
"""A stray may fork while it is being looked for, so the search is repeated until it finds none."""


def process_ids() -> frozenset[str]:
    """The entries of /proc, or none where there is no such folder."""
    try:
        return frozenset(os.listdir(PROC))  # noqa: PTH208 - pathlib takes ten times as long
    except OSError:
        return frozenset()


def end_group(group: int) -> None:
    with suppress(OSError):
        os.killpg(group, signal.SIGKILL)


def marked(mark: str, older: frozenset[str]) -> list[str]:
    """The id of each process whose mark starts with `mark`. Those in `older` cannot have it."""
    needle = f"{MARK}={mark}".encode()
    return [pid for pid, environment in _environments(older) if needle in environment]


def end_strays(mark: str, older: frozenset[str] = frozenset()) -> None:
    """Kill each process that `marked` finds."""
    for _ in range(SWEEPS):
        if not (strays := marked(mark, older)):
            return
        for pid in strays:
            with suppress(OSError):
                os.kill(int(pid), signal.SIGKILL)


def _environments(older: frozenset[str]) -> list[tuple[str, bytes]]:
    """Each process's id and variables: from /proc, or from `ps` where there is none, as on macOS."""
    if ids := process_ids():
        return [(pid, _environment(pid)) for pid in ids - older if pid.isdigit()]
    try:
        listing = subprocess.run(["/bin/ps", "axeww", "-o", "pid=,command="], capture_output=True).stdout
    except OSError:
        return []
    rows = (line.strip().partition(b" ") for line in listing.splitlines())
    return [(pid.decode(), rest) for pid, _, rest in rows if pid.isdigit()]


def _environment(pid: str) -> bytes:
    try:
        with open(f"{PROC}/{pid}/environ", "rb", buffering=0) as file:  # noqa: PTH123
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
    for group in groups:
        end_group(group)
    end_strays(mark)


if __name__ == "__main__":
    _outlive(sys.argv[1])
