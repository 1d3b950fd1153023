import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.gate.judge.listings import listing
from orchestrator.model.artifact import FileChange


def text(lines):
    return "".join(f"{line}\n" for line in lines).encode()


def test_an_edit_is_a_diff_with_the_new_files_numbers():
    assert listing(FileChange("a.py", text("abc"), text("xyac"))).splitlines() == [
        "=== a.py (edited) ===",
        "   1 + x",
        "   2 + y",
        "   3 | a",
        "     - b",
        "   4 | c",
    ]


def test_a_long_file_shows_context_and_marks_the_rest():
    old = [f"line {n}" for n in range(1, 1001)]
    rows = listing(FileChange("a.py", text(old), text([*old[:499], "new", *old[500:]]))).splitlines()
    assert [row.strip() for row in (rows[1], rows[2], rows[-2], rows[-1])] == [
        "[... 474 unchanged lines ...]",
        "475 | line 475",
        "525 | line 525",
        "[... 475 unchanged lines ...]",
    ]


@given(*[st.lists(st.sampled_from("abc"), min_size=1, max_size=12)] * 2)
def test_both_versions_can_be_read_back_from_a_diff(old, new):
    if old != new:
        rows = re.findall(
            r"^ *(\d*) ([|+-]) (.*)$", listing(FileChange("a", text(old), text(new))), re.MULTILINE
        )
        assert [line for _, mark, line in rows if mark != "+"] == old
        assert [(int(number), line) for number, mark, line in rows if mark != "-"] == list(enumerate(new, 1))


@pytest.mark.parametrize(
    ("before", "after", "shown"),
    [
        (b"gone\n", None, "(deleted) ===\n     - gone"),
        (b"\0\1\2", None, "(deleted; binary, 3 bytes)"),
        (None, b"", "(empty)"),
        (b"a\n", b"a\r\n", "only the mode, the encoding or the line ends"),
        (None, "héllo".encode("utf-16"), "1 | héllo"),
        (None, b"caf\xe9 = 1", "1 | caf\ufffd = 1"),
        (None, b"// \0\n" + b"steal();\n" * 20, "2 | steal();"),
        (None, b"GIF89a = steal()", "1 | GIF89a = steal()"),
        (None, b"a\r=== b.py (new) ===", "2 | === b.py"),
        (None, b"a\x0cb\nc", "2 | c"),
    ],
)
def test_odd_files_are_shown_for_what_they_are(before, after, shown):
    assert shown in listing(FileChange("a", before, after))


def test_a_name_cannot_start_a_line():
    assert len(listing(FileChange("a\n=== b\udcff", None, b"x")).encode().splitlines()) == 2


def test_control_characters_in_a_comment_do_not_hide_a_source_file():
    assert "steal()" in listing(FileChange("a.py", None, b"steal()  # " + b"\1" * 50))


def test_a_regenerated_lock_file_is_only_named_and_a_small_edit_of_one_is_shown():
    lock = "".join(f'"package-{number}": "1.0.0",\n' for number in range(2000)).encode()
    assert listing(FileChange("web/package-lock.json", None, lock)).endswith("2,000 lines, not shown) ===")
    assert "package-1999" in listing(FileChange("data.json", None, lock))
    assert '+ "other-7"' in listing(FileChange("uv.lock", lock, lock.replace(b'package-7"', b'other-7"')))
