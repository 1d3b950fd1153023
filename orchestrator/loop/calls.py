"""Calling an agent so that a recorded call is never made again, and no budget is passed."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from orchestrator.agents.budget import Allowance, allow, out_of_time
from orchestrator.agents.roster import AgentHandle
from orchestrator.loop.recorder import Recorder
from orchestrator.loop.services import Services
from orchestrator.model.agent import Prompt, Reply, Request, Role
from orchestrator.model.artifact import Artifact
from orchestrator.model.errors import Pause, UnusableWork
from orchestrator.model.event import CallFinished, CallLost, CallStarted
from orchestrator.model.history import Call
from orchestrator.workspace.secrets import mask

BACKOFF_SECONDS = (0.5, 1, 2, 4, 8)
LONGEST_WAIT = 60
"""A server that asks for a longer wait than this is having an outage."""
FUNDS_POLL_SECONDS = 0.1

Keep = Callable[[Reply], Awaitable[Artifact]]


class Caller:
    """Asks one agent the turns of one attempt, in order. A turn that the journal holds is replayed."""

    def __init__(
        self,
        services: Services,
        recorder: Recorder,
        member: AgentHandle,
        role: Role,
        workspace: Callable[[], Path],
    ) -> None:
        self._services, self._recorder, self._member = services, recorder, member
        self._role, self._workspace = role, workspace
        self._history, self._attempt = recorder.history, recorder.history.current
        self._recorded = self._attempt.replayable(role)
        self._turn = 0

    async def ask(self, prompt: Prompt) -> Reply:
        return (await self.take_turn(prompt))[1]

    async def take_turn(self, prompt: Prompt, keep: Keep | None = None) -> tuple[Call, Reply]:
        """`keep` turns a final reply into the artifact that is recorded with it."""
        self._turn += 1
        recorded = self._turn <= len(self._recorded)
        call = (
            self._recorded[self._turn - 1] if recorded else await self._persist(self._request(prompt), keep)
        )
        assert call.reply
        return call, call.reply

    async def _persist(self, request: Request, keep: Keep | None) -> Call:
        """Try until there is a reply, with bounded backoff."""
        waits = iter(BACKOFF_SECONDS)
        while True:
            call = await self._try(request, keep)
            if not (fault := call.reply and call.reply.fault):
                self._member.answered()
                return call
            wait = next(waits, None)
            if not fault.transient or wait is None or (fault.retry_after or 0) > LONGEST_WAIT:
                raise self._member.gave_out(fault)
            await asyncio.sleep(fault.retry_after or wait * random.uniform(0.75, 1))

    async def _try(self, wanted: Request, keep: Keep | None) -> Call:
        started, allowance = await self._start(wanted)
        request = replace(wanted, max_tokens=allowance.max_tokens, timeout=allowance.timeout)
        began = time.monotonic()
        try:
            reply = _masked(await self._member.agent.call(request))
        except Exception:  # Other tasks must not wait for its reservation.
            self._recorder.record(CallLost(call=started.call, cost_usd=started.reserved_usd))
            raise
        artifact: Artifact | None = None
        mishap: Exception | None = None
        if reply.stop == "cut_off" and allowance.shortage:
            mishap = Pause("budget", allowance.shortage)
        elif reply.stop == "timed_out" and request.timeout < wanted.timeout:
            mishap = out_of_time(self._history)
        elif keep and reply.stop not in ("tool_use", "fault"):
            try:
                artifact = await keep(reply)
            except UnusableWork as error:
                reply = reply.model_copy(update={"stop": "unusable", "detail": str(error)})
            except Exception as error:
                mishap = error
        seconds = round(time.monotonic() - began, 3)
        finished = CallFinished(
            call=started.call, reply=reply, seconds=seconds, artifact=artifact, spoilt=bool(mishap)
        )
        self._recorder.record(finished)
        await self._recorder.sync()
        if mishap:
            raise mishap
        return self._history.calls[started.call]

    async def _start(self, request: Request) -> tuple[CallStarted, Allowance]:
        """Reserve the call's worst case, waiting while only others' reservations are in the way."""
        journal, run = self._services.journal, self._recorder.task.run
        self._member.check()
        quote = self._member.agent.quote(request)
        while True:
            budget, spent, reserved = await self._services.commits.funds(run)
            allowance = allow(self._history, request, quote, budget, spent)
            started = self._started(request.content, allowance)
            fits = not (allowance.usd and reserved) or spent + reserved + allowance.usd <= budget + 1e-9
            if fits and await self._recorder.start_call(started):
                return started, allowance
            await self._recorder.sync()
            await journal.off_loop(journal.charge_lost_calls, run)
            await asyncio.sleep(FUNDS_POLL_SECONDS)
            self._member.check()

    def _started(self, prompt: Prompt, allowance: Allowance) -> CallStarted:
        earlier = (call.started for call in self._attempt.calls)
        return CallStarted(
            attempt=self._attempt.number,
            role=self._role,
            turn=self._turn,
            try_=1 + sum(each.role == self._role and each.turn == self._turn for each in earlier),
            agent=self._member.spec.use,
            system="" if prompt.turns else prompt.system,
            prompt=() if prompt.turns else prompt.parts,
            max_tokens=allowance.max_tokens,
            reserved_usd=allowance.usd,
        )

    def _request(self, prompt: Prompt) -> Request:
        spec, task = self._member.spec, self._history.task
        if spec.system:
            prompt = replace(prompt, system=f"{spec.system}\n\n{prompt.system}")
        return Request(
            task_id=task.id,
            attempt=self._attempt.number,
            role=self._role,
            content=prompt,
            task_dir=self._services.root / task.dir,
            max_tokens=spec.max_tokens * prompt.room,
            timeout=spec.timeout,
            open_workspace=self._workspace,
        )


def _masked(reply: Reply) -> Reply:
    """Secrets go before anything is recorded or graded, so what is delivered is still what was graded."""
    changes: dict[str, object] = {
        name: masked
        for name in ("text", "raw", "detail")
        if (text := getattr(reply, name)) and (masked := mask(text, work=True)) != text
    }
    if reply.fault:
        changes["fault"] = reply.fault.model_copy(update={"message": mask(reply.fault.message)})
    return reply.model_copy(update=changes) if changes else reply
