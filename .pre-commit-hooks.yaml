- id: grade
  name: orchestrator grade
  description: Put the staged change through the gate of the project's orchestrator.yaml.
  entry: orchestrator grade . --staged
  # With an environment of the hook's own first on the PATH, checks would miss the project's Python.
  language: system
  pass_filenames: false
  always_run: true
  stages: [pre-commit]
