"""Points an editable install of the user's checkout at the workspace, so that tests import the work.

Every Python that a check starts runs this, whatever its version, since this folder is on PYTHONPATH.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path

TYPE_CHECKING = False  # importing typing would slow the start of every check
if TYPE_CHECKING:
    from typing import Any

CHECKOUT = Path(os.environ.get("ORCHESTRATOR_CHECKOUT", os.devnull))
WORKSPACE = Path(os.environ.get("ORCHESTRATOR_WORKSPACE", os.devnull))
HERE = Path(__file__).parent


def moved(path: str) -> str:
    """The workspace's copy of a path in the checkout. A Python kept in the checkout stays where it is."""
    real = Path(os.path.realpath(path))
    fixed = (WORKSPACE, HERE, Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve())
    above = (real, *real.parents)
    inner = above[: above.index(CHECKOUT)] if CHECKOUT in above else None
    if inner is None or "site-packages" in real.parts or any(folder in inner for folder in fixed):
        return path
    return str(WORKSPACE / real.relative_to(CHECKOUT))


class Redirect:
    """Wraps the import hook of an editable install."""

    def __init__(self, finder: Any) -> None:
        self._finder = finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._finder, name)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec = self._finder.find_spec(name, path, target)
        if spec is None or not spec.origin or moved(spec.origin) == spec.origin:
            return spec
        origin = moved(spec.origin)
        return importlib.util.spec_from_file_location(name, origin) if Path(origin).exists() else None


def redirect() -> None:
    sys.path[:] = [moved(entry) if Path(entry).is_absolute() else entry for entry in sys.path]
    for index, finder in enumerate(sys.meta_path):
        if "editable" in finder.__module__:
            sys.meta_path[index] = Redirect(finder)
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):  # setuptools finds namespace packages through these tables
            for folders in getattr(module, "NAMESPACES", {}).values():
                folders[:] = map(moved, folders)
            mapping = getattr(module, "MAPPING", {})
            mapping.update({package: moved(folder) for package, folder in mapping.items()})


def run_next_sitecustomize() -> None:
    last = max(index for index, entry in enumerate(sys.path) if Path(entry) == HERE)
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", sys.path[last + 1 :])
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


redirect()
run_next_sitecustomize()
