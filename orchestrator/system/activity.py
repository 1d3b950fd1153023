"""Lets code at any depth say what it is doing, for people who watch the task that it works on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LISTENERS: ContextVar[list[Callable[[str], None]]] = ContextVar("activity")


def show(step: str) -> None:
    """Say what begins now, such as `check tests`. Outside a task, nobody hears it."""
    for listener in _LISTENERS.get([]):
        listener(step)


@contextmanager
def shown_to(listener: Callable[[str], None]) -> Iterator[None]:
    """Pass on the steps of the block, and of the asyncio tasks that it starts."""
    token = _LISTENERS.set(listeners := [listener])
    try:
        yield
    finally:
        _LISTENERS.reset(token)
        listeners.clear()  # A cancelled timer keeps its copy of the context, and would keep the task.
