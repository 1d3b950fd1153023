"""Calling one agent directly, with no loop around it."""

import asyncio
from pathlib import Path

from orchestrator.agents.roster import create
from orchestrator.model.agent import AgentSpec, Prompt, Request


def agent(use, function=None, **settings):
    return create(AgentSpec(use=use, **settings), Path.cwd(), {use: function} if function else {})


def workspace():
    path = Path.cwd() / "workspace"
    path.mkdir(exist_ok=True)
    return path


def request(text="Write add.", *, task="t", attempt=1, role="worker", timeout=120, max_tokens=2000, **prompt):
    return Request(task, attempt, role, Prompt((text,), **prompt), Path.cwd(), max_tokens, timeout, workspace)


def call(agent, *text, **options):
    async def once():
        try:
            return await agent.call(request(*text, **options))
        finally:
            await agent.aclose()

    reply = asyncio.run(once())
    assert reply.cost_usd is not None
    assert (reply.fault is not None) == (reply.stop == "fault")
    return reply


def set_environment(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
