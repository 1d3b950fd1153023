"""JUnit XML: what Maven and Gradle write, and what a check's `junit` names for any other runner."""

from collections.abc import Collection
from dataclasses import dataclass
from xml.etree import ElementTree

from orchestrator.toolchains.hooks.known import dotted
from orchestrator.toolchains.report import Results

NOT_LOADED = ("collection failure", "Test suite failed to run", "[build failed]", "[setup failed]")
"""The name or message that pytest, Jest and Go's converters give a case that stands for a whole file."""


@dataclass(frozen=True)
class JUnitReader:
    """Adds documents to `results`, with `prefix` before each id. `names` are the workspace's files."""

    results: Results
    runner: str = "junit"
    prefix: str = ""
    names: Collection[str] = ()

    def read(self, document: bytes) -> None:
        """A document that cannot be read leaves the report unfinished."""
        self.results.runners.add(self.runner)
        try:
            parser = ElementTree.XMLParser(target=_NoEntities())
            self._walk(ElementTree.fromstring(document.lstrip(), parser), ())
        except (ElementTree.ParseError, ValueError, LookupError, RecursionError):
            self.results.add_unfinished(self.runner, "a report that cannot be read")

    def _walk(self, element: ElementTree.Element, suites: tuple[str, ...]) -> None:
        kind = element.tag.rpartition("}")[2]
        if kind == "testcase":
            self._add(element, suites)
        elif kind in ("error", "failure"):  # of a whole suite
            name = self.prefix + (" > ".join(suites) or "the suite")
            self.results.add_unloaded(self.runner, name, _message(element))
        else:
            suite = element.get("name") if kind == "testsuite" else None
            for child in element:
                self._walk(child, (*suites, suite) if suite else suites)

    def _add(self, case: ElementTree.Element, suites: tuple[str, ...]) -> None:
        if (name := case.get("name")) is None:  # pytest leaves this for the test that it was stopped in
            self.results.add_unfinished(self.runner, "pytest")
            return
        test, file = self.prefix + _identify(case), case.get("file", "")
        if suites and case.get("classname", "test") == "test":  # Node gives every case this class
            test += f"[{' > '.join(suites)}]"
        failure = next(iter(case.findall("{*}failure") + case.findall("{*}error")), None)
        skip = case.find("{*}skipped")
        if failure is None or (skip is not None and skip.get("type") == "todo"):
            skipped = skip is not None or case.get("status") in ("notrun", "disabled", "skipped")
            self.results.add(self.runner, test, "skipped" if skipped else "passed", file=file)
        elif named := self._file_named(name):  # as Vitest and Node report a file that did not load
            self.results.add_unloaded(self.runner, named, _message(failure), named)
        elif name in NOT_LOADED or failure.get("message") in NOT_LOADED:
            said = "\n".join((failure.text or "").splitlines()[-12:])
            self.results.add_unloaded(self.runner, test, said or name, file)
        else:
            self.results.add(self.runner, test, "failed", _message(failure), file)

    def _file_named(self, name: str) -> str | None:
        """The file of the workspace that `name` is the path of, from whichever folder."""
        paths = (each for each in self.names if f"/{each}".endswith(f"/{name}") or name.endswith(f"/{each}"))
        return max(paths, key=len, default=None) if "." in name and " " not in name else None


class _NoEntities(ElementTree.TreeBuilder):
    def doctype(self, name: str, pubid: str, system: str) -> None:
        raise ValueError("a report needs no document type, and one could define endless entities")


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
