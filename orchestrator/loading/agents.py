"""Follows an agent's aliases and files to its backend and settings."""

from collections.abc import Mapping
from typing import Any

from orchestrator.agents.roster import BACKENDS
from orchestrator.loading.fields import fill
from orchestrator.loading.foreign import read_agent_file
from orchestrator.loading.parts import Agent
from orchestrator.loading.problems import Place, quote, suggest
from orchestrator.loading.reader import Reader, locate
from orchestrator.loading.sources import shown
from orchestrator.model.agent import NO_TOOLS_IN_BATCH, AgentSpec
from orchestrator.model.errors import InputError
from orchestrator.model.text import fold

Aliases = Mapping[str, tuple[Agent, Place]]
UNRESOLVED = AgentSpec.model_construct(use="")
"""A placeholder for an invalid agent, so that loading can go on to find other problems."""


def resolve_agent(agent: Agent, place: Place, aliases: Aliases, reader: Reader) -> AgentSpec:
    """Follow aliases and agent files to a backend. A setting overrides that of the alias it names."""
    settings: dict[str, Any] = {}
    written: list[tuple[str, Place]] = []
    followed: list[str] = []
    is_agent_file = False
    with reader.problems.catching(place):
        while True:
            settings = agent.model_dump(exclude_none=True, exclude={"use"}) | settings
            if not is_agent_file:  # It was written for another program, whichever model it gets here.
                written += [(key, place.at(key)) for key in agent.given() if key != "use"]
            use = agent.use if isinstance(agent.use, str) else reader.name_function(agent.use)
            backend, colon, target = (part.strip() for part in use.partition(":"))
            if colon and backend.lower() != "agent":
                spec = _on_backend(backend.lower(), target, settings, place.at("use"), reader)
                _refuse_unused(written, spec.backend, reader)
                if spec.batch and spec.tools:
                    reader.problems.add(
                        dict(written).get("batch", place), f"{NO_TOOLS_IN_BATCH} Remove `batch`"
                    )
                return spec
            if use in followed:
                raise InputError([place.say(f"{' -> '.join([*followed, use])} is a cycle. Name a backend")])
            followed.append(use)
            is_agent_file = bool(colon)
            agent, place = (
                _from_file(target, place, aliases, reader) if is_agent_file else _alias(use, place, aliases)
            )
    return UNRESOLVED


def _refuse_unused(written: list[tuple[str, Place]], backend: str, reader: Reader) -> None:
    taken = BACKENDS[backend].settings
    for key, place in written:
        if key not in taken:
            fix = f"Remove it. That backend takes: {', '.join(taken)}"
            reader.problems.add(place, f"has no effect on `{backend}:`. {fix}")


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
    agent = fill(Agent, file, reader.problems)
    if agent is None:
        raise InputError([])
    return agent, file


def _on_backend(
    backend: str, target: str, settings: dict[str, Any], place: Place, reader: Reader
) -> AgentSpec:
    problem: str | None
    if backend not in BACKENDS:
        problem = f"unknown backend {quote(backend)}. {suggest(backend, [*BACKENDS, 'agent'])}"
    elif not target:
        problem = f"nothing follows `{backend}:`. Name the model, command, function or file"
    else:
        problem = BACKENDS[backend].target_problem(target, place.folder)
    if problem:
        raise InputError([place.say(problem)])
    folder = reader.stored(place.folder) if BACKENDS[backend].is_local else "."
    return AgentSpec(
        use=f"{backend}:{target}", dir=folder, unconfined=settings.get("sandbox") is False, **settings
    )
