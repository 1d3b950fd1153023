"""The commands that a person may want to type next for a task."""

from collections.abc import Iterator

from orchestrator.model.history import History
from orchestrator.model.status import WORKING, State, TaskStatus


def next_commands(
    history: History, status: TaskStatus, name: str, options: tuple[str, ...], is_stopped: bool
) -> Iterator[tuple[str, ...]]:
    run, task = status.run, status.ref if name.startswith("-") else name
    if history.question:
        yield from (("retry", task, "--guidance", "ANSWER"), ("reject", task))
    elif history.state is State.HANDOFF:
        yield "retry", task, "--guidance", "..."
        if work := [attempt.number for attempt in history.standing if attempt.produced]:
            # Named where the last work is only what a failed attempt left behind.
            which = () if history.attempt_with_work(None)[0] in work else ("--attempt", str(work[-1]))
            yield from (("checkout", task, "fix", *which), ("submit", task, "fix"), ("approve", task, *which))
        yield "reject", task
    elif history.state is State.ACCEPTED and status.flagged:
        yield from (("retry", task, "--guidance", "..."), ("reject", task))
    elif history.state is State.ACCEPTED:
        yield "output", task
        if history.task.repo and not history.task.read_only:
            yield "land", task
        if history.task.repo or history.task.output:
            yield "apply", task
    elif history.awaits_submission:
        yield from (("submit", task, "PATH"), ("cancel", task))
    elif history.state is State.PAUSED:
        yield from _after_pause(history, task, run, options)
    elif history.state in WORKING:
        yield from _while_working(status, task, is_stopped)
    elif not history.is_doomed:
        yield from _undoing(history, task)


def _while_working(status: TaskStatus, task: str, is_stopped: bool) -> Iterator[tuple[str, ...]]:
    yield "log", task, "--follow"
    if status.doing:
        yield from (("output", task), ("retry", task, "--guidance", "..."))
    if is_stopped:
        yield "resume", status.run
    yield "cancel", task


def _undoing(history: History, task: str) -> Iterator[tuple[str, ...]]:
    if any(attempt.work for attempt in history.attempts):
        yield "approve", task
    yield "retry", task, "--guidance", "..."


def _after_pause(
    history: History, task: str, run: str, options: tuple[str, ...]
) -> Iterator[tuple[str, ...]]:
    yield "resume", run, *options
    if history.retry:
        yield "retry", task, "--worker", "AGENT"
        if any(attempt.work for attempt in history.standing):
            yield "approve", task
        yield "reject", task
    if not options:
        yield "resume", run, "--reload"
    if history.checks_cannot_run and not history.retry:
        yield from (("retry", task, "--guidance", "..."), ("reject", task))
    yield "cancel", task
