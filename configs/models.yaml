# What the aliases stand for. The same key in a workflow or in orchestrator.yaml overrides or adds to them.
models:
  haiku: anthropic:claude-haiku-5-5
  sonnet: anthropic:claude-sonnet-5-6
  opus: anthropic:claude-opus-5-6
