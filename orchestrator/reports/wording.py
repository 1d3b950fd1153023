"""How text, money and counts are shown: alike in a terminal, a page and an export. It is quick to import."""

import math
import re
from typing import TYPE_CHECKING

from orchestrator.model.status import TaskStatus

if TYPE_CHECKING:
    from orchestrator.model.grade import Finding, Grade

FLAGS = {"audit": "BAD: an audit found it wrong", "taken back": "BAD: it was taken back in another run"}
TASK_USD = 5
"""The usual budget of a task. With that much left in its run, any one of its calls fits."""
INTERRUPTED = "Interrupted: tasks are ready, and no process is working on them."
_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def visible(text: str) -> str:
    """Spell out the characters that a terminal obeys, that XML forbids, or that hide or reorder text."""
    return _UNSEEN.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def dollars(amount: float, estimated: bool = False) -> str:
    decimals = 2 if amount == 0 or amount >= 1 else 4
    return f"{'~' if estimated else ''}${amount:,.{decimals}f}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def doing(task: TaskStatus) -> str:
    """For how long a task has been busy, and what it does now. Empty if it is not busy."""
    return f"{duration(task.busy_seconds or 0)}  {task.doing}" if task.doing else ""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def proof(proved: bool | None, tests: int | None = None) -> str:
    """What tests say of a change. Empty where none ran."""
    if proved:
        return f"proved by {counted(tests, 'test') if tests else 'its tests'}"
    return "" if proved is None else "no test tells this change from no change"


def proof_of(grade: "Grade") -> str:
    """What tests say of graded work. An expectation that it changes does tell it from no change."""
    return "" if grade.sign_off and not grade.proved else proof(grade.proved, len(grade.proving_tests))


def score_of(grade: "Grade") -> str:
    """Empty where no judge gave a score and no rule took from it, since 100 would then say nothing."""
    return f"score {grade.score:g}" if grade.judge is not None or grade.rules.violations else ""


def verdict_of(grade: "Grade") -> str:
    return ", ".join(filter(None, (grade.verdict, score_of(grade))))


def grounds(task: TaskStatus) -> list[str]:
    """Why a task's work was accepted: who vouches for it, and what was checked."""
    said = []
    if task.accepted_by == "human":
        said.append("approved by a person")
    elif task.reviewed:
        said.append("reviewed")
    said.append(task.checked or "no check")
    said.append(f"score {task.score:g}" if task.judged else "no judge")
    return list(filter(None, (*said, sureness(task.confidence))))


def sureness(confidence: float | None) -> str:
    return "" if confidence is None else f"confidence {confidence:g}"


def finding_line(finding: "Finding") -> str:
    place = finding.location and f" at {finding.location}"
    return f"{finding.dimension}{place}: {finding.issue or finding.fix}"


def caveats(grade: "Grade | None") -> list[str]:
    """What a reader of accepted work should know: each reservation, and any open choice."""
    if grade is None:
        return []
    lines = [f"Reservation on {finding_line(each)}" for each in grade.reservations]
    return [*lines, f"Open choice: {grade.open_choice}"] if grade.open_choice else lines


def standing(task: TaskStatus) -> list[str]:
    """What a reader should know of a task: what speaks against it, its proof, and where its work has gone."""
    superseded = task.superseded_by and f"superseded by run {task.superseded_by}"
    return list(filter(None, (FLAGS.get(task.flagged or ""), superseded, proof(task.proved), task.delivered)))


def higher_budget(budget: float, spent: float) -> int:
    """What to suggest for a run that has reached its budget."""
    return math.ceil(max(2 * budget, spent + TASK_USD))


def resume_options(task: TaskStatus, budget: float, spent: float) -> tuple[str, ...]:
    """The options with which `resume` gets a paused task past what stopped it."""
    if task.remedy == "budget":
        return "--budget", str(higher_budget(budget, spent))
    return ("--reload",) if task.cause == "budget" else ()
