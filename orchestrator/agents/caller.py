"""Calls an agent within budget, retries faults, and replays recorded calls so that none is paid twice."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from orchestrator.agents.budget import Allowance, allow, out_of_time
from orchestrator.agents.retries import LONGEST_BACKOFF, Delay, Retries
from orchestrator.agents.roster import AgentHandle
from orchestrator.model.agent import (
    OUT_OF_MONEY,
    Access,
    Prompt,
    Reply,
    Request,
    Role,
    ToolCall,
    ToolResult,
    Turn,
)
from orchestrator.model.artifact import Artifact
from orchestrator.model.errors import Pause, UnusableWork
from orchestrator.model.event import (
    AttemptStarted,
    CallFinished,
    CallLost,
    CallStarted,
    Created,
    Event,
    WaitEnded,
    WaitStarted,
)
from orchestrator.model.history import Call, History
from orchestrator.model.task import TaskSpec
from orchestrator.model.workflow import WorkflowSpec
from orchestrator.workspace.secrets import mask

CANCEL_POLL_SECONDS = 2

Keep = Callable[[Reply], Awaitable[Artifact]]
"""Turns a final reply into the artifact that is recorded with it."""
UseTools = Callable[[Call, tuple[ToolCall, ...]], Awaitable[tuple[ToolResult, ...]]]
"""Runs the tools that a call asked for."""


class CallRecorder(Protocol):
    """Records the calls of one task, and the money that they reserve."""

    history: History

    def record(self, event: Event) -> None: ...

    async def sync(self) -> None:
        """Make what was recorded durable."""

    async def confirm(self) -> None:
        """Sync, and raise if the task was cancelled or taken over."""

    async def funds(self) -> tuple[float, float, float]:
        """The run's budget, what it has spent, and what other calls have reserved."""

    async def start_call(self, event: CallStarted) -> bool:
        """Record a call durably, unless its reservation does not fit in the run's budget."""

    async def wait_for_funds(self) -> None: ...


class MemoryRecorder:
    """The `CallRecorder` of work that is graded outside any run. It counts spending and stores nothing."""

    def __init__(self, task: TaskSpec, workflow: WorkflowSpec) -> None:
        self.history = History(Created(task=task, workflow=workflow, fingerprint=""))
        self.record(AttemptStarted(number=1, rung=1, worker=""))

    def record(self, event: Event) -> None:
        self.history.apply(event)

    async def sync(self) -> None:
        """There is nothing to write."""

    async def confirm(self) -> None:
        """Nobody else can take the work."""

    async def funds(self) -> tuple[float, float, float]:
        return math.inf, 0, 0

    async def start_call(self, event: CallStarted) -> bool:
        self.record(event)
        return True

    async def wait_for_funds(self) -> None:
        """There is no other call to wait for."""


