"""One function for each page, which gathers the data for the template of the same name."""

from orchestrator.journal import paging
from orchestrator.journal.index import TaskRef
from orchestrator.journal.paging import PAGE
from orchestrator.journal.scans import Scan
from orchestrator.measure.audits import audited_work
from orchestrator.model.errors import OrchestratorError, StoreError
from orchestrator.model.event import Labelled, events_of
from orchestrator.model.stamp import stamp
from orchestrator.model.status import UNDER_WAY, State
from orchestrator.reports.diffs import numbered
from orchestrator.runs.decisions import audit_note
from orchestrator.web.detail import budgets, detail
from orchestrator.web.visit import Context, Visit


def runs(visit: Visit) -> Context:
    found, before = visit.total(visit.state.api.runs), visit.query.get("after")
    start = next((at for at, each in enumerate(found, 1) if each.run == before), 0)
    return {"runs": found[start : start + PAGE], "more": len(found) > start + PAGE}


def run(visit: Visit) -> Context:
    summary, failures = visit.total(visit.state.summary, visit.query.get("run", ""))
    visit.pin(run=summary.run)
    filters = {name: visit.query.get(name) for name in ("state", "failing", "search", "after")}
    tasks = visit.state.api.tasks(summary.run, limit=PAGE + 1, **filters)
    page = {"tasks": tasks[:PAGE], "more": len(tasks) > PAGE, **filters}
    visit.current &= not any(each.state in UNDER_WAY for each in tasks)  # Steps are taken with no event.
    is_stopped = State.PAUSED in summary.states or summary.run in visit.state.interrupted()
    unfinished, seen = visit.total(visit.state.unfinished, summary.run) if is_stopped else ([], "")
    money = budgets(visit, visit.state.project.index.run(summary.run))
    return {
        "run": summary,
        "failures": failures,
        "unfinished": len(unfinished),
        "seen": seen,
        **money,
        **page,
    }


def task(visit: Visit) -> Context:
    return detail(visit, visit.query.get("task", ""))


def inbox(visit: Visit) -> Context:
    name, index = visit.query.get("task"), visit.state.project.index
    before, after = paging.waiting(index, index.task(name).key if name else 0)
    # Of several runs of the same files, only the latest is worth going on with.
    current = {source or run: run for run, source in reversed(paging.latest_runs(index))}.values()
    queue, recent = before + after, [visit.state.api.log(str(each)) for each in visit.decided()]
    context: Context = {"queue": queue, "recent": recent, "log": None, "current": current}
    context["sources"] = paging.sources(index, {each.run for each in queue})
    if not name and not queue:
        return context
    context |= detail(visit, name or queue[0].ref)
    later = [each.ref for each in after if each.ref != context["log"].ref]
    return context | visit.neighbours([each.ref for each in before], later)


def review(visit: Visit) -> Context:
    """The accepted work that nobody has reviewed. `next` keeps the place of work that has left the queue."""
    api, name = visit.state.api, visit.query.get("task")
    queue, recent = visit.total(api.to_review), [api.log(str(each)) for each in visit.decided()]
    sources = paging.sources(visit.state.project.index, {each.run for each in queue})
    context: Context = {"queue": queue, "recent": recent, "log": None, "sources": sources}
    if not name and not queue:
        return context
    context |= detail(visit, name or queue[0].ref)
    order, shown = [each.ref for each in queue], context["log"].ref
    at = next((order.index(each) for each in (shown, visit.query.get("next")) if each in order), 0)
    after = [each for each in order[at:] if each != shown]
    visit.pin(next=next(iter(after), None))
    return context | visit.neighbours(order[:at], after)


def audit(visit: Visit) -> Context:
    """The piece that the address names, else the first to label, else the list of samples."""
    state, scope = visit.state, visit.query.get("run")
    samples = visit.total(state.api.audits, scope)
    pieces = next((each.pieces for each in reversed(samples) if each.pending and not each.command), ())
    queue = [piece.ref for piece in pieces if piece.pending]
    last = next(((str(ref), label) for ref in visit.decided()[:1] if (label := _label_of(visit, ref))), None)
    context: Context = {"scope": scope, "queue": queue, "piece": None, "last": last, "most": PAGE}
    name = visit.query.get("task") or next(iter(queue), None)
    if not name or "list" in visit.query:
        wrong = paging.flagged(state.project.index, scope)
        flagged = [(each, state.project.look_up(each.ref)[1].label) for each in wrong]
        return context | {
            "stats": visit.total(state.api.stats, scope),
            "samples": samples,
            "flagged": flagged,
        }
    context |= _piece(visit, name)
    order = [piece.ref for piece in pieces]
    at = order.index(context["piece"]) if context["piece"] in order else -1
    before, after = ([ref for ref in part if ref in queue] for part in (order[: max(at, 0)], order[at + 1 :]))
    return context | visit.neighbours(before, after, scope)


def _piece(visit: Visit, name: str) -> Context:
    project = visit.state.project
    ref, passed = audited_work(project.journal, project.index.task(name), visit.query.get("work"))
    work, now = passed.accepted_work(), project.journal.history(ref)
    visit.pin(task=str(ref), work=work.hash)
    return {
        "piece": str(ref),
        "task": passed.task,
        "work": work.hash,
        "sheets": numbered(passed.task, work),
        "labels": now.labels(work.hash),
        "stands": bool(now.accepted) and now.accepted_work().hash == work.hash,
        "seen": stamp(now),
        "guidance": audit_note(now) or "",
    }


def _label_of(visit: Visit, task: TaskRef) -> Labelled | None:
    labels = events_of(Labelled, visit.state.project.journal.history(task).entries)
    return labels[-1] if labels else None


def stats(visit: Visit) -> Context:
    """A choice that cannot be met is explained under the form, which stays."""
    index, scope = visit.state.project.index, _scope(visit)
    runs, chosen = scope["run"], {name: scope[name] for name in ("since", "until", "workflow")}
    sources = dict(paging.latest_runs(index)) | paging.sources(index, runs)
    context: Context = {"scope": scope, "sources": sources, "stats": None, "problem": None}
    try:
        found = visit.total(visit.state.api.stats, runs, **chosen)
    except StoreError:
        raise
    except OrchestratorError as error:
        return context | {"problem": error.worded(visit.state.command)}
    failures = [
        (count, name if kind == "other" else f"{kind.removesuffix('s')}:{name}")
        for kind, names in found.failures
        for name, count in names.items()
    ]
    return context | {"stats": found, "failures": sorted(failures, key=lambda each: -each[0])}


def failed(visit: Visit) -> Context:
    """The tasks behind one bar of the commonest failures."""
    index, scope, name = visit.state.project.index, _scope(visit), visit.query.get("failing", "")
    after = index.task(visit.query["after"]).key if "after" in visit.query else 0
    scan = Scan(index, scope["run"], scope["since"], scope["until"])
    tasks = paging.with_keys(index, scan.failing(name, scope["workflow"], after, PAGE + 1))
    sources = paging.sources(index, {each.run for each in tasks})
    return {"failing": name, "tasks": tasks[:PAGE], "more": len(tasks) > PAGE, "sources": sources}


def _scope(visit: Visit) -> Context:
    """The runs or else the period, and the workflow, that the address chooses."""
    runs = tuple(filter(None, visit.query.get("run", "").split(",")))
    period = {name: None if runs else visit.query.get(name) for name in ("since", "until")}
    return {"run": runs, "workflow": visit.query.get("workflow"), **period}


PAGES = {"/": runs} | {f"/{page.__name__}": page for page in (run, task, inbox, review, audit, stats, failed)}
