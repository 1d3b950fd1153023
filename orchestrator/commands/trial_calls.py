"""`doctor --live`: one tiny call to each agent of a workflow, in each role that it has."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orchestrator.agents.roster import AgentHandle
from orchestrator.agents.tools import TOOLS
from orchestrator.gate.judge.formats import format_of
from orchestrator.gate.judge.prompt import system_prompt
from orchestrator.gate.judge.replies import InvalidReply
from orchestrator.model.agent import AgentSpec, Prompt, Reply, Request, Role
from orchestrator.model.workflow import WorkflowSpec
from orchestrator.project import Project
from orchestrator.reports.wording import dollars
from orchestrator.system.secrets import mask

MAX_TOKENS = 4000
TIMEOUT_SECONDS = 180
MOST_USD = 0.5
GREETING = Prompt(("Reply with the one word: ready",))
TOOL_USE = Prompt(("Call the tool `list` once, with no arguments.",), tools=(TOOLS["list"],))
WORK = ("# Task", "Write the word ready.", "# Work", "ready", "Now give your verdict, as one JSON object.")

Status = Literal["ok", "warning", "problem"]


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """One line of `doctor`. A `warning` is something that only some tasks need."""

    name: str
    status: Status
    detail: str


async def call_agents(project: Project, workflow: WorkflowSpec) -> list[Diagnosis]:
    """Say of each call what worked and what it cost. An agent that is known not to work is left out."""
    roles: list[tuple[AgentSpec, Role]] = [(rung.worker, "worker") for rung in workflow.ladder]
    if workflow.judge:
        roles.append((workflow.judge, "judge"))
    if workflow.tester:
        roles.append((workflow.tester.agent, "tester"))
    found = []
    async with project.gate() as gate, project.roster() as roster:
        for agent, role in dict.fromkeys((roster[spec], role) for spec, role in roles):
            if not agent.problem and agent.spec.backend != "replay":
                async with gate.workspaces.empty() as folder:
                    reply = await _call(agent, role, _prompt(agent, role, workflow), folder.path)
                status, detail = _diagnose(agent, role, workflow, reply)
                cost = dollars(reply.cost_usd or 0, reply.cost_estimated)
                found.append(Diagnosis(role, status, mask(f"{detail} It cost {cost}.")))
    return found


def _prompt(agent: AgentHandle, role: Role, workflow: WorkflowSpec) -> Prompt:
    if role != "judge":
        return TOOL_USE if agent.backend.takes_tools else GREETING
    reply_format = format_of(workflow.rubric)
    return Prompt(WORK, system_prompt(workflow, reply_format), schema=reply_format.schema)


async def _call(agent: AgentHandle, role: Role, prompt: Prompt, folder: Path) -> Reply:
    limits = min(agent.spec.max_tokens, MAX_TOKENS), min(agent.spec.timeout, TIMEOUT_SECONDS)
    return await agent.backend.call(
        Request("doctor", 1, role, prompt, agent.root, *limits, lambda: folder, MOST_USD)
    )


def _diagnose(agent: AgentHandle, role: Role, workflow: WorkflowSpec, reply: Reply) -> tuple[Status, str]:
    use = agent.spec.use
    if reply.fault:
        return "problem", reply.fault.message
    if reply.stop not in ("end", "tool_use"):
        cure = "Check its `max_tokens`, `effort` and `timeout`, or name another model."
        return "problem", f"{use} gave no answer ({reply.stop}: {reply.detail}). {cure}"
    if role == "judge":
        try:
            format_of(workflow.rubric).read(reply.text)
        except InvalidReply as why:
            return "problem", f"{use} gave no valid verdict: {why}. Name another judge."
        return "ok", f"{use} gave a valid verdict."
    if agent.backend.takes_tools and not reply.tool_calls:
        cure = "For `repo` tasks, name a model that can, or turn on its server's tool calling."
        return "warning", f"{use} answered, but did not call a tool. {cure}"
    return "ok", f"{use} {'called a tool' if agent.backend.takes_tools else 'answered'}."
