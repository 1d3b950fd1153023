from support.examining import TESTS, change, task

from orchestrator.gate.checks.protection import Protection


def test_task_files_are_protected_but_for_the_stub():
    files = {"calc.py": "", "test_calc.py": TESTS}
    offence = Protection(task(files=files, output="calc.py", protect=("docs/", "tests/"))).offence
    assert not offence(change("calc.py")) and not offence(change("tests/test_new.py", None))
    assert offence(change("test_calc.py")) and offence(change("tests/test_old.py"))
    assert offence(change("docs/new.md", None)) and offence(change("tests/conftest.py", None))
