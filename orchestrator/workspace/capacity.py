"""Shares this machine's cores among commands, counts their time, and notices a full disk."""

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

from orchestrator.model.errors import DiskFull

CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
FULL_BYTES, FULL_INODES = 1_000_000, 10
LOW_BYTES, LOW_INODES = 2_000_000_000, 50_000
"""A command may have removed what it wrote. With more room than this, its talk of a full disk is its own."""
_NO_ROOM = re.compile(r"no space left|ENOSPC|disk is full|quota exceeded", re.IGNORECASE)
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


def wait_for_a_core(processes: Iterable[str]) -> float:
    """The most seconds that a thread of these processes was ready to run, but had no core. Linux only."""
    waits = [0]
    for pid in processes:
        with suppress(OSError):
            threads = Path("/proc", pid, "task").glob("*/schedstat")
            waits += [int(each.read_text().split()[1]) for each in threads]
    return max(waits) / 1e9


def blame_a_full_disk(folder: Path, output: str) -> None:
    """Raise DiskFull if a command that failed in `folder` had no room to write."""
    size, inodes = (LOW_BYTES, LOW_INODES) if _NO_ROOM.search(output) else (FULL_BYTES, FULL_INODES)
    for place in filter(Path.is_dir, (folder, Path(tempfile.gettempdir()))):
        disk = os.statvfs(place)
        free = disk.f_bavail * disk.f_frsize
        few_inodes = disk.f_files and disk.f_favail < inodes  # Some file systems do not count them.
        if free < size or few_inodes:
            left = f"{free // FULL_BYTES:,} MB" + (f" and {disk.f_favail:,} inodes" if few_inodes else "")
            raise DiskFull(
                f"A command failed, and the disk of {place} is full ({left} are free). "
                "Make room, as with `orchestrator prune`."
            )
