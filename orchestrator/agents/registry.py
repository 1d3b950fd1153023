"""From an agent's settings to the back end that serves them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from orchestrator.agents.anthropic import AnthropicAgent
from orchestrator.agents.base import Agent
from orchestrator.agents.claude_code import ClaudeCodeAgent
from orchestrator.agents.clouds import BedrockAgent, VertexAgent
from orchestrator.agents.codex import CodexAgent
from orchestrator.agents.command import CommandAgent
from orchestrator.agents.openai import OpenAIAgent
from orchestrator.agents.opencode import OpencodeAgent
from orchestrator.agents.python import PythonAgent
from orchestrator.agents.replay import ReplayAgent
from orchestrator.model.agent import AgentSpec
from orchestrator.model.errors import OrchestratorError

_MODELS: dict[str, Callable[[AgentSpec], Agent]] = {
    "anthropic": AnthropicAgent,
    "bedrock": BedrockAgent,
    "vertex": VertexAgent,
    "openai": OpenAIAgent,
    "claude-code": ClaudeCodeAgent,
    "opencode": OpencodeAgent,
    "codex": CodexAgent,
}
_LOCAL: dict[str, Callable[[AgentSpec, Path], Agent]] = {
    "command": CommandAgent,
    "python": PythonAgent,
    "replay": ReplayAgent,
}
BACKENDS = (*_MODELS, *_LOCAL)


def create(spec: AgentSpec, root: Path, functions: Mapping[str, Callable[..., Any]]) -> Agent:
    """`functions` holds the plain functions that were given through the Python API, by `AgentSpec.use`."""
    if spec.use in functions:
        return PythonAgent(spec, root, functions[spec.use])
    if spec.backend in _LOCAL:
        return _LOCAL[spec.backend](spec, root)
    if spec.backend in _MODELS:
        return _MODELS[spec.backend](spec)
    raise OrchestratorError(f"{spec.use}: there is no back end `{spec.backend}`. Use {', '.join(BACKENDS)}.")
