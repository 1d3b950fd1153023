"""Finds whose work a branch holds, and reverts the work that no longer stands."""

from contextlib import suppress
from dataclasses import dataclass

from orchestrator.delivery import messages
from orchestrator.delivery.choice import (
    Histories,
    all_needs,
    before_rechecks,
    is_same_task,
    landings_of,
    was_sent_back,
    why_withheld,
)
from orchestrator.delivery.messages import Receipt
from orchestrator.delivery.trees import TreeChange, Trees
from orchestrator.git.branch import Branch
from orchestrator.git.merging import Merge
from orchestrator.git.repository import GitError
from orchestrator.journal.index import TaskRef
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.history import History
from orchestrator.model.status import SETTLED
from orchestrator.model.task import RepoSpec
from orchestrator.project import Project


@dataclass(frozen=True, slots=True)
class Held:
    """Work on a branch, and the task that it now belongs to."""

    receipt: Receipt
    ref: TaskRef
    history: History
    """Work that waits for a recheck counts as accepted here, since nothing has spoken against it."""
    work: TreeChange | None
    """What the worker did to its start. None if the store lacks that work."""


class Contents:
    """The tasks' work on a branch. Commits name it, and the store tells it from the user's changes."""

    def __init__(self, project: Project, trees: Trees, branch: Branch, since: str) -> None:
        self._project, self._trees, self._branch, self._since = project, trees, branch, since
        self.held: dict[TaskRef, Held] = {}
        self.reverted: dict[TaskRef, str] = {}
        """The commit that took each task's work out."""
        self.stuck: dict[TaskRef, str] = {}
        """Why some work that should go could not be taken out."""

    async def read(self, wanted: Histories) -> None:
        """Find the work. What came with the branch's base counts only for `wanted` tasks."""
        project, branch = self._project, self._branch
        self.held, wanted = {}, before_rechecks(project, wanted)
        added = {commit for commit, _, _ in await branch.log(branch.base)}
        log = await branch.log(self._since)
        mentioned = messages.mentioned(log)
        for task, its in wanted.items():
            if str(task) not in mentioned and (held := await self._reworded(task, its)):
                self.held[task] = held
        for receipt in messages.receipts(log):
            ref = project.index.named(*receipt.task.partition("/")[::2])
            history = project.journal.history(ref) if ref else None
            owner = _successor(project, receipt, ref, wanted) or ref
            landed_here = history and any(each.branch == branch.name for each in landings_of(history))
            if owner and (receipt.commit in added or owner in wanted or landed_here):
                owners = (
                    wanted.get(owner)
                    or before_rechecks(project, {owner: project.journal.history(owner)})[owner]
                )
                made = _made(history or owners, receipt.work)
                work = await self._trees.change(*made) if made else None
                self.held.pop(owner, None)
                self.held[owner] = Held(receipt, owner, owners, work)

    async def _reworded(self, ref: TaskRef, history: History) -> Held | None:
        """Work that landed here in a commit that the user has rewritten without its trailers."""
        branch, trees = self._branch, self._trees
        deliveries = [each for each in landings_of(history) if each.branch == branch.name]
        if not deliveries or not (made := _made(history, deliveries[-1].artifact_hash)):
            return None
        commit, work = deliveries[-1].commit or "", await trees.change(*made)
        if await branch.holds(commit):
            return None
        base, tip = await trees.of_commit(branch.base), await trees.of_commit(branch.tip)
        is_gone = await trees.merge(tip, work.undone) == Merge(tip)
        is_in_base = await trees.merge(base, work) == Merge(base)
        if is_gone or is_in_base or tip == base:
            return None
        # Where it may or may not be there, accepted work is merged again and other work is named.
        is_accepted = history.accepted and history.accepted_work().hash == deliveries[-1].artifact_hash
        if is_accepted and await trees.merge(tip, work) != Merge(tip):
            return None
        return Held(
            Receipt(str(ref), deliveries[-1].artifact_hash, commit, "", replaces=True), ref, history, work
        )

    async def is_current(self, held: Held) -> bool:
        """Whether it is the task's accepted work, or makes the same change."""
        history = held.history
        if not history.accepted or not history.task.repo:
            return False
        if held.receipt.work == history.accepted_work().hash:
            return True
        if history.in_start and await self._branch.holds(history.first_start.commit):
            return True
        if not held.work or await self.is_built_on(held):
            return False
        replacement = await self.replacement(held)
        return replacement is not None and replacement.before == replacement.after

    async def is_built_on(self, held: Held) -> bool:
        """Whether the task goes on from this earlier work: it revises it, or has it in its start."""
        repo, restart = held.history.task.repo, held.history.restart
        if restart and restart.revises == held.receipt.work and restart.task and restart.task.repo == repo:
            return True
        if repo is None:
            return False
        if await self._branch.is_ancestor(held.receipt.commit, repo.commit):
            return True
        start = await self._trees.of_start(RepoSpec(source=repo.source, commit=repo.commit))
        return held.work is not None and await self._trees.merge(start, held.work) == Merge(start)

    async def replacement(self, held: Held) -> TreeChange | None:
        """The change from this work to the task's accepted work. None if those cannot be compared."""
        assert held.history.task.repo
        old = await self.share(held)
        new = await self._trees.change(held.history.task.repo, held.history.accepted_work().patch)
        merged = await self._trees.merge(old.before, new)
        return None if merged.conflicts else TreeChange(old.after, merged.tree)

    async def share(self, held: Held) -> TreeChange:
        """What the work added to the branch. Whatever else its commit holds is the user's."""
        assert held.work
        if held.receipt.replaces:
            return held.work
        parent = await self._trees.of_commit(held.receipt.parent)
        merged = await self._trees.merge(parent, held.work)
        return held.work if merged.conflicts else TreeChange(parent, merged.tree)

    async def revert_stale(self) -> None:
        """Take out, latest first, the work that was taken back or done again, and what was built on it."""
        await self._revert(await self._stale())

    async def catch_up(self, commit: str, name: str) -> None:
        """Merge another branch in. A conflict is the user's to resolve."""
        branch = self._branch
        if await branch.holds(commit):
            return
        if not branch.exists or await branch.is_ancestor(branch.tip, commit):
            await branch.move(commit)
            return
        merged = await self._merged_with(commit)
        if merged.conflicts:
            raise OrchestratorError(
                f"The branch {branch.name} conflicts with {name}. {'; '.join(merged.conflicts)}. "
                "Merge them by hand, and land again."
            )
        patch = await self._trees.patch(await self._trees.of_commit(branch.tip), merged.tree)
        await branch.move(await branch.commit(branch.tip, patch, merged.tree, f"Merge {name}\n", commit))

    async def is_squashed(self) -> bool:
        """Whether the base has gained all that the branch has, though not its commits."""
        branch = self._branch
        if await branch.holds(branch.base):
            return False
        with suppress(GitError):
            return await self._merged_with(branch.base) == Merge(await self._trees.of_commit(branch.base))
        return False

    async def restack(self, name: str) -> None:
        """Merge in the branch below, which has moved. Work in its way is reverted, to be landed again."""
        branch = self._branch
        if (await self._merged_with(branch.base)).conflicts:
            own = {commit for commit, _, _ in await branch.log(branch.base)}
            in_the_way = (ref for ref, held in self.held.items() if held.receipt.commit in own)
            await self._revert(dict.fromkeys(in_the_way, f"{name} has changed under it"))
        await self.catch_up(branch.base, name)

    async def _merged_with(self, commit: str) -> Merge:
        sides = (await self._branch.merge_base(commit), self._branch.tip, commit)
        base, ours, theirs = [await self._trees.of_commit(side) for side in sides]
        return await self._trees.merge(ours, TreeChange(base, theirs))

    async def _revert(self, stale: dict[TaskRef, str]) -> None:
        tip = self._branch.tip
        tree = await self._trees.of_commit(tip)
        for ref, why in reversed(stale.items()):
            held = self.held[ref]
            merged = await self._without(held, tree, [h for r, h in self.held.items() if r not in stale])
            if merged.conflicts:
                self.stuck[ref] = (
                    f"{why}, but commit {held.receipt.commit[:12]} cannot be reverted, and is still on the "
                    f"branch. {'; '.join(merged.conflicts)}"
                )
                continue
            patch = await self._trees.patch(tree, merged.tree)
            message = messages.reverting(held.receipt, held.history, why)
            tree, tip = merged.tree, await self._branch.commit(tip, patch, merged.tree, message)
            self.reverted[ref] = tip
            del self.held[ref]
        if tip != self._branch.tip:
            await self._branch.move(tip)

    async def _stale(self) -> dict[TaskRef, str]:
        """The work that should go, oldest first, each with the reason."""
        needs, stale = all_needs(self._project, self.held), {}
        bad = {ref for ref in needs if why_withheld(self._project, [ref])}
        for ref, held in self.held.items():
            history = held.history
            if history.state not in SETTLED and was_sent_back(history) and await self.is_built_on(held):
                continue  # It stays until its revision has passed.
            if not history.accepted:
                stale[ref] = f"the task is now {history.state}"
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


def _successor(project: Project, receipt: Receipt, ref: TaskRef | None, wanted: Histories) -> TaskRef | None:
    """The task that has taken this receipt over: its own next phase, or itself in a later run."""
    name = ref.id if ref else receipt.task.partition("/")[2]
    for each, history in wanted.items():
        if ref and each.run == ref.run and history.given.continues == name:
            return each
        if each.id == name and history.accepted and history.accepted_work().hash == receipt.work:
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
