"""The package's exceptions. Bad work is not one of them outside the step that found it: it is a grade."""

import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from orchestrator.model.status import Remedy

PauseCause = Literal["outage", "setup", "judge", "tester", "budget"]
HandoffCause = Literal[
    "exhausted", "blocked", "gave_up", "too_large", "crashes", "ungraded", "sign_off", "disputed", "unsure",
    "outdated", "question",
]  # fmt: skip


@dataclass(frozen=True, slots=True)
class NextStep:
    """A command that an error suggests, by its arguments, and what that command does."""

    arguments: tuple[str, ...]
    does: str


class OrchestratorError(Exception):
    """Bad usage or input. The message says what is wrong, where, and the fix.

    Code that does not know the store gives the commands that help as `steps`, for a way in to spell.
    """

    def __init__(self, message: str = "", *steps: NextStep) -> None:
        super().__init__(message)
        self.message, self.steps = message, steps

    def worded(self, command: Callable[..., str]) -> str:
        """The message and its steps. `command` spells one, as `Location.command` does."""
        advice = (f"`{command(*step.arguments)}` {step.does}." for step in self.steps)
        return " ".join([self.message, *advice])

    def __str__(self) -> str:
        return self.worded(lambda *arguments: shlex.join(["orchestrator", *arguments]))


class InputError(OrchestratorError):
    """Every problem found in a user's input, each as `file:line: what is wrong, and the fix`."""

    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = tuple(problems)
        super().__init__("\n".join(self.problems))


class StoreError(OrchestratorError):
    """The journal could not be read or written. What it already holds is safe."""


class NoVerdict(OrchestratorError):
    """The judge broke, so the work has neither passed nor failed."""


class MissingExtra(OrchestratorError):
    """An optional dependency is not installed."""

    def __init__(self, what: str, extra: str) -> None:
        install = shlex.join([sys.executable, "-m", "pip", "install", f"grading-orchestrator[{extra}]"])
        super().__init__(f"{what} needs the `{extra}` extra. To add it: {install}")


class SetupError(Exception):
    """A program, variable, folder or setting is missing or wrong. The work is not to blame."""

    remedy: Remedy | None = None


class DiskFull(SetupError):
    """A command failed for lack of room."""

    remedy = "prune"


class Pause(Exception):
    """A step cannot go on, and the work is not to blame. The task pauses and spends no attempt."""

    def __init__(self, cause: PauseCause, reason: str, remedy: Remedy | None = None) -> None:
        super().__init__(reason)
        self.cause, self.reason, self.remedy = cause, reason, remedy


class NeedsPerson(Exception):
    """No further attempt or resume could help. The task is handed off."""

    def __init__(self, cause: HandoffCause, reason: str) -> None:
        super().__init__(reason)
        self.cause, self.reason = cause, reason


class UnusableWork(Exception):
    """What a worker left cannot be kept as an artifact: too large, or reaching out of its workspace."""


@contextmanager
def as_usage_error(doing: str) -> Iterator[None]:
    """Turn set-up and work errors into an OrchestratorError, for use where there is no task to pause."""
    try:
        yield
    except (SetupError, UnusableWork, OSError) as error:
        raise OrchestratorError(f"{doing}: {error}") from None
