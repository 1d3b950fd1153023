from pathlib import Path

from support.cli import cli, report
from support.measuring import many, run


def test_a_person_labels_a_sample_across_two_sittings():
    run(*many(9), "never")
    assert "Wrong accepts: not measured" in cli("stats").stdout
    first = cli("audit", "--sample", 4, stdin="what?\ng\nb off by one\nq\n").stdout
    assert "fine work" in first and "Still to label: 2" in first
    second = cli("audit", stdin="s\ngood\n").stdout
    assert "3 of 4:" in second and "off by one" in second
    rate = report("stats")["wrong_accepts"]
    assert list(rate) == ["audited", "wrong", "low", "high"] and (rate["audited"], rate["wrong"]) == (4, 2)
    assert "1 of 3 wrong. 95% interval 6.8% to 93.2%, counting as wrong the 1 " in cli("stats").stdout


def test_a_wrong_answer_is_undone_and_samples_stay_listed():
    run("a", "b")
    out = cli("audit", stdin="g\nu\nb too short\ns\n").stdout
    assert "That replaces the label 'good'" in out and "To reject it: orchestrator reject" in out
    run("c")
    cli("audit", stdin="q\n")
    listed = cli("audit", "--list").stdout
    assert "Still to label" in listed and "too short" in listed and "Skipped: 1." in listed


def test_the_auditor_sees_the_row_that_the_work_answers():
    Path("rows.csv").write_text("city\nLisbon\n")
    Path("tasks.yaml").write_text(
        "workflow: {ladder: ['command:echo Portugal'], judge: none, checks: ['true']}\n"
        "tasks: [{prompt: Name the country., each: rows.csv, files: {hints.txt: Iberia}}]\n"
    )
    cli("run", "tasks.yaml")
    out = cli("audit", stdin="q\n").stdout
    assert "city: Lisbon" in out and "File: hints.txt\n  | Iberia" in out


def test_one_task_is_marked_and_a_command_marks_all():
    run("a", "b\x1b[2J")
    assert report("audit", "a", "--good")["good"] is True
    assert "one of --good and --bad" in cli("audit", "a", code=2).stderr
    out = cli("audit", "--with", "false").stdout
    assert "failed on every piece" in out and "\x1b" not in out


def test_calibrate_names_the_lines_that_it_takes_for_no_label():
    Path("labels.csv").write_text("My labels\n\nscore,good\n90,yes\n80,no\n70,yes\n\nchecked by me\n")
    for options in ((), ("--json",)):
        said = cli("calibrate", "labels.csv", *options).stderr
        assert "labels.csv:3: this is read as the header" in said and "labels.csv:8: " in said


def test_calibrate_exits_0_with_a_threshold_or_a_reason():
    Path("labels.csv").write_text("score,good\n" + "90,yes\n" * 40 + "60,no\n" * 40)
    none = report("calibrate", "labels.csv", "--max-wrong", 0.05)
    assert none["threshold"] is None and none["reason"]
    out = cli("calibrate", "labels.csv", "--max-wrong", 0.2).stdout
    assert "min_score: 65" in out and "one judge and rubric" in out and "new audit" in out
    assert "between 0 and 1" in cli("calibrate", "labels.csv", "--max-wrong", 5, code=2).stderr
