"""`openai:MODEL`: OpenAI, or any Chat Completions server, such as Ollama, vLLM or llama.cpp."""

import json
import os
import re
from dataclasses import asdict
from importlib.util import find_spec
from typing import Any

from orchestrator.agents.backend import Json
from orchestrator.agents.backends.http import NO_KEY, HttpBackend, Stream, given, host_of, is_private
from orchestrator.agents.backends.responses import (
    ResponseStream,
    arguments_of,
    is_response,
    response_input,
    usage_of,
)
from orchestrator.agents.schemas import format_name, is_closed, schema_in_words
from orchestrator.model.agent import Image, Prompt, Reply, Request, Stop, ToolCall, Usage
from orchestrator.model.errors import MissingExtra
from orchestrator.model.text import without_reasoning

COMPLAINTS = {
    "chat": re.compile(r"use \S*/responses|only supported in \S*/responses"),
    "max_tokens": re.compile(r"max_completion_tokens.{0,3} instead"),
    "stream_options": re.compile(r"stream_options|include_usage"),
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


class OpenAIBackend(HttpBackend):
    provider = "openai"
    url_variable = "OPENAI_BASE_URL"
    key_variable = "OPENAI_API_KEY"
    home = "api.openai.com"
    login = "Check OPENAI_API_KEY or the agent's `api_key`, and that the account may use this model."
    image_tokens = 50_000  # gpt-4o-mini counts this many for a large picture; other models, far fewer
    about_format = re.compile(r"response.format|schema|grammar|structured output", re.I)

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

        key = self.key or (self.gets_vendor_key and os.environ.get(self.key_variable)) or NO_KEY
        client = openai.AsyncOpenAI(api_key=key, base_url=self.url, max_retries=0)
        client.chat.completions  # noqa: B018  the first use imports more
        return client

    def stream(self, request: Request) -> Stream:
        at_home = self.url is None or host_of(self.url) == self.home
        if at_home or "chat" in self.refused or any(map(is_response, request.content.turns)):
            return ResponseStream(self._response_parameters(request))
        return ChatStream(self._chat_parameters(request))

    def refusal(self, said: str, request: Request) -> str | None:
        named = (name for name, complaint in COMPLAINTS.items() if complaint.search(said))
        return next(named, None) or super().refusal(said, request)

    def _chat_parameters(self, request: Request) -> Json:
        (body, structure), prompt = self._asked(request.content), request.content
        # OpenAI refuses the old name for its newer models; other servers ignore the new one.
        limit = "max_completion_tokens" if "max_tokens" in self.refused else "max_tokens"
        return given(
            model=self.model,
            messages=_messages(prompt, body),
            stream_options="stream_options" not in self.refused and {"include_usage": True},
            reasoning_effort=self.spec.effort,
            response_format=structure and {"type": "json_schema", "json_schema": structure},
            tools=[{"type": "function", "function": asdict(tool)} for tool in prompt.tools],
        ) | {limit: request.max_tokens}

    def _response_parameters(self, request: Request) -> Json:
        (body, structure), prompt = self._asked(request.content), request.content
        return given(
            model=self.model,
            input=response_input(prompt, body),
            max_output_tokens=request.max_tokens,
            reasoning=self.spec.effort and {"effort": self.spec.effort},
            text=structure and {"format": {"type": "json_schema", **structure}},
            tools=[{"type": "function", "strict": False, **asdict(tool)} for tool in prompt.tools],
        )

    def _asked(self, prompt: Prompt) -> tuple[str, Json | None]:
        """The user's message, and the reply's format if the server takes one."""
        if prompt.schema is None:
            return prompt.body, None
        if format_name(prompt.schema) in self.refused:
            return prompt.body + schema_in_words(prompt.schema), None
        structure = {"name": "reply", "schema": dict(prompt.schema), "strict": is_closed(prompt.schema)}
        return prompt.body, structure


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
    return [{"type": "text", "text": image.label}, {"type": "image_url", "image_url": {"url": image.url}}]


class ChatStream:
    def __init__(self, parameters: Json) -> None:
        self._parameters = parameters
        self._signed: Json = {}
        """The signed reasoning of Gemini and of OpenRouter, which must go back unchanged."""
        self._texts: dict[str, list[str]] = {name: [] for name in TEXT_FIELDS}
        self._calls: list[Json] = []
        self._counts: Json = {}
        self._finish: str | None = None
        self._model: str | None = None
        self._turn = 0

    async def read(self, client: Any, request: Request) -> None:
        self._turn = len(request.content.turns)
        async with await client.chat.completions.create(stream=True, **self._parameters) as chunks:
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
            self._signed |= _extra(delta)
            if details := delta.get("reasoning_details"):
                self._signed.setdefault("reasoning_details", []).extend(details)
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
            call_id = piece.get("id") or f"call_{self._turn}_{len(self._calls)}"
            call = {"index": piece.get("index"), "id": call_id, "name": "", "arguments": ""}
            self._calls.append(call)
        call |= _extra(piece)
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
        # Some servers count reasoning in the total alone.
        output = max(counts.get("completion_tokens") or 0, (counts.get("total_tokens") or 0) - prompt)
        return usage_of(prompt, output, counts.get("prompt_tokens_details"))

    def reply(self) -> Reply | None:
        if self._finish is None:
            return None
        message: Json = {name: text for name, pieces in self._texts.items() if (text := "".join(pieces))}
        if "refusal" in message:
            return Reply(stop="refused", detail=message["refusal"], model=self._model)
        if self._finish in STOPS:
            return Reply(stop=STOPS[self._finish], detail=self._finish, model=self._model)
        calls = tuple(
            ToolCall(name=c["name"], input=arguments_of(c["arguments"]), id=c["id"]) for c in self._calls
        )
        if calls:  # written anew, since a server refuses its own model's broken JSON when that comes back
            message |= self._signed
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": json.dumps(call.input)},
                }
                | _extra(streamed)
                for call, streamed in zip(calls, self._calls, strict=True)
            ]
        text = without_reasoning(message.setdefault("content", ""))
        return Reply(
            text=text,
            stop="tool_use" if calls else "end",
            tool_calls=calls,
            model=self._model,
            raw="" if message == {"content": text} else json.dumps({"role": "assistant", **message}),
        )


def _extra(piece: Json) -> Json:
    return {"extra_content": piece["extra_content"]} if piece.get("extra_content") else {}
