"""What each task adds to its run's totals, from which `stats` answers without reading the tasks.

A task is counted whenever it comes to rest. Its row keeps what it last added, so that counting it again
adds only the difference. Money is in billionths of a dollar.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial

from orchestrator.journal.database import NANO, Transaction
from orchestrator.journal.streams import query_in, read_history
from orchestrator.model import event as e
from orchestrator.model.attempt import Attempt
from orchestrator.model.errors import StoreError
from orchestrator.model.history import History

LONGEST_NAME = 200
"""PostgreSQL limits the size of a key."""
SEPARATOR = "\t"
_TIMED = (e.CallFinished, e.ToolsUsed, e.Worked)
Amounts = Counter[tuple[str, str, str]]
"""By workflow, subject and name. A subject is a word, with what it is about after `SEPARATOR`s."""
Counts = dict[str, dict[str, int]]


class RunningTotals:
    """Keeps the table of totals in step with the tasks that one transaction changes."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction, self._query = transaction, query_in(transaction)
        self._changes = defaultdict[tuple[int, str, str, str], int](int)

    def add(self, run: int, counted: str | None, sign: int = 1) -> None:
        for key, amount in amounts(counted).items():
            self._changes[run, *key] += sign * amount

    def recount(self, run: int, task: int, history: History | None = None) -> None:
        """Count a task again. Its history is read unless one is given that has all its costs."""
        [(before, spent)] = self._query("SELECT counted, spent FROM tasks WHERE key = ?", (task,))
        if history is None or spent != sum(round(call.cost_usd * NANO) for call in history.calls.values()):
            history = read_history(self._query, run, task)
        if (counted := count(history)) != before:
            self._transaction.execute("UPDATE tasks SET counted = ? WHERE key = ?", (counted, task))
            self.add(run, before, -1)
            self.add(run, counted)

    def index_failures(self, run: int, task: int, attempts: Iterable[Attempt]) -> None:
        """List a task under each reason for which the totals count one of its attempts as failed."""
        names = {short(name) for attempt in attempts for name in _failures(attempt)}
        if rows := [(run, name.removeprefix("other:"), task) for name in sorted(names)]:
            self._transaction.executemany(
                "INSERT INTO failures VALUES (?, ?, ?) ON CONFLICT DO NOTHING", rows
            )

    def recount_all(self) -> None:
        for run, task in self._query("SELECT run, key FROM tasks", ()):
            with suppress(StoreError):  # A damaged task must not keep the others from opening.
                history = read_history(self._query, run, task)
                self.recount(run, task, history)
                self.index_failures(run, task, history.attempts)
        self.save()

    def save(self) -> None:
        """Write the changes. Done last and in order, it cannot deadlock with another transaction."""
        if rows := sorted((*key, amount) for key, amount in self._changes.items() if amount):
            self._transaction.executemany(
                "INSERT INTO totals VALUES (?, ?, ?, ?, ?) ON CONFLICT (run, workflow, subject, name) "
                "DO UPDATE SET amount = totals.amount + excluded.amount",
                rows,
            )


def count(history: History) -> str:
    """A task's part of the totals, as JSON for `amounts` to read."""
    counts: Counts = defaultdict(partial(defaultdict, int))
    if history.carried_from:
        counts["tasks"]["carried"] = 1
    else:
        _count_task(counts, history)
        _count_attempts(counts, history)
    kept = {subject: {name: n for name, n in names.items() if n} for subject, names in counts.items()}
    return json.dumps([short(history.workflow.name), kept], separators=(",", ":"))


@lru_cache(maxsize=64)
def amounts(counted: str | None) -> Mapping[tuple[str, str, str], int]:
    workflow, counts = json.loads(counted) if counted else ("", {})
    return {(workflow, subject, name): n for subject in counts for name, n in counts[subject].items()}


@lru_cache(maxsize=256)
def short(name: str) -> str:
    """A name of the user's as the totals keep it."""
    return " ".join(name[:LONGEST_NAME].replace("\0", " ").split())


