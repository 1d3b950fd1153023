"""Tells the results of unittest's outermost suite, whichever program runs it."""

import sys
import traceback
import unittest
from functools import partial
from typing import Any

from .pipe_writer import PipeWriter

_EVENTS = dict.fromkeys(("addFailure", "addError", "addSubTest", "addUnexpectedSuccess"), "failed")
_EVENTS.update(addSuccess="passed", addSkip="skipped", addExpectedFailure="skipped")
_run, _load = unittest.TestSuite.run, unittest.TestProgram.createTests
_pipe = PipeWriter("unittest")


def listen() -> None:
    unittest.TestSuite.run = _run_suite  # type: ignore[method-assign]
    unittest.TestProgram.createTests = _load_tests  # type: ignore[method-assign]


def _load_tests(self: unittest.TestProgram, *arguments: Any, **options: Any) -> None:
    if _pipe.inside_a_test:
        return _load(self, *arguments, **options)
    with _pipe.running():
        try:
            return _load(self, *arguments, **options)
        except Exception:
            _pipe.tell("uncollected", "unittest", traceback.format_exc(-3))
            raise


def _run_suite(self: unittest.TestSuite, result: Any, debug: bool = False) -> Any:
    if _pipe.inside_a_test:
        return _run(self, result, debug)
    result.failfast = False
    for method in _EVENTS.keys() & dir(result):
        setattr(result, method, partial(_hear, _EVENTS[method], getattr(result, method)))
    with _pipe.running():
        _run(self, result, debug)
    if result.shouldStop:
        _pipe.tell("unfinished", "unittest")
    return result


def _hear(event: str, add: Any, test: Any, *details: Any) -> None:
    add(test, *details)
    if details and details[-1] is None:  # a subtest that passed
        return
    test, error = getattr(test, "test_case", test), details[-1] if details else None
    message = "".join(traceback.format_exception_only(*error[:2])) if isinstance(error, tuple) else ""
    name, module, file = test.id(), type(test).__module__, ""
    if module.startswith("unittest."):  # stands for a module, or a class's set-up, that gave no tests
        name = name.replace("unittest.loader._FailedTest.", "")
        event = "uncollected" if event == "failed" else event
    elif name.startswith(module + ".") and getattr(sys.modules.get(module), "__file__", None):
        file = _pipe.relative(str(sys.modules[module].__file__))
        name = file + name[len(module) :].replace(".", "::", 2)
    _pipe.tell(event, name, message, file)
