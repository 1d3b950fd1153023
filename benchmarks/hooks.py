"""What the hook adds to each use of a tool, against starting Python at all.

    python benchmarks/hooks.py [ROUNDS]

It times the command that `orchestrator install` writes, in turns with the bare interpreter so that both meet
the same load, and exits 1 if a median is over the limit.
"""

import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LIMIT, ROUNDS, WARM_UP = 4, 200, 3
BARE = "python -c pass"
TOOL = {"session_id": "s", "agent_id": "a", "agent_type": "general-purpose", "tool_input": {"command": "ls"}}
CASES = {
    "nothing to do": ("PostToolUse", "Bash", False),
    "gateway allows": ("PreToolUse", "mcp__lean-ctx__ctx_shell", False),
    "gateway denies": ("PreToolUse", "Bash", True),
}


def installed_hook(project: Path) -> list[str]:
    (project / "orchestrator.yaml").write_text("rules: {tools: lean-ctx}\n")
    install = [sys.executable, "-m", "orchestrator", "install", "claude-code"]
    subprocess.run(install, cwd=project, check=True, capture_output=True)
    settings = json.loads((project / ".claude/settings.json").read_text())
    return shlex.split(settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"])


def measure(project: Path, rounds: int) -> dict[str, float]:
    hook = installed_hook(project)
    env = {"PATH": os.environ["PATH"], "HOME": str(project), "CLAUDE_PROJECT_DIR": str(project)}
    calls = {BARE: ([sys.executable, "-c", "pass"], b"", False)} | {
        name: (hook, json.dumps(TOOL | {"hook_event_name": event, "tool_name": tool}).encode(), denied)
        for name, (event, tool, denied) in CASES.items()
    }
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(WARM_UP + rounds):
        for name, (command, payload, denied) in calls.items():
            began = time.perf_counter()
            done = subprocess.run(command, input=payload, env=env, capture_output=True, check=True)
            seconds[name].append(time.perf_counter() - began)
            assert b'"deny"' in done.stdout if denied else not done.stdout, done.stdout
    return {name: statistics.median(taken[WARM_UP:]) for name, taken in seconds.items()}


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        medians = measure(Path(folder), int(sys.argv[1]) if sys.argv[1:] else ROUNDS)
    for name, median in medians.items():
        print(f"{name:<16}{median * 1000:6.1f} ms  {median / medians[BARE]:4.1f}x")
    return int(max(medians.values()) > LIMIT * medians[BARE])


if __name__ == "__main__":
    sys.exit(main())
