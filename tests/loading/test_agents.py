"""Aliases, plain functions and `agent:` files."""

from pathlib import Path

import pytest
from support.loading import loaded, workflow, workflow_faults, write

from orchestrator import Orchestrator, OrchestratorError
from orchestrator.agents.roster import BACKENDS
from orchestrator.agents.tools import tools_for
from orchestrator.bundled import WORKFLOWS
from orchestrator.loading.forms import Task, Workflow
from orchestrator.loading.parts import Agent
from orchestrator.loading.task_list import load
from orchestrator.loading.workflows import load_workflow
from orchestrator.model.task import RepoSpec, TaskSpec


def test_a_projects_aliases_hold_in_built_in_workflows():
    write("orchestrator.yaml", "models: {haiku: {use: 'openai:small', base_url: '${URL}', price: 0}}")
    worker = loaded([{"prompt": "x"}], workflow="frugal")[0].workflow.ladder[0].worker
    assert (worker.use, worker.base_url, worker.price.input) == ("openai:small", "${URL}", 0)


def test_an_alias_is_read_in_any_letter_case():
    spec = workflow("models: {Sonnet: 'command:a', My-Own: 'command:b', OPUS: my-own}")
    assert [agent.use for agent in spec.agents] == ["command:a", "command:b", "command:a"]


def test_settings_are_laid_over_an_alias():
    judge = workflow(
        "models: {deep: {use: opus, effort: max, timeout: 9}}\n"
        "judge: {use: deep, effort: low, api_key: '${KEY}'}"
    ).judge
    assert (judge.use, judge.effort, judge.timeout, judge.api_key) == (
        "anthropic:claude-opus-5-6",
        "low",
        9,
        "${KEY}",
    )


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        ("sonet", "Did you mean 'sonnet'?"),
        ("claude-opus-5-6", "Did you mean 'anthropic:claude-opus-5-6'?"),
        ("antropic:x", "Did you mean 'anthropic'?"),
        ("'openai:'", "nothing follows"),
        ("python:mod", "python:MODULE:FUNCTION"),
        ("replay:gone.jsonl", "gone.jsonl does not exist"),
        ("agent:gone.md", "gone.md does not exist"),
        ("{use: opus, efort: low}", "Did you mean 'effort'?"),
        ("{use: opus, price: {input: -1}}", "at least 0"),
        ("a\nmodels: {a: b, b: a}", "a -> b -> a is a cycle"),
    ],
)
def test_a_faulty_agent_is_named(agent, expected):
    [fault] = workflow_faults(f"judge: {agent}")
    assert fault.startswith("flow.yaml:") and expected in fault, fault


@pytest.mark.parametrize("keys", ["api_key: sk-hunter2", "env: {OPENAI_API_KEY: sk-hunter2}"])
def test_a_literal_secret_is_refused_without_being_repeated(keys):
    [fault] = workflow_faults(f"judge: {{use: opus, {keys}}}")
    assert "${ITS_NAME}" in fault and "hunter2" not in fault


@pytest.mark.parametrize(
    ("use", "key", "value"),
    [
        ("command:x", "deny_tools", "Bash"),
        ("command:x", "effort", "high"),
        ("python:a:b", "args", "-x"),
        ("anthropic:m", "env", "{A: b}"),
        ("sonnet", "allowance", "3"),
        ("claude-code:opus", "max_tokens", "9"),
        ("opencode:a/b", "max_turns", "9"),
        ("codex:m", "tools", "[]"),
    ],
)
def test_a_key_that_the_back_end_would_ignore_is_refused(use, key, value):
    [fault] = workflow_faults(f"ladder:\n- worker:\n    use: {use}\n    {key}: {value}")
    assert fault.startswith(f"flow.yaml:4: ladder[0].worker.{key}: has no effect")


def test_an_ignored_key_of_an_alias_is_reported_there_once():
    write("orchestrator.yaml", "models:\n  sonnet: {use: 'command:x', deny_tools: Bash}")
    [fault] = workflow_faults("name: x")
    assert fault.startswith("orchestrator.yaml:2: models.sonnet.deny_tools: has no effect on `command:`")


def test_only_an_agent_files_own_keys_may_go_unused():
    write("a.md", "---\ntools: Read\neffort: low\n---\nReview.")
    local = "models: {sonnet: 'command:x'}\n"
    assert workflow(f"{local}judge: agent:a.md").judge.use == "command:x"
    [fault] = workflow_faults(f"{local}judge: {{use: 'agent:a.md', tools: Read}}")
    assert fault.startswith("flow.yaml:2: judge.tools")


@pytest.mark.parametrize("use", ["command:x", "python:a:b", "replay:r.jsonl"])
@pytest.mark.parametrize("name", sorted(path.stem for path in WORKFLOWS.glob("*.yaml")))
def test_a_built_in_workflow_takes_local_agents(name, use):
    write("r.jsonl", "")
    assert workflow(f"extends: {name}\nmodels: {{haiku: '{use}', sonnet: '{use}', opus: '{use}'}}")
    spec = workflow(f"extends: {name}", overrides={"ladder": use, "judge": use, "tester": use})
    assert {agent.use for agent in spec.agents} == {use}


def test_every_back_end_and_key_is_in_the_table():
    assert {"use"}.union(*(each.settings for each in BACKENDS.values())) == set(Agent.known_keys())


