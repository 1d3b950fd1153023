"""Giving a task the results of those that it needs."""

from orchestrator.journal.index import TaskRef
from orchestrator.journal.journal import Journal
from orchestrator.model.artifact import Artifact
from orchestrator.model.task import TaskSpec


def with_inputs(journal: Journal, ref: TaskRef, task: TaskSpec) -> tuple[TaskSpec, Artifact | None]:
    """The task with their work as context, or as its start in the same repository; and any draft."""
    context, draft = dict(task.context), None
    patches = dict.fromkeys(task.repo.patches if task.repo else ())
    for name in task.needs:
        needed_ref = journal.index.task_in(ref.run, name)
        assert needed_ref
        needed = journal.history(needed_ref)
        assert needed.accepted and needed.accepted.artifact
        work, theirs = needed.accepted.artifact, needed.task.repo
        same_repository = bool(task.repo and theirs and theirs.source == task.repo.source)
        if theirs and same_repository:
            patches |= dict.fromkeys(theirs.patches)
        if name == task.continues:
            draft = work
        elif same_repository and work.kind == "patch":
            patches[work.patch] = None
            context[f"report of task {name}, whose change is already in the repository"] = work.text
        else:
            context[f"result of task {name}"] = work.content().decode(errors="replace")
    repo = task.repo and task.repo.model_copy(update={"patches": tuple(filter(None, patches))})
    return task.model_copy(update={"context": context, "repo": repo}), draft
