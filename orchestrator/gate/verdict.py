"""Tier 3: code computes the verdict. Each part of the gate can lower it, and none can raise it."""

from collections.abc import Iterator

from orchestrator.gate.critique import critique, findings
from orchestrator.gate.formats import format_of
from orchestrator.gate.judgement import Format, Judgement
from orchestrator.model.artifact import Artifact
from orchestrator.model.grade import Action, Evidence, Grade
from orchestrator.model.workflow import WorkflowSpec

SEVERITY: tuple[Action, ...] = ("pass", "retry", "escalate", "block")

Objection = tuple[Action, str]
"""Why the work does not pass, and what follows. The reason is empty where the findings already give it."""


def needs_judge(workflow: WorkflowSpec, evidence: Evidence) -> bool:
    """Whether there is a judge, and tier 1 has left it something to decide."""
    return workflow.judge is not None and not any(_rule_out(workflow, evidence))


def decide(
    workflow: WorkflowSpec, artifact: Artifact, evidence: Evidence, judgement: Judgement | None
) -> Grade:
    """The grade of `artifact`. It passes only if nothing objects."""
    form = format_of(workflow.rubric)
    objections = list(_rule_out(workflow, evidence))
    unjudged = workflow.judge is not None and judgement is None and not objections
    # The lower of the two, since an average would let clean rules carry bad work.
    score = min(evidence.rules.subtotal, judgement.score) if judgement else evidence.rules.subtotal
    objections += _weigh(form, score, judgement)
    if unjudged:
        objections.append(("retry", "The judge has given no verdict, so the work cannot pass."))
    if not objections and workflow.min_score is not None and score < workflow.min_score:
        minimum = f"{workflow.min_score:g}"
        objections.append(("retry", f"The score is {score}, under this workflow's min_score of {minimum}."))
    action = max((action for action, _ in objections), key=SEVERITY.index, default=SEVERITY[0])
    return Grade(
        action=action,
        verdict=form.words[action],
        score=0 if unjudged or _failed(evidence) else score,
        evidence="executed" if evidence.checks else "judged" if judgement else "rules",
        artifact_hash=artifact.hash,
        rules=evidence.rules,
        checks=evidence.checks,
        judge=judgement.reply if judgement else None,
        dimensions=judgement.dimensions if judgement else (),
        findings=tuple(findings(evidence, judgement)),
        critique=critique(evidence, judgement, [why for _, why in objections if why]) if objections else "",
    )


def _failed(evidence: Evidence) -> bool:
    return evidence.empty or not all(check.passed for check in evidence.checks)


def _rule_out(workflow: WorkflowSpec, evidence: Evidence) -> Iterator[Objection]:
    """What tier 1 has against the work, which no judge can outrank."""
    rules, found = workflow.rules, evidence.rules
    if evidence.blocked:
        yield "block", "A tool outside the policy was used, which blocks the task."
    if _failed(evidence) or any(broken.rule in rules.must_pass for broken in found.violations):
        yield "retry", ""
    if found.subtotal < rules.judge_from:
        yield (
            "retry",
            f"The rules leave {found.subtotal} of 100, and work under {rules.judge_from} never passes.",
        )


def _weigh(form: Format, score: float, judgement: Judgement | None) -> Iterator[Objection]:
    """What the rubric has against the work."""
    if (band := form.band(score)) != "pass":
        source = "The score is" if judgement else "The rules leave a score of"
        yield band, f"{source} {score}, and a pass needs {form.percent(form.threshold)}."
    if judgement and any(each.score < each.floor for each in judgement.dimensions):
        yield "retry", ""
    if judgement and judgement.objects:
        yield "retry", f"The judge's own verdict is {judgement.reply['verdict']}."
