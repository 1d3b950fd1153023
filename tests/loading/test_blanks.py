"""A blank key counts as left out, so it never weakens the gate."""

import json

import pytest
from support.loading import faults, loaded, tasks, workflow, write

SHARED = """
workflow: {checks: lint, min_score: 90}
defaults:
  checks: pytest
  schema: {type: object}
  files: {a.py: text}
  context: {notes: text}
  rules: {forbidden: sudo, tools: lean-ctx, blast_radius: {max: low}}
"""
PARENT = """
min_score: 90
on_handoff: ./notify.sh
rubric: qa
threshold: 0.9
probes: false
checks: lint
budget: {tokens: 9}
rules: {tools: lean-ctx, blast_radius: {max: low, command: ./radius.sh}}
"""


def under_defaults(keys):
    [each] = loaded(f"{SHARED}tasks:\n- prompt: x\n  {keys}")
    return each.task, each.workflow


def child(keys):
    write("parent.yaml", PARENT)
    return workflow(f"extends: parent.yaml\n{keys}")


@pytest.mark.parametrize(
    "keys",
    [
        *("checks:", "Checks: ~", "schema: null", "files:", "context:", "rules:", "workflow:"),
        *("workflow: {judge: }", "rules: {Forbidden: }", "rules: {tools: }", "rules: {tools: {deny: }}"),
        "rules: {blast_radius: {max: }}",
    ],
)
def test_a_blank_key_of_a_task_keeps_its_default(keys):
    assert under_defaults(keys) == under_defaults("")


def test_a_json_null_keeps_the_default_and_the_files_workflow():
    file = {
        "workflow": "qa",
        "defaults": {"checks": "pytest", "workflow": None},
        "tasks": [{"prompt": "x", "checks": None}],
    }
    [each] = loaded(json.dumps(file), "t.json")
    assert (each.workflow.name, each.task.checks[0].run) == ("qa", "pytest")


def test_a_blank_cell_is_data_and_no_key():
    write("rows.csv", "id,checks\na,\n")
    task, _ = under_defaults("each: rows.csv")
    assert task.checks == under_defaults("")[0].checks


def test_an_empty_list_clears_a_default():
    assert [check.run for check in under_defaults("checks: []")[0].checks] == ["lint"]


def test_a_blank_is_a_value_in_files_schemas_and_hints():
    assert under_defaults("files: {a.py: }")[0].files == {"a.py": b""}
    assert under_defaults("context: {notes: }")[0].context == {"notes": ""}
    assert under_defaults("schema: {const: null}")[0].json_schema == {"const": None}
    assert under_defaults("rules: {tools: {deny: {Bash: }}}")[1].rules.tools.deny == {"Bash": ""}


def test_a_file_that_is_named_like_a_key_replaces_its_default():
    write("b", "from b")
    [task] = tasks("defaults: {files: {rules: {text: a}}}\ntasks: {prompt: x, files: {rules: {from: b}}}")
    assert task.files == {"rules": b"from b"}


def test_a_blank_key_that_is_unknown_is_still_a_fault():
    [fault] = faults(f"{SHARED}tasks:\n- prompt: x\n  chekcs:")
    assert "Did you mean 'checks'?" in fault


@pytest.mark.parametrize(
    "keys",
    [
        *("judge:", "min_score:", "on_handoff:", "threshold:", "probes:", "checks:", "budget: {tokens: }"),
        *("rules: {tools: }", "rules: {tools: {deny: }}", "rules: {blast_radius: {max: , command: }}"),
    ],
)
def test_a_blank_key_of_a_workflow_keeps_its_parents_value(keys):
    assert child(keys) == child("")


def test_a_blank_floor_keeps_the_built_in_one():
    rubric = workflow("rubric: {dimensions: {format_compliance: {floor: }}}").rubric
    assert rubric.dimensions["format_compliance"].floor == 8


@pytest.mark.parametrize("word", ["none", "None"])
def test_the_word_none_removes_a_parents_value(word):
    spec = child(f"judge: {word}\non_handoff: {word}\nrules: {{tools: {word}}}")
    assert (spec.judge, spec.on_handoff, spec.rules.tools) == (None, None, None)


def test_a_task_lifts_its_default_tool_policy_but_not_its_workflows():
    assert under_defaults("rules: {tools: none}")[1].rules.tools is None
    [each] = loaded("prompt: x\nrules: {tools: none}\nworkflow: {rules: {tools: lean-ctx}}")
    assert each.workflow.rules.tools is not None


def test_a_blank_key_beside_a_given_one_keeps_its_default():
    _, flow = under_defaults("rules: {blast_radius: {command: ./radius.sh, max: }}")
    assert (flow.rules.blast_radius.command, flow.rules.blast_radius.max) == ("./radius.sh", "low")
