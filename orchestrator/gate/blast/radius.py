"""Measures how far a change reaches, by following who imports each changed symbol."""

import asyncio
import os
import posixpath
import re
import stat
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from itertools import filterfalse
from pathlib import Path
from threading import Event
from typing import get_args

from orchestrator.gate.blast import python
from orchestrator.gate.blast.outline import MODULE, WHOLE, Language, Outline, Resolve, Symbol, outlines
from orchestrator.gate.blast.paths import SCRIPT_SUFFIXES, PythonPaths, script_paths
from orchestrator.model.artifact import FileChange
from orchestrator.model.errors import SetupError
from orchestrator.model.text import excerpt, listed, one_line
from orchestrator.model.workflow import BlastRadiusSpec, Level
from orchestrator.system.process import CANNOT_START
from orchestrator.toolchains.roles import is_test
from orchestrator.workspace.workspace import Workspace

LEVELS: tuple[Level, ...] = get_args(Level)
NAMED = 30
"""How many files of each kind a summary names."""
MAX_SOURCE_BYTES = 2_000_000
COMMAND_SECONDS = 300
OUTPUT_LIMIT = 500
CHANGED_LIST = ".orchestrator-changed"
_NO_CODE = re.compile(r"(\.(md|rst|adoc|txt|png|jpe?g|gif|webp|svg|ico)|(^|/)(LICENSE|\.gitignore))$", re.I)
_LEVEL = re.compile(rf"\b({'|'.join(LEVELS)})\b")
_PARSING_THREAD = ThreadPoolExecutor(1, "blast-radius")
"""One at a time: parsing holds the interpreter lock anyway, and the first warms the cache for the rest."""


class Graph:
    """The files of one language, linked by the symbols that they use."""

    def __init__(self, outlines: Mapping[str, Outline], resolve: Resolve) -> None:
        self._outlines, self._resolve = outlines, resolve
        self._offered = cache(self._offers)
        self._users: dict[str, dict[str, list[str]]] = defaultdict(dict)
        """By file and then by name, the files that use it, at first hand or through a re-export."""
        for path, outline in outlines.items():
            for reference in outline.uses:
                if symbol := resolve(path, reference):
                    self._users[symbol[0]].setdefault(symbol[1], []).append(path)
        passed_on = [
            ((path, name), list(users))
            for path, names in self._users.items()
            if path in outlines
            for name, users in names.items()
            if name not in outlines[path].defines or name in outlines[path].forwards
        ]
        for symbol, users in passed_on:
            for path, name in self._origins(symbol):
                self._users[path].setdefault(name, []).extend(users)

    def dependants(self, changed: Mapping[str, set[str]]) -> tuple[set[str], set[str]]:
        """The files that use a changed name directly, and the files that depend on it by any route."""
        direct = {
            user
            for path, names in changed.items()
            for name, users in self._users[path].items()
            if MODULE in names or name in names or self._may_be_anything(path, name)
            for user in users
            if user != path
        }
        everyone, pending = set(direct), list(direct)
        while pending:
            path, reached = pending.pop(), set[str]()
            for name, users in self._users[path].items():
                # A file that passes on a changed name does not taint the other names that it passes on.
                if name in self._outlines[path].defines or self._may_be_anything(path, name):
                    reached.update(users)
            pending.extend(reached - everyone)
            everyone |= reached
        return direct, direct | (everyone - changed.keys())

    def _may_be_anything(self, path: str, name: str) -> bool:
        dynamic = path in self._outlines and self._outlines[path].dynamic
        return name == WHOLE or (dynamic and name != MODULE and name not in self._offered(path))

    def _origins(self, symbol: Symbol) -> set[Symbol]:
        """Every symbol that `symbol` re-exports, directly or through other files."""
        pending, seen = [symbol], {symbol}
        while pending:
            pending.extend(fresh := set(self._sources(*pending.pop())) - seen)
            seen |= fresh
        return seen - {symbol}

    def _sources(self, path: str, name: str) -> Iterator[Symbol]:
        """The symbols of other files that `name` in `path` re-exports directly."""
        if not (outline := self._outlines.get(path)) or name == MODULE:
            return
        if name == WHOLE:
            references = [*outline.forwards.values(), *(star + WHOLE for star in outline.stars)]
            yield from filter(None, (self._resolve(path, each) for each in references))
        elif name in outline.forwards:
            yield from filter(None, [self._resolve(path, outline.forwards[name])])
        elif name not in outline.defines:
            yield from ((other, name) for other in self._starred(path) if name in self._offered(other))

    def _starred(self, path: str) -> Iterator[str]:
        stars = self._outlines[path].stars if path in self._outlines else ()
        return (symbol[0] for star in stars if (symbol := self._resolve(path, star + WHOLE)))

    def _offers(self, path: str) -> frozenset[str]:
        """Every name that can be imported from `path`."""
        names: set[str] = set()
        pending, seen = [path], {path}
        while pending:
            if outline := self._outlines.get(current := pending.pop()):
                names.update(outline.defines, outline.forwards)
                pending.extend(fresh := set(self._starred(current)) - seen)
                seen |= fresh
        return frozenset(names)


