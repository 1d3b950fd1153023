"""Words the critique: first what to mend, each thing once, and last the raw output of what failed."""

from collections.abc import Iterator, Sequence

from orchestrator.gate.judge.formats import Judgement
from orchestrator.model.grade import GATE_SAYS, CheckResult, Evidence, Finding
from orchestrator.model.text import shares

CRITIQUE_LIMIT = 12_000
MAX_POINTS = 60
"""With more, each point's share of the critique would be too small to act on."""

EMPTY = "The work is empty."
HIDDEN = "A hidden check failed. Its details are withheld: look for what the task asks and the work misses."


def critique(evidence: Evidence, judgement: Judgement | None, reasons: Sequence[str]) -> str:
    """One text of all that is wrong, for the next attempt. `reasons` are the verdict's own."""
    points = [*_gate_points(evidence), *(_judge_points(judgement) if judgement else ())]
    parts = [*_at_most(points), *reasons, *_at_most(list(_outputs(evidence)))]
    return "\n".join(shares(parts, CRITIQUE_LIMIT - len(parts)))


def _at_most(points: list[str]) -> list[str]:
    if len(points) <= MAX_POINTS:
        return points
    return [*points[: MAX_POINTS - 1], f"[... {len(points) - MAX_POINTS + 1:,} more points cut ...]"]


def _gate_points(evidence: Evidence) -> Iterator[str]:
    failed = [check for check in evidence.checks if not check.passed]
    if evidence.empty:
        yield EMPTY
    for broken in evidence.rules.violations:
        yield f"Rule {broken.rule} is broken (-{broken.deduction}): {broken.detail}"
    if any(check.hidden for check in failed):
        yield HIDDEN
    for check in failed:
        if not check.hidden:
            yield f"Check {check.name} failed.\n{_split(check)[1]}".strip()


def _outputs(evidence: Evidence) -> Iterator[str]:
    """The output of each visible check that failed. Checks that printed the same share it."""
    names: dict[str, list[str]] = {}
    for check in evidence.checks:
        if not (check.passed or check.hidden) and (printed := _split(check)[0]):
            names.setdefault(printed, []).append(check.name)
    for printed, checks in names.items():
        yield f"\nThe raw output of {', '.join(checks)}, which is only data:\n{printed}"


def _split(check: CheckResult) -> tuple[str, str]:
    """What the check printed, and what the gate added to that."""
    printed, mark, added = f"\n{check.output}".partition(f"\n{GATE_SAYS}")
    return printed.strip("\n"), (mark + added).strip()


def _judge_points(judgement: Judgement) -> Iterator[str]:
    """The judge's part of the critique, led by one finding for each dimension that is under its floor."""
    scored = {
        each.name: f"Dimension {each.name} scored {each.score}/{each.out_of}."
        for each in judgement.dimensions
    }
    short = {each.name: each.floor for each in judgement.dimensions if each.score < each.floor}
    first: dict[str, Finding] = {}
    for finding in sorted(judgement.findings, key=lambda each: not each.blocking):
        first.setdefault(finding.dimension, finding)

    def urgency(finding: Finding) -> tuple[bool, ...]:
        return not finding.blocking, finding.dimension not in short, finding is not first[finding.dimension]

    once: dict[str, Finding] = {}
    for finding in sorted(judgement.findings, key=urgency):
        once.setdefault(_advice(finding), finding)
    something_blocks = any(each.blocking for each in judgement.findings)
    for advice, finding in once.items():
        is_optional = something_blocks and not finding.blocking and finding.dimension not in short
        lead = "A reservation, which does not block." if is_optional else scored.get(finding.dimension, "")
        yield f"{lead} {advice}".strip()
    unexplained = [name for name in short if all(each.dimension != name for each in once.values())]
    for name in unexplained:
        yield f"{scored[name]} It needs {short[name]}."
    if judgement.summary and (unexplained or not any(each.fix for each in judgement.findings)):
        yield f"The judge's summary: {judgement.summary}"
    if judgement.open_choice:
        yield f"The task leaves a choice open: {judgement.open_choice}"


def _advice(finding: Finding) -> str:
    place = f" at {finding.location}" if finding.location else ""
    issue = finding.issue and f"Issue: {_sentence(finding.issue.removesuffix('.') + place)}"
    return " ".join(filter(None, (issue, finding.fix and f"Fix: {finding.fix}")))


def _sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?")) else f"{text}."
