"""Records a new run, carries accepted tasks over from earlier runs, and reloads edited tasks."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from orchestrator.gate.gate import would_grade
from orchestrator.journal.commit import Commit
from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.journal.journal import Journal
from orchestrator.loading.batch import Batch, Loaded
from orchestrator.loop.machine import advance
from orchestrator.model import event as e
from orchestrator.model.errors import InputError
from orchestrator.model.history import History
from orchestrator.model.identity import fingerprint, hash_of_input
from orchestrator.model.status import SETTLED, State
from orchestrator.model.task import TaskSpec
from orchestrator.model.workflow import WorkflowSpec
from orchestrator.reports.wording import counted

NO_INPUT = ""
"""The input hash of a run that no `run` command may continue."""
PAGE = 500


def input_hash(batch: Iterable[Loaded]) -> str:
    """Hash a batch's tasks and workflows, to find its run again. Refuses tasks that nothing would grade."""
    return hash_of_input(_graded(batch))


def _graded(batch: Iterable[Loaded]) -> Iterator[tuple[TaskSpec, WorkflowSpec]]:
    problems = []
    for each in batch:
        yield each.task, each.workflow
        if not would_grade(each.task, each.workflow):
            problems.append(
                f"{each.where}: nothing would grade {each.task.id!r}, so a pass would mean nothing. "
                "Give it a judge, `checks`, a `schema` or `required_fields`."
            )
    if problems:
        raise InputError(problems)


def start_run(journal: Journal, batch: Iterable[Loaded], started: e.RunStarted, key: str) -> RunRef:
    """Record a new run, or join one that another process just started for this input, unless fresh."""
    label = ", ".join(each for each in started.source.tasks if isinstance(each, str))

    def work(commit: Commit) -> RunRef:
        if key != NO_INPUT and not started.fresh and (twin := commit.run_of(key)):
            return twin[0]
        run = commit.start_run(started, label, key)
        for each in batch:
            mark = fingerprint(each.task, each.workflow)
            commit.add_task(run, e.Created(task=each.task, workflow=each.workflow, fingerprint=mark))
        return run

    return journal.commit(work)


def as_json(task: object) -> dict[str, Any] | None:
    """A task that was given as a plain mapping, in a form that can be stored."""
    try:
        return dict(json.loads(json.dumps(task)))
    except (TypeError, ValueError):
        return None


def source_of(journal: Journal, run: RunRef) -> e.Source:
    events = (entry.event for entry in reversed(journal.entries(run)))
    return next(
        each.source for each in events if isinstance(each, e.RunStarted | e.RunChanged) and each.source
    )


def is_fresh(journal: Journal, run: RunRef) -> bool:
    started = journal.entries(run)[0].event
    assert isinstance(started, e.RunStarted)
    return started.fresh


def carry_over(journal: Journal, run: RunRef, in_start: Sequence[tuple[TaskRef, TaskRef]] = ()) -> int:
    """Accept and count the tasks that an earlier run accepted unchanged, unless this run is fresh.

    `in_start` pairs further tasks with the earlier ones whose work is already in their start.
    """

    def work(commit: Commit) -> None:
        for task, event in page:
            claim = commit.seize(task)
            if claim.history.state is State.QUEUED:
                commit.append(claim, [advance(claim.history, event, "carry_over")])

    carried, fresh = 0, is_fresh(journal, run)
    while not fresh and (originals := in_start or journal.index.originals(run)):
        for first in range(0, len(originals), PAGE):
            page = [
                (task, _carried(original, journal.history(original), bool(in_start)))
                for task, original in originals[first : first + PAGE]
            ]
            journal.commit(work)
        carried, in_start = carried + len(originals), ()
    return carried


def _carried(original: TaskRef, history: History, in_start: bool) -> e.Carried:
    attempt = history.accepted
    assert attempt and attempt.artifact and history.accepted_by
    return e.Carried(
        run=history.carried_from or original.run.id,
        task=history.task,
        rung=attempt.rung,
        worker=attempt.worker,
        artifact=attempt.artifact,
        grade=attempt.grade,
        accepted_by=history.accepted_by,
        in_start=in_start or history.in_start,
    )


def reload_run(journal: Journal, run: RunRef, batch: Batch, key: str, source: e.Source) -> Iterator[str]:
    """Give each unsettled task its edited form. Yields what the user should know."""
    adopted = found = 0
    for each in batch:
        if not (task := journal.index.task_in(run, each.task.id)):
            key = NO_INPUT
            start = journal.location.command("run", "FILE")
            yield f"{each.task.id} is not part of this run, so it is left out. `{start}` starts it."
            continue
        found += 1
        history = journal.history(task)
        event = _reloaded(history, each)
        if event.fingerprint != fingerprint(each.task, each.workflow):
            key = NO_INPUT
        if (event.task, event.workflow) == (history.given, history.workflow):
            continue
        if history.state not in SETTLED and _adopt(journal, task, event):
            adopted += 1
            continue
        if event.fingerprint != history.fingerprint:
            # It has another gate than the file now names, so `run` must not report it done.
            key = NO_INPUT
        if journal.index.task_status(task).state not in SETTLED:
            yield f"{task.id} is being worked on elsewhere, so it is unchanged. Reload again when it stops."
    if found != sum(journal.index.states(run).values()):
        key = NO_INPUT
    journal.commit(lambda commit: commit.change_run(run, e.RunChanged(source=source), key))
    yield f"Reloaded: {counted(adopted, 'unsettled task')} changed."


def _reloaded(history: History, edited: Loaded) -> e.Reloaded:
    """The reload event for an edited task. It keeps its start and needs, as stored work builds on them."""
    given, repo = history.given, history.given.repo
    if repo and edited.task.repo:
        repo = repo.model_copy(update={"link": edited.task.repo.link})
    kept = {"repo": repo, "needs": given.needs, "continues": given.continues}
    task = edited.task.model_copy(update=kept)
    return e.Reloaded(task=task, workflow=edited.workflow, fingerprint=fingerprint(task, edited.workflow))


def _adopt(journal: Journal, task: TaskRef, event: e.Reloaded) -> bool:
    """Record a reload, unless the task is settled or has a live owner, whose paid call would be lost."""

    def work(commit: Commit) -> bool:
        if commit.has_live_owner(task):
            return False
        claim = commit.seize(task)
        if claim.history.state in SETTLED:
            return False
        commit.append(claim, [advance(claim.history, event, "reload")])
        return True

    return journal.commit(work)
