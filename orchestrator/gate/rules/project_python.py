"""Asks the project's own Python about files that this one cannot parse."""

import posixpath
import re
import shlex
import sys
from collections.abc import Collection, Mapping
from dataclasses import replace

from orchestrator.gate.rules.shape import language, syntax_problems
from orchestrator.model.artifact import Artifact, FileChange
from orchestrator.model.errors import UnusableWork
from orchestrator.model.grade import Submission
from orchestrator.toolchains import line
from orchestrator.toolchains.python_syntax import lowest_minor
from orchestrator.workspace.workspaces import Workspace, Workspaces

MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", ".python-version")
VERSIONS_AHEAD = 8
SECONDS = 60
PARSE = """import sys
del sys.path[0]  # or the work could supply an `ast` of its own
import ast
print(sys.version_info[1])
for number, name in enumerate(sys.argv[1:]):
    try:
        ast.parse(open(name, "rb").read())
        print(number)
    except Exception:
        pass"""


async def unparsed(workspaces: Workspaces, submission: Submission, problems: Mapping[str, str]) -> list[str]:
    """Those of the syntax `problems`, which are by file, that the project's own Python has too."""
    doubted = [path for path in problems if language(submission.task, path) == "Python"]
    valid = await _valid(workspaces, submission, doubted) if doubted else set()
    return [problem for path, problem in problems.items() if path not in valid]


async def syntax_errors_in(
    workspaces: Workspaces, submission: Submission, files: Mapping[str, bytes]
) -> list[str]:
    """The syntax errors of files that are no part of the work, such as tests for it."""
    problems = syntax_problems(submission.task, (FileChange(path, None, files[path]) for path in files))
    written = replace(submission, artifact=Artifact(kind="files", hash="", files=dict(files)))
    return await unparsed(workspaces, written, problems)


async def _valid(workspaces: Workspaces, submission: Submission, paths: Collection[str]) -> set[str]:
    """Those of `paths` that a Python of the project parses; or all, if it needs a newer one than is here."""
    task, names = submission.task, list(paths)
    words = (word for check in task.checks for command in line.commands(check.run) for word in command.words)
    named = {word for word in words if re.fullmatch(r"(python|pypy)[\d.]*", posixpath.basename(word))}
    if not (task.repo or task.setup or task.checks):
        return set()
    try:
        async with workspaces.open(
            task, submission.artifact, sandbox=submission.workflow.sandbox
        ) as workspace:
            manifests = [name for name in await workspace.names() if posixpath.basename(name) in MANIFESTS]
            lowest = lowest_minor([workspace.read(name) or b"" for name in manifests])
            later = range(lowest, lowest + VERSIONS_AHEAD) if lowest > sys.version_info.minor else ()
            pythons = {"python", *named, *(f"python3.{minor}" for minor in later)}
            answers = [await _ask(workspace, python, names) for python in sorted(pythons)]
    except UnusableWork:
        return set()
    if later and not any(answer and answer[0] >= lowest for answer in answers):
        return set(names)
    return {names[number] for answer in answers for number in answer[1:] if number < len(names)}


async def _ask(workspace: Workspace, python: str, names: list[str]) -> list[int]:
    """That Python's minor version, then the numbers of the files that it parses. Empty if it is missing."""
    done = await workspace.run(f"{shlex.join([python, '-ESc', PARSE, *names])} 2>/dev/null", timeout=SECONDS)
    return [int(word) for word in done.stdout.split() if word.isdecimal()] if done.code == 0 else []
