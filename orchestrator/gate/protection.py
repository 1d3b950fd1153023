"""Finds changes to the tests, scripts and settings that the checks depend on, which a worker may not make."""

import ast
import copy
import json
import posixpath
import re
import sys
import tomllib
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from orchestrator.gate.shell import ShellStep, mentions, sounds_like_a_check, steps
from orchestrator.gate.syntax import parse_python
from orchestrator.model.artifact import FileChange
from orchestrator.model.errors import SetupError
from orchestrator.model.task import DEFAULT_OUTPUT, CheckSpec, TaskSpec
from orchestrator.model.text import decode

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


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

SHARED_FILES = ("pyproject.toml", "setup.cfg", "tox.ini", "package.json")
RUNNERS = frozenset({"pytest", "coverage", "jest", "vitest", "mocha", "ava", "c8", "nyc", "tap"})

_INI_HEADER = re.compile(r"\[\s*(?:tool:)?([^\]:-]*)[^\]]*\]")
_WORD = re.compile(r"[\w:.-]+")

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_STEERING_NAME = re.compile(r"pytest(mark|_.*)|set_?up.*|tear_?down.*|load_tests|__.*", re.IGNORECASE)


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
        self._steps: list[ShellStep] = [step for check in self._checks for step in steps(check.run)]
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


def changed_sections(change: FileChange, tools: Collection[str], words: Collection[str]) -> list[str]:
    """The sections for `tools` that differ. `words`, from the checks, may name package scripts."""
    name = posixpath.basename(change.path)
    before, after = (_sections(name, side or b"", tools) for side in (change.before, change.after))
    if name == "package.json":
        old, new = _scripts(change.before), _scripts(change.after)
        for script in _reached(old, words):
            before[f"scripts.{script}"], after[f"scripts.{script}"] = old.get(script), new.get(script)
    return sorted(key for key in before.keys() | after.keys() if before.get(key) != after.get(key))


def _sections(name: str, content: bytes, tools: Collection[str]) -> dict[str, Any]:
    text = decode(content, "replace")
    try:
        if name == "pyproject.toml":
            return _toml_sections(tomllib.loads(text), tools)
        if name == "package.json":
            return {key: value for key, value in json.loads(text or "{}").items() if key in tools}
    except (ValueError, RecursionError, AttributeError):
        # The runner's parser may be more forgiving than this one.
        return {tool: text for tool in tools if re.search(rf"\b{re.escape(tool)}\b", text)}
    return _ini_sections(text, tools)


def _toml_sections(data: dict[str, Any], tools: Collection[str]) -> dict[str, Any]:
    sections = {f"tool.{key}": value for key, value in data.get("tool", {}).items() if key in tools}
    plugins = data.get("project", {}).get("entry-points", {}).get("pytest11")
    return sections | {"project.entry-points.pytest11": plugins}


def _ini_sections(text: str, tools: Collection[str]) -> dict[str, Any]:
    sections: dict[str, list[str]] = {}
    lines: list[str] = []
    for line in text.splitlines():
        # As pytest reads it: a header is a line with nothing after the bracket but a comment.
        if header := _INI_HEADER.fullmatch(re.split("[#;]", line)[0].rstrip()):
            lines = sections.setdefault(header[0], []) if header[1].strip() in tools else []
        elif line.strip() and not line.lstrip().startswith(("#", ";")):
            lines.append(line.rstrip())
    return sections


def _scripts(content: bytes | None) -> dict[str, Any]:
    try:
        return dict(json.loads(content or b"{}")["scripts"])
    except (ValueError, RecursionError, LookupError, TypeError):
        return {}


def _reached(scripts: dict[str, Any], words: Collection[str]) -> set[str]:
    """`test`, the scripts that the checks name, those that they call, and the hooks around each."""
    reached: set[str] = set()
    waiting = ["test", *words]
    while waiting:
        name = waiting.pop()
        if name in scripts and name not in reached:
            reached.add(name)
            waiting += [f"pre{name}", f"post{name}", *_WORD.findall(str(scripts[name]))]
    return reached | {hook + name for name in reached for hook in ("pre", "post")}


