"""Workflows: which one applies, what it inherits, its rules, rubric and phases."""

import json
import subprocess
from pathlib import Path

import pytest
from support.loading import faults, ids, loaded, workflow, workflow_faults, write
from support.repos import make_repo

from orchestrator.gate.tool_policy import denial
from orchestrator.loading.forms import Workflow
from orchestrator.loading.task_list import load
from orchestrator.loading.workflows import load_workflow

HAIKU, SONNET, OPUS = (f"anthropic:claude-{name}" for name in ("haiku-5-5", "sonnet-5-6", "opus-5-6"))


def named(choice, **options):
    return load_workflow(choice, root=Path.cwd(), **options)


def ladder(spec):
    return [(rung.worker.use, rung.attempts) for rung in spec.ladder]


def test_the_standard_workflow_has_the_documented_numbers():
    spec = named(None)
    assert (spec.name, ladder(spec), spec.judge.use) == ("standard", [(SONNET, 2), (OPUS, 1)], SONNET)
    assert (spec.budget.usd, spec.budget.minutes, spec.rubric.name, spec.probes) == (5, 60, "evaluator", ())
    rules = spec.rules
    assert list(rules.deductions.values()) == [15, 15, 15, 40, 40] and rules.judge_from == 70
    assert rules.must_pass == ("schema", "required_fields", "permissions") and rules.blast_radius.max is None
    levels = {name: (reach.direct, reach.transitive) for name, reach in rules.blast_radius.levels.items()}
    assert levels == {"medium": (5, 30), "high": (15, 100), "critical": (30, 200)}


def test_the_other_built_ins():
    assert ladder(named("frugal"))[0] == (HAIKU, 2)
    assert (named("qa").rubric.threshold, len(named("qa").probes)) == (0.8, 9)
    governance = named("governance")
    assert (governance.rules.must_pass, governance.rules.blast_radius.max) == ((), "medium")
    login = named("claude-code")
    assert ladder(login) == [("claude-code:sonnet", 2), ("claude-code:opus", 1)]
    assert login.judge.use == "claude-code:sonnet"


def test_the_nearest_choice_wins():
    def names(text, **options):
        return [each.workflow.name for each in loaded(text, **options)]

    text = "workflow: qa\ntasks: [{prompt: a}, {prompt: b, workflow: frugal}]"
    assert names("prompt: a") == ["standard"]
    write("orchestrator.yaml", "name: ours")
    assert names("prompt: a") == ["ours"]
    assert names(text) == ["qa", "frugal"]
    assert names(text, workflow="governance") == ["governance"] * 2


def test_the_project_file_is_found_at_the_git_root(monkeypatch, tmp_path):
    write("project/orchestrator.yaml", "name: ours")
    subprocess.run(["git", "init", "-q", "project"], check=True)
    monkeypatch.chdir(write("project/deep/file", "").parent)
    assert load_workflow(None, root=tmp_path / "elsewhere").name == "ours"


def test_keys_replace_while_rules_and_budget_merge():
    write(
        "team/base.yaml",
        "ladder: command:./w.sh\nbudget: {tokens: 9}\nrules: {deductions: {schema: 20}}\non_handoff: ./n.sh",
    )
    spec = workflow(
        "extends: team/base.yaml\njudge: none\nbudget: {usd: 1}\n"
        "rules: {forbidden: rm, deductions: {permissions: 50}}"
    )
    assert (ladder(spec), spec.ladder[0].worker.dir, spec.on_handoff.dir) == (
        [("command:./w.sh", 1)],
        "team",
        "team",
    )
    assert spec.judge is None and spec.budget.model_dump() == {"usd": 1, "minutes": 60, "tokens": 9}
    assert spec.rules.forbidden == ("rm",) and "schema" in spec.rules.must_pass
    assert (spec.rules.deductions["schema"], spec.rules.deductions["permissions"]) == (20, 50)


def test_an_empty_workflow_file_gets_a_warning():
    [warning] = load([{"prompt": "x"}], root=Path.cwd(), workflow=write("flow.yaml", "")).warnings
    assert "flow.yaml is empty" in warning