@dataclass(frozen=True, slots=True)
class Radius:
    """How far a change reaches. `transitive` includes `direct`; `level` is None if nothing could be read."""

    level: Level | None = None
    direct: tuple[str, ...] = ()
    transitive: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()
    """Files that could raise the level, and that could not be read."""
    note: str = ""
    """What the user's command had to say."""
    failed: bool = False
    """That command did not finish well, so the level may be any."""

    def summary(self) -> str:
        """A few sentences that give the level and name the dependent files."""
        sentences = [f"The blast radius is {self.level.upper() if self.level else 'unknown'}.", self.note]
        if self.direct:
            sentences.append(f"Direct dependants ({len(self.direct)}): {_listed(self.direct)}.")
        if further := sorted({*self.transitive} - {*self.direct}):
            sentences.append(f"Through those ({len(self.transitive)} in all): {_listed(further)}.")
        if self.level and not (self.direct or self.note):
            sentences.append("No file was found to depend on what was changed or removed.")
        if self.unread:
            sentences.append(f"Not read: {_listed(self.unread)}.")
        return " ".join(filter(None, sentences))


def _listed(paths: Sequence[str]) -> str:
    return listed([one_line(path) for path in paths], NAMED)


async def measure(workspace: Workspace, changes: Sequence[FileChange], settings: BlastRadiusSpec) -> Radius:
    """The radius of `changes`, which `workspace` already holds."""
    root, names, cancelled = workspace.path, await workspace.names(), Event()
    try:
        radius = await asyncio.wrap_future(
            _PARSING_THREAD.submit(survey, root, names, changes, settings, cancelled)
        )
    finally:
        cancelled.set()
    return await _ask(workspace, settings.command, changes, radius) if settings.command else radius


def survey(
    root: Path,
    names: Collection[str],
    changes: Sequence[FileChange],
    settings: BlastRadiusSpec,
    cancelled: Event,
) -> Radius:
    """Measure the blast radius in the built-in languages. `names` are the files under `root`."""
    direct, transitive, read = set[str](), set[str](), set[str]()
    unread = {each.path for each in changes if not (_NO_CODE.search(each.path) or is_test(each.path))}
    # The graph is of the code as it was: a rename reaches its callers even if the work mended them all.
    before = {each.path: each.before for each in changes}
    paths = sorted(path for path in {*names, *before} if before.get(path, b"") is not None)
    for language in _languages(changes):
        edits = [each for each in changes if each.path.endswith(language.suffixes)]
        altered = dict(_changed_names(language, edits))
        read.update(altered)
        if not (changed := {path: symbols for path, symbols in altered.items() if symbols}):
            continue
        sources = {
            path: (before[path] or b"") if path in before else _source(root, path)
            for path in paths
            if path.endswith(language.suffixes) and (path in changed or not is_test(path))
        }
        found = outlines(sources, language, cancelled)
        near, far = Graph(found, language.resolver(paths)).dependants(changed)
        direct.update(filterfalse(is_test, near))
        transitive.update(filterfalse(is_test, far))
        unread.update(path for path in sources.keys() - found if _may_import(sources[path], changed))
    level = rate(len(direct), len(transitive), settings) if read else None
    return Radius(level, tuple(sorted(direct)), tuple(sorted(transitive)), tuple(sorted(unread - read)))


