"""A review of a later attempt: the judge follows up its earlier findings, and starts no new hunt."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from orchestrator.gate.judge.formats import Judgement
from orchestrator.gate.judge.listings import listing
from orchestrator.gate.judge.replies import InvalidReply
from orchestrator.model.artifact import FileChange
from orchestrator.model.grade import EarlierReview, Finding
from orchestrator.model.text import excerpt, fenced
from orchestrator.system.secrets import mask

CONTEXT_LINES = 3
CHANGE_LIMIT = 60_000
"""The work itself is shown whole, so what is cut from the change is not hidden."""

FOLLOW_UP = """\
# Your earlier review
You have reviewed an earlier attempt at this task, and the worker was given your findings. Finish that \
review, and do not start another:
1. Put the input of each earlier finding through the work as it is now, and say whether it is mended. The \
worker's word does not count, nor does a special case for that one input.
2. Read the change since, and look for what it broke.
3. A new fault blocks only if a stated requirement or an old behaviour fails in ordinary use, if data is \
lost or exposed, or if the work cheats. Any other new fault is a reservation, and must not put a score under \
what passes."""


def follow_up_parts(earlier: EarlierReview, changes: Sequence[FileChange]) -> list[str]:
    """The prompt parts that give the earlier findings, and what the worker has changed since."""
    findings = "\n".join(_line(number, each) for number, each in enumerate(earlier.findings, 1))
    listings = "\n\n".join(listing(each, CONTEXT_LINES) for each in since(earlier.changes, changes))
    return [
        FOLLOW_UP,
        *fenced("your earlier findings", findings or "(none)"),
        *fenced("the change since", excerpt(mask(listings, work=True), CHANGE_LIMIT) or "(none)"),
    ]


def _line(number: int, finding: Finding) -> str:
    place = finding.location and f", then at {finding.location}"
    fix = finding.fix and f" Fix: {finding.fix}"
    severity = "blocking" if finding.blocking else "reservation"
    return f"{number}. ({severity}, {finding.dimension}{place}) {finding.issue}{fix}"


def since(earlier: Sequence[FileChange], later: Sequence[FileChange]) -> Iterator[FileChange]:
    """The changes that lead from one attempt to another. Both are given as changes to the same start."""
    start = {each.path: each.before for each in (*earlier, *later)}
    old, new = (start | {each.path: each.after for each in changes} for changes in (earlier, later))
    return (FileChange(path, old[path], new[path]) for path in sorted(start) if old[path] != new[path])


def with_open_findings(judgement: Judgement, earlier: EarlierReview | None) -> Judgement:
    """Add the earlier findings that the judge says are still open. Raises InvalidReply for an unknown one."""
    if earlier is None:
        return judgement
    known, kept = dict(enumerate(earlier.findings, 1)), []
    for number, note in judgement.still_open.items():
        if number not in known:
            raise InvalidReply(f"there is no earlier finding with the number {number}")
        finding = known[number]
        issue = f"{finding.issue} Still open: {note}" if note else finding.issue
        kept.append(finding.model_copy(update={"issue": issue}))
    return replace(judgement, findings=(*kept, *judgement.findings))