def test_a_cycle_of_extends_is_refused():
    write("other.yaml", "extends: ./flow.yaml")
    [fault] = workflow_faults("extends: other.yaml")
    assert fault.startswith("other.yaml:1") and "flow.yaml -> other.yaml -> flow.yaml" in fault


def test_a_tasks_rules_add_and_the_workflows_checks_come_first():
    first, second, third = loaded(
        """
        workflow: {checks: pytest a, rules: {tools: {deny: [bash]}}}
        tasks:
          - {prompt: a, checks: pytest b, rules: {forbidden: sudo, must_pass: [], tools: {deny: {web*: no}}}}
          - {prompt: b}
          - {prompt: c, rules: {must_pass: schema}}
        """
    )
    assert [(check.name, check.run) for check in first.task.checks] == [
        ("pytest", "pytest a"),
        ("pytest-2", "pytest b"),
    ]
    rules = first.workflow.rules
    assert rules.forbidden == ("git push --force", "sudo") and len(rules.must_pass) == 3
    assert rules.tools.deny == {"bash": "", "web*": "no"}
    assert second.workflow is third.workflow


def test_the_lean_ctx_preset_names_replacements():
    tools = workflow("rules: {tools: {preset: lean-ctx, allow: todo*}}").rules.tools
    assert "ctx_shell" in denial("Bash", tools.allow, tools.deny)
    assert "gh" in denial("mcp__github__create_issue", tools.allow, tools.deny)
    assert not any(denial(tool, tools.allow, tools.deny) for tool in ("mcp__lean-ctx__ctx_read", "TodoWrite"))


def no_swearing(work):
    return []


def test_custom_rules_come_from_a_file_or_from_python():
    write("house.py", "def no_tabs(work): return []")
    [rule] = workflow("rules: {custom: python:house:no_tabs, must_pass: no_tabs}").rules.custom
    assert (rule.name, rule.deduction) == ("no_tabs", 40)
    functions = {}
    [rule] = named(
        Workflow(rules={"custom": {"use": no_swearing, "deduction": 5}}), functions=functions
    ).rules.custom
    assert (rule.name, rule.deduction, functions[rule.use]) == ("no_swearing", 5, no_swearing)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("ladder: [{worker: sonnet, attempts: true}]", "expected a whole number"),
        ("ladder: [{worker: sonnet, attempts: 0}]", "must be at least 1"),
        ("ladder: [{worker: sonnet, attempts: 1.5}]", "expected a whole number"),
        ("ladder: [{worker: sonnet, atempts: 1}]", "Did you mean 'attempts'?"),
        ("ladder: []", "has no rung"),
        ("budget: {usd: .nan}", "expected a number"),
        ("budget: {usd: NaN}", "finite"),
        ("budget: {minutes: inf}", "finite"),
        ("budget: {usd: -1}", "more than 0"),
        ("rules: {must_pass: [shema]}", "Did you mean 'schema'?"),
        ("rules: {deductions: {shema: 1}}", "Did you mean 'schema'?"),
        ("rules: {deductions: {schema: 101}}", "at most 100"),
        ("rules: {tools: lean}", "Did you mean 'lean-ctx'?"),
        ("rules: {blast_radius: huge}", "is not allowed"),
        ("rules: {custom: python:nowhere:f}", "nowhere"),
        ("rules: {custom: {use: 'python:json:loads', name: schema}}", "built-in rule"),
        ("extends: frugl", "Did you mean 'frugal'?"),
        ("rubric: evalutor", "Did you mean 'evaluator'?"),
        ("rubric: gone.yaml", "does not exist"),
        ("rubric: {dimensions: {tone: Is it kind?}}", "`floor` is missing"),
        ("rubric: {dimensions: {tone: {floor: 70}}}", "from 1 to 10"),
        ("rubric: {format: qa, threshold: 80}", "from 0 to 1"),
        ("rubric: {format: qa, retry_from: 0.9}", "above `threshold`"),
        ("rubric: {format: qa, dimensions: {Tone: a, tone: b}}", "'Tone' is given twice"),
        ("models: {Opus: haiku, opus: sonnet}", "'Opus' is given twice"),
        ("threshold: 0.9", "has floors"),
        ("min_score: 101", "at most 100"),
        ("probes: [hung_comand]", "Did you mean 'hung_command'?"),
        ("sandbox: maybe", "Choose from: auto, required, off"),
        ("phases: [{name: a, instructions: x, read_only: true}]", "the last phase delivers the work"),
        ("phases: [{name: a, instructions: x}, {name: a, instructions: y}]", "another phase"),
    ],
)
def test_a_faulty_key_is_named_with_its_line(keys, expected):
    [fault] = workflow_faults(f"name: x\n{keys}")
    assert fault.startswith("flow.yaml:2: ") and expected in fault, fault


