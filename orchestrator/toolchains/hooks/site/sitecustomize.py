"""Python loads this as it starts. It waits for a runner, tox or nox, which most programs never import."""

import os
import sys
from importlib import import_module, machinery
from types import ModuleType

TYPE_CHECKING = False  # importing typing would slow every start
if TYPE_CHECKING:
    from collections.abc import Sequence

_HOOKS = __file__.rsplit("/", 2)[0]  # pathlib would slow every start
_PACKAGE = "_orchestrator_hooks"
_AWAITED = ("unittest", "_pytest.config", "tox", "nox")
_LINTERS_OFF = os.environ.get("ORCHESTRATOR_LINTERS_OFF", "").split()


class _Finder(machinery.SourceFileLoader):
    @classmethod
    def find_spec(
        cls, name: str, path: "Sequence[str] | None" = None, *_: object
    ) -> "machinery.ModuleSpec | None":
        if name in _LINTERS_OFF and sys.argv[:1] == ["-m"]:
            os._exit(0)
        spec = machinery.PathFinder.find_spec(name, path) if name in _AWAITED else None
        if spec and spec.origin:
            spec.loader = cls(name, spec.origin)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        sys.modules.setdefault(_PACKAGE, ModuleType(_PACKAGE)).__path__ = [_HOOKS]
        if module.__name__ == "unittest":
            import_module(_PACKAGE + ".unittest_listener").listen()
        elif module.__name__ in ("tox", "nox"):
            import_module(_PACKAGE + ".launchers").keep_variables()
        else:  # A variable would reach a pytest that a test starts with another path, and break it.
            vars(module)["default_plugins"] += (_PACKAGE + ".pytest_plugin",)


sys.path[:] = [folder for folder in sys.path if folder != _HOOKS + "/site"]
if "PATH" in os.environ and "ORCHESTRATOR_SHIMS" in os.environ:
    # The shims have done their work, and a test may ask where Python is.
    _folders, _shims = os.environ["PATH"].split(":"), os.environ["ORCHESTRATOR_SHIMS"] + "/python.sh/"
    os.environ["PATH"] = ":".join(each for each in _folders if not each.startswith(_shims))
if os.environ.get("ORCHESTRATOR_RESULTS") and sys.version_info >= (3, 7):
    sys.meta_path.insert(0, _Finder)
if machinery.PathFinder.find_spec(__name__):  # the one that this file hides
    del sys.modules[__name__]
    import_module(__name__)
