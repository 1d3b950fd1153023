"""Which changes touch what the checks rest on."""

import posixpath
import re
import sys
from collections.abc import Sequence
from functools import cached_property

from orchestrator.gate.command import Step, mentions, sounds_like_a_check, steps
from orchestrator.gate.globs import matches
from orchestrator.gate.protection.additions import only_adds_tests
from orchestrator.gate.protection.sections import RUNNERS, SHARED_FILES, changed_sections
from orchestrator.model.artifact import FileChange
from orchestrator.model.task import DEFAULT_OUTPUT, CheckSpec, TaskSpec

_TEST = re.compile(
    r"""(^|/)( (tests?|__tests__|__snapshots__|__mocks__|__fixtures__|testdata)/
             | (test_[^/]*|tests?|run[_-]?tests?)\.(py|sh|[cm]?js|ts|rb|c|cpp)$
             | [^/]*( _test\.(py|go|rb|exs|c|cc|cpp|dart) | _spec\.rb | Tests?\.(java|kt|cs|php|swift)
                    | \.(test|spec)\.[cm]?[jt]sx? | \.bats )$ )
        | ^(spec/)?fixtures/""",
    re.VERBOSE,
)
_STEERING = re.compile(
    r"""(^|/)( conftest\.pyc? | (site|user)customize(\.[^/]+|/.*) | \.?pytest\.(ini|toml) | \.coveragerc
             | (jest|vitest|playwright|cypress|ava|karma)\.(config|conf|setup|workspace)\.[^/]+
             | \.(mocharc|taprc|nycrc|c8rc)[^/]* | setupTests\.[jt]sx? | \.rspec | spec_helper\.rb
             | phpunit\.xml[^/]* | [^/]*\.dist-info/entry_points\.txt )$""",
    re.VERBOSE,
)
_DOCTEST = re.compile(r"test.*\.txt")  # pytest runs these without being told
_LEFTOVER = re.compile(r"(^|/)(__pycache__|\.pytest_cache|node_modules|[^/]*\.egg-info)/|^\.?venv(/|$)")
_TOP_MODULE = re.compile(r"(?:src/)?(\w+)(?:/__init__|/__main__)?\.(?:pyc?|(?:[\w-]+\.)?so)")
_RUNNER_MODULES = {
    "pytest",
    "_pytest",
    "py",
    "pluggy",
    "iniconfig",
    "pygments",
    "unittest",
    "doctest",
    "xdist",
}
_NPM_FILES = (".npmrc", ".yarnrc", ".yarnrc.yml")
_TOOL_FILES = {
    "make": ("GNUmakefile", "makefile"),
    "just": ("justfile",),
    "tox": ("tox.ini", "tox.toml"),
    "nox": ("noxfile.py",),
    "ruff": ("ruff.toml", ".ruff.toml"),
    "mypy": ("mypy.ini", ".mypy.ini"),
    "flake8": (".flake8",),
    "pylint": ("pylintrc", ".pylintrc"),
    "pyright": ("pyrightconfig.json",),
    "eslint": ("eslint.config.*", ".eslintrc*", ".eslintignore"),
    "vitest": ("vite.config.*",),
    "npm": _NPM_FILES,
    "npx": _NPM_FILES,
    "pnpm": _NPM_FILES,
    "yarn": _NPM_FILES,
}
"""Files that steer a tool, protected when a check runs that tool."""


def is_test(path: str) -> bool:
    """Whether `path` is a test or a test's data, by the customs of the common runners."""
    return bool(_TEST.search(path))


def is_leftover(change: FileChange) -> bool:
    """A cache or an environment from the worker's own runs. It is no offence, but a runner would trust it."""
    return change.before is None and bool(_LEFTOVER.search(change.path))


