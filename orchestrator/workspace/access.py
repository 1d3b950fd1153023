"""Says which paths a sandboxed agent needs in order to work in a workspace, and which it must not read."""

from orchestrator.model.agent import Access
from orchestrator.workspace.workspace import Workspace, WorkspaceRoots


def agent_access(roots: WorkspaceRoots, workspace: Workspace) -> Access:
    """Whole folders are hidden, since other tasks' hidden checks lie in them too."""
    task, checkout = workspace.task, roots.checkout(workspace.task)
    sources = (roots.root / source for check in task.checks for source in check.sources)
    linked = (checkout / name for name in task.repo.link) if checkout and task.repo else ()
    objects = [workspace.start.clone.folder / "objects"] if workspace.start else []
    hidden = filter(None, (roots.root, roots.store, checkout, *sources))
    return Access(readable=(*linked, *objects), hidden=tuple(hidden))
