"""Findings go beside the lines that they name, and nowhere else."""

import pytest
from support.repos import git, make_repo, write

from orchestrator.model.artifact import Artifact
from orchestrator.model.attempt import Attempt
from orchestrator.model.grade import Finding, Grade, RulesResult
from orchestrator.model.task import TaskSpec
from orchestrator.reports.sheets import MOST_LINES, annotated, compared

TASK = TaskSpec(id="t", prompt="Do it.", output="src/a.py")


def sheets_of(artifact, location):
    finding = Finding(dimension="correctness", issue="Wrong", location=location)
    basics = {"action": "retry", "verdict": "fail", "score": 0, "evidence": "judged", "artifact_hash": ""}
    grade = Grade(**basics, rules=RulesResult(), findings=(finding,))
    return annotated(TASK, Attempt(1, 1, "worker", artifact=artifact, grade=grade))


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


def test_a_long_file_is_cut_but_keeps_its_findings():
    [sheet], _ = sheets_of(Artifact.of_text("x\n" * MOST_LINES + "y\nz\n"), f"a.py:{MOST_LINES + 2}")
    note, last = list(sheet.shown())[MOST_LINES:]
    assert note.text.startswith("2 more lines") and last.text == "z"


def test_attempts_are_compared_file_by_file():
    before = files(same=b"s\n", gone=b"-- g\n", edited=b"a\nb\n", image=b"\0\1")
    sheets = compared(TASK, before, files(same=b"s\n", edited=b"a\nc\n", image=b"\0\2"))
    changes = {sheet.name: [(line.kind, line.text) for line in sheet.lines] for sheet in sheets}
    assert [kind for kind, _ in changes.pop("image")] == ["removed", "added"]
    assert changes == {
        "edited": [("same", "a"), ("removed", "b"), ("added", "c")],
        "gone": [("removed", "-- g")],
    }
