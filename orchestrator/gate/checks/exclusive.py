"""One `exclusive` check at a time, among all of a user's processes on this machine."""

import asyncio
import fcntl
import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from orchestrator.model.errors import SetupError

POLL_SECONDS = 0.05


@asynccontextmanager
async def machine_lock() -> AsyncIterator[None]:
    """The system frees it when its holder dies."""
    # /tmp comes first because TMPDIR can differ from one process to the next.
    folder = "/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    path = Path(folder, f"orchestrator-exclusive-{os.getuid()}.lock")
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except OSError as error:
        raise SetupError(f"Cannot open {path} for an exclusive check: {error.strerror}.") from error
    try:
        while not _take(descriptor):
            await asyncio.sleep(POLL_SECONDS)
        yield
    finally:
        os.close(descriptor)


def _take(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