def test_plain_functions_get_stable_distinct_names():
    def run():
        one, two = (lambda request: "1"), (lambda request: "2")
        flow = Workflow(ladder=[one, {"worker": two, "attempts": 2}], judge=one)
        functions = {}
        [spec] = load([Task(prompt="x")], root=Path.cwd(), workflow=flow, functions=functions).workflows
        names = [spec.ladder[0].worker.use, spec.ladder[1].worker.use, spec.judge.use]
        assert [functions[name] for name in names] == [one, two, one]
        return names

    first, second, _ = run()
    assert second == f"{first}#2" and run() == [first, second, first]


def from_file(front):
    write("agents/a.md", f"{front}\nYou review code.\n")
    worker = workflow("ladder: agent:agents/a.md").ladder[0].worker
    assert worker.system == "You review code."
    return worker


@pytest.mark.parametrize(
    "description",
    [
        "Reviews code",
        "Use it: when code changed. Example: 'a",
        'Use it\n<example>\nContext: a change\nmodel: haiku\nuser: "review"\n</example>',
        "|\n  Long text\n  model: haiku",
    ],
)
@pytest.mark.parametrize(
    "tools", ["Read, Grep, Bash(git diff:*)", "\n  - Read\n  - Grep\n  - Bash(git diff:*)"]
)
def test_a_claude_code_file_is_read_whatever_its_description(description, tools):
    worker = from_file(f"---\nname: other\ndescription: {description}\ntools: {tools}\nmodel: opus\n---")
    assert (worker.use, worker.tools) == ("anthropic:claude-opus-5-6", ("Read", "Grep", "Bash(git diff:*)"))


@pytest.mark.parametrize(
    ("model", "use"),
    [
        ("inherit", "anthropic:claude-sonnet-5-6"),
        ("claude-opus-4-8", "anthropic:claude-opus-4-8"),
        ("Claude Haiku 4.5", "anthropic:claude-haiku-5-5"),
        ("anthropic/claude-opus-5", "anthropic:claude-opus-5"),
        ("google/gemini", "opencode:google/gemini"),
    ],
)
def test_the_model_of_an_agent_file(model, use):
    assert from_file(f"---\nmodel: {model}\n---").use == use


def test_a_file_with_no_front_matter_is_all_prompt():
    assert (from_file("").use, from_file("").tools) == ("anthropic:claude-sonnet-5-6", None)


@pytest.mark.parametrize("key", ["permission", "permissions"])
def test_opencode_denials_are_kept(key):
    worker = from_file(
        f"---\ntools:\n  read: true\n  webfetch: false\n{key}:\n  edit: deny\n  bash:\n    '*': deny\n---"
    )
    assert (worker.tools, set(worker.deny_tools)) == (None, {"webfetch", "edit", "write", "bash"})


@pytest.mark.parametrize(
    ("front", "offered"),
    [
        ("permission: {'*': deny, read: allow, edit: ask}", {"read", "edit", "write"}),
        ("permission: {'*': deny, grep: allow, bash: {'git *': allow}}", {"search"}),
        ("tools: {'*': false, read: true}\npermission: {edit: allow}", {"read"}),
        ("permission: deny", set()),
        ("permission: {edit: deny}", {"list", "search", "read", "run_checks"}),
    ],
)
def test_opencode_permissions_decide_the_tools_on_offer(front, offered):
    task = TaskSpec(id="t", prompt="p", repo=RepoSpec(source=".", commit="c"))
    assert {tool.name for tool in tools_for(task, from_file(f"---\n{front}\n---"))} == offered


def test_an_unknown_model_of_an_agent_file_points_at_the_workflows_aliases():
    write("a.md", "---\nmodel: fable\n---\nYou review code.\n")
    [fault] = workflow_faults("judge: agent:a.md")
    assert fault.startswith("a.md: model: 'fable'") and "models: {fable:" in fault


def test_an_agent_with_settings_is_a_rung():
    rungs = [{"use": "haiku", "timeout": 60}, {"use": "opus", "attempts": 2}]
    ladder = load_workflow({"ladder": rungs}, root=Path.cwd()).ladder
    assert ([rung.attempts for rung in ladder], ladder[0].worker.timeout) == ([1, 2], 60)
    assert "Did you mean 'timeout'?" in workflow_faults("ladder: [{use: haiku, timout: 60}]")[0]


def test_denials_that_are_indented_with_tabs_are_kept():
    worker = from_file("---\ntools:\n\twebfetch: false\npermission:\n\tbash: deny\n---")
    assert (worker.tools, worker.deny_tools) == (None, ("webfetch", "bash"))


def test_front_matter_that_never_ends_is_not_taken_for_the_prompt():
    write("a.md", "--- \ntools: Read\nYou review code.\n")
    [fault] = workflow_faults("judge: agent:a.md")
    assert "a.md" in fault and "never ends" in fault


@pytest.mark.parametrize(
    ("name", "value", "refused"),
    [
        ("STRIPE_KEY", "sk_live_0123456789abcdef", True),
        ("DATABASE_URL", "postgresql://me:hunter2@db/app", True),
        ("AUTH_TOKEN", "abc", True),
        ("AWS_SECRET_ACCESS_KEY", "abc", True),
        ("STRIPE_KEY", "${STRIPE_KEY}", False),
        ("SORT_KEY", "name", False),
    ],
)
def test_a_literal_credential_in_an_agents_env_is_refused(name, value, refused):
    task = {
        "prompt": "Do it.",
        "workflow": {"ladder": [{"worker": {"use": "command:cat", "env": {name: value}}}]},
    }
    if refused:
        with pytest.raises(OrchestratorError, match="looks like a secret"):
            Orchestrator().validate(task)
    else:
        assert Orchestrator().validate(task) == 1
