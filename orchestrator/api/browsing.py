"""Paging through a store, and exporting from it."""

from collections.abc import Iterator

from orchestrator.api.reading import Reading, TaskName
from orchestrator.journal.paging import PAGE, Listed, page
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.status import RunName, State, TaskStatus

LARGEST_PAGE = 10_000
LONGEST_SEARCH = 500


class Browsing(Reading):
    """`tasks` and `export`: of that run, or of the latest."""

    def tasks(
        self,
        run: RunName | None = None,
        *,
        state: str | None = None,
        failing: str | None = None,
        search: str | None = None,
        after: TaskName | None = None,
        limit: int = PAGE,
    ) -> list[Listed]:
        """One page of tasks. For the next, give the last as `after`.

        `failing` is `dimension:NAME`, `check:NAME` or `rule:NAME`, in any attempt. Each word of `search`
        must be in the id, the title or the reason.
        """
        if state is not None and state not in tuple(State):
            raise OrchestratorError(f"There is no state named {state!r}. Choose from: {', '.join(State)}.")
        if failing is not None and not failing.startswith(("dimension:", "check:", "rule:")):
            raise OrchestratorError(f"failing is {failing!r}. Give dimension:NAME, check:NAME or rule:NAME.")
        if not 1 <= limit <= LARGEST_PAGE:
            raise OrchestratorError(f"limit is {limit}. It must be from 1 to {LARGEST_PAGE:,}.")
        if search and len(search) > LONGEST_SEARCH:
            raise OrchestratorError(f"search has {len(search):,} characters. Give at most {LONGEST_SEARCH}.")
        words = (search or "").replace("\0", " ").split()
        index, start = self._index, 0
        ref = index.run(run)
        if after is not None:
            name = after.id if isinstance(after, TaskStatus) else after
            if not (last := index.task_in(ref, name)):
                raise OrchestratorError(f"Run {ref.id} has no task {name!r} to go on after.")
            start = last.key
        return page(index, ref, start, limit, state and str(state), failing, words)

    def export(self, run: RunName | None = None, *, format: str = "markdown") -> Iterator[str]:
        """A run as `html`, `markdown`, `junit`, `jsonl` or `csv`, in pieces to be written in order."""
        from orchestrator.reports.export import FORMATS

        if format not in FORMATS:
            raise OrchestratorError(
                f"There is no format named {format!r}. Choose from: {', '.join(FORMATS)}."
            )
        ref = self._index.run(run)
        return FORMATS[format](self._journal, ref)
