"""The MCP server. No tool decides on a handoff, chooses a judge or a workflow, or shows a hidden check."""

import asyncio
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from orchestrator.api import Orchestrator
from orchestrator.git import repository as git
from orchestrator.integrations.hooks.changes import links
from orchestrator.integrations.hooks.policy import workflow_file
from orchestrator.integrations.hooks.session import project_root
from orchestrator.journal.location import Location
from orchestrator.loading.forms import Task
from orchestrator.loading.workflows import load_workflow
from orchestrator.model import grade as g
from orchestrator.model.base import scrub
from orchestrator.model.errors import OrchestratorError, SetupError
from orchestrator.model.status import AcceptedBy, Progress, State
from orchestrator.model.task import ArtifactType
from orchestrator.model.text import excerpt
from orchestrator.system.files import git_root

OUTPUT_LIMIT = 20_000

INSTRUCTIONS = (
    "Grades work, and delegates tasks to agents whose work must pass this project's gate. Only `passed` or "
    "the state `accepted` is a pass. A task that is handed off waits for the user: tell them."
)
GRADING_STEPS = {"submitted": "rules and checks", "scored": "asking the judge", "graded": "graded"}
Listener = Callable[[Progress], object]
Checks = Annotated[Sequence[str], Field(description="Commands that must exit 0, added to the project's own.")]


