"""Gradle: every test task writes JUnit XML unasked."""

import posixpath
import re
from collections.abc import Collection, Iterable

from orchestrator.gate.checks.runners.maven import modules
from orchestrator.gate.checks.runners.report import Report
from orchestrator.gate.checks.runners.runner import Runner

# A cached task would not run its tests, and a daemon would outlive the check.
_OPTIONS = "-Dorg.gradle.caching=false -Dorg.gradle.daemon=false -Dorg.gradle.continue=true"
_FAILED_TO_COMPILE = re.compile(r"Execution failed for task '\S*:compile\w+'")
_UNCOMPILED = re.compile(r"^(?:e: file://)?(\S+\.(?:java|kt)):\d+:(?: error:|\d+ ).*", re.MULTILINE)


class Gradle(Runner):
    name = "gradle"
    tests = ("src/test/", "src/*Test/", "src/testFixtures/")
    settings = ("*.gradle", "*.gradle.kts", "gradle.properties", "gradlew", "/gradle/", "buildSrc/")
    shell = (f'export GRADLE_OPTS="$GRADLE_OPTS {_OPTIONS}"',)

    def report_folders(self, names: Collection[str]) -> Iterable[str]:
        if found := modules(names, ("*.gradle", "*.gradle.kts")):
            # A subproject needs no build file of its own.
            found |= {name.partition("/src/test/")[0] for name in names if "/src/test/" in name}
        return [posixpath.join(module, "build/test-results") for module in found]

    def read_output(self, output: str, report: Report) -> None:
        for error in _UNCOMPILED.finditer(output) if _FAILED_TO_COMPILE.search(output) else ():
            report.runners.add(self.name)
            report.add_uncollected(error[1], error[0], error[1])
