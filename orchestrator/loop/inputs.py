"""Gives a task the accepted work of the tasks that it needs."""

from collections import Counter
from collections.abc import Iterable

from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.journal.journal import Journal
from orchestrator.model.artifact import Artifact
from orchestrator.model.attempt import Attempt
from orchestrator.model.errors import SetupError
from orchestrator.model.task import TaskSpec


def with_inputs(
    journal: Journal, ref: TaskRef, task: TaskSpec
) -> tuple[TaskSpec, Artifact | None, dict[str, str]]:
    """Add the needed tasks' work to a task, as context or as starting patches.

    Also gives any draft, and the name of each work.
    """
    accepted = _accepted(journal, ref.run, task)
    if missing := [name for name in task.needs if name not in accepted]:
        raise SetupError(f"It needs {missing[0]}, which is no longer accepted.")
    needed = {name: _as_it_stands(attempt) for name, attempt in accepted.items()}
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
    names = {name: attempt.name for name, attempt in accepted.items()}
    return task.model_copy(update={"context": context, "repo": repo}), draft, names


def accepted_inputs(journal: Journal, run: RunRef, task: TaskSpec) -> dict[str, str]:
    """The name of the work of each needed task that is accepted."""
    return {name: attempt.name for name, attempt in _accepted(journal, run, task).items()}


def _accepted(journal: Journal, run: RunRef, task: TaskSpec) -> dict[str, Attempt]:
    needed = filter(None, (journal.index.task_in(run, name) for name in task.needs))
    return {each.id: attempt for each in needed if (attempt := journal.history(each).accepted)}


def _as_it_stands(attempt: Attempt) -> tuple[TaskSpec, Artifact]:
    assert attempt.artifact
    return attempt.rechecked or (attempt.task, attempt.artifact)


def _joined(chains: Iterable[Iterable[bytes]]) -> tuple[bytes, ...]:
    """Merge lists of patches. A patch that lists share counts once; a repeat within one list is kept."""
    joined: dict[tuple[bytes, int], None] = {}
    for chain in chains:
        times: Counter[bytes] = Counter()
        for patch in filter(None, chain):
            times[patch] += 1
            joined[patch, times[patch]] = None
    return tuple(patch for patch, _ in joined)
