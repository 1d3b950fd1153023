"""Findings go beside the lines that they name, and nowhere else."""

import difflib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.repos import git, make_repo, write
from support.web import png

from orchestrator.model.artifact import Artifact
from orchestrator.model.attempt import Attempt
from orchestrator.model.grade import Finding, Grade, RulesResult
from orchestrator.model.task import TaskSpec
from orchestrator.reports.comparison import compared, versions
from orchestrator.reports.diffs import MOST_IMAGE_BYTES, MOST_LINES, annotated, numbered

TASK = TaskSpec(id="t", prompt="Do it.", output="src/a.py")


def sheets_of(artifact, location):
    finding = Finding(dimension="correctness", issue="Wrong", location=location)
    basics = {"action": "retry", "verdict": "fail", "score": 0, "evidence": "judged", "artifact_hash": ""}
    grade = Grade(**basics, rules=RulesResult(), findings=(finding,))
    return annotated(TASK, Attempt(1, 1, "worker", ground=None, basis=None, artifact=artifact, grade=grade))


def flagged(artifact, location):
    sheets, elsewhere = sheets_of(artifact, location)
    lines = [line for sheet in sheets for line in sheet.lines]
    assert len(elsewhere) + sum(len(line.findings) for line in lines) == 1
    return [line.text for line in lines if line.flagged]


def files(**contents):
    return Artifact(kind="files", hash="", files=contents)


@pytest.mark.parametrize(
    ("location", "lines"),
    [
        ("src/a.py:2", ["two"]),
        ("a.py:2-3", ["two", "three"]),
        ("./src/a.py:1:7", ["one\f"]),
        ("a.py, line 3", ["three"]),
        ("line 2", ["two"]),
        ("other.py:2", []),
        ("a.py:99", []),
        ("the introduction", []),
    ],
)
def test_a_location_names_lines_or_the_finding_stands_apart(location, lines):
    assert flagged(Artifact.of_text("one\f\ntwo\r\nthree\n"), location) == lines


def test_a_name_that_fits_two_files_is_not_guessed():
    work = files(**{"x/a.py": b"in x\n", "y/a.py": b"in y\n"})
    assert flagged(work, "a.py:1") == []
    assert flagged(work, "y/a.py:1") == ["in y"]


def test_lines_of_a_patch_have_their_numbers_in_the_new_file(tmp_path):
    lines = [f"line {number}" for number in range(1, 31)]
    repo = make_repo(tmp_path / "repo", {"a b.py": "\n".join(lines), "logo": b"\0\1"})
    write(repo, {"a b.py": "\n".join([*lines[1:20], "++ new", *lines[20:]]), "logo": b"\0\2"})
    patch = Artifact(kind="patch", hash="", patch=git(repo, "diff", "--binary").encode())
    assert flagged(patch, "a b.py:20") == ["++ new"]
    assert [line.text[:7] for line in sheets_of(patch, "")[0][1].lines] == ["(binary"]


def test_every_kind_of_change_in_a_patch_is_shown(tmp_path):
    repo = make_repo(
        tmp_path / "repo", {"a b/c b/d": "old\r\n", "link": "file", "mode": "x\n", "gone": "-- x\n"}
    )
    write(repo, {"a b/c b/d": "new\r\n", "empty": ""})
    (repo / "mode").chmod(0o755)
    for name in ("link", "gone"):
        (repo / name).unlink()
    (repo / "link").symlink_to("mode")
    views = numbered(TASK, patch_to(repo, {}))
    assert {view.name: [line.text for line in view.lines if line.kind != "note"] for view in views} == {
        "a b/c b/d": ["old", "new"],
        "empty": [],
        "gone": ["-- x"],
        "link": ["file", "mode"],
        "mode": [],
    }


def test_a_secret_in_any_kind_of_work_is_masked(tmp_path, monkeypatch):
    secret = "dummy-0123456789abcdef"
    monkeypatch.setenv("MY_API_KEY", secret)
    patch = patch_to(make_repo(tmp_path / "repo", {"a": ""}), {"a": f"{secret}\n"})
    for work in (Artifact.of_text(secret), files(a=secret.encode()), patch):
        assert [line.text for line in numbered(TASK, work)[0].lines] == ["${MY_API_KEY}"]


def test_a_long_file_is_cut_but_keeps_its_findings():
    [sheet], _ = sheets_of(Artifact.of_text("x\n" * MOST_LINES + "y\nz\n"), f"a.py:{MOST_LINES + 2}")
    note, last = list(sheet.shown())[MOST_LINES:]
    assert note.text.startswith("2 more lines") and last.text == "z"


