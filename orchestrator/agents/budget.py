"""Prices calls, and fits each call into the money, tokens and time that its task and run have left."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import Any

from orchestrator.bundled import CONFIGS, read_bundled
from orchestrator.model.agent import PriceSpec, Prompt, Quote, Request, Usage
from orchestrator.model.errors import Pause
from orchestrator.model.history import History

MILLION = 1_000_000
CACHE_WRITE_PREMIUM = 1.25
BYTES_PER_TOKEN = 4
"""Typical of English and code. Good for an estimate; a bound must allow a token for each byte."""
FRAMING_TOKENS = 50
"""What a server wraps around one message or one tool result."""
PREAMBLE_TOKENS = 1000
"""The instructions that a server adds for tools or for structured output."""

CLOSED_VENDORS = ("anthropic", "openai", "google", "x-ai", "aws")
OPEN_WEIGHTS = re.compile(r"gpt-oss|gemma|llama|qwen|deepseek|mi[sx]tral", re.I)
"""Those vendors sell these too, but anyone can run them."""

Tariff = Callable[[Usage], float]
"""The dollars for one call."""

FEWEST_USEFUL_TOKENS = 1024
"""With less room than this, a reply would most likely be cut off and the money wasted."""


def cost(price: PriceSpec, usage: Usage) -> float:
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input * CACHE_WRITE_PREMIUM if price.cache_write is None else price.cache_write
    tokens = usage.input_tokens * price.input + usage.output_tokens * price.output
    cached = usage.cache_read_tokens * read + usage.cache_write_tokens * write
    return price.call + (tokens + cached) / MILLION


def list_price(model: str, provider: str | None = None, url: str | None = None) -> Tariff | None:
    """The function that prices a model's usage: from `configs/prices.yaml`, else from genai-prices."""
    for pattern, price in _bundled().items():
        if fnmatchcase(model, pattern):
            return partial(cost, price)
    tariff = partial(_published, model, provider, url)
    try:
        tariff(Usage())
    except LookupError:
        return None
    return tariff


@cache
def _bundled() -> dict[str, PriceSpec]:
    table = read_bundled(CONFIGS / "prices.yaml")
    return {pattern: PriceSpec(**price) for pattern, price in table.items()}


def _published(model: str, provider: str | None, url: str | None, usage: Usage) -> float:
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.prompt_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
    )
    seller: dict[str, Any] = {"provider_api_url": url} if url else {"provider_id": provider}
    return float(genai_prices.calc_price(counts, model, **seller).total_price)


def vendor_price(model: str) -> Tariff | None:
    """The price of a model that only its vendor can run, under any prefix that a proxy gives its name."""
    name = model.rpartition("/")[2]
    prices = (list_price(name, vendor) for vendor in CLOSED_VENDORS)
    return None if OPEN_WEIGHTS.search(name) else next(filter(None, prices), None)


def worst_case(tariff: Tariff, input_tokens: int) -> Quote:
    """The most that a call can cost, at the rates for a prompt of this size: a long one can raise them."""
    plain = tariff(Usage(input_tokens=input_tokens))
    cached = tariff(Usage(cache_write_tokens=input_tokens))
    output = tariff(Usage(input_tokens=input_tokens, output_tokens=MILLION)) - plain
    return Quote(fixed_usd=max(plain, cached), token_usd=output / MILLION, input_tokens=input_tokens)


def most_tokens(prompt: Prompt, image_tokens: int) -> int:
    """An upper bound on the prompt's tokens. Earlier turns count as what the server said they were."""
    tokens = _size(prompt.text) + FRAMING_TOKENS
    tokens += sum(image_tokens + _size(image.label) for image in prompt.images)
    if prompt.schema is not None:
        tokens += PREAMBLE_TOKENS + _size(json.dumps(dict(prompt.schema)))
    if prompt.tools:
        tokens += PREAMBLE_TOKENS + _size(repr(prompt.tools))
    for turn in prompt.turns:
        reply = turn.reply
        if reply.usage and not reply.cost_estimated:
            tokens = reply.usage.total + FRAMING_TOKENS
        else:
            tokens += _size(reply.raw) + FRAMING_TOKENS
        tokens += sum(_size(result.output) + FRAMING_TOKENS for result in turn.results)
    return tokens


def likely_tokens(text: str) -> int:
    return math.ceil(_size(text) / BYTES_PER_TOKEN)


def likely_usage(prompt: Prompt, answer: str) -> Usage:
    """Estimate the tokens of a call, for an agent that reports none."""
    history = (turn.reply.raw + "".join(result.output for result in turn.results) for turn in prompt.turns)
    asked = prompt.text + "".join(history)
    return Usage(input_tokens=likely_tokens(asked), output_tokens=likely_tokens(answer))


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


@dataclass(frozen=True, slots=True)
class CallLimits:
    """The limits of one call, and the money to reserve for it."""

    max_tokens: int
    timeout: float
    usd: float
    shortage: Pause | None = None
    """For a reply that is cut off because a limit lowered `max_tokens`."""
    usd_left: float | None = None
    used_up: Pause | None = None
    """For an agent CLI that spends all of `usd_left`, unless that is only a share of what is left."""


def out_of_time(history: History) -> Pause:
    return _at_task_limit("minutes", f"has used its {history.workflow.budget.minutes:g} minutes")


def _at_task_limit(key: str, what: str) -> Pause:
    return Pause("budget", f"The task {what}. Raise `budget.{key}` in the workflow.", "reload")


def _at_run_limit(what: str) -> Pause:
    return Pause("budget", f"The run {what}.", "budget")


def allow(
    history: History, request: Request, quote: Quote, run_budget: float, run_spent: float
) -> CallLimits:
    """Fit a call into the budgets, ignoring other calls' reservations. Raises Pause if it cannot fit."""
    budget, used = history.workflow.budget, history.used
    seconds = budget.minutes * 60 - used.seconds
    if seconds <= 0:
        raise out_of_time(history)
    at_limit: Callable[[str], Pause]
    if budget.usd - used.usd < run_budget - run_spent:
        limit, spent, at_limit = budget.usd, used.usd, partial(_at_task_limit, "usd")
    else:
        limit, spent, at_limit = run_budget, run_spent, _at_run_limit
    left = limit - spent
    room = _affordable(quote, left, spent)
    tokens = math.inf if budget.tokens is None else _token_room(quote, budget.tokens - used.tokens)
    shortage = None
    if tokens < min(room, request.max_tokens):
        room = tokens
        shortage = _at_task_limit("tokens", f"has used {used.tokens} of its {budget.tokens} tokens")
    elif room < request.max_tokens:
        shortage = at_limit(f"has spent ${spent:.4f} of ${limit:g}; the rest will not pay for a call")
    if shortage and room < FEWEST_USEFUL_TOKENS:
        raise shortage
    max_tokens = int(min(room, request.max_tokens))
    return CallLimits(
        max_tokens=max_tokens,
        timeout=min(request.timeout, seconds),
        usd=min(quote.fixed_usd + quote.token_usd * max_tokens, max(left, 0)),
        shortage=shortage,
        usd_left=left,
        used_up=at_limit(f"reached its ${limit:g} during a call"),
    )


def share(limits: CallLimits, fair: float, free: float) -> CallLimits:
    """Limit an agent CLI to what it reserves: its `fair` part, as far as that is `free` of other calls."""
    assert limits.usd_left is not None
    usd = max(limits.usd, min(fair, free, limits.usd_left))
    used_up = limits.used_up if usd >= limits.usd_left else None
    return replace(limits, usd=usd, usd_left=usd, used_up=used_up)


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
