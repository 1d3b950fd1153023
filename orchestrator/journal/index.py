"""Queries on the tables of runs and tasks, which answer without reading any event."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from orchestrator.journal.database import NANO, Database, Row
from orchestrator.journal.location import Location
from orchestrator.journal.remedies import with_remedy
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.status import UNDER_WAY, WORKING, RunName, RunStatus, RunSummary, State, TaskStatus

WAITING = "t.state IN ('paused', 'handoff')"
IN_INBOX = f"{WAITING} AND t.superseded_by IS NULL AND t.dropped = 0"
IS_UNDER_WAY = f"t.state IN {tuple(map(str, UNDER_WAY))}"
STARTING_SECONDS = 60
"""How long a new run may take to get its driver."""
_TASKS = "FROM tasks t JOIN runs r ON r.key = t.run"
_FLAG = "SELECT min(why) FROM bad_work b WHERE b.fingerprint = {0}.fingerprint AND b.artifact = {0}.artifact"
_TURN = "coalesce(r.turn, r.key)"
"""Orders runs by when `run` last took them up."""
_NEEDED = "needs n JOIN tasks needed ON needed.id = n.needed AND needed.run = n.run"


@dataclass(frozen=True, slots=True)
class RunRef:
    """A run's key in the database, and its name."""

    key: int
    id: str


@dataclass(frozen=True, slots=True)
class TaskRef:
    """A task's key in the database, and its name."""

    run: RunRef
    key: int
    id: str

    def __str__(self) -> str:
        return f"{self.run.id}/{self.id}"


def timestamp(at: float) -> str:
    """Format seconds since the epoch as an ISO 8601 time in UTC."""
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")


