"""unittest: `hooks/site/` is put on Python's path, and attaches `hooks/unittest_listener.py`."""

from orchestrator.gate.checks.runners.runner import Runner, shim


class Unittest(Runner):
    name = "unittest"
    tests = ("test/", "tests/", "test_*.py", "test.py", "tests.py")
    settings = ("sitecustomize.py", "usercustomize.py", "sitecustomize/", "usercustomize/")
    # The shims serve a command that sets PYTHONPATH itself.
    shell = (
        'export PYTHONPATH="$ORCHESTRATOR_HOOKS/site${PYTHONPATH:+:$PYTHONPATH}"',
        shim("python"),
        shim("python3"),
    )
