"""Which file of the project an import means."""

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
_SOURCE_FOLDERS = ("src", "lib")
_ROOT_ALIASES = ("@/", "~/")
_COMPILED_FROM = {".js": (".ts", ".tsx"), ".jsx": (".tsx",), ".mjs": (".mts",), ".cjs": (".cts",)}

_Place = tuple[str, ...]


class PythonPaths:
    """Resolves dotted references. The import roots are worked out from the layout, since nothing is run."""

    def __init__(self, paths: Collection[str]) -> None:
        self._files: dict[_Place, str] = {}
        self._packages: set[_Place] = set()
        roots: set[_Place] = {()}
        for path in paths:
            *folder, name = path.split("/")
            if name in _PROJECT_FILES:
                roots.add(tuple(folder))
            if name == "__init__.py":
                self._files[tuple(folder)] = path
                self._packages.add(tuple(folder))
            elif name.endswith(".py"):
                self._files.setdefault((*folder, name.removesuffix(".py")), path)
        self._known = {place[:depth] for place in self._files for depth in range(1, len(place) + 1)}
        roots |= {package[:-1] for package in self._packages} - self._packages
        roots |= {place for place in self._known - self._packages if place[-1] in _SOURCE_FOLDERS}
        self._roots: dict[str, list[_Place]] = defaultdict(list)
        for place in sorted(self._known):
            if place[:-1] in roots and (len(place) == 1 or place[-1] not in sys.stdlib_module_names):
                self._roots[place[-1]].append(place[:-1])
        self._from_folder = cache(self._find)

    def __call__(self, importer: str, reference: str) -> Symbol | None:
        return self._from_folder(importer.rpartition("/")[0], reference)

    def _find(self, folder: str, reference: str) -> Symbol | None:
        here = tuple(folder.split("/")) if folder else ()
        dotted = reference.lstrip(".")
        parts, level = dotted.split("."), len(reference) - len(dotted)
        if level:
            return self._descend(here[: len(here) - level + 1], parts) if level <= len(here) + 1 else None
        roots = self._roots.get(parts[0], [])
        if len(roots) > 1:  # Two projects in one repository may each have an `app`: the nearer is meant.
            roots = sorted(roots, key=lambda root: -len(posixpath.commonprefix([root, here])))
        if here not in self._packages and (*here, parts[0]) in self._known:
            roots = [here, *roots]  # A script finds its neighbours.
        return next(filter(None, (self._descend(root, parts) for root in roots)), None)

    def _descend(self, place: _Place, parts: list[str]) -> Symbol | None:
        name = MODULE
        for part in parts:
            if (*place, part) not in self._known:
                name = part
                break
            place = (*place, part)
        return (self._files[place], name) if place in self._files else None


def script_paths(paths: Collection[str]) -> Resolve:
    """Resolves JavaScript's and TypeScript's relative paths, and the customary `@/` and `~/`."""
    known = frozenset(paths)

    @cache
    def find(folder: str, source: str) -> str | None:
        candidates = (
            path for base in _bases(folder, source) for path in _spellings(posixpath.normpath(base))
        )
        return next((path for path in candidates if path in known), None)

    def resolve(importer: str, reference: str) -> Symbol | None:
        source, _, name = reference.partition(NAME_MARK)
        path = find(importer.rpartition("/")[0], source)
        return (path, name) if path else None

    return resolve


def _bases(folder: str, source: str) -> Iterator[str]:
    if source.partition("/")[0] in (".", ".."):
        yield posixpath.join(folder, source)
    elif source.startswith(_ROOT_ALIASES):
        parts, rest = folder.split("/"), source.partition("/")[2]
        above = ["/".join(parts[:depth]) for depth in range(len(parts), -1, -1)]
        yield from (posixpath.join(each, "src", rest) for each in above)
        yield from (posixpath.join(each, rest) for each in reversed(above))


def _spellings(base: str) -> Iterator[str]:
    stem, suffix = posixpath.splitext(base)
    yield from (stem + each for each in _COMPILED_FROM.get(suffix, ()))
    yield base
    yield from (base + each for each in SCRIPT_SUFFIXES)
    yield from (posixpath.normpath(f"{base}/index{each}") for each in SCRIPT_SUFFIXES)
