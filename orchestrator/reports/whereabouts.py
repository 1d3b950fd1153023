"""Says where a task's delivered work now is. For a branch, it asks git."""

from pathlib import Path

from orchestrator.git.repository import GitError, user_git
from orchestrator.model.event import Delivered, events_of
from orchestrator.model.history import History
from orchestrator.system.blocking import run_to_end

BRANCHES_NAMED = 3


def deliveries(history: History) -> list[Delivered]:
    """The latest delivery to each place, even of work that has been taken back."""
    return list({(each.path, each.branch): each for each in events_of(Delivered, history.entries)}.values())


def whereabouts(history: History, root: Path) -> list[str]:
    """A sentence for each place that the task's work has gone to."""
    return [_sentence(each, root, each in history.deliveries) for each in deliveries(history)]


def _sentence(delivery: Delivered, root: Path, stands: bool) -> str:
    folder = (root / delivery.path).resolve()
    subject = "The work was" if stands else "Work that no longer stands was"
    if not delivery.commit:
        return f"{subject} applied to {folder}." + ("" if stands else " Nothing has undone that there.")
    try:
        now = run_to_end(_place_now(delivery, folder, stands))
    except (GitError, OSError):
        now = f"That commit cannot be found in {folder} now."
    return f"{subject} {delivery.where}. {now}".strip()


async def _place_now(delivery: Delivered, folder: Path, stands: bool) -> str:
    """What has become of a commit. Empty if it is where it should be, and nowhere else."""
    commit, branch = str(delivery.commit), str(delivery.branch)
    listing = ("for-each-ref", "--format=%(refname:lstrip=2)", "--contains", commit, "refs/heads")
    holders = (await user_git(folder, *listing)).decode(errors="replace").split()
    reverted = {name: revert for name in holders if (revert := await _revert_of(commit, name, folder))}
    having = ", ".join([name for name in holders if name not in reverted][:BRANCHES_NAMED])
    said = []
    if branch in reverted:
        said.append(f"Commit {reverted[branch]} took it out again.")
    elif branch not in holders:
        said.append(f"The branch {branch} has since been deleted or rewritten.")
    if having and not (stands and having == branch):
        said.append(f"It is {'now' if stands else 'still'} on {having}.")
    elif not holders:
        said.append("No local branch has that commit.")
    return " ".join(said)


async def _revert_of(commit: str, branch: str, folder: Path) -> str:
    """The commit of that branch that undoes this one, by the message that `land` or `git revert` gives it."""
    messages = (f"--grep=work in commit {commit}", f"--grep=This reverts commit {commit}")
    found = await user_git(folder, "log", "-1", "--format=%h", *messages, f"{commit}..refs/heads/{branch}")
    return found.decode().strip()
