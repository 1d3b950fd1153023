"""Python, read with `ast`. A reference is a dotted path, with leading dots where it is relative."""

import ast
import builtins
import copy
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from orchestrator.gate.blast.outline import MODULE, WHOLE, Definitions, Outline
from orchestrator.toolchains.python_syntax import parse_python

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Definition = _Function | ast.ClassDef
_Import = ast.Import | ast.ImportFrom
_IMPORTERS = ("import_module", "__import__")
_BUILT_IN = frozenset(vars(builtins))


def outline(path: str, source: bytes) -> Outline:
    """What the file imports, and which symbols it reaches through each import."""
    tree = parse_python(source)
    nodes = list(ast.walk(tree))
    uses, stars = set(_dynamic_imports(nodes)), list[str]()
    bound: dict[str, list[str]] = defaultdict(list)
    for node in nodes:
        for name, meaning, imported in _bindings(node):
            uses.add(imported)
            (stars if name == WHOLE else bound[name]).append(meaning)
    top = list(_top_level(tree.body))
    defines = {name for node in top if not isinstance(node, _Import) for name in _bound(node)}
    for name, *attributes in _chains(nodes):
        starred = () if name in defines or name in _BUILT_IN else [star + name for star in stars]
        uses.update(".".join([meaning, *attributes, WHOLE]) for meaning in bound.get(name, starred))
    forwards = {
        name: f"{meaning}.{WHOLE}" for node in top for name, meaning, _ in _bindings(node) if name != WHOLE
    }
    # A use of every name covers the plain import.
    uses -= {each.removesuffix(f".{WHOLE}") for each in uses if each.endswith(WHOLE)}
    return Outline(sorted(uses), forwards, stars, sorted(defines), dynamic="__getattr__" in defines)


def _bindings(node: ast.AST) -> Iterator[tuple[str, str, str]]:
    """For each name that an import binds: the name, what it stands for, and what is imported."""
    if isinstance(node, ast.Import):
        for each in node.names:
            top = each.name.partition(".")[0]
            yield each.asname or top, each.name if each.asname else top, each.name
    elif isinstance(node, ast.ImportFrom):
        module = "." * node.level + (node.module or "")
        prefix = f"{module}." if node.module else module
        for each in node.names:
            if each.name == WHOLE:
                yield WHOLE, prefix, module
            else:
                yield each.asname or each.name, prefix + each.name, prefix + each.name


def _dynamic_imports(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [ast.Constant(str(module)), *_]):
                if name in _IMPORTERS and module.isprintable():
                    yield f"{module}.{WHOLE}"


def _chains(nodes: Iterable[ast.AST]) -> set[tuple[str, ...]]:
    """Each name that is used, with the attributes that follow it. Parents must come before children."""
    chains, following = set(), dict[ast.AST, tuple[str, ...]]()
    for node in nodes:
        if isinstance(node, ast.Attribute):
            following[node.value] = (node.attr, *following.pop(node, ()))
        elif isinstance(node, ast.Name):
            chains.add((node.id, *following.pop(node, ())))
    return chains


def _top_level(body: Iterable[ast.AST]) -> Iterator[ast.stmt]:
    """The statements that run on import, those under `if`, `try` and the like included."""
    pending = list(body)[::-1]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.stmt) and not _is_inert(node):
            yield node
        if not isinstance(node, _Definition | ast.expr) and not _is_inert(node):
            pending.extend(reversed(list(ast.iter_child_nodes(node))))


def _is_inert(node: ast.AST) -> bool:
    """A docstring, `pass`, or a block that runs only in a script."""
    match node:
        case ast.Expr(ast.Constant()) | ast.Pass():
            return True
        case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]), orelse=[]):
            return True
    return False


def _bound(node: ast.stmt) -> set[str]:
    """The names that this statement itself defines."""
    if isinstance(node, _Definition):
        return {node.name}
    heads = (child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr | ast.withitem))
    names = (each for head in heads for each in ast.walk(head) if isinstance(each, ast.Name))
    comprehended = _mentioned(each.target for each in ast.walk(node) if isinstance(each, ast.comprehension))
    stored = {each.id for each in names if not isinstance(each.ctx, ast.Load)}
    return stored - comprehended or stored


def _mentioned(nodes: Iterable[ast.AST]) -> set[str]:
    return {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}


def definitions(path: str, source: bytes) -> Definitions:
    """The code behind each top-level name."""
    tree, found = parse_python(source), Definitions()
    for node in ast.walk(tree):
        if isinstance(node, _Definition):
            node.body = [each for each in node.body if not _is_inert(each)]
    own = {name for node in _top_level(tree.body) for name in _bound(node)}
    try:
        for statement in tree.body:
            for node in _top_level([statement]):
                # Under a condition, a name depends on the whole statement.
                _define(found, node, statement, own)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    return found


def _define(found: Definitions, node: ast.stmt, statement: ast.stmt, own: Collection[str]) -> None:
    if isinstance(node, _Import):
        for name, meaning, imported in _bindings(node):
            found.add(f".{meaning}" if name == WHOLE else f"{name}.{imported}", meaning)
        return
    if isinstance(node, ast.ClassDef) and node is statement and not node.bases:
        # With no base to override, a new method is a new symbol.
        methods = [
            each for each in node.body if isinstance(each, _Function) and not each.name.startswith("__")
        ]
        for method in methods:
            found.add(f"{node.name}.{method.name}", ast.dump(method), _mentioned([method]))
        statement = copy.copy(node)
        statement.body = [each for each in node.body if each not in methods]
    if not (names := _bound(node) or _altered(node, own)):
        return
    if names == {"__all__"}:
        for each in ast.walk(node):
            if isinstance(each, ast.Constant):
                found.add(f"{each.value!s}.__all__", "")
        return
    code, mentioned = ast.dump(statement), _mentioned([statement])
    for name in names:
        found.add(name, code, mentioned)


def _altered(node: ast.stmt, own: Collection[str]) -> set[str]:
    """What a statement that defines nothing acts on: `TABLE[key] = 1` on TABLE, anything else on the file."""
    match node:
        case ast.Assign([target]) | ast.AugAssign(target) | ast.Expr(ast.Call(ast.Attribute(target))):
            subject: ast.expr = target
            while isinstance(subject, ast.Attribute | ast.Subscript):
                subject = subject.value
            return {subject.id if isinstance(subject, ast.Name) and subject.id in own else MODULE}
        case ast.If() | ast.Try():
            return set()
    return {MODULE}
