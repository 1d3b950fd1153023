"""Opens the journal, agents and gate that all the tasks of one owner share."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.agents.roster import Roster
from orchestrator.gate.gate import Gate
from orchestrator.journal.index import RunRef
from orchestrator.journal.journal import Journal, SharedCommits
from orchestrator.loop.lookout import Lookout
from orchestrator.model.agent import AgentSpec
from orchestrator.project import Project

TASKS_RECALLED = 20


@dataclass(frozen=True, slots=True)
class Services:
    """What an owner needs to drive tasks. It may be used from only one event loop."""

    root: Path
    owner: str
    journal: Journal
    commits: SharedCommits
    roster: Roster
    gate: Gate
    lookout: Lookout
    pauses_told: dict[tuple[str, str | None], str | None] = field(default_factory=dict)
    """By notifier and cause, the pauses that this owner has told of, each with what went wrong."""
    pause_lock: asyncio.Lock = field(default_factory=asyncio.Lock)


@asynccontextmanager
async def open_services(project: Project, run: RunRef, wait: float | None) -> AsyncIterator[Services]:
    """Become an owner of a run's tasks for the length of the block. `wait` is as for `Roster`."""
    journal = project.journal
    async with AsyncExitStack() as stack:
        lease = ExitStack()
        stack.push_async_callback(journal.off_loop, lease.close)
        owner = await journal.off_loop(lease.enter_context, journal.database.ownership())
        commits, roster = SharedCommits(journal), Roster(project.root, project.functions, wait)
        stack.push_async_callback(commits.drain)
        stack.push_async_callback(roster.aclose)
        for agent in await journal.off_loop(_answered, journal, run):
            roster[agent].answered()
        gate = await stack.enter_async_context(project.gate())
        lookout = Lookout(commits)
        stack.callback(asyncio.create_task(lookout.run()).cancel)
        yield Services(project.root, owner, journal, commits, roster, gate, lookout)


def _answered(journal: Journal, run: RunRef) -> list[AgentSpec]:
    """The agents that have answered the run's latest tasks, and so are worth waiting for."""
    histories = list(map(journal.history, journal.index.latest_tried(run, TASKS_RECALLED)))
    calls = (call for history in histories for call in history.calls.values())
    used = {call.started.agent for call in calls if call.replayable}
    return [agent for history in histories for agent in history.workflow.agents if agent.use in used]
