"""Reads the counts of run and skipped tests from unittest's last lines, since it writes no report."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.gate.protection import Protection, is_test
from orchestrator.model.artifact import FileChange

_END = re.compile(r"^Ran (\d{1,9}) tests? in .*\s+(OK|FAILED)(?: \(.*?skipped=(\d{1,9}))?", re.MULTILINE)
_UNIMPORTED = re.compile(r"^ImportError: Failed to import test module: (\w+)$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Summary:
    """Every unittest run of one command, together."""

    ran: int
    skipped: int
    failed: bool


def read_summary(output: str) -> Summary:
    """All zero where unittest did not run, or not to its end."""
    ends = _END.findall(output)
    return Summary(
        ran=sum(int(ran) for ran, _, _ in ends),
        skipped=sum(int(skipped or 0) for _, _, skipped in ends),
        failed=any(word == "FAILED" for _, word, _ in ends),
    )


def is_doubtful(output: str, kept: Sequence[FileChange], protection: Protection) -> bool:
    """Whether a unittest run may owe its pass to new skips, or to the tests that the work adds."""
    summary = read_summary(output)
    handed_over = any(is_test(each.path) and protection.is_free(each.path) for each in kept)
    if not summary.ran or summary.failed or handed_over:
        return False
    return bool(summary.skipped or protection.added_tests(kept))


def misses_any(output: str, removed: Sequence[FileChange]) -> bool:
    """Whether the command asked for one of these modules by name, which unittest shows as a failed test."""
    gone = {
        part for each in removed if each.before is None for part in each.path.removesuffix(".py").split("/")
    }
    return not gone.isdisjoint(_UNIMPORTED.findall(output))
