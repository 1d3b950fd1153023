"""Locks on files, shared between processes. The system frees one when its holder dies."""

import asyncio
import fcntl
import os
from pathlib import Path
from typing import BinaryIO

POLL_SECONDS = 0.05


def try_lock(path: Path, kind: int) -> BinaryIO | None:
    """The open file, which holds the lock until it is closed. None if someone else has it."""
    file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "rb")
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


async def wait_for_lock(path: Path, kind: int) -> BinaryIO:
    while (lock := try_lock(path, kind)) is None:
        await asyncio.sleep(POLL_SECONDS)
    return lock
