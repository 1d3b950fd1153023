"""Sends calls through Message Batches and collects their replies, also those that a dead owner sent."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeVar

from orchestrator.agents.backend import Backend, Json, outage, setup_fault
from orchestrator.agents.backends.anthropic import AnthropicBackend
from orchestrator.agents.budget import most_tokens, worst_case
from orchestrator.model.agent import AgentSpec, Fault, Quote, Reply, Request
from orchestrator.model.attempt import Call
from orchestrator.model.event import Batched, Event, WaitEnded, WaitStarted
from orchestrator.model.history import History
from orchestrator.model.status import WORKING

T = TypeVar("T")
Job = Callable[[], Coroutine[Any, Any, T]]
GATHER_SECONDS = 1.5
"""A batch is sent once no call has joined it for this long."""
MOST_BYTES = 150_000_000
"""The API takes 256 MB, which leaves room for the request that goes over this."""
POLL_SECONDS = 5
"""How often a call in a batch looks whether its task was cancelled."""
POLL_SHARE, SHORTEST_POLL, LONGEST_POLL = 0.1, 0.5, 60
"""The server is asked about a batch after this share of the time waited so far, within these bounds."""
CLOCK_SECONDS = 900
"""How far the server's time for a batch may be from ours: the upload, and the difference of the clocks."""
EXPIRY_SECONDS = 86_400
KEPT_SECONDS = 29 * 86_400
FIRST_ROOM = 2000
"""The tokens for a first try at JSON. Each is reserved, so the usual room would split a table into rounds."""
NEEDS_ROOM = Fault(
    cause="outage", message="A reply needs more room, and goes in the next batch.", transient=True
)


class TaskRecorder(Protocol):
    """Records the events of one task."""

    history: History

    def record(self, event: Event) -> None: ...

    async def confirm(self) -> None:
        """Make what was recorded durable, and raise if the task was cancelled or taken over."""


