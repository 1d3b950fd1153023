"""What is wrong with the work: as findings for a reader, and as one bounded critique for the worker."""

from collections.abc import Iterator, Sequence

from orchestrator.gate.judgement import Judgement
from orchestrator.model.grade import Evidence, Finding
from orchestrator.model.text import excerpt, shares

CRITIQUE_LIMIT = 12_000
MAX_POINTS = 60
"""With more, each point's share of the critique would be too small to act on."""
ISSUE_LIMIT = 600

EMPTY = "The work is empty."
HIDDEN = "A hidden check failed. Its details are withheld: look for what the task asks and the work misses."


def findings(evidence: Evidence, judgement: Judgement | None) -> Iterator[Finding]:
    """The judge's findings, then those of the checks and the rules."""
    if judgement:
        yield from judgement.findings
        for name in judgement.unseen:
            yield Finding(dimension="unseen", issue="The judge could not see this file.", location=name)
    if evidence.empty:
        yield Finding(dimension="completeness", issue=EMPTY)
    for check in evidence.checks:
        if check.hidden and not check.passed:
            yield Finding(dimension="check:hidden", issue=HIDDEN)
        elif not check.passed:
            issue = f"The check failed.\n{excerpt(check.output.strip(), ISSUE_LIMIT)}"
            yield Finding(dimension=f"check:{check.name}", issue=issue.strip())
    for broken in evidence.rules.violations:
        yield Finding(dimension=f"rule:{broken.rule}", issue=excerpt(broken.detail, ISSUE_LIMIT))


def critique(evidence: Evidence, judgement: Judgement | None, reasons: Sequence[str]) -> str:
    """Everything at once, so that one more attempt can mend it all. `reasons` are the verdict's own."""
    points = [*reasons, *_gate_points(evidence), *(_judge_points(judgement) if judgement else ())]
    if len(points) > MAX_POINTS:
        points[MAX_POINTS - 1 :] = [f"[... {len(points) - MAX_POINTS + 1:,} more points cut ...]"]
    return "\n".join(shares(points, CRITIQUE_LIMIT - len(points)))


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
            yield f"Check {check.name} failed.\n{check.output}".strip()


def _judge_points(judgement: Judgement) -> Iterator[str]:
    """What kept the work from passing comes first, and each such dimension before any second finding."""
    scored = {
        each.name: f"Dimension {each.name} scored {each.score}/{each.out_of}."
        for each in judgement.dimensions
    }
    short = {each.name: each.floor for each in judgement.dimensions if each.score < each.floor}
    first: dict[str, Finding] = {}
    for finding in judgement.findings:
        first.setdefault(finding.dimension, finding)
    for name, floor in short.items():
        if name not in first:
            yield f"{scored[name]} It needs {floor}."
    for finding in sorted(
        judgement.findings, key=lambda each: (each.dimension not in short, each is not first[each.dimension])
    ):
        place = f" at {finding.location}" if finding.location else ""
        issue = finding.issue and f"Issue: {_sentence(finding.issue.removesuffix('.') + place)}"
        fix = finding.fix and f"Fix: {finding.fix}"
        yield " ".join(filter(None, (scored.get(finding.dimension), issue, fix)))
    if judgement.summary:
        yield f"The judge's summary: {judgement.summary}"


def _sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?")) else f"{text}."
