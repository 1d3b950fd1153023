"""How much of a call fits in what a task and its run have left."""

import math
from dataclasses import dataclass

from orchestrator.model.agent import Quote, Request
from orchestrator.model.errors import Pause
from orchestrator.model.history import History

FEWEST_USEFUL_TOKENS = 1024
"""With less room than this, a reply would most likely be cut off and the money wasted."""
RAISE_TASK_LIMIT = "Raise `budget.{}` in the workflow, then run `orchestrator resume --reload`."


@dataclass(frozen=True, slots=True)
class Allowance:
    """The limits of one call, and the money to reserve for it."""

    max_tokens: int
    timeout: float
    usd: float
    shortage: str = ""
    """Which limit lowered `max_tokens`, and how to raise it."""


def out_of_time(history: History) -> Pause:
    minutes = history.workflow.budget.minutes
    return Pause("budget", f"The task has used its {minutes:g} minutes. {RAISE_TASK_LIMIT.format('minutes')}")


def allow(history: History, request: Request, quote: Quote, run_budget: float, run_spent: float) -> Allowance:
    """Fit a call into the budgets, leaving others' reservations aside. Pauses when it cannot fit."""
    budget = history.workflow.budget
    seconds = budget.minutes * 60 - history.seconds
    if seconds <= 0:
        raise out_of_time(history)
    task_spent = history.cost_usd
    if budget.usd - task_spent < run_budget - run_spent:
        whose, limit, spent, fix = "task", budget.usd, task_spent, RAISE_TASK_LIMIT.format("usd")
    else:
        whose, limit, spent, fix = (
            "run",
            run_budget,
            run_spent,
            "Run `orchestrator resume --budget USD` with more.",
        )
    left = limit - spent
    room, shortage = _affordable(quote, left, spent), ""
    if room < request.max_tokens:
        shortage = (
            f"The {whose} has spent ${spent:.4f} of ${limit:g}; the rest will not pay for a call. {fix}"
        )
    if budget.tokens is not None and (tokens := _token_room(quote, budget.tokens - history.tokens)) < room:
        room = tokens
        fix = RAISE_TASK_LIMIT.format("tokens")
        shortage = f"The task has used {history.tokens} of its {budget.tokens} tokens. {fix}"
    if room < min(request.max_tokens, FEWEST_USEFUL_TOKENS):
        raise Pause("budget", shortage)
    max_tokens = int(min(room, request.max_tokens))
    usd = min(quote.fixed_usd + quote.token_usd * max_tokens, max(left, 0))
    return Allowance(
        max_tokens, min(request.timeout, seconds), usd, shortage if room < request.max_tokens else ""
    )


def _affordable(quote: Quote, left: float, spent: float) -> float:
    """The output tokens that `left` dollars pay for."""
    if left <= 0 and (spent or quote.soft):
        return 0
    if quote.fixed_usd > left + 1e-9 and not quote.soft:
        return 0
    return (left - quote.fixed_usd) / quote.token_usd if quote.token_usd else math.inf


def _token_room(quote: Quote, left: int) -> float:
    if quote.input_tokens:
        return left - quote.input_tokens
    return math.inf if left > 0 else 0
