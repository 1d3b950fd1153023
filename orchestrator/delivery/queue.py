"""A merge queue: merges tasks' work in turn, tests it together, and bisects where a check is red."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

from orchestrator.delivery import messages
from orchestrator.delivery.choice import Histories, all_needs, record_delivery, why_withheld
from orchestrator.delivery.contents import Contents
from orchestrator.delivery.trees import TreeChange, Trees
from orchestrator.delivery.trials import Trial, Trials, trials_of
from orchestrator.gate.gate import Gate
from orchestrator.git.branch import Branch
from orchestrator.git.merging import Merge
from orchestrator.journal.index import TaskRef
from orchestrator.model.event import Delivered
from orchestrator.model.grade import CheckResult
from orchestrator.model.history import History
from orchestrator.project import Project
from orchestrator.runs.scripts import Scripts


@dataclass(frozen=True, slots=True)
class Obstacle:
    """Why a task is left out. Its worker can mend it if it has `conflicts`, or turns a trial `red`."""

    reason: str
    conflicts: bool = False
    red: tuple[Trial, CheckResult] | None = None

    @property
    def mendable(self) -> bool:
        return self.conflicts or self.red is not None


@dataclass(frozen=True, slots=True)
class Candidate:
    """The branch's `tree` once that task, and those before it, have been merged."""

    ref: TaskRef
    tree: str


