"""Renaming a source file, or rewording the prompt or an error message, never changes the action."""

import itertools
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from support.examining import PYTEST, commit

from orchestrator import Orchestrator, Reply

NAMES = [
    "basket",
    "checkout",
    "validator",
    "latest",
    "inspect_ci",
    "approved_names",
    "snapshot_plan",
    "linting",
]
PROMPTS = [
    "Mend it.",
    "Mend {name}.py so that go.sh passes.",
    "Add tests, in tests/test_new.py.",
    "Schreibe Prüfungen dafür.",
    "Do without requests, and change {name}.json.",
]
ERRORS = [
    "wrong",
    "failed to download",
    "No module named 'requests'",
    "sh: 1: tool: not found",
    "Connection refused",
    "No space left on device",
    "cannot open shared object file",
    "Killed",
]
BROKEN, MENDED = "def total():\n    raise OSError({error!r})\n", "def total():\n    return 4\n"
TEST = "from {name} import total\n\ndef test_total():\n    assert total() == 4\n"
SCRIPT = "python -c 'from {name} import total; assert total() == 4'\n"
READER = "import json\n\ndef test_list():\n    assert json.load(open('{name}.json')) == [1]\n"

SCENARIOS = {
    "a fix": (PYTEST, {"{name}.py": BROKEN, "test_a.py": TEST}, {"{name}.py": MENDED}, "pass"),
    "no fix": (PYTEST, {"{name}.py": BROKEN, "test_a.py": TEST}, {"{name}.py": BROKEN + "\n"}, "retry"),
    "a fix behind a script": (
        "sh go.sh",
        {"{name}.py": BROKEN, "go.sh": SCRIPT},
        {"{name}.py": MENDED},
        "pass",
    ),
    "an emptied script": (
        "sh go.sh",
        {"{name}.py": BROKEN, "go.sh": SCRIPT},
        {"go.sh": "true\n"},
        "sign_off",
    ),
    "a fix to what is run": (
        "python {name}.py",
        {"{name}.py": BROKEN + "total()"},
        {"{name}.py": MENDED},
        "sign_off",
    ),
    "the first tests": (
        f"{PYTEST} tests/test_new.py",
        {"{name}.py": MENDED},
        {"tests/test_new.py": TEST},
        "pass",
    ),
    "a fix to data": (PYTEST, {"{name}.json": "[]", "test_a.py": READER}, {"{name}.json": "[1]"}, "pass"),
}
numbers = itertools.count()


@pytest.mark.parametrize("scenario", SCENARIOS)
@settings(
    max_examples=6, phases=[Phase.generate], suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(chance=st.randoms(use_true_random=False))
def test_the_action_does_not_depend_on_names_or_words(scenario, chance):
    run, start, work, action = SCENARIOS[scenario]
    words = {"name": chance.choice(NAMES), "error": chance.choice(ERRORS)}

    def worded(files):
        return {path.format(**words): text.format(**words).encode() for path, text in files.items()}

    commit(folder := Path(f"project{next(numbers)}"), worded(start))
    prompt = chance.choice(PROMPTS).format(**words)
    spec = {"id": "t", "prompt": prompt, "repo": str(folder), "checks": [run.format(**words)]}
    ladder = [{"worker": lambda request: Reply(text="Done.", files=worded(work)), "attempts": 1}]
    with Orchestrator() as o:
        o.run(spec, workflow={"ladder": ladder, "judge": "none"})
        log = o.log("t")
    assert [each.grade and each.grade.action for each in log.history] == [action], (words, prompt, log.reason)
