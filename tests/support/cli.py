"""The real command, in a process of its own, and the small things that tests of it keep needing."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import yaml
from support import forked

from orchestrator.api import Orchestrator

COMMAND = [sys.executable, "-m", "orchestrator"]


def verdict(score=9, issue="It is wrong"):
    """A valid `evaluator` reply. It passes from a correctness of 7."""
    finding = {"dimension": "correctness", "issue": issue, "location": "output.txt:1", "fix": "Mend it"}
    dimensions = {"completeness": 9, "correctness": score, "code_quality": 9, "format_compliance": 9}
    return json.dumps({"dimensions": dimensions, "findings": [finding] * (score < 7), "explanation": "Read."})


PASS, FAIL = verdict(9), verdict(3)


def start(*arguments, env=None, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], env=os.environ | (env or {}), **pipes | options)


def fork(*arguments, env=None):
    """Like `start`, without the seconds that a vendor's SDK takes to import, and without pipes."""
    return forked.Process(arguments, os.environ | (env or {}))


def cli(*arguments, code=0, env=None, stdin="", cwd=None):
    """Run a command, and require its exit code (unless None) and no traceback of ours."""
    process = forked.Process(arguments, os.environ | (env or {}), stdin, cwd)
    out, err = process.communicate()
    ended = process.returncode
    assert code is None or ended == code, f"exit {ended}\n{out}\n{err}"
    assert "orchestrator/cli/" not in err, err
    return subprocess.CompletedProcess(arguments, ended, out, err)


def report(*arguments, **options):
    """A command's JSON."""
    return json.loads(cli(*arguments, "--json", **options).stdout)


def write_tasks(*tasks, path="tasks.yaml", **workflow):
    """A task file with that workflow. A task may be just its id."""
    listed = [{"id": task, "prompt": f"Do {task}."} if isinstance(task, str) else task for task in tasks]
    Path(path).write_text(yaml.safe_dump({"workflow": workflow, "tasks": listed}))
    return path


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "what was awaited never happened"
        time.sleep(0.02)
    return value


def wait_for_state(task, state):
    """Block until another process has recorded that state."""

    def reached():
        with Orchestrator() as store:
            return store.runs() and any(
                (each.id, each.state) == (task, state) for each in store.status().tasks
            )

    wait_until(reached)
