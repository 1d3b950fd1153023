"""OpenAI's Responses API, which is the only one on which its newer models both reason and use tools."""

import json
from typing import Any

from orchestrator.agents.backend import Json
from orchestrator.model.agent import Prompt, Reply, Request, ToolCall, Turn, Usage

ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class Failure(Exception):
    """An error that arrived as an event of the stream. It has a `body`, as the SDK's errors do."""

    def __init__(self, body: Json) -> None:
        self.body = body


class ResponseStream:
    def __init__(self, parameters: Json) -> None:
        self._parameters = parameters
        self._items: list[Json] = []
        self._pieces: list[str] = []
        self._response: Json = {}

    async def read(self, client: Any, request: Request) -> None:
        # Nothing is stored at OpenAI, so the reasoning comes back encrypted, to be sent with the next turn.
        kept = {"store": False, "include": ["reasoning.encrypted_content"] if request.content.tools else []}
        async with await client.responses.create(stream=True, **kept, **self._parameters) as events:
            async for each in events:
                event = each.to_dict(warnings=False)
                if isinstance(event.get("delta"), str):
                    self._pieces.append(event["delta"])
                elif event["type"] == "response.output_item.done":
                    self._items.append(event["item"])
                elif event["type"] in ENDINGS:
                    self._response = event["response"]
                if error := event if event["type"] == "error" else self._response.get("error"):
                    raise Failure(error)

    def received(self) -> str:
        return "".join(self._pieces)

    def usage(self) -> Usage | None:
        counts = self._response.get("usage")
        return counts and usage_of(
            counts["input_tokens"], counts["output_tokens"], counts.get("input_tokens_details")
        )

    def reply(self) -> Reply | None:
        if not self._response:
            return None
        model = self._response.get("model")
        if reason := (self._response.get("incomplete_details") or {}).get("reason"):
            return Reply(
                stop="cut_off" if reason == "max_output_tokens" else "refused", detail=reason, model=model
            )
        said = [
            item for item in self._items if item["type"] == "message" and item.get("phase") != "commentary"
        ]
        parts = [part for item in said for part in item["content"]]
        if refusal := "".join(part.get("refusal", "") for part in parts):
            return Reply(stop="refused", detail=refusal, model=model)
        calls = tuple(
            ToolCall(name=item["name"], input=arguments_of(item["arguments"]), id=item["call_id"])
            for item in self._items
            if item["type"] == "function_call"
        )
        text, raw = "".join(part.get("text", "") for part in parts), json.dumps(self._items) if calls else ""
        return Reply(text=text, stop="tool_use" if calls else "end", tool_calls=calls, model=model, raw=raw)


def response_input(prompt: Prompt, body: str) -> list[Json]:
    content = [
        part
        for image in prompt.images
        for part in (
            {"type": "input_text", "text": image.label},
            {"type": "input_image", "image_url": image.url},
        )
    ]
    items: list[Json] = [{"role": "system", "content": prompt.system}] if prompt.system else []
    items.append({"role": "user", "content": [*content, {"type": "input_text", "text": body}]})
    for turn in prompt.turns:
        items += _said(turn)
        items += [
            {"type": "function_call_output", "call_id": each.id, "output": each.output}
            for each in turn.results
        ]
    return items


def is_response(turn: Turn) -> bool:
    """Whether that turn was made through this API, and not through Chat Completions."""
    return turn.reply.raw.startswith("[")


def _said(turn: Turn) -> list[Json]:
    if is_response(turn):
        return list(json.loads(turn.reply.raw))
    return [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": json.dumps(call.input)}
        for call in turn.reply.tool_calls or ()
    ]


def usage_of(prompt: int, output: int, cache: Json | None) -> Usage:
    """The tokens as either of OpenAI's APIs counts them: `prompt` includes the cached ones."""
    read, written = ((cache or {}).get(name) or 0 for name in ("cached_tokens", "cache_write_tokens"))
    fresh = max(prompt - read - written, 0)
    return Usage(input_tokens=fresh, output_tokens=output, cache_read_tokens=read, cache_write_tokens=written)


def arguments_of(text: str) -> Json:
    """Parse a tool call's arguments. Broken ones count as none, so the tool says what is missing."""
    try:
        value = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
