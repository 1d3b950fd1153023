"""Parses a worker's JSON, YAML and Python within limits, and measures its Python for the judge."""

import ast
import io
import json
import re
import threading
import tokenize
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from orchestrator.model.artifact import FileChange
from orchestrator.model.text import one_line

MAX_DEPTH = 200
MAX_YAML_NODES = 1_000_000
"""Counted with aliases expanded, so a small file cannot stand for an endless one."""
MAX_PYTHON_BYTES = 4_000_000
"""The parser takes up to 450 bytes of memory for each."""

_SOURCE_NAME = "<work>"
_PARSING = threading.Lock()
"""Warning filters belong to the process: two threads that swap them at once leave the wrong ones behind."""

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


def parse_python(source: bytes) -> ast.Module:
    if len(source) > MAX_PYTHON_BYTES:
        raise ValueError(f"it is over the limit of {MAX_PYTHON_BYTES:,} bytes")
    try:
        with _PARSING, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=_SOURCE_NAME)
            return ast.parse(source, _SOURCE_NAME)
    except SyntaxError as error:
        raise ValueError(f"{error.msg} (line {error.lineno or 1})") from error
    except (RecursionError, MemoryError) as error:
        raise ValueError("it is nested too deeply") from error


def parse_json(source: bytes) -> Any:
    try:
        return json.loads(source, parse_constant=_refuse_constant)
    except json.JSONDecodeError as error:
        raise ValueError(f"{error.msg} (line {error.lineno}, column {error.colno})") from error
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


def scan_yaml(source: bytes) -> None:
    """Check YAML's syntax and size without loading it, so that custom tags such as `!Ref` are allowed."""
    import yaml

    total, sizes = 0, dict[str | None, int]()
    opened: list[tuple[str | None, int]] = []
    try:
        for event in yaml.parse(source, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            if isinstance(event, yaml.AliasEvent):
                if event.anchor not in sizes:
                    raise ValueError(f"the alias *{event.anchor} has no finished anchor before it")
                total += sizes[event.anchor]
            elif isinstance(event, yaml.ScalarEvent):
                sizes[event.anchor] = 1 + len(event.value) // MAX_DEPTH
                total += sizes[event.anchor]
            elif isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, total))
                total += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, start = opened.pop()
                sizes[anchor] = total - start
            if len(opened) > MAX_DEPTH or total > MAX_YAML_NODES:
                raise ValueError(f"it is over {MAX_DEPTH} levels deep, or over {MAX_YAML_NODES:,} values")
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).replace('in "<byte string>", ', "at ").split())) from error


def parse_yaml(source: bytes) -> Any:
    """One document, as the JSON data that it stands for: dates and keys become text."""
    import yaml

    scan_yaml(source)
    try:
        data = yaml.load(source, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        return json.loads(json.dumps(data, default=str))
    except (yaml.YAMLError, RecursionError, TypeError, LookupError, AttributeError) as error:
        # PyYAML lets plain errors out for a value that does not fit its tag, such as `!!bool maybe`.
        raise ValueError(" ".join(str(error).split())) from error


def code_facts(changes: Sequence[FileChange], is_test: Callable[[str], bool]) -> list[str]:
    """Measure the work's Python for the judge: one line for each kind of finding in the lines it touched."""
    places: dict[str, list[str]] = defaultdict(list)
    measured, room = 0, MAX_BYTES
    for change in changes:
        if not (change.after and change.path.endswith(".py")):
            continue
        try:
            if len(change.after) > room:
                raise ValueError("too much code")
            room -= len(change.after)
            for kind, place in _measure(change, change.after, typed=not is_test(change.path)):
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


def _measure(change: FileChange, source: bytes, *, typed: bool) -> Iterator[tuple[str, str]]:
    tree, path = parse_python(source), one_line(change.path)
    lines, old = source.splitlines(), (change.before or b"").splitlines()
    kept = set(old)
    if len(lines) >= LONG_FILE:
        yield FILES, f"{path} ({len(lines)} lines{f', from {len(old)}' if old else ''})"
    facts = [*_in_code(tree), *_todos(source), *(_untyped(tree.body) if typed else ())]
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
