"""Finds what of the user's own folders a command must not read."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from orchestrator.git import repository as git
from orchestrator.model.task import TaskSpec
from orchestrator.system import files
from orchestrator.system.sandbox import system_sandbox
from orchestrator.toolchains import line

SYSTEM_FOLDERS = (
    *("/bin", "/sbin", "/usr", "/lib", "/lib64", "/etc", "/dev", "/proc", "/sys", "/run", "/var/run"),
    *("/nix", "/opt/homebrew", "/System", "/Library"),
)


def checkouts(folders: Iterable[Path]) -> set[Path]:
    """The tops of the checkouts that hold these folders."""
    return {top for folder in folders if (top := files.git_root(folder))}


async def private_paths(checkout: Path) -> list[Path]:
    """The history of a checkout, and what git ignores in it and in the repositories within it."""
    found = [checkout / ".git"]
    if checkout == files.home().resolve():  # a repository of dot files ignores all the user's tools
        return found
    with suppress(git.GitError):  # a `.git` that git refuses ignores nothing
        if not (checkout / ".git").is_dir():
            found.append(await git.common_folder(checkout))
        ignored = (checkout / name for name in await git.ignored(checkout))
        found += [path for path in ignored if not _leads_to_tools(path)]
        if (checkout / ".gitmodules").is_file():
            listing = ("submodule", "--quiet", "foreach", r'printf "%s\0" "$sm_path"')
            for name in git.split(await git.user_git(checkout, *listing)):
                found += await private_paths(checkout / name)
        # Of what is untracked, git lists a folder only if that is a repository.
        untracked = await git.user_git(checkout, "ls-files", "-z", "--others", "--exclude-standard")
        for name in git.split(untracked):
            if name.endswith("/"):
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
        for path in line.outside(check.run, task_dir)
        if not _is_program(path) and (any(map(path.is_relative_to, folders)) or not _is_common(path))
    ]
    return [*(root / source for check in checks for source in check.sources), *named]


def _is_program(path: Path) -> bool:
    """A program that a hidden check starts, such as a Python, is no secret."""
    return path.is_file() and path.parent.name in ("bin", ".bin")


def _is_common(path: Path) -> bool:
    """Whether other commands may need it: a part of the system, an installation, or a tool's own folder."""
    home = files.home()
    needed = (home, *system_sandbox().temporary, *map(Path, os.get_exec_path()))
    return (
        any(map(path.is_relative_to, SYSTEM_FOLDERS))
        or any(each.is_relative_to(path) for each in needed)
        or (path.is_dir() and (str(path).startswith(f"{home}/.") or os.access(path / "bin", os.F_OK)))
    )