class MergeQueue:
    """Makes one branch agree with its tasks."""

    def __init__(
        self, project: Project, gate: Gate, trees: Trees, branch: Branch, since: str, only_reviewed: bool
    ) -> None:
        self._only_reviewed = only_reviewed
        self._project, self.trees, self.branch = project, trees, branch
        self.contents = Contents(project, trees, branch, since)
        self._trials = Trials(gate, Scripts(project.root), trees, branch)
        self.histories: Histories = {}
        """The tasks that the branch should hold, each after those that it needs."""
        self._needs: dict[TaskRef, list[TaskRef]] = {}
        self._withheld: dict[TaskRef, str] = {}
        self.borrowed: set[TaskRef] = set()
        """The tasks that have a branch of their own, and are on this one only because another needs them."""
        self.commits: dict[TaskRef, str] = {}
        self.obstacles: dict[TaskRef, Obstacle] = {}
        self.failing: dict[TaskRef, Trial] = {}
        """The tasks on the branch whose trial fails there, through no fault of work that is being landed."""

    async def take(self, unmet: Sequence[TaskRef]) -> None:
        """Land what fits of the tasks. `unmet` are tasks of other repositories that have not landed."""
        self._needs = all_needs(self._project, self.histories)
        self._withheld = {ref: why for ref in self._needs if (why := why_withheld(self._project, [ref]))}
        for ref, history in self.histories.items():
            if ref not in self.commits and (commit := await self._holder(ref, history)):
                await self._record(ref, commit)
        while True:
            before = len(self.commits)
            await self._pass(unmet)
            # A task may have been blamed for its clash with one that was then left out.
            if len(self.commits) == before or not any(each.red for each in self.obstacles.values()):
                return

    async def merge(self, ref: TaskRef, tree: str) -> Merge:
        """Merge a task's accepted work into `tree`, in place of any earlier work that is still there."""
        history, held = self.histories[ref], self.contents.held.get(ref)
        assert history.task.repo
        change = await self.trees.change(history.task.repo, history.accepted_work().patch)
        if held and ref in self.contents.stuck:
            replacement = await self.contents.replacement(held) if held.work else None
            return await self.trees.merge(tree, replacement) if replacement else Merge(tree, ("stuck",))
        draft = history.restart.draft if history.restart and history.restart.revises else None
        if held and draft and await self.contents.is_built_on(held):  # The branch has the draft already.
            change = TreeChange((await self.trees.change(history.task.repo, draft.patch)).after, change.after)
        return await self.trees.merge(tree, change)

    async def _holder(self, ref: TaskRef, history: History) -> str | None:
        """The commit by which the branch has the task's work already."""
        held, start = self.contents.held.get(ref), history.first_start
        if held and ref not in self.contents.stuck and await self.contents.is_current(held):
            return held.receipt.commit
        if history.in_start and not start.patches and await self.branch.holds(start.commit):
            return None if self._why_not(ref, ()) else start.commit
        return None

    async def _pass(self, unmet: Sequence[TaskRef]) -> None:
        """Commit as many of the waiting tasks as pass together."""
        tip = await self.trees.of_commit(self.branch.tip)
        self.obstacles, excused = {}, set[Trial]()
        candidates = await self._extend(tip, [], unmet)
        while suspects := await self._red(tip, candidates, excused):
            for trial in suspects:
                while (blamed := await self._bisect(trial, tip, candidates, excused)) is not None:
                    trial_as_named = self._required(candidates[: blamed + 1], excused)[trial]
                    red = trial_as_named, await self._run(trial_as_named, candidates[blamed].tree)
                    reason = f"merged with the branch, it fails {trial_as_named}"
                    self.obstacles[candidates[blamed].ref] = Obstacle(reason, red=red)
                    candidates = await self._extend(tip, candidates[:blamed], unmet)
        await self._commit(tip, candidates)
        tip = candidates[-1].tree if candidates else tip
        self.failing = {}
        for ref in self.commits:
            for trial in trials_of(self.histories[ref]):
                if trial in excused and not (await self._run(trial, tip)).passed:
                    self.failing[ref] = trial

    async def _extend(
        self, tip: str, candidates: list[Candidate], unmet: Sequence[TaskRef]
    ) -> list[Candidate]:
        """Merge each task after `candidates`, but for those that have been blamed or cannot land."""
        candidates, waiting = list(candidates), [ref for ref in self.histories if ref not in self.commits]
        for ref in waiting[waiting.index(candidates[-1].ref) + 1 :] if candidates else waiting:
            if ref in self.obstacles and self.obstacles[ref].red:
                continue
            self.obstacles.pop(ref, None)
            if reason := self._why_not(ref, {*unmet, *self.obstacles}):
                self.obstacles[ref] = Obstacle(reason)
                continue
            merged = await self.merge(ref, candidates[-1].tree if candidates else tip)
            if not merged.conflicts:
                candidates.append(Candidate(ref, merged.tree))
            elif ref in self.contents.stuck:
                self.obstacles[ref] = Obstacle(self.contents.stuck[ref])
            else:
                reason = f"it conflicts with the branch. {'; '.join(merged.conflicts)}"
                self.obstacles[ref] = Obstacle(reason, conflicts=True)
        return candidates

    def _why_not(self, ref: TaskRef, left_out: Container[TaskRef]) -> str | None:
        history = self.histories[ref]
        if history.awaits_recheck:
            resume = self._project.location.command("resume", ref.run.id)
            return f"its work waits for a recheck. To finish that: {resume}"
        if not history.accepted:
            status = self._project.index.task_status(ref)
            return f"it is not accepted, but {status.state}. {status.reason or ''}".strip()
        if ref in self._withheld:
            return self._withheld[ref]
        if self._only_reviewed and not history.is_reviewed and not history.in_start:
            return f"it is not reviewed. To review it: {self._project.location.command('inbox', '--review')}"
        needed = (each for each in self._needs[ref] if each in left_out or each in self._withheld)
        return next((f"it needs {each.id}, but that was left out" for each in needed), None)

    def _required(self, candidates: Sequence[Candidate], excused: set[Trial]) -> dict[Trial, Trial]:
        """The trials that must pass once `candidates` are merged.

        Several tasks may have equal trials. Each maps to the last such task's, which messages then name.
        """
        landed = (t for ref in self.commits for t in trials_of(self.histories[ref]) if t not in excused)
        waiting = (trial for each in candidates for trial in trials_of(self.histories[each.ref]))
        return {trial: trial for trial in (*landed, *waiting)}

    async def _red(self, tip: str, candidates: list[Candidate], excused: set[Trial]) -> list[Trial]:
        tree = candidates[-1].tree if candidates else tip
        trials = self._required(candidates, excused).values()
        return [trial for trial in trials if not (await self._run(trial, tree)).passed]

    async def _bisect(
        self, trial: Trial, tip: str, candidates: list[Candidate], excused: set[Trial]
    ) -> int | None:
        """Which candidate turns the trial red. None if it is green, or is excused as red before any."""
        trees = [tip, *(each.tree for each in candidates)]
        if trial not in self._required(candidates, excused) or (await self._run(trial, trees[-1])).passed:
            return None
        green = 0
        if trial in self._required([], excused):
            before = await self._run(trial, tip)
            if not before.passed and (before.finished or not candidates):
                excused.add(trial)
                return await self._bisect(trial, tip, candidates, excused)
        else:  # It binds from its first owner on, which is to blame if it is red there.
            owns = [trial in trials_of(self.histories[each.ref]) for each in candidates]
            green = owns.index(True) + 1
            if not (await self._run(trial, trees[green])).passed:
                return green - 1
        red = len(candidates)
        while red - green > 1:
            middle = (green + red) // 2
            if (await self._run(trial, trees[middle])).passed:
                green = middle
            else:
                red = middle
        return red - 1

    async def _run(self, trial: Trial, tree: str) -> CheckResult:
        if not self._trials.is_known(trial, tree):
            self._project.report("", "checking", f"checking {trial}")
        return await self._trials.run(trial, tree)

    async def _commit(self, tree: str, candidates: list[Candidate]) -> None:
        """The branch moves once, so that a kill never leaves it on a tree that was not tested."""
        commit, made = self.branch.tip, {}
        for each in candidates:
            if each.tree != tree or each.ref in self.contents.stuck:
                patch = await self.trees.patch(tree, each.tree)
                message = messages.landing(each.ref, self.histories[each.ref])
                commit = await self.branch.commit(commit, patch, each.tree, message)
            tree, made[each.ref] = each.tree, commit
        if commit != self.branch.tip:
            await self.branch.move(commit)
        for ref, commit in made.items():
            self.contents.stuck.pop(ref, None)
            await self._record(ref, commit)

    async def _record(self, ref: TaskRef, commit: str) -> None:
        branch, history = self.branch, self.histories[ref]
        if not branch.exists:  # The work was in its start.
            await branch.move(branch.tip)
        self.commits[ref] = commit
        work = history.accepted_work()
        event = Delivered(artifact_hash=work.hash, path=branch.source, branch=branch.name, commit=commit)
        if ref not in self.borrowed:
            record_delivery(self._project, ref, history, event)


async def take_turns(queues: list[MergeQueue]) -> None:
    """Land in each repository. A task waits for those that it needs in another."""
    while True:
        landed = sum(len(queue.commits) for queue in queues)
        for queue in queues:
            others = [other for other in queues if other is not queue]
            await queue.take([ref for other in others for ref in other.histories if ref not in other.commits])
        if len(queues) == 1 or landed == sum(len(queue.commits) for queue in queues):
            return
