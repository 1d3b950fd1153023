"""unittest: `hooks/sitecustomize.py` listens to its results."""

from orchestrator.gate.checks.runners.runner import Runner, shim


class Unittest(Runner):
    name = "unittest"
    tests = ("test/", "tests/", "test_*.py", "test.py", "tests.py")
    settings = ("sitecustomize.py", "usercustomize.py", "sitecustomize/", "usercustomize/")
    shell = (shim("python"), shim("python3"))
