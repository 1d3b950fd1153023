from pathlib import Path

import pytest

from orchestrator.measure.label_files import read_labels
from orchestrator.model.errors import OrchestratorError


def read(text, name="labels.csv", regrade=False):
    Path(name).write_text(text)
    return read_labels(Path(name), print, regrade=regrade)


def test_scores_and_labels_are_read_as_people_write_them():
    scored, _ = read("Score;Good\n85,5;Yes\n90%;FALSE\n70/100; bad \n0;1\n")
    assert scored == [(85.5, True), (90, False), (70, False), (0, True)]


def test_every_fault_is_reported_with_its_line():
    with pytest.raises(OrchestratorError) as error:
        read("score,good\n80,maybe\n,true\n101,true\nnan,no\n-5,no\n80,\n80,yes,extra\n")
    assert sorted(line.split(":")[1] for line in error.value.problems) == list("2345678")


@pytest.mark.parametrize(("top", "factor"), [(0.9, 100), (9, 10)])
def test_scores_on_another_scale_are_refused(top, factor):
    with pytest.raises(OrchestratorError, match=rf"multiply them by {factor}\."):
        read(f"score,good\n{top},yes\n0,no\n")


@pytest.mark.parametrize(("text", "said"), [("", "no rows"), ("rating,good\n80,yes\n", "'rating', 'good'")])
def test_a_file_without_the_columns_is_refused(text, said):
    with pytest.raises(OrchestratorError, match=said):
        read(text)


def test_a_judge_is_not_silently_ignored_for_a_file_of_scores():
    with pytest.raises(OrchestratorError, match="--judge"):
        read("score,good\n80,yes\n", regrade=True)


def test_an_artifact_is_a_file_beside_the_labels_or_else_the_work_itself():
    Path("set").mkdir()
    Path("set/a.md").write_text("A")
    long = "word " * 2000 + "end"
    _, examples = read(f"artifact,bar,good\na.md,Be clear,y\n{long},Be clear,n\n", "set/labels.csv")
    assert [each.artifact for each in examples] == [Path("set/a.md"), long]
    with pytest.raises(OrchestratorError, match=r"labels.csv:3: there is no file 'b.md'"):
        read("artifact,bar,good\na.md,Be clear,y\nb.md,Be clear,n\n", "set/labels.csv")
