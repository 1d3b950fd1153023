"""Finds whose work a branch holds, and reverts the work that no longer stands."""

from dataclasses import dataclass

from orchestrator.delivery import messages
from orchestrator.delivery.choice import Histories, all_needs, branches_of, is_same_task, why_withheld
from orchestrator.delivery.messages import Entry
from orchestrator.delivery.trees import Change, Trees
from orchestrator.git.branch import Branch
from orchestrator.git.merging import Merge
from orchestrator.journal.index import TaskRef
from orchestrator.model.history import History
from orchestrator.model.task import RepoSpec
from orchestrator.project import Project


@dataclass(frozen=True, slots=True)
class Held:
    """Work on a branch, and the task that it now belongs to."""

    entry: Entry
    ref: TaskRef
    history: History
    work: Change | None
    """What the worker did to its start. None if the store lacks that work."""


class Contents:
    """The tasks' work on a branch. Commits name it, and the store tells it from the user's changes."""

    def __init__(self, project: Project, trees: Trees, branch: Branch) -> None:
        self._project, self._trees, self._branch = project, trees, branch
        self.held: dict[TaskRef, Held] = {}
        self.reverted: dict[TaskRef, str] = {}
        """The commit that took each task's work out."""
        self.stuck: dict[TaskRef, str] = {}
        """Why some work that should go could not be taken out."""

    async def read(self, since: str, wanted: Histories) -> None:
        """Find the work after `since`. What came with the branch's base counts only for `wanted` tasks."""
        project, branch = self._project, self._branch
        added = {commit for commit, _, _ in await branch.log(branch.base)}
        for entry in messages.entries(await branch.log(since)):
            ref = project.index.named(*entry.task.partition("/")[::2])
            history = project.journal.history(ref) if ref else None
            owner = _successor(project, entry, ref, wanted) or ref
            landed_here = history and branch.name in branches_of(history)
            if owner and (entry.commit in added or owner in wanted or landed_here):
                owners = wanted.get(owner) or project.journal.history(owner)
                made = _made(history or owners, entry.work)
                work = await self._trees.change(*made) if made else None
                self.held.pop(owner, None)
                self.held[owner] = Held(entry, owner, owners, work)

    async def is_current(self, held: Held) -> bool:
        """Whether it is the task's accepted work, or makes the same change."""
        history = held.history
        if not history.accepted or not history.task.repo:
            return False
        if held.entry.work == history.accepted_work().hash or history.in_start:
            return True
        if not history.accepted_work().patch:  # The task's start has gained the work.
            return True
        if not held.work or await self.is_built_on(held):
            return False
        replacement = await self.replacement(held)
        return replacement is not None and replacement.before == replacement.after

    async def is_built_on(self, held: Held) -> bool:
        """Whether the task's present start has this earlier work in its history."""
        repo = held.history.task.repo
        return repo is not None and await self._branch.is_ancestor(held.entry.commit, repo.commit)

    async def replacement(self, held: Held) -> Change | None:
        """The change from this work to the task's accepted work. None if those cannot be compared."""
        assert held.history.task.repo
        old = await self.share(held)
        new = await self._trees.change(held.history.task.repo, held.history.accepted_work().patch)
        merged = await self._trees.merge(old.before, new)
        return None if merged.conflicts else Change(old.after, merged.tree)

    async def share(self, held: Held) -> Change:
        """What the work added to the branch. Whatever else its commit holds is the user's."""
        assert held.work
        if held.entry.replaces:
            return held.work
        parent = await self._trees.of_commit(held.entry.parent)
        merged = await self._trees.merge(parent, held.work)
        return held.work if merged.conflicts else Change(parent, merged.tree)

    async def revert_stale(self) -> None:
        """Take out, latest first, the work that was taken back or done again, and what was built on it."""
        stale = await self._stale()
        tip = self._branch.tip
        tree = await self._trees.of_commit(tip)
        for ref, why in reversed(stale.items()):
            held = self.held[ref]
            merged = await self._without(held, tree, [h for r, h in self.held.items() if r not in stale])
            if merged.conflicts:
                self.stuck[ref] = (
                    f"{why}, but commit {held.entry.commit[:12]} cannot be reverted, and is still on the "
                    f"branch. {'; '.join(merged.conflicts)}"
                )
                continue
            patch, message = (
                await self._trees.patch(tree, merged.tree),
                messages.reverting(held.entry, held.history, why),
            )
            tree, tip = merged.tree, await self._branch.commit(tip, patch, merged.tree, message)
            self.reverted[ref] = tip
            del self.held[ref]
        if self.reverted:
            await self._branch.move(tip)

    async def _stale(self) -> dict[TaskRef, str]:
        """The work that should go, oldest first, each with the reason."""
        needs, stale = all_needs(self._project, self.held), {}
        bad = {ref for ref in needs if why_withheld(self._project, [ref])}
        for ref, held in self.held.items():
            if not held.history.accepted:
                stale[ref] = f"the task is now {held.history.state}"
            elif ref in bad:
                stale[ref] = "it was called bad"
            elif not await self.is_current(held) and not await self.is_built_on(held):
                stale[ref] = "the task was done again"
            elif gone := [each for each in needs[ref] if each in stale or each in bad]:
                stale[ref] = f"it was built on {gone[0].id}"
        return stale

    async def _without(self, held: Held, tree: str, staying: list[Held]) -> Merge:
        """`tree` without that work, but for any part of it that a task which stays has made too."""
        if not held.work:
            return Merge(tree, ("The store lacks that work",))
        share = await self.share(held)
        result, names = await self._trees.merge(tree, share.undone), await self._trees.names(share)
        for work in (each.work for each in staying if each.work):
            if result.conflicts or not names & await self._trees.names(work):
                continue
            if await self._trees.merge(tree, work) == Merge(tree):  # Or the user has changed it since.
                result = await self._trees.merge(result.tree, work)
        return result


def _successor(project: Project, entry: Entry, ref: TaskRef | None, wanted: Histories) -> TaskRef | None:
    """The task that has taken this entry over: its own next phase, or itself in a later run."""
    name = ref.id if ref else entry.task.partition("/")[2]
    for each, history in wanted.items():
        if ref and each.run == ref.run and history.given.continues == name:
            return each
        if each.id == name and history.accepted and history.accepted_work().hash == entry.work:
            return each
        if each.id == name and ref and ref.run.key < each.run.key and is_same_task(project, ref, each):
            return each
    return None


def _made(history: History, work_hash: str) -> tuple[RepoSpec, bytes] | None:
    """The start and the patch of the work with that hash, however long ago the task had it accepted."""
    past, found = History.of(history.entries[:1]), None
    for entry in history.entries[1:]:
        past.apply(entry.event)
        past.enter(entry)
        if past.accepted and past.task.repo and past.accepted_work().hash == work_hash:
            found = past.task.repo, past.accepted_work().patch
    return found
