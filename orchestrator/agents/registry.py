"""From an agent's settings to the back end that serves them."""

from collections.abc import Callable, Mapping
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
from orchestrator.model.agent import AgentSpec
from orchestrator.model.errors import OrchestratorError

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


def create(spec: AgentSpec, root: Path, functions: Mapping[str, Callable[..., Any]]) -> Backend:
    """`functions` holds the plain functions that were given through the Python API, by `AgentSpec.use`."""
    if spec.use in functions:
        return FunctionBackend(spec, root, functions[spec.use])
    if spec.backend in _LOCAL:
        return _LOCAL[spec.backend](spec, root)
    if spec.backend in _MODELS:
        return _MODELS[spec.backend](spec)
    raise OrchestratorError(f"{spec.use}: there is no back end `{spec.backend}`. Use {', '.join(BACKENDS)}.")
