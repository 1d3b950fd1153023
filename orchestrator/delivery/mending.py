"""Sends work back to its worker: to fit it to a branch, or to address the feedback on its pull request."""

import os
from collections import Counter

from orchestrator.delivery.choice import was_sent_back
from orchestrator.delivery.contents import Held
from orchestrator.delivery.feedback import PullRequest, Remark
from orchestrator.delivery.queue import MergeQueue, Obstacle, take_turns
from orchestrator.delivery.trees import TreeChange
from orchestrator.journal.index import TaskRef
from orchestrator.loop.decisions import restart
from orchestrator.model.artifact import Artifact
from orchestrator.model.event import Restarted, events_of
from orchestrator.model.history import History
from orchestrator.model.task import RepoSpec
from orchestrator.model.text import excerpt
from orchestrator.project import Project
from orchestrator.runs.drive import drive_tasks, require_for

CRITIQUE_LIMIT = 20_000
MOST_MENDS = 3
"""Mended work may turn another task's check red, and then goes back once more with that check."""
FEEDBACK = "feedback on the pull request"
"""Its name in the task's context, which the judge sees too."""


async def mend_each(project: Project, queues: list[MergeQueue]) -> None:
    """Mend one task at a time, since each starts from the branch with the one before it."""
    sent: Counter[TaskRef] = Counter()
    while due := [
        (queue, ref) for queue in queues for ref in queue.histories if _is_due(queue, ref, sent[ref])
    ]:
        queue, ref = due[0]
        if queue.histories[ref].accepted:
            await _mend(project, queue, ref)
        else:
            await drive_tasks(project, [ref])
        sent[ref] += 1
        await _land_again(project, queues, queue, ref)


def _is_due(queue: MergeQueue, ref: TaskRef, times_sent: int) -> bool:
    history, obstacle = queue.histories[ref], queue.obstacles.get(ref)
    if not obstacle or history.task.external or ref in queue.borrowed or times_sent >= MOST_MENDS:
        return False
    return obstacle.mendable or (_was_interrupted(history) and not times_sent)


async def _mend(project: Project, queue: MergeQueue, ref: TaskRef) -> None:
    """Have the task done again on the tip, with any check that it turned red as its own."""
    history, obstacle, branch, trees = queue.histories[ref], queue.obstacles[ref], queue.branch, queue.trees
    tip = await trees.of_commit(branch.tip)
    tree = await trees.as_graded((await queue.merge(ref, tip)).tree)
    checks = list(history.task.checks)
    if obstacle.red and obstacle.red[0].owner is not history:
        checks += (check for check in obstacle.red[0].as_checks() if check not in checks)
    repo = RepoSpec(source=branch.source, commit=branch.tip, link=history.task.links)
    task = history.task.model_copy(update={"repo": repo, "checks": tuple(checks)})
    draft = Artifact(kind="patch", hash=tree, patch=await trees.patch(tip, tree))
    await _send_back(
        project, ref, history, Restarted(reason=_critique(history, obstacle), task=task, draft=draft)
    )


async def take_feedback(project: Project, queue: MergeQueue, pull: PullRequest, refs: list[TaskRef]) -> None:
    """Have the workers of a pull request's tasks address what is new on it, and land the results."""
    for ref in refs:
        if _was_interrupted(queue.histories[ref]):
            await drive_tasks(project, [ref])
            await _land_again(project, [queue], queue, ref)
    restarts = (event for ref in refs for event in events_of(Restarted, queue.histories[ref].entries))
    taken = {each for event in restarts for each in event.feedback}
    await queue.contents.read(queue.histories)
    files = {}
    for ref in refs:
        if (held := queue.contents.held.get(ref)) and held.work and not held.history.task.external:
            files[ref] = await queue.trees.names(held.work)
    if not files or not (head := await pull.head()):
        return
    assigned: dict[TaskRef, list[Remark]] = {}
    for remark in await pull.remarks(head, taken, project.warn):
        authors = [ref for ref in files if os.fsencode(remark.path or "") in files[ref]]
        assigned.setdefault((authors or list(files))[-1], []).append(remark)
    for ref, remarks in assigned.items():
        if ref in queue.commits:
            for remark in remarks:
                project.report(ref.run.id, "feedback", f"{ref.id}: new feedback. {remark.title}")
            await _revise(project, queue, queue.contents.held[ref], remarks)
            await _land_again(project, [queue], queue, ref)


async def _revise(project: Project, queue: MergeQueue, held: Held, remarks: list[Remark]) -> None:
    """The workspace is the branch as it stands. The task's work is the draft, so all of it is graded."""
    history, trees = queue.histories[held.ref], queue.trees
    assert history.task.repo
    tip, share = await trees.of_commit(queue.branch.tip), await queue.contents.share(held)
    # In this order, a file in which a reviewer has changed the task's lines counts as the task's work.
    others = await trees.merge(share.before, TreeChange(share.after, tip))
    start, tree = await trees.as_graded(others.tree), await trees.as_graded(tip)
    patch = await trees.patch(await trees.of_commit(queue.branch.base), start)
    patches = (patch,) if patch else ()
    repo = RepoSpec(
        source=queue.branch.source, commit=queue.branch.base, patches=patches, link=history.task.links
    )
    earlier = history.task.context.get(FEEDBACK)
    said = "\n\n".join(remark.text for remark in remarks)
    context = history.task.context | {FEEDBACK: f"{earlier}\n\nSince then:\n\n{said}" if earlier else said}
    event = Restarted(
        reason=f"Your change is in place, and has a pull request. Address the latest {FEEDBACK}.",
        task=history.task.model_copy(update={"repo": repo, "context": context}),
        draft=Artifact(kind="patch", hash=tree, patch=await trees.patch(start, tree)),
        revises=held.receipt.work,
        feedback=tuple(each for remark in remarks for each in remark.ids),
    )
    await _send_back(project, held.ref, history, event)


async def _send_back(project: Project, ref: TaskRef, history: History, event: Restarted) -> None:
    """Have the worker whose work was accepted go on, through the whole gate."""
    assert history.accepted
    for agent in history.workflow.agents:
        await require_for(project, [str(ref)], agent)
    project.listen()
    restart(project.journal, ref, event.model_copy(update={"rung": history.accepted.rung}))
    await drive_tasks(project, [ref])


async def _land_again(project: Project, queues: list[MergeQueue], queue: MergeQueue, ref: TaskRef) -> None:
    queue.histories[ref] = project.journal.history(ref)
    queue.commits.pop(ref, None)
    await queue.contents.read(queue.histories)
    await take_turns(queues)


def _was_interrupted(history: History) -> bool:
    return was_sent_back(history) and history.due and not history.accepted


def _critique(history: History, obstacle: Obstacle) -> str:
    if obstacle.red:
        trial, result = obstacle.red
        output = "" if trial.hidden else f"\n\n{excerpt(result.output, CRITIQUE_LIMIT)}"
        return f"Your change is in place, but {obstacle.reason}.{output}"
    patch = excerpt(history.accepted_work().patch.decode(errors="replace"), CRITIQUE_LIMIT)
    advice = "Those files lack your change. Make it again, and keep what others have put there."
    return f"Your change was this, and {obstacle.reason}\n{advice}\n\n{patch}"
