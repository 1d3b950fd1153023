"""Real git repositories, and short ways to do work in their workspaces."""

import asyncio
import os
import subprocess
import time
from contextlib import aclosing
from pathlib import Path

import pytest

from orchestrator.git.checkout import pin
from orchestrator.model.task import TaskSpec
from orchestrator.system.sandbox import sandbox_problem
from orchestrator.workspace.workspaces import Workspaces

needs_sandbox = pytest.mark.skipif(sandbox_problem() is not None, reason=str(sandbox_problem()))
SANDBOX_MODES = ["off", pytest.param("required", marks=needs_sandbox)]
PATIENCE = 60
LINES = "".join(f"line {number}\n" for number in range(1, 21))


def git(repo, *args):
    return subprocess.run(["git", *args], cwd=repo, check=True, capture_output=True, text=True).stdout.strip()


def sh(folder, script):
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)


def write(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def commit(repo, files):
    write(repo, files)
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "change", "--allow-empty")
    return git(repo, "rev-parse", "HEAD")


def make_repo(path, files, *options):
    path.mkdir(parents=True, exist_ok=True)
    git(path, "init", "-q", "-b", "main", *options)
    commit(path, files)
    return path


def fingerprint(folder):
    """Every file under `folder`, `.git` included, with its mode and the time of its last change."""
    paths = (Path(top, name) for top, _, names in os.walk(folder) for name in names)
    return {
        path: (path.lstat().st_mode, path.lstat().st_mtime_ns, path.is_symlink() or path.read_bytes())
        for path in paths
    }


def repo_task(repo, base="HEAD", link=(), patches=(), **fields):
    spec, _ = pin(str(repo), base, Path.cwd())
    spec = spec.model_copy(update={"link": tuple(link), "patches": (*spec.patches, *patches)})
    return TaskSpec(**{"id": "task", "prompt": "Change it.", "repo": spec, **fields})


def with_workspaces(use, store=None):
    """The result of `await use(workspaces)`, with the current folder as the project root."""

    async def main():
        async with aclosing(Workspaces(Path.cwd(), store)) as workspaces:
            return await use(workspaces)

    return asyncio.run(main())


def inside(task, use, artifact=None, store=None, **options):
    """The result of `await use(workspace)` in a new workspace."""

    async def opened(workspaces):
        async with workspaces.open(task, artifact, **options) as workspace:
            return await use(workspace)

    return with_workspaces(opened, store)


def work(task, script, previous=None, **options):
    """The artifact of a worker that runs `script`."""

    async def worker(workspace):
        sh(workspace.path, script)
        return await workspace.snapshot("Done.")

    return inside(task, worker, previous, **{"mending": previous is None, **options})


def check(task, command, artifact=None, store=None, sandbox="auto", **options):
    """How `command` ends on a clean copy."""
    return inside(
        task, lambda w: w.run(command, timeout=PATIENCE, **options), artifact, store, sandbox=sandbox
    )


def changed(task, artifact):
    changes = with_workspaces(lambda workspaces: workspaces.changes(task, artifact))
    return {change.path: change.after for change in changes}


def cached(pattern):
    return list((Path.home() / ".cache/orchestrator").glob(pattern))


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()
