"""What can be measured in Python work, so that the judge need not count lines or guess."""

import ast
import io
import re
import tokenize
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from orchestrator.gate.parsing import parse_python
from orchestrator.gate.protection.paths import is_test
from orchestrator.model.artifact import FileChange
from orchestrator.model.text import one_line

LONG_FUNCTION = 40
LONG_FILE = 300
MAX_PLACES = 8
MAX_BYTES = 500_000
"""For all the files together, since measuring holds up the event loop."""

FILES = f"Files of {LONG_FILE} lines or more"
FUNCTIONS = f"Functions of {LONG_FUNCTION} lines or more"
PRINTS = "Calls of print"
TODOS = "Comments marked TODO"
EXCEPTS = "Bare excepts"
UNTYPED = "Public functions that lack annotations"
UNMEASURED = "Files that were not measured"

_TODO = re.compile(r"\b(?:TODO|FIXME|XXX)\b")
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Fact = tuple[str, range, str]
"""Its kind, the lines that it is about, and a note."""


def code_facts(changes: Sequence[FileChange]) -> list[str]:
    """One line for each kind of fact. In an edited file, only what the work touched counts."""
    places: dict[str, list[str]] = defaultdict(list)
    measured, room = 0, MAX_BYTES
    for change in changes:
        if not (change.after and change.path.endswith(".py")):
            continue
        try:
            if len(change.after) > room:
                raise ValueError("too much code")
            room -= len(change.after)
            for kind, place in _measure(change, change.after):
                places[kind].append(place)
            measured += 1
        except ValueError as error:
            places[UNMEASURED].append(f"{one_line(change.path)} ({error})")
    kinds = (FILES, FUNCTIONS, PRINTS, TODOS, EXCEPTS, UNTYPED)
    facts = [_line(kind, places[kind]) for kind in (*kinds, UNMEASURED) if places[kind]]
    if measured and (clean := [kind[0].lower() + kind[1:] for kind in kinds if not places[kind]]):
        facts.append(f"Measured in the Python that the work wrote, and not found: {'; '.join(clean)}.")
    return facts


def _line(kind: str, places: list[str]) -> str:
    more = f", and {len(places) - MAX_PLACES} more" if len(places) > MAX_PLACES else ""
    return f"{kind}: {', '.join(places[:MAX_PLACES])}{more}."


def _measure(change: FileChange, source: bytes) -> Iterator[tuple[str, str]]:
    tree, path = parse_python(source), one_line(change.path)
    lines, old = source.splitlines(), (change.before or b"").splitlines()
    kept = set(old)
    if len(lines) >= LONG_FILE:
        yield FILES, f"{path} ({len(lines)} lines{f', from {len(old)}' if old else ''})"
    facts = [*_in_code(tree), *_todos(source), *(() if is_test(change.path) else _untyped(tree.body))]
    for kind, span, note in sorted(facts, key=lambda fact: fact[1].start):
        if not kept.issuperset(lines[span.start - 1 : span.stop - 1]):
            yield kind, f"{path}:{span.start}{note}"


def _in_code(tree: ast.Module) -> Iterator[_Fact]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "print":
            yield PRINTS, _span(node), ""
        elif isinstance(node, ast.ExceptHandler) and node.type is None:
            yield EXCEPTS, _span(node), ""
        elif isinstance(node, _Function) and len(span := _span(node)) >= LONG_FUNCTION:
            yield FUNCTIONS, span, f" ({node.name}, {len(span)} lines)"


def _span(node: ast.stmt | ast.expr | ast.ExceptHandler) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _todos(source: bytes) -> Iterator[_Fact]:
    if not _TODO.search(source.decode(errors="replace")):
        return
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.tokenize(io.BytesIO(source).readline):
            if token.type == tokenize.COMMENT and _TODO.search(token.string):
                yield TODOS, range(token.start[0], token.start[0] + 1), ""


def _untyped(body: Sequence[ast.stmt]) -> Iterator[_Fact]:
    for node in body:
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            yield from _untyped(node.body)
        elif isinstance(node, _Function) and (not node.name.startswith("_") or node.name == "__init__"):
            given = node.args
            arguments = filter(
                None, [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
            )
            bare = any(each.annotation is None and each.arg not in ("self", "cls") for each in arguments)
            if bare or (node.returns is None and node.name != "__init__"):
                signature = range(node.lineno, max(node.body[0].lineno, node.lineno + 1))
                yield UNTYPED, signature, f" ({node.name})"