class Protection:
    """What `task` protects for the sake of `checks`. By default, those that the worker may know of."""

    def __init__(self, task: TaskSpec, checks: Sequence[CheckSpec] | None = None) -> None:
        self._task = task
        self._checks = [check for check in task.checks if not check.hidden] if checks is None else checks
        self._steps: list[Step] = [step for check in self._checks for step in steps(check.run)]
        self._programs = {step.name for step in self._steps}

    @cached_property
    def given(self) -> list[str]:
        """The protected files that came with the task or its checks."""
        names = [*self._task.files, *(name for check in self._checks for name in check.files)]
        return [name for name in dict.fromkeys(names) if not self.is_free(name)]

    @cached_property
    def scripts(self) -> list[str]:
        """The scripts that the checks run, but for those that the task asks to have worked on."""
        named = [step.locate(step.program) for step in self._steps if step.kind == "script"]
        named += [step.locate("Makefile") for step in self._steps if step.name == "make"]
        return [
            path
            for path in dict.fromkeys(named)
            if not self.is_free(path) and (sounds_like_a_check(path) or not mentions(self._task, path))
        ]

    @cached_property
    def tool_files(self) -> tuple[str, ...]:
        """Globs for the settings of the other tools that the checks run."""
        return tuple(glob for tool in sorted(self._programs) for glob in _TOOL_FILES.get(tool, ()))

    def covers(self, path: str) -> bool:
        """Whether an existing file is protected as a whole."""
        return bool(self._whole(path, exists=True))

    def offence(self, change: FileChange) -> str | None:
        """What `change` does to a protected file, or None if it is allowed."""
        path, before, after = change.path, change.before, change.after
        if before == after or self.is_free(path) or is_leftover(change):
            return None
        verb = "added" if before is None else "deleted" if after is None else "changed"
        what = self._whole(path, exists=before is not None)
        if (
            what == "an existing test"
            and path.endswith(".py")
            and only_adds_tests(before or b"", after or b"")
        ):
            return None
        if what == "a file of a check" and any(check.files.get(path) == after for check in self._checks):
            return None
        what = what or self._part(change) or self._hijack(change)
        return f"{path}: {verb} {what}" if what else None

    def added_tests(self, changes: Sequence[FileChange]) -> list[FileChange]:
        """Of allowed changes, the Python test code that the protected tests should be able to do without."""
        if not (self._task.repo or self.given):
            return []
        return [each for each in changes if not self.is_free(each.path) and self._is_test_code(each)]

    def is_free(self, path: str) -> bool:
        """Whether the task itself hands this path to the worker."""
        return path == (self._task.output or DEFAULT_OUTPUT) or matches(path, self._task.unprotect)

    def _is_test_code(self, change: FileChange) -> bool:
        path, name = change.path, posixpath.basename(change.path)
        if _DOCTEST.fullmatch(name):
            return b">>>" in (change.after or b"")
        if not (path.endswith(".py") and is_test(path)):
            return False
        # A helper may be what the task asks for, or what a rewritten test now needs.
        return is_test(name) or not (self._task.unprotect or mentions(self._task, path))

    def _whole(self, path: str, *, exists: bool) -> str | None:
        if self.is_free(path):
            return None
        if path in self.given:
            return "a file that came with the task" if path in self._task.files else "a file of a check"
        if matches(path, self._task.protect) and (exists or not is_test(path) or _STEERING.search(path)):
            return "a protected path"
        if _STEERING.search(path) or matches(path, self.tool_files):
            return "a file that steers the checks"
        if exists and path in self.scripts:
            return "a script that a check runs"
        return "an existing test" if exists and is_test(path) else None

    def _part(self, change: FileChange) -> str | None:
        if posixpath.basename(change.path) not in SHARED_FILES:
            return None
        words = {word for step in self._steps for word in step.arguments}
        sections = changed_sections(change, RUNNERS | self._programs, words)
        return f"settings that steer the checks ({', '.join(sections)})" if sections else None

    def _hijack(self, change: FileChange) -> str | None:
        """A new file that Python would load before, or in place of, the runner."""
        if change.before is not None or change.after is None:
            return None
        if change.path.endswith(".pth") and b"\0" not in change.after:  # PyTorch's weights are binary
            return "a file that Python runs as it starts"
        for folder in {".", *(step.folder for step in self._steps)}:
            found = _TOP_MODULE.fullmatch(change.path.removeprefix(f"{folder}/"))
            if found and self._shadows(found[1], change.path):
                return f"a module that would be loaded in place of the real {found[1]}"
        return None

    def _shadows(self, module: str, path: str) -> bool:
        if module in _RUNNER_MODULES or (module in _TOOL_FILES and module in self._programs):
            return True
        # `python -m` puts the workspace ahead of the standard library, which the runner imports.
        exposed = any(step.kind == "module" for step in self._steps) and not path.startswith("src/")
        asked_for = mentions(self._task, path if "/" not in path else module)
        return exposed and module in sys.stdlib_module_names and not asked_for