def test_a_json_true_is_no_number():
    assert (
        "expected a number, not true"
        in faults([{"prompt": "x"}], workflow={"ladder": {"worker": "opus", "attempts": True}})[0]
    )


def test_the_gate_settings():
    spec = workflow(
        "rubric: qa\nthreshold: 0.9\nprobes: [flaky_test]\nmin_score: 85\nsandbox: off\nsubagents: code-*"
    )
    assert (spec.rubric.threshold, list(spec.probes), spec.min_score) == (0.9, ["flaky_test"], 85)
    assert (spec.sandbox, spec.subagents) == ("off", ("code-*",))
    assert len(workflow("probes: true").probes) == 9 and workflow("rubric: qa\nprobes: no").probes == ()


def test_overrides_are_laid_last_and_a_threshold_stays_with_its_rubric():
    text = "rubric: qa\nthreshold: 0.9"
    spec = workflow(text, overrides={"judge": "none", "threshold": 0.3})
    assert (spec.judge, spec.rubric.threshold, spec.rubric.retry_from) == (None, 0.3, 0.3)
    assert workflow(text, overrides={"rubric": "governance"}).rubric.threshold == 70


def test_a_users_rubric_is_a_path_or_a_mapping():
    keys = "{dimensions: {tone: {description: Kind?, floor: 8, levels: {10: Warm}}}}"
    write("tone.yaml", keys)
    rubric = workflow("rubric: tone.yaml").rubric
    assert (rubric.name, rubric.instructions, list(rubric.dimensions)) == ("tone", "", ["tone"])
    assert rubric.dimensions["tone"].levels == {"10": "Warm"}
    assert workflow(f"rubric: {keys}").rubric.dimensions == rubric.dimensions
    assert workflow("rubric: {format: qa, instructions: Be brief}").rubric.threshold == 0.8


def test_a_dimension_is_read_in_any_letter_case():
    [(name, ours)] = workflow(
        "rubric: {dimensions: {Format Compliance: {floor: 9}}}"
    ).rubric.dimensions.items()
    assert (ours.floor, ours.description) == (9, named(None).rubric.dimensions[name].description)


def test_an_opencode_rules_file_is_a_workflow():
    scoring = {
        "tier1": {
            "schema_valid_deduction": 10,
            "blast_radius_high_deduction": 0,
            "subtotal_threshold": 60,
            "x": 1,
        },
        "tier2": {"enabled": True, "judge_prompt": "Score {it}."},
        "thresholds": {"pass": 80, "retry": 50, "escalation": 45, "max_attempts": 4},
    }
    spec = workflow(json.dumps({"version": 1, "rules": [], "scoring": scoring}), ".opencode/rules/rules.json")
    assert ladder(spec) == [(SONNET, 3), (OPUS, 1)] and spec.rules.must_pass == ()
    assert list(spec.rules.deductions.values()) == [10, 15, 15, 40, 0] and spec.rules.judge_from == 60
    rubric = spec.rubric
    assert (rubric.format, rubric.instructions, rubric.threshold, rubric.retry_from) == (
        "governance",
        "Score {it}.",
        80,
        45,
    )
    assert workflow('{"scoring": {"tier2": {"enabled": false}}}', "rules.json").judge is None
    [fault] = workflow_faults('{"scoring": {"thresholds":\n{"max_attempts": 0}}}', "rules.json")
    assert fault.startswith("rules.json:2: scoring.thresholds.max_attempts")


