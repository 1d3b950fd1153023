"""Files as people save them give the same tasks, or a message that names the cause."""

import codecs
import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support.loading import faults, ids, loaded, tasks, workflow, write

from orchestrator.loading import reader, sources
from orchestrator.loading.forms import Task, Workflow
from orchestrator.loading.task_list import load
from orchestrator.measure.label_files import read_labels
from orchestrator.model.errors import InputError

TASK = {"id": "café", "prompt": "Première ligne.\nSecond line.", "type": "code", "checks": ["pytest -q"]}
FORMATS = {
    "t.yaml": yaml.safe_dump(TASK, allow_unicode=True),
    "t.json": json.dumps(TASK, indent="\t", ensure_ascii=False),
    "t.jsonl": f"\n{json.dumps(TASK, ensure_ascii=False)}\n\n  \n",
    "t.md": "---\nid: café\ntype: code\nchecks: pytest -q\n---\n\nPremière ligne.\nSecond line.\n",
}
SAVINGS = {
    "plain": str.encode,
    "bom": lambda s: s.encode("utf-8-sig"),
    "utf-16": lambda s: s.encode("utf-16"),
    "utf-16-be": lambda s: codecs.BOM_UTF16_BE + s.encode("utf-16-be"),
    "utf-16 with no mark": lambda s: s.encode("utf-16-le"),
    "utf-32": lambda s: s.encode("utf-32"),
    "crlf": lambda s: s.replace("\n", "\r\n").encode(),
    "cr": lambda s: s.replace("\n", "\r").encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_and_encoding_gives_the_same_task(name, saving):
    assert tasks(SAVINGS[saving](FORMATS[name]), name.upper()) == tasks([TASK])


READERS = {
    "workflow": lambda path: loaded([{"prompt": "x"}], workflow=path)[0].workflow,
    "rubric": lambda path: workflow(f"rubric: {path}").rubric,
    "labels": lambda path: read_labels(path, print, regrade=False),
}
OTHER_FILES = [
    ("workflow", "w.yaml", "name: café\njudge:\n  use: opus\n  system: |\n    Une.\n    Deux.\n"),
    ("workflow", "w.json", '{\n"name": "café",\n"min_score": 90\n}\n'),
    ("rubric", "r.yaml", "instructions: |\n  Une.\n  Deux.\ndimensions:\n  clarté: {floor: 8}\n"),
    ("labels", "l.csv", "score,good\n85,✓\n20,no\n"),
    ("labels", "l.tsv", 'artifact\tbar\tgood\n"Un café,\nun thé"\tBe clear\tyes\n'),
    ("labels", "l.jsonl", '{"score": 85, "good": "✓"}\n{"score": 20, "good": false}\n'),
]


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize(("kind", "name", "content"), OTHER_FILES, ids=[name for _, name, _ in OTHER_FILES])
def test_every_encoding_gives_the_same_workflow_rubric_and_labels(kind, name, content, saving):
    read = READERS[kind]
    assert read(write(name, SAVINGS[saving](content))) == read(write(name, content))


@pytest.mark.parametrize("name", FORMATS)
def test_a_legacy_code_page_is_named_not_guessed(name):
    [fault] = faults(FORMATS[name].encode("cp1252"), name)
    assert fault.startswith(f"{name}:") and "0xe9" in fault and "Save it as UTF-8" in fault


@pytest.mark.parametrize("typed", ["no", "3.10", "010", "1e3", "0x1F", "2026-01-02", "12:30", "True", ".inf"])
def test_text_stays_as_typed(typed):
    [task] = tasks(
        f"id: {typed}\nprompt: {typed}\ncriteria: {typed}\nreference: {typed}\nfiles:\n  {typed}: {typed}\n"
        f"checks:\n- run: {typed}\n  expect: {typed}"
    )
    assert {task.id, task.prompt, *task.criteria, task.checks[0].run, task.checks[0].expect} == {typed}
    assert task.files == {typed: typed.encode()} and task.reference == typed.encode()


@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
def test_a_json_number_as_an_id_stays_as_typed(name):
    assert ids('{"id": 3.10, "prompt": "x"}', name) == ["3.10"]


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_markup_and_escapes_stay_text(dump):
    prompt = "{{ x }} [red] $(touch no) ${HOME} <script> \x1b[2J \U0001f600 %s {0}"
    name = "t.json" if dump is json.dumps else "t.yaml"
    assert tasks(dump({"prompt": prompt}), name)[0].prompt == prompt


def test_half_a_surrogate_pair_cannot_break_the_record():
    [task] = tasks(r'{"id": "\ud83d", "prompt": "a\ud83d", "files": {"f": "\udc00"}}', "t.jsonl")
    assert json.loads(task.model_dump_json())["prompt"] == "a?"


def test_keys_and_choices_are_read_in_any_letter_case():
    assert tasks("ID: a\nPrompt: x\nTYPE: Code\nRequired-Fields: b") == tasks(
        "id: a\nprompt: x\ntype: code\nrequired_fields: [b]"
    )


@pytest.mark.parametrize(
    ("name", "content", "where"),
    [
        ("t.yaml", "prompt: a\ntype: code\nprompt: b", "t.yaml:3"),
        ("t.yaml", "prompt: a\nPrompt: b", "t.yaml:1"),
        ("t.json", '{"prompt": "a",\n"prompt": "b"}', "t.json:2"),
        ("t.jsonl", '\n{"prompt": "a"}\n{"prompt": "a", "prompt": "b"}', "t.jsonl:2"),
        ("t.md", "---\ntype: code\ntype: code\n---\nx", "t.md:3"),
    ],
)
def test_a_key_given_twice_is_an_error(name, content, where):
    [fault] = faults(content, name)
    assert fault.startswith(f"{where}: ") and "given twice" in fault


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("t.yaml", "id: a\nprompt: Note: this", ["t.yaml:2", "Quote"]),
        ("t.yaml", "prompt: a\nchecks:\n\t- b", ["t.yaml:3", "spaces"]),
        ("t.yaml", "prompt: {{ x }}", ["t.yaml:1", "quote"]),
        ("t.yaml", "prompt: [red]", ["t.yaml:1", "Quote"]),
        ("t.yaml", "prompt: a\nchecks:\n- echo a: b", ["t.yaml:3", "Quote"]),
        ("t.yaml", "prompt: a\nchecks:\n- ! grep TODO out", ["t.yaml:3", "starts with `!`"]),
        ("t.yaml", "id: é\nprompt: Reword step #2 today", ["t.yaml:2", "all after 'Reword step'", "Quote"]),
        ("t.yaml", "prompt: a\nchecks:\n- [ -s out ]", ["t.yaml:3", "Quote"]),
        ("t.yaml", "prompt: a\njudge: none", ["t.yaml:2", "`workflow: {judge: ...}`"]),
        ("t.yaml", "prompt: !!python/object/apply:os.getcwd []", ["t.yaml:1"]),
        ("t.yaml", "id: é\nprompt: a\x1b[0m", ["t.yaml:2", "\\u001B"]),
        ("t.yaml", "```yaml\nprompt: a\n```", ["t.yaml:1", "code fence"]),
        ("t.yaml", "id:\xa0a\nprompt: a", ["no-break space"]),
        ("t.yaml", "# nothing", ["t.yaml holds no task"]),
        ("t.yaml", "just words", ["t.yaml:1", "expected keys and values"]),
        ("t.json", '{\n"prompt": "a",\n}', ["t.json:", "comma"]),
        ("t.json", '{"prompt": "a"}\n{"prompt": "b"}', ["t.json:2", ".jsonl"]),
        ("t.jsonl", '{"prompt": "a"}\n[1]', ["t.jsonl:2", "one JSON object"]),
        ("t.md", "---\ntype: code\nbody", ["t.md:1", "never ends"]),
        ("t.md", "---\nprompt: a\n---\nb", ["both"]),
        ("t.csv", "prompt\na", ["`each`"]),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(name, content, expected):
    fault = faults(content, name)[-1]
    assert all(part in fault for part in expected), fault


def test_missing_files_and_folders_are_named():
    Path("folder").mkdir()
    first, second = faults([Path("gone.yaml"), Path("folder")])
    assert "gone.yaml does not exist" in first and "folder is a folder" in second


def test_each_task_knows_its_line():
    assert [each.where for each in loaded('[\n{"prompt": "a"},\n\n{"prompt": "b"}]', "t.json")] == [
        "t.json:2",
        "t.json:4",
    ]


def test_anchors_merge_keys_and_several_documents_work():
    found = tasks("- &a {id: a, prompt: x, type: code}\n- {<<: *a, id: b}\n---\n{id: c, prompt: y}\n---\n")
    assert [(task.id, task.type) for task in found] == [("a", "code"), ("b", "code"), ("c", "custom")]


def test_a_markdown_file_is_named_after_itself():
    assert ids("# Fix it\n\n---\n\nPlease.", "fix-tabs.md") == ["fix-tabs"]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 500))


