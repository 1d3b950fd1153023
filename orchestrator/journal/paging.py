"""Lists, filters and counts tasks. A page starts from a key, so its cost does not grow with the store."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.journal.index import IN_INBOX, Index, RunRef, TaskRef
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.status import RunName, State, TaskName, TaskStatus

PAGE = 50
LARGEST_PAGE = 10_000
LONGEST_SEARCH = 500
WALK = 500
REVISION_DEPTH = 500
OTHER_FAILURES = (
    *("tester", "gave_up", "empty", "sign_off", "min_score", "min_confidence", "low_score"),
    *("out_of_turns", "cut_off", "timed_out", "refused", "too_large", "unusable", "fault", "end"),
)
"""Why an attempt can fail, beside a dimension, a check or a rule."""
_MATCH = "lower(t.id || ' ' || t.title || ' ' || coalesce(t.reason, '')) LIKE lower(?) ESCAPE '!'"
_FAILED = "t.key IN (SELECT task FROM failures WHERE run = ? AND name = ?)"


@dataclass(frozen=True, slots=True)
class Listed(TaskStatus):
    """A task's status, with the start of its prompt or of its input row."""

    title: str

    def to_json(self) -> dict[str, Any]:
        return TaskStatus.to_json(self) | {"title": self.title}


def page(
    index: Index,
    run_name: RunName | None,
    state: str | None,
    failing: str | None,
    search: str | None,
    after: TaskName | None,
    limit: int,
) -> list[Listed]:
    """The first tasks after `after` that pass every filter."""
    if state is not None and state not in tuple(State):
        raise OrchestratorError(f"There is no state named {state!r}. Choose from: {', '.join(State)}.")
    if failing is not None and not (
        failing in OTHER_FAILURES or re.match("(dimension|check|rule):", failing)
    ):
        choices = f"dimension:NAME, check:NAME, rule:NAME, or one of: {', '.join(OTHER_FAILURES)}"
        raise OrchestratorError(f"failing is {failing!r}. Give {choices}.")
    if not 1 <= limit <= LARGEST_PAGE:
        raise OrchestratorError(f"limit is {limit}. It must be from 1 to {LARGEST_PAGE:,}.")
    if search and len(search) > LONGEST_SEARCH:
        raise OrchestratorError(f"search has {len(search):,} characters. Give at most {LONGEST_SEARCH}.")
    words = (search or "").replace("\0", " ").split()
    run, start = index.run(run_name), 0
    if after is not None:
        name = after.id if isinstance(after, TaskStatus) else after
        if not (last := index.task_in(run, name)):
            raise OrchestratorError(f"Run {run.id} has no task {name!r} to go on after.")
        start = last.key
    source, key = "tasks t", "t.key"
    filters: list[tuple[str, object]] = [("t.run = ?", run.key)]
    if failing:
        # CROSS JOIN makes SQLite start from the failures, which are already in order.
        source, key = "failures f CROSS JOIN tasks t", "f.task"
        filters = [("t.key = f.task AND f.run = ?", run.key), ("f.name = ?", failing)]
    filters.append(("t.dropped = ?", 0))
    if state:
        filters.append(("t.state = ?", str(state)))
    conditions, values = map(list, zip(*filters, (f"{key} > ?", start), strict=True))
    for word in words:
        patterns = _patterns(word)
        conditions.append(f"({' OR '.join([_FAILED, *[_MATCH] * len(patterns)])})")
        values += [run.key, word.lower(), *patterns]
    return _listed(index, f"{source} WHERE {' AND '.join(conditions)} ORDER BY {key} LIMIT ?", *values, limit)


def _patterns(word: str) -> set[str]:
    """The LIKE patterns for a word. SQLite folds only ASCII case, so other words get several spellings."""
    forms = [word] if word.isascii() else [word, word.lower(), word.upper(), word.capitalize()]
    return {"%" + re.sub("[!%_]", r"!\g<0>", form) + "%" for form in forms}


def waiting(index: Index, around: int) -> tuple[list[Listed], list[Listed]]:
    """A page of the inbox before the task key `around`, and a page from it on."""
    inbox = f"tasks t WHERE {IN_INBOX}"
    before = _listed(index, f"{inbox} AND t.key < ? ORDER BY t.key DESC LIMIT ?", around, PAGE)
    return before, _listed(index, f"{inbox} AND t.key >= ? ORDER BY t.key LIMIT ?", around, PAGE)


def flagged(index: Index, run: str | None) -> list[Listed]:
    """A page of the work that an audit found wrong, and that is still accepted."""
    source = (
        "bad_work b CROSS JOIN tasks t WHERE b.why = 'audit' AND t.state = 'accepted' "
        "AND t.fingerprint = b.fingerprint AND t.artifact = b.artifact AND t.run = b.run"
    )
    return _listed(index, source + (f" AND b.run = {index.run(run).key}" if run else "") + " LIMIT ?", PAGE)


def with_keys(index: Index, keys: Sequence[int]) -> list[Listed]:
    return _listed(index, f"tasks t WHERE t.key IN ({', '.join('?' * len(keys))})", *keys) if keys else []


def _listed(index: Index, source: str, *values: object) -> list[Listed]:
    titles: dict[int, str] = dict(index.query(f"SELECT t.key, t.title FROM {source}", values))
    keys = sorted(titles)
    statuses = index.statuses(f"t.key IN ({', '.join(map(str, keys))}) ORDER BY t.key") if keys else []
    return [Listed(**each.to_json(), title=titles[key]) for key, each in zip(keys, statuses, strict=False)]


def walk(index: Index, run: RunRef, state: str | None = None) -> Iterator[TaskRef]:
    """Every task of a run, or those in that state."""
    after, (also, values) = 0, (("AND t.state = ?", (state,)) if state else ("", ()))
    condition = f"t.run = ? AND t.dropped = 0 {also} AND t.key > ? ORDER BY t.key LIMIT {WALK}"
    while tasks := index.refs(condition, (run.key, *values, after)):
        yield from tasks
        after = tasks[-1].key


def failures(index: Index, run: RunRef) -> dict[str, int]:
    """How many tasks had an attempt fail for each reason. The commonest is first."""
    sql = "SELECT name, count(*) FROM failures WHERE run = ? GROUP BY name ORDER BY count(*) DESC, name"
    return dict(index.query(sql, (run.key,)))


def sources(index: Index, runs: Collection[str]) -> dict[str, str]:
    """The files of each of these runs."""
    sql = f"SELECT id, label FROM runs WHERE id IN ({', '.join('?' * len(runs))})"
    return dict(index.query(sql, tuple(runs))) if runs else {}


def latest_runs(index: Index) -> list[tuple[str, str]]:
    """A page of runs, each as its name and its files."""
    return index.query("SELECT id, label FROM runs ORDER BY coalesce(turn, key) DESC LIMIT ?", (PAGE,))


def count_waiting(index: Index) -> int:
    return int(index.query(f"SELECT count(*) FROM tasks t WHERE {IN_INBOX}")[0][0])


def revision(index: Index) -> str:
    """A text that changes when the store does. PostgreSQL may commit keys out of order, hence the count."""
    [row] = index.query(
        "SELECT max(key), count(*), (SELECT count(*) FROM runs) FROM events "
        f"WHERE key > (SELECT max(key) FROM events) - {REVISION_DEPTH}"
    )
    return "-".join(map(str, row))
