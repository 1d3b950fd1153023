"""Calls an agent within budget, retries faults, and replays recorded calls so that none is paid twice."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Protocol
from uuid import uuid4

from orchestrator.agents.batches import TaskRecorder, Uncollected, with_first_room
from orchestrator.agents.budget import CallLimits, allow, out_of_time, share
from orchestrator.agents.retries import LONGEST_BACKOFF, Delay, Retries
from orchestrator.agents.roster import AgentHandle
from orchestrator.agents.steps import show_news
from orchestrator.model import event as e
from orchestrator.model.agent import (
    NO_TOOLS_IN_BATCH,
    Access,
    Prompt,
    Quote,
    Reply,
    Request,
    Role,
    ToolCall,
    ToolResult,
    Turn,
)
from orchestrator.model.artifact import Artifact
from orchestrator.model.attempt import Call
from orchestrator.model.errors import Pause, SetupError, UnusableWork
from orchestrator.model.history import History
from orchestrator.model.task import TaskSpec
from orchestrator.model.workflow import WorkflowSpec
from orchestrator.system.activity import show
from orchestrator.system.secrets import mask

CANCEL_POLL_SECONDS = 2
NOTHING_YET = Reply.model_construct()
CUT_SHORT = "The budget left too little room for a whole reply. Raise it."

MakeWay = Callable[[], AbstractAsyncContextManager[object]]
"""Lets another task work in this one's place, for the length of a block."""
Keep = Callable[[Reply], Awaitable[Artifact]]
"""Turns a final reply into the artifact that is recorded with it."""
UseTools = Callable[[Call, tuple[ToolCall, ...]], Awaitable[tuple[ToolResult, ...]]]
"""Runs the tools that a call asked for."""
StartOver = Callable[[], Awaitable[Prompt]]
"""Puts the workspace back in a known state after a call that broke off, and gives the prompt for that."""


class CallRecorder(TaskRecorder, Protocol):
    """Records the calls of one task, and the money that they reserve."""

    starting: asyncio.Lock
    """Held while a call is fitted into the budgets, since a tester works beside the worker."""

    @property
    def make_way(self) -> MakeWay | None:
        """None where somebody waits for the reply, so that no call goes in a batch."""

    async def sync(self) -> None:
        """Make what was recorded durable."""

    async def funds(self) -> tuple[float, float, float]:
        """The run's budget, what it has spent, and what other calls have reserved."""

    async def sharers(self) -> int:
        """How many of the run's tasks are being worked on, this one included."""

    async def start_call(self, event: e.CallStarted) -> bool:
        """Record a call durably, unless its reservation does not fit in the run's budget."""

    def report(self, event: e.CallReported) -> None: ...

    async def finish_call(self, event: e.CallFinished) -> None: ...

    async def wait_for_funds(self) -> None: ...


