# Two attempts on Sonnet, one on Opus, then a person. Every other workflow starts from this one.
ladder:
  - {worker: sonnet, attempts: 2}
  - {worker: opus, attempts: 1}
judge: sonnet
rubric: evaluator
rules:
  forbidden: ['git push --force']
  must_pass: [schema, required_fields, permissions]
budget: {usd: 5, minutes: 60}
