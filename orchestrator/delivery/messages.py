"""Writes the messages of a landing's commits, and reads from them what a branch holds."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from orchestrator.journal.index import TaskRef
from orchestrator.model.history import History
from orchestrator.model.task import TaskSpec
from orchestrator.reports.github import account, evidence
from orchestrator.reports.wording import visible

SUBJECT_WIDTH = 72
TASK_TRAILER, WORK_TRAILER, REVERT_TRAILER = "Orchestrator-Task", "Orchestrator-Work", "Orchestrator-Reverts"

# Git's own reader sees only the last paragraph, and so only the last task of commits that were squashed.
_TRAILERS = re.compile(
    rf"^ *{TASK_TRAILER}: (?P<task>.+)\n *{WORK_TRAILER}: (?P<work>\w+)$|^ *{REVERT_TRAILER}: (?P<gone>.+)$",
    re.MULTILINE,
)
_ANY_TRAILER = re.compile(r"^ *(Orchestrator-\w+|[\w-]+-by|skip-checks):", re.MULTILINE | re.IGNORECASE)
_CLOSING = re.compile(
    r"\b((?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?)\s+(?=\S*(?:#|GH-|/issues/)\d)", re.IGNORECASE
)
_SENTENCE_END = re.compile(r"(?<!\b[A-Za-z]\.[a-z])\. (?![a-z])")
"""A full stop, unless it ends a word such as `e.g.` or the sentence goes on in lower case."""
_HEADING = re.compile(r"^#+ .*$", re.MULTILINE)
_SKIPPING = re.compile(r"\[((?:skip|no) (?:ci|actions)|(?:ci|actions) skip)\]", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Receipt:
    """A commit that says that it holds the `work`, a hash, of the `task`, a RUN/ID."""

    task: str
    work: str
    commit: str
    parent: str
    replaces: bool
    """The parent holds earlier work of that task."""


def receipts(log: Iterable[tuple[str, str, str]]) -> list[Receipt]:
    """The latest receipt of each task that has not been reverted, oldest first."""
    found: dict[str, Receipt] = {}
    for commit, parent, message in log:
        for trailer in _TRAILERS.finditer(message):
            earlier = found.pop(trailer["task"] or trailer["gone"], None)
            if task := trailer["task"]:
                found[task] = Receipt(task, trailer["work"], commit, parent, replaces=earlier is not None)
    return list(found.values())


def mentioned(log: Iterable[tuple[str, str, str]]) -> set[str]:
    """Each RUN/ID that some commit lands or reverts."""
    return {each["task"] or each["gone"] for _, _, message in log for each in _TRAILERS.finditer(message)}


def columns(task: TaskSpec) -> dict[str, str]:
    """The row that the task stands for, if any, as text under names in lower case."""
    row = task.whole_row or task.row or {}
    return {name.lower(): str(value).strip() for name, value in row.items() if value is not None}


def subject(history: History) -> str:
    """The first sentence of the prompt. Rows share a prompt, so each has its title or its account."""
    task = history.task
    words = _first_sentence(task.prompt[task.preamble :]) or task.id
    if title := columns(task).get("title"):
        words = title
    elif task.row:
        said = _HEADING.sub("", account(history))  # Such as "Summary", which every row would share.
        words = f"{task.id}: {_first_sentence(said) or words}"
    line = _inert(" ".join(words.split()))
    return line if len(line) <= SUBJECT_WIDTH else f"{line[: SUBJECT_WIDTH - 1].rsplit(' ', 1)[0]}…"


def landing(ref: TaskRef, history: History) -> str:
    trailers = f"{TASK_TRAILER}: {ref}\n{WORK_TRAILER}: {history.accepted_work().hash}\n"
    title = subject(history)
    if history.restart and history.restart.feedback:
        title = f'Address the feedback on "{title}"'
    return "\n\n".join(filter(None, [title, _inert(account(history)), evidence(history), trailers]))


def reverting(receipt: Receipt, history: History, why: str) -> str:
    said = f"This takes out the task's work in commit {receipt.commit}, since {why}."
    return f'Revert "{subject(history)}"\n\n{said}\n\n{REVERT_TRAILER}: {receipt.task}\n'


def _first_sentence(text: str) -> str:
    line = next((line for line in text.splitlines() if line.strip("# \t")), "")
    return _SENTENCE_END.split(" ".join(line.lstrip("# \t").split()))[0].removesuffix(".")


def _inert(text: str) -> str:
    """`text` with nothing in it that git, GitHub or `land` would act on."""
    text = _CLOSING.sub(r"\1 issue ", visible(text))
    return _SKIPPING.sub(r"(\1)", _ANY_TRAILER.sub(r"> \g<0>", text))
