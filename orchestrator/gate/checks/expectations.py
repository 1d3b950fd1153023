"""Shows what a test expected before the work and what it expects now, for the judge and for a sign-off."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from orchestrator.gate.checks.failures import Execution
from orchestrator.model.artifact import FileChange
from orchestrator.model.grade import Expectation
from orchestrator.model.text import excerpt, lines_of, readable
from orchestrator.toolchains.report import Report

TEXT_LIMIT = 1500
TESTS_LISTED = 50
CONTEXT = 2
"""The lines that are shown around a change, where the whole is too long."""

_Sides = tuple[list[str], list[str]]
"""The lines of a file or a test before the work, and after it."""


def expectations(tests: Sequence[str], run: Execution, undone: Sequence[FileChange]) -> Iterator[Expectation]:
    """One for each of `tests`, which did not hold in `run`: the work with the changes `undone`."""
    report = run.report or Report()
    files = {each.path: (_lines(each.before), _lines(each.after)) for each in undone}
    # Of the tests that did not even load, the work has touched only a few. Those come first.
    found = {test: _own_text(test, report.files.get(test), files) for test in tests[: TESTS_LISTED**2]}
    ordered = sorted(tests, key=lambda test: not found.get(test))
    elsewhere = _edited_lines(files)
    for test in ordered[:TESTS_LISTED]:
        file, old, new = found.get(test) or elsewhere
        yield Expectation(
            test=test,
            file=file or report.files.get(test, ""),
            old=excerpt(old, TEXT_LIMIT),
            new=excerpt(new, TEXT_LIMIT),
            failure=excerpt(_failure(test, run, report), TEXT_LIMIT),
        )
    if rest := ordered[TESTS_LISTED:]:
        yield Expectation(test=f"{len(rest)} more tests", old="\n".join(rest), new="They no longer hold.")


def source_of(test: str, files: Sequence[bytes]) -> str:
    """The text of a test in one of these files, or else all of them."""
    blocks = ("\n".join(_test_lines(_lines(content), test)) for content in files)
    whole = "\n".join(line for content in files for line in _lines(content))
    return excerpt(next(filter(None, blocks), whole), TEXT_LIMIT)


def _failure(test: str, run: Execution, report: Report) -> str:
    """How the old version failed. Nothing if it passes, and the work has dropped it."""
    if report.tests.get(test) in ("passed", "skipped"):
        return "" if report.tests[test] == "passed" else "It is skipped."
    unloaded = [name for name in report.unloaded if test.startswith(name)] or report.unloaded
    if said := next(filter(None, map(report.messages.get, (test, *unloaded))), None):
        return said
    return run.output.strip() or f"It exited with status {run.code}."


def _lines(content: bytes | None) -> list[str]:
    return lines_of(readable(content) or "(binary)") if content else []


def _own_text(test: str, file: str | None, files: dict[str, _Sides]) -> tuple[str, str, str] | None:
    """The file, old text and new text of the test, if that text is what changed."""
    file = file or test.partition("::")[0]
    is_placed = file in files or bool(re.search(r"\.\w{1,3}$", file) and "/" in file)
    for path in [each for each in files if each == file or not is_placed]:
        old, new = (_test_lines(lines, test) for lines in files[path])
        if old and old != new:
            is_short = max(len("\n".join(side)) for side in (old, new)) <= TEXT_LIMIT
            return (
                (path, "\n".join(old), "\n".join(new)) if is_short else (path, *_changed((old, new), CONTEXT))
            )
    return None


def _test_lines(lines: list[str], test: str) -> list[str]:
    """The test's own lines, found through each class or suite that holds it."""
    *groups, title = re.split(r"::| > ", test)
    for group in groups:
        lines = _block(lines, group.rpartition(".")[2]) or _block(lines, group) or lines
    return _block(lines, title) or _block(lines, re.split(r"[\[(/]", title)[0])


def _block(lines: list[str], name: str) -> list[str]:
    """The definition of `name` with its decorators, and the more deeply indented lines after it."""
    word = re.escape(name)
    defined = re.compile(
        rf"\b(def|class|func|fn|mod|void|fun) (\(.*\) )?`?{word}(?!\w)|[( ]([\"'`]){word}\3\s*(,|do\b|$)"
    )
    found = (at for at, line in enumerate(lines) if name and name in line and defined.search(line))
    if (first := next(found, None)) is None:
        return []
    depth, start, end = _indent(lines[first]), first, first + 1
    for at in reversed(range(first)):
        if not lines[at].strip() or _indent(lines[at]) < depth:
            break
        if _indent(lines[at]) == depth and lines[at].lstrip().startswith(("@", "#[")):
            start = at
        elif _indent(lines[at]) == depth and not lines[at].lstrip().startswith((")", "]")):
            break
    # A bracket that closes a long signature stands at the definition's own depth.
    while end < len(lines) and (
        not lines[end].strip() or _indent(lines[end]) > depth or re.match(r"\s*\).*[:{]$", lines[end])
    ):
        end += 1
    return lines_of("\n".join(lines[start:end]).rstrip())


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _changed(sides: _Sides, context: int) -> tuple[str, str]:
    """The lines that differ, on each side, with `context` lines around them."""
    old, new = sides
    groups = list(SequenceMatcher(None, old, new).get_grouped_opcodes(context))
    was = ("\n".join(old[group[0][1] : group[-1][2]]) for group in groups)
    now = ("\n".join(new[group[0][3] : group[-1][4]]) for group in groups)
    return "\n[...]\n".join(filter(None, was)), "\n[...]\n".join(filter(None, now))


def _edited_lines(files: dict[str, _Sides]) -> tuple[str, str, str]:
    """For a test whose own text stands: the lines that changed in snapshots, helpers and settings."""
    edited = {path: sides for path, sides in files.items() if sides[0]} or files
    changes = [_changed(sides, 1) for sides in edited.values()]
    return (
        ", ".join(edited),
        "\n".join(old for old, _ in changes).strip(),
        "\n".join(new for _, new in changes).strip(),
    )
