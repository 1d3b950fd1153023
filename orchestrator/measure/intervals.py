"""Exact (Clopper-Pearson) bounds on a share."""

import math

from orchestrator.model.status import CONFIDENCE

TAIL = (1 - CONFIDENCE) / 2
BISECTIONS = 60
NEGLIGIBLE = 1e-17
MOST_LABELS = 10**6
GROWTH = 1.03


def upper_bound(wrong: int, total: int, risk: float) -> float:
    """The upper confidence bound on the true share of wrong work. `risk` must be under a half."""
    if wrong == total:
        return 1.0
    low, high = wrong / total, 1.0
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        if middle in (low, high):
            break
        low, high = (middle, high) if _at_most(wrong, total, middle) > risk else (low, middle)
    return high


def interval(wrong: int, total: int) -> tuple[float, float]:
    """The two-sided 95% interval."""
    return 1 - upper_bound(total - wrong, total, TAIL), upper_bound(wrong, total, TAIL)


def labels_needed(limit: float, share: float = 0, risk: float = TAIL) -> int | None:
    """About how many labels bring the bound within `limit` if `share` are wrong. None if none do."""
    total = math.ceil(min(math.log(risk) / math.log1p(-limit), MOST_LABELS + 1))
    while share < limit and total <= MOST_LABELS:
        wrong = math.ceil(share * total)
        if wrong < limit * total and _at_most(wrong, total, limit) <= risk:
            return total
        total = math.ceil(total * GROWTH)
    return None


def _at_most(wrong: int, total: int, share: float) -> float:
    """The chance of at most `wrong` in `total`, for a true `share` above `wrong / total`."""
    ways = math.lgamma(total + 1) - math.lgamma(wrong + 1) - math.lgamma(total - wrong + 1)
    term = tail = math.exp(ways + wrong * math.log(share) + (total - wrong) * math.log1p(-share))
    for count in range(wrong, 0, -1):
        term *= count * (1 - share) / ((total - count + 1) * share)
        tail += term
        if term <= tail * NEGLIGIBLE:
            break
    return tail
