"""The schemas for editors, the docs' examples and the signatures for type checkers agree with the loader."""

import ast
import inspect
import re
from pathlib import Path

import jsonschema
import pytest
import yaml
from support.loading import loaded, workflow, write

from orchestrator.bundled import CONFIGS, WORKFLOWS
from orchestrator.loading.forms import Check, Task, Workflow, json_schema

DOCS = Path(__file__).parents[2] / "docs"


def valid(kind, text):
    schema = json_schema(kind)
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema).is_valid(yaml.safe_load(text))


def examples(page):
    return re.findall(r"```yaml\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(("kind", "folder"), [("workflow", WORKFLOWS), ("rubric", CONFIGS / "rubrics")])
def test_the_bundled_files_fit_their_schema(kind, folder):
    assert {valid(kind, path.read_text()) for path in folder.glob("*.yaml")} == {True}


@pytest.mark.parametrize(
    "text", ["promt: x", "{prompt: x, type: kode}", "tasks: [{prompt: x, checks: [{rn: a}]}]"]
)
def test_the_schema_catches_mistakes(text):
    assert not valid("task", text)


def test_the_examples_in_the_docs_load():
    assert examples("tasks.md") and examples("workflows.md")
    write("reviews.csv", "order,review\n1,Good\n")
    for text in examples("tasks.md"):
        assert valid("task", text), text
        assert "repo:" in text or loaded(text)
    for text in examples("workflows.md"):
        assert valid("workflow", text) and workflow(text), text


@pytest.mark.parametrize("form", [Task, Check, Workflow])
def test_type_checkers_see_every_key(form):
    nodes = ast.walk(ast.parse(inspect.getsource(form)))
    [init] = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    assert {argument.arg for argument in init.args.kwonlyargs} == set(form.known_keys())
