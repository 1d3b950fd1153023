"""`claude-code:MODEL`: Claude Code, headless, with its own login. It can work and it can judge."""

import json
import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from orchestrator.agents.backend import Json, outage
from orchestrator.agents.backends.anthropic import message_usage, user_message
from orchestrator.agents.backends.headless import CliTranscript, HeadlessBackend, options
from orchestrator.agents.backends.launch import Needs, StateFolder, agent_environment, home
from orchestrator.model.agent import Reply, Request, Stop, ToolCall, Usage
from orchestrator.system.sandbox import nests
from orchestrator.system.secrets import expand

HEADLESS = [
    *("--print", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"),
    *("--setting-sources", "user"),  # the workspace's own hooks would run with no trust prompt
    "--no-session-persistence",
]
JUDGE = ["--safe-mode", "--strict-mcp-config", "--disable-slash-commands"]
JUDGE_TOOLS = {"list": "Glob", "search": "Grep", "read": "Read"}
"""The built-in tools that a judge may be offered, and Claude Code's own for each."""
LOOKING = ["--restricted", "--permission-mode", "dontAsk"]
"""Keeps those tools to the workspace. It ignores the user's settings, which could open other folders."""
CONNECTION = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "modelOverrides")
"""The settings, beside `env`, that a judge still needs in order to reach its model."""
LONGEST_ARGUMENT = 30_000
"""In characters: Linux takes 128 KiB."""
EDITORS = ("Edit", "MultiEdit", "Write", "NotebookEdit")
NAMES = {
    name.lower(): name for name in (*EDITORS, "Bash", "Read", "Grep", "Glob", "WebFetch", "WebSearch", "Task")
}
LIMITS: dict[str, Stop] = {
    "error_max_turns": "cut_off",
    "error_max_budget_usd": "cut_off",
    "error_max_structured_output_retries": "unusable",
}
STOPS: dict[str, Stop] = {"refusal": "refused", "max_tokens": "cut_off"}
API_ERROR = re.compile(r"API Error: (\d{3})?")
SETTINGS = (
    *(
        "settings.json",
        "settings.local.json",
        "CLAUDE.md",
        "*settings*.json",
        ".claude*.json",
        ".config*.json",
        "*.md",
        "*.sh",
    ),
    *("hooks/", "plugins/", "agents/", "commands/", "skills/", "rules/", "output-styles/", "local*"),
)
SCRATCH = ("shell-snapshots/", "session-env/")
LOGINS = (".claude.json", ".anthropic", ".config/anthropic")
CLOUD_SWITCHES = {
    "BEDROCK": "aws",
    "MANTLE": "aws",
    "ANTHROPIC_AWS": "aws",
    "VERTEX": "google",
    "FOUNDRY": "azure",
}
"""What follows CLAUDE_CODE_USE_ in the variable that sends it to a cloud."""
HISTORY = ("projects", "history.jsonl", "file-history", "paste-cache", "plans", "debug")
BUDGET = "--max-budget-usd"
KEY = "ANTHROPIC_API_KEY"
TOKENS = (KEY, "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS")
"""The user's own, which are not for an agent's `base_url`."""
OWN_KEY = "ORCHESTRATOR_AGENT_KEY"
SIGNED_OUT = re.compile(r"not logged in|/login|invalid api key|token has expired", re.I)


