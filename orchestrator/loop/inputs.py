"""Gives a task the accepted work of the tasks that it needs."""

from collections import Counter
from collections.abc import Iterable

from orchestrator.journal.index import TaskRef
from orchestrator.journal.journal import Journal
from orchestrator.model.artifact import Artifact
from orchestrator.model.task import TaskSpec


def with_inputs(journal: Journal, ref: TaskRef, task: TaskSpec) -> tuple[TaskSpec, Artifact | None]:
    """Add the needed tasks' work to a task, as context or as starting patches. Also gives any draft."""
    needed = {name: _accepted(journal, ref, name) for name in task.needs}
    # A phase's patch holds all of the draft that it continued, so such a draft is no part of any start.
    continued = {task.continues, *(each.continues for each, _ in needed.values())}
    drafts = {work.patch for name, (_, work) in needed.items() if name in continued}
    context, chains = dict(task.context), [task.repo.patches if task.repo else ()]
    for name, (theirs, work) in needed.items():
        about, result = f"result of task {name}", work.content().decode(errors="replace")
        if task.repo and theirs.repo and theirs.repo.source == task.repo.source:
            start = (patch for patch in theirs.repo.patches if patch not in drafts)
            chains.append(tuple(start) if name in continued else (*start, work.patch))
            if work.kind == "patch":
                about, result = f"report of task {name}, whose change is already in the repository", work.text
        if name != task.continues:
            context[about] = result
    chains[1:] = sorted(chains[1:], key=len, reverse=True)  # Most of the longest has been merged before.
    repo = task.repo and task.repo.model_copy(update={"patches": _joined(chains)})
    draft = needed[task.continues][1] if task.continues else None
    return task.model_copy(update={"context": context, "repo": repo}), draft


def _accepted(journal: Journal, ref: TaskRef, name: str) -> tuple[TaskSpec, Artifact]:
    needed = journal.index.task_in(ref.run, name)
    assert needed
    history = journal.history(needed)
    task, work = history.task, history.accepted_work()
    if history.in_start and task.repo:  # The starting commit has its change, and those that it built on.
        task = task.model_copy(update={"repo": task.repo.model_copy(update={"patches": ()})})
        work = work.model_copy(update={"patch": b""})
    return task, work


def _joined(chains: Iterable[Iterable[bytes]]) -> tuple[bytes, ...]:
    """Merge lists of patches. A patch that lists share counts once; a repeat within one list is kept."""
    joined: dict[tuple[bytes, int], None] = {}
    for chain in chains:
        times: Counter[bytes] = Counter()
        for patch in filter(None, chain):
            times[patch] += 1
            joined[patch, times[patch]] = None
    return tuple(patch for patch, _ in joined)
