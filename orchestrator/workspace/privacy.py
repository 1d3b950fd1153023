"""Finds what of the user's own folders a command must not read, and what a check's line asks to read."""

import os
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from orchestrator.git import repository as git
from orchestrator.model.task import TaskSpec
from orchestrator.system import files

_TASK_DIR = re.compile(r"\$(ORCHESTRATOR_TASK_DIR\b|\{ORCHESTRATOR_TASK_DIR\})")


def checkouts(folders: Iterable[Path]) -> set[Path]:
    """The tops of the checkouts that hold these folders."""
    return {top for folder in folders if (top := files.git_root(folder))}


async def private_paths(checkout: Path) -> list[Path]:
    """The history of a checkout, and what git ignores in it and in its submodules."""
    found = [checkout / ".git"]
    if checkout == files.home().resolve():  # a repository of dot files ignores all the user's tools
        return found
    with suppress(git.GitError):  # a `.git` that git refuses ignores nothing
        if not (checkout / ".git").is_dir():
            found.append(await git.common_folder(checkout))
        options = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
        ignored = (checkout / name for name in git.split(await git.user_git(checkout, "ls-files", *options)))
        found += [path for path in ignored if not _leads_to_tools(path)]
        if (checkout / ".gitmodules").is_file():
            listing = ("submodule", "--quiet", "foreach", r'printf "%s\0" "$sm_path"')
            for name in git.split(await git.user_git(checkout, *listing)):
                found += await private_paths(checkout / name)
    return found


def _leads_to_tools(path: Path) -> bool:
    """Whether it is a link to a folder or a program. Hiding a link hides its target from everything."""
    return path.is_symlink() and os.access(path, os.X_OK)


def hidden_sources(task: TaskSpec, root: Path) -> list[Path]:
    """The user's files that the task's hidden checks were read from, or that their lines name."""
    checks = [check for check in task.checks if check.hidden]
    if not checks:
        return []
    task_dir = (root / task.dir).resolve()
    folders = [root, task_dir, *checkouts([root, task_dir])]
    named = [
        path
        for check in checks
        for path in named_paths(check.run, task_dir)
        # A program that a hidden check starts, such as a Python, is no secret.
        if any(map(path.is_relative_to, folders))
        and not (path.is_file() and path.parent.name in ("bin", ".bin"))
    ]
    return [*(root / source for check in checks for source in check.sources), *named]


def named_paths(line: str, task_dir: Path) -> list[Path]:
    """What a shell line names by a full path or through `$ORCHESTRATOR_TASK_DIR`, and that exists."""
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    found = []
    with suppress(ValueError):  # a quote that is not closed, as in a here-document
        for word in words:
            value = _TASK_DIR.sub(lambda _: str(task_dir), word.rpartition("=")[2])
            if value.startswith("/") and os.access(value, os.F_OK):
                found.append(Path(os.path.normpath(value)))
    return found
