"""The one protocol that workers and judges share, and the replies that every back end needs."""

import json
from collections.abc import Mapping
from typing import Any, Protocol

from orchestrator.model.agent import Fault, Quote, Reply, Request
from orchestrator.workspace.secrets import mask

TAIL_LIMIT = 2000
"""The characters of a program's complaint that a fault keeps."""

Json = dict[str, Any]


class Backend(Protocol):
    """A worker or a judge. The loop owns retries, budgets and records; an agent makes one try."""

    takes_tools: bool
    """It edits a repository only through `Prompt.tools`."""
    sees_images: bool

    def problem(self) -> str | None:
        """What would stop every call, and the fix. It uses no network and spends nothing."""

    def quote(self, request: Request) -> Quote:
        """The most that `call` can cost."""

    async def call(self, request: Request) -> Reply:
        """One try, with `cost_usd` set. An outage is a reply whose `stop` is `fault`, never an exception."""

    async def aclose(self) -> None:
        """Release connections."""


def outage(message: str, *, transient: bool = False, retry_after: float | None = None) -> Reply:
    """The agent gave no answer this time."""
    fault = Fault(cause="outage", message=mask(message), transient=transient, retry_after=retry_after)
    return Reply(stop="fault", fault=fault, cost_usd=0)


def setup_fault(message: str, *, shared: bool = True) -> Reply:
    """The agent will give no answer until someone mends its set-up."""
    return Reply(stop="fault", fault=Fault(cause="setup", message=mask(message), shared=shared), cost_usd=0)


def timed_out(request: Request) -> Reply:
    return Reply(stop="timed_out", detail=f"No full reply came within {request.timeout:.3g} s.", cost_usd=0)


def tail(text: str) -> str:
    """The end of a program's output, which is where it says what went wrong."""
    text = mask(text).strip()  # before the cut, which could leave half of a secret
    return text if len(text) <= TAIL_LIMIT else "…" + text[-TAIL_LIMIT:]


def schema_in_words(schema: Mapping[str, Any]) -> str:
    """The end of the prompt, for a back end that has no structured output."""
    return f"\n\nAnswer with one JSON object that fits this schema:\n{json.dumps(dict(schema))}"
