"""What tokens cost, and how many a prompt holds."""

import json
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache, partial

from orchestrator.bundled import CONFIGS
from orchestrator.model.agent import Price, Prompt, Quote, Usage

MILLION = 1_000_000
CACHE_WRITE_PREMIUM = 1.25
BYTES_PER_TOKEN = 4
"""Typical of English and code. Good for an estimate; a bound must allow a token for each byte."""
FRAMING_TOKENS = 50
"""What a server wraps around one message or one tool result."""
PREAMBLE_TOKENS = 1000
"""The instructions that a server adds for tools or for structured output."""

Tariff = Callable[[Usage], float]
"""The dollars for one call."""


def cost(price: Price, usage: Usage) -> float:
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input * CACHE_WRITE_PREMIUM if price.cache_write is None else price.cache_write
    tokens = usage.input_tokens * price.input + usage.output_tokens * price.output
    cached = usage.cache_read_tokens * read + usage.cache_write_tokens * write
    return price.call + (tokens + cached) / MILLION


def list_price(model: str, provider: str | None = None, url: str | None = None) -> Tariff | None:
    """The published tariff: from `configs/prices.yaml`, else from genai-prices."""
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
def _bundled() -> dict[str, Price]:
    import yaml

    table = yaml.safe_load((CONFIGS / "prices.yaml").read_bytes())
    return {pattern: Price(**price) for pattern, price in table.items()}


def _published(model: str, provider: str | None, url: str | None, usage: Usage) -> float:
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.total - usage.output_tokens,  # theirs includes the cached tokens
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
    )
    if url:
        return float(genai_prices.calc_price(counts, model, provider_api_url=url).total_price)
    return float(genai_prices.calc_price(counts, model, provider_id=provider).total_price)


def worst_case(tariff: Tariff, input_tokens: int) -> Quote:
    """Priced at the size of the prompt, since a long one can raise the rate of every token."""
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
    return -(-_size(text) // BYTES_PER_TOKEN)


def likely_usage(prompt: Prompt, answer: str) -> Usage:
    """For an agent that reports none."""
    history = (turn.reply.raw + "".join(result.output for result in turn.results) for turn in prompt.turns)
    asked = prompt.text + "".join(history)
    return Usage(input_tokens=likely_tokens(asked), output_tokens=likely_tokens(answer))


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