class ClaudeCodeBackend(HeadlessBackend):
    settings = (*HeadlessBackend.settings, "max_turns", "base_url", "api_key", "tools", "deny_tools")
    can_judge = True
    can_look = True
    sees_images = True
    keeps_budget = True
    program = "claude"
    package = "@anthropic-ai/claude-code"
    login = "Run `claude auth login`, or set ANTHROPIC_API_KEY."
    _has_login = True
    """Until Claude Code says that it has none."""

    @property
    def _withholds_key(self) -> bool:
        """An inherited key would outrank the user's login and be billed, so it serves only without one."""
        named = self.spec.api_key or self.spec.base_url or KEY in self.spec.env
        return self._has_login and KEY in os.environ and not named

    async def call(self, request: Request) -> Reply:
        withheld = self._withholds_key
        reply = await super().call(request)
        if withheld and reply.fault and "Not logged in" in reply.fault.message:
            self._has_login = False
            return await super().call(request)
        return reply

    def command(self, request: Request) -> list[str]:
        words = super().command(request)
        if request.usd_left is None or math.isinf(request.usd_left) or self.spec.price:
            return words  # it counts only at list prices
        own = re.findall(rf"{BUDGET}[= ](\d*\.?\d+)", " ".join(map(expand, self.spec.args)))
        return [*words, BUDGET, str(min([request.usd_left, *map(float, own)]))]  # the last one counts

    def arguments(self, request: Request) -> list[str]:
        spec = self.spec
        common = HEADLESS + options(model=self.model, effort=spec.effort, max_turns=spec.max_turns)
        if request.role == "judge":
            return common + self._judge_arguments(request)
        common += options(settings=(overrides := self._overrides()) and json.dumps(overrides))
        common += options(append_system_prompt=_system(request), permission_mode="acceptEdits")
        tools = ["Bash"] if spec.tools is None else _own_names(spec.tools)
        if spec.tools is not None:  # `Bash(git *)` names a tool and a permission at once
            common += ["--tools", ",".join(tool.partition("(")[0] for tool in tools)]
        # Edits are accepted inside the workspace only. Naming an editor as allowed would widen that.
        allowed = ",".join(tool for tool in tools if tool not in EDITORS)
        return common + options(allowed_tools=allowed, disallowed_tools=",".join(_own_names(spec.deny_tools)))

    def _judge_arguments(self, request: Request) -> list[str]:
        prompt = request.content
        tools = [JUDGE_TOOLS[tool.name] for tool in prompt.tools if tool.name in JUDGE_TOOLS]
        words = [*JUDGE, "--tools", ",".join(tools)]
        overrides = self._overrides()
        if prompt.tools:
            settings = _user_settings(agent_environment(self.spec))
            kept = {name: settings[name] for name in (*CONNECTION, "model") if name in settings}
            words += [*LOOKING, "--settings", json.dumps(kept | overrides)]
        elif overrides:
            words += ["--settings", json.dumps(overrides)]
        schema = prompt.schema and json.dumps(dict(prompt.schema))
        return words + options(system_prompt=_system(request), json_schema=schema)

    def _overrides(self) -> Json:
        """The settings that outrank the user's."""
        overrides: Json = {}
        if self.spec.sandbox and not nests():  # its own could not start inside ours
            overrides["sandbox"] = {"enabled": False}
        if self.spec.base_url:  # a helper's key outranks a login, and stays off the command line
            overrides |= {
                "apiKeyHelper": f"printenv {OWN_KEY}",
                "env": {name: "" for name in TOKENS if name not in self.spec.env},
            }
        return overrides

    def needs(self, env: Mapping[str, str]) -> Needs:
        folder, settings = _config_folder(env), _user_settings(env)
        needs = Needs(
            [StateFolder(folder, SETTINGS, HISTORY, SCRATCH)],
            ("ANTHROPIC_", "CLAUDE_"),
            paths=[home(env) / name for name in LOGINS],
            named=str([*map(settings.get, CONNECTION), *settings["env"].values(), *_mcp_servers(env)]),
            has_sandbox=isinstance(own := settings.get("sandbox"), dict) and bool(own.get("enabled")),
        )
        variables = {**env, **settings["env"]}
        for switch, cloud in CLOUD_SWITCHES.items():
            if str(variables.get(f"CLAUDE_CODE_USE_{switch}", "")).lower() not in ("", "0", "false"):
                needs = needs.with_cloud(cloud, env)
        return needs

    def stdin(self, request: Request) -> str:
        body = request.content.body if _system(request) else request.prompt
        if body.lstrip().startswith("/"):  # it would be run as a slash command
            body = f"The request:\n\n{body}"
        return json.dumps({"type": "user", "message": user_message(request.content.images, body)}) + "\n"

    def variables(self, request: Request, inherited: dict[str, str]) -> dict[str, str]:
        if self._withholds_key:
            inherited.pop(KEY, None)
        if request.role == "judge" and request.content.tools:  # not as an argument, which `ps` would show
            inherited |= {name: str(value) for name, value in _user_settings(inherited)["env"].items()}
        if self.spec.base_url:
            inherited[OWN_KEY] = expand(self.spec.api_key or self.spec.env.get(KEY) or "none")
        values = {
            "ANTHROPIC_BASE_URL": self.spec.base_url,
            KEY: self.spec.api_key,
            "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",  # or a result would not mean that the work is done
            "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",  # or an attempt at the same path would read it
            "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",  # or `@path` in a prompt would read that file in
        }
        return inherited | {name: expand(value) for name, value in values.items() if value}

    def read(self, event: Json, transcript: CliTranscript) -> bool:
        if event["type"] == "result":
            transcript.ending = self._ending(event, transcript)
            _read_totals(event, transcript)
        elif event["type"] == "assistant":
            transcript.ending = None
            _read_message(event, transcript)
        elif event["type"] == "user":
            _read_results(event["message"]["content"], transcript)
        elif event["type"] == "rate_limit_event":  # a run within its limit has these too
            limit = event["rate_limit_info"]
            stopped = limit["status"] == "rejected" and not limit.get("isUsingOverage")
            transcript.resets_at = float(limit["resetsAt"]) if stopped else None
        elif event.get("decision_reason_type") == "safetyCheck":
            transcript.protected.add(_path(transcript.calls[event["tool_use_id"]].input, transcript))
        return transcript.ending is not None

    def _ending(self, result: Json, transcript: CliTranscript) -> Reply:
        """Make a reply of the `result` event. Exit code and `subtype` can both claim a false success."""
        said = result.get("result") or "; ".join(result.get("errors") or ())
        if stop := LIMITS.get(result.get("subtype", "")) or STOPS.get(result.get("stop_reason", "")):
            return Reply(stop=stop, detail=(said if result.get("is_error") else "") or result["stop_reason"])
        api_error = API_ERROR.match(said)
        if result.get("is_error") or result.get("terminal_reason") == "api_error" or api_error:
            status = result.get("api_error_status") or (api_error and api_error[1] and int(api_error[1]))
            if not status and SIGNED_OUT.search(said):
                status = HTTPStatus.UNAUTHORIZED
            return self.failure(status or None, said, transcript)
        if result.get("terminal_reason", "completed") != "completed":
            return outage(
                f"{self.spec.use} was stopped ({result['terminal_reason']}). Check your hooks. {said}"
            )
        verdict = result.get("structured_output")
        return Reply(text=said if verdict is None else json.dumps(verdict, ensure_ascii=False))


