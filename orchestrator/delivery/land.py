"""`land`: makes a branch of each repository agree with the tasks as they now stand."""

import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from orchestrator.delivery import mending, messages
from orchestrator.delivery.apply import checkout_of
from orchestrator.delivery.choice import Histories, changes_of, to_land, was_sent_back
from orchestrator.delivery.queue import MergeQueue
from orchestrator.delivery.trees import Trees
from orchestrator.gate.gate import Gate
from orchestrator.git.branch import Branch
from orchestrator.git.start import open_start
from orchestrator.journal.index import TaskRef
from orchestrator.model.errors import OrchestratorError, as_usage_error
from orchestrator.model.status import TaskName
from orchestrator.project import Project
from orchestrator.reports.export import markdown
from orchestrator.runs.drive import drive_tasks

MOST_MENDS = 3
"""Mended work may turn another task's check red, and then goes back once more with that check."""


@dataclass(frozen=True, slots=True)
class LandedTask:
    """One task of a landing: the `commit` that holds its work, and the `reason` for anything amiss."""

    id: str
    commit: str | None
    reason: str | None = None
    mendable: bool = False
    """It conflicts or turns a check red, which `mend` asks its worker to put right."""


@dataclass(frozen=True, slots=True)
class Landing:
    """The result of `land`."""

    branch: str
    tasks: tuple[LandedTask, ...]
    pull_requests: tuple[str, ...] = ()
    reverted: tuple[str, ...] = ()
    """The tasks whose work was taken off the branch, and not replaced."""

    @property
    def landed(self) -> bool:
        """Whether the branch holds just the work that it should, and passes its checks."""
        return not any(task.reason for task in self.tasks)


async def land(
    project: Project,
    tasks: Sequence[TaskName],
    name: str | None,
    onto: str | None,
    mend: bool,
    pr: bool,
    every: bool = False,
) -> Landing:
    wanted, withdrawn = to_land(project, tasks, every)
    if pr and not shutil.which("gh"):
        raise OrchestratorError("--pr needs GitHub's `gh` on PATH. Install it, then run `gh auth login`.")
    latest = max(wanted | withdrawn, key=lambda ref: ref.run.key).run
    name = name or f"orchestrator/{'all' if every else latest.id}"
    async with project.gate() as gate, AsyncExitStack() as stack:
        with as_usage_error("Cannot land"):
            groups: dict[Path, Histories] = {}
            for ref, history in (wanted | withdrawn).items():
                groups.setdefault(await checkout_of(gate.workspaces, history.task), {})[ref] = history
            queues = [await _open(stack, project, gate, at, name, onto, its) for at, its in groups.items()]
            for queue, histories in zip(queues, groups.values(), strict=True):
                await queue.contents.revert_stale()
                there = [*queue.contents.held, *queue.contents.reverted]
                standing = [ref for ref in there if project.journal.history(ref).accepted]
                named = [ref for ref in histories if ref in wanted]
                related = changes_of(project, [*named, *standing])
                queue.histories = {r: h for r, h in related.items() if r in histories or r in there}
            await _take_turns(queues)
            # Mending comes second, so that no task that fits as it is has to make way for a mended one.
            if mend:
                await _mend_each(project, queues)
        with as_usage_error(f"The work is on {name}, but no pull request was opened"):
            opened = [await _pull_request(project, q, onto) for q in queues if pr and q.commits]
    results = [each for queue in queues for each in _results(queue, wanted)]
    gone = (ref.id for queue in queues for ref in queue.contents.reverted if ref not in queue.commits)
    return Landing(name, tuple(results), tuple(opened), tuple(gone))


async def _open(
    stack: AsyncExitStack,
    project: Project,
    gate: Gate,
    checkout: Path,
    name: str,
    onto: str | None,
    histories: Histories,
) -> MergeQueue:
    cache = gate.workspaces.roots.cache
    starts = [histories[ref].first_start for ref in sorted(histories, key=lambda ref: (ref.run.key, ref.key))]
    branch = Branch(checkout, project.location.stored(checkout), name, cache)
    await branch.open(starts[-1].commit, onto)
    trees = Trees(stack, cache, branch, await stack.enter_async_context(open_start(cache, starts[-1])))
    await trees.of_commit(branch.tip)
    queue = MergeQueue(project, gate, trees, branch)
    await queue.contents.read(starts[0].commit, histories)
    return queue


async def _take_turns(queues: list[MergeQueue]) -> None:
    """Land in each repository. A task waits for those that it needs in another."""
    while True:
        landed = sum(len(queue.commits) for queue in queues)
        for queue in queues:
            others = [other for other in queues if other is not queue]
            await queue.take([ref for other in others for ref in other.histories if ref not in other.commits])
        if len(queues) == 1 or landed == sum(len(queue.commits) for queue in queues):
            return


async def _mend_each(project: Project, queues: list[MergeQueue]) -> None:
    """Mend one task at a time, since each starts from the branch with the one before it."""
    sent: Counter[TaskRef] = Counter()
    while due := [(queue, ref) for queue in queues for ref in queue.histories if _to_mend(queue, ref, sent)]:
        queue, ref = due[0]
        if queue.histories[ref].accepted:
            await mending.mend(project, queue, ref)
        else:
            await drive_tasks(project, [ref])
        sent[ref] += 1
        queue.histories[ref] = project.journal.history(ref)
        await _take_turns(queues)


def _to_mend(queue: MergeQueue, ref: TaskRef, sent: Counter[TaskRef]) -> bool:
    history, obstacle = queue.histories[ref], queue.obstacles.get(ref)
    if not obstacle or history.task.external or sent[ref] >= MOST_MENDS:
        return False
    was_interrupted = was_sent_back(history) and history.due and not sent[ref]
    return obstacle.mendable or was_interrupted


def _results(queue: MergeQueue, wanted: Histories) -> list[LandedTask]:
    """Each task that was asked for, and any other that was replaced or has something amiss."""
    contents, results = queue.contents, []
    for ref in dict.fromkeys([*queue.histories, *contents.stuck]):
        obstacle = queue.obstacles.get(ref)
        if ref in contents.stuck:
            results.append(LandedTask(ref.id, None, contents.stuck[ref]))
        elif obstacle:
            results.append(LandedTask(ref.id, None, obstacle.reason, obstacle.mendable))
        elif ref in queue.failing:
            reason = f"it is on the branch, but {queue.failing[ref]} fails there"
            results.append(LandedTask(ref.id, queue.commits[ref], reason))
        elif ref in wanted or ref in contents.reverted:
            results.append(LandedTask(ref.id, queue.commits[ref]))
    return results


async def _pull_request(project: Project, queue: MergeQueue, onto: str | None) -> str:
    runs = dict.fromkeys(ref.run for ref in queue.histories)
    title = messages.subject(queue.histories[next(iter(queue.commits))].task)
    more = f" (and {len(queue.commits) - 1} more)" if len(queue.commits) > 1 else ""
    body = "\n".join("".join(markdown(project.journal, run)) for run in runs)
    return await queue.branch.open_pull_request(onto, title + more, body)
