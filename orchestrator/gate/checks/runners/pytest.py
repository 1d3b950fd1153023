"""pytest: it takes options from the environment, and writes JUnit XML to a pipe."""

import re

from orchestrator.gate.checks.runners.pipes import INSIDE_A_TEST
from orchestrator.gate.checks.runners.runner import Runner

# One test file that cannot be imported must not hide the rest, and only xunit1 names each test's file.
OPTIONS = ("--continue-on-collection-errors", "--maxfail=0", "-o", "junit_family=xunit1")
# pytest expands this name, so a pytest that a test starts writes elsewhere and is not taken for the check.
PIPE_NAME = "report" + "".join(f"${name}" for name in INSIDE_A_TEST)
FAILURE_LIMIT = re.compile(r"(?<=\s)(-[qvs]*x[qvs]*|--exitfirst|--maxfail[= ]\d+)(?!\S)")


class Pytest(Runner):
    name = "pytest"
    tests = ("tests/", "test_*.py", "*_test.py", "__snapshots__/")
    settings = (
        *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "pyproject.toml"),
        *("setup.cfg", "tox.ini", "tox.toml", "noxfile.py", ".coveragerc", "*.dist-info/"),
    )