class ToolOutput(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class Verdict(ToolOutput):
    """The gate's grade."""

    passed: bool
    action: g.Action
    verdict: str
    score: float
    evidence: Literal["executed", "judged", "rules"]
    artifact_hash: str
    rules: g.RulesResult
    checks: tuple[g.CheckResult, ...]
    dimensions: tuple[g.DimensionScore, ...]
    findings: tuple[g.Finding, ...]
    critique: str
    proved: bool | None = Field(description="Whether a test fails without the work and passes with it.")
    proving_tests: tuple[str, ...]
    confidence: float | None = Field(
        description="From 0 to 100: how likely the judge thinks the work is right."
    )
    open_choice: str | None = Field(
        description="A choice that the task left open, as a question for the user."
    )
    sign_off: tuple[g.Expectation, ...] = Field(
        description="Changes to what tests expect. They are no failure, but only the user can accept them."
    )


class TaskLine(ToolOutput):
    """Where a task stands. Only the state `accepted` is a pass."""

    run: str
    id: str
    state: State
    attempts: int
    accepted_by: AcceptedBy | None
    cause: str | None
    reason: str | None
    score: float | None
    proved: bool | None
    confidence: float | None
    open_choice: str | None
    flagged: str | None = Field(description="Set if accepted work was later found wrong.")
    cost_usd: float
    cost_estimated: bool


class Tasks(ToolOutput):
    tasks: tuple[TaskLine, ...]


class Run(Tasks):
    run: str
    budget_usd: float
    cost_usd: float
    cost_estimated: bool


def _for_agents(grade: object) -> object:
    return grade.for_agents() if isinstance(grade, g.Grade) else grade


class AttemptLine(ToolOutput):
    """What an agent may see of an attempt: no prompt, and no hidden check's output."""

    number: int
    rung: int
    worker: str
    output: Annotated[str, AfterValidator(lambda text: excerpt(text, OUTPUT_LIMIT))] | None
    failure: str | None
    grade: Annotated[Verdict | None, BeforeValidator(_for_agents)]


class Log(TaskLine):
    prompt: str
    history: tuple[AttemptLine, ...]
    next: tuple[str, ...] = Field(description="Commands for the user. Decisions are theirs, not an agent's.")


class Delivery(Log):
    output: str | None = Field(description="The accepted text or patch, whole. Null if none was accepted.")


class McpTools:
    """The tools that the MCP server offers, for the project in the current folder."""

    def __init__(self, store: str | None) -> None:
        self._store, self._root = store, Path(project_root("."))

    async def grade(
        self,
        context: Context[Any, Any],
        bar: Annotated[str, Field(description="The task, or what good work is.")],
        text: Annotated[str | None, Field(description="The work itself.")] = None,
        path: Annotated[str | None, Field(description="A file, or `.` for the uncommitted change.")] = None,
        type: ArtifactType | None = None,
        checks: Checks = (),
    ) -> Verdict:
        """Put a text or a path through the project's gate, and get a critique. Nothing is recorded."""
        with self._open(await _progress(context)) as orchestrator:
            if (text is None) == (path is None):
                raise OrchestratorError("Give the work as either `text` or `path`.")
            work = (self._root / (path or "")).resolve() if text is None else text
            if isinstance(work, Path) and not work.is_relative_to(self._root):
                raise OrchestratorError(f"{path} is outside the project, {self._root}.")
            aim: dict[str, Any] = {"bar": bar}
            if work == self._root and git_root(self._root):
                aim = {"task": Task(prompt=bar, **await self._repository("HEAD"))}
            grade = await orchestrator.agrade(
                work, type=type, checks=checks, workflow=self._workflow(), **aim
            )
        return Verdict.model_validate(grade.for_agents())

    async def delegate(
        self,
        context: Context[Any, Any],
        prompt: str,
        criteria: Sequence[str] = (),
        type: ArtifactType | None = None,
        output: Annotated[str | None, Field(description="The file name that checks find a reply in.")] = None,
        repo: Annotated[bool, Field(description="The work is a change to this git repository.")] = False,
        checks: Checks = (),
    ) -> Delivery:
        """Have the project's workers do a task, with retries and escalation. The checkout is not changed."""
        with self._open(await _progress(context)) as orchestrator:
            if "ORCHESTRATOR_ROLE" in os.environ:
                raise OrchestratorError("This agent is itself working on a task, so it cannot delegate one.")
            given = {"prompt": prompt, "criteria": list(criteria), "type": type, "output": output}
            task = await self._repository("worktree") if repo else {}
            task |= {key: value for key, value in given.items() if value or key == "prompt"}
            # Without the caller's checks, so that they are never all that a pass rests on.
            await asyncio.to_thread(orchestrator.validate, task, workflow=self._workflow())
            run = await orchestrator.arun(task | {"checks": list(checks)}, workflow=self._workflow())
            [status] = run.tasks
            work = scrub(orchestrator.output(status)) if run.accepted else None
            return Delivery(**dict(Log.model_validate(orchestrator.log(status))), output=work)

    def status(self, run: str | None = None) -> Run:
        """The tasks of that run, or of the latest."""
        with self._open() as orchestrator:
            return Run.model_validate(orchestrator.status(run))

    def log(self, task: Annotated[str, Field(description="An id, or RUN/ID.")]) -> Log:
        """A task's attempts, each with its grade and critique."""
        with self._open() as orchestrator:
            return Log.model_validate(orchestrator.log(task))

    def inbox(self) -> Tasks:
        """The tasks that wait for a person: handed off or paused."""
        with self._open() as orchestrator:
            return Tasks.model_validate({"tasks": orchestrator.inbox()}, from_attributes=True)

    def _workflow(self) -> str:
        """The project's workflow, else `claude-code` if that is installed and no key is set."""
        login = shutil.which("claude") and not os.environ.get("ANTHROPIC_API_KEY")
        return workflow_file(str(self._root)) or ("claude-code" if login else "standard")

    async def _repository(self, base: str) -> dict[str, Any]:
        names = git.split(await git.user_git(self._root, "ls-files", "-z"))
        link = list(links(load_workflow(self._workflow(), root=self._root), self._root, names))
        return {"repo": str(self._root), "base": base, "link": link, "type": "code"}

    @contextmanager
    def _open(self, on_progress: Listener | None = None) -> Iterator[Orchestrator]:
        try:
            with Orchestrator(self._store, on_progress=on_progress) as orchestrator:
                yield orchestrator
        except OrchestratorError as error:  # The text of no other kind than ToolError reaches the client.
            raise ToolError(error.worded(lambda *words: Location.find(self._store).command(*words))) from None
        except (SetupError, OSError, ValueError) as error:
            raise ToolError(str(error)) from None


async def _progress(context: Context[Any, Any]) -> Listener:
    """Tell the client that the work has started, and give a listener that tells it of each further step."""
    steps = count()

    async def hear(event: Progress) -> None:
        if message := event.message or (event.task is None and GRADING_STEPS.get(event.event)):
            await context.report_progress(next(steps), None, message)

    await context.report_progress(next(steps), None, "started")
    return hear


def server(store: str | None = None) -> MCPServer[Any]:
    tools = McpTools(store)
    served: MCPServer[Any] = MCPServer(
        "orchestrator",
        instructions=INSTRUCTIONS,
        version=metadata.version("grading-orchestrator"),
        log_level="ERROR",
    )
    for working in (tools.grade, tools.delegate):
        served.add_tool(working)
    for reading in (tools.status, tools.log, tools.inbox):
        served.add_tool(reading, annotations=ToolAnnotations(read_only_hint=True))
    return served