def test_only_images_that_fit_and_can_hold_no_script_are_drawn():
    large = png(1) + bytes(MOST_IMAGE_BYTES // 2)
    work = files(first=large, second=large, small=png(1), **{"fake.png": b"<svg onload='alert(1)'/>"})
    drawn = {sheet.name: sheet.image.partition(",")[0] for sheet in numbered(TASK, work) if sheet.image}
    assert drawn == {"first": "data:image/png;base64", "small": "data:image/png;base64"}


def test_a_long_file_is_compared_unless_its_changes_lie_far_apart():
    text = "".join(f"line {number}.\n" for number in range(1, 2 * MOST_LINES))
    before, edited = Artifact.of_text(text), text.replace("line 4000.", "mended")
    [near] = compared(TASK, before, Artifact.of_text(edited))
    assert [line.number for line in near.lines] == [3997, 3998, 3999, None, 4000, 4001, 4002, 4003]
    [far] = compared(TASK, before, Artifact.of_text("top\n" + edited))
    assert [line.text for line in far.lines] == ["Too long to compare: the changes span 4,004 lines."]


def test_attempts_are_compared_file_by_file():
    before = files(same=b"s\n", gone=b"-- g\n", edited=b"a\nb\n", image=b"\0\1")
    sheets = compared(TASK, before, files(same=b"s\n", edited=b"a\nc\n", image=b"\0\2"))
    changes = {sheet.name: [(line.kind, line.text) for line in sheet.lines] for sheet in sheets}
    assert [kind for kind, _ in changes.pop("image")] == ["removed", "added"]
    assert changes == {
        "edited": [("same", "a"), ("removed", "b"), ("added", "c")],
        "gone": [("removed", "-- g")],
    }


def patch_to(repo, contents):
    write(repo, contents)
    git(repo, "add", ".")
    patch = git(repo, "diff", "--cached", "--binary").encode()
    git(repo, "reset", "--hard")
    return Artifact(kind="patch", hash="", patch=patch)


def changed(before, after):
    return {
        sheet.name: [(line.kind, line.number, line.text) for line in sheet.lines if line.kind != "same"]
        for sheet in compared(TASK, before, after)
    }


def test_two_patches_are_compared_as_the_files_that_they_make(tmp_path):
    start = "".join(f"line {number}.\n" for number in range(1, 41))
    repo = make_repo(tmp_path / "repo", {"a": start, "b": "kept\n"})
    longer = "top\n" + start
    first = patch_to(repo, {"a": longer.replace("line 15.", "tried"), "b": "spoilt\n", "c": "x\n"})
    second = patch_to(repo, {"a": longer.replace("line 35.", "mended"), "c": "x\ny\n"})
    assert changed(first, second) == {
        "a": [
            ("removed", None, "tried"),
            ("added", 16, "line 15."),
            ("note", None, "⋯"),
            ("removed", None, "line 35."),
            ("added", 36, "mended"),
        ],
        "b": [("removed", None, "spoilt"), ("added", 1, "kept")],
        "c": [("note", None, "new file mode 100644"), ("added", 2, "y")],
    }


def test_a_difference_that_the_files_cannot_show_is_shown_in_the_patches(tmp_path):
    repo, other = (make_repo(tmp_path / name, {"a": f"{name}\n"}) for name in ("one", "two"))
    first = patch_to(repo, {"a": "new\n"})
    assert ("added", None, "-two") in changed(first, patch_to(other, {"a": "new\n"}))["a"]
    assert "No newline" in changed(first, patch_to(repo, {"a": "new"}))["a"][-1][2]


EDITS = st.dictionaries(st.integers(0, 39), st.lists(st.sampled_from(["x", "", "-- y", "@@ -1"])), max_size=5)


@given(EDITS, EDITS)
def test_each_rebuilt_line_is_the_files_own(one, other):
    start = [f"line {number}" for number in range(40)]
    made = [[new for at, old in enumerate(start) for new in edits.get(at, [old])] for edits in (one, other)]
    rebuilt = versions(*(list(difflib.unified_diff(start, lines, lineterm="")) for lines in made))
    for rows, lines in zip(rebuilt, made, strict=True):
        assert all(lines[number - 1] == text for number, text in rows if number)
    assert len(rebuilt[0]) - len(rebuilt[1]) == len(made[0]) - len(made[1])
