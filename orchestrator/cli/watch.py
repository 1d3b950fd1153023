"""Runs an async API call in the foreground, and handles Ctrl-C. It is quick to import."""

import os
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import typer

from orchestrator.api import Orchestrator
from orchestrator.cli.output import command, emit_json, warn

T = TypeVar("T")
KILLED_BY = 128


def watch(
    store: str | None,
    work: Callable[[Orchestrator], Coroutine[Any, Any, T]],
    as_json: bool = False,
    interrupted: str | None = None,
    temporal: str | None = None,
) -> T:
    """Run `work` and show its progress. One Ctrl-C or SIGTERM stops it cleanly, and a second at once."""
    import asyncio

    from orchestrator.cli.board import Board

    board = Board()
    received: list[int] = []

    async def interruptible(orchestrator: Orchestrator) -> T:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work(orchestrator))

        def stop(number: int, _frame: object) -> None:
            if received or loop.is_closed():
                if board.console:
                    board.console.show_cursor()
                os._exit(KILLED_BY + number)  # Children end with their owner, and the journal is durable.
            received.append(number)
            loop.call_soon_threadsafe(task.cancel)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)
        return await task

    with (
        Orchestrator(store, temporal=temporal, on_progress=board.hear) as orchestrator,
        board.live(),
        suppress(asyncio.CancelledError),
    ):
        return asyncio.run(interruptible(orchestrator))
    resume = command("resume", board.run) if board.run else command("resume")
    interrupted = interrupted or f"Interrupted. Nothing recorded is lost: `{resume}` continues."
    warn(interrupted)
    if as_json:
        emit_json({"error": interrupted})
    raise typer.Exit(KILLED_BY + received[0])
