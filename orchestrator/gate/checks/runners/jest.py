"""Jest: `hooks/preload.cjs` sees it start, and adds the reporter `hooks/jest.cjs`."""

from orchestrator.gate.checks.runners.node import NodeTest, scripts
from orchestrator.gate.checks.runners.runner import Runner


class Jest(Runner):
    name = "jest"
    tests = ("__tests__/", "__snapshots__/", "__mocks__/", "__fixtures__/", *scripts("*.test", "*.spec"))
    settings = ("jest.config.*", "jest.setup.*", "babel.config.*", ".babelrc*", *scripts("setupTests"))
    shell = NodeTest.shell
