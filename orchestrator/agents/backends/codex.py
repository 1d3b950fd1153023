"""`codex:MODEL`: Codex, headless, with its own login."""

import re
import shlex
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

from orchestrator.agents import budget
from orchestrator.agents.backend import Json
from orchestrator.agents.backends.headless import CliTranscript, HeadlessBackend, options
from orchestrator.agents.backends.launch import Needs, StateFolder, home
from orchestrator.agents.backends.responses import usage_of
from orchestrator.model.agent import Reply, Request, ToolCall, Usage
from orchestrator.system.sandbox import nests

STATUS = re.compile(r'\bstatus"?:? ?(\d{3})\b')
"""Codex gives the server's status only inside its message."""
SPENT = re.compile(r"quota exceeded|out of credits|spend cap", re.I)
RESET = re.compile(r"try again at (?:(\w{3} \d+)\w\w, (\d{4}) )?(\d+:\d\d [AP]M)", re.I)
"""In local time, with a date unless it is today."""
USAGE_LOG = "codex_otel.trace_safe[{input_token_count}]=info"
"""Makes it log each request's tokens. Its events give only their sum, at the end."""
LOG_FIELD = re.compile(r"(\w+)=(\S+)")
LOGGED_COUNTS = {
    "input_tokens": "input_token_count",
    "output_tokens": "output_token_count",
    "cached_input_tokens": "cached_token_count",
    "cache_write_input_tokens": "cache_write_token_count",
}
SHORT_PROMPT = 1000
SETTINGS = (
    *("config.toml", "AGENTS.md", "AGENTS.override.md", "hooks.json", ".env", "*.toml", "*.md"),
    *("hooks/", "rules/", "prompts/", "skills/", "agents/", "plugins/", "memories/", "packages/"),
)
HISTORY = ("sessions", "archived_sessions", "history.jsonl")


class CodexBackend(HeadlessBackend):
    program = "codex"
    package = "@openai/codex"
    login = "Run `codex login`, or set the key that its provider names."
    logs_usage = True

    def arguments(self, request: Request) -> list[str]:
        # It runs a project's hooks only once the user has trusted that folder, and a workspace is new.
        effort = self.spec.effort and f"model_reasoning_effort={self.spec.effort}"
        # Where its own sandbox cannot start inside ours, it would run no command.
        mode = "danger-full-access" if self.spec.sandbox and not nests() else "workspace-write"
        sandbox = None if {"--sandbox", "-s"} & set(self.spec.args) else mode
        settings = options(sandbox=sandbox, model=self.model, config=effort)
        settings += options(config="allow_login_shell=false")  # one would reset the PATH that it is given
        return ["exec", "--json", "--skip-git-repo-check", "--ephemeral", *settings]

    def variables(self, request: Request, inherited: dict[str, str]) -> dict[str, str]:
        return inherited | {"RUST_LOG": f"{inherited.get('RUST_LOG') or 'error'},{USAGE_LOG}"}

    def needs(self, env: Mapping[str, str]) -> Needs:
        folder = Path(env.get("CODEX_HOME") or home(env) / ".codex")
        state = StateFolder(folder, SETTINGS, HISTORY, ["shell_snapshots/"])
        config = _config(folder)
        named = str([config.get("model_providers"), config.get("mcp_servers")])
        needs = Needs([state], ("OPENAI_", "CODEX_"), named=named, has_sandbox=True)
        if config.get("cli_auth_credentials_store") in ("keyring", "auto") and "XDG_RUNTIME_DIR" in env:
            needs = replace(needs, paths=[Path(env["XDG_RUNTIME_DIR"], "bus")])
        return needs.with_cloud("aws", env) if config.get("model_provider") == "amazon-bedrock" else needs

    def list_price(self, model: str) -> budget.Tariff | None:
        """The rates for a short prompt: Codex reports the sum of its requests, which is no long prompt."""
        if (tariff := budget.list_price(model)) is None:
            return None
        rates = {kind: tariff(Usage(**{kind: SHORT_PROMPT})) / SHORT_PROMPT for kind in Usage.model_fields}
        return lambda usage: sum(rates[kind] * tokens for kind, tokens in usage)

    def read(self, event: Json, transcript: CliTranscript) -> bool:
        begins_command = event["type"] == "item.started" and event["item"]["type"] == "command_execution"
        if event["type"] == "item.completed" or begins_command:
            _read_item(event["item"], transcript)
        elif event["type"] == "turn.completed":
            transcript.ending = Reply(text=transcript.text)
            transcript.usages = {"sum": _usage(event["usage"])}
        elif event["type"] == "turn.failed":
            transcript.ending = self._failure(event["error"]["message"], transcript)
        return transcript.ending is not None

    def read_log(self, line: str, transcript: CliTranscript) -> None:
        if "codex_otel.trace_safe" not in line or "sum" in transcript.usages:
            return
        fields = dict(LOG_FIELD.findall(line))
        counts = {name: int(fields.get(logged, 0)) for name, logged in LOGGED_COUNTS.items()}
        transcript.usages[str(len(transcript.usages))] = _usage(counts)
        transcript.model = transcript.model or fields.get("model")

    def _failure(self, said: str, transcript: CliTranscript) -> Reply:
        found = STATUS.search(said)
        status = int(found[1]) if found else 400 if "invalid_request_error" in said else None
        if "Missing environment variable" in said:
            status = 401
        transcript.resets_at = _reset_time(said)
        return self.failure(402 if SPENT.search(said) else status, said, transcript)


def _config(folder: Path) -> Json:
    """The user's `config.toml`. Codex itself reports one that is broken."""
    with suppress(OSError, ValueError):
        return tomllib.loads((folder / "config.toml").read_text())
    return {}


def _reset_time(said: str) -> float | None:
    """The end of the minute in which the usage limit resets, in seconds since the epoch."""
    if (found := RESET.search(said)) is None:
        return None
    day = f"{found[1]} {found[2]}" if found[1] else f"{datetime.now():%b %d %Y}"
    return (datetime.strptime(f"{day} {found[3]}", "%b %d %Y %I:%M %p") + timedelta(minutes=1)).timestamp()


def _read_item(item: Json, transcript: CliTranscript) -> None:
    kind, key = item["type"], item.get("id") or str(len(transcript.calls))
    if kind == "agent_message":
        transcript.text = item["text"]
    elif kind == "command_execution":
        command = _unwrap(item["command"])
        transcript.calls[key] = ToolCall(name="exec_command", input={"cmd": command}, id=key, command=command)
    elif kind == "file_change":
        paths = tuple(transcript.relative(change["path"]) for change in item["changes"])
        made = item["status"] == "completed"
        transcript.calls[key] = ToolCall(
            name="apply_patch", input={"paths": paths}, id=key, writes=paths if made else ()
        )
    elif kind == "mcp_tool_call":
        name = f"mcp__{item['server']}__{item['tool']}"
        transcript.calls[key] = ToolCall(name=name, input=item.get("arguments") or {}, id=key)
    elif kind == "web_search":
        transcript.calls[key] = ToolCall(name=kind, input={"query": item.get("query")}, id=key)


def _unwrap(command: str) -> str:
    """The line that the model wrote, without the `bash -lc` around it."""
    with suppress(ValueError):
        _shell, flag, line = shlex.split(command)
        if flag in ("-c", "-lc"):
            return line
    return command


def _usage(counts: Json) -> Usage:
    read, written = counts.get("cached_input_tokens"), counts.get("cache_write_input_tokens")
    cache = {"cached_tokens": read, "cache_write_tokens": written}
    return usage_of(counts["input_tokens"], counts["output_tokens"], cache)
