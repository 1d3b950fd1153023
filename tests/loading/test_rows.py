"""Tables, and the tasks that `each` makes of them."""

import json
import random
from datetime import datetime
from pathlib import Path

import openpyxl
import pytest
from support.loading import faults, ids, tasks, write

from orchestrator.loading.problems import Problems
from orchestrator.loading.rows import read_rows, read_table
from orchestrator.loading.task_list import load
from orchestrator.model.errors import InputError

ROWS = [{"id": "010", "text": "café, s'il; vous\nplaît"}, {"id": "2", "text": "tea"}]
CLEAN = 'id,text\n010,"café, s\'il; vous\nplaît"\n2,tea\n'
SAVED = {
    "plain.csv": CLEAN.encode(),
    "EXCEL.CSV": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "unicode.txt": CLEAN.replace(",t", "\tt").replace(',"', '\t"').encode("utf-16"),
    "semicolons.csv": CLEAN.replace(",t", ";t").replace(',"', ';"').encode(),
    "hinted.csv": b"sep=|\n" + CLEAN.replace(",t", "|t").replace(',"', '|"').encode(),
    "spaced.csv": CLEAN.replace("id,text", " ID , Text ").replace(',"', ', "').encode(),
    "blank.csv": b"\n,\n" + CLEAN.replace("2,", "\n,,\n2,").encode() + b",\n\n",
    "padded.csv": CLEAN.replace("text\n", "text,,\n").replace("tea", "tea,,").encode(),
    "rows.JSONL": '{"ID": "010", "text": "café, s\'il; vous\\nplaît"}\n\n{"id": "2", "Text": "tea"}'.encode(),
}


def saved_rows(path):
    problems = Problems()
    yield from ((row.line, row.value) for row in read_rows(path, problems))
    problems.raise_any()


@pytest.mark.parametrize("name", SAVED)
def test_rows_are_the_same_however_they_were_saved(name):
    assert [row for _, row in saved_rows(write(name, SAVED[name]))] == ROWS


def test_a_row_knows_its_first_line():
    assert [line for line, _ in saved_rows(write("r.csv", CLEAN))] == [2, 4]


def test_json_rows_keep_their_types():
    assert list(saved_rows(write("r.jsonl", '{"score": 7.5, "good": true, "n": [1]}'))) == [
        (1, {"score": 7.5, "good": True, "n": [1]})
    ]


def test_a_cell_may_be_long():
    [(_, row)] = saved_rows(write("r.csv", "a,b\n1," + "x" * 500_000))
    assert len(row["b"]) == 500_000


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,b\n1,2,3\n4\n", ["r.csv:2: this row has 3 cells", "r.csv:3: this row has 1"]),
        ("a,,b\n1,2,3\n", ["r.csv:1: column 2 has no name"]),
        ('a,b\n1,"open\n2,3\n', ["r.csv:2: not valid CSV"]),
        ("review\nGood, fast\nBad, slow\nDear, small\n", ["r.csv:2: this row has 2 cells"]),
        ("product,review\nKettle,Fast,12\nIron,Hot,3\n", ["r.csv:2: this row has 3 cells"]),
    ],
)
def test_a_broken_table_names_its_lines(content, expected):
    with pytest.raises(InputError) as caught:
        list(saved_rows(write("r.csv", content)))
    assert all(part in str(caught.value) for part in expected)


def test_each_row_becomes_a_task_and_stays_out_of_the_prompt():
    write("rows.csv", "Id,Text\n010,{{ x }}\n")
    [task] = tasks("id: translate\nprompt: Translate {Text}\neach: rows.csv")
    assert (task.id, task.prompt, task.row) == (
        "translate/010",
        "Translate {Text}",
        {"Id": "010", "Text": "{{ x }}"},
    )
    assert ids("prompt: x\neach: rows.csv") == ["010"]


def test_row_ids_do_not_shift_when_a_row_is_added():
    write("rows.csv", "word\ncat\ndog\ndog\n")
    before = ids("id: t\nprompt: x\neach: rows.csv")
    write("rows.csv", "word\nant\ncat\ndog\ndog\n")
    assert ids("id: t\nprompt: x\neach: rows.csv")[1:] == before
    assert before[0].startswith("t/cat-") and len(set(before)) == 3


