"""One prompt to an agent over the Agent Client Protocol. It needs the `acp` extra."""

import asyncio
import json
import math
import shlex
from collections import defaultdict
from typing import Any, TypeVar, cast

import acp
from acp import schema
from pydantic import BaseModel, ValidationError

from orchestrator.agents.backend import Json, outage, setup_fault, tail
from orchestrator.agents.backends.headless import CliTranscript, HeadlessBackend
from orchestrator.model.agent import Reply, Request, Stop, ToolCall
from orchestrator.system import process

GREETING_SECONDS = 120
"""A program that says nothing for this long is waiting for a person, and not for a client."""
LOGIN_NEEDED, QUOTA_EXCEEDED = -32000, -32003
HTTP_ERRORS = range(400, 600)
"""Gemini CLI passes its server's status on as the error's code."""
STOPS: dict[str, Stop] = {"end_turn": "end", "refusal": "refused"}
"""With any other reason, it was cut off."""
TOOL_NAMES = {
    "execute": "Bash",
    "read": "Read",
    "search": "Grep",
    "fetch": "WebFetch",
    **dict.fromkeys(("edit", "delete", "move"), "Edit"),
}
"""Few agents name their tools. A tool policy knows each kind of tool by these names."""

Params = TypeVar("Params", bound=BaseModel)


class AcpSession:
    """The SDK's client, and its transport to a program that `process.run` has started."""

    def __init__(self, backend: HeadlessBackend, request: Request, transcript: CliTranscript) -> None:
        self.input = process.Feed()
        self.has_begun = False
        self._backend, self._request, self._transcript = backend, request, transcript
        self._incoming: asyncio.Queue[Json | None] = asyncio.Queue()
        self._calls: dict[str, Json] = defaultdict(dict)
        """All that is known of each tool call. An update holds only what has changed."""
        self._used_a_tool = False

    async def talk(self) -> None:
        """Begin a session, send the prompt, and put the way that it ended in the transcript."""
        agent = acp.connect_to_agent(cast(acp.Client, self), self)
        try:
            ending = await self._prompt(agent)
        except acp.RequestError as error:
            ending = self._failure(error)
        except ValidationError as error:
            ending = outage(f"{self._backend.spec.use} broke the protocol: {tail(str(error))}")
        except ConnectionError:
            ending = None
        finally:
            await agent.close()
        self._transcript.ending = self._transcript.ending or ending

    async def _prompt(self, agent: acp.Agent) -> Reply:
        use = self._backend.spec.use
        try:
            # It is offered no files and no terminal, so it works with its own tools, inside the sandbox.
            greeting = await asyncio.wait_for(agent.initialize(acp.PROTOCOL_VERSION), GREETING_SECONDS)
        except TimeoutError:
            return setup_fault(
                f"{use} does not answer. Add the option that makes it speak ACP.", remedy="reload"
            )
        if greeting.protocol_version != acp.PROTOCOL_VERSION:
            versions = f"version {greeting.protocol_version} of ACP, not {acp.PROTOCOL_VERSION}"
            return setup_fault(f"{use} speaks {versions}. Install another release of it.")
        session = await agent.new_session(str(self._request.workspace), mcp_servers=[])
        self.has_begun = True
        text = schema.TextContentBlock(type="text", text=self._request.prompt)
        reason = (await agent.prompt(session.session_id, [text])).stop_reason
        stop = STOPS.get(reason, "cut_off")
        return Reply(text=self._transcript.text) if stop == "end" else Reply(stop=stop, detail=reason)

    def _failure(self, error: acp.RequestError) -> Reply:
        backend, said = self._backend, f"{error} {json.dumps(error.data)}" if error.data else str(error)
        failed = f"{backend.spec.use} failed: {tail(said).rstrip('.')}."
        if error.code == LOGIN_NEEDED or not self.has_begun:
            return setup_fault(f"{failed} {backend.login}")
        if error.code == QUOTA_EXCEEDED:
            return outage(failed, shared=True)
        return backend.failure(error.code if error.code in HTTP_ERRORS else None, said, self._transcript)

    def read(self, message: Json, transcript: CliTranscript) -> bool:
        """Take one message. An update is read at once, so that it counts even if the program is stopped."""
        if "id" in message:
            self._incoming.put_nowait(message)
        if message.get("method") == acp.CLIENT_METHODS["session_request_permission"]:
            self._read_call(_parsed(schema.RequestPermissionRequest, message).tool_call)
        elif message.get("method") == acp.CLIENT_METHODS["session_update"]:
            self._read_update(_parsed(schema.SessionNotification, message).update)
        return self.input.ended

    def _read_update(self, update: object) -> None:
        transcript = self._transcript
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                # Its account is what it says last, not what it says between tools.
                transcript.text = text if self._used_a_tool else transcript.text + text
                self._used_a_tool = False
            case schema.ToolCallStart() | schema.ToolCallProgress():
                self._read_call(update)
            case schema.UsageUpdate(cost=schema.Cost(amount=usd, currency="USD")) if 0 < usd < math.inf:
                transcript.cost_usd = usd  # Agents give 0 for a model whose price they do not know.

    def _read_call(self, update: schema.ToolCall | schema.ToolCallUpdate) -> None:
        self._used_a_tool |= update.tool_call_id not in self._calls
        known = self._calls[update.tool_call_id]
        known.setdefault("first_title", update.title)
        known |= update.model_dump(exclude_none=True, exclude={"content", "raw_output"})
        edits = [each.path for each in update.content or () if isinstance(each, schema.Diff)]
        known["edits"] = edits or known.get("edits", [])
        self._transcript.calls[update.tool_call_id] = _tool_call(known, self._transcript)

    async def request_permission(
        self, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        """Allow it, as the sandbox and the rules set the limits. Only once: "always" changes settings."""
        for option in options:
            if option.kind == "allow_once":
                chosen = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
                return schema.RequestPermissionResponse(outcome=chosen)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

    def hang_up(self) -> None:
        """The program has ended, so no more messages come."""
        self._incoming.put_nowait(None)

    async def send(self, message: Json) -> None:
        self.input.write(f"{json.dumps(message)}\n".encode())

    async def receive(self) -> Json | None:
        return await self._incoming.get()

    async def close(self) -> None:
        self.input.end()


def _parsed(model: type[Params], message: Json) -> Params:
    return model.model_validate(message["params"], context=acp.WIRE_VALIDATION_CONTEXT)


def _tool_call(known: Json, transcript: CliTranscript) -> ToolCall:
    """A tool call as the rules read it."""
    kind, title, given = known.get("kind", ""), known.get("title", ""), known.get("raw_input")
    given = given if given and isinstance(given, dict) else {"title": title}
    command = given.get("command", title if kind == "execute" else None)
    if isinstance(command, list):
        command = shlex.join(map(str, command))
    paths = known["edits"]
    if TOOL_NAMES.get(kind) == "Edit":
        paths = [*paths, *(each["path"] for each in known.get("locations", ()))]
    written = dict.fromkeys(map(transcript.relative, paths)) if known.get("status") == "completed" else ()
    return ToolCall(
        name=known.get("name") or TOOL_NAMES.get(kind) or known["first_title"] or title or "unknown",
        input=given,
        id=known["tool_call_id"],
        command=command if isinstance(command, str) else None,
        writes=tuple(written),
    )
