"""Writes the messages of a landing's commits, and reads from them what a branch holds."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from orchestrator.journal.index import TaskRef
from orchestrator.model.history import History
from orchestrator.model.task import TaskSpec
from orchestrator.reports.wording import counted, proof_of, visible

SUBJECT_WIDTH = 72
TASK_TRAILER, WORK_TRAILER, REVERT_TRAILER = "Orchestrator-Task", "Orchestrator-Work", "Orchestrator-Reverts"

# Git's own reader sees only the last paragraph, and so only the last task of commits that were squashed.
_TRAILERS = re.compile(
    rf"^ *{TASK_TRAILER}: (?P<task>.+)\n *{WORK_TRAILER}: (?P<work>\w+)$|^ *{REVERT_TRAILER}: (?P<gone>.+)$",
    re.MULTILINE,
)


@dataclass(frozen=True, slots=True)
class Entry:
    """A commit that says that it holds the `work`, a hash, of the `task`, a RUN/ID."""

    task: str
    work: str
    commit: str
    parent: str
    replaces: bool
    """The parent holds earlier work of that task."""


def entries(log: Iterable[tuple[str, str, str]]) -> list[Entry]:
    """The latest entry of each task that has not been reverted, oldest first."""
    found: dict[str, Entry] = {}
    for commit, parent, message in log:
        for trailer in _TRAILERS.finditer(message):
            earlier = found.pop(trailer["task"] or trailer["gone"], None)
            if task := trailer["task"]:
                found[task] = Entry(task, trailer["work"], commit, parent, replaces=earlier is not None)
    return list(found.values())


def subject(task: TaskSpec) -> str:
    """The first sentence of the prompt, after the task's id if its prompt is shared by the rows of `each`."""
    prompt = task.prompt[task.preamble :]
    line = next((line for line in prompt.splitlines() if line.strip("# \t")), task.id)
    words = visible(" ".join(line.lstrip("# \t").split())).partition(". ")[0].removesuffix(".")
    subject = f"{visible(task.id)}: {words}" if task.row else words
    return subject if len(subject) <= SUBJECT_WIDTH else f"{subject[: SUBJECT_WIDTH - 1].rsplit(' ', 1)[0]}…"


def landing(ref: TaskRef, history: History) -> str:
    work, grade = history.accepted_work(), history.accepted and history.accepted.grade
    facts = ["Accepted by the gate" if history.accepted_by == "gate" else "Approved by a person"]
    if grade:
        passed = sum(result.passed for result in grade.checks)
        checked = f"{passed} of {counted(len(grade.checks), 'check')} passed" if grade.checks else ""
        facts += [f"score {grade.score:g}", checked, proof_of(grade)]
    evidence = f"{', '.join(filter(None, facts))}."
    return f"{subject(history.task)}\n\n{evidence}\n\n{TASK_TRAILER}: {ref}\n{WORK_TRAILER}: {work.hash}\n"


def reverting(entry: Entry, history: History, why: str) -> str:
    said = f"This takes out the task's work in commit {entry.commit}, since {why}."
    return f'Revert "{subject(history.task)}"\n\n{said}\n\n{REVERT_TRAILER}: {entry.task}\n'
