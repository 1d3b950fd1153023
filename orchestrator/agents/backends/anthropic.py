"""`anthropic:`, `bedrock:` and `vertex:`: Claude through the Messages API and its SDK."""

import base64
import json
import os
import re
from collections.abc import Iterable
from functools import cached_property
from importlib.util import find_spec
from typing import Any

from orchestrator.agents.backend import Json, outage
from orchestrator.agents.backends.http import NO_KEY, HttpBackend, given
from orchestrator.agents.backends.http_errors import STATUS_OF_TYPE, from_status
from orchestrator.agents.budget import Tariff
from orchestrator.agents.schemas import format_name, schema_in_words
from orchestrator.model.agent import Fault, Image, Prompt, Reply, Request, Stop, ToolCall, Turn, Usage
from orchestrator.model.errors import MissingExtra

KEY_VARIABLES = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
WAYS_TO_START = """\
Anthropic's API needs credentials, and none were found. Any one of these gets you going:
  - set ANTHROPIC_API_KEY
  - use your Claude Code login, with no key: --workflow claude-code
  - use a local server: {use: "openai:MODEL", base_url: "http://localhost:11434/v1"}
  - watch the loop run on scripted replies: orchestrator demo"""

CACHED = {"cache_control": {"type": "ephemeral"}}
CACHED_IN_BATCH = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
"""A batch can take longer than the five minutes for which a prefix is otherwise kept."""
HOUR_PREMIUM = 0.75
"""What a write for an hour costs beyond an ordinary one, as a share of the price of input."""
BATCH_SHARE = 0.5
STOPS: dict[str, Stop] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_use": "tool_use",
    "max_tokens": "cut_off",
    "refusal": "refused",
    "model_context_window_exceeded": "too_large",
}
"""Any other, such as `schema_enforcement_failed` or `pause_turn`, leaves the reply unusable."""
BILLED_REFUSALS = ("refusal: bio", "refusal: frontier_llm")
"""Any other refusal is free if it comes before all output, but for the next."""
REASONING_EXTRACTION = "reasoning_extraction"
NOT_AGAIN = (
    "{} refused the request, as asking for the model's own reasoning (reasoning_extraction). That is billed, "
    "so it is not sent again. Reword the task or rubric, or name another model."
)

OLD_ON_BEDROCK = re.compile(r"claude-(3|\w+-4-([0-6]\b|2025))")
"""Opus 4.6 and earlier, which do not take the SDK's API version there."""
OLD_VERSION = "bedrock-2023-05-31"
ON_MESSAGES_ENDPOINT = re.compile(r"anthropic\.claude-[a-z\d-]+(?<!-v\d)")
OLD_ON_VERTEX = re.compile(r"claude-(3|\w+-4(-[01])?(@|$))")
"""Before Sonnet 4.5, a region cost the same as `global`."""
REGION_PREMIUM = 1.1


