"""Hand tasks to AI agents and get back only work that passed a gate.

Only the names in `__all__` are public. Each is imported on first use, since hooks start this package often.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from orchestrator.api import Orchestrator
    from orchestrator.loading.forms import Check, Task, Workflow
    from orchestrator.model.agent import Reply, Request, Usage
    from orchestrator.model.artifact import Work
    from orchestrator.model.errors import NoVerdict, OrchestratorError, StoreError
    from orchestrator.model.grade import Grade
    from orchestrator.model.status import Progress, RunStatus, TaskStatus
    from orchestrator.reports.task_log import TaskLog

__all__ = [
    "Check", "Grade", "NoVerdict", "Orchestrator", "OrchestratorError", "Progress", "Reply", "Request",
    "RunStatus", "StoreError", "Task", "TaskLog", "TaskStatus", "Usage", "Work", "Workflow",
]  # fmt: skip

_HOMES = {
    "api": ("Orchestrator",),
    "model.artifact": ("Work",),
    "loading.forms": ("Check", "Task", "Workflow"),
    "model.agent": ("Reply", "Request", "Usage"),
    "model.errors": ("NoVerdict", "OrchestratorError", "StoreError"),
    "model.grade": ("Grade",),
    "model.status": ("Progress", "RunStatus", "TaskStatus"),
    "reports.task_log": ("TaskLog",),
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    from orchestrator.system.platforms import platform_problem

    for home, names in _HOMES.items():
        if name in names:
            if problem := platform_problem():
                raise ImportError(problem)
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
