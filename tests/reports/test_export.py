"""Each format, read back by a real parser, with text that tries to be more than text."""

import base64
import csv
import hashlib
import io
import json
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.cli import PASS, verdict, write_tasks
from support.web import png, run_screenshots

from orchestrator import Orchestrator, OrchestratorError, Task
from orchestrator.cli.app import execute as command
from orchestrator.journal import paging, scans
from orchestrator.reports import export
from orchestrator.reports.markdown import fence, span
from orchestrator.reports.markup import titled

NASTY = '=HYPERLINK("x")\n<script>alert(1)</script> ]]> \x00\x1b\uffff é\n```\n@team ![a](b) [c](d) | #1'
ROWS = [{"=name": "+cmd", "state": "-5"}, {"=name": " @sum", "extra": {"a": [1]}}]
MARKDOWN = MarkdownIt("commonmark").enable("table")


def worker(request):
    return NASTY


def judge(request):
    return verdict(3, NASTY) if request.task_id == "bad" else PASS


WORKFLOW = {"ladder": [{"worker": worker, "attempts": 1}], "judge": judge}


@pytest.fixture
def store():
    Path("rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in ROWS))
    tasks = [{"id": "row", "prompt": "Do it.", "each": "rows.jsonl"}, "bad"]
    tasks.append({"id": "later", "prompt": "Then this.", "needs": "bad"})
    with Orchestrator() as orchestrator:
        orchestrator.run(write_tasks(*tasks), workflow=WORKFLOW)
        yield orchestrator


def text(store, form):
    return "".join(store.export(format=form))


def test_json_lines_keep_each_row_and_only_accepted_output(store):
    records = [json.loads(line) for line in text(store, "jsonl").splitlines()]
    assert [record["row"] for record in records] == [*ROWS, None, None]
    assert [record["output"] for record in records] == [NASTY, NASTY, None, None]
    assert [record["state"] for record in records] == ["accepted", "accepted", "handoff", "queued"]


def test_the_output_is_that_of_the_approved_attempt():
    drafts = {"worker": lambda request: f"draft {request.attempt}", "attempts": 2}
    with Orchestrator() as store:
        store.run(Task(id="bad", prompt="Do it."), workflow=WORKFLOW | {"ladder": [drafts]})
        store.approve("bad", attempt=1)
        assert json.loads(text(store, "jsonl"))["output"] == "draft 1"


def test_no_csv_cell_is_a_formula_and_no_column_is_lost(store, monkeypatch):
    monkeypatch.setattr(paging, "WALK", 1)
    monkeypatch.setattr(scans, "PAGE", 1)
    header, *lines = csv.reader(io.StringIO(text(store, "csv"), newline=""))
    first, second, *_ = (dict(zip(header, line, strict=True)) for line in lines)
    assert (first["state"], first["row.state"], first["row.=name"]) == ("accepted", "-5", "'+cmd")
    assert (first["output"], second["row.extra"], len(lines)) == (f"'{NASTY}", '{"a": [1]}', 4)
    assert not any(re.match(r"\s*[=+@]", cell) for line in (header, *lines) for cell in line)


def test_csv_keeps_the_columns_that_no_model_saw_and_splits_a_json_answer():
    Path("rows.csv").write_text("sku,review,email\nb,Loud,b@shop\na,Fine,a@shop\n")
    prompts = []

    def classify(request):
        prompts.append(request.prompt)
        return json.dumps(
            {"label": "=bad", "why": ["noise"]} if "Loud" in request.prompt else {"label": "good"}
        )

    each = {"from": "rows.csv", "columns": ["review"], "id": "sku"}
    with Orchestrator() as store:
        task = Task(prompt="Classify.", each=each, required_fields=["label"])
        store.run(task, workflow={"ladder": [classify], "judge": "none"})
        rows = list(csv.DictReader(io.StringIO(text(store, "csv"), newline="")))
    assert [(row["id"], row["row.email"], row["output.label"], row["output.why"]) for row in rows] == [
        ("b", "b@shop", "'=bad", '["noise"]'),
        ("a", "a@shop", "good", ""),
    ]
    assert len(prompts) == 2 and "@shop" not in "".join(prompts)


def test_junit_is_legal_xml_and_only_accepted_tasks_pass(store):
    suite = ElementTree.fromstring(text(store, "junit").encode())[0]
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "0"]
    assert [case[-1].tag for case in suite] == ["system-out", "system-out", "failure", "error"]
    assert "<script>alert(1)</script> ]]> \\x00\\x1b\\uffff é" in suite[0].findtext("system-out")
    assert suite[0].find("*/property[@name='row.=name']").get("value") == "+cmd"
    assert "correctness" in suite[2].find("failure").get("message")


