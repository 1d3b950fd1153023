"""Reads small work on the event loop, which is quicker, and large work in a thread, so that others go on."""

import asyncio
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from orchestrator.model.artifact import FileChange

T = TypeVar("T")

INLINE_BYTES = 32_000
INLINE_LINES = 400
"""The time to compare two texts can grow with the square of their lines."""
ALONE_BYTES = 4_000_000
"""Work that is larger takes turns, since reading it makes copies."""
_ALONE = threading.Lock()


async def computed(changes: Iterable[FileChange], function: Callable[..., T], *arguments: object) -> T:
    """Call a function whose time depends on the size of `changes`."""
    contents = [data for change in changes for data in (change.before, change.after) if data]
    size = sum(map(len, contents))
    if size > ALONE_BYTES:
        return await asyncio.to_thread(_alone, function, *arguments)
    if size <= INLINE_BYTES and sum(data.count(b"\n") for data in contents) <= INLINE_LINES:
        return function(*arguments)
    return await asyncio.to_thread(function, *arguments)


def _alone(function: Callable[..., T], *arguments: object) -> T:
    import ctypes

    with _ALONE:
        with suppress(AttributeError):  # Only glibc has it, and keeps what storing the work has freed.
            ctypes.CDLL(None).malloc_trim(0)
        return function(*arguments)
