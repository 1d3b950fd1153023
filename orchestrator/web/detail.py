"""Gathers what is shown of one task, on its own page or beside a queue."""

from orchestrator.journal.activity import read_draft
from orchestrator.journal.index import RunRef
from orchestrator.loop.machine import allows
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.history import History
from orchestrator.model.stamp import stamp
from orchestrator.model.status import UNDER_WAY, WORKING
from orchestrator.reports.comparison import compared
from orchestrator.reports.diffs import FileView, numbered
from orchestrator.reports.whereabouts import deliveries
from orchestrator.reports.wording import higher_budget, resume_options
from orchestrator.runs.decisions import audit_note
from orchestrator.web.visit import Context, Visit, link


def detail(visit: Visit, name: str) -> Context:
    project = visit.state.project
    log = visit.state.api.log(name)
    ref, history = project.look_up(log)
    if (
        log.state is not history.state
        or stamp(history) != log.seen
        or len(history.attempts) != len(log.history)
    ):
        return detail(visit, name)  # It changed between the two reads.
    numbers = [attempt.number for attempt in log.history]
    with_work = [each.number for each in history.attempts if each.work]
    number = _attempt_shown(visit, history, numbers, with_work)
    visit.pin(task=log.ref, attempt=number)
    others = [each for each in with_work if each != number] if number in with_work else []
    earlier = max((each for each in others if each < (number or 0)), default=None)
    against = _chosen(visit, "against", others) or earlier
    successor = project.index.successor(ref)
    allowed = {
        action for action in ("approve", "reject", "retry", "steer", "cancel") if allows(history, action)
    }
    if number not in with_work or number == log.accepted_attempt:
        allowed.discard("approve")
    # Steps are taken, and branches move, with no event.
    visit.current &= log.state not in UNDER_WAY and not any(each.branch for each in deliveries(history))
    is_live = bool(history.open_attempt) and number == history.next_attempt
    draft = read_draft(project.index.query, ref, history) if is_live else None
    return {
        "log": log,
        "history": history,
        "number": number,
        "shown": log.history[number - 1] if number in numbers else None,
        "allowed": allowed if successor == ref else set(),
        "successor": None if successor == ref else str(successor),
        "guidance": audit_note(history) or "",
        "resume_options": resume_options(log, *project.index.funds(ref.run)[:2]),
        "steps": visit.state.api.activity(log).steps if log.state in UNDER_WAY else (),
        "draft": numbered(history.task, draft) if draft else [],
        "others": others,
        "against": against,
        "changes": _changes(history, against, number) if against and number else None,
        "then": link("/task", task=log.ref),
        "ahead": [],
        **budgets(visit, ref.run, history),
    }


def budgets(visit: Visit, run: RunRef, shown: History | None = None) -> Context:
    """The run's budget, a higher one if that has paused a task, and a task that its own budget has paused."""
    project = visit.state.project
    budget, spent, _ = project.index.funds(run)
    stopped = project.index.at_their_limit(run)
    if shown and any(each.id == shown.task.id for each in stopped):
        at_limit: History | None = shown
    else:
        at_limit = project.journal.history(stopped[0]) if stopped else None
    return {
        "budget": budget,
        "suggested_budget": higher_budget(budget, spent) if project.index.is_out_of_money(run) else budget,
        "at_limit": at_limit and {"id": at_limit.task.id, "limits": _limits(at_limit)},
    }


def _limits(history: History) -> list[tuple[str, float, float]]:
    """Each limit of a task's budget, with what is used of it. The one that its pause names is first."""
    budget, used = history.workflow.budget, history.used
    limits = [("usd", used.usd, budget.usd), ("minutes", used.seconds / 60, budget.minutes)]
    if budget.tokens:
        limits.append(("tokens", used.tokens, budget.tokens))
    return sorted(limits, key=lambda each: f"`budget.{each[0]}`" not in (history.reason or ""))


def _attempt_shown(visit: Visit, history: History, numbers: list[int], with_work: list[int]) -> int | None:
    """The one in the address. Otherwise the one that is being made, or that a decision would take."""
    is_working = history.state in WORKING
    if visit.query.get("attempt") == str(len(numbers) + 1):  # It was named before it began.
        if is_working:
            return len(numbers) + 1
    elif chosen := _chosen(visit, "attempt", numbers):
        return chosen
    if is_working and (history.retry or not numbers):
        return history.next_attempt
    if with_work and not is_working and not history.question:
        return history.attempt_with_work(None)[0]
    return max(numbers, default=None)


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