def test_the_id_of_an_each_task_stands_for_all_its_rows():
    write("rows.csv", "id\na\nb\n")
    text = "- {id: sum, prompt: x, needs: t}\n- {id: t, prompt: x, each: rows.csv}"
    assert tasks(text)[0].needs == ("t/a", "t/b")
    assert ids(text, only=["t"]) == ["t/a", "t/b"]
    assert ids(text, only=["t"], limit=1) == ["t/a"]
    assert "is a cycle" in faults("{id: t, prompt: x, each: rows.csv, needs: t}")[0]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id\n", "has no rows"),
        ("id,mass\n,kg\n", "rows.csv:2: '' is no id"),
        ("id\na\na\n", "rows.csv:3: the id"),
    ],
)
def test_no_rows_and_repeated_ids_are_errors(content, expected):
    write("rows.csv", content)
    assert expected in faults("prompt: x\neach: rows.csv")[0]


TABLE = "product,review,votes\nKettle,Boils fast,12\nToaster,Burns one side,7\nBlender,Too loud,4\n"


def products(content):
    return [row["product"] for _, row in saved_rows(write("r.csv", content))]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    ("above", "below"),
    [
        ("Reviews\n", ""),
        ("Reviews of March,,\nExported by the shop,,\n,,\n", ""),
        ("Shop,Main street\nMonth,March\n\n", ""),
        ("", "Total,,23\n"),
        ("", "\nGrand total:,,\n"),
        ("", "Summe,,23\n"),
        ("", ",,23\n"),
        ("", "Total,-,23\nAverage,,7.67\n"),
        ("", "合計,,23\nExported by the shop,,\n"),
        ("", "\nSource: the shop\nPage 1 of 1\n"),
        ("", "Total: 3 reviews,,\n"),
        (",Reviews,\n", ""),
        (",,Reviews\n,,\n", ""),
        ("Report,,Page 1\n\n", ""),
        ("Reviews,,\n", ",TOTAL,23\n"),
    ],
)
def test_titles_and_totals_give_no_rows(above, below, separator):
    assert products((above + TABLE + below).replace(",", separator)) == ["Kettle", "Toaster", "Blender"]


@pytest.mark.parametrize(
    "last", ["Total Care,Total waste,9", "Total,Fine petrol,23", "Iron,,5", "Iron,Hot,23", "Iron,,"]
)
def test_a_row_that_only_resembles_a_total_stays(last):
    assert len(products(f"{TABLE}{last}\n")) == 4


def test_a_blank_in_a_column_of_blanks_is_no_sign_of_a_total():
    assert products("product,stars,reply\na,1,\nb,2,\nc,2,\nd,5,\n") == list("abcd")


def test_a_cell_of_several_lines_does_not_set_the_next_row_apart():
    assert products('product,review\na,"Good\nand fast"\nb,\n') == ["a", "b"]


@pytest.mark.parametrize("name", ["No.", "2024"])
def test_a_header_below_a_title_may_hold_a_year_or_a_short_form(name):
    assert products(f"Sales\n\nproduct,{name}\na,1\nb,2\n") == ["a", "b"]


def test_what_is_left_out_is_said():
    write("rows.csv", f"Reviews\n{TABLE}Total,,23\n")
    warnings = load([write("t.yaml", "prompt: x\neach: rows.csv")], root=Path.cwd()).warnings
    assert [warning.partition(": ")[0] for warning in warnings] == ["rows.csv:2", "rows.csv:6"]


def test_columns_pick_what_is_shown_and_id_names_the_row():
    issue = {"number": 7, "title": "Crash", "body": "On start", "author": {"login": "x"}}
    write("issues.json", json.dumps([issue]))
    [task] = tasks("{id: fix, prompt: x, each: {from: issues.json, columns: [Title, body], id: number}}")
    assert (task.id, task.row, task.whole_row) == ("fix/7", {"title": "Crash", "body": "On start"}, issue)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("columns: [reveiw]", "no column 'reveiw'. Did you mean 'review'?"),
        ("id: sku", "no column 'sku'"),
        ("sheet: March", "has no sheets"),
        ("colums: [review]", "Did you mean 'columns'?"),
    ],
)
def test_a_wrong_key_of_each_is_named(keys, expected):
    write("rows.csv", TABLE)
    assert expected in faults(f"{{prompt: x, each: {{from: rows.csv, {keys}}}}}")[0]


def test_a_spreadsheet_gives_the_rows_of_its_csv():
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("March")
    rows = [[" Kettle", 12.0, datetime(2026, 3, 1), True], ["Iron_x000D_", 0.1 + 0.2], ["Total", 12.3]]
    for cells in (["Reviews"], [], ["product", "votes", "day", "sold"], *rows):
        sheet.append(cells)
    book.save("rows.xlsx")
    assert [task.row for task in tasks("{prompt: x, each: {from: rows.xlsx, sheet: march}}")] == [
        {"product": "Kettle", "votes": "12", "day": "2026-03-01", "sold": "TRUE"},
        {"product": "Iron", "votes": "0.3", "day": "", "sold": ""},
    ]
    assert "Did you mean 'March'?" in faults("{prompt: x, each: {from: rows.xlsx, sheet: Marhc}}")[0]
    write("rows.xlsx", TABLE)
    assert "cannot be read as a spreadsheet" in faults("{prompt: x, each: rows.xlsx}")[0]


