"""`python:MODULE:FUNCTION`: a sync or async function that gets the request and returns the reply."""

import asyncio
import contextvars
import importlib
import inspect
import json
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import ValidationError

from orchestrator.agents.backend import outage, setup_fault, tail, timed_out
from orchestrator.agents.backends.local import LocalBackend
from orchestrator.model.agent import AgentSpec, Reply, Request
from orchestrator.model.errors import OrchestratorError

OWN_FRAMES = (__file__, "importlib", "concurrent/futures")

_importing = threading.RLock()
_folders: set[Path] = set()
"""Every folder that a module was imported from."""


class FunctionBackend(LocalBackend):
    sees_images = True

    def __init__(self, spec: AgentSpec, root: Path, function: Callable[..., Any] | None = None) -> None:
        super().__init__(spec, root)
        self._function = function

    @classmethod
    def target_problem(cls, target: str, folder: Path) -> str | None:
        module, _, function = target.partition(":")
        return None if module and function else f"{target!r} names no function. Write python:MODULE:FUNCTION"

    def _load(self) -> Callable[..., Any]:
        if self._function is None:
            self._function = load_function(self.spec.use, self.folder)
        return self._function

    def problem(self) -> str | None:
        try:
            self._load()
        except OrchestratorError as error:
            return str(error)
        return None

    async def answer(self, request: Request) -> Reply:
        if problem := self.problem():
            return setup_fault(problem)
        function = self._load()
        try:
            async with asyncio.timeout(request.timeout) as limit:
                direct = inspect.iscoroutinefunction(function)
                result = function(request) if direct else (await in_thread(function, request)).result()
                if inspect.isawaitable(result):
                    result = await result
        except (Exception, SystemExit) as error:
            if limit.expired():
                return timed_out(request)
            return outage(f"{self.spec.use} raised an exception:\n{_explain(error)}")
        is_verdict = isinstance(result, Mapping) and result.keys() - Reply.model_fields.keys()
        if request.role == "judge" and is_verdict:
            result = json.dumps(dict(result), default=_plain)
        return self._read(result)

    def _read(self, result: object) -> Reply:
        if isinstance(result, str) or result is None:  # None: it only wrote files
            return Reply(text=result or "", cost_usd=None if self.spec.price else 0.0)
        try:
            reply = Reply.model_validate(result)
        except ValidationError as error:
            first = error.errors()[0]
            why = f" ({first['loc'][0]}: {first['msg']})" if first["loc"] else ""
            kind = type(result).__name__
            message = (
                f"{self.spec.use} returned a {kind}{why}. Return text or a Reply; for JSON, use json.dumps."
            )
            return setup_fault(message, shared=False)
        if reply.fault is None and reply.stop != "fault":
            return reply
        fault = reply.fault or outage(f"{self.spec.use} reported a fault. {reply.detail}").fault
        return reply.model_copy(update={"stop": "fault", "fault": fault})


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else str(value)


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


def _explain(error: BaseException) -> str:
    """The end of the traceback, without the frames that only led to the user's code."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not any(part in frame.filename for part in OWN_FRAMES)]
    return tail("".join(traceback.format_list(theirs) + traceback.format_exception_only(error)))


def load_function(use: str, folder: Path) -> Callable[..., Any]:
    """The function that `python:MODULE:FUNCTION` names, from `folder` or else from the environment."""
    module_name, _, name = use.removeprefix("python:").partition(":")
    if not module_name or not name:
        raise OrchestratorError(f"{use}: write it as python:MODULE:FUNCTION, such as python:agents:solve")
    if "<" in name or "#" in name:
        raise OrchestratorError(f"{use} was given as a function in Python. Pass it again, from Python.")
    module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".")
    try:
        module = _import(module_name, folder.resolve())
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            where = f"in {folder} or in the environment. Put the file there, or install its package"
            raise OrchestratorError(f"{use}: there is no module `{module_name}` {where}.") from None
        raise OrchestratorError(f"{use}: importing `{module_name}` failed:\n{_explain(error)}") from None
    function: object = module
    for part in name.split("."):
        function = getattr(function, part, None)
    if not callable(function):
        known = ", ".join(key for key, value in vars(module).items() if inspect.isfunction(value)) or "none"
        raise OrchestratorError(f"{use}: `{module_name}` has no function `{name}`. Its functions: {known}.")
    return function


@cache
def _import(name: str, folder: Path) -> ModuleType:
    path = folder.joinpath(*name.split("."))
    if not (path.with_suffix(".py").is_file() or (path / "__init__.py").is_file()):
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
