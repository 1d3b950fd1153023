"""Mocha: `hooks/preload.cjs` sees it start, and has it load `hooks/mocha.cjs`."""

from orchestrator.gate.checks.runners.runner import Runner


class Mocha(Runner):
    name = "mocha"
    tests = ("test/",)
    settings = (".mocharc*", "mocha.opts")
