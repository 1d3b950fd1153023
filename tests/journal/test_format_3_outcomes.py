"""What formats 1 and 2 did not store is filled in, so that their tasks stand where they stood."""

import json
import sqlite3
from contextlib import closing

from golden.kit import restore_format_1
from support.judging import evaluator
from support.scripted import Script

from orchestrator import Orchestrator
from orchestrator.journal import format_3_outcomes
from orchestrator.project import Project

DATABASE = ".orchestrator/journal.db"
WRONG_TEST = (
    "import unittest\nfrom calc import two\n"
    "class Two(unittest.TestCase):\n    def test_it(self):\n        self.assertEqual(two, 3)\n"
    "    def test_positive(self):\n        self.assertTrue(two)\n"
)


def history_of(task):
    with closing(Project()) as project:
        return project.look_up(task)[1]


def without(*paths):
    """Take those fields out of every event, as the old formats lacked them, and fill them in again."""
    with closing(sqlite3.connect(DATABASE)) as database, database:
        for path in paths:
            database.execute("UPDATE events SET data = json_remove(data, ?)", (path,))
        format_3_outcomes.rewrite(database)


def test_an_old_handoff_keeps_its_reason_and_an_old_pause_gains_its_remedy():
    restore_format_1()
    history = history_of("handed-off")
    assert history.cause == "exhausted"
    assert history.reason == "2 attempts failed. In the last: the work failed the check grep"
    with Orchestrator() as o:
        paused = o.log("unjudged")
    assert paused.remedy == history_of("unjudged").remedy == "judge"
    assert paused.reason.endswith(
        f"it holds no verdict object. The work is kept: `orchestrator resume {paused.run}` asks again, "
        f"and `orchestrator resume {paused.run} --reload` takes up another judge."
    )


def test_earlier_work_that_was_graded_again_is_still_the_accepted_work():
    tester = {"use": Script(WRONG_TEST).agent, "file": "test_calc.py", "run": "python -m unittest test_calc"}
    judge = Script(json.dumps(evaluator(correctness=3)), json.dumps(evaluator()))
    workflow = {"ladder": [Script("two = 2").agent, Script("two = 1 + 1").agent], "judge": judge.agent}
    with Orchestrator() as o:
        o.run({"id": "t", "prompt": "Set two.", "output": "calc.py"}, workflow=workflow | {"tester": tester})
    without("$.regrade")
    assert history_of("t").accepted.number == 1


def test_the_users_words_are_found_in_the_prompt_of_an_old_phase():
    phases = [{"name": name, "instructions": f"{name} it. " * 50} for name in ("draft", "polish")]
    workflow = {"ladder": [Script("work").agent], "judge": "none", "phases": phases}
    with Orchestrator() as o:
        o.run({"id": "t", "prompt": "Write a line.", "checks": ["true"]}, workflow=workflow)
    without("$.task.preamble")
    task = history_of("t").task
    assert task.prompt[task.preamble :] == "Write a line."
