"""Tells of each Python test file whether it leaves a trace in the process, for other files' tests to meet.

The project's modules are compared in depth. Of a library, only the names in its modules and classes are.
So that the tests end as they would unwatched, no object is kept alive, and no method of one is called.
"""

import gc
import os
import sys
import types
from binascii import crc32
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from importlib import _bootstrap
from typing import Any

from .pipe_writer import PipeWriter, units

COMPARISONS = 2_000_000
"""After this many objects, watching costs more than it is likely to save."""
_VALUES = {id(kind) for kind in (str, bytes, int, float, bool, type(None))}
_OPAQUE = (types.ModuleType, types.CodeType, types.FrameType, types.GeneratorType)
_MACHINERY = {"_pytest", "pytest", "pluggy", "logging", "typing", "weakref", "_weakrefset", "_abc", "_io"}
"""Packages whose objects change with every test."""
_NOTES = {"__warningregistry__", "__slotnames__", "__annotations__", "__spec__", "__loader__", "__builtins__"}
_NOTES |= {"last_type", "last_value", "last_traceback", "last_exc", "tzname"}
"""Names under which Python keeps notes for itself."""


class Watcher:
    """Tells `contained` or `leaked` for each file. It does nothing unless the gate names files to watch."""

    def __init__(self, pipe: PipeWriter, settings: "Callable[[], object]" = tuple) -> None:
        """`settings` gives those of the runner that a test file could change."""
        self._pipe, self._settings, self._watched = pipe, settings, units("WATCHED")
        self._awaited = set(self._watched)
        self._top = os.environ["ORCHESTRATOR_TOP"] + "/"
        self._left = COMPARISONS if self._watched and sys.version_info >= (3, 8) else 0
        self._marks: dict[int, dict[object, object]] = {}
        """By the id of each object, a mark for each of its parts."""
        self._modules: dict[str, int] = {}
        self._shared: list[Callable[[], object]] = []
        self._path: set[str] = set()
        self._process: object = None
        self._load: Any = None

    @contextmanager
    def loading(self, path: str) -> "Iterator[None]":
        """Encloses the import of a test file."""
        is_watched = self._pipe.relative(path) in self._watched
        if is_watched:
            self.begin()
        try:
            yield
        finally:
            if is_watched and self._has_changed(path):
                self._tell_of_leak(path)

    def begin(self) -> None:
        """Take the process as it is now."""
        if self._left and not self._load:
            with self._carefully():
                _standard_settings()  # It imports what it reads.
                self._follow_imports()
        self._has_changed("")

    def end(self, path: str) -> None:
        """Tell whether the file's tests have changed anything since the last look."""
        if not self._watched:
            return
        file = self._pipe.relative(path)
        is_too_late = not self._awaited and file not in self._watched  # to reach a watched file
        if is_too_late or not self._has_changed(path):
            self._pipe.tell("contained", file)
        else:
            self._tell_of_leak(path)
        self._awaited.discard(file)

    def share(self, get: "Callable[[], object]") -> None:
        """Watch an object that the runner has just made, and hands to several files."""
        self._shared.append(get)
        self._add([], [get])

    def stop(self) -> None:
        if self._load:
            vars(_bootstrap)["_load_unlocked"] = self._load
        self._left, self._load = 0, None

    def _tell_of_leak(self, path: str) -> None:
        self._pipe.tell("leaked", self._pipe.relative(path))
        if self._pipe.relative(path) in self._watched:  # The whole suite will run, whatever the others do.
            self.stop()

    def _follow_imports(self) -> None:
        """Take each module as soon as it has loaded, before the file that imports it can change it."""
        self._load = load = vars(_bootstrap)["_load_unlocked"]

        def load_and_add(spec: Any) -> Any:
            before = set(sys.modules)
            try:
                return load(spec)
            finally:
                self._add({spec.name, *(set(sys.modules) - before - self._modules.keys())}, [])

        # So warnings and tracebacks pass over it, as they do over the rest of the import system.
        load_and_add.__code__ = load_and_add.__code__.replace(co_filename=load.__code__.co_filename)
        vars(_bootstrap)["_load_unlocked"] = load_and_add

    def _add(self, names: "Iterable[str]", shared: "list[Callable[[], object]]") -> None:
        if not self._left:
            return
        with self._carefully():
            modules = {name: sys.modules[name] for name in names if name in sys.modules}
            self._modules.update({name: id(module) for name, module in modules.items()})
            for module in modules.values():  # It may have been taken while it was loading.
                self._marks.pop(id(module), None)
            for each, parts, file in self._walk(modules.values(), shared, self._marks):
                self._marks[id(each)] = _marked(parts, file)

    def _has_changed(self, path: str) -> bool:
        """Whether anything but the file at `path` differs since the last look. True where that is unknown."""
        self._left = max(0, self._left - len(self._marks))
        if self._left:
            with self._carefully():
                return any(
                    [self._modules_differ(path), self._objects_differ(path), self._process_differs(path)]
                )
        self.stop()
        return True

    @contextmanager
    def _carefully(self) -> "Iterator[None]":
        """An object that cannot be read ends the watch, and not the tests."""
        try:
            yield
        except Exception:
            self.stop()

    def _modules_differ(self, path: str) -> bool:
        was, self._modules = self._modules, {name: id(module) for name, module in list(sys.modules.items())}
        swapped = (name for name, _ in was.items() ^ self._modules.items())
        return any(_file_of(sys.modules.get(name)) != path for name in swapped)

    def _objects_differ(self, path: str) -> bool:
        was, self._marks, differ = self._marks, {}, False
        # The file's own module comes last, so that only what nothing else holds is its own.
        modules = sorted(sys.modules.values(), key=lambda module: _file_of(module) == path)
        for each, parts, file in self._walk(modules, self._shared, self._marks):
            self._marks[id(each)] = marks = _marked(parts, file)
            if file != path and was.get(id(each), marks) != marks:
                differ = differ or _matters(was[id(each)], marks, parts, is_library=not file)
        return differ

    def _process_differs(self, path: str) -> bool:
        variables = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
        folder = os.stat(os.curdir).st_ino  # noqa: PTH116
        python = set(vars(sys.modules["builtins"])), list(map(id, sys.meta_path)), sys.getrecursionlimit()
        was, self._process = (
            self._process,
            (variables, folder, python, _standard_settings(), self._settings()),
        )
        # A runner adds the folder of each test file. The gate sees to it that others lie there too.
        moved, self._path = self._path ^ set(sys.path), set(sys.path)
        return was != self._process or any(not path.startswith(f"{each}/") for each in moved)

    def _walk(
        self, modules: "Iterable[object]", shared: "list[Callable[[], object]]", known: "dict[int, Any]"
    ) -> "Iterator[tuple[object, dict[object, object], str]]":
        """Each object that is not `known`, with its parts and the project's file that holds it, if any."""
        roots = [(get(), "shared") for get in shared]
        roots = [root for root in roots if self._is_followed(*root)]
        roots += (
            (each, self._own_file(each)) for each in modules if issubclass(type(each), types.ModuleType)
        )
        for root, file in roots:
            found = [root]
            while found:
                each = found.pop()
                if id(each) not in known:
                    parts = _parts(each)
                    yield each, parts, file
                    inner = (
                        parts.values()
                        if file
                        else [it for it in parts.values() if issubclass(type(it), type)]
                    )
                    found += (part for part in inner if self._is_followed(part, file))

    def _own_file(self, module: object) -> str:
        """Nothing for a library's module."""
        file = _file_of(module)
        return file if _is_own(file, self._top) else ""

    def _is_followed(self, part: object, file: str) -> bool:
        if issubclass(type(part), type):
            return bool(file) == bool(self._own_file(sys.modules.get(_home(part))))
        if id(type(part)) in _VALUES or issubclass(type(part), _OPAQUE):
            return False
        return _home(type(part)).partition(".")[0] not in _MACHINERY or _is_logger(part)


