"""The base class for backends that stream from a model server."""

import asyncio
import ipaddress
import os
import re
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Protocol
from urllib.parse import urlsplit

from orchestrator.agents import budget
from orchestrator.agents.backend import Backend, Json, outage, setup_fault, tail, timed_out
from orchestrator.agents.backends.http_errors import STATUS_OF_TYPE, from_status
from orchestrator.agents.pace import FIRST_RATE
from orchestrator.agents.schemas import format_name
from orchestrator.model.agent import AgentSpec, PriceSpec, Quote, Reply, Request, Usage
from orchestrator.model.errors import SetupError
from orchestrator.system.secrets import expand

LOCAL_NAMES = (".localhost", ".local", ".internal", ".lan", ".home.arpa")
SIGN_IN = re.compile(r"credential|ProfileNotFound|botocore\.exceptions\.\w*Token|RefreshError", re.I)
NO_KEY = "none"
"""The SDKs insist on a key, even for a server that asks for none."""
OWN_KEY = (
    "An agent with its own `base_url` is not sent {0}. To send it that key, add "
    '`api_key: "${{{0}}}"` beside `base_url`, or name another variable there.'
)
WORD_PIECES = re.compile(r"[^\w\s]?[A-Za-z_]{1,16}|\w{1,4}|[^\w\s]+")
"""A tokenizer makes about one token of each of these at the least."""
LEAST_SHARE_READ = 0.75
SMALLEST_CUT = 1024
"""Ollama cuts a prompt to half of its context, and the smallest context in use is twice this."""


class Stream(Protocol):
    """Collects one streamed reply. It keeps what came before a broken connection, so that it is charged."""

    async def read(self, client: Any, request: Request) -> None: ...

    def reply(self) -> Reply | None:
        """The answer, or None if the stream stopped short of its end."""

    def received(self) -> str:
        """Everything that the model has said so far."""

    def usage(self) -> Usage | None:
        """What the server has reported so far."""


