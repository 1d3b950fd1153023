"""Maven: Surefire and Failsafe write JUnit XML unasked."""

import posixpath
import re
from collections.abc import Collection, Iterable

from orchestrator.gate.checks.runners.report import Report
from orchestrator.gate.checks.runners.runner import Runner, matches

_SAMPLES = ("src/test/", "src/it/", "fixtures/", "testdata/")
_UNCOMPILED = re.compile(r"^\[ERROR\] (\S+\.(?:java|kt)): ?[\[(]\d+, ?\d+[\])].*", re.MULTILINE)


def modules(names: Collection[str], builds: tuple[str, ...]) -> set[str]:
    """The folders with one of these build files, but for the sample projects that tests build."""
    endings = tuple(build.lstrip("*") for build in builds)  # a quick sieve for a large repository
    found = (name for name in names if name.endswith(endings) and matches(name, builds))
    return {posixpath.dirname(name) for name in found if not matches(name, _SAMPLES)}


class Maven(Runner):
    name = "maven"
    tests = ("src/test/", "src/it/")
    settings = ("pom.xml", ".mvn/", "mvnw")

    def report_folders(self, names: Collection[str]) -> Iterable[str]:
        for module in modules(names, ("pom.xml",)):
            yield from (posixpath.join(module, f"target/{by}-reports") for by in ("surefire", "failsafe"))

    def read_output(self, output: str, report: Report) -> None:
        for error in _UNCOMPILED.finditer(output):
            report.runners.add(self.name)
            report.add_uncollected(error[1], error[0], error[1])
        if re.search(r"(?m)^\[ERROR\] .*The forked VM terminated without", output):
            report.runners.add(self.name)
            report.unfinished.add(self.name)
