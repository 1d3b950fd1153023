import http.server
import threading
from pathlib import Path

import pytest
from support.examining import broken, check, examine, repository, task, workflow

from orchestrator.gate.gate import would_grade
from orchestrator.gate.requirements import ground_rules
from orchestrator.gate.rules.headings import sections, title
from orchestrator.gate.syntax import MAX_DEPTH
from orchestrator.gate.verdict import needs_judge
from orchestrator.model.agent import AgentSpec, ToolCall
from orchestrator.model.errors import SetupError
from orchestrator.model.grade import Baseline

ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


def wrote(*paths):
    return tuple(ToolCall(name="Write", writes=(path,)) for path in paths)


def ran(command):
    return (ToolCall(name="Bash", command=command),)


def own(use="python:given:rule", deduction=10):
    return [{"name": "mine", "use": use, "deduction": deduction}]


@pytest.mark.parametrize(
    ("name", "text", "valid"),
    [
        ("a.json", '\ufeff{"a": 1}', True),
        ("a.json", '{"a": 1,}', False),
        ("a.json", "[NaN]", False),
        ("a.json", "[" * 100_000, False),
        ("a.json", "1" * 10_000, False),
        ("a.yaml", "a: !Ref b\n---\nc: &d 1\ne: *d", True),
        ("a.yml", "a: [", False),
        ("a.yaml", "a: &a [*a]", False),
        ("a.yaml", "[" * MAX_DEPTH + "]" * MAX_DEPTH, True),
        ("a.yaml", "[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1), False),
        ("a.yaml", "[" * 100_000, False),
        ("a.yaml", ALIAS_BOMB, False),
        ("a.py", "x = '\\d'", True),
        ("a.py", "def f(:", False),
        ("a.py", "x = 1\0", False),
        ("a.py", "-" * 100_000 + "1", False),
        ("a.py", "1" + "+1" * 100_000, False),
        ("a.txt", "def f(:", True),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_file_must_parse_as_its_extension_says(name, text, valid):
    assert examine(task(output=name), text).rules.subtotal == (100 if valid else 85)


def test_an_api_response_is_json_unless_its_name_says_otherwise():
    assert "not valid JSON" in broken(examine(task(type="api_response"), "Sure!"))["schema"]
    assert not broken(examine(task(type="api_response", output="a.xml"), "<a/>"))


def test_a_rule_deducts_once_and_lists_every_place():
    evidence = examine(task(), {"a.json": "{", "b.py": "(", "c.json": "{}"})
    assert evidence.rules.subtotal == 85
    assert [line.split(":")[0] for line in broken(evidence)["schema"].splitlines()] == ["a.json", "b.py"]


def test_files_that_are_not_meant_to_parse_are_left_alone():
    spec = task(repo=repository({"old.json": "// note\n{}"}))
    work = {"old.json": "// new\n{}", "tsconfig.json": "{,}", "tests/bad.json": "{", "templates/a.yaml": "{{"}
    assert not broken(examine(spec, work))


def test_the_json_schema_names_each_failing_value():
    wanted = {"properties": {"n": {"type": "integer"}, "day": {"type": "string"}}, "required": ["id"]}
    detail = broken(examine(task(json_schema=wanted), '{"n": "1"}'))["schema"]
    assert "$.n" in detail and "'id' is a required" in detail
    assert not broken(examine(task(json_schema=wanted, output="a.yaml"), "id: 1\nday: 2020-01-01"))
    assert broken(examine(task(json_schema=wanted, output="a.json"), {"other.json": '{"id": 1}'}))
    assert broken(examine(task(json_schema=False), "{}"))


def test_data_too_deep_to_validate_breaks_the_rule():
    assert broken(examine(task(json_schema={"items": {"$ref": "#"}}), "[" * 600 + "]" * 600))


def test_a_remote_ref_is_never_fetched():
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        with pytest.raises(SetupError, match="Nothing is fetched"):
            examine(task(json_schema={"$ref": f"http://127.0.0.1:{server.server_port}/s"}), "{}")
        server.shutdown()
    assert asked == []


@pytest.mark.parametrize(
    ("value", "present"),
    [
        *((value, True) for value in ('{"b": 0}', '{"b": false}', '[{"b": 1}, {"b": 2}]')),
        *(
            (value, False)
            for value in ('{"b": " "}', '{"b": null}', '{"b": []}', '[{"b": 1}, {}]', "[]", "1")
        ),
    ],
)
def test_a_required_field_must_hold_something(value, present):
    evidence = examine(task(required_fields=("a.b",)), f'{{"a": {value}}}')
    assert evidence.rules.subtotal == (100 if present else 85)


@pytest.mark.parametrize(
    ("text", "present"),
    [
        ("## 2. risks:\nFew.", True),
        ("Risks\n-----\nFew.", True),
        ("# Risks\n## Fire\nSome.", True),
        ("<h2>Risks</h2><p>Few.</p>", True),
        ("**Risks**\nFew.", True),
        ("# Risks\n\n# Plan\nGo.", False),
        ("There are no Risks.", False),
        ("```\n# Risks\nFew.\n```", False),
    ],
)
def test_a_document_needs_each_heading_with_text_under_it(text, present):
    assert bool(broken(examine(task(type="document", required_fields=("Risks",)), text))) != present


def test_files_must_first_be_written_in_order():
    flow = workflow(writing_order=["*port*", "*service*", "tests/"])
    right = wrote("a/port.py", "notes.md", "a/service.py", "tests/test_port.py", "a/port.py")
    assert examine(task(), "x", flow, right).rules.subtotal == 100
    evidence = examine(task(), "x", flow, wrote("a/service.py", "a/port.py"))
    assert evidence.rules.subtotal == 85
    assert "a/port.py (*port*) was first written after a/service.py" in broken(evidence)["writing_order"]


def test_forbidden_patterns_cover_commands_and_added_text_only():
    flow, spec = workflow(forbidden=["rm -rf"]), task(repo=repository({"a.sh": "rm -rf old\n"}))
    assert not broken(examine(spec, {"a.sh": "ls\nrm -rf old\n"}, flow))
    evidence = examine(spec, {"a.sh": "rm -rf old\nls\nrm -rf new\n"}, flow, ran("rm -rf x"))
    assert evidence.rules.subtotal == 60
    assert "a.sh:3" in broken(evidence)["permissions"] and "`rm -rf x`" in broken(evidence)["permissions"]


def test_a_document_may_quote_a_forbidden_command():
    flow, spec = workflow(forbidden=["rm -rf"]), task(type="document")
    assert not broken(examine(spec, "Never rm -rf.", flow, ran("ls")))
    assert broken(examine(spec, "Fine.", flow, ran("rm -rf x")))


def test_a_denied_tool_blocks_even_empty_work_but_built_in_tools_are_free():
    flow = workflow(tools={"allow": {"lean-ctx_*": ""}, "deny": {"read": "ctx_read"}})
    evidence = examine(task(), "", flow, (ToolCall(name="Read"),))
    assert evidence.blocked and evidence.empty and "ctx_read" in broken(evidence)["permissions"]
    assert not examine(task(), "x", flow, (ToolCall(name="read", builtin=True),)).blocked


def test_a_rule_with_nothing_to_go_on_is_not_shown_as_met():
    radius = workflow().rules.blast_radius.model_dump() | {"max": "medium"}
    flow = workflow(writing_order=["a", "b"], tools={"deny": {"bash": ""}}, blast_radius=radius)
    assert examine(task(), "x", flow).rules.not_checked == ("writing_order", "permissions", "blast_radius")
    assert examine(task(), "x").rules.not_checked == ()


@pytest.mark.parametrize(
    ("users", "most", "level", "subtotal"),
    [
        (4, "low", "LOW", 100),
        (5, "low", "MEDIUM", 60),
        (14, "medium", "MEDIUM", 100),
        (15, "medium", "HIGH", 60),
        (29, "high", "HIGH", 100),
        (30, "high", "CRITICAL", 60),
    ],
)
def test_blast_radius_deducts_only_above_its_max(users, most, level, subtotal):
    files = {f"user{n}.py": "from core import f\nf()\n" for n in range(users)}
    spec = task(repo=repository(files | {"core.py": "def f():\n    return 1\n"}))
    flow = workflow(blast_radius=workflow().rules.blast_radius.model_dump() | {"max": most})
    evidence = examine(spec, {"core.py": "def f():\n    return 2\n"}, flow)
    assert evidence.rules.subtotal == subtotal
    assert level in evidence.facts[0] and "user0.py" in evidence.facts[0]


@pytest.mark.parametrize(
    ("deduction", "subtotal", "asked"), [(30, 70, True), (31, 69, False), (150, 0, False)]
)
def test_the_judge_is_asked_from_70_and_the_subtotal_stops_at_0(deduction, subtotal, asked):
    flow = workflow(custom=own(deduction=deduction)).replace(judge=AgentSpec(use="command:true"))
    evidence = examine(task(), "x", flow, functions={"python:given:rule": lambda work: ["here"]})
    assert (evidence.rules.subtotal, needs_judge(flow, evidence)) == (subtotal, asked)


def test_checks_run_after_a_rule_is_broken_but_not_on_empty_work():
    assert examine(task("true", output="a.json"), "{").checks[0].passed
    assert examine(task("true"), " \n").checks == ()


def test_a_users_rule_is_loaded_from_beside_the_file():
    Path("house.py").write_text(
        "def no_todo(work):\n    yield from (c.path for c in work.changes if b'TODO' in c.after)\n"
    )
    flow = workflow(custom=own("python:house:no_todo"))
    assert broken(examine(task(output="a.md"), "TODO", flow)) == {"mine": "a.md"}
    assert not broken(examine(task(), "done", flow))
    with pytest.raises(SetupError, match="mine cannot be loaded"):
        examine(task(), "done", workflow(custom=own("python:house:no_such")))


def test_a_users_rule_may_be_async_or_have_nothing_to_go_on():
    async def rule(work):
        return None if work.tool_calls is None else "one place"

    flow, functions = workflow(custom=own()), {"python:given:rule": rule}
    assert examine(task(), "x", flow, functions=functions).rules.not_checked == ("mine",)
    assert broken(examine(task(), "x", flow, (), functions)) == {"mine": "one place"}


@pytest.mark.parametrize(
    "rule", [lambda work: 1 / 0, lambda work: exit(0), lambda work: False, lambda work: next(iter(()))]
)
def test_a_rule_that_breaks_pauses_the_task(rule):
    with pytest.raises(SetupError, match="The rule mine"):
        examine(task(), "x", workflow(custom=own()), functions={"python:given:rule": rule})


def test_a_task_that_nothing_would_grade_is_told_apart():
    assert not would_grade(task(), workflow()) and not would_grade(task(), workflow(writing_order=["a", "b"]))
    assert would_grade(task(), workflow(custom=own())) and would_grade(task(), workflow(forbidden=["TODO"]))
    for spec in (task("true"), task(json_schema={}), task(required_fields=("a",)), task(output="a.json")):
        assert would_grade(spec, workflow())


def test_the_worker_is_told_every_rule_and_nothing_of_a_hidden_check():
    hidden = check("python held_out.py", "held", {"held_out.py": ""}, hidden=True)
    spec = task(
        "pytest -q", hidden, files={"test_a.py": "", "a.py": ""}, output="a.py", required_fields=("id",)
    )
    told = ground_rules(spec, workflow(forbidden=["sudo"], tools={"deny": {"bash": "ctx_shell"}}), Baseline())
    assert all(
        part in told for part in ("pytest -q", "- test_a.py", "old tests", "- id", "sudo", "ctx_shell")
    )
    assert "held" not in told and "- a.py" not in told
    assert ground_rules(task(), workflow(forbidden=[]), Baseline()) == ""


@pytest.mark.parametrize(
    "data",
    [
        *("ok\nsudo rm\n".encode(codec) for codec in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        b"\xff\xfe\nsudo rm\n",
    ],
)
def test_a_forbidden_pattern_is_found_in_any_encoding(data):
    evidence = examine(task(), {"run.sh": data}, workflow(forbidden=["sudo "]))
    assert broken(evidence) == {"permissions": "run.sh:2: matches the forbidden pattern sudo "}


@pytest.mark.parametrize(
    ("heading", "asked"),
    [("概要\uff1a", "概要"), ("\uff11\uff0e概要", "概要"), ("Re\u0301sume\u0301", "Résumé")],
)
def test_a_heading_matches_however_its_characters_were_typed(heading, asked):
    assert sections(f"## {heading}\nText.") == {title(asked): True}


def test_the_blast_radius_is_not_measured_without_a_max():
    spec = task(repo=repository({"core.py": "X = 1\n", "user.py": "from core import X\n"}))
    assert examine(spec, {"core.py": "X = 2\n"}).facts == ()


def test_python_that_this_one_cannot_parse_is_put_to_the_projects_own():
    newer = Path("bin/python3.99").absolute()
    newer.parent.mkdir()
    newer.write_text('#!/bin/sh\necho 99; grep -q "def (" "$3" || echo 0\n')
    newer.chmod(0o755)
    spec, flow = task(f"true {newer}", repo=repository({"a.py": ""})), workflow("off")
    assert not broken(examine(spec, {"a.py": "a <- newer syntax"}, flow))
    assert "not valid Python" in broken(examine(spec, {"a.py": "def ("}, flow))["schema"]


def test_syntax_is_not_held_against_a_project_that_needs_a_python_which_is_not_here():
    spec = task("true", repo=repository({"pyproject.toml": '[project]\nrequires-python = ">=3.99"\n'}))
    flow = workflow()
    assert not broken(examine(spec, {"a.py": "a <- newer syntax"}, flow))
