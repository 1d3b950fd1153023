"""Resolves a Python or JavaScript import to the file of the project that it names."""

import posixpath
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache

from orchestrator.gate.blast.outline import MODULE, Resolve, Symbol

SCRIPT_SUFFIXES = (".ts", ".tsx", ".d.ts", ".js", ".jsx", ".mts", ".cts", ".mjs", ".cjs")
NAME_MARK = "\0"
"""Parts the file from the name in a JavaScript reference. No path can hold it."""

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_SOURCE_FOLDERS = ("/src", "/lib")
_ROOT_ALIASES = ("@/", "~/")
_COMPILED_FROM = {".js": (".ts", ".tsx"), ".jsx": (".tsx",), ".mjs": (".mts",), ".cjs": (".cts",)}


class PythonPaths:
    """Resolves dotted references. The import roots are worked out from the layout, since nothing is run.

    A place is a path from the top, such as `/src/app/core` for a module or a folder. The top itself is empty.
    """

    def __init__(self, paths: Collection[str]) -> None:
        self._files: dict[str, str] = {}
        self._packages: set[str] = set()
        roots = {""}
        for path in paths:
            folder, _, name = f"/{path}".rpartition("/")
            if name in _PROJECT_FILES:
                roots.add(folder)
            if name == "__init__.py":
                self._files[folder] = path
                self._packages.add(folder)
            elif name.endswith(".py"):
                self._files.setdefault(f"{folder}/{name.removesuffix('.py')}", path)
        folders = {above for folder in set(map(_parent, self._files)) for above in _upwards(folder)}
        self._known = {"", *self._files, *folders}
        roots |= set(map(_parent, self._packages)) - self._packages
        roots |= {place for place in folders - self._packages if place.endswith(_SOURCE_FOLDERS)}
        self._holders: dict[str, list[str]] = defaultdict(list)
        for folder, _, name in sorted(place.rpartition("/") for place in self._known):
            if folder in roots and not (folder and name in sys.stdlib_module_names):
                self._holders[name].append(folder)
        self._roots = cache(self._roots_for)

    def __call__(self, importer: str, reference: str) -> Symbol | None:
        dotted = reference.lstrip(".")
        for root in self._roots(importer, reference.partition(".")[0] or len(reference) - len(dotted)):
            place, name = f"{root}/{dotted.replace('.', '/')}", MODULE
            while place not in self._known:
                place, _, name = place.rpartition("/")
            if place in self._files:
                return self._files[place], name
        return None

    def _roots_for(self, importer: str, start: str | int) -> list[str]:
        """Where to look, for a reference that starts with this name, or with this many dots."""
        here = _parent(f"/{importer}")
        if isinstance(start, int):
            return _upwards(here)[start - 1 : start]
        roots = self._holders.get(start, [])
        if len(roots) > 1:  # Two projects in one repository may each have an `app`: the nearer is meant.
            roots = sorted(roots, key=lambda root: -len({*_upwards(root)} & {*_upwards(here)}))
        if here not in self._packages and f"{here}/{start}" in self._known:
            return [here, *roots]  # A script finds its neighbours.
        return roots


def _parent(place: str) -> str:
    return place.rpartition("/")[0]


def _upwards(place: str) -> list[str]:
    """`place` and each folder above it, the top last."""
    parts = place.split("/")
    return ["/".join(parts[:depth]) for depth in range(len(parts), 0, -1)]


def script_paths(paths: Collection[str]) -> Resolve:
    """Resolves JavaScript's and TypeScript's relative paths, and the customary `@/` and `~/`."""
    known = frozenset(paths)

    @cache
    def find(base: str) -> str | None:
        return next((path for path in _spellings(base) if path in known), None)

    def resolve(importer: str, reference: str) -> Symbol | None:
        source, _, name = reference.partition(NAME_MARK)
        for base in _bases(_parent(importer), source):
            if path := find(posixpath.normpath(base)):
                return path, name
        return None

    return resolve


def _bases(folder: str, source: str) -> Iterator[str]:
    if source.partition("/")[0] in (".", ".."):
        yield f"./{folder}/{source}"
    elif source.startswith(_ROOT_ALIASES):
        above, rest = [*_upwards(folder), ""], source.partition("/")[2]
        yield from (posixpath.join(each, "src", rest) for each in above)
        yield from (posixpath.join(each, rest) for each in reversed(above))


def _spellings(base: str) -> Iterator[str]:
    stem, suffix = posixpath.splitext(base)
    yield from (stem + each for each in _COMPILED_FROM.get(suffix, ()))
    yield base
    yield from (base + each for each in SCRIPT_SUFFIXES)
    yield from (posixpath.normpath(f"{base}/index{each}") for each in SCRIPT_SUFFIXES)