def _count_task(counts: Counts, history: History) -> None:
    tasks, approved = counts["tasks"], None if history.first_pass else history.accepted
    counts["states"][history.state] = 1
    events = [entry.event for entry in history.entries]
    seconds = sum(each.seconds for each in events if isinstance(each, _TIMED))
    counts["seconds"][f"{round(seconds, 3):.3g}"] = 1  # Rounded, so that few rows give the median.
    tasks["milliseconds"] = round(seconds * 1000)
    tasks["gate"], tasks["human"] = int(bool(history.first_pass)), int(bool(approved))
    tasks["taken_back"] = int(bool(history.first_pass) and not _standing_pass(history))
    tasks["handoffs"] = min(history.handoffs, 1)
    tasks["estimated"] = int(any(call.cost_estimated and call.cost_usd for call in history.calls.values()))
    for call in history.calls.values():
        counts["calls"][call.started.role] += call.reply is not None
        counts["cost"][call.started.role] += round(call.cost_usd * NANO)
    asked = False
    for event in events:
        if type(event) is e.CallFinished:
            asked = asked or "/judge/" in event.call
            tasks["judge_tool_turns"] += "/judge/" in event.call and event.reply.stop == "tool_use"
        elif type(event) is e.Graded:
            tasks["verdicts"] += asked and event.grade.judge is not None
            asked = False
        elif type(event) is e.Paused:
            tasks["judge_pauses"] += event.cause == "judge"


def _count_attempts(counts: Counts, history: History) -> None:
    """Count the attempts that workers made in this run, by rung and by number, and why they failed."""
    numbers = {entry.event.number for entry in history.entries if type(entry.event) is e.AttemptStarted}
    made, ladder = [each for each in history.attempts if each.number in numbers], history.workflow.ladder
    top = f"{len(ladder)}{SEPARATOR}{short(ladder[-1].worker.use)}"
    standing = _standing_pass(history)
    passed = standing or history.first_pass
    for attempt in made:
        rung = counts[SEPARATOR.join(("rung", str(attempt.rung), short(attempt.worker), top))]
        replies = [call.reply for call in attempt.calls if call.reply and call.started.role == "worker"]
        # The tester is paid once, whichever rung comes first.
        cost = sum(call.cost_usd for call in attempt.calls if call.started.role != "tester")
        ended = attempt.action is not None
        for step in (rung, counts[f"attempt{SEPARATOR}{attempt.number}"]):
            step["tasks"] |= ended
            step["attempts"] += ended
            step["accepted"] += attempt is passed
            step["worker_calls"] += len(replies)
            step["cost"] += round(cost * NANO)
        if attempt is standing and max(each.rung for each in made) < len(ladder):
            counts["tasks"]["saved"] = rung["saved"] = 1
            for kind, tokens in (pair for reply in replies for pair in reply.usage or ()):
                rung[kind] += tokens
        elif attempt is history.accepted and not history.first_pass:
            counts["tasks"]["overruled"] += attempt.grade is not None
    for name in (name for attempt in history.attempts for name in _failures(attempt)):
        counts["failures"][short(name)] += 1


def _standing_pass(history: History) -> Attempt | None:
    """The attempt that the gate passed and that the task stands by, even while it is rechecked."""
    kept = history.accepted or history.rechecking
    return kept if history.first_pass and kept and kept.grade and kept.grade.passed else None


def _failures(attempt: Attempt) -> Iterator[str]:
    """Why an attempt did not pass: the names of `Grade.failures`, and other reasons as `other:NAME`."""
    grade = attempt.grade
    if attempt.failure:
        reply = next((call.reply for call in reversed(attempt.replayable("worker"))), None)
        stop = reply.stop if reply and reply.stop != "tool_use" else "out_of_turns"
        yield "other:gave_up" if attempt.failure.gave_up else f"other:{stop}"
    elif grade and not grade.passed:
        yield from (name if ":" in name else f"other:{name}" for name in grade.failures())
        if attempt.artifact and attempt.artifact.empty:
            yield "other:empty"
        elif grade.action == "sign_off":
            yield "other:sign_off"
        elif grade.is_unsure:
            yield "other:min_confidence"
        elif "under this workflow's min_score" in grade.critique:
            yield "other:min_score"
        elif not grade.failures():
            yield "other:low_score"
