"""What the user's own agents share: they cost nothing unless they report a cost or have a price."""

from pathlib import Path

from orchestrator.agents.prices import cost, likely_tokens, likely_usage
from orchestrator.model.agent import AgentSpec, Quote, Reply, Request, Usage

FREE = Quote()


class LocalAgent:
    """A command, a function or a recording."""

    takes_tools = False
    sees_images = False

    def __init__(self, spec: AgentSpec, root: Path) -> None:
        self.spec = spec
        self.folder = (root / spec.dir).resolve()

    async def answer(self, request: Request) -> Reply:
        raise NotImplementedError

    def quote(self, request: Request) -> Quote:
        price = self.spec.price
        if price is None:
            return FREE
        usage = Usage(input_tokens=likely_tokens(request.prompt), output_tokens=request.max_tokens)
        # Nothing holds such an agent to `max_tokens`, so only a price for each call is a true bound.
        return Quote(fixed_usd=cost(price, usage), soft=bool(price.input or price.output))

    async def call(self, request: Request) -> Reply:
        reply, price = await self.answer(request), self.spec.price
        if reply.cost_usd is not None:
            return reply
        if price is None:
            return reply.model_copy(update={"cost_usd": 0.0})
        usage = reply.usage or likely_usage(request.content, reply.text or reply.raw)
        estimated = reply.usage is None and bool(price.input or price.output)
        return reply.model_copy(update={"cost_usd": cost(price, usage), "cost_estimated": estimated})

    async def aclose(self) -> None:
        """Nothing is held between calls."""
