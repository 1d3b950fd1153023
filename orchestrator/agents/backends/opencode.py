"""`opencode:PROVIDER/MODEL`: opencode, headless, with its own providers and logins."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from orchestrator.agents import budget
from orchestrator.agents.backend import Json, setup_fault
from orchestrator.agents.backends.headless import CliTranscript, HeadlessBackend, options
from orchestrator.agents.backends.launch import Needs, StateFolder, home
from orchestrator.model.agent import PriceSpec, Reply, Request, Stop, ToolCall, Usage

EDITORS = ("edit", "write", "multiedit", "patch", "apply_patch")
"""One permission, `edit`, covers them all."""
PATCHED = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)$", re.MULTILINE)
DENIED = re.compile(r"rejected permission|rule which prevents")
STOPS: dict[str, Stop] = {"stop": "end", "length": "cut_off", "content-filter": "refused"}
ERRORS: dict[str, Stop] = {"ContextOverflowError": "too_large", "MessageOutputLengthError": "cut_off"}
FOLDERS = {"CACHE": ".cache", "CONFIG": ".config", "DATA": ".local/share", "STATE": ".local/state"}
"""The XDG folders, and where each lies by default."""
PROVIDER_CLOUDS = {"amazon-bedrock": "aws", "google-vertex": "google", "azure": "azure"}
PROVIDER_VARIABLES = {"google": "GEMINI", "huggingface": "HF", "vercel": "AI_GATEWAY", "zai": "ZHIPU"}
"""Where a provider's variables do not start with its own name."""
REFERENCE = re.compile(r"\{(?:env|file):([^}]+)\}")
CONFIG = "OPENCODE_CONFIG_CONTENT"
LOCAL_PROVIDERS = ("ollama", "lmstudio", "llama.cpp", "vllm")


class OpencodeBackend(HeadlessBackend):
    program = "opencode"
    package = "opencode-ai"
    login = "Run `opencode auth login`, or set the provider's key."
    settings = (*HeadlessBackend.settings, "tools", "deny_tools")

    def arguments(self, request: Request) -> list[str]:
        # Without a title it asks a model for one, and leaves that call out of its costs.
        settings = options(format="json", title="orchestrator", model=self.model, variant=self.spec.effort)
        return ["run", "--pure", *settings]

    def variables(self, request: Request, inherited: dict[str, str]) -> dict[str, str]:
        rules = {_permission(tool): "allow" for tool in self.spec.tools or ()}
        rules = rules if self.spec.tools is None else {"*": "deny"} | rules
        rules |= {_permission(tool): "deny" for tool in self.spec.deny_tools}
        own = {"OPENCODE_DISABLE_PROJECT_CONFIG": "1"}  # the workspace's could start programs
        with suppress(ValueError, TypeError):  # a value with comments stays as it is
            config = json.loads(inherited.get(CONFIG) or "{}")
            # Headless, each permission question is refused, and by default that ends the run.
            experimental = {"continue_loop_on_deny": True, **dict(config).get("experimental", {})}
            own[CONFIG] = json.dumps({**config, "experimental": experimental})
        return inherited | own | ({"OPENCODE_PERMISSION": json.dumps(rules)} if rules else {})

    def needs(self, env: Mapping[str, str]) -> Needs:
        cache, config, data, state = (
            Path(env.get(f"XDG_{name}_HOME") or home(env) / usual, "opencode")
            for name, usual in FOLDERS.items()
        )
        settings = [*config.glob("*.json*"), Path(env.get("OPENCODE_CONFIG", config))]
        texts = (path.read_text(errors="replace") for path in settings if path.is_file())
        references = REFERENCE.findall(" ".join([*texts, env.get(CONFIG, "")]))
        vendor = re.split(r"\W", self.model)[0]
        # The provider `togetherai` reads TOGETHER_API_KEY.
        owners = ("opencode", vendor, vendor.removesuffix("ai"), PROVIDER_VARIABLES.get(vendor, vendor))
        variables = tuple(f"{owner.upper()}_" for owner in owners)
        needs = Needs(
            [
                StateFolder(cache),
                StateFolder(config, ["*"], private=True),
                StateFolder(data),
                StateFolder(state),
            ],
            variables,
            named=" ".join(references),
        )
        for provider, cloud in PROVIDER_CLOUDS.items():
            if self.model.startswith(provider):
                return needs.with_cloud(cloud, env)
        return needs

    def list_price(self, model: str) -> budget.Tariff | None:
        provider, _, name = model.partition("/")
        return partial(budget.cost, PriceSpec()) if provider in LOCAL_PROVIDERS else budget.list_price(name)

    def read(self, event: Json, transcript: CliTranscript) -> bool:
        kind, part = event["type"], event.get("part", {})
        if kind == "step_start":
            transcript.ending, transcript.text, transcript.refusal = None, "", ""
        elif kind == "text":
            transcript.text += part["text"]
        elif kind == "tool_use":
            _read_call(part, transcript)
        elif kind == "step_finish":
            _read_step(part, transcript)
        elif kind == "error" and (transcript.ending is None or transcript.ending.stop == "end"):
            transcript.ending = self._failure(event["error"], transcript)
        return False  # it has no last event: after summing up a long conversation, it stops and goes on

    def _failure(self, error: Json, transcript: CliTranscript) -> Reply:
        name, data = error.get("name", ""), error.get("data") or {}
        said = data.get("message") or name
        if name in ERRORS:
            return Reply(stop=ERRORS[name], detail=said)
        if name == "APIError":
            return self.failure(data.get("statusCode"), said, transcript, data.get("responseHeaders") or {})
        fix = f"Check that `opencode models` lists {self.model or 'your model'}. {self.login}"
        return setup_fault(
            f"{self.spec.use} failed: {said.rstrip('.')}. {fix}", shared=name != "UnknownError"
        )


def _permission(tool: str) -> str:
    return "edit" if tool.lower() in EDITORS else tool.lower()


def _read_call(part: Json, transcript: CliTranscript) -> None:
    name, state = part["tool"], part["state"]
    given = state.get("input") or {}
    named = [given["filePath"]] if "filePath" in given else PATCHED.findall(given.get("patchText", ""))
    paths = tuple(map(transcript.relative, named)) if name in EDITORS else ()
    if DENIED.search(state.get("error", "")):
        transcript.denied += paths
        transcript.refusal = " ".join(["use", name, *named])
    transcript.calls[part["callID"]] = ToolCall(
        name=name,
        input=given,
        id=part["callID"],
        command=given.get("command") if name == "bash" else None,
        writes=paths if state["status"] == "completed" else (),
    )


def _read_step(part: Json, transcript: CliTranscript) -> None:
    if stop := STOPS.get(part["reason"]):
        transcript.ending = (
            Reply(text=transcript.text) if stop == "end" else Reply(stop=stop, detail=part["reason"])
        )
    transcript.cost_usd = (transcript.cost_usd or 0) + part["cost"]
    tokens = part["tokens"]
    transcript.usages[str(len(transcript.usages))] = Usage(
        input_tokens=tokens["input"],
        output_tokens=tokens["output"] + tokens["reasoning"],
        cache_read_tokens=tokens["cache"]["read"],
        cache_write_tokens=tokens["cache"]["write"],
    )