@lru_cache(maxsize=None)  # noqa: UP033 - Python 3.7 and 3.8 run this too
def _is_own(file: str, top: str) -> bool:
    """Libraries may be installed inside the workspace, and so may a copy of the project, as by tox."""
    _, is_installed, name = file.rpartition("-packages/")
    if is_installed:
        return any(os.access(top + folder + name, os.F_OK) for folder in ("", "src/"))
    return file.startswith(top)


def _standard_settings() -> object:
    """Those that the standard library keeps out of sight of its modules' names."""
    import decimal
    import locale
    import logging
    import random
    import warnings

    rounding = decimal.getcontext().prec, decimal.getcontext().rounding, dict(decimal.getcontext().traps)
    messages = logging.root.level, logging.root.manager.disable, set(warnings.filters)
    return rounding, messages, locale.setlocale(locale.LC_ALL), random.getstate()


def _parts(each: Any) -> "dict[object, object]":
    """What an object refers to, by name or by place."""
    kind = type(each)
    if kind is types.FunctionType:
        names = ("__code__", "__defaults__", "__kwdefaults__", "__closure__")
        parts = {**each.__dict__, **{name: getattr(each, name) for name in names}}
    elif issubclass(kind, type):
        parts = dict(vars(type)["__dict__"].__get__(each))
    elif issubclass(kind, types.ModuleType):
        parts = dict(object.__getattribute__(each, "__dict__"))
    elif kind is dict:
        parts = {_mark(key): value for key, value in list(each.items())}
    elif kind is ContextVar:  # Its value lies in the thread's context.
        parts = {"value": each.get(None)}
    elif _is_logger(each):
        parts = {name: vars(each).get(name) for name in ("level", "disabled", "propagate")}
    else:
        with suppress(AttributeError):  # Python makes this dictionary when it is first asked for.
            if type(vars(kind).get("__dict__")) is types.GetSetDescriptorType:
                object.__getattribute__(each, "__dict__")
        parts = dict(enumerate(gc.get_referents(each)))
        with suppress(TypeError, ValueError, BufferError):  # An array holds bytes, and no objects.
            parts["content"] = crc32(each)
    for name in _NOTES.intersection(parts):
        del parts[name]
    return parts


