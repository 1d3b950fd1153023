"""Says which paths and variables an agent needs in a workspace, and which paths it must not read."""

from orchestrator.model.agent import Access
from orchestrator.workspace.cache import slots_folder
from orchestrator.workspace.workspace import Workspace, WorkspaceRoots


def agent_access(roots: WorkspaceRoots, workspace: Workspace) -> Access:
    """Whole folders are hidden, since other tasks' hidden checks lie in them too."""
    task, checkout = workspace.task, roots.checkout(workspace.task)
    sources = (roots.root / source for check in task.checks for source in check.sources)
    objects = [workspace.start.clone.folder / "objects"] if workspace.start else []
    hidden = filter(None, (roots.root, roots.store, slots_folder(), checkout, *sources))
    return Access(tuple(objects), tuple(workspace.writable()), tuple(hidden), workspace.environment)
