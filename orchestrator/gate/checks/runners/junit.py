"""JUnit XML, as pytest, Jest, Vitest, Node, Maven and gotestsum write it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from xml.etree import ElementTree

from orchestrator.model.grade import TestOutcome

_WORST_LAST: tuple[TestOutcome, ...] = ("passed", "skipped", "failed")
_PYTEST_UNCOLLECTED = "collection failure"


@dataclass(slots=True)
class Report:
    """Every report of one run of a check, together."""

    tests: dict[str, TestOutcome] = field(default_factory=dict)
    uncollected: list[str] = field(default_factory=list)
    """Test files that could not be imported. They are not tests."""
    finished: bool = True


def read_reports(documents: Iterable[bytes]) -> Report:
    """A test that is reported twice keeps its worse outcome. A report that cannot be read is unfinished."""
    report = Report()
    for document in documents:
        try:
            cases = list(ElementTree.fromstring(document.lstrip(), _parser()).iter("testcase"))
        except (ElementTree.ParseError, ValueError, LookupError):
            report.finished, cases = False, []
        for case in cases:
            _add(report, case)
    return report


def dotted(test: str) -> str:
    """One spelling for `tests/test_a.py::Suite::test_b` and `tests.test_a.Suite.test_b`."""
    name, bracket, parameters = test.removeprefix("./").partition("[")
    return re.sub(r"(\.py)?(::|$)|/", ".", name).rstrip(".") + bracket + parameters


class _NoEntities(ElementTree.TreeBuilder):
    def doctype(self, name: str, pubid: str, system: str) -> None:
        raise ValueError("a report needs no document type, and one could define endless entities")


def _parser() -> "ElementTree.XMLParser[ElementTree.Element]":
    return ElementTree.XMLParser(target=_NoEntities())


def _add(report: Report, case: ElementTree.Element) -> None:
    if case.get("name") is None:  # pytest leaves this for the test that it was stopped in
        report.finished = False
        return
    test = _identify(case)
    if any(error.get("message") == _PYTEST_UNCOLLECTED for error in case.findall("error")):
        report.uncollected.append(test)
        return
    tags = {child.tag for child in case}
    skipped = "skipped" in tags or case.get("status") in ("notrun", "disabled", "skipped")
    outcome: TestOutcome = "failed" if tags & {"failure", "error"} else "skipped" if skipped else "passed"
    report.tests[test] = max(outcome, report.tests.get(test, outcome), key=_WORST_LAST.index)


def _identify(case: ElementTree.Element) -> str:
    """pytest's node id where the report allows it, otherwise `classname::name`."""
    name, group, file = case.get("name", ""), case.get("classname", ""), case.get("file", "")
    module = dotted(file)
    if file and not group and name == module:
        return file
    if file and f"{group}.".startswith(f"{module}."):
        return "::".join([file, *filter(None, group[len(module) :].split(".")), name])
    return f"{group}::{name}" if group and group != name else name