class MemoryRecorder:
    """The `CallRecorder` of work that is graded outside any run. It counts spending and stores nothing."""

    make_way: MakeWay | None = None

    def __init__(self, task: TaskSpec, workflow: WorkflowSpec) -> None:
        self.history = History(e.Created(task=task, workflow=workflow, fingerprint=""))
        self.starting = asyncio.Lock()
        self.record(e.AttemptStarted(number=1, rung=1, worker=""))

    def record(self, event: e.Event) -> None:
        self.history.apply(event)

    async def sync(self) -> None:
        """There is nothing to write."""

    async def confirm(self) -> None:
        """Nobody else can take the work."""

    async def funds(self) -> tuple[float, float, float]:
        return math.inf, 0, 0

    async def sharers(self) -> int:
        return 1

    def report(self, event: e.CallReported) -> None:
        self.record(event)

    async def start_call(self, event: e.CallStarted) -> bool:
        self.record(event)
        return True

    async def finish_call(self, event: e.CallFinished) -> None:
        self.record(event)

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
        start_over: StartOver | None = None,
    ) -> None:
        self.agent = agent
        self.kept: Artifact | None = None
        """The artifact that was recorded with the latest reply."""
        self.so_far = NOTHING_YET
        """What the latest call reported while it was in flight."""
        self._role, self._recorder, self._workspace, self._access = role, recorder, workspace, access
        self._history, self._attempt = recorder.history, recorder.history.current
        self._recorded = self._attempt.replayable(role)
        self._start_over = start_over
        self._turn = 0
        self._least_usd = 0.0
        """It doubles the share that an agent CLI has used up, so that a long call is seldom cut twice."""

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
        if self._turn <= len(self._recorded):
            call = self._recorded[self._turn - 1]
        else:
            call = await self._call_with_backoff(self._request(prompt), keep)
        assert call.reply
        self.kept = call.artifact
        return call, call.reply

    async def _call_with_backoff(self, request: Request, keep: Keep | None) -> Call:
        """Try until there is a reply, or raise Pause."""
        retries, try_once = Retries(self.agent), self._try_in_batch if self._is_batched else self._try
        while True:
            self._refuse_repeat(request.content)
            self.agent.check()
            try:
                call = await try_once(request, keep)
                fault = call.reply and call.reply.fault
            except Uncollected as error:
                fault = error.fault
            if fault:
                await self._wait(retries.after(fault))
            else:
                self.agent.answered()
                if not (call.reply and call.reply.out_of_money):
                    return call
                self._least_usd = 2 * call.started.reserved_usd
            if self._start_over:
                request = self._request(await self._start_over())

    @property
    def _is_batched(self) -> bool:
        return bool(self.agent.spec.batch and self._recorder.make_way)

    def _refuse_repeat(self, prompt: Prompt) -> None:
        """Raise Pause for a request that was refused for good, since each refusal is billed."""
        calls = [call for call in self._attempt.calls if call.started.role == self._role]
        fault = calls[-1].reply.fault if calls and calls[-1].reply else None
        if fault and fault.final and self._is_for(calls[-1], prompt):
            raise Pause(fault.cause, fault.message, fault.remedy)

    def _is_for(self, call: Call, prompt: Prompt) -> bool:
        """Whether that call was a try at this turn, with this agent and prompt."""
        then = call.started
        now = self._attempt.number, self._role, self._turn, self.agent.spec.use
        same_turn = (then.attempt, then.role, then.turn, then.agent) == now
        same_prompt = bool(prompt.turns) or (then.system, then.prompt) == (prompt.system, prompt.parts)
        return same_turn and same_prompt and not call.outdated

    async def _wait(self, delay: Delay) -> None:
        if not delay.reason:
            await asyncio.sleep(delay.seconds)
            return
        until = time.time() + delay.seconds  # By the wall clock, which goes on while a laptop sleeps.
        show(f"{self._role}: {delay.reason}")
        self._recorder.record(e.WaitStarted(reason=delay.reason, until=until))
        while (left := until - time.time()) > 0:
            await self._recorder.confirm()
            await asyncio.sleep(min(left, CANCEL_POLL_SECONDS))
        self._recorder.record(e.WaitEnded())

    async def _try(self, wanted: Request, keep: Keep | None) -> Call:
        self._charge_outdated(None)
        paced_at = await self.agent.wait_to_call()
        started, limits = await self._start(wanted, self.agent.backend.quote(wanted))
        request = replace(
            wanted,
            max_tokens=limits.max_tokens,
            timeout=limits.timeout,
            usd_left=limits.usd_left,
            report=partial(self._hear, started.call),
        )
        self.so_far = NOTHING_YET
        show(f"{self._role}: turn {self._turn} of {self.agent.spec.use}")
        began = time.monotonic()
        try:
            reply = await self.agent.backend.call(request)
        except Exception:  # Other tasks must not wait for its reservation.
            self._recorder.record(self._history.calls[started.call].loss)
            raise
        fault = reply.fault
        if fault and fault.rate_limited and (hold := fault.retry_after or 0) <= LONGEST_BACKOFF:
            self.agent.pace.refused(paced_at, hold)
        problem = None
        if reply.out_of_money:
            problem = limits.used_up
        elif reply.stop == "cut_off" and limits.shortage:
            problem = limits.shortage
        elif reply.stop == "timed_out" and request.timeout < wanted.timeout:
            problem = out_of_time(self._history)
        return await self._finish(started, reply, began, keep, problem)

    def _hear(self, call: str, so_far: Reply) -> None:
        before, self.so_far = self.so_far, so_far
        if so_far.cost_usd and so_far.cost_usd > (before.cost_usd or 0):
            self._recorder.report(e.CallReported(call=call, cost_usd=so_far.cost_usd))
        show_news(self._role, before, so_far)

    async def _try_in_batch(self, wanted: Request, keep: Keep | None) -> Call:
        """Collect this turn's open call, or start one. Meanwhile another task has this one's place."""
        batcher, make_way = self.agent.batcher, self._recorder.make_way
        assert batcher and make_way
        if wanted.content.tools:
            raise SetupError(NO_TOOLS_IN_BATCH)
        call = next((each for each in self._history.uncollected if self._is_for(each, wanted.content)), None)
        self._charge_outdated(call)
        if call is None:
            started, _ = await self._start(with_first_room(wanted, self._history), batcher.quote(wanted))
            call = self._history.calls[started.call]
        room = call.started.max_tokens
        show(f"{self._role}: waits for a batch of {self.agent.spec.use}")
        async with make_way():
            reply = await batcher.answer(call, replace(wanted, max_tokens=room), self._recorder)
            cut_short = reply.stop == "cut_off" and room < wanted.max_tokens
            problem = Pause("budget", CUT_SHORT, "resume") if cut_short else None
            return await self._finish(call.started, reply, time.monotonic(), keep, problem)

    def _charge_outdated(self, wanted: Call | None) -> None:
        """Charge the open calls that a reload has outdated, so that none waits for their reservations."""
        for call in self._history.uncollected:
            if call is not wanted and not call.lost and self._role != "tester":
                self._recorder.record(call.loss)

    async def _finish(
        self, started: e.CallStarted, reply: Reply, began: float, keep: Keep | None, problem: Exception | None
    ) -> Call:
        """Record a reply with its work. Raises `problem`, which is no fault of the agent's."""
        artifact: Artifact | None = None
        if keep and (reply.out_of_money or not problem) and reply.stop not in ("tool_use", "fault"):
            try:
                artifact = await keep(reply)
            except UnusableWork as error:
                reply = reply.model_copy(update={"stop": "unusable", "detail": str(error)})
            except Exception as error:
                problem = error
        if artifact and artifact.kind != "text":  # Its text is only the worker's report.
            artifact = artifact.model_copy(update={"text": mask(artifact.text, work=True)})
        seconds = round(time.monotonic() - began, 3)
        finished = e.CallFinished(
            call=started.call,
            reply=masked(reply),
            seconds=seconds,
            artifact=artifact,
            discarded=bool(problem) or reply.out_of_money,
        )
        await self._recorder.finish_call(finished)
        if problem:
            raise problem
        return self._history.calls[started.call]

    async def _start(self, request: Request, quote: Quote) -> tuple[e.CallStarted, CallLimits]:
        """Reserve the call's worst case, waiting while only others' reservations are in the way."""
        if quote.soft:
            quote = replace(quote, fixed_usd=max(quote.fixed_usd, self._least_usd))
        while True:
            async with self._recorder.starting:
                if limits := await self._fit(request, quote):
                    started = self._started(request.content, limits, quote)
                    if await self._recorder.start_call(started):
                        return started, limits
            await self._recorder.wait_for_funds()
            self.agent.check()

    async def _fit(self, request: Request, quote: Quote) -> CallLimits | None:
        """The limits for a call that starts now. None if calls in flight hold the money that it needs."""
        history = self._history
        budget, spent, reserved = await self._recorder.funds()
        limits = allow(history, request, quote, budget, spent)
        held = sum(
            call.started.reserved_usd for call in history.calls.values() if not (call.reply or call.lost)
        )
        run_left, task_left = budget - spent, history.workflow.budget.usd - history.used.usd
        free = min(run_left - reserved, task_left - held)
        if limits.usd and (reserved or held) and limits.usd > free + 1e-9:
            return None
        if not quote.soft:
            return limits
        beside = 2 if history.workflow.tester and not history.tests else 1  # The worker and the tester.
        fair = min(run_left / await self._recorder.sharers(), task_left) / beside
        return share(limits, fair, free)

    def _started(self, prompt: Prompt, limits: CallLimits, quote: Quote) -> e.CallStarted:
        earlier = (call.started for call in self._attempt.calls)
        return e.CallStarted(
            attempt=self._attempt.number,
            role=self._role,
            turn=self._turn,
            try_=1 + sum(each.role == self._role and each.turn == self._turn for each in earlier),
            agent=self.agent.spec.use,
            system="" if prompt.turns else prompt.system,
            prompt=() if prompt.turns else prompt.parts,
            max_tokens=limits.max_tokens,
            reserved_usd=limits.usd,
            presumed_usd=min(self.agent.spec.allowance, limits.usd) if quote.soft else None,
            batch_key=uuid4().hex if self._is_batched else "",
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
            task_dir=_folder(self.agent.root, task.dir),
            max_tokens=spec.max_tokens * prompt.room,
            timeout=spec.timeout,
            open_workspace=self._workspace,
            access=self._access,
        )


@lru_cache
def _folder(root: Path, name: str) -> Path:
    """Joining paths is the dearest part of a request."""
    return root / name


def masked(reply: Reply) -> Reply:
    """A reply as it is recorded, without its secrets. Its work is taken from it before this."""
    said = reply.text, reply.raw, reply.detail
    text, raw, detail = (mask(each, work=True) for each in said)
    if (text, raw, detail) == said and not reply.fault:
        return reply
    fault = reply.fault and reply.fault.model_copy(update={"message": mask(reply.fault.message)})
    return reply.model_copy(update={"text": text, "raw": raw, "detail": detail, "fault": fault})
