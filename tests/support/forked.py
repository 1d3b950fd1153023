"""Runs the real command in a process that is forked from one with the package imported, to start at once."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(
    [
        *("pytest", "anthropic", "openai", "genai_prices.data", "jsonschema", "orchestrator.cli.app"),
        *("orchestrator.cli.board", "orchestrator.runs.queue", "orchestrator.integrations.hooks.subagents"),
    ]
)


def run(arguments, env, stdin, cwd):
    """The exit code, the output and the errors."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("in", "out", "err")]
        streams[0].write_text(stdin)
        process = SERVER.Process(target=_main, args=(list(map(str, arguments)), env, streams, cwd or "."))
        process.start()
        process.join()
        return process.exitcode, *(path.read_text() for path in streams[1:])


def _main(arguments, env, streams, cwd):
    from orchestrator.cli import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update({name: str(value) for name, value in env.items()})
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), number)
    sys.argv, sys.stdin = ["orchestrator", *arguments], os.fdopen(0)
    main()
