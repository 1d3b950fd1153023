"""The MCP server. No tool decides on a handoff, chooses a judge or a workflow, or shows a hidden check."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel, ConfigDict, Field

from orchestrator.api import Orchestrator
from orchestrator.integrations.hooks.changes import links
from orchestrator.integrations.hooks.policy import workflow_file
from orchestrator.integrations.hooks.session import project_root
from orchestrator.loading.forms import Task
from orchestrator.loading.workflows import load_workflow
from orchestrator.model.base import scrub
from orchestrator.model.errors import OrchestratorError, SetupError
from orchestrator.model.grade import (
    Action,
    CheckResult,
    DimensionScore,
    Expectation,
    Finding,
    Grade,
    RulesResult,
)
from orchestrator.model.status import AcceptedBy, Progress, State
from orchestrator.model.task import ArtifactType
from orchestrator.model.text import excerpt
from orchestrator.reports.task_log import AttemptLog, TaskLog
from orchestrator.workspace import git

OUTPUT_LIMIT = 20_000

INSTRUCTIONS = (
    "Grades work, and delegates tasks to agents whose work must pass this project's gate. Only `passed` or "
    "the state `accepted` is a pass. A task that is handed off waits for the user: tell them."
)
GRADING_STEPS = {"submitted": "rules and checks", "scored": "asking the judge", "graded": "graded"}
Checks = Annotated[Sequence[str], Field(description="Commands that must exit 0, added to the project's own.")]


class ToolOutput(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class Verdict(ToolOutput):
    """The gate's grade."""

    passed: bool
    action: Action
    verdict: str
    score: float
    evidence: Literal["executed", "judged", "rules"]
    artifact_hash: str
    rules: RulesResult
    checks: tuple[CheckResult, ...]
    dimensions: tuple[DimensionScore, ...]
    findings: tuple[Finding, ...]
    critique: str
    proved: bool | None = Field(description="Whether a test fails without the work and passes with it.")
    proving_tests: tuple[str, ...]
    sign_off: tuple[Expectation, ...] = Field(
        description="Changes to what tests expect. They are no failure, but only the user can accept them."
    )

    @classmethod
    def of(cls, grade: Grade) -> Self:
        return cls.model_validate(grade.for_agents())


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


class Attempt(ToolOutput):
    number: int
    rung: int
    worker: str
    output: str | None
    failure: str | None
    grade: Verdict | None

    @classmethod
    def of(cls, log: AttemptLog) -> Self:
        output = log.output and excerpt(log.output, OUTPUT_LIMIT)
        grade = Verdict.of(log.grade) if log.grade else None
        return cls(
            number=log.number,
            rung=log.rung,
            worker=log.worker,
            output=output,
            failure=log.failure,
            grade=grade,
        )


class Log(TaskLine):
    prompt: str
    history: tuple[Attempt, ...]
    next: tuple[str, ...] = Field(description="Commands for the user. Decisions are theirs, not an agent's.")

    @classmethod
    def of(cls, log: TaskLog) -> Self:
        history = tuple(map(Attempt.of, log.history))
        return cls(**dict(TaskLine.model_validate(log)), prompt=log.prompt, history=history, next=log.next)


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
        async with self._reporting(context) as orchestrator:
            if (text is None) == (path is None):
                raise OrchestratorError("Give the work as either `text` or `path`.")
            work = (self._root / (path or "")).resolve() if text is None else text
            if isinstance(work, Path) and not work.is_relative_to(self._root):
                raise OrchestratorError(f"{path} is outside the project, {self._root}.")
            aim: dict[str, Any] = {"bar": bar}
            if work == self._root and git.git_root(self._root):
                aim = {"task": Task(prompt=bar, **await self._repository("HEAD"))}
            grade = await orchestrator.agrade(
                work, type=type, checks=checks, workflow=self._workflow(), **aim
            )
        return Verdict.of(grade)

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
        async with self._reporting(context) as orchestrator:
            if "ORCHESTRATOR_ROLE" in os.environ:
                raise OrchestratorError("This agent is itself working on a task, so it cannot delegate one.")
            given = {"prompt": prompt, "criteria": list(criteria), "type": type, "output": output}
            task = await self._repository("worktree") if repo else {}
            task |= {key: value for key, value in given.items() if value or key == "prompt"}
            # Without the caller's checks, so that they are never all that a pass rests on.
            await asyncio.to_thread(orchestrator.validate, task, workflow=self._workflow())
            [status] = (
                await orchestrator.arun(task | {"checks": list(checks)}, workflow=self._workflow())
            ).tasks
            work = scrub(orchestrator.output(status)) if status.state is State.ACCEPTED else None
            return Delivery(**dict(Log.of(orchestrator.log(status))), output=work)

    def status(self, run: str | None = None) -> Run:
        """The tasks of that run, or of the latest."""
        with self._open() as orchestrator:
            return Run.model_validate(orchestrator.status(run))

    def log(self, task: Annotated[str, Field(description="An id, or RUN/ID.")]) -> Log:
        """A task's attempts, each with its grade and critique."""
        with self._open() as orchestrator:
            return Log.of(orchestrator.log(task))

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
    def _open(self, **options: Any) -> Iterator[Orchestrator]:
        try:
            with Orchestrator(self._store, **options) as orchestrator:
                yield orchestrator
        except (OrchestratorError, SetupError, OSError, ValueError) as error:
            raise ToolError(str(error)) from None  # The text of no other kind reaches the client.

    @asynccontextmanager
    async def _reporting(self, context: Context[Any, Any]) -> AsyncIterator[Orchestrator]:
        loop, news = asyncio.get_running_loop(), asyncio.Queue[str | None]()

        def hear(event: Progress) -> None:
            if message := event.message or (event.task is None and GRADING_STEPS.get(event.event)):
                loop.call_soon_threadsafe(news.put_nowait, message)

        async def relay() -> None:
            await context.report_progress(step := 0, None, "started")
            while message := await news.get():
                await context.report_progress(step := step + 1, None, message)

        relaying = asyncio.create_task(relay())
        try:
            with self._open(on_progress=hear) as orchestrator:
                yield orchestrator
            loop.call_soon(news.put_nowait, None)
            await relaying
        finally:
            relaying.cancel()


def server(store: str | None = None) -> MCPServer[Any]:
    tools = McpTools(store)
    served: MCPServer[Any] = MCPServer(
        "orchestrator", instructions=INSTRUCTIONS, version=metadata.version("grading-orchestrator")
    )
    for working in (tools.grade, tools.delegate):
        served.add_tool(working)
    for reading in (tools.status, tools.log, tools.inbox):
        served.add_tool(reading, annotations=ToolAnnotations(read_only_hint=True))
    return served
