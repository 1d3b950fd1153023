"""The real agent CLIs, aimed at a `MockApi`, with telemetry and updates off. `install.sh` installs them.

env = environment(api, tmp_path / "home")          # whole: for subprocess, or for monkeypatch.setenv
subprocess.run([BIN / "claude", "-p", "hello"], env=env)
"""

import asyncio
import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
from support.calls import request
from support.mock_api import KEY, Answer

BIN = Path(__file__).parents[2] / ".tools" / "node_modules" / ".bin"

WORKERS = {
    "claude-code": "claude-code:haiku",
    "opencode": "opencode:anthropic/claude-haiku-5-5",
    "codex": "codex:gpt-5",
}
ACP_WORKERS = {"gemini": "acp:gemini --acp --model gemini-2.5-flash", "opencode": "acp:opencode acp --pure"}
QUIET = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "DISABLE_AUTOUPDATER",
    "DISABLE_TELEMETRY",
    "OPENCODE_DISABLE_AUTOUPDATE",
    "OPENCODE_DISABLE_CLAUDE_CODE",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS",
    "OPENCODE_DISABLE_LSP_DOWNLOAD",
    "OPENCODE_DISABLE_MODELS_FETCH",
)
CODEX_CONFIG = """\
model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false

[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""
GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
}


def environment(api, home):
    """A test's own (already emptied) variables, plus all that the programs need. It makes `home`."""
    if not (BIN / "claude").exists():
        pytest.fail("The agent CLIs are not installed. Run tests/integration/install.sh", pytrace=False)
    folders = {"CODEX_HOME": home / ".codex", "XDG_RUNTIME_DIR": home / "run", "TMPDIR": home / "tmp"}
    for folder in folders.values():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folders["CODEX_HOME"] / "config.toml").write_text(CODEX_CONFIG.format(url=api.url))
    (home / ".gemini").mkdir(exist_ok=True)
    (home / ".gemini/settings.json").write_text(json.dumps(GEMINI_SETTINGS))
    provider = {"anthropic": {"options": {"baseURL": f"{api.url}/v1", "apiKey": KEY}}}
    return {
        **os.environ,
        **api.env,
        **dict.fromkeys(QUIET, "1"),
        **{name: str(folder) for name, folder in folders.items()},
        "HOME": str(home),
        "PATH": os.pathsep.join([str(BIN), os.environ["PATH"]]),
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "GOOGLE_GEMINI_BASE_URL": api.url,
        "GEMINI_API_KEY": KEY,
        "OPENCODE_CONFIG_CONTENT": json.dumps(
            {
                "provider": provider,
                "model": "anthropic/claude-haiku-5-5",
                "autoupdate": False,
                "share": "disabled",
            }
        ),
    }


def write(cli, name, text):
    """The tool call with which that program's model makes a new file, for `Answer(tools=[...])`."""
    if cli == "claude-code":
        return "Write", {"file_path": name, "content": text}
    if cli == "gemini":
        return "write_file", {"file_path": name, "content": text}
    if cli == "opencode":
        return "write", {"filePath": name, "content": text}
    lines = "".join(f"+{line}\n" for line in text.splitlines())
    return shell(
        cli, f"apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: {name}\n{lines}*** End Patch\nEOF"
    )


def usage_limit(cli, reset):
    """A server's answer at a subscription's limit, which ends at `reset`, in seconds since the epoch."""
    if cli == "codex":
        error = {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": reset}
        return Answer(status=429, body=json.dumps({"error": error}).encode())
    limit = {"status": "rejected", "reset": str(reset), "representative-claim": "five_hour"}
    return Answer(status=429, headers={f"anthropic-ratelimit-unified-{key}": limit[key] for key in limit})


def shell(cli, command):
    """The tool call with which that program's model runs a command."""
    if cli == "codex":
        return "exec_command", {"cmd": command}
    if cli == "gemini":
        return "run_shell_command", {"command": command, "description": "Run it"}
    return "Bash" if cli == "claude-code" else "bash", {"command": command, "description": "Run it"}


def call_with_money(agent, usd_left):
    return asyncio.run(agent.call(replace(request(), usd_left=usd_left)))
