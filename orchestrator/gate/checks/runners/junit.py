"""JUnit XML: what pytest, Maven and Gradle write, and what a check's `junit` names for any other runner."""

import re
from collections.abc import Iterable
from xml.etree import ElementTree

from orchestrator.gate.checks.runners.report import Report
from orchestrator.gate.checks.runners.runner import Runner

_PYTEST_UNCOLLECTED = "collection failure"
_UNREADABLE = "a report that cannot be read"


class JUnit(Runner):
    """Stands for the runners that have no module of their own."""

    name = "junit"
    tests = (
        *("/fixtures/", "/spec/fixtures/", "*_spec.rb", "*.bats"),
        *("run[_-]test*.sh", "runtests.*", "run[_-]tests.*"),
        *(f"{stem}.{end}" for stem in ("test_*", "test", "tests") for end in ("sh", "rb", "c", "cpp")),
        *(f"*_test.{end}" for end in ("rb", "exs", "c", "cc", "cpp", "dart")),
        *(f"*{stem}.{end}" for stem in ("Test", "Tests") for end in ("java", "kt", "cs", "php", "swift")),
    )
    settings = (
        *(f"{tool}.conf*" for tool in ("playwright", "cypress", "ava", "karma")),
        *(".taprc", ".rspec", "spec_helper.rb", "phpunit.xml*"),
    )


def read_reports(documents: Iterable[bytes], report: Report | None = None, prefix: str = "") -> Report:
    """Add to `report`, with `prefix` before each id. A document that cannot be read leaves it unfinished."""
    report = Report() if report is None else report
    for document in documents:
        parser = ElementTree.XMLParser(target=_NoEntities())
        try:
            _walk(ElementTree.fromstring(document.lstrip(), parser), (), report, prefix)
        except (ElementTree.ParseError, ValueError, LookupError, RecursionError):
            report.unfinished.add(_UNREADABLE)
    return report


def dotted(test: str) -> str:
    """One spelling for `tests/test_a.py::Suite::test_b` and `tests.test_a.Suite.test_b`."""
    name, bracket, parameters = test.removeprefix("./").partition("[")
    return re.sub(r"(\.py)?(::|$)|/", ".", name).rstrip(".") + bracket + parameters


class _NoEntities(ElementTree.TreeBuilder):
    def doctype(self, name: str, pubid: str, system: str) -> None:
        raise ValueError("a report needs no document type, and one could define endless entities")


def _walk(element: ElementTree.Element, suites: tuple[str, ...], report: Report, prefix: str) -> None:
    kind = element.tag.rpartition("}")[2]
    if kind == "testcase":
        _add(element, suites, report, prefix)
    elif kind in ("error", "failure"):  # of a whole suite
        report.add_uncollected(prefix + (" > ".join(suites) or "the suite"), _message(element))
    else:
        name = element.get("name") if kind == "testsuite" else None
        for child in element:
            _walk(child, (*suites, name) if name else suites, report, prefix)


def _add(case: ElementTree.Element, suites: tuple[str, ...], report: Report, prefix: str) -> None:
    if case.get("name") is None:  # pytest leaves this for the test that it was stopped in
        report.unfinished.add("pytest")
        return
    test, file = prefix + _identify(case), case.get("file", "")
    if suites and case.get("classname", "test") == "test":  # Node gives every case this class
        test += f"[{' > '.join(suites)}]"
    failure = next(iter(case.findall("{*}failure") + case.findall("{*}error")), None)
    skip = case.find("{*}skipped")
    if failure is None or (skip is not None and skip.get("type") == "todo"):
        skipped = skip is not None or case.get("status") in ("notrun", "disabled", "skipped")
        report.add(test, "skipped" if skipped else "passed", file=file)
    elif failure.get("message") == _PYTEST_UNCOLLECTED:
        report.add_uncollected(test, "\n".join((failure.text or "").splitlines()[-12:]), file)
    else:
        report.add(test, "failed", _message(failure), file)


def _message(failure: ElementTree.Element) -> str:
    """The summary comes first, since a long message loses its end."""
    summary, details = failure.get("message", ""), (failure.text or "").strip()
    return details if summary in details[: len(summary) + 200] else f"{summary}\n{details}"


def _identify(case: ElementTree.Element) -> str:
    """pytest's node id where the report allows it, otherwise `classname::name`."""
    name, group, file = case.get("name", ""), case.get("classname", ""), case.get("file", "")
    module = dotted(file)
    if file and not group and name == module:
        return file
    if file and f"{group}.".startswith(f"{module}."):
        return "::".join([file, *filter(None, group[len(module) :].split(".")), name])
    return f"{group}::{name}" if group and group != name else name
