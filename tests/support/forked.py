"""The real command, in a process that is forked from one with the package imported, which starts at once."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(
    ["pytest", "orchestrator.cli.app", "orchestrator.cli.watch", "orchestrator.integrations.hooks.subagents"]
)


def cli(*arguments, code=0, env=None, stdin=""):
    """Run a command, and require its exit code and no traceback of ours."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("in", "out", "err")]
        streams[0].write_text(stdin)
        process = SERVER.Process(target=_main, args=(arguments, os.environ | (env or {}), streams))
        process.start()
        process.join()
        out, err = (path.read_text() for path in streams[1:])
    assert process.exitcode == code and "orchestrator/cli/" not in err, f"{process.exitcode}\n{out}\n{err}"
    return subprocess.CompletedProcess(arguments, code, out, err)


def report(*arguments, **options):
    """A command's JSON."""
    return json.loads(cli(*arguments, "--json", **options).stdout)


def _main(arguments, env, streams):
    from orchestrator.cli import main

    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), number)
    sys.argv, sys.stdin = ["orchestrator", *map(str, arguments)], os.fdopen(0)
    main()