def rate(direct: int, transitive: int, settings: BlastRadiusSpec) -> Level:
    """The highest level that either count reaches."""
    levels = settings.levels.items()
    reached = (level for level, start in levels if direct >= start.direct or transitive >= start.transitive)
    return max(reached, key=LEVELS.index, default=LEVELS[0])


def _languages(changes: Sequence[FileChange]) -> Iterator[Language]:
    """Python, and JavaScript if the work touches it and the `javascript` extra is installed."""
    yield Language((".py",), python.outline, python.definitions, PythonPaths)
    if any(each.path.endswith(SCRIPT_SUFFIXES) for each in changes):
        try:
            from orchestrator.gate.blast import javascript
        except ImportError:
            return
        yield Language(SCRIPT_SUFFIXES, javascript.outline, javascript.definitions, script_paths)


def _changed_names(language: Language, edits: Sequence[FileChange]) -> Iterator[tuple[str, set[str]]]:
    """The names that each edit alters or removes. A file whose old version cannot be read is left out."""
    for edit in edits:
        if edit.before is None or edit.after is None:
            yield edit.path, set() if edit.before is None else {MODULE}
            continue
        try:
            old = language.definitions(edit.path, edit.before)
        except ValueError:
            continue
        try:
            yield edit.path, old.changed_by(language.definitions(edit.path, edit.after))
        except ValueError:
            yield edit.path, {MODULE}  # It no longer loads, which every importer will notice.


def _source(root: Path, name: str) -> bytes:
    """A file's bytes. Empty for a link, which could lead out of the workspace, and for a huge file."""
    path = f"{root}/{name}"
    try:
        status = os.lstat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_SOURCE_BYTES:
            return b""
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - pathlib doubles the time of a warm survey
            return file.read()
    except OSError:
        return b""


def _may_import(source: bytes, paths: Collection[str]) -> bool:
    """Whether a file that does not parse mentions the name of one of `paths`, or of its folder."""
    words = (word for path in paths for word in posixpath.splitext(path)[0].split("/")[-2:])
    return any(os.fsencode(word) in source for word in words)


async def _ask(workspace: Workspace, command: str, changes: Sequence[FileChange], radius: Radius) -> Radius:
    """Run the user's blast radius command, and raise `radius` to the level that it prints."""
    workspace.write(CHANGED_LIST, b"".join(os.fsencode(each.path) + b"\n" for each in changes))
    env = {"ORCHESTRATOR_CHANGED": str(workspace.path / CHANGED_LIST)}
    done = await workspace.run(command, timeout=COMMAND_SECONDS, env=env)
    workspace.remove(CHANGED_LIST)
    output = excerpt(done.stdout.strip(), OUTPUT_LIMIT)
    printed = set(_LEVEL.findall(done.stdout.strip().rpartition("\n")[2].lower()))
    if done.code == 0 and len(printed) == 1:
        level = max(radius.level or LEVELS[0], printed.pop(), key=LEVELS.index)
        return replace(radius, level=level, unread=(), note=f"The command printed: {output}")
    if done.code == 0 or done.code in CANNOT_START:
        fix = f"It must exit 0, with one of {', '.join(LEVELS)} on its last line."
        raise SetupError(f"The blast radius command `{command}` gave no level. {fix} It printed: {output}")
    # The work may be the cause, as with code that does not compile, so the set-up is not blamed.
    unread = radius.unread or tuple(each.path for each in changes)
    return replace(radius, unread=unread, failed=True, note=f"The command failed: {output or 'no output.'}")
