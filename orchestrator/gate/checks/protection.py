"""Tells the files that a task forbids the worker to change."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from orchestrator.model.artifact import FileChange
from orchestrator.model.errors import SetupError
from orchestrator.model.task import CheckSpec, TaskSpec
from orchestrator.toolchains.roles import is_in_cache, role

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


def is_leftover(change: FileChange) -> bool:
    """A cache or an environment from the worker's own runs. It is no offence, but a runner would trust it."""
    return change.before is None and (
        is_in_cache(change.path) or change.path.partition("/")[0] in ("venv", ".venv")
    )


class Protection:
    """What `task` protects, with the files of `checks`. By default, those that the worker may know of."""

    def __init__(self, task: TaskSpec, checks: Sequence[CheckSpec] | None = None) -> None:
        self._task = task
        self._checks = [check for check in task.checks if not check.hidden] if checks is None else checks

    @cached_property
    def given(self) -> list[str]:
        """The protected files that came with the task or its checks."""
        names = [*self._task.files, *(name for check in self._checks for name in check.files)]
        return [name for name in dict.fromkeys(names) if not self.is_free(name)]

    def is_free(self, path: str) -> bool:
        """Whether the task itself hands this path to the worker."""
        return path == self._task.output_name or matches(path, self._task.unprotect)

    def free_set_up(self, names: Sequence[str]) -> list[str]:
        """The free files that could be why a check does not start. A glob stands for files to come."""
        free = []
        for glob in self._task.unprotect:
            free += [name for name in names if matches(name, (glob,))] or [glob]
        return [name for name in free if role(name) not in ("test", "sample")]

    def covers(self, path: str) -> bool:
        """Whether an existing file must stay as it is while a check runs."""
        needed = path in self.given or role(path) in ("test", "fixture", "setting")
        return (needed or matches(path, self._task.protect)) and not self.is_free(path)

    def offence(self, change: FileChange) -> str | None:
        """What `change` does to a file that the task lists in `protect` or `files`, or None."""
        path, before, after = change.path, change.before, change.after
        if before == after or self.is_free(path) or is_leftover(change):
            return None
        verb = "added" if before is None else "deleted" if after is None else "changed"
        if path in self._task.files:
            return f"{path}: {verb} a file that came with the task"
        if path in self.given:
            same = any(check.files.get(path) == after for check in self._checks)
            return None if same else f"{path}: {verb} a file of a check"
        is_new_test = before is None and role(path) == "test"
        is_protected = matches(path, self._task.protect) and not is_new_test
        return f"{path}: {verb} a protected path" if is_protected else None


def matches(path: str, globs: tuple[str, ...]) -> bool:
    """Whether `path`, or a folder that holds it, matches one of `globs`."""
    return bool(globs) and _compile(globs).match_file(path)


@lru_cache(maxsize=256)
def _compile(globs: tuple[str, ...]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(glob[1:] if glob.startswith("./") else glob for glob in globs)
    except ValueError as error:
        raise SetupError(f"{error}. Write globs as in a .gitignore file.") from error
