"""What an agent is configured with, what it is asked, and what it answers."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from orchestrator.model.base import Blob, Data, Record, Text
from orchestrator.model.status import Remedy

Role = Literal["worker", "judge", "tester"]
Effort = Literal["low", "medium", "high", "xhigh", "max"]
SandboxMode = Literal["auto", "required", "off"]
Stop = Literal["end", "tool_use", "cut_off", "timed_out", "refused", "too_large", "unusable", "fault"]
"""These find things beside the file that names them, and are free unless they are given a price."""
NO_TOOLS_IN_BATCH = "An agent with tools cannot use `batch`, since each of its turns could take a day."


class PriceSpec(Record):
    """US dollars for a million tokens, and for each call."""

    input: float = 0
    output: float = 0
    cache_read: float | None = None
    cache_write: float | None = None
    call: float = 0

    @property
    def counts_tokens(self) -> bool:
        return bool(self.input or self.output or self.cache_read or self.cache_write)


class AgentSpec(Record):
    """A worker or a judge, with aliases and `agent:` files resolved. `${VAR}` stays unexpanded."""

    use: str
    """`BACKEND:TARGET`, such as `anthropic:claude-opus-5-6` or `command:./worker.sh`."""
    timeout: float = 1800
    base_url: str | None = None
    api_key: str | None = None
    effort: Effort | None = None
    system: Text | None = None
    price: PriceSpec | None = None
    max_tokens: int = 16000
    max_turns: int = 40
    allowance: float = 1.0
    """The least share of the budget for one run of an agent CLI, and its charge if its cost is unknown."""
    tools: tuple[str, ...] | None = None
    """The tools that it may use; None leaves the backend's own choice."""
    deny_tools: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    dir: str = "."
    """The folder of the file that names it, in the form of `TaskSpec.dir`."""
    sandbox: bool = False
    """`sandbox: true`: it never starts without the sandbox, and writes only to its workspace."""
    unconfined: bool = False
    """`sandbox: false`: it runs with the user's rights. With neither, it is confined where that works."""
    state: tuple[str, ...] = ()
    """The folders in which an ACP agent keeps its login and its state, and so may write to."""
    batch: bool = False
    """Its calls go through Message Batches, at half the price."""

    def __hash__(self) -> int:
        return hash(self.use)

    @property
    def backend(self) -> str:
        return self.use.partition(":")[0]

    @property
    def target(self) -> str:
        return self.use.partition(":")[2]


class Usage(Record):
    """Tokens, each counted once: `input_tokens` leaves out those read from or written to a cache."""

    input_tokens: int = Field(default=0, ge=0)
    output_tokens: int = Field(default=0, ge=0)
    cache_read_tokens: int = Field(default=0, ge=0)
    cache_write_tokens: int = Field(default=0, ge=0)

    @property
    def prompt_tokens(self) -> int:
        """The input, cached or not."""
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens

    @property
    def total(self) -> int:
        return self.prompt_tokens + self.output_tokens


class ToolCall(Record):
    """One use of a tool. The backend fills in `command` and `writes`, which the rules read."""

    name: str
    input: Data = {}
    id: str = ""
    command: Text | None = None
    """The shell line that it ran, if it ran one."""
    writes: tuple[str, ...] = ()
    """The files that it wrote, relative to the workspace."""
    builtin: bool = False
    """One of the tools that this package gives to API workers."""


class ToolResult(Record):
    """What a built-in tool answered to the call with that `id`."""

    id: str
    output: Text
    is_error: bool = False


class Fault(Record):
    """Why a call failed. A fault does not use up an attempt."""

    cause: Literal["outage", "setup"]
    message: Text
    """What happened, and the fix."""
    transient: bool = False
    """Worth another try after a wait."""
    shared: bool = False
    """Any task that calls this agent would meet it too: a bad key, an unknown model, a spend limit."""
    retry_after: float | None = None
    """The seconds until the provider says that it will answer again."""
    rate_limited: bool = False
    """The provider is up, and wants fewer calls."""
    final: bool = False
    """The same request would be refused, and billed, again."""
    remedy: Remedy | None = None