class Caller:
    """Makes the calls of one agent in one attempt, in order. A turn that is already recorded is replayed."""

    def __init__(
        self,
        agent: AgentHandle,
        role: Role,
        recorder: CallRecorder,
        workspace: Callable[[], Path],
        access: Callable[[], Access] = Access,
    ) -> None:
        self.agent = agent
        self._role, self._recorder, self._workspace, self._access = role, recorder, workspace, access
        self._history, self._attempt = recorder.history, recorder.history.current
        self._recorded = self._attempt.replayable(role)
        self._turn = 0

    async def ask(self, prompt: Prompt) -> Reply:
        return (await self._take_turn(prompt))[1]

    async def converse(self, prompt: Prompt, use_tools: UseTools, keep: Keep | None = None) -> Reply | None:
        """Answer the agent's tool calls until it gives its final reply. None if it uses all its turns."""
        for _ in range(self.agent.spec.max_turns):
            call, reply = await self._take_turn(prompt, keep)
            if reply.stop != "tool_use":
                return reply
            results = await use_tools(call, reply.tool_calls or ())
            prompt = replace(prompt, turns=(*prompt.turns, Turn(reply, results)))
        return None

    async def _take_turn(self, prompt: Prompt, keep: Keep | None = None) -> tuple[Call, Reply]:
        self._turn += 1
        recorded = self._turn <= len(self._recorded)
        call = (
            self._recorded[self._turn - 1]
            if recorded
            else await self._call_with_backoff(self._request(prompt), keep)
        )
        assert call.reply
        return call, call.reply

    async def _call_with_backoff(self, request: Request, keep: Keep | None) -> Call:
        """Try until there is a reply, or raise Pause."""
        retries, pace = Retries(self.agent), self.agent.pace
        while True:
            self._refuse_repeat(request.content)
            self.agent.check()
            began = await self.agent.turn()
            call = await self._try(request, keep)
            if not (fault := call.reply and call.reply.fault):
                self.agent.answered()
                return call
            if fault.rate_limited and (hold := fault.retry_after or 0) <= LONGEST_BACKOFF:
                pace.refused(began, hold)
            await self._wait(retries.after(fault))

    def _refuse_repeat(self, prompt: Prompt) -> None:
        """Raise Pause for a request that was refused for good, since each refusal is billed."""
        for last in self._attempt.calls[-1:]:
            fault = last.reply and last.reply.fault
            if fault and fault.final and self._is_for(last, prompt):
                raise Pause(fault.cause, fault.message)

    def _is_for(self, call: Call, prompt: Prompt) -> bool:
        """Whether that call was a try at this turn, with this agent and prompt."""
        then = call.started
        same_turn = (then.role, then.turn, then.agent) == (self._role, self._turn, self.agent.spec.use)
        return same_turn and (
            bool(prompt.turns) or (then.system, then.prompt) == (prompt.system, prompt.parts)
        )

    async def _wait(self, delay: Delay) -> None:
        if not delay.reason:
            await asyncio.sleep(delay.seconds)
            return
        until = time.time() + delay.seconds  # By the wall clock, which goes on while a laptop sleeps.
        self._recorder.record(WaitStarted(reason=delay.reason, until=until))
        while (left := until - time.time()) > 0:
            await self._recorder.confirm()
            await asyncio.sleep(min(left, CANCEL_POLL_SECONDS))
        self._recorder.record(WaitEnded())

    async def _try(self, wanted: Request, keep: Keep | None) -> Call:
        started, allowance = await self._start(wanted)
        request = replace(
            wanted, max_tokens=allowance.max_tokens, timeout=allowance.timeout, usd_left=allowance.usd_left
        )
        began = time.monotonic()
        try:
            reply = _masked(await self.agent.backend.call(request))
        except Exception:  # Other tasks must not wait for its reservation.
            self._recorder.record(CallLost(call=started.call, cost_usd=started.reserved_usd))
            raise
        artifact: Artifact | None = None
        problem: Exception | None = None
        if reply.stop == "cut_off" and reply.detail == OUT_OF_MONEY:
            problem = Pause("budget", allowance.used_up)
        elif reply.stop == "cut_off" and allowance.shortage:
            problem = Pause("budget", allowance.shortage)
        elif reply.stop == "timed_out" and request.timeout < wanted.timeout:
            problem = out_of_time(self._history)
        elif keep and reply.stop not in ("tool_use", "fault"):
            try:
                artifact = await keep(reply)
            except UnusableWork as error:
                reply = reply.model_copy(update={"stop": "unusable", "detail": str(error)})
            except Exception as error:
                problem = error
        seconds = round(time.monotonic() - began, 3)
        finished = CallFinished(
            call=started.call, reply=reply, seconds=seconds, artifact=artifact, spoilt=bool(problem)
        )
        self._recorder.record(finished)
        await self._recorder.sync()
        if problem:
            raise problem
        return self._history.calls[started.call]

    async def _start(self, request: Request) -> tuple[CallStarted, Allowance]:
        """Reserve the call's worst case, waiting while only others' reservations are in the way."""
        quote = self.agent.backend.quote(request)
        while True:
            budget, spent, reserved = await self._recorder.funds()
            allowance = allow(self._history, request, quote, budget, spent)
            started = self._started(request.content, allowance)
            fits = not (allowance.usd and reserved) or spent + reserved + allowance.usd <= budget + 1e-9
            if fits and await self._recorder.start_call(started):
                return started, allowance
            await self._recorder.wait_for_funds()
            self.agent.check()

    def _started(self, prompt: Prompt, allowance: Allowance) -> CallStarted:
        earlier = (call.started for call in self._attempt.calls)
        return CallStarted(
            attempt=self._attempt.number,
            role=self._role,
            turn=self._turn,
            try_=1 + sum(each.role == self._role and each.turn == self._turn for each in earlier),
            agent=self.agent.spec.use,
            system="" if prompt.turns else prompt.system,
            prompt=() if prompt.turns else prompt.parts,
            max_tokens=allowance.max_tokens,
            reserved_usd=allowance.usd,
        )

    def _request(self, prompt: Prompt) -> Request:
        spec, task = self.agent.spec, self._history.task
        if spec.system:
            prompt = replace(prompt, system=f"{spec.system}\n\n{prompt.system}")
        return Request(
            task_id=task.id,
            attempt=self._attempt.number,
            role=self._role,
            content=prompt,
            task_dir=self.agent.root / task.dir,
            max_tokens=spec.max_tokens * prompt.room,
            timeout=spec.timeout,
            open_workspace=self._workspace,
            access=self._access,
        )


def _masked(reply: Reply) -> Reply:
    """Mask the secrets in a reply. This comes before grading, so what is delivered is what was graded."""
    changes: dict[str, object] = {
        name: masked
        for name in ("text", "raw", "detail")
        if (text := getattr(reply, name)) and (masked := mask(text, work=True)) != text
    }
    if reply.fault:
        changes["fault"] = reply.fault.model_copy(update={"message": mask(reply.fault.message)})
    return reply.model_copy(update=changes) if changes else reply
