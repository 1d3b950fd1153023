"""Telling new tests in an existing Python test file from a change to the tests that it had."""

import ast
import copy
import re
from collections.abc import Iterator

from orchestrator.gate.parsing import parse_python

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_STEERING_NAME = re.compile(r"pytest(mark|_.*)|set_?up.*|tear_?down.*|load_tests|__.*", re.IGNORECASE)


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
