"""`go test`: a shim hands it to `hooks/go_relay.py`, which reads its JSON events."""

from orchestrator.gate.checks.runners.runner import Runner, shim


class GoTest(Runner):
    name = "go"
    tests = ("*_test.go", "testdata/", "*.golden")
    settings = ("go.mod", "go.work")
    shell = (shim("go"),)
