"""Vitest: `hooks/preload.cjs` sees it start, and adds the reporter `hooks/vitest.mjs`."""

from orchestrator.gate.checks.runners.node import scripts
from orchestrator.gate.checks.runners.runner import Runner


class Vitest(Runner):
    name = "vitest"
    tests = ("__snapshots__/", *scripts("*.test", "*.spec", "*.test-d"))
    settings = ("vite.config.*", "vitest*.config.*", "vitest.setup.*", "vitest.workspace.*")
