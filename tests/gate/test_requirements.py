"""What a worker is told of the rubric, which rubric a task gets, and the reasons for `min_score`."""

import json

import pytest
from support.judging import evaluator
from support.loading import faults, loaded, write
from support.scripted import Script, drafts, ladder, run_one

from orchestrator import Orchestrator


def first_prompt(workflow={}, **task):  # noqa: B006
    worker = Script("Done.")
    run_one(ladder(worker, worker, Script(json.dumps(evaluator()))) | workflow, **task)
    return worker.requests[0].prompt


def test_the_worker_is_told_each_dimension_and_floor_for_its_type_of_work():
    prompt = first_prompt(type="document")
    assert "code_quality, at least 6. Is it well written" in prompt
    assert "format_compliance, at least 8." in prompt
    assert "It needs 0.9 overall" in first_prompt({"rubric": "qa", "threshold": 0.9})
    assert "at least" not in first_prompt({"judge": "none"}, checks=["true"])


def test_the_worker_is_not_told_the_judges_instructions():
    assert "is 42" not in first_prompt({"rubric": {"instructions": "The answer is 42."}})


def test_the_workers_of_a_table_share_their_system_prompt():
    worker = Script("Done.")
    task = {"prompt": "Classify.", "context": {"guide": "Be fair."}, "checks": ["true"]}
    with Orchestrator() as o:
        o.run(
            task | {"each": str(write("rows.csv", "word\nup\ndown\n"))}, workflow=ladder(worker, worker, None)
        )
    one, two = (request.content for request in worker.requests)
    assert one.system == two.system and "Classify." in one.system and "Be fair." in one.system
    assert one.body != two.body


def test_a_failure_on_min_score_gives_the_score_the_limit_and_the_findings():
    worker = Script(drafts)
    log = run_one(ladder(worker, worker, Script(json.dumps(evaluator(correctness=7))), min_score=90))
    for text in (worker.requests[1].prompt, log.reason):
        assert "The score is 85, under this workflow's min_score of 90" in text and "Accents are lost" in text


def test_a_rubric_may_be_given_by_type_and_other_types_keep_the_parents():
    rubric = {"document": "qa", "api-response": {"name": "own", "instructions": "Check the status."}}
    tasks = [{"prompt": kind, "type": kind} for kind in ("document", "api_response", "code")]
    found = loaded(tasks, workflow={"extends": "governance", "rubric": rubric, "threshold": 0.9})
    rubrics = [(each.workflow.rubric.name, each.workflow.rubric.threshold) for each in found]
    assert rubrics == [("qa", 0.9), ("own", None), ("governance", 70)]
    assert found[0].workflow.probes and not found[1].workflow.probes


@pytest.mark.parametrize(
    ("rubric", "words"),
    [({"code": "qa", "docment": "qa"}, "'document'"), ({"document": "q"}, "unknown rubric")],
)
def test_a_fault_in_the_rubric_of_any_type_is_reported(rubric, words):
    [problem] = faults([{"prompt": "x"}], workflow={"rubric": rubric})
    assert words in problem
