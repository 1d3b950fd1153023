"""The package's exceptions. Bad work is not one of them outside the step that found it: it is a grade."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

PauseCause = Literal["outage", "setup", "judge", "tester", "budget"]
HandoffCause = Literal[
    "exhausted", "blocked", "gave_up", "too_large", "crashes", "ungraded", "sign_off", "disputed"
]


class OrchestratorError(Exception):
    """Bad usage or input. The message says what is wrong, where, and the fix."""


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
        super().__init__(f"{what} needs the `{extra}` extra. In a clone, run: pip install '.[{extra}]'")


class SetupError(Exception):
    """A program, variable, folder or setting is missing or wrong. The work is not to blame."""


class DiskFull(SetupError):
    """A command failed for lack of room."""


class Pause(Exception):
    """A step cannot go on, and the work is not to blame. The task pauses and spends no attempt."""

    def __init__(self, cause: PauseCause, reason: str) -> None:
        super().__init__(reason)
        self.cause, self.reason = cause, reason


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