class AnthropicBackend(HttpBackend):
    settings = (*HttpBackend.settings, "batch")
    refuses_long_images = True
    provider = "anthropic"
    url_variable = "ANTHROPIC_BASE_URL"
    key_variable = "ANTHROPIC_API_KEY"
    home = "api.anthropic.com"
    login = "Check ANTHROPIC_API_KEY or the agent's `api_key`, and that the account may use this model."
    image_tokens = 6000  # the server scales a larger picture down to less than this
    about_format = re.compile(r"output_config\.format|output_config: |structured.output|schema|grammar", re.I)

    def access_problem(self) -> str | None:
        if self.key or self.self_hosted or not self.gets_vendor_key or _has_key():
            return None
        import anthropic

        try:  # a profile on disk or a workload identity needs no key
            found = anthropic.default_credentials()
        except anthropic.AnthropicError as error:
            return f"{self.spec.use}: {error}"
        return None if found else WAYS_TO_START

    def connect(self) -> Any:
        client = self.client()
        client.messages  # noqa: B018  the first use imports more
        return client

    def client(self) -> Any:
        import anthropic

        keyless = self.self_hosted and not _has_key()
        key = self.key or (NO_KEY if keyless or not self.gets_vendor_key else None)
        return anthropic.AsyncAnthropic(api_key=key, base_url=self.url, max_retries=0)

    def stream(self, request: Request) -> "MessageStream":
        return MessageStream(self)

    def is_billed(self, reply: Reply, received: str) -> bool:
        return reply.stop != "refused" or bool(received) or reply.detail.startswith(BILLED_REFUSALS)

    def price(self, usage: Usage) -> float:
        return self.batch_price(usage) if self.spec.batch else super().price(usage)

    def batch_price(self, usage: Usage) -> float:
        premium = round(usage.cache_write_tokens * HOUR_PREMIUM)
        return BATCH_SHARE * super().price(
            usage.model_copy(update={"input_tokens": usage.input_tokens + premium})
        )

    def batch_reply(self, result: Any, request: Request | None) -> Reply:
        """Read one result of a batch. Only one that succeeded is billed."""
        if result.type == "succeeded":
            stream = MessageStream(self, result.message)
            reply, usage = stream.reply() or Reply(stop="unusable"), stream.usage() or Usage()
            cost = self.batch_price(usage) if self.is_billed(reply, stream.received()) else 0
            raw = reply.raw if reply.stop == "end" else stream.received()
            return reply.model_copy(update={"usage": usage, "cost_usd": cost, "raw": raw})
        why = result.type
        if result.type == "errored":
            status, why = STATUS_OF_TYPE.get(result.error.error.type), result.error.error.message
            if status and request and (parameter := self.refusal(why, request)):
                self.refused.add(parameter)
            elif status:
                return from_status(self.spec.use, status, why, self.login, {})
        return outage(
            f"{self.spec.use} left a request in a batch undone: {why}.", transient=True, retry_after=0
        )

    def parameters(self, request: Request, *, batched: bool = False) -> Json:
        """Build the API request, with no `thinking`, sampling or forced tool: current models refuse them."""
        import anthropic

        prompt, cached = request.content, CACHED_IN_BATCH if batched else CACHED
        body, structure = prompt.body, None
        if prompt.schema is not None and (format_name(prompt.schema) in self.refused or self.self_hosted):
            body += schema_in_words(prompt.schema)  # llama.cpp takes the format here, and ignores it
        if prompt.schema is not None and format_name(prompt.schema) not in self.refused:
            structure = {"type": "json_schema", "schema": anthropic.transform_schema({**prompt.schema})}
        return given(
            model=self.model,
            max_tokens=request.max_tokens,
            messages=_messages(prompt, body),
            system=prompt.system and [_text(prompt.system) | cached],
            output_config=given(effort=self.spec.effort, format=structure),
            tools=[
                {"name": tool.name, "description": tool.description, "input_schema": dict(tool.parameters)}
                for tool in prompt.tools
            ],
        )


def _has_key() -> bool:
    return any(map(os.environ.get, KEY_VARIABLES))


def _messages(prompt: Prompt, body: str) -> list[Json]:
    messages = [user_message(prompt.images, body)]
    for turn in prompt.turns:
        messages += _exchange(turn)
    if prompt.tools:  # only a conversation that goes on earns back the price of writing it to the cache
        messages[-1]["content"][-1] |= CACHED
    return messages


def user_message(images: Iterable[Image], body: str) -> Json:
    pictures = [block for image in images for block in (_text(image.label), _image(image))]
    return {"role": "user", "content": [*pictures, _text(body)]}


def _exchange(turn: Turn) -> list[Json]:
    """The messages of an earlier turn. The model's blocks go back unchanged, as its thinking is signed."""
    results = [
        {
            "type": "tool_result",
            "tool_use_id": result.id,
            "content": result.output or "(no output)",
            "is_error": result.is_error,
        }
        for result in turn.results
    ]
    return [
        {"role": "assistant", "content": json.loads(turn.reply.raw)},
        {"role": "user", "content": results},
    ]


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _image(image: Image) -> Json:
    data = base64.b64encode(image.data).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": data}}


def message_usage(counts: Json) -> Usage:
    return Usage(
        input_tokens=counts.get("input_tokens") or 0,
        output_tokens=counts.get("output_tokens") or 0,
        cache_read_tokens=counts.get("cache_read_input_tokens") or 0,
        cache_write_tokens=counts.get("cache_creation_input_tokens") or 0,
    )


