"""A person's review of accepted work: what they are shown, and their mark."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from orchestrator.journal.commit import Commit
from orchestrator.journal.index import TaskRef
from orchestrator.model.errors import NextStep, OrchestratorError
from orchestrator.model.event import Marked
from orchestrator.model.grade import Grade
from orchestrator.model.history import History
from orchestrator.model.status import TaskName, TaskStatus
from orchestrator.project import Project
from orchestrator.reports.diffs import FileView, numbered
from orchestrator.runs.decisions import person
from orchestrator.system.secrets import mask


@dataclass(frozen=True, slots=True)
class Review(TaskStatus):
    """A task's status, with all that a person needs to review its accepted work."""

    seen: str
    """Names this very work for this very request. `mark` and `send_back` take it."""
    attempt: int
    prompt: str
    row: dict[str, Any] | None
    criteria: tuple[str, ...]
    guidance: tuple[str, ...]
    """What people told the worker beyond the task, and the questions that they answered."""
    files: tuple[FileView, ...]
    """The diff, or the files or the text that are the work."""
    account: str
    """What the worker says of it. Empty where its reply is the work."""
    grade: Grade | None
    """It has the checks, the proof and the judge's reservations."""

    def to_json(self) -> dict[str, Any]:
        return dict(to_jsonable_python(self))


def review(project: Project, task: TaskName) -> Review:
    ref = current(project, task)
    history = project.journal.history(ref)
    work = history.accepted_work()
    assert history.accepted and history.seal
    return Review(
        **project.index.task_status(ref).to_json(),
        seen=history.seal,
        attempt=history.accepted.number,
        prompt=history.task.prompt[history.task.preamble :],
        row=history.task.row,
        criteria=history.task.criteria,
        guidance=tuple(_guidance(history)),
        files=tuple(numbered(history.task, work)),
        account="" if work.kind == "text" else mask(work.text).strip(),
        grade=history.accepted_grade,
    )


def _guidance(history: History) -> Iterator[str]:
    for each in history.guidance:
        if each.question:
            yield f"The worker asked: {each.question}"
        yield each.text or "It was left to decide."
    request = history.accepted and history.accepted.request
    if request and request.guidance:
        yield request.guidance


def mark(project: Project, task: TaskName, seen: str, reviewed: bool) -> TaskStatus:
    ref = current(project, task)

    def work(commit: Commit) -> None:
        # The mark comes first, since that locks the task. A refusal undoes it.
        require_seal(commit.mark(ref, Marked(seal=seen, by=person(), reviewed=reviewed)), seen, "mark")

    project.journal.commit(work)
    return project.index.task_status(ref)


def current(project: Project, task: TaskName) -> TaskRef:
    """The task of that name, or the one that has taken over its work."""
    return project.index.successor(project.index.task(task))


def require_seal(history: History, seen: str, action: str) -> None:
    """Raise unless the accepted work is the one that the person has `seen`."""
    if history.seal is None or history.seal != seen:
        now = "it has other work now" if history.accepted else f"it is {history.state} now"
        raise OrchestratorError(
            f"Cannot {action} {history.task.id}, which has changed since you looked: {now}.",
            NextStep(("log", history.task.id), "says what happened"),
        )
