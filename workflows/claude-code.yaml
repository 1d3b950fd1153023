# Worker and judge through Claude Code's own login, with no API key.
ladder:   # Claude Code spends a turn on each look and each command, so a change can take far more than 40
  - {worker: {use: "claude-code:sonnet", max_turns: 200}, attempts: 2}
  - {worker: {use: "claude-code:opus", max_turns: 200}, attempts: 1}
judge: claude-code:sonnet
models:   # so that aliases in `agent:` files and in workflows that extend this one use the login too
  haiku: {use: "claude-code:haiku", max_turns: 200}
  sonnet: {use: "claude-code:sonnet", max_turns: 200}
  opus: {use: "claude-code:opus", max_turns: 200}
