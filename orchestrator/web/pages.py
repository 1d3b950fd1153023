"""One function for each page, which gathers the data for the template of the same name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlencode

from orchestrator.journal import paging
from orchestrator.journal.paging import PAGE
from orchestrator.loop.machine import allows
from orchestrator.measure.audits import labels_of
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.history import History
from orchestrator.reports.diffs import FileView, compared, numbered
from orchestrator.reports.markup import titled
from orchestrator.reports.wording import resume_options
from orchestrator.web.state import WebState

T = TypeVar("T")
Context = dict[str, Any]


@dataclass(slots=True)
class Visit:
    """One request for a page."""

    state: WebState
    path: str
    query: Mapping[str, str]
    revision: str = ""
    current: bool = True
    """False once it has used a total from before `revision`. The browser then goes on asking."""

    def total(self, question: Callable[..., T], *arguments: object, **options: object) -> T:
        key = (question, *arguments, *options.items())
        value, current = self.state.total(key, self.revision, lambda: question(*arguments, **options))
        self.current &= current
        return value

    def here(self, **changes: object) -> str:
        """This page's address, with those parameters changed."""
        return link(self.path, **{**self.query, **changes})


def link(path: str, /, **parameters: object) -> str:
    """Names go in the query, since an id may hold slashes and dots."""
    query = urlencode({name: value for name, value in parameters.items() if value})
    return f"{path}?{query}" if query else path


def runs(visit: Visit) -> Context:
    found, before = visit.total(visit.state.api.runs), visit.query.get("after")
    start = next((at for at, each in enumerate(found, 1) if each.run == before), 0)
    return {"runs": found[start : start + PAGE], "more": len(found) > start + PAGE}


def run(visit: Visit) -> Context:
    summary, failures = visit.total(visit.state.summary, visit.query.get("run", ""))
    filters = {name: visit.query.get(name) for name in ("state", "failing", "search", "after")}
    tasks = visit.state.api.tasks(summary.run, limit=PAGE + 1, **filters)
    page = {"tasks": tasks[:PAGE], "more": len(tasks) > PAGE, **filters}
    return {"run": summary, "budget": visit.state.budget(summary.run), "failures": failures, **page}


def task(visit: Visit) -> Context:
    log = visit.state.api.log(visit.query.get("task", ""))
    history = visit.state.project.look_up(log)[1]
    numbers = [attempt.number for attempt in log.history]
    with_work = [number for number in numbers if history.attempts[number - 1].work]
    best = history.best if allows(history, "approve") else None
    default = log.accepted_attempt or (best.number if best else max(with_work or numbers, default=None))
    number = _chosen(visit, "attempt", numbers) or default
    others = [each for each in with_work if each != number] if number in with_work else []
    earlier = max((each for each in others if each < (number or 0)), default=None)
    against = _chosen(visit, "against", others) or earlier
    index = visit.state.project.index
    budget, spent, _ = index.funds(index.run(log.run))
    standing = [each.number for each in history.standing if each.work]
    return {
        "log": log,
        "history": history,
        "shown": log.history[number - 1] if number else None,
        "approvable": number in standing and allows(history, "approve"),
        "decidable": allows(history, "reject"),
        "budget": budget,
        "resume_options": resume_options(log, budget, spent),
        "others": others,
        "against": against,
        "changes": _changes(history, against, number) if against and number else None,
    }


def inbox(visit: Visit) -> Context:
    name, index = visit.query.get("task"), visit.state.project.index
    queue = paging.waiting(index, index.task(name).key if name else 0)
    # Of several runs of the same files, only the latest is worth going on with.
    current = {source or run: run for run, source in reversed(paging.latest_runs(index))}.values()
    context: Context = {"queue": queue, "recent": visit.state.recent(), "log": None, "current": current}
    if not name and not queue:
        return context
    # The address names the task, so that a refresh never puts another under the person's hand.
    visit.query = {**visit.query, "task": name or queue[0].ref}
    context |= task(visit)
    return context | _neighbours([each.ref for each in queue], context["log"].ref)


def audit(visit: Visit) -> Context:
    """The piece that the address names, else the first to label, else the list of samples."""
    state, scope = visit.state, visit.query.get("run")
    queue = [piece.ref for piece in visit.total(state.api.pending, scope)]
    context: Context = {"scope": scope, "queue": queue, "exhibit": None, "last": state.labelled, "most": PAGE}
    name = visit.query.get("task") or next(iter(queue), None)
    if not name or "list" in visit.query:
        context |= {"stats": visit.total(state.api.stats, scope)}
        context |= {"samples": visit.total(state.api.audits, scope)}
        return context | {"flagged": paging.flagged(state.project.index, scope)}
    visit.query = {**visit.query, "task": name}
    exhibit = state.api.exhibit(name)
    history = state.project.look_up(exhibit.ref)[1]
    shown = {"exhibit": exhibit, "history": history, "labels": labels_of(history)[: exhibit.labels]}
    sheets = numbered(history.task, history.accepted_work())
    return context | shown | {"sheets": sheets} | _neighbours(queue, name)


def stats(visit: Visit) -> Context:
    scope = visit.query.get("run")
    chosen = {name: visit.query.get(name) for name in ("since", "until", "workflow")}
    if scope:
        chosen |= {"since": None, "until": None}
    found = visit.total(visit.state.api.stats, scope, **chosen)
    failures = [
        (count, kind.removesuffix("s"), name)
        for kind, names in found.failures
        for name, count in names.items()
    ]
    failures.sort(key=lambda each: -each[0])
    latest = paging.latest_runs(visit.state.project.index)
    choices = {"runs": {run: f"{run} {titled(source)}" for run, source in latest}}
    choices["workflows"] = {name: name for name in found.workflows}
    return {"scope": scope, "stats": found, "failures": failures, **chosen, **choices}


PAGES = {"/": runs, "/run": run, "/task": task, "/inbox": inbox, "/audit": audit, "/stats": stats}


def _chosen(visit: Visit, name: str, numbers: list[int]) -> int | None:
    given = visit.query.get(name)
    if given is not None and given not in map(str, numbers):
        choices = ", ".join(map(str, numbers)) or "none yet"
        raise OrchestratorError(f"The address has {name}={given}. The attempts to choose from: {choices}.")
    return int(given) if given else None


def _changes(history: History, *numbers: int) -> list[FileView]:
    before, after = (history.attempts[number - 1].work for number in sorted(numbers))
    assert before and after
    return compared(history.task, before, after)


def _neighbours(queue: list[str], name: str) -> Context:
    at = queue.index(name) if name in queue else -1
    return {"previous": queue[at - 1] if at > 0 else None, "following": next(iter(queue[at + 1 :]), None)}
