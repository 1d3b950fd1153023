"""Runs the built-in tools that an agent asks for in its workspace, and records their results."""

from collections.abc import Awaitable, Callable, Iterable

from orchestrator.agents import tools
from orchestrator.agents.caller import CallRecorder
from orchestrator.agents.steps import show_tool
from orchestrator.model.agent import Role, Tool, ToolCall, ToolResult
from orchestrator.model.attempt import Call
from orchestrator.model.event import ToolsUsed
from orchestrator.system.capacity import command_times
from orchestrator.workspace.workspace import Workspace


async def _no_checks() -> str:
    return "You cannot run the checks."


class Toolbox:
    """The tools that one agent was offered. `used` lists the calls that succeeded."""

    def __init__(
        self,
        workspace: Workspace,
        recorder: CallRecorder,
        offered: Iterable[Tool],
        run_checks: Callable[[], Awaitable[str]] = _no_checks,
    ) -> None:
        self._workspace, self._recorder, self._run_checks = workspace, recorder, run_checks
        self._offered = {tool.name for tool in offered}
        self.used: list[ToolCall] = []

    async def answer(self, call: Call, asked: tuple[ToolCall, ...]) -> tuple[ToolResult, ...]:
        uses = [tools.describe(each) for each in asked]
        if call.results is None:
            with command_times() as times:
                results = tuple([await self._use(use, call.started.role) for use in uses])
            seconds = round(sum(times), 3)
            self._recorder.record(ToolsUsed(call=call.started.call, results=results, seconds=seconds))
        else:  # A resumed agent has a new workspace, in which the recorded edits are made again.
            results = call.results
            for use, result in zip(uses, results, strict=True):
                if use.writes and not result.is_error:
                    await self._use(use, call.started.role)
        self.used += (use for use, result in zip(uses, results, strict=True) if not result.is_error)
        return results

    async def _use(self, use: ToolCall, role: Role) -> ToolResult:
        show_tool(role, use)
        if use.name not in self._offered:
            return ToolResult(id=use.id, output=f"There is no tool named {use.name!r}.", is_error=True)
        return await tools.use(self._workspace, use, self._run_checks)