def _mark(part: object) -> object:
    return part if id(type(part)) in _VALUES else (id(part),)


def _marked(parts: "dict[object, object]", file: str) -> "dict[object, object]":
    """Libraries hold most of the parts, so theirs get the quickest mark."""
    return dict(zip(parts, map(_mark if file else id, parts.values())))  # noqa: B905


def _matters(
    was: "dict[object, object]", now: "dict[object, object]", parts: "dict[object, object]", is_library: bool
) -> bool:
    """A package gains its modules as they are imported, and a library fills in what it had left empty."""
    for name, part in parts.items():
        is_imported = name not in was and issubclass(type(part), types.ModuleType)
        is_filled_in = is_library and was.get(name, id(None)) == id(None) and not callable(part)
        if not (is_imported or is_filled_in) and [was.get(name, ())] != [now[name]]:  # In a list, NaN is NaN.
            return True
    return bool(was.keys() - parts.keys())


def _is_logger(each: object) -> bool:
    return _home(type(each)) == "logging" and type(each).__name__.endswith("Logger")


def _home(kind: Any) -> str:
    """The name of the module that defines a class."""
    try:
        name = vars(type)["__module__"].__get__(kind)
    except AttributeError:
        return ""
    return name if type(name) is str else ""


def _file_of(module: object) -> str:
    is_module = issubclass(type(module), types.ModuleType)
    file = object.__getattribute__(module, "__dict__").get("__file__") if is_module else None
    return file if type(file) is str else ""