@pytest.mark.parametrize(
    ("name", "content", "limit"),
    [
        ("t.yaml", BOMB, "1,000,000 values"),
        ("t.yaml", f"- &a {'x' * 1_000_000}\n" + "- *a\n" * 200, "1,000,000 values"),
        ("t.yaml", CHAIN, "64 levels"),
        ("t.yaml", "a: &a [*a]", "anchor"),
        ("t.yaml", "[" * 200_000, "64 levels"),
        ("t.json", "[" * 200_000, "64 levels"),
        ("t.json", "[" * 70 + "]" * 70, "64 levels"),
        ("t.jsonl", '{"a":' * 200_000, "64 levels"),
        ("t.jsonl", '{"a":' * 70 + "1" + "}" * 70, "64 levels"),
    ],
    ids=lambda value: value[:12],
)
def test_runaway_input_is_refused_by_its_limit(name, content, limit):
    [fault] = faults(content, name)
    assert limit in fault


@pytest.mark.parametrize(("name", "content"), [("t.yaml", "# a\n" * 50), ("t.jsonl", "x" * 200)])
def test_input_past_the_size_limit_is_refused(monkeypatch, name, content):
    monkeypatch.setattr(sources, "MAX_BYTES", 100)
    assert "larger than the limit" in faults(content, name)[0]


