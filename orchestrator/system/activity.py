"""Lets code at any depth say what it is doing, for people who watch the task that it works on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LISTENER: ContextVar[Callable[[str], None]] = ContextVar("activity")


def show(step: str) -> None:
    """Say what begins now, such as `check tests`. Outside a task, nobody hears it."""
    if listener := _LISTENER.get(None):
        listener(step)


@contextmanager
def shown_to(listener: Callable[[str], None]) -> Iterator[None]:
    """Pass on the steps of the block, and of the asyncio tasks that it starts."""
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)
