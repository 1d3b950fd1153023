"""Finds a check that fails before any work for want of a package or a file that no work can supply."""

import json
import posixpath
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from orchestrator.gate.checks.execution import Execution
from orchestrator.gate.checks.failures import red_tests, sandbox_hint
from orchestrator.gate.shell import mentions
from orchestrator.git import repository as git
from orchestrator.model.errors import SetupError
from orchestrator.model.task import CheckSpec, TaskSpec
from orchestrator.model.text import decode
from orchestrator.workspace.workspaces import Workspace

_NO_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")
_NO_NAME = re.compile(r"cannot import name '(\w+)' from (?:partially initialized module )?'([\w.]+)'")
_NO_PACKAGE = re.compile(
    r"""(?:No module named|Cannot find (?:module|package)|Failed to (?:load url|resolve import))"""
    r""" ['"]?((?:@[\w.-]+/)?\w[\w-]*)"""
)
_MACHINE_LACKS = re.compile(
    r"^.*(?:module lookup disabled|: Get \"https?://.*/@v/|go\.mod requires go >=|requires rustc \d"
    r"|failed to (?:get `.*` as a dependency|download)|no matching package named"
    r"|rustup could not choose|toolchain .* is not installed|could not create home directory"
    r"|cannot open shared object file|linker `.*` not found|C compiler .* not found"
    r"|JAVA_HOME .*(?:not|invalid)|invalid (?:source|target) release|release version \d+ not supported"
    r"|Could not resolve (?:dependencies|all \w+) for|dependencies could not be resolved).*",
    re.MULTILINE,
)
_INSTALL = "Install it with `setup`, or lend what you have installed with `link`."


async def refuse_uninstalled(workspace: Workspace, check: CheckSpec, run: Execution) -> None:
    """Raise SetupError if the project needs a package or a compiler that this machine lacks."""
    report, said = run.report, run.output
    if report and "passed" in report.tests.values():
        unloaded = [name for name in red_tests(check, report) if name in report.uncollected]
        said = "\n".join(report.messages.get(name, "") for name in unloaded)
    if missing := {name for name in _NO_PACKAGE.findall(said) if not mentions(workspace.task, name)}:
        names = await workspace.names()
        own = {part.removesuffix(".py") for name in names for part in name.split("/")}
        for package in (each for name in names for each in _declared(workspace, name)):
            if _spellings(package) & (missing - own) and not mentions(workspace.task, package):
                lacks = f"the project depends on {package}, which is not installed"
                raise SetupError(f"The check {check.name} cannot run: {lacks}. {_INSTALL}")
    if found := _MACHINE_LACKS.search(said):
        line = "this machine lacks something" if check.hidden else found[0].strip()
        raise SetupError(f"The check {check.name} cannot run: {line}\n{sandbox_hint(check, run) or _INSTALL}")
    if report and not (report.tests or report.uncollected) and (hint := sandbox_hint(check, run)):
        raise SetupError(f"The check {check.name} cannot run: its runner gets to no test. {hint}")


def _spellings(package: str) -> set[str]:
    """The names under which a package may be imported: `yaml` for PyYAML."""
    name = package.lower().replace("-", "_")
    return {package, name, name.partition(".")[0], re.sub(r"^py(thon_)?|_(py(thon)?|binary)$", "", name)}


def _declared(workspace: Workspace, path: str) -> list[str]:
    """The packages that the file at `path` depends on, if it is a manifest of Python or JavaScript."""
    name, lines = posixpath.basename(path), []
    parse = {"pyproject.toml": tomllib.loads, "package.json": json.loads}.get(name)
    if parse or fnmatch(path, "*requirements*.txt"):
        text = decode(workspace.read(path) or b"", "replace")
        with suppress(ValueError, RecursionError):
            lines = list(_requirements(parse(text), inside=False)) if parse else text.splitlines()
    return [found[0] for line in lines if (found := re.match(r"[\w@][\w./-]*", line))]


def _requirements(value: Any, *, inside: bool) -> Iterator[str]:
    if isinstance(value, list) and inside:
        yield from (each for each in value if isinstance(each, str))
    for key, item in value.items() if isinstance(value, dict) else ():
        # A package of the same repository may be the work's to write.
        if inside and not isinstance(item, list) and not str(item).startswith(("workspace:", "file:")):
            yield key
        yield from _requirements(item, inside=inside or "dependenc" in key.lower())


async def refuse_unlinked(checkout: Path | None, task: TaskSpec, check: CheckSpec, run: Execution) -> None:
    """Raise SetupError if no test passed for want of a module that git ignores. No patch can supply it."""
    if not (checkout and task.repo and run.code) or "passed" in run.tests.values():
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
