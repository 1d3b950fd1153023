"""The private repository in which a landing merges work, and takes it out again."""

from contextlib import AsyncExitStack
from dataclasses import dataclass

from orchestrator.git.branch import Branch
from orchestrator.git.clones import Cache
from orchestrator.git.filters import Filters
from orchestrator.git.merging import Merge, merge
from orchestrator.git.start import Start, open_start
from orchestrator.model.task import RepoSpec


@dataclass(frozen=True, slots=True)
class TreeChange:
    """The difference between two trees, whose files are as git would store them."""

    before: str
    after: str

    @property
    def undone(self) -> "TreeChange":
        return TreeChange(self.after, self.before)


class Trees:
    """Holds the trees of a branch and of the work for it, until `stack` closes."""

    def __init__(self, stack: AsyncExitStack, cache: Cache, branch: Branch, first: Start) -> None:
        self._stack, self._cache, self._branch = stack, cache, branch
        self._repository = first.repository
        self._filters = Filters(self._repository, branch.checkout, branch.tip)
        self._starts: dict[RepoSpec, str] = {}
        self._changes: dict[tuple[RepoSpec, bytes], TreeChange] = {}
        self._commits: dict[str, str] = {}

    async def of_commit(self, commit: str) -> str:
        """The tree of a commit of the user's."""
        if commit not in self._commits:
            await self._repository.fetch_from(self._branch.checkout, commit)
            self._commits[commit] = await self._repository.id("rev-parse", f"{commit}^{{tree}}")
        return self._commits[commit]

    async def of_start(self, repo: RepoSpec) -> str:
        """The tree that a task's workspace starts with."""
        if repo not in self._starts:
            start = await self._stack.enter_async_context(open_start(self._cache, repo))
            self._repository.borrow(start.repository)
            self._starts[repo] = await self._repository.id("rev-parse", f"{start.commit}^{{tree}}")
        return self._starts[repo]

    async def change(self, repo: RepoSpec, patch: bytes) -> TreeChange:
        """What `patch` does to a task's start."""
        if (repo, patch) not in self._changes:
            start = await self.of_start(repo)
            before = await self._filters.clean(repo.commit, start) if repo.patches else start
            after = await self._filters.clean(repo.commit, await self._repository.apply(start, patch))
            self._changes[repo, patch] = TreeChange(before, after)
        return self._changes[repo, patch]

    async def merge(self, tree: str, change: TreeChange) -> Merge:
        return await merge(self._repository, change.before, tree, change.after, self._branch.checkout)

    async def patch(self, old: str, new: str) -> bytes:
        return await self._repository.patch(old, new)

    async def as_graded(self, tree: str) -> str:
        """`tree`, with the work's files as they were before any filter."""
        return await self._filters.undo(tree)

    async def names(self, change: TreeChange) -> set[bytes]:
        """The files that differ."""
        asked = ("diff-tree", "-r", "-z", "--name-only", change.before, change.after)
        return set((await self._repository.git(*asked)).split(b"\0")[:-1])
