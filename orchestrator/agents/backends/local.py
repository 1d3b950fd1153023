"""The base class of the `command:`, `python:` and `replay:` backends."""

from orchestrator.agents.backend import Backend
from orchestrator.agents.budget import cost, likely_tokens, likely_usage
from orchestrator.model.agent import Quote, Reply, Request, Usage


class LocalBackend(Backend):
    """The base backend for a command, a function or a recording. Calls are free unless a price is given."""

    settings = (*Backend.settings, "max_tokens")
    is_local = True

    async def answer(self, request: Request) -> Reply:
        raise NotImplementedError

    def quote(self, request: Request) -> Quote:
        price = self.spec.price
        if price is None:
            return Quote()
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
