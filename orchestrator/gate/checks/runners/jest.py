"""Jest: `hooks/preload.cjs` sees it start, and adds `hooks/jest.cjs`."""

import re

from orchestrator.gate.checks.runners.node import scripts
from orchestrator.gate.checks.runners.report import Report
from orchestrator.gate.checks.runners.runner import Runner

_UNLOADED = re.compile(r"(?m)^ ?FAIL +(?:\./)?(.+?)(?: \(.* s\))?\n +● Test suite failed to run\s+(.*)")


class Jest(Runner):
    name = "jest"
    tests = ("__tests__/", "__snapshots__/", "__mocks__/", "__fixtures__/", *scripts("*.test", "*.spec"))
    settings = ("jest.config.*", "jest.setup.*", "babel.config.*", ".babelrc*", *scripts("setupTests"))

    def read_output(self, output: str, report: Report) -> None:
        """Jest's JUnit reporter leaves out a file that did not load."""
        for file, message in _UNLOADED.findall(output) if "junit" in report.runners else ():
            report.add_uncollected(file, message, file)
