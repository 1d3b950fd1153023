"""Shows what a test expected before the work and what it expects now, for the judge and for a sign-off."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile

from orchestrator.gate.checks.runners.report import Report
from orchestrator.model.artifact import FileChange
from orchestrator.model.grade import Expectation
from orchestrator.model.text import excerpt, lines_of, readable

TEXT_LIMIT = 1500
TESTS_LISTED = 50

_Sides = tuple[list[str], list[str]]
"""The lines of a file before the work, and after it."""


def expectations(
    tests: Sequence[str], report: Report, changes: Sequence[FileChange]
) -> Iterator[Expectation]:
    """One for each of `tests`. `report` is of their old form, and `changes` are to tests and settings."""
    files = {each.path: (_lines(each.before), _lines(each.after)) for each in changes}
    # Of the tests that did not even load, the work has touched only a few. Those come first.
    found = {test: _own_text(test, report.files.get(test), files) for test in tests[: TESTS_LISTED**2]}
    ordered = sorted(tests, key=lambda test: not found.get(test))
    elsewhere = _edited_lines(files)
    for test in ordered[:TESTS_LISTED]:
        file, old, new = found.get(test) or elsewhere
        old, new = excerpt(old, TEXT_LIMIT), excerpt(new, TEXT_LIMIT)
        yield Expectation(test=test, file=file or report.files.get(test, ""), old=old, new=new)
    if rest := ordered[TESTS_LISTED:]:
        yield Expectation(test=f"{len(rest)} more tests", old="\n".join(rest), new="They no longer hold.")


def _lines(content: bytes | None) -> list[str]:
    return lines_of(readable(content) or "(binary)") if content else []


def _own_text(test: str, file: str | None, files: dict[str, _Sides]) -> tuple[str, str, str] | None:
    """The file, old text and new text of the test, if that text is what changed."""
    title = re.split(r"::| > ", test)[-1]
    for name in dict.fromkeys((title, re.split(r"[\[(/]", title)[0])):
        for path in [file] if file in files else files:
            old, new = (_block(lines, name) for lines in files[path])
            if name and old and old != new:
                return path, old, new
    return None


def _block(lines: list[str], name: str) -> str:
    """The first line that holds `name`, with the more deeply indented lines after it."""
    word = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
    at = next((at for at, line in enumerate(lines) if name in line and word.search(line)), None)
    if at is None:
        return ""
    depth = _indent(lines[at])
    body = takewhile(lambda line: not line.strip() or _indent(line) > depth, lines[at + 1 :])
    return "\n".join([lines[at], *body]).rstrip()


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _edited_lines(files: dict[str, _Sides]) -> tuple[str, str, str]:
    """For a test whose own text stands: the lines that changed in snapshots, helpers and settings."""
    edited = {path: sides for path, sides in files.items() if sides[0]} or files
    old, new = (
        "\n".join(line for sides in edited.values() for line in Counter(sides[at]) - Counter(sides[1 - at]))
        for at in (0, 1)
    )
    return ", ".join(edited), old, new
