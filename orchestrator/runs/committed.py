"""Carries over the tasks of a run whose work an earlier run accepted, and the user has since committed."""

import asyncio
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from orchestrator.git.clones import Cache
from orchestrator.git.merging import Lines, changed_lines, lacking, read_stages
from orchestrator.git.start import open_start
from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.model.errors import SetupError
from orchestrator.model.history import History
from orchestrator.model.task import RepoSpec, TaskSpec
from orchestrator.model.workflow import WorkflowSpec
from orchestrator.project import Project
from orchestrator.runs.records import carry_over, fingerprint, is_fresh

Candidate = tuple[TaskSpec, WorkflowSpec, TaskRef]
"""A task with its workflow, and an accepted task of the same id."""


@dataclass(slots=True)
class Precedent:
    """A task's `start`, and a `donor`: the same task, accepted on another start."""

    task: str
    start: RepoSpec
    donor: TaskRef
    history: History
    changed: Lines = field(default_factory=set)
    missing: Lines | None = None
    """What `start` lacks of the donor's change. None if there is no change to look for."""


async def carry_committed(project: Project, run: RunRef) -> int:
    """Accept and count the queued tasks whose work is already in their start, unless the run is fresh."""
    journal = project.journal
    pairs = await project.ask(lambda: [] if is_fresh(journal, run) else journal.index.namesakes(run))
    queued = ((journal.history(task), donor) for task, donor in pairs)
    present = await committed(project, ((ours.given, ours.workflow, donor) for ours, donor in queued))
    pairs = [(task, donor) for task, donor in pairs if present.get(task.id) == donor]
    return await asyncio.to_thread(carry_over, journal, run, pairs) if pairs else 0


async def committed(project: Project, candidates: Iterable[Candidate]) -> dict[str, TaskRef]:
    """The ids of the tasks whose work is already in their start, each with the task that did that work."""
    if not (found := await project.ask(lambda: list(_precedents(project, candidates)))):
        return {}
    async with project.gate() as gate:
        for each in found:
            with suppress(SetupError):  # Its start is gone, as after a rebase.
                await _compare(gate.workspaces.roots.cache, each)
    present: dict[str, Precedent] = {}
    while more := _also_present([each for each in found if each.task not in present], present.values()):
        present |= more
    return {task: each.donor for task, each in present.items()}


def _precedents(project: Project, candidates: Iterable[Candidate]) -> Iterator[Precedent]:
    for task, workflow, donor in candidates:
        if task.repo and (theirs := project.journal.history(donor)).given.repo:
            moved = task.repo.model_copy(update=theirs.first_start.model_dump(include={"commit", "patches"}))
            if fingerprint(task.model_copy(update={"repo": moved}), workflow) == theirs.fingerprint:
                yield Precedent(task.id, task.repo, donor, theirs)


async def _compare(cache: Cache, each: Precedent) -> None:
    repo, patch = each.history.task.repo, each.history.accepted_work().patch
    if repo and patch:
        async with open_start(cache, repo) as old, open_start(cache, each.start) as new:
            repository = old.repository
            await repository.fetch(str(new.repository.folder), f"+{new.commit}:refs/heads/now")
            change = old.commit, await repository.apply(old.commit, patch)
            (before, after), moves = await read_stages(repository, change, new.commit)
            now = await repository.read(new.commit, after)
            for was, name in moves.items():
                for side in (before, after) if now[name] and not now[was] else ():
                    side[was], side[name] = None, side[name] or side[was]
            missing: Lines = set()
            for name in now:
                each.changed |= changed_lines(name, before[name], after[name])
                missing |= await lacking(repository.folder, name, before[name], after[name], now[name])
            each.missing = missing


def _also_present(others: list[Precedent], present: Collection[Precedent]) -> dict[str, Precedent]:
    """Those that lack only what present work has changed again, and the plans and drafts that led to it."""
    undone = {(name, line, not added) for each in present for name, line, added in each.changed}
    needed = {name for each in present for name in each.history.given.needs}
    drafts = {each.history.given.continues for each in present}
    return {
        each.task: each
        for each in others
        if (each.missing is not None and each.missing <= undone)
        or each.task in (needed if each.history.task.read_only else drafts)
    }