def read(name, content):
    """The rows of a file, and the lines that it has notes on."""
    problems = Problems()
    rows = [row.value for row in read_table(write(name, content), problems)]
    problems.raise_any()
    return rows, [int(warning.split(":")[1]) for warning in problems.warnings]


@pytest.mark.parametrize("label", ["Average", "Total", "Sum", "Subtotal", "Mean", "Total (all)", "合計"])
def test_no_row_is_dropped_for_its_label(label):
    draw = random.Random(label)
    for _ in range(60):
        figures = draw.sample([101, 223, 457, 1009, 2111, 4507], draw.randint(2, 6))
        rows = [f"item{at},{figure},fine" for at, figure in enumerate(figures)]
        rows.insert(
            draw.randint(0, len(rows)), f"{label},{draw.choice([17, 330, ''])},{draw.choice(['', 'ok'])}"
        )
        assert len(read("r.csv", "\n".join(["name,figure,note", *rows]))[0]) == len(rows), rows


@pytest.mark.parametrize(
    ("rows", "kept", "noted"),
    [
        ("Awful,1,a;Poor,2,b;Average,3,;Good,4,c", 4, [4]),
        ("Great,5,a;Good,4,b;Poor,2,c;Awful,1,d;Average,3,", 5, [6]),
        ("Shell,1,a;BP,2,b;Total,3,c;Esso,4,d", 4, [4]),
        ("a,4,x;b,7,x;Subtotal,11,;c,5,x;South Total,5,;Total,16,", 3, [4, 6, 7]),
        ("a,4,x;b,7,x;North,11,;c,5,x;d,9,x;South,14,;e,1,x", 7, [4, 7]),
        ("a,4,x;b,7,x;North,11,subtotal;c,5,x", 4, [4]),
        ("a,4,;b,7,;Subtotal,11,;c,5,;d,1,;Subtotal,6,;Total,17,", 4, [4, 7, 8]),
        ("Shell,1,;BP,2,;Total,3,;Esso,4,", 4, [4]),
        ("All items,60,;a,10,x;b,20,x;c,30,x", 4, [2]),
        ("Name,Why?,What else?;{id},{q1},{q2};a,good,x;b,bad,x", 2, [2, 3]),
        ("a,good,x;{id},{q1},{q2};b,bad,x", 2, [2, 3]),
        ("{a},{b},{c};{d},{e},{f};g,h,i", 3, []),
        (",kg,;a,4,x;b,7,x", 2, [2]),
        ("text,kg,text;a,4,x;b,7,x", 3, [2]),
        (",(kg),;a,4,x;b,7,x", 2, [2]),
        ("---,---,---;a,4,x;b,7,x", 2, [2]),
        ("a,unknown,x;b,4,x;c,7,x", 3, [2]),
        ("a,,x;b,4,x;c,7,x", 3, []),
        ("Name,How many?,Note;{id},{q1},{q2};a,4,x;b,7,x", 2, [2, 3]),
        ("a,4,x;NAME,Figure,Note;b,7,x", 2, [3]),
        ("a,4,x;;b,7,x;;c,,;;d,1,x", 4, []),
    ],
)
def test_a_row_that_may_be_no_data_is_named_and_left_out_only_where_that_is_plain(rows, kept, noted):
    found, lines = read("r.csv", "name,figure,note\n" + rows.replace(";", "\n"))
    assert (len(found), lines) == (kept, noted)


AMOUNTS = {
    "plain": str,
    "clock": lambda minutes: f"{minutes // 60}:{minutes % 60:02}",
    "seconds": lambda seconds: f"0:{seconds // 60:02}:{seconds % 60:02}",
    "hours": "{}h".format,
    "weight": lambda tenths: f"{tenths / 10} kg",
}


@pytest.mark.parametrize("written", ["{}h30m", "00:0{}:30.500", "{} days 3:00:00", "PT{}H", "{} m2"])
def test_a_total_in_a_notation_that_cannot_be_added_up_is_named(written):
    rows = [f"{name},{written.format(at)}" for at, name in enumerate(["a", "b", "c", "Total"], 1)]
    found, noted = read("r.csv", "\n".join(["name,amount", *rows]))
    assert (len(found), noted) == (4, [5])


