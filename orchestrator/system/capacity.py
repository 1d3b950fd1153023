"""Shares this machine's cores among commands, counts their time, and notices a kill or a full disk."""

import asyncio
import math
import os
import re
import tempfile
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from signal import SIGKILL, SIGTERM

from orchestrator.model.errors import DiskFull

CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
CPU_PRESSURE = Path("/proc/pressure/cpu")
MOST_SHARERS = 20
"""No more processes than this are taken to share a core, so that a command that sleeps gains little time."""
_OWN_TIME, _CHILDREN_TIME = slice(11, 13), slice(13, 15)
"""User and system time, among the fields that follow a process's name in its `stat`."""
FULL_BYTES, FULL_INODES = 16_000_000, 100
LOW_BYTES, LOW_INODES = 2_000_000_000, 50_000
"""With less room, it is watched while a command runs, since the command may remove what it wrote."""
WATCH_SECONDS = 0.02
_CHILD_KILLED = re.compile(
    r"(^|\] )(Killed|Terminated)$|\d Killed  |signal(: (killed|terminated)|[:=' \d,]+SIG(KILL|TERM))\b"
    r"|(Error|[Ee]xit(ed with)? ([Cc]ode|status|value):?) (137|143)\b|worker 'gw\d+' crashed",
    re.MULTILINE,
)
"""How shells, build tools and runners report a kill. Their own exit status does not show it."""
TRIES_TO_FINISH = 2
"""One kill may be the machine's doing. A second is taken to be the work's."""
_durations: ContextVar[list[float]] = ContextVar("durations")


def cores() -> int:
    """How many cores this process may use, within its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, CPU_QUOTA.read_text().split())
        return min(count, math.ceil(quota / period))
    return count


@lru_cache(maxsize=8)
def _free_cores(_: asyncio.AbstractEventLoop) -> asyncio.Semaphore:
    return asyncio.Semaphore(cores())


@asynccontextmanager
async def on_a_core() -> AsyncIterator[None]:
    """Wait until fewer commands run than there are cores. The block's time goes to `command_times`."""
    async with _free_cores(asyncio.get_running_loop()):
        began = time.monotonic()
        try:
            yield
        finally:
            _durations.get([]).append(time.monotonic() - began)


@contextmanager
def command_times() -> Iterator[list[float]]:
    """Collect the seconds of each command that the block runs, without the time that it waited."""
    durations: list[float] = []
    token = _durations.set(durations)
    try:
        yield durations
    finally:
        _durations.reset(token)


def stalled() -> float:
    """The seconds so far in which some process of this machine had no core. Linux only."""
    with suppress(OSError):
        return int(CPU_PRESSURE.read_text().split("total=")[1].split()[0]) / 1e6
    return 0


def wait_for_a_core(processes: Iterable[str], began: float, stalled_before: float) -> float:
    """The seconds that a command with these processes was ready to run while others had the cores.

    A process takes its own count with it when it ends. So the machine's stalls stand in for those of the
    children that have ended, as far as the work that they did makes that likely. Linux only.
    """
    waits, living, ended, tick = [0], 0.0, 0.0, os.sysconf("SC_CLK_TCK")
    for folder in (Path("/proc", pid) for pid in processes):
        with suppress(OSError):
            waits += [int(each.read_text().split()[1]) for each in folder.glob("task/*/schedstat")]
            fields = (folder / "stat").read_bytes().rpartition(b")")[2].split()
            living += sum(map(int, fields[_OWN_TIME])) / tick
            ended += sum(map(int, fields[_CHILDREN_TIME])) / tick
    waited = max(max(waits) / 1e9, min(stalled() - stalled_before, MOST_SHARERS * ended))
    return min(waited, time.monotonic() - began - (living + ended) / cores())


def was_killed(code: int) -> bool:
    """Whether a command's status says that it was ended from outside, as when memory runs out."""
    return any(code in (-each, 128 + each) for each in (SIGKILL, SIGTERM))


def speaks_of_a_kill(code: int, output: str) -> bool:
    """Whether a failed command is worth running again. It is that run which decides."""
    return was_killed(code) or bool(code and _CHILD_KILLED.search(output))


class Room:
    """The least room that was free on the disks of `folder` and of temporary files, while in the block."""

    def __init__(self, folder: Path) -> None:
        self._places = (folder, Path(tempfile.gettempdir()))
        self._shortage: str | None = None
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> "Room":
        self._watch()
        return self

    def __exit__(self, *_: object) -> None:
        if self._timer:
            self._timer.cancel()

    def refuse_if_short(self) -> None:
        """Raise DiskFull if the command, which has failed, may have had no room to write."""
        self._measure()
        if self._shortage:
            raise DiskFull(
                f"A command failed, and {self._shortage}. Make room, as with `orchestrator prune`."
            )

    def _watch(self) -> None:
        if self._measure():
            self._timer = asyncio.get_running_loop().call_later(WATCH_SECONDS, self._watch)

    def _measure(self) -> bool:
        """Note a disk that is full. True if one is low."""
        is_low = False
        for place in filter(Path.is_dir, self._places):
            disk = os.statvfs(place)
            free = disk.f_bavail * disk.f_frsize
            inodes = disk.f_favail if disk.f_files else LOW_INODES  # Some file systems do not count them.
            is_low = is_low or free < LOW_BYTES or inodes < LOW_INODES
            if free < FULL_BYTES or inodes < FULL_INODES:
                left = f"{inodes:,} inodes" if inodes < FULL_INODES else f"{free // 1_000_000:,} MB"
                self._shortage = f"the disk of {place} is full or nearly so ({left} are free)"
        return is_low
