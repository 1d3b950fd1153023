"""Carries over the tasks of a run whose work an earlier run accepted, and the user has since committed."""

import asyncio
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from orchestrator.git.merging import Merge, merge
from orchestrator.git.start import open_start
from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.model.errors import SetupError
from orchestrator.model.history import History
from orchestrator.model.identity import fingerprint
from orchestrator.model.task import RepoSpec, TaskSpec
from orchestrator.model.workflow import WorkflowSpec
from orchestrator.project import Project
from orchestrator.runs.records import carry_over, is_fresh
from orchestrator.workspace.workspace import WorkspaceRoots

Candidate = tuple[TaskSpec, WorkflowSpec, TaskRef]
"""A task with its workflow, and an accepted task of the same id."""


@dataclass(frozen=True, slots=True, eq=False)
class EarlierWork:
    """A `task`, and the same task as it was `accepted` on another start."""

    task: TaskSpec
    accepted: TaskRef
    history: History


async def carry_committed(project: Project, run: RunRef) -> int:
    """Accept and count the queued tasks whose work is already in their start, unless the run is fresh."""
    journal = project.journal
    pairs = await project.ask(lambda: [] if is_fresh(journal, run) else journal.index.namesakes(run))
    queued = ((journal.history(task), earlier) for task, earlier in pairs)
    present = await committed(project, ((ours.given, ours.workflow, earlier) for ours, earlier in queued))
    pairs = [(task, earlier) for task, earlier in pairs if present.get(task.id) == earlier]
    return await asyncio.to_thread(carry_over, journal, run, pairs) if pairs else 0


async def committed(project: Project, candidates: Iterable[Candidate]) -> dict[str, TaskRef]:
    """The ids of the tasks whose work is already in their start, each with the task that did that work."""
    if not (by_start := await project.ask(lambda: _earlier_work(project, candidates))):
        return {}
    present: list[EarlierWork] = []
    async with project.gate() as gate:
        for repo, works in by_start.items():
            with suppress(SetupError):  # The task itself will pause, and say why.
                present += await _held_by(gate.workspaces.roots, repo, works)
    others = [work for works in by_start.values() for work in works]
    while more := [work for work in others if work not in present and _led_to(work, present)]:
        present += more
    return {work.task.id: work.accepted for work in reversed(present)}


def _earlier_work(project: Project, candidates: Iterable[Candidate]) -> dict[RepoSpec, list[EarlierWork]]:
    """The candidates that differ from their task only in where they started, by the task's start."""
    found: dict[RepoSpec, list[EarlierWork]] = {}
    for task, workflow, accepted in candidates:
        if task.repo and (theirs := project.journal.history(accepted)).given.repo:
            moved = task.repo.model_copy(update=theirs.first_start.model_dump(include={"commit", "patches"}))
            if fingerprint(task.model_copy(update={"repo": moved}), workflow) == theirs.fingerprint:
                start = task.repo.model_copy(update={"link": ()})
                found.setdefault(start, []).append(EarlierWork(task, accepted, theirs))
    return found


async def _held_by(roots: WorkspaceRoots, repo: RepoSpec, works: list[EarlierWork]) -> list[EarlierWork]:
    """The work whose merge changes nothing in `repo`, as it is or with other such work taken out again."""
    checkout = roots.checkout(works[0].task)
    async with open_start(roots.cache, repo) as start, AsyncExitStack() as stack:
        repository, changes = start.repository, {}
        for work in works:
            its_repo, patch = work.history.task.repo, work.history.accepted_work().patch
            if its_repo and patch:
                with suppress(SetupError):  # Its start is gone, as after a rebase.
                    old = await stack.enter_async_context(open_start(roots.cache, its_repo))
                    changes[work] = old.commit, await old.repository.apply(old.commit, patch)
                    repository.borrow(old.repository)

        held: list[EarlierWork] = []
        tree = await repository.id("rev-parse", f"{start.commit}^{{tree}}")
        while changes:
            found = []
            for work, (before, after) in changes.items():
                if await merge(repository, before, tree, after, checkout) == Merge(tree):
                    found.append(work)
            if not found:
                break
            for work in found:
                before, after = changes.pop(work)
                tree = (await merge(repository, after, tree, before, checkout)).tree
            held += found
        return held


def _led_to(work: EarlierWork, present: Iterable[EarlierWork]) -> bool:
    """Whether `work` is a plan or a draft from which present work was made."""
    if work.history.task.read_only:
        return any(work.task.id in each.history.given.needs for each in present)
    return any(work.task.id == each.history.given.continues for each in present)
