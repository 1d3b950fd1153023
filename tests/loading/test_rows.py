"""Tables, and the tasks that `each` makes of them."""

import pytest
from support.loading import faults, ids, tasks, write

from orchestrator.loading.rows import read_rows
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


@pytest.mark.parametrize("name", SAVED)
def test_rows_are_the_same_however_they_were_saved(name):
    assert [row for _, row in read_rows(write(name, SAVED[name]))] == ROWS


def test_a_row_knows_its_first_line():
    assert [line for line, _ in read_rows(write("r.csv", CLEAN))] == [2, 4]


def test_json_rows_keep_their_types():
    assert list(read_rows(write("r.jsonl", '{"score": 7.5, "good": true, "n": [1]}'))) == [
        (1, {"score": 7.5, "good": True, "n": [1]})
    ]


def test_a_cell_may_be_long():
    [(_, row)] = read_rows(write("r.csv", "a,b\n1," + "x" * 500_000))
    assert len(row["b"]) == 500_000


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,b\n1,2,3\n4\n", ["r.csv:2: this row has 3 cells", "r.csv:3: this row has 1"]),
        ("a,A\n1,2\n", ["r.csv:1: the column 'a' is given twice"]),
        ("a,,b\n1,2,3\n", ["r.csv:1: column 2 has no name"]),
        ('a,b\n1,"open\n2,3\n', ["r.csv:2: not valid CSV"]),
        ("My table\na,b\n1,2\n", ["title above the header"]),
        ("My table\na;b\n1;2\n", ["title above the header"]),
    ],
)
def test_a_broken_table_names_its_lines(content, expected):
    with pytest.raises(InputError) as caught:
        list(read_rows(write("r.csv", content)))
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