def test_the_page_stands_alone_and_runs_nothing(store):
    page, tags, words = text(store, "html"), [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = words.append
    parser.feed(page)
    assert not [tag for tag, has in tags if tag in ("script", "link") or {"src", "href", "style"} & set(has)]
    assert "<script>alert(1)</script>" in "".join(words) and "+cmd" in words
    style = re.search("(?s)<style>(.*)</style>", page)[1]
    assert f"'sha256-{base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()}'" in page


def test_the_page_starts_with_what_was_not_accepted(store):
    states = re.findall(r'</b> <span class="pill (\w+)', text(store, "html"))
    assert states == ["handoff", "queued", "accepted", "accepted"]


def test_a_run_is_named_without_the_folders_above_its_files():
    assert titled("/home/ada/shop/tasks.yaml, a/b/c.yaml, /d.yaml") == "shop/tasks.yaml, a/b/c.yaml, d.yaml"


def test_markdown_puts_what_agents_wrote_in_code_alone(store):
    rendered = MARKDOWN.render(text(store, "markdown"))
    assert "2 of 4 tasks accepted" in rendered and "@team" in rendered
    assert not re.search("<script|<img|<a |@team|#1", re.sub("(?s)<code.*?</code>", "", rendered))


@given(
    st.lists(st.sampled_from(["`", "```", "`" * 300, "~~~", "\n", "\r", " ", "|", "\\", "<b>", "x"])).map(
        "".join
    )
)
def test_no_text_gets_out_of_a_fence_or_a_cell(hostile):
    assert [token.type for token in MARKDOWN.parse(fence(hostile))] == ["fence"]
    cells = MARKDOWN.parse(f"| a | b |\n|-|-|\n| {span('x' + hostile)} | end |\n")
    inside, last = [token for token in cells if token.type == "inline"][2:]
    assert [child.type for child in inside.children] == ["code_inline"] and last.content == "end"


def test_a_large_summary_fits_a_comment():
    workflow = WORKFLOW | {"judge": lambda request: verdict(3, "long " * 2000)}
    with Orchestrator() as store:
        store.run([Task(id=f"t{number}", prompt="Do it.") for number in range(110)], workflow=workflow)
        summary = text(store, "markdown")
    assert len(summary) < 65_536 and "And 10 more." in summary


def test_reports_that_agents_may_read_leave_out_hidden_output():
    check = {"name": "held-out", "run": "echo answer-$((6 * 7)); false", "hidden": True}
    with Orchestrator() as store:
        store.run({"id": "t", "prompt": "Do it.", "checks": [check]}, workflow=WORKFLOW)
        assert [form for form in export.FORMATS if "answer-42" in text(store, form)] == ["html"]


def test_a_note_stands_for_a_binary_file_in_data_and_reports():
    with Orchestrator() as store:
        run_screenshots(store)
        for form in ("jsonl", "csv", "junit"):
            assert f"(image/png, {len(png(3))} bytes, SHA-256 " in text(store, form)
            assert "IHDR" not in text(store, form)


def test_only_the_page_holds_a_reference():
    with Orchestrator() as store:
        store.run(Task(id="bad", prompt="Do it.", reference="answer-42"), workflow=WORKFLOW)
        assert [form for form in export.FORMATS if "answer-42" in text(store, form)] == ["html"]


def test_json_is_one_document_for_an_export_or_its_failure(store, capsys):
    assert command(["export", "--format", "csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"output": text(store, "csv")}
    assert command(["export", "nope", "--json"]) == 2
    assert "no run named 'nope'" in json.loads(capsys.readouterr().out)["error"]


def test_a_task_is_read_only_when_its_turn_comes(store):
    pieces = store.export(format="jsonl")
    next(pieces)
    store.reject("bad")
    assert [json.loads(piece)["state"] for piece in pieces] == ["accepted", "rejected", "cancelled"]


def test_a_bad_format_or_run_is_refused_before_anything_is_printed(store, capsys):
    with pytest.raises(OrchestratorError, match="Choose from: html, markdown, junit, jsonl, csv"):
        store.export(format="pdf")
    assert command(["export", "nope"]) == 2
    assert capsys.readouterr().out == ""
    assert command(["export", store.status().run, "--format", "jsonl"]) == 0
    assert capsys.readouterr().out == text(store, "jsonl")


def test_the_page_has_what_the_worker_was_given_and_leads_with_work_found_bad():
    given = {
        "id": "wrong",
        "prompt": "Do.",
        "files": {"rates.csv": "EUR,1.08"},
        "context": {"style": "Be terse."},
    }
    with Orchestrator() as orchestrator:
        orchestrator.run(write_tasks("right", given), workflow=WORKFLOW)
        orchestrator.label("wrong", False)
        page = "".join(orchestrator.export(format="html"))
    first = page[page.index("<b>wrong</b>") : page.index("<b>right</b>")]
    assert "EUR,1.08" in first and "Be terse." in first and "found bad" in first
    assert not re.search('class="[^"]*accepted">(accepted</span>|Attempt)', first)
