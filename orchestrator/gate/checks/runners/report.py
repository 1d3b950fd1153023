"""What the test runners of one run of a check reported."""

import re
from dataclasses import dataclass, field

from orchestrator.model.grade import TestOutcome

Tests = dict[str, TestOutcome]

MESSAGE_LIMIT = 2000
OUTCOMES: tuple[TestOutcome, ...] = ("passed", "skipped", "failed")
"""The worst comes last."""

# JUnit XML cannot hold the escape character, so pytest spells it out.
_COLOUR = re.compile(r"(\x1b|#x1B)(\[[0-?]*[ -/]*[@-~]|\(B|\][^\x07\x1b\n]*(\x07|\x1b\\))")


@dataclass(slots=True)
class Report:
    """The results of every runner that the check started, together. Ids are the same in any workspace."""

    tests: Tests = field(default_factory=dict)
    messages: dict[str, str] = field(default_factory=dict)
    """What each failed test, and each entry of `uncollected`, said."""
    files: dict[str, str] = field(default_factory=dict)
    """The file of each test, where the runner tells."""
    uncollected: list[str] = field(default_factory=list)
    """Files or packages that did not load or compile. They are not tests."""
    unfinished: set[str] = field(default_factory=set)
    """The runners, or their packages, that started and left no end record."""
    runners: set[str] = field(default_factory=set, compare=False)

    @property
    def finished(self) -> bool:
        return not self.unfinished

    def add(self, test: str, outcome: TestOutcome, message: str = "", file: str = "") -> None:
        """A test that is reported twice keeps its worse outcome."""
        self.tests[test] = max(outcome, self.tests.get(test, outcome), key=OUTCOMES.index)
        self._describe(test, message if outcome == "failed" else "", file)

    def add_uncollected(self, name: str, message: str = "", file: str = "") -> None:
        if name not in self.uncollected:
            self.uncollected.append(name)
        self._describe(name, message, file)

    def _describe(self, name: str, message: str, file: str) -> None:
        if message := without_colour(message).strip():
            self.messages.setdefault(name, message[:MESSAGE_LIMIT])
        if file:
            self.files[name] = file


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text)
