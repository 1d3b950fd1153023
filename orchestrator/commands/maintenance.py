"""`doctor` and `prune`: looking after the set-up and the store."""

import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec

from orchestrator.commands.trial_calls import Diagnosis as Diagnosis
from orchestrator.commands.trial_calls import call_agents
from orchestrator.git import clones
from orchestrator.git.repository import require_version
from orchestrator.journal.pruning import remove_runs, undelivered
from orchestrator.loading.forms import WorkflowChoice
from orchestrator.loading.workflows import load_workflow
from orchestrator.model.errors import OrchestratorError, SetupError
from orchestrator.model.status import SETTLED, RunName
from orchestrator.project import Project
from orchestrator.reports.wording import counted
from orchestrator.runs.drive import agent_problems
from orchestrator.system.sandbox import sandbox_problem, system_sandbox

DAY_SECONDS = 86_400


EXTRAS = {
    "openai": "openai",
    "javascript": "tree_sitter",
    "acp": "acp",
    "notify": "apprise",
    "mcp": "mcp",
    "web": "uvicorn",
    "otel": "opentelemetry.sdk",
    "cluster": "temporalio",
}
"""A module that each extra brings."""


@dataclass(frozen=True, slots=True)
class Pruned:
    """The runs that were removed, and the bytes of workspaces and clones that were freed."""

    runs: tuple[str, ...]
    freed_bytes: int
    kept: tuple[str, ...] = ()
    """For each old run that stays, a task whose work was never delivered."""


async def doctor(project: Project, workflow: WorkflowChoice, live: bool = False) -> list[Diagnosis]:
    return [
        _diagnose_store(project),
        *await _diagnose_workflow(project, workflow, live),
        _diagnose_git(),
        _diagnose_sandbox(),
        _diagnose_extras(),
    ]


def prune(project: Project, runs: Sequence[RunName], older_than: float | None) -> Pruned:
    index = project.index
    doomed = [index.run(name) for name in runs]
    for run in doomed:
        if unsettled := sorted(set(index.states(run)) - set(SETTLED)):
            raise OrchestratorError(
                f"Run {run.id} has unsettled tasks ({', '.join(unsettled)}). "
                "Resume, decide or cancel them first."
            )
    kept = []
    idle = [] if older_than is None else index.idle_since(time.time() - older_than * DAY_SECONDS)
    for run in idle:
        if run in doomed or not set(index.states(run)) <= set(SETTLED):
            continue
        if task := undelivered(project.journal, run):
            kept.append(str(task))
        else:
            doomed.append(run)
    if doomed:
        remove_runs(project.journal, doomed)
    open_tasks = index.unsettled()
    repositories = {repo.source for task in open_tasks if (repo := project.journal.history(task).task.repo)}
    freed = clones.prune(project.root, repositories)
    return Pruned(tuple(dict.fromkeys(run.id for run in doomed)), freed, tuple(kept))


def _diagnose_sandbox() -> Diagnosis:
    if problem := sandbox_problem():
        return Diagnosis("sandbox", "warning", f"Off: checks run with your own rights. {problem}")
    return Diagnosis("sandbox", "ok", f"On: checks run in {system_sandbox().name}.")


def _diagnose_extras() -> Diagnosis:
    missing = ", ".join(extra for extra, module in EXTRAS.items() if not find_spec(module))
    return Diagnosis("extras", "ok", f"Not installed, and optional: {missing}." if missing else "All.")


def _diagnose_git() -> Diagnosis:
    try:
        require_version()
    except SetupError as error:
        return Diagnosis("git", "warning", f"For `repo` tasks, {error}")
    return Diagnosis("git", "ok", str(shutil.which("git")))


def _diagnose_store(project: Project) -> Diagnosis:
    try:
        count = project.index.count_runs()
        if project.location.exists:
            project.journal.verify()
    except OrchestratorError as error:
        return Diagnosis("store", "problem", error.worded(project.location.command))
    if not project.location.exists and any(project.location.folder.glob("logs/*")):
        gone = f"{project.location} has the logs of runs, but its journal is gone."
        return Diagnosis(
            "store", "problem", f"{gone} Restore a backup, or remove the folder to start afresh."
        )
    return Diagnosis("store", "ok", f"{project.location}, with {counted(count, 'run')}.")


async def _diagnose_workflow(project: Project, choice: WorkflowChoice, live: bool) -> list[Diagnosis]:
    try:
        workflow = load_workflow(choice, root=project.root)
    except OrchestratorError as error:
        return [Diagnosis("workflow", "problem", str(error))]
    agents = ", ".join(dict.fromkeys(agent.use for agent in workflow.agents))
    problems = [
        Diagnosis("agents", "problem", problem) for problem in await agent_problems(project, workflow.agents)
    ]
    return [
        Diagnosis("workflow", "ok", workflow.name),
        *(problems or [Diagnosis("agents", "ok", agents)]),
        *(await call_agents(project, workflow) if live else ()),
    ]
