"""Keeps the hooks' variables for the commands that tox and nox start, which they would drop or replace."""

import os
import subprocess
from typing import Any

_SITE = __file__.rsplit("/", 1)[0] + "/site"
_start = subprocess.Popen.__init__


def keep_variables() -> None:
    subprocess.Popen.__init__ = _start_with_hooks  # type: ignore[method-assign]


def _start_with_hooks(self: Any, *arguments: Any, **options: Any) -> None:
    if options.get("env") is not None:
        given = dict(options["env"])
        for name, value in os.environ.items():
            if name.startswith("ORCHESTRATOR_"):
                given[name] = value
        given["PYTHONPATH"] = os.pathsep.join(filter(None, (_SITE, given.get("PYTHONPATH"))))
        options["env"] = given
    _start(self, *arguments, **options)
