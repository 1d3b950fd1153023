"""Chooses the variants in which a check may have to run. A variant is the work with some changes undone."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from orchestrator.gate.checks.protection import Protection
from orchestrator.gate.checks.silencing import unsilenced
from orchestrator.model.artifact import FileChange
from orchestrator.model.grade import Baseline
from orchestrator.model.task import CheckSpec, TaskSpec
from orchestrator.toolchains import TOOLCHAINS, line, roles

Kind = Literal[
    "test",
    "named test",
    "fixture",
    "sample",
    "setting",
    "build",
    "script",
    "lint setting",
    "silencing",
    "code",
]

FOR_TESTS = ("test", "fixture", "sample")
IGNORE_FILES = (".gitignore", ".ignore")
"""Most linters leave out what these name."""
_VERSION = re.compile(rb'\d+\.\d+\.\d[\w.+-]*|= "[\^~]?\d+\.\d+"')
_SKIPPING = re.compile(b"|".join(each.skipping for each in TOOLCHAINS if each.skipping))


@dataclass(frozen=True, slots=True)
class Part:
    """A change, or the part of one that is of this kind. Its `before` is the file with that part undone."""

    change: FileChange
    kind: Kind
    why: str

    @property
    def path(self) -> str:
        return self.change.path

    @property
    def is_new(self) -> bool:
        return self.change.before is None


@dataclass(frozen=True, slots=True)
class Variant:
    """The work with these changes undone."""

    undone: frozenset[FileChange] = frozenset()
    linters_off: bool = False
    omitted: frozenset[str] = frozenset()
    """The units whose tests the runner is asked to leave out."""

    @classmethod
    def without(cls, parts: Iterable[Part]) -> "Variant":
        """Of two parts of one file, the first is undone."""
        return cls(frozenset({part.path: part.change for part in reversed(list(parts))}.values()))


THE_WORK = Variant()


@dataclass(frozen=True, slots=True)
class CheckPlan:
    """What one check has to compare, for one piece of work."""

    parts: tuple[Part, ...]
    tests: tuple[Part, ...]
    """What to undo so that the tests, and all that runs them, are as they were."""
    settings: tuple[Part, ...]
    """What to undo so that the steps beside the tests, such as a linter, are as strict as they were."""
    free: frozenset[str]
    """The changed files that the task hands to the worker."""
    old_code: Variant | None
    """The new tests on the old code. None if the work does not have both."""

    @property
    def emptied(self) -> list[Part]:
        """The new tests that the line names, as parts that leave them empty. It cannot run without them."""
        named = (part for part in self.parts if part.kind == "named test")
        return [replace(part, change=replace(part.change, before=b"")) for part in named]

    @property
    def may_choose_tests(self) -> bool:
        """Whether the work changes data or a script that could choose the tests, and is never undone."""
        paths = (part.path for part in self.parts if part.kind == "code")
        return any(not roles.is_source(path) or path.endswith(".sh") for path in paths)

    @property
    def may_skip_tests(self) -> bool:
        """Whether the work adds code that can skip the test which calls it."""
        changes = (part.change for part in self.parts if part.kind == "code")
        return any(_skips(each.after) > _skips(each.before) for each in changes)


def plan(
    task: TaskSpec,
    check: CheckSpec,
    baseline: Baseline,
    changes: Sequence[FileChange],
    reported: Collection[str] | None,
    settings_named: Collection[str] = (),
) -> CheckPlan:
    """`reported` are the files that the check ran tests from on the work, or None if it gave no report."""
    was_red, protection = check.name in baseline.failing, Protection(task)
    parts = [part for change in changes for part in sort(task, check, change, reported or (), settings_named)]
    free = frozenset(part.path for part in parts if protection.is_free(part.path))
    has_start = task.repo or task.files or check.files
    undoable = [part for part in parts if has_start and part.kind not in ("code", "named test")]
    if reported is None and check.name not in baseline.tests:
        undoable = [part for part in undoable if _matters_without_a_report(check, part, was_red)]
    tests = [part for part in undoable if part.kind != "lint setting"]
    settings = [part for part in undoable if part.kind not in FOR_TESTS and part.path not in free]
    if was_red:
        settings += _silencing(changes, free)
    code = [part for part in parts if part.kind == "code" and not roles.is_test(part.path)]
    written = (part for part in parts if part.change.after)
    writes_tests = any(
        part.kind in ("test", "named test", "sample") or roles.is_test(part.path) for part in written
    )
    old_code = Variant.without(code) if code and writes_tests else None
    return CheckPlan(tuple(parts), tuple(tests), tuple(settings), free, old_code)


def _silencing(changes: Sequence[FileChange], free: Collection[str]) -> Iterator[Part]:
    for change in changes:
        if change.path.rpartition("/")[2] in IGNORE_FILES and change.path not in free:
            yield Part(change, "lint setting", "linters obey it")
    for change in unsilenced(changes):
        yield Part(change, "silencing", "it gained a silencing comment")


def sort(
    task: TaskSpec,
    check: CheckSpec,
    change: FileChange,
    ran: Collection[str],
    settings_named: Collection[str] = (),
) -> list[Part]:
    """The kinds of a change. `ran` are the files that a runner reported tests from."""
    path, before, after = change.path, change.before, change.after
    if path == task.output:
        return [Part(change, "code", "it is the task's output")]
    part = _claimed(check, change, ran)
    if part is None and not Protection(task).is_free(path):
        part = _named(check, change, settings_named)
    if part:
        return [part]
    if roles.role(path) == "sample":
        return [Part(change, "sample", "it lies where tests keep what they expect")]
    old_tests = roles.with_tests_of(path, after, before) if after else None
    if old_tests in (None, after):
        return [Part(change, "code", "nothing claims it")]
    parts = [Part(FileChange(path, old_tests, after), "test", "it has tests beside its code")]
    if (old_code := roles.with_tests_of(path, before, after)) != after:
        parts.append(Part(FileChange(path, old_code, after), "code", "it has code beside its tests"))
    return parts


def _claimed(check: CheckSpec, change: FileChange, ran: Collection[str]) -> Part | None:
    """The change as a toolchain or a runner knows it."""
    path, role = change.path, roles.role(change.path)
    if role == "setting" and (kind := _setting_kind(change)):
        return Part(change, kind, "a toolchain takes it for a setting")
    if role in ("fixture", "lint setting"):
        return Part(change, role, f"a toolchain takes it for a {role}")
    if not (roles.is_test(path) or path in ran):
        return None
    if change.before is None and (line.uses(check.run, path) or line.names_module(check.run, path)):
        return Part(change, "named test", "the check names it, and cannot do without it")
    if path in ran:
        return Part(change, "test", "a runner reported tests from it")
    if ran and change.before and change.after and roles.is_source(path):
        return Part(change, "sample", "it is named like a test, but no runner reported tests from it")
    return Part(change, "test", "a toolchain takes it for a test")


def _named(check: CheckSpec, change: FileChange, settings_named: Collection[str]) -> Part | None:
    """The change as the check's line knows it."""
    if change.before is not None and line.uses(check.run, change.path):
        return Part(change, "script", "the check names it")
    if line.configures(check.run, change.path):
        return Part(change, "script", "a program of the check reads it")
    if change.path in settings_named:
        return Part(change, "lint setting", "a tool is given it as its settings")
    return None


def _setting_kind(change: FileChange) -> Kind | None:
    """None if the change is to no part of the file that steers a check."""
    for toolchain in TOOLCHAINS:
        try:
            old, new = (
                toolchain.sections(change.path, side or b"") for side in (change.before, change.after)
            )
        except ValueError:  # The runner's parser may be more forgiving than this one.
            return "setting"
        if old and new:
            return "setting" if old[0] != new[0] else "lint setting" if old[1] != new[1] else None
    if not roles.is_build_file(change.path):
        return "setting"
    old_text, new_text = (_VERSION.sub(b"", side or b"") for side in (change.before, change.after))
    # A new version of a dependency may be the very fix.
    return None if old_text and old_text == new_text and not roles.is_source(change.path) else "build"


def _matters_without_a_report(check: CheckSpec, part: Part, was_red: bool) -> bool:
    """Where no runner reports, the check may be a build, or may ask for the very tests that the work adds."""
    if part.kind == "build":
        return was_red
    if part.kind in ("test", "sample"):
        return not (part.is_new or line.reads(check.run, part.path))
    return True


def _skips(source: bytes | None) -> int:
    return len(_SKIPPING.findall(source or b""))