PHASED = """
    workflow: {extends: plan-execute-review, checks: lint}
    tasks:
      - {id: first, prompt: x, workflow: standard}
      - {id: fix, prompt: Fix it., type: code, output: a.py,
         checks: pytest, criteria: Fast, reference: secret, needs: first}
      - {id: after, prompt: x, needs: fix, workflow: standard}
"""


def test_phases_become_a_chain_that_ends_in_the_tasks_own_id():
    _, plan, execute, review, after = loaded(PHASED)
    assert [each.task.id for each in (plan, execute, review)] == ["fix/plan", "fix/execute", "fix"]
    assert review.task.needs == ("first", "fix/plan", "fix/execute") and after.task.needs == ("fix",)
    assert (execute.task.continues, review.task.continues) == (None, "fix/execute")
    assert all("Fix it." in each.task.prompt for each in (plan, execute, review))
    assert (plan.workflow.rubric.name, review.workflow.rubric.name) == ("qa", "evaluator")


def test_a_plan_is_a_document_and_the_review_is_gated_as_the_work():
    _, plan, _, review, _ = (each.task for each in loaded(PHASED))
    assert (plan.read_only, plan.type, plan.checks, plan.output, plan.reference) == (
        True,
        "document",
        (),
        None,
        None,
    )
    assert "Fast" in plan.prompt and "Fast" not in plan.criteria
    assert (review.read_only, review.output, review.criteria[0]) == (False, "a.py", "Fast")
    assert [check.name for check in review.checks] == ["lint", "pytest"]


def test_a_limit_counts_whole_tasks_and_phases_can_be_overridden_away():
    assert ids(PHASED, limit=2) == ["first", "fix/plan", "fix/execute", "fix"]
    assert ids(PHASED, overrides={"phases": []}) == ["first", "fix", "after"]


def test_a_batched_worker_is_refused_for_each_task_with_a_repository():
    change = {"prompt": "x", "repo": "https://example.com/r.git", "base": "0" * 40}
    batched = {"ladder": {"use": "sonnet", "batch": True}}
    problems = faults([change, {"prompt": "y"}, change], workflow=batched)
    assert [each.partition(":")[0] for each in problems] == ["task 1", "task 3"]
    assert "Remove `batch` from the workers" in problems[0]
    assert loaded([change], workflow={"judge": batched["ladder"]})


@pytest.mark.parametrize(
    ("choice", "checks", "setup"),
    [
        (None, ["lint", "tests"], ("install",)),
        ("claude-code", ["lint", "tests"], ("install",)),
        ({"judge": "none", "repo_checks": ["more", "tests"]}, ["lint", "more", "tests"], ("install",)),
        ({"checks": ["own"], "setup": ["other"]}, ["own", "lint", "tests"], ("other",)),
        ({"checks": [], "repo_checks": [], "setup": []}, [], ()),
        ({"extends": "orchestrator.yaml", "repo_checks": ["more"]}, ["lint", "more"], ("install",)),
    ],
)
def test_how_the_project_is_installed_and_tested_holds_under_every_workflow(choice, checks, setup):
    make_repo(Path(), {"orchestrator.yaml": "{checks: [lint], repo_checks: [tests], setup: [install]}"})
    given = [{"prompt": "Change it.", "repo": "."}, {"prompt": "Write a poem."}]
    change, poem = (each.task for each in load(given, root=Path.cwd(), workflow=choice))
    assert ([check.run for check in change.checks], change.setup) == (checks, setup)
    assert "tests" not in [check.run for check in poem.checks] and not poem.setup


def test_opting_out_of_the_sandbox_leaves_the_gate_the_same():
    plain, out = (
        named({role: {"use": "command:cat", **keys} for role in ("judge", "tester")})
        for keys in ({}, {"sandbox": False})
    )
    assert out.tester.agent.unconfined and plain.gate_hash == out.gate_hash
