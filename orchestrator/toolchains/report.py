"""What the test runners of one run of a check reported."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from orchestrator.model.grade import TestOutcome

Tests = dict[str, TestOutcome]

MESSAGE_LIMIT = 2000
OUTCOMES: tuple[TestOutcome, ...] = ("passed", "failed", "skipped")
"""In this order tests that share an id are numbered, since runners give them in no fixed order."""

# JUnit XML cannot hold the escape character, so pytest spells it out.
_COLOUR = re.compile(r"(\x1b|#x1B)(\[[0-?]*[ -/]*[@-~]|\(B|\][^\x07\x1b\n]*(\x07|\x1b\\))")


@dataclass(frozen=True, slots=True)
class Report:
    """The results of every runner that the check started, together. Ids are the same in any workspace."""

    tests: Tests = field(default_factory=dict)
    messages: dict[str, str] = field(default_factory=dict)
    """What each failed test, and each entry of `unloaded`, said."""
    files: dict[str, str] = field(default_factory=dict)
    """The file of each test, where the runner tells."""
    unloaded: tuple[str, ...] = ()
    """Files or packages that did not load or compile, and suites whose set-up failed. They are not tests."""
    unfinished: frozenset[str] = frozenset()
    """The runners, or their packages, that started and left no end record."""
    runners: frozenset[str] = frozenset()
    misuse: str = ""
    """What a runner said of options that it refused."""
    units: dict[str, str] = field(default_factory=dict)
    """The unit of each test, where the runner tells."""
    omitted: frozenset[str] = frozenset()
    """The units that were left out, as the gate asked."""
    contained: frozenset[str] = frozenset()
    """The units that left nothing in a runner's process for other units' tests to meet."""

    @property
    def finished(self) -> bool:
        return not self.unfinished

    @property
    def whole(self) -> bool:
        """Whether everything loaded and ran to its end, so that a test which it lacks does not exist."""
        return self.finished and not (self.unloaded or self.misuse)


class Results:
    """Collects what runners report, for a `Report`."""

    def __init__(self) -> None:
        self.runners: set[str] = set()
        self.unfinished: set[str] = set()
        self.misuse = ""
        self.units: dict[str, set[str]] = {"omitted": set(), "contained": set(), "leaked": set()}
        """Those that hooks have said so of. A runner's own name, as leaked, stands for all."""
        self._tests: dict[str, list[tuple[TestOutcome, str, str, str]]] = defaultdict(list)
        self._unloaded: dict[str, tuple[str, str]] = {}

    def add(
        self, runner: str, test: str, outcome: TestOutcome, message: str = "", file: str = "", unit: str = ""
    ) -> None:
        self.runners.add(runner)
        self._tests[test].append((outcome, message if outcome == "failed" else "", file, unit or file))

    def add_unloaded(self, runner: str, name: str, message: str = "", file: str = "") -> None:
        self.runners.add(runner)
        self._unloaded.setdefault(name, (message, file))

    def add_unfinished(self, runner: str, name: str) -> None:
        self.runners.add(runner)
        self.unfinished.add(name)

    def report(self, tidy: Callable[[str], str] = str) -> Report | None:
        """None if no runner reported. The second test with an id gets `[#2]` after it, and so on."""
        tests: Tests = {}
        details, units, leaked = dict(self._unloaded), {}, self.units["leaked"]
        for shared, results in self._tests.items():
            ordered = sorted(results, key=lambda result: OUTCOMES.index(result[0]))
            for number, (outcome, message, file, unit) in enumerate(ordered, 1):
                test = shared if number == 1 else f"{shared}[#{number}]"
                tests[test], details[test], units[test] = outcome, (message, file), unit
        said = {name: without_colour(message).strip() for name, (message, _) in details.items()}
        report = Report(
            tests=tests,
            messages={name: tidy(message)[:MESSAGE_LIMIT] for name, message in said.items() if message},
            files={name: file for name, (_, file) in details.items() if file},
            unloaded=tuple(self._unloaded),
            unfinished=frozenset(self.unfinished),
            runners=frozenset(self.runners),
            misuse=self.misuse,
            units={test: unit for test, unit in units.items() if unit},
            omitted=frozenset(self.units["omitted"]),
            contained=frozenset(() if leaked & self.runners else self.units["contained"] - leaked),
        )
        return report if self.runners else None


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text)
