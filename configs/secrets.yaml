# Tokens that Kingfisher's own rules miss, in its format. The rule `new_secrets` looks for both sets.
rules:
  - id: orchestrator.anthropic-token
    name: An Anthropic key or login token
    pattern: '\b(sk-ant-[a-z]{3,6}[0-9]{2}-[A-Za-z0-9_-]{40,})'
    min_entropy: 4.3
    confidence: high
  - id: orchestrator.openai-project-key
    name: An OpenAI project key
    pattern: '\b(sk-(?:proj|svcacct|admin)-[A-Za-z0-9_-]{40,})'
    min_entropy: 4.3
    confidence: high
  - id: orchestrator.aws-access-key-id
    name: An AWS access key, even where its secret half is elsewhere
    pattern: '\b((?:AKIA|ASIA)[A-Z0-9]{16})\b'
    pattern_requirements: {ignore_if_contains: [EXAMPLE]}
    min_entropy: 3.2
    confidence: high
