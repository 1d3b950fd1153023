"""The base class of every backend, and helpers that build the replies for failed calls."""

import math
from pathlib import Path
from typing import Any, ClassVar

from orchestrator.agents.budget import cost
from orchestrator.model.agent import AgentSpec, Fault, Quote, Reply, Request, Usage
from orchestrator.model.status import Remedy
from orchestrator.system import process
from orchestrator.system.secrets import mask

TAIL_LIMIT = 2000
"""The characters of a program's error output that a fault keeps."""


Json = dict[str, Any]


class Backend:
    """Code that calls one kind of agent. It makes one try; the loop does retries, budgets and records."""

    settings: ClassVar[tuple[str, ...]] = ("timeout", "system", "price")
    """The keys of an agent that it uses. Others are refused: an ignored `deny_tools` would look safe."""
    is_local: ClassVar[bool] = False
    """It runs something of the user's own, which is found from the file that names it."""
    takes_tools: ClassVar[bool] = False
    """It edits a repository only through `Prompt.tools`."""
    can_judge: ClassVar[bool] = True
    can_look: ClassVar[bool] = False
    """As a judge, it can read a repository and leave it unchanged."""
    sees_images: ClassVar[bool] = False
    refuses_long_images: ClassVar[bool] = False
    """Others scale down an image with a long side."""
    first_rate: ClassVar[float] = math.inf
    """How many calls a second it gets until its provider refuses one."""

    def __init__(self, spec: AgentSpec, root: Path) -> None:
        self.spec = spec
        self.folder = (root / spec.dir).resolve()

    @classmethod
    def target_problem(cls, target: str, folder: Path) -> str | None:
        """What is wrong with the text after the colon, where a file in `folder` has it."""
        return None

    @property
    def taken_as_free(self) -> bool:
        """Whether it calls a model that has no price, and is assumed to cost nothing."""
        return False

    def problem(self) -> str | None:
        """The set-up problem that would stop every call, with its fix. Found offline and at no cost."""
        raise NotImplementedError

    def price(self, usage: Usage) -> float:
        """What a call of that size would likely cost. With no known price, nothing."""
        return cost(self.spec.price, usage) if self.spec.price else 0

    def quote(self, request: Request) -> Quote:
        """The most that `call` can cost."""
        raise NotImplementedError

    async def open(self) -> str | None:
        """Get ready to call. Gives the problem, if that fails."""
        return None

    async def call(self, request: Request) -> Reply:
        """Call once, and set `cost_usd`. A failure is a reply whose `stop` is `fault`, not an exception."""
        raise NotImplementedError

    async def aclose(self) -> None:
        """Release connections."""


def outage(message: str, **facts: Any) -> Reply:
    """The reply for a call that failed because the agent was unavailable or broke. `facts` are `Fault`'s."""
    fault = Fault(cause="outage", message=mask(message), **facts)
    return Reply(stop="fault", fault=fault, cost_usd=0)


def setup_fault(message: str, *, shared: bool = True, remedy: Remedy | None = None) -> Reply:
    """The reply for a call that will keep failing until someone mends the agent's set-up."""
    fault = Fault(cause="setup", message=mask(message), shared=shared, remedy=remedy)
    return Reply(stop="fault", fault=fault, cost_usd=0)


def timed_out(request: Request) -> Reply:
    return Reply(stop="timed_out", detail=f"No full reply came within {request.timeout:.3g} s.", cost_usd=0)


def printed_too_much(done: process.Completed) -> Reply:
    raw = tail(done.stdout[-process.CHUNK :] or done.stderr[-process.CHUNK :])
    return Reply(stop="cut_off", detail="It printed past the size limit, and was stopped.", raw=raw)


def last_words(done: process.Completed) -> str:
    """What a program that failed has said, for a fault's message."""
    return tail(done.stderr) or tail(done.stdout) or "It printed nothing."


def tail(text: str) -> str:
    """The end of a program's output, which is where it says what went wrong."""
    text = mask(text).strip()  # before the cut, which could leave half of a secret
    return text if len(text) <= TAIL_LIMIT else "…" + text[-TAIL_LIMIT:]
