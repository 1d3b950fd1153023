#!/usr/bin/env bash
# Installs the agent CLIs that the integration tests drive into .tools/. Needs Node 18 or newer, and no root.
set -euo pipefail
cd "$(dirname "$0")/../.."

packages=(@anthropic-ai/claude-code@2.1.358 opencode-ai@1.19.5 @openai/codex@0.177.3 @google/gemini-cli@0.72.0)
stamp=.tools/agent-clis

if [[ -f $stamp && $(<"$stamp") == "${packages[*]}" ]]; then
    exit 0
fi
if ! command -v npm >/dev/null; then
    echo "The agent CLIs are installed with npm, which is not on the PATH. Install Node 18 or newer." >&2
    exit 1
fi
mkdir -p .tools
npm install --prefix .tools --no-package-lock --no-audit --no-fund --no-update-notifier --loglevel error "${packages[@]}"
echo "${packages[*]}" >"$stamp"
