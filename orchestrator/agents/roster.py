"""Makes the backend of each agent once, and stops calling one that keeps failing."""

import time
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from orchestrator.agents.backend import Backend
from orchestrator.agents.backends.acp import AcpBackend
from orchestrator.agents.backends.anthropic import AnthropicBackend, BedrockBackend, VertexBackend
from orchestrator.agents.backends.claude_code import ClaudeCodeBackend
from orchestrator.agents.backends.codex import CodexBackend
from orchestrator.agents.backends.command import CommandBackend
from orchestrator.agents.backends.function import FunctionBackend
from orchestrator.agents.backends.openai import OpenAIBackend
from orchestrator.agents.backends.opencode import OpencodeBackend
from orchestrator.agents.backends.replay import ReplayBackend
from orchestrator.agents.batches import Batcher
from orchestrator.agents.pace import Pace
from orchestrator.model.agent import AgentSpec, Fault
from orchestrator.model.attempt import Call
from orchestrator.model.errors import OrchestratorError, Pause, SetupError
from orchestrator.model.workflow import WorkflowSpec

BACKENDS: dict[str, type[Backend]] = {
    "anthropic": AnthropicBackend,
    "bedrock": BedrockBackend,
    "vertex": VertexBackend,
    "openai": OpenAIBackend,
    "claude-code": ClaudeCodeBackend,
    "opencode": OpencodeBackend,
    "codex": CodexBackend,
    "acp": AcpBackend,
    "command": CommandBackend,
    "python": FunctionBackend,
    "replay": ReplayBackend,
}

REST_SECONDS = 60
"""How long an agent that keeps failing is not called."""
OUTAGES_BEFORE_REST = 3
"""One task's outage may be its own. This many in a row, with no reply between them, are the service's."""


def create(spec: AgentSpec, root: Path, functions: Mapping[str, Callable[..., Any]]) -> Backend:
    """Make the backend for `spec`. `functions` holds those given through the Python API, by `spec.use`."""
    if spec.use in functions:
        return FunctionBackend(spec, root, functions[spec.use])
    if spec.backend in BACKENDS:
        return BACKENDS[spec.backend](spec, root)
    raise OrchestratorError(f"{spec.use}: there is no backend `{spec.backend}`. Use {', '.join(BACKENDS)}.")


class AgentHandle:
    """An agent's settings and backend, and whether calling it is known to be useless."""

    def __init__(self, spec: AgentSpec, backend: Backend, root: Path, pace: Pace, wait: float | None) -> None:
        self.spec, self.backend, self.root, self.pace, self.wait = spec, backend, root, pace, wait
        self.down_since: float | None = None
        """When it began to fail, if it has not answered since."""
        self.batcher = Batcher.of(backend, self.answered)
        self._outages = 0
        self._resting: tuple[Pause, float] | None = None

    @cached_property
    def problem(self) -> str | None:
        return self.backend.problem()

    def check(self) -> None:
        """Raise SetupError if the agent is set up wrongly, or Pause if it has just been failing."""
        if self.problem:
            raise SetupError(self.problem)
        if self._resting and time.monotonic() < self._resting[1]:
            raise Pause(self._resting[0].cause, self._resting[0].reason, self._resting[0].remedy)

    async def wait_to_call(self) -> float:
        """Wait until the provider's rate limit allows a call, and give that moment."""
        await self.backend.open()  # Or the calls that were spaced out would gather behind this.
        return await self.pace.wait_to_call()

    def answered(self) -> None:
        self._outages, self.down_since = 0, None
        self.pace.answers += 1

    def failed(self, fault: Fault, pause: Pause) -> Pause:
        """Count a fault that retries cannot cure, and give back its Pause to raise."""
        self._outages += fault.transient
        if fault.shared or self._outages >= OUTAGES_BEFORE_REST:
            self._resting = pause, time.monotonic() + REST_SECONDS
        return pause


class Roster:
    """Gives the one shared `AgentHandle` for each `AgentSpec`, and makes it on first use."""

    def __init__(
        self, root: Path, functions: Mapping[str, Callable[..., Any]], wait: float | None = 0
    ) -> None:
        """`wait` is how many seconds a call waits for a provider that is down. None is a run's default."""
        self._root, self._functions, self._wait = root, functions, wait
        self._paces: dict[tuple[str | None, ...], Pace] = {}
        self._agents: dict[AgentSpec, AgentHandle] = {}

    def __getitem__(self, spec: AgentSpec) -> AgentHandle:
        if spec not in self._agents:
            backend = create(spec, self._root, self._functions)
            provider = spec.use if backend.is_local else spec.backend, spec.base_url, spec.api_key
            pace = self._paces.setdefault(provider, Pace(backend.first_rate))
            self._agents[spec] = AgentHandle(spec, backend, self._root, pace, self._wait)
        return self._agents[spec]

    def batcher_of(self, call: Call, workflow: WorkflowSpec) -> Batcher:
        """What can collect that call, though its agent may have left the workflow."""
        use = call.started.agent
        named = sorted((each for each in workflow.agents if each.use == use), key=lambda each: not each.batch)
        batcher = self[named[0] if named else AgentSpec(use=use)].batcher
        assert batcher
        return batcher

    async def aclose(self) -> None:
        for agent in self._agents.values():
            if agent.batcher:
                await agent.batcher.aclose()
            await agent.backend.aclose()