class HttpBackend(Backend):
    """The base backend for a model behind an HTTP API. Subclasses give the client and the stream."""

    settings = (
        *Backend.settings,
        "effort",
        "max_turns",
        "base_url",
        "api_key",
        "tools",
        "deny_tools",
        "max_tokens",
    )
    takes_tools = True
    can_look = True
    sees_images = True
    first_rate = FIRST_RATE

    provider: ClassVar[str]
    """The vendor's name in genai-prices."""
    url_variable: ClassVar[str]
    key_variable: ClassVar[str]
    home: ClassVar[str]
    """The host of the vendor's own API."""
    login: ClassVar[str]
    """What to do when the server refuses the credentials."""
    image_tokens: ClassVar[int]
    about_format: ClassVar[re.Pattern[str]]
    """Matches an error that refuses structured output."""

    def __init__(self, spec: AgentSpec, root: Path) -> None:
        super().__init__(spec, root)
        self.refused: set[str] = set()
        """The optional parameters that this server does not take."""
        self.connection: Any = None
        self._connecting = asyncio.Lock()

    def connect(self) -> Any:
        """The SDK's client. It runs in a thread, since importing an SDK takes over a second."""
        raise NotImplementedError

    def stream(self, request: Request) -> Stream:
        raise NotImplementedError

    def access_problem(self) -> str | None:
        """The message for a missing extra or missing credentials, or None."""
        raise NotImplementedError

    def refusal(self, said: str, request: Request) -> str | None:
        """The optional parameter that this error complains of, if there is one."""
        schema = request.content.schema
        return format_name(schema) if schema is not None and self.about_format.search(said) else None

    def is_billed(self, reply: Reply, received: str) -> bool:
        return True

    @cached_property
    def model(self) -> str:
        return expand(self.spec.target)

    @cached_property
    def url(self) -> str | None:
        return expand(self.spec.base_url or "") or os.environ.get(self.url_variable) or None

    @cached_property
    def key(self) -> str | None:
        """The agent's own key. None leaves the search to the SDK."""
        return expand(self.spec.api_key or "") or None

    @cached_property
    def _vendor_price(self) -> budget.Tariff | None:
        return budget.vendor_price(self.model)

    @cached_property
    def gets_vendor_key(self) -> bool:
        """Whether the environment's key is meant for this server: the vendor's, or the one that it names."""
        own = expand(self.spec.base_url or "").rstrip("/")
        named = os.environ.get(self.url_variable, "").rstrip("/")
        return own in ("", named) or (own.startswith("https:") and host_of(own) == self.home)

    @cached_property
    def self_hosted(self) -> bool:
        """Whether the model runs on a private server for free. A proxy to a priced model does not count."""
        return is_private(self.url or "") and not self._vendor_price

    @cached_property
    def tariff(self) -> budget.Tariff | None:
        if self.spec.price or self.self_hosted:
            return partial(budget.cost, self.spec.price or PriceSpec())
        by_host = budget.list_price(self.model, url=self.url) if self.url else None
        return by_host or budget.list_price(self.model, self.provider) or self._vendor_price

    @property
    def taken_as_free(self) -> bool:
        return self.self_hosted and not self.spec.price

    def price(self, usage: Usage) -> float:
        with suppress(SetupError):  # `problem` reports the variable that is not set
            if self.tariff:
                return self.tariff(usage)
        return super().price(usage)

    def problem(self) -> str | None:
        try:
            return self._settings_problem() or self.access_problem()
        except SetupError as unset:
            return f"{self.spec.use}: {unset}"

    def _settings_problem(self) -> str | None:
        if self.url and not host_of(self.url):
            where = "`base_url`" if self.spec.base_url else self.url_variable
            return f"{self.spec.use}: {where} is not a URL. Write it like http://localhost:8080"
        key = self.key or os.environ.get(self.key_variable, "")
        if not (key.isascii() and key.isprintable()):
            where = "`api_key`" if self.key else self.key_variable
            return f"{self.spec.use}: {where} holds a line break or another stray character. Remove it."
        if not (self.key or self.gets_vendor_key or is_private(self.url or "")):
            return f"{self.spec.use} has no key. {OWN_KEY.format(self.key_variable)}"
        if self.tariff is None:
            return (
                f"{self.spec.use} has no known price, so no budget could hold. Check the model's name, or "
                "give the agent a `price`, in dollars for a million tokens: "
                f'{{use: "{self.spec.use}", price: {{input: 3, output: 15}}}}'
            )
        return None

    def quote(self, request: Request) -> Quote:
        assert self.tariff, "an agent with a `problem` is not asked"
        return budget.worst_case(self.tariff, budget.most_tokens(request.content, self.image_tokens))

    async def call(self, request: Request) -> Reply:
        if problem := await self.open():
            return setup_fault(problem)
        stream = self.stream(request)
        try:
            async with asyncio.timeout(request.timeout) as limit:
                while not await self._is_taken(stream, request):
                    stream = self.stream(request)
            reply = stream.reply()
        except Exception as error:  # a broken stream comes out of the SDKs as almost any exception
            broken = timed_out(request) if limit.expired() else self.failure(error)
            return self._charge(broken, stream, request, whole=False)
        if reply is None:
            cut = f"{self.spec.use}: the answer stopped before its end. If it keeps on, check `base_url`."
            return self._charge(outage(cut, transient=True), stream, request, whole=False)
        if shortened := self._shortened(stream.usage(), request):
            reply = Reply(stop="too_large", detail=shortened)
        if reply.stop == "cut_off":
            reply = reply.model_copy(update={"detail": f"`max_tokens` is {request.max_tokens}"})
        return self._charge(reply, stream, request, whole=True)

    async def open(self) -> str | None:
        """Make the client, once. Gives the problem that prevents it, if there is one."""
        async with self._connecting:
            if self.connection is None:
                if problem := await asyncio.to_thread(self.problem):
                    return problem
                try:
                    self.connection = await asyncio.to_thread(self.connect)
                except Exception as error:
                    return f"{self.spec.use} could not start: {str(error).rstrip('.')}. {self.login}"
        return None

    async def _is_taken(self, stream: Stream, request: Request) -> bool:
        """Read the stream. False if the server refused, at no charge, a parameter that can be left out."""
        already = set(self.refused)
        try:
            await stream.read(self.connection, request)
        except Exception as error:
            parameter = self.refusal(_said(error), request) if _status(error) in (400, 422, 501) else None
            if parameter is None or parameter in already or stream.received():
                raise
            self.refused.add(parameter)
            return False
        return True

    def _shortened(self, usage: Usage | None, request: Request) -> str | None:
        """What to say if the server counted so few tokens that it must have dropped part of the prompt."""
        read = usage.prompt_tokens if usage else 0
        if read < SMALLEST_CUT or not self.url or self._vendor_price:
            return None
        results = (result.output for turn in request.content.turns for result in turn.results)
        sent = len(WORD_PIECES.findall(" ".join([request.prompt, *results])))
        if read >= sent * LEAST_SHARE_READ:
            return None
        cure = "Give it a larger context: for Ollama, set OLLAMA_CONTEXT_LENGTH where the server starts."
        return f"The server read only {read:,} tokens of a prompt of about {sent:,} or more. {cure}"

    def failure(self, error: Exception) -> Reply:
        use = self.spec.use
        if hasattr(error, "status_code") or getattr(error, "body", None):
            headers = getattr(getattr(error, "response", None), "headers", {})
            login = self.login if self.key or self.gets_vendor_key else OWN_KEY.format(self.key_variable)
            return from_status(use, _status(error), _said(error), login, headers)
        cause = error.__cause__ or error
        said = tail(f"{type(cause).__name__}: {cause}").rstrip(".: ")
        if SIGN_IN.search(f"{type(error)} {type(cause)} {cause}"):
            return setup_fault(f"{use} could not sign in ({said}). {self.login}")
        host = host_of(self.url or "") or "the server"
        fix = "Check the network, and that the server is running."
        return outage(f"{use}: the connection to {host} failed ({said}). {fix}", transient=True)

    def _charge(self, reply: Reply, stream: Stream, request: Request, *, whole: bool) -> Reply:
        assert self.tariff is not None
        usage, received = stream.usage(), stream.received()
        if not (whole or usage or received or reply.stop == "timed_out"):
            return reply
        estimated = usage is None or not whole
        if usage is None or not whole:
            likely = budget.likely_usage(request.content, received)
            output = max(usage.output_tokens if usage else 0, min(likely.output_tokens, request.max_tokens))
            usage = (usage or likely).model_copy(update={"output_tokens": output})
        cost = self.tariff(usage) if self.is_billed(reply, received) else 0
        update: Json = {"usage": usage, "cost_usd": cost, "cost_estimated": estimated and cost > 0}
        if reply.stop not in ("end", "tool_use"):
            update |= {"text": "", "tool_calls": None, "raw": received}
        return reply.model_copy(update=update)

    async def aclose(self) -> None:
        client, self.connection, self._connecting = self.connection, None, asyncio.Lock()
        if client is not None:
            await client.close()


def given(**parameters: object) -> Json:
    """The parameters of a request that have a value."""
    return {name: value for name, value in parameters.items() if value}


def is_private(url: str) -> bool:
    """Whether the URL names this machine or its own network. No name is looked up."""
    host = host_of(url)
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return bool(host) and ("." not in host or host.endswith(LOCAL_NAMES))


def host_of(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return (parts.hostname or "") if parts.scheme in ("http", "https") else ""


def _status(error: Exception) -> int | None:
    status: int = getattr(error, "status_code", 200)
    return STATUS_OF_TYPE.get(str(getattr(error, "type", None))) if status == 200 else status


def _said(error: Exception) -> str:
    """The server's error message and code, from an exception of either SDK."""
    body = getattr(error, "body", None)
    inner = body.get("error", body) if isinstance(body, dict) else body
    message = inner.get("message", inner) if isinstance(inner, dict) else inner
    code = getattr(error, "error_code", None) or getattr(error, "code", None)
    return f"{message or error} ({code})" if code and not str(code).isdigit() else str(message or error)
