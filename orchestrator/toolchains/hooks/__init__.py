"""Code that runs inside a check, beside the project's tests. It imports nothing else of orchestrator."""
