"""Shows progress on standard error. Only a terminal needs rich, which is slow to import."""

import sys
from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from orchestrator.cli.output import COLOURS, one_line, plain, warn
from orchestrator.cli.status import tally
from orchestrator.model.status import WORKING, Progress, State
from orchestrator.reports.wording import dollars

if TYPE_CHECKING:
    from rich.console import Console, Group

LIVE_ROWS = 12


def _news(event: Progress) -> str:
    if event.task is None:
        return event.message
    return f"{one_line(event.task)}: {event.message}"


class Board:
    """Prints progress events and, in a terminal, a live list of the active tasks with the cost so far."""

    def __init__(self) -> None:
        self.console: Console | None = None
        if sys.stderr.isatty():
            from rich import console, spinner

            self.console, self._spinner = console.Console(stderr=True), spinner.Spinner("dots")
        self._active: dict[str, tuple[State, str]] = {}
        self._ended = Counter[str]()
        self._cost, self._to_do, self.run = 0.0, 0, ""
        self._waits: set[str] = set()

    def live(self) -> AbstractContextManager[object]:
        if self.console is None:
            return nullcontext()
        from rich.live import Live

        return Live(self, console=self.console, transient=True, refresh_per_second=8)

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
        if self.console is None:
            warn(
                _news(event)
                + (f" [{dollars(self._cost)} so far]" if event.event == "graded" and self._cost else "")
            )
        elif event.event != "attempt_started":
            from rich.text import Text

            self.console.print(
                Text(plain(_news(event)), COLOURS.get(event.state or State.QUEUED, "")), soft_wrap=True
            )

    def __rich__(self) -> "Group":
        from rich.console import Group
        from rich.text import Text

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
