"""Python loads this as it starts. It waits for unittest to be imported, which most programs never do."""

import os
import sys
from importlib import import_module, machinery
from types import ModuleType

_HOOKS = __file__.rsplit("/", 2)[0]  # pathlib would slow every start


class _UnittestFinder(machinery.SourceFileLoader):
    @classmethod
    def find_spec(cls, name: str, *_: object) -> "machinery.ModuleSpec | None":
        spec = machinery.PathFinder.find_spec(name) if name == "unittest" else None
        if spec and spec.origin:
            spec.loader = cls(name, spec.origin)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        hooks = sys.modules["_orchestrator_hooks"] = ModuleType("_orchestrator_hooks")
        hooks.__path__ = [_HOOKS]
        import_module("_orchestrator_hooks.unittest_listener").listen()


sys.path[:] = [folder for folder in sys.path if folder != _HOOKS + "/site"]
if "PATH" in os.environ:  # the shims have done their work, and a test may ask where Python is
    _folders = os.environ["PATH"].split(":")
    os.environ["PATH"] = ":".join(each for each in _folders if not each.startswith(_HOOKS + "/python"))
if os.environ.get("ORCHESTRATOR_RESULTS") and sys.version_info >= (3, 7):
    sys.meta_path.insert(0, _UnittestFinder)
if machinery.PathFinder.find_spec(__name__):  # the one that this file hides
    del sys.modules[__name__]
    import_module(__name__)
