"""Tells the results of unittest's outermost suite, whichever program runs it."""

import sys
import traceback
import unittest
from functools import partial
from pathlib import Path
from typing import Any

from .pipe_writer import ROW_LIMIT, PipeWriter, units
from .traces import Watcher

_EVENTS = dict.fromkeys(("addFailure", "addError", "addUnexpectedSuccess"), "failed")
_EVENTS.update(addSuccess="passed", addSubTest="subtest", addSkip="skipped", addExpectedFailure="skipped")
_run, _load = unittest.TestSuite.run, unittest.TestProgram.createTests
_PRECEDENCE = ("failed", "passed", "skipped")
_pipe = PipeWriter("unittest")
_watcher, _omitted = Watcher(_pipe), units("OMITTED")
_heard: "list[tuple[str, str]]" = []
"""The outcomes and messages of the test that is running."""


def listen() -> None:
    unittest.TestSuite.run = _run_suite  # type: ignore[method-assign]
    unittest.TestProgram.createTests = _load_tests  # type: ignore[method-assign]
    if units("WATCHED"):
        _watch(unittest.TestLoader, unittest.TestSuite)


def _watch(loader: Any, suite: Any) -> None:
    """Only a file that is discovered has its import watched, so no other is said to be contained."""
    find, leave, discovered = loader._find_test_path, suite._handleModuleTearDown, set()  # noqa: SLF001

    def find_test_path(self: Any, path: str, *options: Any) -> Any:
        discovered.add(path)
        with _watcher.loading(path):
            return find(self, path, *options)

    def leave_module(self: Any, result: Any) -> None:
        leave(self, result)
        path = _path(getattr(result, "_previousTestClass", None))
        if path in discovered and isinstance(result.stopTest, partial):  # not a suite that a test runs
            _watcher.end(path)

    loader._find_test_path, suite._handleModuleTearDown = find_test_path, leave_module  # noqa: SLF001


def _path(kind: Any) -> str:
    return str(getattr(sys.modules.get(getattr(kind, "__module__", "")), "__file__", ""))


def _leave_out(suite: Any) -> "set[str]":
    """Take out the tests of the files that the gate asks for, and give those files."""
    kept, files = [], set()
    for test in suite:
        if isinstance(test, unittest.TestSuite):
            files |= _leave_out(test)
        elif _pipe.relative(_path(type(test)) or ".") in _omitted:
            files.add(_pipe.relative(_path(type(test))))
            continue
        kept.append(test)
    suite._tests = kept  # noqa: SLF001
    return files


def _load_tests(self: unittest.TestProgram, *arguments: Any, **options: Any) -> None:
    if _pipe.inside_a_test:
        return _load(self, *arguments, **options)
    with _pipe.running():
        try:
            return _load(self, *arguments, **options)
        except Exception:
            if not Path(getattr(self, "start", ".")).exists():  # no tests yet, as with an empty folder
                _pipe.end()
                raise
            _pipe.tell("unloaded", "unittest", traceback.format_exc(-3))
            raise


def _run_suite(self: unittest.TestSuite, result: Any, debug: bool = False) -> Any:
    if _pipe.inside_a_test:
        return _run(self, result, debug)
    result.failfast = False
    for method in _EVENTS.keys() & dir(result):
        setattr(result, method, partial(_hear, _EVENTS[method], getattr(result, method)))
    result.stopTest = partial(_stop, result.stopTest)
    if _omitted:
        for file in _leave_out(self):
            _pipe.tell("omitted", file)
    with _pipe.running():
        _watcher.begin()
        _run(self, result, debug)
    _watcher.stop()
    if result.shouldStop:
        _pipe.tell("unfinished", "unittest")
    return result


def _hear(event: str, add: Any, test: Any, *details: Any) -> None:
    add(test, *details)
    error = details[-1] if details else None
    message = "".join(traceback.format_exception_only(*error[:2])) if isinstance(error, tuple) else ""
    if event == "subtest":
        test, event = details[0], "passed" if error is None else "failed"
    if hasattr(test, "test_case"):
        _heard.append((event, message))
        _tell(event, test.test_case, message, f"[{test.id()[len(test.test_case.id()) + 1 :][:ROW_LIMIT]}]")
    elif isinstance(test, unittest.TestCase):
        _heard.append((event, message))
    else:  # stands for the set-up of a class or a module, and is never stopped
        _tell(event, test, message)


def _stop(stop: Any, test: Any) -> None:
    """Tell the outcome of a test, which may have had several through its subtests and its clean-ups."""
    stop(test)
    if _heard:
        event, message = min(_heard, key=lambda each: _PRECEDENCE.index(each[0]))
        _heard.clear()
        _tell(event, test, message)


def _tell(event: str, test: Any, message: str, row: str = "") -> None:
    name, module, file = test.id(), type(test).__module__, ""
    if module.startswith("unittest."):  # stands for a module, or a class's set-up, that gave no tests
        name = name.replace("unittest.loader._FailedTest.", "")
        event = "unloaded" if event == "failed" else event
    elif name.startswith(module + ".") and getattr(sys.modules.get(module), "__file__", None):
        file = _pipe.relative(str(sys.modules[module].__file__))
        name = file + name[len(module) :].replace(".", "::", 2)
    _pipe.tell(event, name + row, message, file)
