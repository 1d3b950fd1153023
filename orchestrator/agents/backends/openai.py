"""`openai:MODEL`: any Chat Completions server, such as OpenAI, Ollama, vLLM or llama.cpp."""

import base64
import json
import os
import re
from importlib.util import find_spec
from typing import Any

from orchestrator.agents.backend import Json, schema_in_words
from orchestrator.agents.backends.http import NO_KEY, HttpBackend, is_private
from orchestrator.model.agent import Image, Prompt, Reply, Request, Stop, ToolCall, Usage
from orchestrator.model.errors import MissingExtra

COMPLAINTS = {
    "max_tokens": re.compile(r"max_completion_tokens.{0,3} instead"),
    "stream_options": re.compile(r"stream_options|include_usage"),
    "response_format": re.compile(r"response.format|schema|grammar|structured output", re.I),
}
"""The parameters that not every server takes, and how it says so."""
STOPS: dict[str, Stop] = {
    "length": "cut_off",
    "content_filter": "refused",
    "error": "unusable",
    "abort": "unusable",
}
"""Servers have many words for a normal end, so only the others are listed."""
TEXT_FIELDS = ("content", "refusal", "reasoning_content", "reasoning")
THINKING = re.compile(r"\A\s*<think>.*?(</think>\s*|\Z)", re.DOTALL)


class OpenAIBackend(HttpBackend):
    provider = "openai"
    url_variable = "OPENAI_BASE_URL"
    key_variable = "OPENAI_API_KEY"
    login = "Check OPENAI_API_KEY or the agent's `api_key`, and that the account may use this model."
    image_tokens = 50_000  # gpt-4o-mini counts this many for a large picture; other models, far fewer

    def access_problem(self) -> str | None:
        if find_spec("openai") is None:
            return str(MissingExtra(self.spec.use, "openai"))
        if self.key or os.environ.get(self.key_variable) or (self.url and is_private(self.url)):
            return None
        return (
            f"{self.spec.use} needs a key. Set OPENAI_API_KEY, or give the agent `api_key: ${{VARIABLE}}`. "
            "A local server needs none, only its `base_url`, such as http://localhost:11434/v1"
        )

    def connect(self) -> Any:
        import openai

        key = self.key or os.environ.get(self.key_variable) or NO_KEY
        client = openai.AsyncOpenAI(api_key=key, base_url=self.url, max_retries=0)
        client.chat.completions  # noqa: B018  the first use imports more
        return client

    def stream(self) -> "ChatStream":
        return ChatStream(self)

    def refusal(self, said: str, request: Request) -> str | None:
        sent = set(COMPLAINTS) - ({"response_format"} if request.content.schema is None else set())
        return next((name for name in COMPLAINTS if name in sent and COMPLAINTS[name].search(said)), None)

    def parameters(self, request: Request) -> Json:
        prompt = request.content
        # OpenAI refuses the old name for its newer models; other servers ignore the new one.
        limit = "max_completion_tokens" if self.url is None or "max_tokens" in self.refused else "max_tokens"
        body = prompt.body
        if prompt.schema is not None and "response_format" in self.refused:
            body += schema_in_words(prompt.schema)
        optional = {
            "stream_options": {"include_usage": True},
            "reasoning_effort": self.spec.effort,
            "response_format": prompt.schema
            and {"type": "json_schema", "json_schema": {"name": "reply", "schema": dict(prompt.schema)}},
            "tools": [
                {
                    "type": "function",
                    "function": {
                        "name": tool.name,
                        "description": tool.description,
                        "parameters": dict(tool.parameters),
                    },
                }
                for tool in prompt.tools
            ],
        }
        required = {"model": self.model, "messages": _messages(prompt, body), limit: request.max_tokens}
        return required | {
            name: value for name, value in optional.items() if value and name not in self.refused
        }


def _messages(prompt: Prompt, body: str) -> list[Json]:
    pictures = [part for image in prompt.images for part in _image(image)]
    messages: list[Json] = [{"role": "system", "content": prompt.system}] if prompt.system else []
    messages.append(
        {"role": "user", "content": [*pictures, {"type": "text", "text": body}] if pictures else body}
    )
    for turn in prompt.turns:
        messages.append(json.loads(turn.reply.raw))
        messages += [
            {"role": "tool", "tool_call_id": result.id, "content": result.output} for result in turn.results
        ]
    return messages