class Index:
    """Finds and lists runs and tasks."""

    def __init__(self, database: Database, location: Location) -> None:
        self.query, self._database, self._location = database.query, database, location

    def run(self, name: RunName | None = None) -> RunRef:
        """The run of that name, or the latest."""
        name = name.run if isinstance(name, RunStatus | RunSummary) else name
        found = self._latest("id = ?", name) if name else self._latest("1 = 1")
        if found:
            return found
        command = self._location.command
        if name:
            raise OrchestratorError(f"There is no run named {name!r}. `{command('runs')}` lists them.")
        raise OrchestratorError(
            f"There are no runs in this store yet. Start one with `{command('run', 'FILE')}`."
        )

    def unfinished_run(self, *, handoffs: bool = False) -> RunRef | None:
        """The latest run with a task that is ready to drive or, with `handoffs`, waits for a person."""
        states = f"t.due = 1 UNION SELECT run FROM tasks t WHERE {IN_INBOX}" if handoffs else "t.due = 1"
        waiting = f"SELECT 1 FROM tasks t WHERE t.run = ? AND {IN_INBOX} LIMIT 1"
        for run in self._runs(f"key IN (SELECT run FROM tasks t WHERE {states})"):
            if self.ready(run, limit=1) or (handoffs and self.query(waiting, (run.key,))):
                return run
        return None

    def _latest(self, condition: str, *values: Any) -> RunRef | None:
        return next(iter(self._runs(condition, values, "LIMIT 1")), None)

    def _runs(self, condition: str, values: Sequence[Any] = (), limit: str = "") -> list[RunRef]:
        sql = f"SELECT key, id FROM runs r WHERE {condition} ORDER BY {_TURN} DESC {limit}"
        return [RunRef(*row) for row in self.query(sql, values)]

    def runs_of(self, names: Sequence[str]) -> list[RunRef]:
        """The runs of any of these files, the latest first."""
        marks = ", ".join("?" * len(names))
        return self._runs(f"key IN (SELECT run FROM inputs WHERE name IN ({marks}))", names) if names else []

    def inputs(self, run: RunRef) -> list[str]:
        """The run's files."""
        return [
            name for (name,) in self.query("SELECT name FROM inputs WHERE run = ? ORDER BY name", (run.key,))
        ]

    def is_reconciled(self, run: RunRef) -> bool:
        """False for a run of format 1 or 2 that `run` has not taken up since."""
        return bool(self.query("SELECT 1 FROM runs WHERE key = ? AND turn IS NOT NULL", (run.key,)))

    def forms(self, run: RunRef) -> dict[str, tuple[TaskRef, str | None]]:
        """Each task by its id, with the hash of the form that its history is known to agree with."""
        rows = self.query("SELECT key, id, form FROM tasks WHERE run = ?", (run.key,))
        return {name: (TaskRef(run, key, name), form) for key, name, form in rows}

    def fingerprints(self, run: RunRef) -> dict[str, str]:
        return dict(self.query("SELECT id, fingerprint FROM tasks WHERE run = ?", (run.key,)))

    def scripts(self, run: RunRef) -> list[tuple[TaskRef, str]]:
        """The tasks that name scripts, each with their hashes as JSON."""
        sql = "SELECT key, id, scripts FROM tasks WHERE run = ? AND scripts IS NOT NULL AND dropped = 0"
        return [(TaskRef(run, key, name), hashes) for key, name, hashes in self.query(sql, (run.key,))]

    def twins(self, task_id: str, fingerprint: str) -> list[TaskRef]:
        """The tasks of that id and fingerprint that no other has superseded, the latest first."""
        same = "t.id = ? AND t.fingerprint = ? AND t.superseded_by IS NULL"
        return self.refs(f"{same} ORDER BY {_TURN} DESC", (task_id, fingerprint))

    def successor(self, task: TaskRef) -> TaskRef:
        """The task that has taken over this one's accepted work. Otherwise this one."""
        later = "SELECT 1 FROM tasks o WHERE o.key = ? AND o.superseded_by = r.id AND o.artifact = t.artifact"
        found = self.refs(f"t.id = ? AND EXISTS ({later})", (task.id, task.key))
        return self.successor(found[0]) if found else task

    def alike(self, task_id: str, fingerprint: str) -> list[TaskRef]:
        """The tasks of that id and fingerprint, even superseded ones."""
        return self.refs("t.id = ? AND t.fingerprint = ?", (task_id, fingerprint))

    def needing(self, task: TaskRef) -> list[TaskRef]:
        """The tasks that name this one in their `needs`."""
        return self.refs(
            "t.key IN (SELECT task FROM needs WHERE run = ? AND needed = ?)", (task.run.key, task.id)
        )

    def tried_beside(self, task: TaskRef) -> list[TaskRef]:
        """The other tasks of its run that have made an attempt."""
        return self.refs("t.run = ? AND t.key <> ? AND t.attempts > 0", (task.run.key, task.key))

    def is_dropped(self, task: TaskRef) -> bool:
        return bool(self.query("SELECT 1 FROM tasks WHERE key = ? AND dropped = 1", (task.key,)))

    def unmet_needs(self, task: TaskRef) -> list[TaskStatus]:
        needed = "SELECT needed FROM needs WHERE run = ? AND task = ?"
        condition = f"t.id IN ({needed}) AND t.run = ? AND t.state <> 'accepted' ORDER BY t.key"
        return self.statuses(condition, (task.run.key, task.key, task.run.key))

    def has_needs_met(self, task: TaskRef) -> bool:
        return bool(self.query("SELECT 1 FROM tasks WHERE key = ? AND unmet = 0", (task.key,)))

    def task(self, name: str | TaskStatus) -> TaskRef:
        """Find a task by `RUN/ID`, or by its id in the latest run that has it."""
        if not isinstance(name, str | TaskStatus):
            raise OrchestratorError(
                f"A task is named by its id or its TaskStatus, not by a {type(name).__name__}. "
                "Several go in as separate arguments, as in approve(*tasks)."
            )
        name = name.ref if isinstance(name, TaskStatus) else name
        run, _, rest = name.partition("/")
        found = self.refs("r.id = ? AND t.id = ?", (run, rest)) if rest else []
        found = found or self.refs(f"t.id = ? ORDER BY t.dropped, {_TURN} DESC LIMIT 1", (name,))
        if not found:
            status = self._location.command("status")
            raise OrchestratorError(f"There is no task named {name!r}. `{status}` lists the latest run's.")
        return found[0]

    def task_in(self, run: RunRef, task_id: str) -> TaskRef | None:
        return next(iter(self.refs("t.id = ? AND t.run = ?", (task_id, run.key))), None)

    def named(self, run: str, task_id: str) -> TaskRef | None:
        return next(iter(self.refs("r.id = ? AND t.id = ?", (run, task_id))), None)

    def unsettled(self, run: RunRef | None = None) -> list[TaskRef]:
        """The tasks, of that run or of all, that are due or wait for a person."""
        where, values = (" AND t.run = ?", (run.key,)) if run else ("", ())
        # Two queries, since each has a partial index of its own.
        due, waiting = (self.refs(each + where, values) for each in ("t.due = 1", WAITING))
        return list(dict.fromkeys(due + waiting))

    def idle_since(self, at: float) -> list[RunRef]:
        """The runs in which nothing has happened since then."""
        return self._runs("(SELECT max(at) FROM events e WHERE e.run = r.key) < ?", (at,))

    def at_their_limit(self, run: RunRef) -> list[TaskRef]:
        """The run's tasks that are paused by their own budget, and not by the run's."""
        paused = "t.run = ? AND t.state = 'paused' AND t.dropped = 0"
        return self.refs(
            f"{paused} AND t.cause = 'budget' AND t.remedy <> 'budget' ORDER BY t.key", (run.key,)
        )

    def is_out_of_money(self, run: RunRef) -> bool:
        """Whether the run's budget has paused a task."""
        return bool(self.refs("t.run = ? AND t.state = 'paused' AND t.remedy = 'budget' LIMIT 1", (run.key,)))

    def count_runs(self) -> int:
        return int(self.query("SELECT count(*) FROM runs")[0][0])

    def refs(self, condition: str, values: Sequence[Any] = ()) -> list[TaskRef]:
        """The tasks `t`, of runs `r`, that meet an SQL condition."""
        rows = self.query(f"SELECT r.key, r.id, t.key, t.id {_TASKS} WHERE {condition}", values)
        return [TaskRef(RunRef(run_key, run), key, task) for run_key, run, key, task in rows]

    def ready(self, run: RunRef, after: int = 0, limit: int = 500) -> list[TaskRef]:
        """A page of the tasks that are due, and whose needs are all accepted."""
        condition = "t.run = ? AND t.due = 1 AND t.unmet = 0 AND t.key > ? ORDER BY t.key LIMIT ?"
        return self.refs(condition, (run.key, after, limit))

    def interrupted(self, only: RunRef | None = None) -> list[str]:
        """The runs, of all or of that one, that have tasks ready and no process that works on them."""
        due = "SELECT 1 FROM tasks t WHERE t.run = r.key AND t.due = 1 AND t.unmet = 0"
        rows = self.query(
            "SELECT key, id, driver FROM runs r WHERE (driver IS NOT NULL OR created < ?) "
            f"AND EXISTS ({due} AND NOT {WAITING})"
            + " AND key NOT IN (SELECT run FROM dispatched_runs)" * self._database.remote
            + (f" AND key = {only.key}" if only else ""),
            (time.time() - STARTING_SECONDS,),
        )
        return [run for key, run, driver in rows if not self._is_driven(key, driver)]

    def _is_driven(self, run: int, driver: str | None) -> bool:
        owners = self.query("SELECT DISTINCT owner FROM tasks WHERE run = ? AND due = 1", (run,))
        return any(self._database.alive(owner) for (owner,) in [(driver,), *owners] if owner)

    def latest_tried(self, run: RunRef, limit: int) -> list[TaskRef]:
        """The run's last tasks that have made an attempt or spent money."""
        tried = "t.run = ? AND (t.attempts > 0 OR t.spent > 0) ORDER BY t.key DESC LIMIT ?"
        return self.refs(tried, (run.key, limit))

    def doomed(self, run: RunRef) -> list[tuple[TaskRef, str]]:
        """The queued tasks that need a rejected or cancelled task, each with a reason that says so."""
        # CROSS JOIN holds SQLite to this order, which starts from the few and not from all that wait.
        rows = self.query(
            "SELECT t.key, t.id, needed.id, needed.state FROM tasks needed CROSS JOIN needs n "
            "CROSS JOIN tasks t WHERE needed.run = ? AND needed.state IN ('rejected', 'cancelled') "
            "AND n.run = needed.run AND n.needed = needed.id AND t.key = n.task AND t.state = 'queued'",
            (run.key,),
        )
        news = {
            TaskRef(run, key, task): f"it needs {needed}, which was {state}"
            for key, task, needed, state in rows
        }
        return list(news.items())

    def statuses(self, condition: str, values: Sequence[Any] = ()) -> list[TaskStatus]:
        """The tasks `t`, of runs `r`, that meet an SQL condition."""
        rows = self.query(
            "SELECT r.id, t.id, t.state, t.attempts, t.accepted_by, t.reason, t.cause, t.score, t.spent, "
            f"t.estimates, t.proved, t.delivered, ({_FLAG.format('t')}), t.superseded_by, t.remedy, "
            "t.checked, t.judged, t.reviewed, "
            "t.confidence, t.open_choice, t.owner, t.run, t.key, t.state = 'queued' AND EXISTS "
            f"(SELECT 1 FROM needs n WHERE n.run = t.run AND n.task = t.key) {_TASKS} WHERE {condition}",
            values,
        )
        statuses = {row[-2]: self._status(row) for row in rows}
        if any(each.state in (*WORKING, State.CANCELLED) for each in statuses.values()):
            for key, usd in self._reported("task").items():
                if status := statuses.get(key):
                    statuses[key] = replace(status, cost_usd=status.cost_usd + usd, cost_estimated=True)
        for run_key, key, owner in ((row[-3], row[-2], row[-4]) for row in rows):
            if owner and statuses[key].state in WORKING and self._database.alive(owner):
                statuses[key] = self._with_step(statuses[key], run_key, key)
        return list(statuses.values())

    def _reported(self, by: str) -> dict[int, float]:
        """What calls in flight say that they have cost so far, by the key of their `task` or `run`."""
        in_flight = "charges WHERE status = 'reserved' AND reported > 0"
        sql = f"SELECT {by}, sum(reported) FROM {in_flight} GROUP BY {by}"
        return {key: int(amount) / NANO for key, amount in self.query(sql)}

    def _with_step(self, status: TaskStatus, run: int, task: int) -> TaskStatus:
        sql = "SELECT at, seconds, text FROM steps WHERE run = ? AND task = ? ORDER BY key DESC LIMIT 1"
        for at, seconds, text in self.query(sql, (run, task)):
            return replace(status, doing=text, busy_seconds=round(seconds + max(0, time.time() - at), 1))
        return status

    def _status(self, row: Row) -> TaskStatus:
        run, task, state, attempts, by, reason, cause, score, spent, estimates = row[:10]
        proved, delivered, flagged, superseded_by, remedy = row[10:15]
        checked, judged, reviewed, confidence, open_choice = row[15:20]
        run_key, key, has_needs = row[-3:]
        reason = reason and with_remedy(reason, remedy, run, self._location)
        if has_needs:
            unmet = f"FROM {_NEEDED} WHERE n.run = ? AND n.task = ? AND needed.state <> 'accepted'"
            needs = self.query(f"SELECT needed.id, needed.state {unmet} ORDER BY needed.key", (run_key, key))
            if needs:
                cause, reason = "needs", "Waits for " + ", ".join(f"{name} ({now})" for name, now in needs)
        return TaskStatus(
            *(run, task, State(state), attempts, by, reason, cause, score, spent / NANO, estimates > 0),
            proved=None if proved is None else bool(proved),
            delivered=delivered,
            flagged=flagged,
            superseded_by=superseded_by,
            remedy=remedy,
            confidence=confidence,
            open_choice=open_choice,
            checked=checked,
            judged=bool(judged),
            reviewed=bool(reviewed),
        )

    def task_status(self, task: TaskRef) -> TaskStatus:
        return self.statuses("t.key = ?", (task.key,))[0]

    def run_status(self, run: RunRef, only: Sequence[TaskRef] | None = None) -> RunStatus:
        [(budget, spent, estimates)] = self.query(
            "SELECT budget, spent, estimates FROM runs WHERE key = ?", (run.key,)
        )
        tasks = (
            self.statuses("t.run = ? AND t.dropped = 0 ORDER BY t.key", (run.key,))
            if only is None
            else map(self.task_status, only)
        )
        interrupted = bool(self.interrupted(run))
        reported = self._reported("run").get(run.key, 0)
        cost, estimated = spent / NANO + reported, bool(estimates or reported)
        return RunStatus(run.id, budget / NANO, cost, estimated, tuple(tasks), interrupted)

    def overview(self) -> list[RunStatus]:
        """Each run with its tasks that no other run has superseded, if it has any. The latest is last."""
        current = "SELECT 1 FROM tasks t WHERE t.run = r.key AND t.superseded_by IS NULL AND t.dropped = 0"
        runs = map(self.run_status, reversed(self._runs(f"EXISTS ({current})")))
        return [
            replace(run, tasks=tuple(task for task in run.tasks if not task.superseded_by)) for run in runs
        ]

    def inbox(self) -> list[TaskStatus]:
        return self.statuses(f"{IN_INBOX} ORDER BY t.key")

    def states(self, run: RunRef) -> dict[str, int]:
        sql = "SELECT state, count(*) FROM tasks WHERE run = ? AND dropped = 0 GROUP BY state"
        return dict(self.query(sql, (run.key,)))

    def runs(self, only: RunRef | None = None) -> list[RunSummary]:
        """Every run, the latest first, or only that one."""
        where, values = ("WHERE key = ?", (only.key,)) if only else ("", ())
        sql = f"SELECT key, id, created, label, spent, estimates FROM runs r {where} ORDER BY {_TURN} DESC"
        stopped = self.interrupted(only)
        return [
            RunSummary(
                *(run, timestamp(at), label, spent / NANO, estimates > 0, self.states(RunRef(key, run))),
                interrupted=run in stopped,
            )
            for key, run, at, label, spent, estimates in self.query(sql, values)
        ]

    def end_notifiers(self, run: RunRef) -> list[dict[str, Any]]:
        """The notifiers that any of the run's tasks wants told of its end."""
        where = "run = ? AND end_notifiers IS NOT NULL AND dropped = 0"
        rows = self.query(f"SELECT DISTINCT end_notifiers FROM tasks WHERE {where}", (run.key,))
        return [notifier for (text,) in rows for notifier in json.loads(text)]

    def has_work_left(self, run: RunRef) -> bool:
        """Whether any task is being worked on, or could be, with no person's help."""
        ready = f"t.due = 1 AND t.unmet = 0 AND (t.owner IS NOT NULL OR NOT {WAITING})"
        under_way = f"{IS_UNDER_WAY} AND t.dropped = 0"  # An external worker's task is not due.
        sql = "SELECT 1 FROM tasks t WHERE t.run = ? AND {} LIMIT 1"
        return any(self.query(sql.format(each), (run.key,)) for each in (ready, under_way))

    def work_done(self, run: RunRef) -> list[int]:
        """Totals that change when a run gets further, and not when a person only settles a handoff."""
        [totals] = self.query(
            "SELECT count(*), sum(attempts), sum(spent), count(CASE WHEN state = 'paused' THEN 1 END), "
            "count(CASE WHEN accepted_by = 'gate' THEN 1 END) FROM tasks WHERE run = ?",
            (run.key,),
        )
        return [int(total or 0) for total in totals]

    def count_owned(self, run: RunRef) -> int:
        """How many of the run's tasks are being worked on."""
        sql = "SELECT count(*) FROM tasks WHERE run = ? AND due = 1 AND owner IS NOT NULL"
        return int(self.query(sql, (run.key,))[0][0])

    def funds(self, run: RunRef) -> tuple[float, float, float]:
        """The run's budget, what it has spent, and what calls in flight have reserved."""
        [(budget, spent, reserved)] = self.query(
            "SELECT budget, spent, reserved FROM runs WHERE key = ?", (run.key,)
        )
        return budget / NANO, spent / NANO, reserved / NANO
