"""`land`: makes branches agree with the tasks as they now stand, and offers them as pull requests."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.delivery import mending, targets
from orchestrator.delivery.apply import checkout_of
from orchestrator.delivery.choice import Histories, all_needs, changes_of, landings_of, to_land
from orchestrator.delivery.feedback import PullRequest
from orchestrator.delivery.pull_requests import Remote, require_gh
from orchestrator.delivery.queue import MergeQueue, take_turns
from orchestrator.delivery.targets import Target
from orchestrator.delivery.trees import Trees
from orchestrator.gate.gate import Gate
from orchestrator.git.branch import Branch
from orchestrator.git.start import open_start
from orchestrator.journal.index import TaskRef
from orchestrator.model.errors import OrchestratorError, as_usage_error
from orchestrator.model.history import History
from orchestrator.model.status import TaskName
from orchestrator.project import Project


@dataclass(frozen=True, slots=True)
class LandedTask:
    """One task of a landing: the `commit` that holds its work, and the `reason` for anything amiss."""

    id: str
    commit: str | None
    reason: str | None = None
    mendable: bool = False
    """It conflicts or turns a check red, which `mend` asks its worker to put right."""
    branch: str = ""
    pull_request: str | None = None


@dataclass(frozen=True, slots=True)
class Landing:
    """The result of `land`. Where each task has a branch of its own, their names start with `branch`."""

    branch: str
    tasks: tuple[LandedTask, ...]
    pull_requests: tuple[str, ...] = ()
    reverted: tuple[str, ...] = ()
    """The tasks whose work was taken off the branch, and not replaced."""

    @property
    def landed(self) -> bool:
        """Whether the branch holds just the work that it should, and passes its checks."""
        return not any(task.reason for task in self.tasks)


@dataclass(frozen=True, slots=True)
class Options:
    """The options of `land`, as `Orchestrator.aland` describes them."""

    every: bool
    branch: str | None
    onto: str | None
    mend: bool
    pr: bool
    each: bool
    feedback: bool
    reviewed: bool


async def land(project: Project, tasks: Sequence[TaskName], options: Options) -> Landing:
    wanted, withdrawn = to_land(project, tasks, options.every)
    if options.pr or options.feedback:
        require_gh()
    latest = max(wanted | withdrawn, key=lambda ref: ref.run.key).run
    name = options.branch or f"orchestrator/{'all' if options.every else latest.id}"
    if options.feedback:
        if options.branch or options.onto:
            raise OrchestratorError(
                "--feedback goes on with each pull request's branch. Leave out --branch and --onto."
            )
        chosen = targets.stacked(targets.with_pull_requests(wanted), all_needs(project, wanted))
        name = chosen[0].branch if len(chosen) == 1 else name
    elif options.each:
        chosen = targets.stacked(targets.one_each(name, wanted, withdrawn), all_needs(project, wanted))
    else:
        chosen = [Target(name, wanted, withdrawn)]
    async with project.gate() as gate:
        lander = _Lander(project, gate, options)
        for target in chosen:
            async with AsyncExitStack() as stack:
                await lander.land(stack, target)
    return Landing(name, tuple(lander.results.values()), tuple(lander.addresses), tuple(lander.reverted))


class _Lander:
    """Lands one target after another, and gathers the results."""

    def __init__(self, project: Project, gate: Gate, options: Options) -> None:
        self._project, self._gate, self._options = project, gate, options
        self.results: dict[TaskRef, LandedTask] = {}
        self.addresses: list[str] = []
        self.reverted: list[str] = []

    async def land(self, stack: AsyncExitStack, target: Target) -> None:
        project, options = self._project, self._options
        if not await self._can_land(target):
            return
        with as_usage_error("Cannot land"):
            groups: dict[Path, Histories] = {}
            for ref, history in (target.wanted | target.withdrawn).items():
                groups.setdefault(await checkout_of(self._gate.workspaces, history.task), {})[ref] = history
            queues = [await self._open(stack, target, checkout, its) for checkout, its in groups.items()]
            await take_turns(queues)
            if target.address:
                pull = PullRequest(project.root, target.address)
                await mending.take_feedback(project, queues[0], pull, list(target.wanted))
            # Mending comes last, so that no task that fits as it is has to make way for a mended one.
            if options.mend:
                await mending.mend_each(project, queues)
        for queue in queues:
            for ref, result in _results(queue, target).items():
                if result.reason or ref not in queue.borrowed:
                    self.results[ref] = result
            self.reverted += (ref.id for ref in queue.contents.reverted if ref not in queue.commits)
            if options.pr or options.feedback:
                with as_usage_error(f"The work is on {target.branch}, but no pull request has it"):
                    await self._offer(queue, target)

    async def _can_land(self, target: Target) -> bool:
        """Whether what the target is stacked on has landed, and any pull request of its own is still open."""
        below = target.below.wanted if target.below else {}
        if unmet := [ref.id for ref in below if ref in self.results and not self.results[ref].commit]:
            reason = f"it needs {unmet[0]}, but that was left out"
            self.results |= {
                ref: LandedTask(ref.id, None, reason, branch=target.branch) for ref in target.wanted
            }
            return False
        if not target.address:
            return True
        with as_usage_error(f"Cannot read {target.address}"):
            return bool(await PullRequest(self._project.root, target.address).head())

    async def _open(
        self, stack: AsyncExitStack, target: Target, checkout: Path, histories: Histories
    ) -> MergeQueue:
        """The queue of one repository, whose branch has caught up with others and lost its stale work."""
        project, options, cache = self._project, self._options, self._gate.workspaces.roots.cache
        by_age = [histories[ref] for ref in sorted(histories, key=lambda ref: ref.key)]
        start, since = by_age[-1].first_start, History.of(by_age[0].entries[:1]).first_start.commit
        branch = Branch(checkout, project.location.stored(checkout), target.branch, cache)
        below = target.below if target.below and self.results.keys() & target.below.wanted else None
        await branch.open(below.branch if below else start.commit, None if below else options.onto)
        trees = Trees(stack, cache, branch, await stack.enter_async_context(open_start(cache, start)))
        await trees.of_commit(branch.tip)
        queue = MergeQueue(project, self._gate, trees, branch, since, options.reviewed)
        contents = queue.contents
        if (options.pr or options.feedback) and (pushed := await (await Remote.of(branch)).fetch()):
            await contents.catch_up(pushed, f"the pushed {branch.name}")
        if not below and await contents.is_squashed():
            await contents.catch_up(branch.base, branch.base[:12])
        related = changes_of(project, histories)
        await contents.read(related)
        if below and not await branch.holds(branch.base):
            await contents.restack(below.branch)
            await contents.read(related)
        await contents.revert_stale()
        staying = {ref: held.history for ref, held in contents.held.items() if ref not in contents.stuck}
        there = {ref: project.journal.history(ref) for ref in [*contents.reverted, *contents.stuck]} | staying
        standing = [ref for ref, history in there.items() if history.accepted]
        for ref, history in changes_of(project, [*target.wanted, *standing]).items():
            if await checkout_of(self._gate.workspaces, history.task) == checkout:
                queue.histories[ref] = staying.get(ref, history)
        if options.each or options.feedback:
            queue.borrowed = set(queue.histories) - target.wanted.keys()
        return queue

    async def _offer(self, queue: MergeQueue, target: Target) -> None:
        """Push the branch, and open its pull request if it has work to show."""
        shown = [ref for ref in queue.commits if ref not in queue.borrowed]
        has_news = not await queue.branch.is_ancestor(queue.branch.tip, queue.branch.base)
        remote = await Remote.of(queue.branch)
        if not has_news or not (shown or await remote.fetch()):
            return
        await remote.push()
        if shown and not self._options.feedback:
            below = target.below if target.below and target.below.address else None
            onto = below.branch if below else self._options.onto
            histories = [queue.histories[ref] for ref in shown]
            target.address = await remote.open_pull_request(histories, onto, below.address if below else None)
        if target.address:
            self.addresses.append(target.address)
        for ref in shown:
            history = self._project.journal.history(ref)
            landed = [each for each in landings_of(history) if each.branch == target.branch][-1]
            if landed.pull_request != target.address:
                self._project.journal.note(ref, landed.model_copy(update={"pull_request": target.address}))
            if ref in self.results:
                self.results[ref] = replace(self.results[ref], pull_request=target.address)


def _results(queue: MergeQueue, target: Target) -> dict[TaskRef, LandedTask]:
    """Each task that was asked for, and any other that was replaced or has something amiss."""
    contents, results = queue.contents, {}
    for ref in dict.fromkeys([*queue.histories, *contents.stuck]):
        result = LandedTask(ref.id, queue.commits.get(ref), branch=target.branch)
        if ref in contents.stuck:
            results[ref] = replace(result, reason=contents.stuck[ref])
        elif obstacle := queue.obstacles.get(ref):
            results[ref] = replace(result, reason=obstacle.reason, mendable=obstacle.mendable)
        elif trial := queue.failing.get(ref):
            results[ref] = replace(result, reason=f"it is on the branch, but {trial} fails there")
        elif ref in target.wanted or ref in contents.reverted:
            results[ref] = result
    return results
