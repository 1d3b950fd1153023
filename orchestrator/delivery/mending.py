"""Sends work that does not fit on a branch back to its worker."""

from orchestrator.delivery.queue import MergeQueue, Obstacle
from orchestrator.journal.index import TaskRef
from orchestrator.loop.decisions import restart
from orchestrator.model.artifact import Artifact
from orchestrator.model.event import Restarted
from orchestrator.model.history import History
from orchestrator.model.task import RepoSpec, TaskSpec
from orchestrator.model.text import excerpt
from orchestrator.project import Project
from orchestrator.runs.drive import drive_tasks, require_for

CRITIQUE_LIMIT = 20_000


async def mend(project: Project, queue: MergeQueue, ref: TaskRef) -> None:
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
    await send_back(project, ref, history, task, draft, _critique(history, obstacle))


async def send_back(
    project: Project, ref: TaskRef, history: History, task: TaskSpec, draft: Artifact, critique: str
) -> None:
    """Have the worker whose work was accepted go on from `draft`, through the whole gate."""
    assert history.accepted
    for agent in history.workflow.agents:
        await require_for(project, [str(ref)], agent)
    project.listen()
    restart(
        project.journal, ref, Restarted(reason=critique, task=task, draft=draft, rung=history.accepted.rung)
    )
    await drive_tasks(project, [ref])


def _critique(history: History, obstacle: Obstacle) -> str:
    if obstacle.red:
        trial, result = obstacle.red
        output = "" if trial.hidden else f"\n\n{excerpt(result.output, CRITIQUE_LIMIT)}"
        return f"Your change is in place, but {obstacle.reason}.{output}"
    patch = excerpt(history.accepted_work().patch.decode(errors="replace"), CRITIQUE_LIMIT)
    advice = "Those files lack your change. Make it again, and keep what others have put there."
    return f"Your change was this, and {obstacle.reason}\n{advice}\n\n{patch}"
