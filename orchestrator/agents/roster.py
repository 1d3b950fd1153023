"""Makes the backend of each agent once, and stops calling one that keeps failing."""

import time
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from orchestrator.agents.backend import Backend
from orchestrator.agents.backends.anthropic import AnthropicBackend, BedrockBackend, VertexBackend
from orchestrator.agents.backends.claude_code import ClaudeCodeBackend
from orchestrator.agents.backends.codex import CodexBackend
from orchestrator.agents.backends.function import FunctionBackend
from orchestrator.agents.backends.local import CommandBackend, ReplayBackend
from orchestrator.agents.backends.openai import OpenAIBackend
from orchestrator.agents.backends.opencode import OpencodeBackend
from orchestrator.model.agent import AgentSpec, Fault
from orchestrator.model.errors import OrchestratorError, Pause, SetupError

_MODELS: dict[str, Callable[[AgentSpec], Backend]] = {
    "anthropic": AnthropicBackend,
    "bedrock": BedrockBackend,
    "vertex": VertexBackend,
    "openai": OpenAIBackend,
    "claude-code": ClaudeCodeBackend,
    "opencode": OpencodeBackend,
    "codex": CodexBackend,
}
_LOCAL: dict[str, Callable[[AgentSpec, Path], Backend]] = {
    "command": CommandBackend,
    "python": FunctionBackend,
    "replay": ReplayBackend,
}
BACKENDS = (*_MODELS, *_LOCAL)

BREAKER_SECONDS = 60
OUTAGES_THAT_TRIP = 3
"""One task's outage may be its own. This many in a row, with no reply between them, are the service's."""


def create(spec: AgentSpec, root: Path, functions: Mapping[str, Callable[..., Any]]) -> Backend:
    """Make the backend for `spec`. `functions` holds those given through the Python API, by `spec.use`."""
    if spec.use in functions:
        return FunctionBackend(spec, root, functions[spec.use])
    if spec.backend in _LOCAL:
        return _LOCAL[spec.backend](spec, root)
    if spec.backend in _MODELS:
        return _MODELS[spec.backend](spec)
    raise OrchestratorError(f"{spec.use}: there is no backend `{spec.backend}`. Use {', '.join(BACKENDS)}.")


class AgentHandle:
    """An agent's settings and backend, and whether calling it is known to be useless."""

    def __init__(self, spec: AgentSpec, backend: Backend, root: Path) -> None:
        self.spec, self.backend, self.root = spec, backend, root
        self._outages = 0
        self._tripped: tuple[Pause, float] | None = None

    @cached_property
    def problem(self) -> str | None:
        return self.backend.problem()

    def check(self) -> None:
        """Raise SetupError if the agent is set up wrongly, or Pause if it has just been failing."""
        if self.problem:
            raise SetupError(self.problem)
        if self._tripped and time.monotonic() < self._tripped[1]:
            raise Pause(self._tripped[0].cause, self._tripped[0].reason)

    def answered(self) -> None:
        self._outages = 0

    def failed(self, fault: Fault) -> Pause:
        """Count a fault that retries cannot cure, and return the Pause to raise for it."""
        pause = Pause(fault.cause, fault.message)
        self._outages += fault.transient
        if fault.shared or self._outages >= OUTAGES_THAT_TRIP:
            self._tripped = pause, time.monotonic() + BREAKER_SECONDS
        return pause


class Roster:
    """Gives the one shared `AgentHandle` for each `AgentSpec`, and makes it on first use."""

    def __init__(self, root: Path, functions: Mapping[str, Callable[..., Any]]) -> None:
        self._root, self._functions = root, functions
        self._agents: dict[str, AgentHandle] = {}
        self._by_identity: dict[int, AgentHandle] = {}

    def __getitem__(self, spec: AgentSpec) -> AgentHandle:
        if agent := self._by_identity.get(id(spec)):
            return agent
        key = spec.model_dump_json()
        if key not in self._agents:
            agent = AgentHandle(spec, create(spec, self._root, self._functions), self._root)
            self._agents[key] = self._by_identity[id(agent.spec)] = agent
        return self._agents[key]

    async def aclose(self) -> None:
        for agent in self._agents.values():
            await agent.backend.aclose()
