"""Workers and judges: aliases, `agent:` files and plain functions, resolved to one back end."""

from collections.abc import Mapping
from typing import Any

from orchestrator.agents.registry import BACKENDS
from orchestrator.loading.agent_files import read_agent_file
from orchestrator.loading.faults import Place, fold, quote, suggest
from orchestrator.loading.parts import Agent
from orchestrator.loading.reader import Reader, is_file, locate
from orchestrator.loading.text import shown
from orchestrator.loading.validation import fill
from orchestrator.model.agent import AgentSpec
from orchestrator.model.errors import InputError

Aliases = Mapping[str, tuple[Agent, Place]]

UNRESOLVED = AgentSpec.model_construct(use="")
"""Stands for a faulty agent while the other faults are found."""

_LOCAL = ("command", "python", "replay")
"""The back ends that find things beside the file that names them."""

_ANY = ("timeout", "system", "price")
_MODEL = ("effort", "max_turns", "base_url", "api_key")
_TOOLS = ("tools", "deny_tools")
_CLI = ("allowance", "args", "env")
SETTINGS = {
    **dict.fromkeys(("anthropic", "bedrock", "vertex", "openai"), (*_ANY, *_MODEL, *_TOOLS, "max_tokens")),
    "claude-code": (*_ANY, *_MODEL, *_TOOLS, *_CLI),
    "opencode": (*_ANY, "effort", *_TOOLS, *_CLI),
    "codex": (*_ANY, "effort", *_CLI),
    "command": (*_ANY, "max_tokens", "args", "env"),
    "python": (*_ANY, "max_tokens"),
    "replay": (*_ANY, "max_tokens"),
}
"""The keys that each back end uses. Others are refused, since an ignored `deny_tools` would look safe."""


def resolve_agent(agent: Agent, place: Place, aliases: Aliases, reader: Reader) -> AgentSpec:
    """Follows names to a back end. Settings given nearer the start win."""
    settings: dict[str, Any] = {}
    written: list[tuple[str, Place]] = []
    trail: list[str] = []
    is_agent_file = False
    with reader.faults.catching(place):
        while True:
            settings = agent.model_dump(exclude_none=True, exclude={"use"}) | settings
            if not is_agent_file:  # It was written for another program, whichever model it gets here.
                written += [(key, place.at(key)) for key in agent.given() if key != "use"]
            use = agent.use if isinstance(agent.use, str) else reader.name_function(agent.use)
            backend, colon, target = (part.strip() for part in use.partition(":"))
            if colon and backend.lower() != "agent":
                spec = _finish(backend.lower(), target, settings, place.at("use"), reader)
                _refuse_unused(written, spec.backend, reader)
                return spec
            if use in trail:
                raise InputError([place.say(f"{' -> '.join([*trail, use])} is a cycle. Name a back end")])
            trail.append(use)
            is_agent_file = bool(colon)
            agent, place = (
                _from_file(target, place, aliases, reader) if is_agent_file else _alias(use, place, aliases)
            )
    return UNRESOLVED


def _refuse_unused(written: list[tuple[str, Place]], backend: str, reader: Reader) -> None:
    for key, place in written:
        if key not in SETTINGS[backend]:
            fix = f"Remove it. That back end takes: {', '.join(SETTINGS[backend])}"
            reader.faults.add(place, f"has no effect on `{backend}:`. {fix}")


def _alias(name: str, place: Place, aliases: Aliases) -> tuple[Agent, Place]:
    if found := aliases.get(fold(name)):
        return found
    if name.startswith("claude-") and name not in BACKENDS:
        fix = f"Did you mean {quote('anthropic:' + name)}?"
    else:
        fix = f"Write BACKEND:MODEL or an alias. {suggest(name, [*aliases, *(f'{b}:' for b in BACKENDS)])}"
    raise InputError([place.at("use").say(f"unknown agent {quote(name)}. {fix}")])


def _from_file(written: str, place: Place, aliases: Aliases, reader: Reader) -> tuple[Agent, Place]:
    path = locate(written, place.folder)
    file = Place(shown(path), path.parent, read_agent_file(path, aliases))
    agent = fill(Agent, file, reader.faults)
    if agent is None:
        raise InputError([])
    return agent, file


def _finish(backend: str, target: str, settings: dict[str, Any], place: Place, reader: Reader) -> AgentSpec:
    problem = None
    if backend not in BACKENDS:
        problem = f"unknown back end {quote(backend)}. {suggest(backend, [*BACKENDS, 'agent'])}"
    elif not target:
        problem = f"nothing follows `{backend}:`. Name the model, command, function or file"
    elif backend == "python" and not all(target.partition(":")):
        problem = f"{quote(target)} names no function. Write python:MODULE:FUNCTION"
    elif backend == "replay" and not is_file(path := locate(target, place.folder)):
        problem = f"{shown(path)} does not exist. Check the path"
    if problem:
        raise InputError([place.say(problem)])
    folder = reader.stored(place.folder) if backend in _LOCAL else "."
    return AgentSpec(use=f"{backend}:{target}", dir=folder, **settings)
