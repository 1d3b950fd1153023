"""Looking after the set-up and the store."""

import os
import shutil
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from orchestrator.api.driving import Driving, blocking
from orchestrator.bundled import WORKFLOWS
from orchestrator.loading.forms import WorkflowChoice, json_schema
from orchestrator.loading.workflows import load_workflow
from orchestrator.loop.machine import mermaid
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.status import SETTLED, RunName
from orchestrator.reports.wording import counted
from orchestrator.workspace import cache
from orchestrator.workspace.sandbox import sandbox_problem

DAY_SECONDS = 86_400
EXTRAS = {
    "openai": "openai",
    "javascript": "tree_sitter",
    "mcp": "mcp",
    "web": "uvicorn",
    "cluster": "temporalio",
}
"""A module that each extra brings."""


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """One line of `doctor`. A `warning` is something that only some tasks need."""

    name: str
    status: Literal["ok", "warning", "problem"]
    detail: str


@dataclass(frozen=True, slots=True)
class Pruned:
    """The runs that were removed, and the bytes of workspaces and clones that were freed."""

    runs: tuple[str, ...]
    freed_bytes: int


class Upkeep(Driving):
    """`doctor`, `prune`, `init`, `schema` and `graph`."""

    async def adoctor(self, *, workflow: WorkflowChoice = None) -> list[Diagnosis]:
        """Check the set-up for that workflow, or the project's, without calling any model."""
        git, unsandboxed = shutil.which("git"), sandbox_problem()
        missing = [extra for extra, module in EXTRAS.items() if not find_spec(module)]
        return [
            self._diagnose_store(),
            *await self._diagnose_workflow(workflow),
            Diagnosis("git", "ok" if git else "warning", git or "Not on PATH. `repo` tasks need it."),
            Diagnosis("sandbox", "warning", f"Off: checks run with your own rights. {unsandboxed}")
            if unsandboxed
            else Diagnosis("sandbox", "ok", "On: checks run in bubblewrap."),
            Diagnosis(
                "extras", "ok", f"Not installed, and optional: {', '.join(missing)}." if missing else "All."
            ),
        ]

    doctor = blocking(adoctor)

    def prune(self, *runs: RunName, older_than: float | None = None) -> Pruned:
        """Free dead workspaces, and remove the named runs and the settled ones over `older_than` days old."""
        index = self._index
        doomed = [index.run(name) for name in runs]
        for run in doomed:
            if unsettled := sorted(set(index.states(run)) - set(SETTLED)):
                raise OrchestratorError(
                    f"Run {run.id} has unsettled tasks ({', '.join(unsettled)}). "
                    "Resume, decide or cancel them first."
                )
        if older_than is not None:
            old = index.started_before(time.time() - older_than * DAY_SECONDS)
            doomed += (run for run in old if set(index.states(run)) <= set(SETTLED))
        if doomed:
            self._journal.remove_runs(doomed)
        open_tasks = index.unsettled()
        repositories = {repo.source for task in open_tasks if (repo := self._journal.history(task).task.repo)}
        return Pruned(
            tuple(dict.fromkeys(run.id for run in doomed)), cache.prune(self._location.root, repositories)
        )

    @staticmethod
    def init(path: str | os.PathLike[str] = "tasks.yaml") -> None:
        """Write a commented task file to start from."""
        try:
            with Path(path).open("xb") as file:
                file.write((WORKFLOWS / "examples" / "starter.yaml").read_bytes())
        except FileExistsError:
            raise OrchestratorError(f"{path} exists, and is left as it is. Name another file.") from None

    @staticmethod
    def schema(kind: Literal["task", "workflow", "rubric"] = "task") -> dict[str, Any]:
        """The JSON Schema of that kind of file, for editors."""
        return json_schema(kind)

    @staticmethod
    def graph() -> str:
        """The state machine, as Mermaid."""
        return mermaid()

    def _diagnose_store(self) -> Diagnosis:
        try:
            count = self._index.count_runs()
        except OrchestratorError as error:
            return Diagnosis("store", "problem", str(error))
        return Diagnosis("store", "ok", f"{self._location}, with {counted(count, 'run')}.")

    async def _diagnose_workflow(self, choice: WorkflowChoice) -> list[Diagnosis]:
        try:
            workflow = load_workflow(choice, root=self._location.root)
        except OrchestratorError as error:
            return [Diagnosis("workflow", "problem", str(error))]
        agents = ", ".join(dict.fromkeys(agent.use for agent in workflow.agents))
        problems = [
            Diagnosis("agents", "problem", problem) for problem in await self._problems(workflow.agents)
        ]
        return [
            Diagnosis("workflow", "ok", workflow.name),
            *(problems or [Diagnosis("agents", "ok", agents)]),
        ]
