# Worker and judge through Claude Code's own login, with no API key.
ladder:
  - {worker: "claude-code:sonnet", attempts: 2}
  - {worker: "claude-code:opus", attempts: 1}
judge: claude-code:sonnet
models:   # so that aliases in `agent:` files and in workflows that extend this one use the login too
  haiku: claude-code:haiku
  sonnet: claude-code:sonnet
  opus: claude-code:opus
