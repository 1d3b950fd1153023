"""Spaces out the calls to one provider, so that they stay under its rate limit."""

import asyncio
import math
import time
from collections import deque

FIRST_RATE = 20
"""Calls a second to an API at the start. Each answer adds one, until the first refusal."""
SLOWER = 0.88
"""After a refusal, calls go at this share of the rate that the provider was last seen to take."""
DOUBLING_SECONDS = 20
"""From there the rate climbs, slowly at first. It doubles in this time, and is free after three of them."""
REMEMBERED_CALLS = 30
REMEMBERED_SECONDS = 60
ROUNDING_SECONDS = 1
"""`retry-after` comes in whole seconds, so the limit may lift this much sooner."""


class Pace:
    """The limit that all calls to one provider share. It backs off on a refusal, and recovers."""

    def __init__(self, first_rate: float = math.inf) -> None:
        self.answers = 0
        self._first_rate = self._rate = first_rate
        self._slowed = -math.inf
        self._taken: deque[float] = deque(maxlen=REMEMBERED_CALLS)
        """When the latest calls that were not refused began."""
        self._last = self._held_until = -math.inf
        self._queue = asyncio.Lock()

    async def wait_to_call(self) -> float:
        """Wait until the next call may begin, and give that moment."""
        async with self._queue:
            while (left := max(self._last + self._gap(), self._held_until) - time.monotonic()) > 0:
                await asyncio.sleep(min(left, ROUNDING_SECONDS))
            self._last = time.monotonic()
            self._taken.append(self._last)
            return self._last

    def refused(self, began: float, hold: float) -> None:
        """Slow down for a call that met the limit, and send nothing for `hold` seconds."""
        now = time.monotonic()
        self._taken = deque((at for at in self._taken if at != began), REMEMBERED_CALLS)
        self._held_until = max(self._held_until, now + hold - ROUNDING_SECONDS)
        if not (taken := [at for at in self._taken if now - at < REMEMBERED_SECONDS]):
            self._slowed = -math.inf  # It takes no calls at all, which no rate would cure.
        elif began > self._slowed:  # Calls from before the last slowing say nothing of the present rate.
            self._rate = SLOWER * len(taken) / max(now - taken[0], ROUNDING_SECONDS)
            self._slowed = now + max(hold, ROUNDING_SECONDS)

    def _gap(self) -> float:
        if math.isinf(self._slowed):
            return 1 / (self._first_rate + self.answers)
        doublings = (max(time.monotonic() - self._slowed, 0) / DOUBLING_SECONDS) ** 2
        return math.pow(2, -doublings) / self._rate