class Uncollected(Exception):
    """The server could not be asked about a batch. Its calls stay open, to be collected later."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


@dataclass(frozen=True, slots=True)
class Member:
    """A call that waits for its batch to be sent. `sent` gives a reply only if sending failed."""

    call: Call
    parameters: Json
    recorder: TaskRecorder
    sent: asyncio.Future[Reply | None]


class Batcher:
    """The batches of one agent. `answered` is called whenever the server shows that it is up."""

    def __init__(self, backend: AnthropicBackend, answered: Callable[[], None]) -> None:
        self._backend, self._answered = backend, answered
        self._gathered: list[Member] = []
        self._bytes, self._joined = 0, 0.0
        self._jobs: dict[Hashable, asyncio.Task[Any]] = {}
        self._withdrawn: defaultdict[str, set[str]] = defaultdict(set)

    @classmethod
    def of(cls, backend: Backend, answered: Callable[[], None]) -> "Batcher | None":
        """None unless the backend speaks the API that has batches."""
        return cls(backend, answered) if isinstance(backend, AnthropicBackend) else None

    def quote(self, request: Request) -> Quote:
        return worst_case(self._backend.batch_price, most_tokens(request.content, self._backend.image_tokens))

    async def answer(self, call: Call, request: Request | None, recorder: TaskRecorder) -> Reply:
        """The reply to a call, which is sent only if it never was. With no `request`, it is not wanted."""
        if problem := await self._backend.open():
            raise Uncollected(_fault(setup_fault(problem)))
        failure = await self._join(call, request, recorder) if request and not call.batched else None
        if failure and (_fault(failure).rate_limited or not _fault(failure).transient):
            return failure  # After any other failure, the server may have taken the batch all the same.
        sent = call.batched
        if sent and time.time() - sent.at > KEPT_SECONDS:
            return unsettled(call, f"The results of batch {sent.batch} are no longer kept.")
        if sent and (result := await self._collect(call.started.batch_key, sent, recorder)):
            reply = self._backend.batch_reply(result, request)
            had_less_room = call.started.max_tokens == FIRST_ROOM < self._backend.spec.max_tokens
            if reply.stop == "cut_off" and had_less_room:
                return reply.model_copy(update={"stop": "fault", "fault": NEEDS_ROOM})
            return reply
        return failure or outage("The batch never reached the server.", transient=True, retry_after=0)

    async def withdraw(self, call: Call) -> None:
        """Cancel a call's batch if no call in it is wanted any more. The API cannot cancel a part of one."""
        if (sent := call.batched) and sent.batch:
            self._withdrawn[sent.batch].add(call.started.batch_key)
            if len(self._withdrawn[sent.batch]) == sent.size and not await self._backend.open():
                await asyncio.gather(self._api.cancel(sent.batch), return_exceptions=True)  # It may be over.

    async def aclose(self) -> None:
        for job in self._jobs.values():
            job.cancel()
        await asyncio.gather(*self._jobs.values(), return_exceptions=True)

    @property
    def _api(self) -> Any:
        return self._backend.connection.messages.batches

    async def _join(self, call: Call, request: Request, recorder: TaskRecorder) -> Reply | None:
        parameters = self._backend.parameters(request, batched=True)
        member = Member(call, parameters, recorder, asyncio.get_running_loop().create_future())
        if not self._gathered or self._bytes > MOST_BYTES:
            self._gathered, self._bytes = [], 0
            self._jobs[call.started.batch_key] = asyncio.create_task(self._send_when_gathered(self._gathered))
        self._gathered.append(member)
        self._bytes, self._joined = self._bytes + len(ascii(parameters)), time.monotonic()
        return await asyncio.shield(member.sent)

    async def _send_when_gathered(self, members: list[Member]) -> None:
        while members is self._gathered and (left := self._joined + GATHER_SECONDS - time.monotonic()) > 0:
            await asyncio.sleep(left)
        if members is self._gathered:
            self._gathered = []
        at, failure = time.time(), None
        while len(staying := await _record(members, at, None)) < len(members):
            members = staying  # A lost batch is known by its size, so that must be recorded rightly.
        if not members:
            return
        requests = [{"custom_id": each.call.started.batch_key, "params": each.parameters} for each in members]
        try:
            batch = (await self._api.create(requests=requests)).id
        except Exception as error:
            failure = self._backend.failure(error)
        else:
            self._answered()
            members = await _record(members, at, batch)
        for member in members:
            member.sent.set_result(failure)

    async def _collect(self, key: str, sent: Batched, recorder: TaskRecorder) -> Any:
        """The result of that request, from its batch or, with no id on record, from any that may be it."""
        if sent.batch:
            batches = [sent.batch]
        else:
            batches = await self._shared((sent.at, sent.size), lambda: self._find(sent), recorder)
        for batch in batches:
            if recorder.history.state in WORKING:
                reason = f"Batch {batch} of {sent.size} is with {self._backend.spec.use}, for up to a day."
                recorder.record(WaitStarted(reason=reason, until=sent.at + EXPIRY_SECONDS))
            results = await self._shared(batch, partial(self._results, batch), recorder)
            if recorder.history.state in WORKING:
                recorder.record(WaitEnded())
            if key in results:
                return results.pop(key)
        return None

    async def _shared(self, name: Hashable, work: Job[T], recorder: TaskRecorder) -> T:
        """Do `work` once for all the calls that need it, and meanwhile notice if the task is cancelled."""
        if name not in self._jobs:
            self._jobs[name] = asyncio.create_task(work())
        job: asyncio.Task[T] = self._jobs[name]
        while not job.done():
            await recorder.confirm()
            # All wake at the same moment, to share one commit.
            await asyncio.wait([job], timeout=POLL_SECONDS - time.time() % POLL_SECONDS)
        if not isinstance(error := job.exception(), Exception):
            return job.result()
        if self._jobs.get(name) is job:
            del self._jobs[name]
        fault = _fault(self._backend.failure(error))
        # As under a rate limit, the tries start afresh whenever the server has answered in between.
        raise Uncollected(fault.model_copy(update={"rate_limited": fault.transient}))

    async def _find(self, sent: Batched) -> list[str]:
        """The batches of that time and size. A batch has no label, and shows its requests only at its end."""
        found = []
        async for batch in self._api.list(limit=100):
            if (later := batch.created_at.timestamp() - sent.at) < -CLOCK_SECONDS:
                break
            if later < CLOCK_SECONDS and sum(batch.request_counts.to_dict().values()) == sent.size:
                found.append((abs(later), batch.id))
        return [name for _, name in sorted(found)]

    async def _results(self, batch: str) -> dict[str, Any]:
        began = time.monotonic()
        while (await self._api.retrieve(batch)).processing_status != "ended":
            self._answered()
            waited = time.monotonic() - began
            await asyncio.sleep(min(max(waited * POLL_SHARE, SHORTEST_POLL), LONGEST_POLL))
        return {each.custom_id: each.result async for each in await self._api.results(batch)}


async def _record(members: list[Member], at: float, batch: str | None) -> list[Member]:
    """Record that calls go in a batch. Gives those whose tasks are still ours, and fails the others."""
    for member in members:
        member.recorder.record(Batched(call=member.call.started.call, at=at, size=len(members), batch=batch))
    errors = await asyncio.gather(*(member.recorder.confirm() for member in members), return_exceptions=True)
    for member, error in zip(members, errors, strict=True):
        if error:
            member.sent.set_exception(error)
    return [member for member in members if not member.sent.done()]


def with_first_room(request: Request, history: History) -> Request:
    """The request with less room, unless the user has chosen `max_tokens` or the task has needed more."""
    faults = (call.reply.fault for call in history.calls.values() if call.reply)
    usual = request.max_tokens == AgentSpec.model_fields["max_tokens"].default
    short = usual and request.content.schema is not None and NEEDS_ROOM not in faults
    return replace(request, max_tokens=FIRST_ROOM) if short else request


def unsettled(call: Call, why: str) -> Reply:
    """The reply for a call whose result cannot be had. It is charged what it had reserved."""
    reply = outage(why, transient=True, retry_after=0)
    return reply.model_copy(update={"cost_usd": call.started.reserved_usd, "cost_estimated": True})


def _fault(reply: Reply) -> Fault:
    return reply.fault or Fault(cause="setup", message=reply.detail)
