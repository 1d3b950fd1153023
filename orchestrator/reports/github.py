"""Annotations, step summaries and pull requests for GitHub, in which agents' text stays text."""

import textwrap
from collections.abc import Iterator, Sequence

from orchestrator.gate.rules.leaks import redacted
from orchestrator.model.grade import Finding, Grade
from orchestrator.model.history import History
from orchestrator.model.text import excerpt
from orchestrator.reports.diffs import located
from orchestrator.reports.markdown import DETAIL_LIMIT, fence, span
from orchestrator.reports.wording import counted, proof_of, score_of, sureness, visible
from orchestrator.system.secrets import mask

MOST_LISTED = 30
"""With this many entries in each list, a summary stays under the 1 MiB above which GitHub drops it."""
OUTCOMES = {"pass": "Passed", "sign_off": "Needs sign-off", "ask": "Needs a decision"}
LEVELS = {"pass": "notice", "sign_off": "warning", "ask": "warning"}
LONGEST_BODY = 65_536
"""GitHub refuses a pull request with more characters."""
ACCOUNT_WIDTH = 72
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
    level = LEVELS.get(grade.action, "error")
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


def pull_request(tasks: Sequence[tuple[str, History]], issues: Sequence[str], below: str | None) -> str:
    """The text of a pull request for these tasks, each with its subject. It may be stacked on one `below`."""
    parts = [f"Closes {issue}" for issue in issues]
    if below:
        parts.append(f"This builds on {below}, which should be merged first.")
    for number, (subject, history) in enumerate(tasks):
        section = "\n\n".join(_about(subject, history))
        if sum(len(part) + 2 for part in [*parts, section]) > LONGEST_BODY - 100:
            parts.append(f"The commits tell of {counted(len(tasks) - number, 'more task')}.")
            break
        parts.append(section)
    return "\n\n".join(parts) + "\n"


def _about(subject: str, history: History) -> Iterator[str]:
    task, grade = history.task, history.accepted and history.accepted.grade
    yield f"## {span(subject)}"
    if said := account(history):
        yield f"The worker's account:\n\n{fence(said)}"
    yield f"Task {span(task.id)}:\n\n{fence(_wrapped(task.prompt[task.preamble :]))}"
    yield evidence(history)
    if not grade:
        return
    checks = (
        f"- {'A hidden check' if each.hidden else span(each.name)}: {'ok' if each.passed else '**failed**'}"
        for each in grade.checks[:MOST_LISTED]
    )
    proofs = (f"- {span(test)} fails without the change" for test in grade.proving_tests[:MOST_LISTED])
    yield "\n".join([*checks, *proofs])
    if grade.reservations:
        yield "### Reservations"
    for finding in grade.reservations[:MOST_LISTED]:
        yield span(finding.location or finding.dimension) + f"\n\n{fence(_wrapped(finding.issue))}"


def account(history: History) -> str:
    """What the worker said of its accepted work, in lines that suit a commit."""
    work = history.accepted and history.accepted.artifact
    said = work.text if work else ""
    return _wrapped(excerpt(redacted(said, [said.encode()]), DETAIL_LIMIT))


def evidence(history: History) -> str:
    """One sentence on why the work was accepted."""
    facts = ["Accepted by the gate" if history.accepted_by == "gate" else "Approved by a person"]
    if grade := history.accepted and history.accepted.grade:
        passed = sum(result.passed for result in grade.checks)
        checked = f"{passed} of {counted(len(grade.checks), 'check')} passed" if grade.checks else ""
        facts += [score_of(grade), checked, proof_of(grade)]
    return f"{', '.join(filter(None, facts))}."


def _wrapped(text: str) -> str:
    wrapper = textwrap.TextWrapper(ACCOUNT_WIDTH, break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, mask(text).strip().splitlines()))


def _headline(grade: Grade) -> str:
    outcome = OUTCOMES.get(grade.action, "Did not pass")
    return ", ".join(filter(None, (outcome, score_of(grade), sureness(grade.confidence))))


def _advice(finding: Finding) -> str:
    return finding.issue + (finding.fix and f"\nFix: {finding.fix}")


def _remark(grade: Grade) -> str:
    return grade.critique or proof_of(grade) or "The gate found nothing that blocks."
