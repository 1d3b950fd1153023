"""`inbox --review`: accepted work, piece by piece, with a key for each."""

import sys
from collections.abc import Iterator

import typer

from orchestrator.api import Orchestrator
from orchestrator.cli.log_view import grade_lines
from orchestrator.cli.output import join, one_line, say, styled
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.status import TaskStatus
from orchestrator.reports.diffs import FileView
from orchestrator.reports.wording import FLAGS, caveats
from orchestrator.runs.review import Review

KEYS = {"a": "mark it reviewed", "r": "send it back", "s": "skip", "u": "undo the last mark", "q": "quit"}
SIGNS = {"added": ("+", "green"), "removed": ("-", "red"), "same": (" ", None), "note": (" ", "cyan")}


class Sitting:
    """One pass over the work that waits for review. Each answer is recorded as it is given."""

    def __init__(self, orchestrator: Orchestrator) -> None:
        self._orchestrator = orchestrator
        self.marked: list[Review] = []
        self.sent_back: list[TaskStatus] = []
        self._skipped: set[str] = set()

    def hold(self) -> None:
        while piece := self._next():
            left = self._orchestrator.undelivered().to_review - len(self._skipped)
            say(*review_lines(piece, left))
            key, rest = _read_key()
            if key == "q":
                return
            try:
                self._act(piece, key, rest)
            except OrchestratorError as refusal:
                say(styled(str(refusal), "yellow"))

    def _next(self) -> Review | None:
        waiting = self._orchestrator.to_review(len(self._skipped) + 1)
        task = next((task for task in waiting if task.ref not in self._skipped), None)
        return self._orchestrator.review(task) if task else None

    def _act(self, piece: Review, key: str, rest: str | None) -> None:
        orchestrator = self._orchestrator
        if key == "a":
            orchestrator.mark(piece, seen=piece.seen)
            self.marked.append(piece)
        elif key == "r":
            guidance = _read_guidance() if rest is None else rest
            guidance = guidance or "\n".join(caveats(piece.grade))
            self.sent_back += orchestrator.send_back(piece, seen=piece.seen, guidance=guidance or None)
        elif key == "s":
            self._skipped.add(piece.ref)
        elif self.marked:
            last = self.marked.pop()
            orchestrator.mark(last, seen=last.seen, reviewed=False)


def _read_key() -> tuple[str, str | None]:
    """A key from a terminal, which drops what was typed ahead. From a pipe, a line: a key and any text."""
    say(styled("   ".join(f"[{key}] {action}" for key, action in KEYS.items()), bold=True))
    while True:
        if sys.stdin.isatty():
            try:
                key, rest = typer.getchar(), None
            except EOFError:
                return "q", None
        else:
            key, _, rest = (sys.stdin.readline() or "q").strip().partition(" ")
            if key.lower() not in KEYS:  # Otherwise each later answer would go to the wrong piece.
                raise OrchestratorError(f"{key!r} is no answer. Start each line with: {', '.join(KEYS)}.")
        if key.lower() in KEYS:
            return key.lower(), rest


def _read_guidance() -> str:
    say("What should change? Enter alone sends the judge's reservations, if it has any.")
    return sys.stdin.readline().strip()


def review_lines(piece: Review, left: int) -> Iterator[str]:
    """The gate's findings come last, so that a long diff does not push them off the screen."""
    yield from ("", styled(f"{one_line(piece.ref)} ({left:,} to go)", bold=True))
    yield from _quoted("Task", piece.prompt)
    yield from _quoted("Input", "\n".join(f"{name}: {value}" for name, value in (piece.row or {}).items()))
    yield from _quoted("Criteria", "\n".join(f"- {each}" for each in piece.criteria))
    yield from _quoted("Guidance", "\n".join(piece.guidance))
    for file in piece.files:
        yield from _file_lines(file)
    yield from _quoted("The worker's account", piece.account)
    yield styled(f"The gate, on attempt {piece.attempt} of {one_line(piece.id)}", dim=True)
    if piece.grade:
        yield from (join("  ", line) for line in grade_lines(piece.grade))
    if piece.flagged:
        yield styled(f"  {FLAGS[piece.flagged]}", "red", bold=True)


def _quoted(heading: str, text: str) -> Iterator[str]:
    if text:
        yield styled(heading, dim=True)
        yield from (f"  | {line}" for line in text.splitlines())


def _file_lines(file: FileView) -> Iterator[str]:
    yield styled(one_line(file.name), dim=True)
    for line in file.lines:
        sign, colour = SIGNS[line.kind]
        yield join(styled(f"{line.number or '':>5} ", dim=True), styled(f"{sign} {line.text}", colour))