def _image(image: Image) -> list[Json]:
    url = f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"
    return [{"type": "text", "text": image.label}, {"type": "image_url", "image_url": {"url": url}}]


class ChatStream:
    def __init__(self, agent: OpenAIBackend) -> None:
        self._agent = agent
        self._texts: dict[str, list[str]] = {name: [] for name in TEXT_FIELDS}
        self._calls: list[Json] = []
        self._counts: Json = {}
        self._finish: str | None = None
        self._model: str | None = None
        self._turn = 0

    async def read(self, client: Any, request: Request) -> None:
        self._turn = len(request.content.turns)
        async with await client.chat.completions.create(
            stream=True, **self._agent.parameters(request)
        ) as chunks:
            async for chunk in chunks:
                self._add(chunk.to_dict(warnings=False))

    def _add(self, chunk: Json) -> None:
        self._counts = chunk.get("usage") or self._counts
        self._model = chunk.get("model") or self._model
        for choice in chunk.get("choices") or ():
            self._finish = choice.get("finish_reason") or self._finish
            delta = choice.get("delta") or {}
            for name, pieces in self._texts.items():
                if isinstance(delta.get(name), str):
                    pieces.append(delta[name])
            for piece in delta.get("tool_calls") or ():
                self._add_call(piece)

    def _add_call(self, piece: Json) -> None:
        """Add a streamed part of a tool call. A new id starts a new call, as some servers repeat indexes."""
        same = (
            call
            for call in reversed(self._calls)
            if call["index"] == piece.get("index") and piece.get("id") in (None, "", call["id"])
        )
        call = next(same, None)
        if call is None:
            made_up = f"call_{self._turn}_{len(self._calls)}"
            call = {
                "index": piece.get("index"),
                "id": piece.get("id") or made_up,
                "name": "",
                "arguments": "",
            }
            self._calls.append(call)
        function = piece.get("function") or {}
        arguments = function.get("arguments") or ""
        call["name"] = function.get("name") or call["name"]
        call["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments)

    def received(self) -> str:
        texts = ("".join(self._texts[name]) for name in reversed(TEXT_FIELDS))
        return "".join([*texts, *(call["name"] + call["arguments"] for call in self._calls)])

    def usage(self) -> Usage | None:
        counts = self._counts
        if not (prompt := counts.get("prompt_tokens")):
            return None
        cache = counts.get("prompt_tokens_details") or {}
        read, written = cache.get("cached_tokens") or 0, cache.get("cache_write_tokens") or 0
        # Some servers count reasoning in the total alone.
        output = max(counts.get("completion_tokens") or 0, (counts.get("total_tokens") or 0) - prompt)
        return Usage(
            input_tokens=max(prompt - read - written, 0),
            output_tokens=output,
            cache_read_tokens=read,
            cache_write_tokens=written,
        )

    def reply(self) -> Reply | None:
        if self._finish is None:
            return None
        message: Json = {name: text for name, pieces in self._texts.items() if (text := "".join(pieces))}
        if "refusal" in message:
            return Reply(stop="refused", detail=message["refusal"], model=self._model)
        if self._finish in STOPS:
            return Reply(stop=STOPS[self._finish], detail=self._finish, model=self._model)
        calls = tuple(
            ToolCall(name=c["name"], input=_arguments(c["arguments"]), id=c["id"]) for c in self._calls
        )
        if calls:  # written anew, since a server refuses its own model's broken JSON when that comes back
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": json.dumps(call.input)},
                }
                for call in calls
            ]
        text = THINKING.sub("", message.setdefault("content", ""))
        return Reply(
            text=text,
            stop="tool_use" if calls else "end",
            tool_calls=calls,
            model=self._model,
            raw="" if message == {"content": text} else json.dumps({"role": "assistant", **message}),
        )


def _arguments(text: str) -> Json:
    """Parse a tool call's arguments. Broken ones count as none, so the tool says what is missing."""
    try:
        value = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