class Reply(Record):
    """An agent's answer. A Python agent may return one in place of text, to report usage or cost."""

    text: Text = ""
    stop: Stop = "end"
    usage: Usage | None = None
    cost_usd: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    cost_estimated: bool = False
    model: str | None = None
    tool_calls: tuple[ToolCall, ...] | None = None
    """With `stop="tool_use"`, the tools to run. Otherwise those that it ran; None if it does not say."""
    files: dict[str, Blob] = Field(default_factory=dict)
    """Files to write into the workspace, as if the agent had."""
    detail: Text = ""
    """More about `stop`, such as the reason for a refusal."""
    raw: Text = ""
    """The backend's own form of the answer, where `text` leaves something out."""
    fault: Fault | None = None
    """Set exactly when `stop` is `fault`."""
    out_of_money: bool = False
    """The agent cut this reply off itself, at `Request.usd_left`."""
    resend: bool = False
    """The provider failed to keep to the reply's format, and asks for the same request again."""


@dataclass(frozen=True, slots=True)
class Image:
    """A picture for the judge."""

    label: str
    media_type: str
    data: bytes

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool that a worker behind a model API may call."""

    name: str
    description: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Turn:
    """An earlier turn of the same attempt: the tools asked for, and their answers."""

    reply: Reply
    results: tuple[ToolResult, ...]


@dataclass(frozen=True, slots=True)
class Prompt:
    """What to ask. It is kept in parts, so that the journal stores a repeated part once."""

    parts: tuple[str, ...]
    system: str = ""
    images: tuple[Image, ...] = ()
    schema: Mapping[str, Any] | None = None
    """The JSON Schema of the reply, for backends that have structured output."""
    tools: tuple[Tool, ...] = ()
    turns: tuple[Turn, ...] = ()
    room: int = 1
    """A multiple of the agent's `max_tokens`, raised after a reply was cut off."""

    @property
    def body(self) -> str:
        """The user's message."""
        return "\n\n".join(self.parts)

    @property
    def text(self) -> str:
        """The system prompt and the body as one text, for backends that have no system prompt."""
        return f"{self.system}\n\n{self.body}" if self.system else self.body


@dataclass(frozen=True, slots=True)
class Access:
    """What a workspace gives an agent's process. The paths count only in the sandbox."""

    readable: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    """The store, other workspaces, hidden checks and later history."""
    checkouts: tuple[Path, ...] = ()
    folders: tuple[Path, ...] = ()
    """The user's own, in which a hidden check may lie."""
    sandbox: SandboxMode = "auto"
    environment: Callable[[dict[str, str]], dict[str, str]] = dict
    """Turns the user's variables into the ones that the workspace's checks see."""
    serving: Callable[[str | list[str]], list[str]] | None = None
    """Turns a worker's command into one that has the task's services, if there are any."""


@dataclass(frozen=True, slots=True)
class Request:
    """One call to an agent. A Python agent reads `prompt`, `task_id`, `attempt`, `role` and `workspace`."""

    task_id: str
    attempt: int
    role: Role
    content: Prompt
    """`prompt` in its parts, with the agent's own `system` already joined to the system prompt."""
    task_dir: Path
    max_tokens: int
    timeout: float
    open_workspace: Callable[[], Path] = field(repr=False)
    usd_left: float | None = None
    """The most that an agent CLI may spend on this call."""
    access: Callable[[], Access] = field(default=Access, repr=False)
    report: Callable[[Reply], None] | None = field(default=None, repr=False)
    """Takes the reply as it stands, whenever that changes: the latest `text`, and all `tool_calls` and cost.

    People who watch see it, and it is what counts if the call is cancelled or never ends.
    """

    @property
    def prompt(self) -> str:
        """The whole prompt."""
        return self.content.text

    @property
    def workspace(self) -> Path:
        """The folder to work in, made on first use. A judge's is empty."""
        return self.open_workspace()


@dataclass(frozen=True, slots=True)
class Quote:
    """The most that a call can cost: `fixed_usd`, and `token_usd` for each token of `max_tokens`."""

    fixed_usd: float = 0
    token_usd: float = 0
    input_tokens: int = 0
    """An upper bound on the prompt's tokens, or 0 for an agent that `max_tokens` does not limit."""
    soft: bool = False
    """`fixed_usd` is an allowance, not a bound: the call gets a share of the budget, and stops there."""
