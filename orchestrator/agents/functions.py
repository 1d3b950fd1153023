"""Imports and calls the user's Python functions, which may be agents or rules."""

import asyncio
import contextvars
import importlib
import inspect
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from orchestrator.agents.backend import tail
from orchestrator.model.errors import OrchestratorError

OWN_FRAMES = (str(Path(__file__).parent), "importlib", "concurrent/futures")
_importing = threading.RLock()
_folders: set[Path] = set()
"""Every folder that a module was imported from."""


def in_thread(function: Callable[..., Any], *arguments: Any) -> "asyncio.Future[Future[Any]]":
    """Run `function` in a new daemon thread. A pool would cap the jobs, and wait at exit for a hung call."""
    outcome: Future[Any] = Future()
    finished: Future[Future[Any]] = Future()  # wrapped, since asyncio refuses or rebuilds some exceptions
    finished.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:
            outcome.set_exception(error)
        finished.set_result(outcome)

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    return asyncio.wrap_future(finished)


def explain(error: BaseException) -> str:
    """The end of the traceback, without the frames that only led to the user's code."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not any(part in frame.filename for part in OWN_FRAMES)]
    return tail("".join(traceback.format_list(theirs) + traceback.format_exception_only(error)))


def name_problem(use: str) -> str | None:
    """What is wrong with the way that a function is named."""
    backend, _, target = use.partition(":")
    module, _, function = target.partition(":")
    if backend == "python" and module and function:
        return None
    return f"{use!r} names no function. Write python:MODULE:FUNCTION"


def module_of(use: str) -> str:
    """The MODULE of `python:MODULE:FUNCTION`, which may be written as a path."""
    return use.split(":")[1].removesuffix(".py").removeprefix("./").replace("/", ".")


def lies_in(folder: Path, module: str) -> bool:
    path = folder.joinpath(*module.split("."))
    return os.path.isfile(f"{path}.py") or os.path.isfile(path / "__init__.py")


def load_function(use: str, folder: Path) -> Callable[..., Any]:
    """The function that `python:MODULE:FUNCTION` names, from `folder` or else from the environment."""
    if problem := name_problem(use):
        raise OrchestratorError(problem)
    module_name, name = module_of(use), use.split(":", 2)[2]
    if "<" in name or "#" in name:
        raise OrchestratorError(f"{use} was given as a function in Python. Pass it again, from Python.")
    try:
        module = _import(module_name, folder.resolve())
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            where = f"in {folder} or in the environment. Put the file there, or install its package"
            raise OrchestratorError(f"{use}: there is no module `{module_name}` {where}.") from None
        raise OrchestratorError(f"{use}: importing `{module_name}` failed:\n{explain(error)}") from None
    function: object = module
    for part in name.split("."):
        function = getattr(function, part, None)
    if not callable(function):
        known = ", ".join(key for key, value in vars(module).items() if inspect.isfunction(value)) or "none"
        raise OrchestratorError(f"{use}: `{module_name}` has no function `{name}`. Its functions: {known}.")
    return function


@cache
def _import(name: str, folder: Path) -> ModuleType:
    if not lies_in(folder, name):
        return importlib.import_module(name)
    with _importing, _first_on_path(folder, name.partition(".")[0]):
        importlib.invalidate_caches()
        return importlib.import_module(name)


@contextmanager
def _first_on_path(folder: Path, wanted: str) -> Iterator[None]:
    """Import as a script in `folder` would, whatever modules of the same names are already loaded."""
    shadowing = {
        name for name, module in sys.modules.copy().items() if _shadows(name, module, folder, wanted)
    }
    hidden = {
        name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in shadowing
    }
    _folders.add(folder)
    sys.path.insert(0, str(folder))
    was, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # the folder is the user's checkout
    try:
        yield
    finally:
        sys.dont_write_bytecode = was
        sys.modules.update(hidden)
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))  # for imports inside functions; last, so that it shadows nothing


def _shadows(name: str, module: ModuleType, folder: Path, wanted: str) -> bool:
    """Whether a loaded top-level module from outside `folder` could be imported in place of one in it."""
    if "." in name:
        return False
    spec = getattr(module, "__spec__", None)
    places = spec and (spec.submodule_search_locations or [spec.origin])
    home = Path(next(iter(places or ()), None) or "/").parent
    return (name == wanted or home in _folders) and home.resolve() != folder
