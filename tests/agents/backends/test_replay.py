import json
from pathlib import Path

import pytest
from support.calls import agent, call


def replay(*rows):
    Path("r.jsonl").write_text("\n".join(row if isinstance(row, str) else json.dumps(row) for row in rows))
    return agent("replay:r.jsonl")


def test_rows_serve_in_order_and_a_numbered_one_wins():
    worker = replay(
        *({"task": "t", "reply": text} for text in "ab"), {"task": "t", "reply": "c", "attempt": 3}
    )
    assert [call(worker, attempt=number).text for number in (1, 2, 3, 4, 1)] == list("abcba")


def test_a_row_may_hold_files_a_verdict_or_a_numeric_id():
    recorded = replay(
        {"task": 7, "files": {"a.py": "x"}}, {"task": "t", "reply": {"score": 1}, "note": "more"}
    )
    assert call(recorded, task="7").files == {"a.py": b"x"}
    assert call(recorded, role="judge").text == '{"score": 1}'


def test_a_missing_row_stops_only_that_task():
    fault = call(replay({"task": "t", "reply": "a", "attempt": 1}), attempt=2).fault
    assert (fault.cause, fault.shared) == ("setup", False) and "'t', attempt 2" in fault.message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_the_file_is_read_as_people_save_it(encoding):
    Path("r.jsonl").write_bytes('\r\n{"task": "t", "reply": "é\u2028"}\r\n\r\n'.encode(encoding))
    assert call(agent("replay:r.jsonl")).text == "é\u2028"


def test_every_bad_line_is_reported_with_its_number():
    problem = replay("{", {"task": "t", "reply": "ok"}, {"task": "t", "replay": "x"}, "[]").problem()
    assert [line.split(":")[1] for line in problem.splitlines()] == ["1", "3", "4"]
    assert "`reply`" in problem


def test_a_missing_or_empty_file_is_a_problem():
    assert "cannot read" in agent("replay:none.jsonl").problem()
    assert "no rows" in replay().problem()
