"""Decides whether a failed call is tried again: at once, after a wait for its provider, or not at all."""

import random
import time
from dataclasses import dataclass

from orchestrator.agents.roster import AgentHandle
from orchestrator.model.agent import Fault
from orchestrator.model.errors import Pause

BACKOFF_SECONDS = (0.5, 1, 2, 4, 8)
LONGEST_BACKOFF = 60
"""A server that asks for a longer wait than this is having an outage."""
LONGEST_UNANNOUNCED = 8
"""A longer delay is a wait: the user is told of it, and `--wait 0` allows it only for a rate limit."""
USUAL_WAIT = 300
"""Without `--wait`, for a provider that has answered."""
POLL_SHARE, SHORTEST_POLL, LONGEST_POLL = 0.25, 2, 60
"""A provider that names no time is asked again after this share of its outage so far, within these bounds."""


@dataclass(frozen=True, slots=True)
class Delay:
    """The time before the next try. Only a wait for a provider has a `reason`, which the user is told."""

    seconds: float
    reason: str = ""


class Retries:
    """The tries of one turn."""

    def __init__(self, agent: AgentHandle) -> None:
        self._agent = agent
        self._backoff, self._answers = iter(BACKOFF_SECONDS), agent.pace.answers
        self._since: float | None = None

    def after(self, fault: Fault) -> Delay:
        """The delay that follows a fault. Raises Pause if there is to be no further try."""
        agent, now, asked = self._agent, time.time(), fault.retry_after
        if fault.rate_limited and self._answers != agent.pace.answers:  # Others get through, so this will.
            self._backoff, self._answers, self._since = iter(BACKOFF_SECONDS), agent.pace.answers, None
        if fault.cause == "outage":
            agent.down_since = agent.down_since or now
        self._since = self._since or agent.down_since or now
        longest = LONGEST_UNANNOUNCED if agent.wait == 0 and not fault.rate_limited else LONGEST_BACKOFF
        step = next(self._backoff, None) if fault.transient and (asked or 0) <= longest else None
        if step and (asked or 0) <= LONGEST_UNANNOUNCED:
            return Delay(step * random.uniform(0.75, 1) if asked is None else asked)
        deadline = self._since + self._patience(fault)
        if not step and now + (asked or 0) >= deadline:
            raise agent.failed(fault, _pause_for(fault, now))
        if asked:
            return Delay(asked, f"{fault.message} Waiting until {_clock(now + asked)}.")
        poll = min(max((now - self._since) * POLL_SHARE, SHORTEST_POLL), LONGEST_POLL)
        seconds = min(poll * random.uniform(0.75, 1), deadline - now)
        return Delay(seconds, f"{fault.message} Waiting for it until {_clock(deadline)} at the latest.")

    def _patience(self, fault: Fault) -> float:
        if fault.cause != "outage":
            return 0
        if self._agent.wait is not None:
            return self._agent.wait
        return USUAL_WAIT if self._agent.pace.answers and (fault.transient or fault.shared) else 0


def _pause_for(fault: Fault, now: float) -> Pause:
    if fault.cause != "outage" or not (fault.transient or fault.shared):
        return Pause(fault.cause, fault.message, fault.remedy)
    back = f" It is back at {_clock(now + fault.retry_after)}." if fault.retry_after else ""
    return Pause(fault.cause, fault.message + back, "wait")


def _clock(moment: float) -> str:
    """A local time to the next minute, with its date unless that is today."""
    then = time.localtime(moment + 59)
    return time.strftime("%H:%M %Z" if then[:3] == time.localtime()[:3] else "%Y-%m-%d %H:%M %Z", then)
