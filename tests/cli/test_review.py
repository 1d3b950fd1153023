"""`inbox` with accepted work, the sitting in a terminal, the summary and `--help`."""

import os
import pty
import termios

import typer
from support.cli import cli, report, start, wait_until, write_tasks
from support.shop import Shop

from orchestrator import Orchestrator
from orchestrator.cli.app import GROUPS, app


def test_a_sitting_marks_skips_undoes_and_sends_back():
    worker = """command:sh -c 'grep -o Shorter || printf "long \\033[2J"'"""
    tasks = [{"id": name, "prompt": f"Do {name}.", "checks": ["true"]} for name in "abcd"]
    cli("run", write_tasks(*tasks, judge="none", ladder=[worker]))
    assert "Accepted, and not yet reviewed: 4 tasks" in cli("inbox").stdout
    assert [task["id"] for task in report("inbox", "--review")["tasks"]] == [*"abcd"]

    said = cli("inbox", "--review", stdin="a\ns\na\nu\nr Shorter\n").stdout
    assert "| Do a." in said and "long \\x1b[2J" in said and "Marked as reviewed: 1." in said
    assert [task["reviewed"] for task in report("status")["tasks"]] == [True, False, False, False]
    assert cli("output", "c").stdout.strip() == "Shorter"

    assert "'ok' is no answer" in cli("inbox", "--review", stdin="ok\na\n", code=2).stderr
    cli("inbox", "--review", stdin="a\na\na\n")
    assert cli("inbox").stdout == "Nothing is waiting for you.\n"


def test_one_key_marks_and_a_key_that_was_typed_ahead_does_not():
    Shop().add("a", "echo 2 > limit").add("b", "echo 2 > delay").run()
    ours, theirs = pty.openpty()
    os.write(ours, b"a")
    with start("inbox", "--review", stdin=theirs) as process:
        shown = ""
        for key in (b"s", b"a"):
            while "[q] quit" not in (line := process.stdout.readline()):
                assert line
                shown += line
            wait_until(lambda: not termios.tcgetattr(theirs)[3] & termios.ICANON)
            os.write(ours, key)
        assert "land --all --reviewed" in process.communicate()[0]
    os.close(ours)
    os.close(theirs)
    assert "- 1\n" in shown and "+ 2\n" in shown and "| Done." in shown and "check true" in shown
    assert [task.reviewed for task in Orchestrator().status().tasks] == [False, True]


def test_the_log_and_a_review_show_the_question_and_all_guidance():
    worker = """command:sh -c 'grep -o -e Metres -e Shorter || echo NEED_DECISION: Which unit'"""
    task = {"id": "t", "prompt": "Do it.", "checks": ["true"]}
    cli("run", write_tasks(task, judge="none", ladder=[worker]), code=1)
    assert "to decide for itself" in cli("retry", "t", code=1).stderr
    cli("retry", "t", "--guidance", "Metres")
    cli("retry", "t", "--guidance", "Shorter")
    assert [each["question"] for each in report("log", "t")["decisions"]] == [
        "Which unit",
        "Which unit",
        None,
    ]
    assert "The worker asked: Which unit" in cli("log", "t").stdout
    said = cli("inbox", "--review", stdin="q\n").stdout
    assert "  | It was left to decide.\n  | The worker asked: Which unit\n  | Metres\n  | Shorter\n" in said


def test_a_summary_says_what_was_checked_and_gives_no_score_without_a_judge():
    task = {"id": "t", "prompt": "Do it.", "checks": [{"name": "filled", "run": "test -s output.txt"}]}
    done = cli("run", write_tasks(task, judge="none", ladder=["command:echo work"]))
    assert "passed filled; no judge" in done.stdout
    assert (
        "100" not in done.stdout.partition("Run ")[0] and "score" not in done.stderr + cli("log", "t").stdout
    )


def test_help_lists_every_command_once_in_its_group():
    listed = [name for names in GROUPS.values() for name in names]
    assert sorted(listed) == sorted(typer.main.get_command(app).commands)
    said = cli("--help").stdout
    places = [said.index(f"\n  {name} ") for name in listed]
    assert places == sorted(places) and said.index("Plumbing:") > said.index("\n  land ")
