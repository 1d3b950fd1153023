"""Runs an async API call in the foreground, shows its progress on standard error, and handles Ctrl-C."""

import asyncio
import os
import signal
import sys
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, TypeVar

import typer
from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from orchestrator.api import Orchestrator
from orchestrator.cli.output import COLOURS, emit_json, one_line, plain, warn, with_store
from orchestrator.cli.status import tally
from orchestrator.model.status import WORKING, Progress, State, naming_run
from orchestrator.reports.wording import dollars

T = TypeVar("T")
LIVE_ROWS = 12
KILLED_BY = 128
INTERRUPTED = "Interrupted. Nothing recorded is lost: `orchestrator resume` continues."


def news(event: Progress) -> str:
    if event.task is None:
        return with_store(event.message)
    message = with_store(event.message) if event.state is State.PAUSED else event.message
    return f"{one_line(event.task)}: {message}"


class Board:
    """Prints progress events and, in a terminal, a live list of the active tasks with the cost so far."""

    def __init__(self, console: Console | None) -> None:
        self._console = console
        self._spinner = Spinner("dots")
        self._active: dict[str, tuple[State, str]] = {}
        self._ended = Counter[str]()
        self._cost, self._to_do, self.run = 0.0, 0, ""
        self._waits: set[str] = set()

    def hear(self, event: Progress) -> None:
        self.run = event.run or self.run
        self._cost += event.cost_usd
        self._to_do += event.to_do
        if event.task is not None and event.state in WORKING:
            attempt = (
                event.message
                if event.event == "attempt_started"
                else self._active.get(event.task, (0, ""))[1]
            )
            self._active[event.task] = (event.state, attempt)
        elif event.task is not None and event.state and self._active.pop(event.task, None):
            self._ended[event.state] += 1
        if not event.message or event.message in self._waits:
            return
        if event.event == "wait_started":  # Many tasks wait for the same thing.
            self._waits.add(event.message)
            event = replace(event, task=None)
        if self._console is None:
            warn(
                news(event)
                + (f" [{dollars(self._cost)} so far]" if event.event == "graded" and self._cost else "")
            )
        elif event.event != "attempt_started":
            self._console.print(
                Text(plain(news(event)), COLOURS.get(event.state or State.QUEUED, "")), soft_wrap=True
            )

    def __rich__(self) -> Group:
        active = list(self._active.items())[:LIVE_ROWS]
        rows = [
            f"  {state:<11}{one_line(task, 40)}  {one_line(attempt)}" for task, (state, attempt) in active
        ]
        ended = Counter(dict(self._ended))
        done = f"{ended.total()} of {self._to_do} done" if self._to_do else ""
        self._spinner.update(
            text=Text(" · ".join(filter(None, (done, tally(ended), dollars(self._cost)))), "bold")
        )
        return Group(*(Text(row, "cyan", no_wrap=True, overflow="ellipsis") for row in rows), self._spinner)


def watch(
    store: str | None,
    work: Callable[[Orchestrator], Coroutine[Any, Any, T]],
    as_json: bool = False,
    interrupted: str = INTERRUPTED,
    temporal: str | None = None,
) -> T:
    """Run `work` and show its progress. One Ctrl-C or SIGTERM stops it cleanly, and a second at once."""
    received: list[int] = []
    with ExitStack() as stack:
        console = Console(stderr=True) if sys.stderr.isatty() else None
        board = Board(console)
        orchestrator = stack.enter_context(Orchestrator(store, temporal=temporal, on_progress=board.hear))
        if console:
            stack.enter_context(Live(board, console=console, transient=True, refresh_per_second=8))
        try:
            return asyncio.run(_interruptible(work(orchestrator), received, console))
        except asyncio.CancelledError:
            pass
    interrupted = naming_run(interrupted, board.run) if board.run else interrupted
    warn(with_store(interrupted))
    if as_json:
        emit_json({"error": interrupted})
    raise typer.Exit(KILLED_BY + received[0])


async def _interruptible(work: Coroutine[Any, Any, T], received: list[int], console: Console | None) -> T:
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)

    def stop(number: int, _frame: object) -> None:
        if received or loop.is_closed():
            if console:
                console.show_cursor()
            os._exit(KILLED_BY + number)  # Children end with their owner, and the journal is already durable.
        received.append(number)
        loop.call_soon_threadsafe(task.cancel)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    return await task
