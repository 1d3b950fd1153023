"""Tells the files that a task forbids the worker to change, and those that the checks depend on."""

import json
import posixpath
import re
import tomllib
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from orchestrator.gate.checks import runners
from orchestrator.gate.shell import ShellStep, mentions, sounds_like_a_check, steps
from orchestrator.model.artifact import FileChange
from orchestrator.model.errors import SetupError
from orchestrator.model.task import CheckSpec, TaskSpec
from orchestrator.model.text import decode

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

PYTHON_TOOLS = ("pytest", "unittest", "coverage", "mypy", "ruff", "flake8", "pylint", "tox")
"""Modules that a check runs with `-m`, and that are never the work."""

_EXPECTED_OUTPUT = re.compile(
    r"(^|[/._-])(snap(shot)?s?|goldens?|expected|approved|test[_-]?(data|cases))[/._-]|(^|/)test[^/]*\.txt$"
)
_CODE = re.compile(r"\.(pyi?|[cm]?[jt]sx?|vue|rb|go|php|rs|java|kt|cs|swift|[ch](pp)?|cc|sh|sql|md|rst)$")
_LEFTOVER = re.compile(r"(^|/)(__pycache__|\.pytest_cache|node_modules|[^/]*\.egg-info)/|^\.?venv(/|$)")
_VERSION = re.compile(rb'\d+\.\d+\.\d[\w.+-]*|= "[\^~]?\d+\.\d+"')
_SECTIONS = {"scripts", "config", "pytest11", "coverage", "c8", "nyc", "ava", "tap", "babel"}
"""With those named for a runner or a check's program, the parts of a manifest that steer a check."""


def is_test(path: str) -> bool:
    """Whether `path` is a test, its data or a snapshot."""
    return runners.is_test(path) or bool(_EXPECTED_OUTPUT.search(path) and not _CODE.search(path))


def is_leftover(change: FileChange) -> bool:
    """A cache or an environment from the worker's own runs. It is no offence, but a runner would trust it."""
    return change.before is None and bool(_LEFTOVER.search(change.path))


class Protection:
    """What `task` protects, and what `checks` depend on. By default, those that the worker may know of."""

    def __init__(self, task: TaskSpec, checks: Sequence[CheckSpec] | None = None) -> None:
        self._task = task
        self._checks = [check for check in task.checks if not check.hidden] if checks is None else checks
        self._steps: list[ShellStep] = [step for check in self._checks for step in steps(check.run)]

    @cached_property
    def given(self) -> list[str]:
        """The protected files that came with the task or its checks."""
        names = [*self._task.files, *(name for check in self._checks for name in check.files)]
        return [name for name in dict.fromkeys(names) if not self.is_free(name)]

    @cached_property
    def scripts(self) -> list[str]:
        """The scripts that the checks run, but for those that the task asks to have worked on."""
        named = [step.locate(step.program) for step in self._steps if step.kind == "script"]
        return [path for path in named if sounds_like_a_check(path) or not mentions(self._task, path)]

    def is_free(self, path: str) -> bool:
        """Whether the task itself hands this path to the worker."""
        return path == self._task.output_name or matches(path, self._task.unprotect)

    def covers(self, path: str) -> bool:
        """Whether an existing file must stay as it is while a check runs."""
        needed = path in self.given or path in self.scripts or is_test(path) or runners.is_setting(path)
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
        is_new_test = before is None and is_test(path) and not runners.is_setting(path)
        is_protected = matches(path, self._task.protect) and not is_new_test
        return f"{path}: {verb} a protected path" if is_protected else None

    def steers(self, change: FileChange) -> bool:
        """Whether `change` is to a script that a check runs, or to the settings of a runner or a tool."""
        path = change.path
        tools = {step.name for step in self._steps if step.kind != "script"}
        if posixpath.basename(path) in ("pyproject.toml", "package.json"):
            wanted = {*tools, *_SECTIONS, *(runner.name for runner in runners.RUNNERS)}
            return _sections(path, change.before, wanted) != _sections(path, change.after, wanted)
        if change.before is not None and path in self.scripts:
            return True
        before, after = (_VERSION.sub(b"", text or b"") for text in (change.before, change.after))
        if before and before == after and not _CODE.search(path):
            return False  # a new version of a dependency may be the very fix
        # On macOS a runner finds its settings in any case.
        is_setting = runners.is_setting(path) or runners.is_setting(path.lower())
        return is_setting or any(self._is_named_for(path, step) for step in self._steps)

    def _is_named_for(self, path: str, step: ShellStep) -> bool:
        """As `ruff.toml` is for ruff and `Makefile` for make. `mypy.py` would run in place of `-m mypy`."""
        tool = re.escape(step.name)
        if step.kind == "module" and re.match(rf"{tool}(\.py$|/)", path):
            return step.name in PYTHON_TOOLS
        own = rf"\.?(gnu)?{tool}((file|rc|ignore|\.?config)(\.\w+)?|\.(toml|ini|cfg))|\.{tool}(\.\w+)?"
        return step.kind != "script" and bool(re.fullmatch(own, posixpath.basename(path), re.IGNORECASE))


def _sections(path: str, content: bytes | None, wanted: set[str]) -> object:
    text = decode(content or b"", "replace")
    try:
        data = json.loads(text or "{}") if path.endswith(".json") else tomllib.loads(text)
        tables = data | data.get("tool", {}) | data.get("project", {}).get("entry-points", {})
        return {name: table for name, table in tables.items() if name in wanted}
    except (ValueError, RecursionError, AttributeError, TypeError):
        return text  # the runner's parser may be more forgiving than this one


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
