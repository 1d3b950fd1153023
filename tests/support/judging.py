"""Workflows, replies and a scripted judge for the tests of tiers 2 and 3."""

import asyncio
import json
from types import SimpleNamespace

from orchestrator.agents.backend import Backend
from orchestrator.agents.roster import BACKENDS
from orchestrator.gate.judge import judge as judging
from orchestrator.gate.judge.descriptions import probes
from orchestrator.gate.judge.formats import format_of
from orchestrator.loading.rubrics import built_in_rubric
from orchestrator.model.agent import AgentSpec, Reply
from orchestrator.model.artifact import Artifact, FileChange
from orchestrator.model.grade import Baseline, Evidence, Submission
from orchestrator.model.task import TaskSpec
from orchestrator.model.workflow import (
    BlastRadiusSpec,
    BudgetSpec,
    RulesSpec,
    RungSpec,
    WorkflowSpec,
)

RUBRICS = {name: built_in_rubric(name) for name in ("evaluator", "qa", "governance")}
PROBES = tuple(sorted(probes()))


def workflow(rubric="evaluator", must_pass=(), **changes):
    rubric = RUBRICS[rubric] if isinstance(rubric, str) else rubric
    return WorkflowSpec(
        name="test",
        ladder=(RungSpec(worker=AgentSpec(use="anthropic:the-workers-model"), attempts=1),),
        judge=AgentSpec(use="command:judge"),
        rubric=rubric,
        probes=PROBES if rubric.probes else (),
        rules=RulesSpec(
            deductions={}, judge_from=70, blast_radius=BlastRadiusSpec(levels={}), must_pass=must_pass
        ),
        budget=BudgetSpec(usd=1, minutes=1),
    ).replace(**changes)


def evaluator(**scores):
    dimensions = dict.fromkeys(RUBRICS["evaluator"].dimensions, 9) | scores
    finding = {"issue": "Accents are lost", "location": "slug.py:4", "fix": "Normalise first."}
    findings = [{"dimension": name, **finding} for name in scores]
    return {"dimensions": dimensions, "findings": findings, "reasoning": "Traced each path."}


def qa(score=0.9, verdict="pass", **dimensions):
    return {
        "score": score,
        "verdict": verdict,
        "dimensions": dict.fromkeys(RUBRICS["qa"].dimensions, 0.9) | dimensions,
        "differences": ["The title is missing"],
        "suggestions": ["Add a title."],
        "reasoning": "Compared with the bar.",
    }


def governance(score=90):
    return {"score": score, "rationale": "Counted the points.", "missing_items": ["No empty case"]}


PASSING = {"evaluator": evaluator(), "qa": qa(), "governance": governance()}
FAILING = {"evaluator": evaluator(correctness=5), "qa": qa(0.5, "revise"), "governance": governance(60)}


def read(rubric, reply, sources=()):
    rubric = RUBRICS[rubric] if isinstance(rubric, str) else rubric
    return format_of(rubric).read(reply if isinstance(reply, str) else json.dumps(reply), sources)


class Judge:
    """Gives its replies in turn, and keeps the prompts."""

    def __init__(self, *replies):
        self.replies, self.prompts = list(replies), []

    async def __call__(self, prompt):
        self.prompts.append(prompt)
        reply = self.replies.pop(0)
        return (
            reply
            if isinstance(reply, Reply)
            else Reply(text=reply if isinstance(reply, str) else json.dumps(reply))
        )

    def consult(self, work="the work", *, flow=None, report="", evidence=None, sees_images=True, **task):
        if isinstance(work, str):
            artifact, work = Artifact.of_text(work), [FileChange("output.txt", None, work.encode())]
        else:
            artifact = Artifact(kind="patch", hash="tree", text=report, patch=b"patch")
        spec = TaskSpec(id="slug", prompt="Write slugify.", **task)
        submission = Submission(spec, flow or workflow(), artifact, Baseline(), tuple(work))
        kind = BACKENDS[submission.workflow.judge.backend] if submission.workflow.judge else Backend
        backend = SimpleNamespace(sees_images=sees_images, refuses_long_images=kind.refuses_long_images)
        return asyncio.run(judging.Judge(self, backend).review(submission, evidence or Evidence()))
