"""What every rule is given, whether it is built in or a user's own."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from orchestrator.model.agent import ToolCall
from orchestrator.model.artifact import FileChange


@dataclass(frozen=True, slots=True)
class Work:
    """One attempt's work, as a rule sees it."""

    task_id: str
    text: str
    """The worker's reply: the work itself, or its report where it wrote files."""
    changes: tuple[FileChange, ...]
    """Each file's `path`, and its bytes `before` and `after`. A reply that is the work is one new file."""
    tool_calls: tuple[ToolCall, ...] | None
    """Each call's `name`, `input`, `command` and `writes`. None when the worker does not report them."""


Rule = Callable[[Work], Iterable[str] | None]
"""Gives the places where the work breaks it, or None if it had nothing to go on."""
