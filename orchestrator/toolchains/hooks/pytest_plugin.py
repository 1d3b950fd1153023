"""A plugin for pytest. It tells each result, lets no failure stop the others, and excuses known failures."""

import atexit
import json
import os
import sys
from typing import Any

from _pytest.config import ConftestImportFailure, UsageError, hookimpl

from .known import is_among
from .pipe_writer import ROW_LIMIT, PipeWriter, units
from .traces import Watcher

TAIL_LINES = 12
NO_TESTS = 5
_pipe = PipeWriter("pytest")


@hookimpl(hookwrapper=True)
def pytest_cmdline_parse() -> Any:
    error = ((yield).excinfo or (None, None))[1]
    if _pipe.inside_a_test:
        return
    if isinstance(error, ConftestImportFailure):
        file = _pipe.relative(str(error.path))
        _pipe.tell("unloaded", file, str(error).replace(f" (from {error.path})", ""), file)
    elif isinstance(error, UsageError):
        _pipe.tell("misused", "pytest", str(error))


@hookimpl(tryfirst=True)
def pytest_configure(config: Any) -> None:
    option = config.option
    only_lists = any(getattr(option, name, False) for name in ("help", "version", "collectonly", "markers"))
    is_outermost = not (_pipe.inside_a_test or only_lists)
    if is_outermost or (hasattr(config, "workerinput") and "PYTEST_CURRENT_TEST" not in os.environ):
        option.maxfail, option.continue_on_collection_errors = 0, True
        if units("WATCHED") or units("OMITTED"):
            config.pluginmanager.register(_Narrower(config))
    if is_outermost:
        config.pluginmanager.register(_Listener(str(config.rootdir)))


class _Listener:
    """Follows one session. Under xdist, that is the controller's."""

    def __init__(self, root: str) -> None:
        self._root, self._known = root, json.loads(os.environ.get("ORCHESTRATOR_KNOWN_FAILURES", "[]"))
        self._running: "dict[str, tuple[str, str]]" = {}  # noqa: UP037 - Python 3.7 and 3.8 run this too
        self._excused = 0
        _pipe.start()

    def pytest_collectreport(self, report: Any) -> None:
        name = report.nodeid or "pytest"
        if report.failed:
            self._excused += is_among(name, self._known)
            said = "\n".join(str(report.longrepr).splitlines()[-TAIL_LINES:])
            _pipe.tell("unloaded", name, said, self._file(name))
        elif report.skipped:
            _pipe.tell("skipped", name, "", self._file(name))

    def pytest_runtest_logreport(self, report: Any) -> None:
        test = report.nodeid
        if report.outcome not in ("passed", "failed", "skipped"):  # A plugin will run the test again.
            self._running.pop(test, None)
            return
        message = _message(report) if report.failed else ""
        self._excused += report.failed and is_among(test, self._known)
        if hasattr(report, "context"):  # a subtest
            row = report.head_line.partition(" ")[2][:ROW_LIMIT]
            _pipe.tell(report.outcome, f"{test}[{row}]", message, self._file_of(report))
        earlier = self._running.get(test, ("", ""))[0]
        is_own = not hasattr(report, "context") and (report.when == "call" or report.skipped)
        if earlier != "failed" and (report.failed or is_own):
            self._running[test] = report.outcome, message
        # A test whose process crashed has one report, with no phase.
        if report.when not in ("setup", "call") and test in self._running:
            outcome, message = self._running.pop(test)
            _pipe.tell(outcome, test, message, self._file_of(report), self._file(test))

    def pytest_keyboard_interrupt(self) -> None:
        _pipe.tell("unfinished", "pytest")

    def pytest_internalerror(self) -> None:
        _pipe.tell("unfinished", "pytest")

    @hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: Any) -> None:
        if session.testsfailed and "multiprocessing" in sys.modules:
            atexit.register(_end_children)
        if session.exitstatus == 1 and 0 < session.testsfailed <= self._excused:
            session.exitstatus = 0  # so that the later steps of the check run

    def pytest_unconfigure(self) -> None:
        _pipe.end()

    def _file_of(self, report: Any) -> str:
        """A doctest lies in the code, which the gate must not take for a test."""
        return (
            ""
            if str(report.location[2]).startswith("[doctest]") and ".py::" in report.nodeid
            else self._file(report.nodeid)
        )

    def _file(self, test: str) -> str:
        return _pipe.relative(f"{self._root}/{test.partition('::')[0]}")


class _Narrower:
    """Leaves out the files that the gate asks it to, once all have loaded, and watches the others."""

    def __init__(self, config: Any) -> None:
        self._omitted = units("OMITTED")
        self._watcher = Watcher(_pipe, lambda: set(map(id, config.pluginmanager.get_plugins())))

    @hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        with self._watcher.loading(_path(collector)):
            yield

    @hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: Any) -> None:
        files = {path: _pipe.relative(path) for path in map(_path, items)}
        for file in self._omitted.intersection(files.values()):
            _pipe.tell("omitted", file)
        items[:] = [item for item in items if files[_path(item)] not in self._omitted]

    @hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        self._watcher.begin()

    @hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Any:
        yield
        if fixturedef.scope in ("session", "package"):
            self._watcher.share(lambda: (getattr(fixturedef, "cached_result", None) or [None])[0])

    @hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> Any:
        yield
        if nextitem is None or _path(nextitem) != _path(item):
            self._watcher.end(_path(item))

    def pytest_sessionfinish(self, session: Any) -> None:
        self._watcher.stop()
        if self._omitted and session.exitstatus == NO_TESTS:
            session.exitstatus = 0  # so that the later steps of the check run


def _path(node: Any) -> str:
    return str(getattr(node, "path", None) or node.fspath)  # the second before pytest 7


def _end_children() -> None:
    """A test that failed may not have stopped its processes, and Python would wait for them for ever."""
    for child in sys.modules["multiprocessing"].active_children():
        child.kill()


def _message(report: Any) -> str:
    """The summary comes first, since a long message loses its end."""
    summary = getattr(getattr(report.longrepr, "reprcrash", None), "message", "")
    return f"{summary}\n{report.longrepr}".strip()
