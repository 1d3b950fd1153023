"""Runs async work from code that is not async."""

from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


def run_to_end(work: Awaitable[T]) -> T:
    """Await `work` from code that is not async: in a thread, if a loop is running, as in a notebook."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    try:
        in_loop = bool(asyncio.get_running_loop())
    except RuntimeError:
        in_loop = False
    coroutine = asyncio.wait_for(work, None)
    if not in_loop:
        return asyncio.run(coroutine)
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, coroutine).result()
