"""Modules that a build generated in the user's checkout, which git ignores and so no workspace has."""

import json
import re
from pathlib import Path

from orchestrator.gate.checks.execution import Execution
from orchestrator.model.errors import SetupError
from orchestrator.model.task import CheckSpec, TaskSpec
from orchestrator.workspace import git

_NO_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")
_NO_NAME = re.compile(r"cannot import name '(\w+)' from (?:partially initialized module )?'([\w.]+)'")


async def refuse_unlinked(checkout: Path | None, task: TaskSpec, check: CheckSpec, run: Execution) -> None:
    """Raise SetupError if such a module kept every test from passing. No patch can supply it."""
    if not (checkout and task.repo and run.code) or (run.report and "passed" in run.report.tests.values()):
        return
    modules = {
        *_NO_MODULE.findall(run.output),
        *(f"{package}.{name}" for name, package in _NO_NAME.findall(run.output)),
    }
    ignored = await _ignored(checkout) if modules else []
    wanted = [name for name in ignored if any(_holds(name, module) for module in modules)]
    if wanted := [name for name in wanted if name not in task.repo.link]:
        line = json.dumps([*task.repo.link, *wanted], ensure_ascii=False)
        raise SetupError(
            f"The check {check.name} cannot import {', '.join(wanted)}, which git ignores, so no workspace "
            f"has it. Make it in `setup`, or lend it with:\n  link: {line}",
        )


async def _ignored(checkout: Path) -> list[str]:
    """A folder that is ignored as a whole, such as a virtual environment, is not entered."""
    options = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
    try:
        return git.split(await git.user_git(checkout, "ls-files", *options))
    except git.GitError:  # a bare repository has no files
        return []


def _holds(name: str, module: str) -> bool:
    above = r"(.*/)?" if "." in module else "(src/)?"
    return bool(re.fullmatch(rf"{above}{module.replace('.', '/')}(\.py|(\.[\w-]+)?\.so)", name))
