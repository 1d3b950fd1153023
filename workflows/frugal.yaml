# Haiku first. The judge stays on Sonnet: a cheaper worker must not mean an easier gate.
ladder:
  - {worker: haiku, attempts: 2}
  - {worker: sonnet, attempts: 1}
  - {worker: opus, attempts: 1}
