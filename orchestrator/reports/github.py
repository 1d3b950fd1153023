"""A grade for GitHub Actions: annotations and a step summary, in which agents' text stays text."""

from collections.abc import Iterator

from orchestrator.model.grade import Finding, Grade
from orchestrator.model.text import excerpt
from orchestrator.reports.diffs import located
from orchestrator.reports.export import DETAIL_LIMIT, fence, span
from orchestrator.reports.wording import proof_of, sureness, visible

MOST_LISTED = 30
"""With this many entries in each list, a summary stays under the 1 MiB above which GitHub drops it."""
OUTCOMES = {"pass": "Passed", "sign_off": "Needs sign-off", "ask": "Needs a decision"}
SIGN_OFF = "It changes what tests expect, which a person must accept."
_IN_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def annotation(level: str, title: str, message: str, **place: str | int) -> str:
    """One workflow command, on one line."""
    given = ((key, visible(str(value))) for key, value in (place | {"title": title}).items() if value)
    properties = ",".join(f"{key}={value.translate(_IN_PROPERTY)}" for key, value in given)
    line = f"::{level} {properties}::{excerpt(visible(message), DETAIL_LIMIT).translate(_IN_MESSAGE)}"
    return line.replace("##[", "## [")  # The runner obeys this older form anywhere in a line.


def annotations(grade: Grade) -> Iterator[str]:
    """The verdict first, since GitHub keeps only ten of each level. Then each finding and sign-off."""
    level = "notice" if grade.passed else "warning" if grade.action in ("sign_off", "ask") else "error"
    yield annotation(level, _headline(grade), SIGN_OFF if grade.action == "sign_off" else _remark(grade))
    for finding in grade.findings:
        file, line, end = located(finding.location) or ("", 0, 0)
        title = f"{finding.dimension}{finding.location and f' at {finding.location}'}"
        weight = level
        if finding in grade.reservations:
            weight, title = "notice", f"Reservation on {title}"
        yield annotation(weight, title, _advice(finding), file=file, line=line, endLine=max(line, end))
    for each in grade.sign_off:
        change = f"Was:\n{each.old}\n" + (f"Now:\n{each.new}" if each.new else "It is removed.")
        if each.failure:
            change += f"\nThe old version gives:\n{each.failure}"
        yield annotation("warning", f"Needs sign-off: {each.test}", change, file=each.file)


def summary(grade: Grade) -> str:
    """The grade as Markdown. All that a worker, a judge or a check wrote is in code spans and blocks."""
    rows = [
        *((f"check {span(each.name)}", each.passed, "") for each in grade.checks),
        *((f"rule {span(each.rule)}", False, f"-{each.deduction}") for each in grade.rules.violations),
        *(
            (span(each.name), each.score >= each.floor, f"{each.score:g}/{each.out_of}, floor {each.floor:g}")
            for each in grade.dimensions
        ),
    ]
    table = "".join(
        f"| {name} | {'ok' if good else '**failed**'} | {score} |\n" for name, good, score in rows
    )
    parts = [f"## {_headline(grade)}\n", proof_of(grade).capitalize()]
    parts += [f"- {span(test)}" for test in grade.proving_tests[:MOST_LISTED]]
    parts.append(table and f"\n| Part | Result | Score |\n|---|---|---|\n{table}")
    for each in grade.sign_off[:MOST_LISTED]:
        now = f"Now:\n{fence(each.new)}" if each.new else "It is removed.\n"
        if each.failure:
            now += f"The old version gives:\n{fence(each.failure)}"
        parts.append(f"\n### Needs sign-off: {span(each.test)}\n\nWas:\n{fence(each.old)}{now}")
    for finding in grade.findings[:MOST_LISTED]:
        title = span(finding.dimension) + (finding.location and f" at {span(finding.location)}")
        lead = "Reservation on " if finding in grade.reservations else ""
        parts.append(f"\n### {lead}{title}\n\n{fence(_advice(finding))}")
    if grade.open_choice:
        parts.append(f"\n### Open choice\n\n{fence(grade.open_choice)}")
    if max(len(grade.sign_off), len(grade.findings)) > MOST_LISTED:
        parts.append("The step's log has the rest.")
    return "\n".join(filter(None, parts)) + "\n"


def _headline(grade: Grade) -> str:
    outcome = OUTCOMES.get(grade.action, "Did not pass")
    return ", ".join(filter(None, (outcome, f"score {grade.score:g}", sureness(grade.confidence))))


def _advice(finding: Finding) -> str:
    return finding.issue + (finding.fix and f"\nFix: {finding.fix}")


def _remark(grade: Grade) -> str:
    return grade.critique or proof_of(grade) or "The gate found nothing that blocks."