class MessageStream:
    def __init__(self, agent: AnthropicBackend, whole: Any = None) -> None:
        """`whole` is a message that came in a batch, and needs no reading."""
        self._agent, self._message, self._ended = agent, whole, whole is not None

    async def read(self, client: Any, request: Request) -> None:
        async with client.messages.stream(**self._agent.parameters(request)) as events:
            async for event in events:
                if event.type == "message_start":
                    self._message = events.current_message_snapshot  # the SDK goes on filling it in
                self._ended |= event.type == "message_stop"

    def _blocks(self) -> list[Json]:
        content = self._message.content if self._message else []
        blocks = [block.to_dict(mode="json", exclude_none=True, warnings=False) for block in content]
        return [block for block in blocks if block.get("text") != ""]  # the server refuses an empty text

    def received(self) -> str:
        blocks = self._blocks()
        if all(block["type"] == "text" for block in blocks):
            return "".join(block["text"] for block in blocks)
        return json.dumps(blocks)

    def usage(self) -> Usage | None:
        counts = self._message and self._message.usage
        return message_usage(dict(counts)) if counts else None

    def reply(self) -> Reply | None:
        message = self._message
        if not self._ended or message is None or message.stop_reason is None:
            return None
        blocks = self._blocks()
        calls = tuple(
            ToolCall(name=block["name"], input=block["input"], id=block["id"])
            for block in blocks
            if block["type"] == "tool_use"
        )
        stop = STOPS.get(message.stop_reason, "unusable")
        about = [getattr(message.stop_details, name, None) for name in ("category", "explanation")]
        if about[0] == REASONING_EXTRACTION:
            refusal = NOT_AGAIN.format(self._agent.spec.use)
            fault = Fault(cause="setup", message=refusal, final=True, remedy="reload")
            return Reply(stop="fault", fault=fault, model=message.model)
        if stop not in ("end", "tool_use"):
            detail = ": ".join(filter(None, [message.stop_reason, *about]))
            resend = message.stop_reason == "schema_enforcement_failed"
            return Reply(stop=stop, detail=detail, model=message.model, resend=resend)
        return Reply(
            text="".join(block["text"] for block in blocks if block["type"] == "text"),
            stop="tool_use" if calls else "end",
            tool_calls=calls,
            model=message.model,
            raw=json.dumps(blocks) if any(block["type"] != "text" for block in blocks) else "",
        )


class BedrockBackend(AnthropicBackend):
    settings = HttpBackend.settings
    provider = "aws"
    gets_vendor_key = True  # `base_url` is an endpoint of the same cloud
    url_variable = "ANTHROPIC_BEDROCK_BASE_URL"
    key_variable = "AWS_BEARER_TOKEN_BEDROCK"
    login = "Check AWS_REGION and your AWS credentials, and that the account may use this model."

    def access_problem(self) -> str | None:
        """Report a missing extra or region. Credentials are not sought, since that can use the network."""
        if find_spec("boto3") is None:
            return str(MissingExtra(self.spec.use, "bedrock"))
        if os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"):
            return None
        try:
            self.client()  # the region may be in a profile
        except Exception as error:
            return f"{self.spec.use} has no region. Set AWS_REGION. ({error})"
        return None

    def client(self) -> Any:
        import anthropic

        if ON_MESSAGES_ENDPOINT.fullmatch(self.model) and not OLD_ON_BEDROCK.search(self.model):
            url = self.url if self.spec.base_url else None  # It has a variable of its own.
            return anthropic.AsyncAnthropicBedrockMantle(api_key=self.key, base_url=url, max_retries=0)
        return anthropic.AsyncAnthropicBedrock(api_key=self.key, base_url=self.url, max_retries=0)

    def parameters(self, request: Request, *, batched: bool = False) -> Json:
        old = {"extra_body": {"anthropic_version": OLD_VERSION}} if OLD_ON_BEDROCK.search(self.model) else {}
        return super().parameters(request) | old


class VertexBackend(AnthropicBackend):
    settings = HttpBackend.settings
    provider = "google"
    gets_vendor_key = True
    url_variable = "ANTHROPIC_VERTEX_BASE_URL"
    key_variable = ""
    login = "Run `gcloud auth application-default login`, and check ANTHROPIC_VERTEX_PROJECT_ID."

    @cached_property
    def tariff(self) -> Tariff | None:
        listed = super().tariff
        regional = os.environ.get("CLOUD_ML_REGION") != "global" and not OLD_ON_VERTEX.search(self.model)
        if listed and regional and not self.spec.price:
            return lambda usage: listed(usage) * REGION_PREMIUM
        return listed

    def access_problem(self) -> str | None:
        """Report a missing extra, region or project. Seeking credentials could use the network."""
        if find_spec("google") is None or find_spec("google.auth") is None:
            return str(MissingExtra(self.spec.use, "vertex"))
        if not os.environ.get("CLOUD_ML_REGION"):
            return f"{self.spec.use} has no region. Set CLOUD_ML_REGION, for example to `global`."
        if not os.environ.get("ANTHROPIC_VERTEX_PROJECT_ID"):
            return f"{self.spec.use} has no project. Set ANTHROPIC_VERTEX_PROJECT_ID."
        return None

    def client(self) -> Any:
        import anthropic

        return anthropic.AsyncAnthropicVertex(access_token=self.key, base_url=self.url, max_retries=0)
