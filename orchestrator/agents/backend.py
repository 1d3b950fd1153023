"""The base class of every backend, and helpers that build the replies for failed calls."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

from orchestrator.agents.budget import cost
from orchestrator.model.agent import AgentSpec, Fault, Quote, Reply, Request, Usage
from orchestrator.model.status import Remedy
from orchestrator.system.secrets import mask

TAIL_LIMIT = 2000
"""The characters of a program's error output that a fault keeps."""

BEYOND_STRUCTURED_OUTPUT = {"allOf", "oneOf", "if", "patternProperties", "prefixItems", "dependentSchemas"}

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


def tail(text: str) -> str:
    """The end of a program's output, which is where it says what went wrong."""
    text = mask(text).strip()  # before the cut, which could leave half of a secret
    return text if len(text) <= TAIL_LIMIT else "…" + text[-TAIL_LIMIT:]


def schema_in_words(schema: Mapping[str, Any]) -> str:
    """Text to add to a prompt that asks for JSON, for a backend that has no structured output."""
    return f"\n\nAnswer with one JSON object that fits this schema:\n{json.dumps(dict(schema))}"


def format_name(schema: Mapping[str, Any]) -> str:
    """The name under which a server's refusal of this schema is remembered. It may take other schemas."""
    return f"format {json.dumps(dict(schema))}"


def subschemas(schema: Any) -> Iterator[Any]:
    """A JSON Schema and those inside it, where structured output would look for them."""
    yield schema
    if isinstance(schema, Mapping):
        named = [each for key in ("properties", "$defs") for each in schema.get(key, {}).values()]
        listed = [each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ())]
        for inner in (*named, *listed, *([schema["items"]] if "items" in schema else ())):
            yield from subschemas(inner)


def is_closed(schema: Mapping[str, Any]) -> bool:
    """Whether each object in a schema has all its properties and no others, as OpenAI's `strict` needs."""
    return all(
        each.get("additionalProperties") is False and set(each.get("required", ())) == set(each["properties"])
        for each in subschemas(schema)
        if "properties" in each
    )


def is_enforceable(schema: Mapping[str, Any]) -> bool:
    """Whether structured output can give what a task's schema asks for. It allows only named properties."""
    return schema.get("type") == "object" and all(map(_is_definite, subschemas(schema)))


def _is_definite(schema: Any) -> bool:
    if not isinstance(schema, Mapping) or schema.keys() & BEYOND_STRUCTURED_OUTPUT:
        return False
    kinds, named = schema.get("type", ()), schema.get("properties", {})
    if "object" in kinds or named:
        closed = not schema.get("additionalProperties") and "anyOf" not in schema
        return "object" in kinds and closed and bool(named) and set(schema.get("required", ())) <= set(named)
    if "array" in kinds:
        return "items" in schema
    literals = schema.get("enum", [schema["const"]] if "const" in schema else [])
    if literals:
        return not any(isinstance(each, dict | list) for each in literals)
    return bool(kinds) or "anyOf" in schema or schema.get("$ref", "").startswith("#/$defs/")
