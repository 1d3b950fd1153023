"""Opens the journal, agents and gate that all the tasks of one owner share."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrator.agents.roster import Roster
from orchestrator.gate.gate import Gate
from orchestrator.journal.journal import Journal, SharedCommits
from orchestrator.project import Project


@dataclass(frozen=True, slots=True)
class Services:
    """What an owner needs to drive tasks. It may be used from only one event loop."""

    root: Path
    owner: str
    journal: Journal
    commits: SharedCommits
    roster: Roster
    gate: Gate


@asynccontextmanager
async def open_services(project: Project, wait: float | None = None) -> AsyncIterator[Services]:
    """Become an owner of tasks for the length of the block. `wait` is as for `Roster`."""
    journal = project.journal
    async with AsyncExitStack() as stack:
        lease = ExitStack()
        stack.push_async_callback(journal.off_loop, lease.close)
        owner = await journal.off_loop(lease.enter_context, journal.database.ownership())
        commits, roster = SharedCommits(journal), Roster(project.root, project.functions, wait)
        stack.push_async_callback(commits.drain)
        stack.push_async_callback(roster.aclose)
        gate = await stack.enter_async_context(project.gate())
        yield Services(project.root, owner, journal, commits, roster, gate)
