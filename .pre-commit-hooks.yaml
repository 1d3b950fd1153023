- id: grade
  name: orchestrator grade
  description: Put the staged change through the gate of the project's orchestrator.yaml.
  entry: orchestrator grade . --staged
  language: python
  pass_filenames: false
  always_run: true
  stages: [pre-commit]