def only_adds_tests(before: bytes, after: bytes) -> bool:
    """Whether every old statement stands, and the rest is new tests and what they need, under new names."""
    try:
        old, new = parse_python(before), parse_python(after)
        return _count_tests(new) > _count_tests(old) and _extends(old.body, new.body, _names(old), top=True)
    except (ValueError, RecursionError):
        return False


def _count_tests(tree: ast.AST) -> int:
    return sum(_is_test(node) + len(_cases(node)) for node in ast.walk(tree))


def _cases(node: ast.AST) -> list[ast.expr]:
    """The list that a `parametrize` call spells out: the tree's own, and not a copy."""
    match node:
        case ast.Call(ast.Attribute(attr="parametrize"), [_, ast.List(cases) | ast.Tuple(cases), *_]):
            return cases
    return []


def _is_test(node: ast.AST) -> bool:
    return isinstance(node, _Function) and node.name.startswith("test")


def _names(tree: ast.Module) -> set[str]:
    """The names that old code reads or binds. Binding one again would change what that code means."""
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return used | {name for statement in _split_imports(tree.body) for name in _bound(statement)}


def _extends(old: list[ast.stmt], new: list[ast.stmt], taken: set[str], *, top: bool) -> bool:
    waiting = list(_split_imports(old))[::-1]
    for statement in _split_imports(new):
        if waiting and _stands(waiting[-1], statement):
            waiting.pop()
        elif not (_is_harmless(statement, taken) and (top or _is_test(statement))):
            return False
    return not waiting


def _stands(old: ast.stmt, new: ast.stmt) -> bool:
    if isinstance(old, ast.ClassDef) and isinstance(new, ast.ClassDef):
        methods = {name for statement in old.body for name in _bound(statement)}
        return _heading(old) == _heading(new) and _extends(old.body, new.body, methods, top=False)
    return ast.dump(old) == ast.dump(_without_new_cases(old, new))


def _without_new_cases(old: ast.stmt, new: ast.stmt) -> ast.stmt:
    """`new`, with each `parametrize` list that still holds all of `old`'s cases cut back to those."""
    if not (isinstance(old, _Function) and isinstance(new, _Function) and old.name == new.name):
        return new
    trimmed = copy.deepcopy(new)
    for was, now in zip(map(_cases, old.decorator_list), map(_cases, trimmed.decorator_list), strict=False):
        if {*map(ast.dump, was)} <= {*map(ast.dump, now)}:
            now[:] = was
    return trimmed


def _heading(node: ast.ClassDef) -> list[str]:
    return [node.name, *(ast.dump(part) for part in (*node.bases, *node.keywords, *node.decorator_list))]


def _is_harmless(statement: ast.stmt, taken: set[str]) -> bool:
    names = _bound(statement)
    if not names or any(name in taken or name == "*" or _STEERING_NAME.fullmatch(name) for name in names):
        return False
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return not any(isinstance(node, ast.NamedExpr) for node in ast.walk(statement))
    # An automatic or renamed fixture would reach the old tests.
    decorators = getattr(statement, "decorator_list", ())
    return not any(re.search(r"autouse|fixture\(.*(name=|\*\*)", ast.unparse(each)) for each in decorators)


def _bound(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return [statement.name]
        case ast.Import() | ast.ImportFrom():
            return [alias.asname or alias.name for alias in statement.names]
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return [name]
    return []


def _split_imports(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """One statement for each imported name, so that a longer import list counts as an addition."""
    for statement in body:
        if isinstance(statement, ast.ImportFrom):
            yield from (ast.ImportFrom(statement.module, [name], statement.level) for name in statement.names)
        else:
            yield statement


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
