"""`doctor`: checks the store, the workflow, git, the sandbox and the extras."""

import shutil
from importlib.util import find_spec

from orchestrator.commands.trial_calls import Diagnosis as Diagnosis
from orchestrator.commands.trial_calls import call_agents
from orchestrator.git.repository import require_version
from orchestrator.loading.forms import WorkflowChoice
from orchestrator.loading.workflows import load_workflow
from orchestrator.model.errors import OrchestratorError, SetupError
from orchestrator.project import Project
from orchestrator.reports.wording import counted
from orchestrator.runs.drive import agent_problems
from orchestrator.system.sandbox import sandbox_problem, system_sandbox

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


async def doctor(project: Project, workflow: WorkflowChoice, live: bool = False) -> list[Diagnosis]:
    return [
        _diagnose_store(project),
        *await _diagnose_workflow(project, workflow, live),
        _diagnose_git(),
        _diagnose_sandbox(),
        _diagnose_extras(),
    ]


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
