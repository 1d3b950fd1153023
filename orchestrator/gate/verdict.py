"""Computes the verdict and the findings. Rules, checks and judge can each only lower the verdict."""

from collections.abc import Iterator

from orchestrator.gate.critique import EMPTY, HIDDEN, critique
from orchestrator.gate.judge.formats import Format, Judgement, format_of
from orchestrator.model.artifact import Artifact
from orchestrator.model.grade import (
    MIN_CONFIDENCE,
    MIN_SCORE,
    UNPROVED,
    UNSEEN,
    Action,
    Evidence,
    Finding,
    Grade,
)
from orchestrator.model.text import excerpt
from orchestrator.model.workflow import NEW_SECRETS, WorkflowSpec

SEVERITY: tuple[Action, ...] = ("pass", "sign_off", "ask", "retry", "escalate", "block")

Objection = tuple[Action, str]
"""Why the work does not pass, and what follows. The reason is empty where the findings already give it."""

ISSUE_LIMIT = 600

TESTED = "The work failed independent testing, whose details are withheld. Check it against the task again."


def needs_judge(workflow: WorkflowSpec, evidence: Evidence) -> bool:
    """Whether there is a judge, and the rules and checks have not already failed the work."""
    return workflow.judge is not None and not is_ruled_out(workflow, evidence)


def is_ruled_out(workflow: WorkflowSpec, evidence: Evidence) -> bool:
    return any(_rule_out(workflow, evidence))


def decide(
    workflow: WorkflowSpec, artifact: Artifact, evidence: Evidence, judgement: Judgement | None
) -> Grade:
    """The grade of `artifact`. It passes only if nothing objects."""
    reply_format = format_of(workflow.rubric)
    objections = list(_rule_out(workflow, evidence))
    unjudged = workflow.judge is not None and judgement is None and not objections
    # The lower of the two, since an average would let clean rules carry bad work.
    score = min(evidence.rules.subtotal, judgement.score) if judgement else evidence.rules.subtotal
    objections += _weigh(reply_format, score, judgement)
    if unjudged:
        objections.append(("retry", "The judge has given no verdict, so the work cannot pass."))
    found = list(findings(evidence, judgement))
    if not objections and workflow.min_score is not None and score < workflow.min_score:
        found.insert(0, _under_minimum(score, workflow.min_score, judgement))
        objections.append(("retry", found[0].issue))
    if not objections and judgement and (doubt := _doubt(judgement, workflow.min_confidence)):
        found.insert(0, doubt)
        objections.append(("retry" if judgement.findings else "ask", doubt.issue))
    if evidence.sign_off and not objections:
        tests = excerpt(", ".join(each.test for each in evidence.sign_off), ISSUE_LIMIT)
        objections.append(("sign_off", f"A person must sign off on the change to what these expect: {tests}"))
    action = max((action for action, _ in objections), key=SEVERITY.index, default=SEVERITY[0])
    tests_run = (*run.passed, *run.failed) if (run := evidence.independent) else ()
    return Grade(
        action=action,
        verdict=reply_format.words.get(action, "unsure" if action == "ask" else action),
        score=0 if unjudged or _failed(evidence) or evidence.objecting_tests else score,
        evidence="executed" if evidence.checks or tests_run else "judged" if judgement else "rules",
        artifact_hash=artifact.hash,
        rules=evidence.rules,
        checks=evidence.checks,
        judge=judgement.reply if judgement else None,
        dimensions=judgement.dimensions if judgement else (),
        findings=tuple(found),
        critique=critique(evidence, judgement, [why for _, why in objections if why]) if objections else "",
        # An old test that no longer holds does tell the change from no change, so that is not denied.
        proved=None if evidence.sign_off and not evidence.proved else evidence.proved,
        proving_tests=evidence.proving_tests,
        sign_off=evidence.sign_off,
        independent_tests=len(tests_run),
        set_aside=sum(each.set_aside for each in evidence.disputed),
        stopped_by_tester=bool(evidence.objecting_tests),
        disputed=evidence.disputed,
        empty=evidence.empty,
        confidence=judgement.confidence if judgement else None,
        open_choice=judgement.open_choice if judgement else None,
    )


def _under_minimum(score: float, minimum: float, judgement: Judgement | None) -> Finding:
    issue = f"The score is {score}, under this workflow's min_score of {minimum:g}."
    if judgement and len(judgement.dimensions) > 1:
        issue += f" The judge gave {', '.join(f'{each.name} {each.score}' for each in judgement.dimensions)}."
    return Finding(dimension=MIN_SCORE, issue=issue)


def _doubt(judgement: Judgement, minimum: float) -> Finding | None:
    if judgement.confidence is None or judgement.confidence >= minimum:
        return None
    issue = f"The judge's confidence is {judgement.confidence}, under the min_confidence of {minimum:g}."
    return Finding(dimension=MIN_CONFIDENCE, issue=issue)


def _failed(evidence: Evidence) -> bool:
    return evidence.empty or not all(check.passed for check in evidence.checks)


def _rule_out(workflow: WorkflowSpec, evidence: Evidence) -> Iterator[Objection]:
    """The reasons to fail the work that come from rules and checks. No judge can overrule them."""
    rules, found = workflow.rules, evidence.rules
    if evidence.blocked:
        yield "block", "A tool outside the policy was used, which blocks the task."
    must_pass = (*rules.must_pass, NEW_SECRETS)
    if _failed(evidence) or any(broken.rule in must_pass for broken in found.violations):
        yield "retry", ""
    if evidence.objecting_tests:
        yield "escalate", TESTED
    if evidence.lacks_proof:
        yield "retry", UNPROVED
    if found.subtotal < rules.judge_from:
        yield (
            "retry",
            f"The rules leave {found.subtotal} of 100, and work under {rules.judge_from} never passes.",
        )


def _weigh(reply_format: Format, score: float, judgement: Judgement | None) -> Iterator[Objection]:
    """The reasons to fail the work that come from its score and the judgement."""
    if (band := reply_format.band(score)) != "pass":
        source = "The score is" if judgement else "The rules leave a score of"
        yield band, f"{source} {score}, and a pass needs {reply_format.percent(reply_format.threshold)}."
    if judgement and any(each.score < each.floor for each in judgement.dimensions):
        yield "retry", ""
    if judgement and any(each.blocking for each in judgement.findings):
        yield "retry", ""
    if judgement and judgement.objects:
        yield "retry", f"The judge's own verdict is {judgement.reply['verdict']}."


def findings(evidence: Evidence, judgement: Judgement | None) -> Iterator[Finding]:
    """The judge's findings, then those of the checks and the rules."""
    if judgement:
        yield from judgement.findings
        for name in judgement.unseen:
            yield Finding(
                dimension=UNSEEN, issue="The judge could not see this file.", location=name, blocking=False
            )
    if evidence.empty:
        yield Finding(dimension="completeness", issue=EMPTY)
    if evidence.lacks_proof:
        yield Finding(dimension="proof", issue=UNPROVED)
    if count := evidence.objecting_tests:
        yield Finding(dimension="tester", issue=f"The work fails {count} of the independent tests.")
    for check in evidence.checks:
        if check.hidden and not check.passed:
            yield Finding(dimension="check:hidden", issue=HIDDEN)
        elif not check.passed:
            issue = f"The check failed.\n{excerpt(check.output.strip(), ISSUE_LIMIT)}"
            yield Finding(dimension=f"check:{check.name}", issue=issue.strip())
    for broken in evidence.rules.violations:
        yield Finding(dimension=f"rule:{broken.rule}", issue=excerpt(broken.detail, ISSUE_LIMIT))