@pytest.mark.parametrize("written", ["data", "'data/*'"])
@pytest.mark.parametrize(("limit", "of_three"), [("MAX_FILES", 3), ("MAX_BYTES", 30)])
def test_a_folder_or_glob_may_reach_its_limit_but_not_pass_it(monkeypatch, limit, of_three, written):
    monkeypatch.setattr(reader, limit, of_three)
    for name in "abc":
        write(f"data/{name}", "x" * 10)
    assert len(tasks(f"prompt: x\nfiles: {written}")[0].files) == 3
    write("data/d", "x")
    [fault] = faults(f"prompt: x\nfiles: {written}")
    assert fault.startswith("tasks.yaml:2") and "data is larger than the limit of 64 MB or" in fault


def test_faults_past_the_limit_are_counted():
    *listed, rest = faults('{"prompt": "x", "type": "no"}\n' * 1005, "t.jsonl")
    assert (len(listed), rest) == (1000, "and 5 more problems")


KEYS = sorted(
    {*Task.known_keys(), *Workflow.known_keys(), "tasks", "defaults", "run", "from", "use", "tools"}
)
WORDS = st.sampled_from(["", "x", "..", "*", "**a", "~x", "a\0", "none", "python:a", "{", "x" * 300, "qa"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=6,
)


@pytest.mark.parametrize("key", sorted({*Task.known_keys(), *Workflow.known_keys(), "tasks", "defaults"}))
def test_no_value_gives_a_traceback(key):
    @settings(max_examples=30)
    @given(VALUES)
    def attempt(value):
        task = {key: value} if key in ("tasks", "defaults") else {"prompt": "x", key: value}
        if key in Workflow.known_keys() and key not in Task.known_keys():
            task = {"prompt": "x", "workflow": {key: value}}
        try:
            for each in load([write("t.json", json.dumps(task)), task], root=Path.cwd()):
                assert each.task.model_dump_json() and each.workflow.encoded
        except InputError as error:
            assert error.problems

    attempt()


@pytest.mark.parametrize("written", ["'Fix #12'  # 2 days", "|-\n  Fix #12", '"Fix #12" #3'])
def test_a_number_sign_that_yaml_keeps_is_no_fault(written):
    assert tasks(f"prompt: {written}")[0].prompt == "Fix #12"