@pytest.mark.parametrize("written", AMOUNTS.values(), ids=AMOUNTS)
@pytest.mark.parametrize("is_above", [True, False])
def test_a_total_gives_no_row_wherever_it_stands_and_whatever_it_counts(written, is_above):
    draw = random.Random(1)
    for _ in range(20):
        amounts = draw.sample(range(1, 200), draw.randint(2, 9))
        rows = [f"item{at},Ann,{written(amount)}" for at, amount in enumerate(amounts)]
        rows.insert(0 if is_above else len(rows), f"Total,,{written(sum(amounts))}")
        found, noted = read("r.csv", "\n".join(["name,who,amount", *rows]))
        assert (len(found), noted) == (len(amounts), [2 if is_above else len(rows) + 1]), rows


def test_a_repeated_column_gives_a_list_which_where_can_search():
    write("jira.csv", "Issue key,Labels,Status,labels\nA-1,api,To Do,urgent\nA-2,,Done,\nA-3,ui,To Do,\n")
    task = "{{prompt: x, each: {{from: jira.csv, id: issue key, {}}}}}".format
    assert [each.row["Labels"] for each in tasks(task(""))] == [["api", "urgent"], [], ["ui"]]
    assert "'Done' give tasks too" in load([Path("tasks.yaml")], root=Path.cwd()).warnings[0]
    assert ids(task("where: {status: to do}")) == ["A-1", "A-3"]
    assert ids(task("where: {status: [to do, done], labels: urgent}")) == ["A-1"]
    assert "None fits `where`" in faults(task("where: {status: open}"))[0]
    assert "Did you mean 'Status'?" in faults(task("where: {stats: open}"))[1]


ITEMS = [{"id": 1, "title": "Log in", "subtasks": [{"id": 1}]}, {"id": 2, "title": "Log out"}]


@pytest.mark.parametrize(
    ("document", "keys", "expected"),
    [
        ({"master": {"tasks": ITEMS, "metadata": {"tags": ["a"]}}}, "", ["1", "2"]),
        ({"total": 2, "issues": ITEMS}, "", ["1", "2"]),
        ({"a": {"tasks": ITEMS}, "b": {"tasks": ITEMS[1:]}}, "under: b.tasks", ["2"]),
        ({"id": 7, "labels": ["bug"]}, "", ["7"]),
        ({"a": {"tasks": ITEMS}, "b": {"tasks": ITEMS}}, "", "`under`: a.tasks, b.tasks"),
        ({"id": 7, "comments": ITEMS}, "", "`under`: comments"),
        ({"master": {"tasks": []}}, "", "holds no list of rows"),
        ({"tasks": ITEMS}, "under: task", "Did you mean 'tasks'?"),
    ],
)
def test_a_list_may_lie_under_a_key(document, keys, expected):
    write("plan.json", json.dumps(document))
    task = f"{{prompt: x, each: {{from: plan.json, {keys}}}}}"
    if isinstance(expected, list):
        assert ids(task) == expected
    else:
        assert expected in faults(task)[0]


CHECKLIST = """\
# Plan

- A note, and [a link](x)

## Set-up

- [X] T001 Make the folders
- [ ] T002 [P] Add a
  linter
  - with these rules

```
- [ ] T000 An example
```
<!--
- [ ] A hint
-->

## Models

1. [ ] Write the models
   * [x] User
   * [ ] Order
2. [-] Given up

-[ ] Mistyped
"""


def test_a_checklist_gives_its_open_items():
    assert read("plan.md", CHECKLIST) == (
        [
            {"id": "T002", "task": "T002 [P] Add a\nlinter\n- with these rules", "section": "Set-up"},
            {"task": "Order", "section": "Models", "part_of": "Write the models"},
        ],
        [26, 21, 24],
    )
    before = ids("{prompt: x, each: plan.md}")
    write("plan.md", CHECKLIST.replace("- [ ] T002", "-\xa0[\xa0]\xa0T002"))
    assert ids("{prompt: x, each: plan.md}") == before
    write("plan.md", CHECKLIST.replace("[ ] T002", "[x] T002"))
    assert ids("{prompt: x, each: plan.md}") == before[1:]
    write("plan.md", CHECKLIST.replace("[ ]", "[x]"))
    assert "every item is ticked" in faults("{prompt: x, each: plan.md}")[0]


def test_a_planners_file_that_is_given_as_tasks_is_sent_to_each():
    write("tasks.json", json.dumps({"master": {"tasks": [{"id": 1, "title": "Add a linter"}]}}))
    with pytest.raises(InputError, match="names it under `each`"):
        load(["tasks.json"], root=Path.cwd())


@pytest.mark.parametrize("code", ["T003", "T003b", "T003B", "T005.1", "AB-7"])
def test_an_item_of_a_checklist_keeps_its_code(code):
    found, _ = read("plan.md", f"- [ ] {code} Add a linter\n- [ ] T9. Run it\n")
    assert [row["id"] for row in found] == [code, "T9"]