def _config_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("CLAUDE_CONFIG_DIR") or home(env) / ".claude")


def _user_settings(env: Mapping[str, str]) -> Json:
    """The user's `settings.json`, always with an `env`. Claude Code too passes over one that is broken."""
    try:
        settings = dict(json.loads((_config_folder(env) / "settings.json").read_bytes()))
        return settings | {"env": dict(settings.get("env", {}))}
    except (OSError, ValueError, TypeError):
        return {"env": {}}


def _mcp_servers(env: Mapping[str, str]) -> list[Json]:
    """The user's own MCP servers, whose settings may name a token's variable."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        config = Path(env.get("CLAUDE_CONFIG_DIR") or home(env), ".claude.json")
        return [json.loads(config.read_bytes())["mcpServers"]]
    return []


def _own_names(tools: tuple[str, ...]) -> list[str]:
    """Spell tool names as Claude Code does; opencode's agent files give them in lower case."""
    return [NAMES.get(tool, tool) for tool in tools]


def _system(request: Request) -> str:
    """The system prompt, if a command line can hold it. If not, it goes to standard input."""
    system = request.content.system
    return system if len(system) < LONGEST_ARGUMENT and "\0" not in system else ""


def _read_message(event: Json, transcript: CliTranscript) -> None:
    message = event["message"]
    for block in message["content"]:
        if block["type"] == "tool_use" and block["name"] != "StructuredOutput":
            given = block["input"]
            command = given.get("command") if block["name"] in ("Bash", "PowerShell") else None
            transcript.calls[block["id"]] = ToolCall(
                name=block["name"], input=given, id=block["id"], command=command
            )
    if not event.get("parent_tool_use_id") and message["model"] != "<synthetic>":
        transcript.model = message["model"]
        transcript.text = "".join(block.get("text", "") for block in message["content"]) or transcript.text
    transcript.usages[message["id"]] = message_usage(message["usage"])  # in case no totals follow


def _read_results(blocks: list[Json], transcript: CliTranscript) -> None:
    for block in blocks:
        call = transcript.calls.get(block.get("tool_use_id", ""))
        if call and call.name in EDITORS and not block.get("is_error"):
            transcript.calls[call.id] = call.model_copy(update={"writes": (_path(call.input, transcript),)})


def _read_totals(result: Json, transcript: CliTranscript) -> None:
    transcript.cost_usd = max(float(result.get("total_cost_usd") or 0), 0)
    denials = result.get("permission_denials") or ()
    transcript.denied = [
        _path(each["tool_input"], transcript) for each in denials if each["tool_name"] in EDITORS
    ]
    if by_model := result.get("modelUsage"):  # unlike `usage`, this counts subagents too
        transcript.model = transcript.model or next(iter(by_model))
        transcript.usages = {
            model: Usage(
                input_tokens=counts["inputTokens"],
                output_tokens=counts["outputTokens"],
                cache_read_tokens=counts["cacheReadInputTokens"],
                cache_write_tokens=counts["cacheCreationInputTokens"],
            )
            for model, counts in by_model.items()
        }


def _path(given: Json, transcript: CliTranscript) -> str:
    return transcript.relative(given.get("file_path") or given.get("notebook_path") or ".")
