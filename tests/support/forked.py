"""Runs the real command in a process that is forked from one with the package imported, to start at once."""

import multiprocessing
import os
import sys
import tempfile
from functools import cache
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

COMMAND = "from orchestrator.cli import main; main()"


@cache
def _server():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["support.forked", "support.preloaded"])
    with mock.patch.dict(os.environ, PYTHONPATH=str(Path(__file__).parents[1])):
        forkserver.ensure_running()
    return context


class Process:
    """Runs `code` as `python -c` would, with as much of `Popen` as it takes to kill it or see it out."""

    def __init__(self, arguments, env, stdin="", cwd=None, code=COMMAND):
        self._folder = tempfile.TemporaryDirectory()
        self._streams = [Path(self._folder.name, name) for name in ("in", "out", "err")]
        self._streams[0].write_text(stdin)
        given = (code, list(map(str, arguments)), env, self._streams, cwd or ".")
        self._process = _server().Process(target=_main, args=given)
        self._process.start()
        self.kill = self._process.kill
        running.add(self)

    @property
    def returncode(self):
        return self._process.exitcode

    def communicate(self, timeout=None):
        self._process.join(timeout)
        assert self.returncode is not None, "the process did not end"
        running.discard(self)
        with self._folder:
            return tuple(path.read_text() for path in self._streams[1:])


running = set()
"""Python waits for these as it exits, so one that a failed test left must be killed."""


def _main(code, arguments, env, streams, cwd):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update({name: str(value) for name, value in env.items()})
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), number)
    sys.argv, sys.stdin = ["orchestrator", *arguments], os.fdopen(0)
    exec(code, {"__name__": "__main__"})
