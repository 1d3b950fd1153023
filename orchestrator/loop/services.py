"""What all the tasks of one runner share."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.agents.roster import Roster
from orchestrator.gate.gate import Gate
from orchestrator.journal.journal import Journal, SharedCommits
from orchestrator.journal.location import Location
from orchestrator.workspace.workspaces import Workspaces


@dataclass(frozen=True, slots=True)
class Services:
    """They belong to one event loop, and to the owner named `owner`."""

    root: Path
    owner: str
    journal: Journal
    commits: SharedCommits
    roster: Roster
    gate: Gate


@asynccontextmanager
async def open_services(
    journal: Journal, location: Location, functions: Mapping[str, Callable[..., Any]]
) -> AsyncIterator[Services]:
    """Become an owner of tasks for the length of the block."""
    root = location.root
    async with AsyncExitStack() as stack:
        lease = ExitStack()
        stack.push_async_callback(journal.off_loop, lease.close)
        owner = await journal.off_loop(lease.enter_context, journal.database.ownership())
        commits, roster, workspaces = (
            SharedCommits(journal),
            Roster(root, functions),
            Workspaces(root, location.folder),
        )
        for close in (commits.drain, roster.aclose, workspaces.aclose):
            stack.push_async_callback(close)
        yield Services(root, owner, journal, commits, roster, Gate(workspaces, root, functions))
